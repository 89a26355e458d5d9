"""A stand-in for the three providers' batch APIs, with their faults. It also answers ordinary calls.

Requests and results are kept on disk, so that a soak's memory is the product's own.
"""

import itertools
import json
import random
import tempfile
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from tests.support.server import Server, error, reply_body


@dataclass
class Batch:
    """A batch that the server holds. `input` is its file of requests."""

    backend: str
    model: str
    input: Path
    lines: int
    name: str | None
    headers: dict
    input_id: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created_at: float = field(default_factory=time.time)
    state: str = "running"  # completed, expired, cancelled or over the limit
    counts: Counter = field(default_factory=Counter)
    polls: int = 0

    def file(self, kind):
        return self.input.with_name(f"{self.id}-{kind}")


def iso(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


class BatchServer(Server):
    """`on(step, batch)` is called at upload, create, created, poll, list and download.

    It may give a response to send instead. `outcome(batch, turn, body)` gives a line's reply, the
    status of its error, or None if it is never run.
    """

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="mindread-batches-")
        self.batches, self.bought = {}, Counter()
        self.on = lambda step, batch: None
        self.outcome = lambda batch, turn, body: f"Answer: red\nline {next(self._numbers)}"
        self.polls_to_end, self.queue_lines, self.page_size, self.inline = 1, None, 2, False
        self._numbers, self._random = itertools.count(), random.Random(0)
        super().__init__()

    def close(self):
        super().close()
        self._folder.cleanup()

    def running(self):
        return [batch for batch in self.batches.values() if batch.state == "running"]

    def add_routes(self, router):
        router.add_post("/v1/files", self._openai_upload)
        router.add_get("/v1/files/{file}/content", self._download)
        router.add_post("/upload/v1beta/files", self._gemini_upload)
        router.add_get("/v1beta/files/{file}:download", self._redirect)
        router.add_get("/download/{file}", self._download)
        router.add_get("/v1/messages/batches/{id}/results", self._download)
        router.add_post("/v1beta/models/{model}:batchGenerateContent", self._create)
        router.add_post("/v1beta/batches/{id}:cancel", self._cancel)
        for base in ("/v1/batches", "/v1/messages/batches", "/v1beta/batches"):
            router.add_post(base, self._create)
            router.add_get(base, self._list)
            router.add_get(base + "/{id}", self._get)
            router.add_post(base + "/{id}/cancel", self._cancel)

    def _path(self, name):
        return Path(self._folder.name, name.removeprefix("files/"))

    @staticmethod
    def _backend(request):
        if "v1beta" in request.path:
            return "gemini"
        return "anthropic" if "/messages" in request.path else "openai"

    async def _openai_upload(self, request):
        form = await request.post()
        assert (form["purpose"], Path(form["file"].filename).suffix) == ("batch", ".jsonl")
        size = self._path(name := f"file-{uuid.uuid4().hex}").write_bytes(form["file"].file.read())
        body = {"id": name, "bytes": size, "created_at": 1, "filename": form["file"].filename}
        body |= {"object": "file", "purpose": "batch", "status": "processed"}
        return self._either(self.on("upload", None), body)

    async def _gemini_upload(self, request):
        if request.headers["X-Goog-Upload-Command"] == "start":
            assert request.headers["X-Goog-Upload-Protocol"] == "resumable"
            size = int(request.headers["X-Goog-Upload-Header-Content-Length"])
            url = f"{self.url}/upload/v1beta/files?upload_id={uuid.uuid4().hex}&size={size}"
            return web.json_response({}, headers={"x-goog-upload-url": url})
        assert request.headers["X-Goog-Upload-Command"] == "upload, finalize"
        size = self._path(name := request.query["upload_id"]).write_bytes(await request.read())
        assert (size, request.headers["X-Goog-Upload-Offset"]) == (int(request.query["size"]), "0")
        done = web.json_response(
            {"file": {"name": f"files/{name}"}}, headers={"x-goog-upload-status": "final"}
        )
        return done if (instead := self.on("upload", None)) is None else instead

    async def _create(self, request):
        backend, body = self._backend(request), await request.json()
        if backend == "anthropic":
            source, name = uuid.uuid4().hex, None
            self._path(source).write_text(
                "".join(json.dumps(line) + "\n" for line in body["requests"])
            )
        elif backend == "openai":
            assert (body["endpoint"], body["completion_window"]) == ("/v1/chat/completions", "24h")
            source, name = body["input_file_id"], body.get("metadata", {}).get("mindread")
        else:
            source, name = (
                body["batch"]["inputConfig"]["fileName"],
                body["batch"].get("displayName"),
            )
        lines = list(self._requests(backend, self._path(source)))
        assert len({id for id, _ in lines}) == len(lines)
        assert all(len(id) <= 64 and id.replace("-", "").isalnum() for id, _ in lines)
        model = request.match_info.get("model") or lines[0][1]["model"]
        batch = Batch(
            backend, model, self._path(source), len(lines), name, dict(request.headers), source
        )
        if (instead := self.on("create", batch)) is not None:
            return instead
        if (
            self.queue_lines
            and len(lines) + sum(b.lines for b in self.running()) > self.queue_lines
        ):
            if backend != "openai":
                return error(429, "Too many requests are queued.")
            batch.state = "over the limit"
        self.batches[batch.id] = batch
        return self._either(self.on("created", batch), self._shown(batch, is_new=True))

    async def _get(self, request):
        if (batch := self.batches.get(request.match_info["id"])) is None:
            return error(404, "No such batch.")
        if (instead := self.on("poll", batch)) is not None:
            return instead
        self._age(batch)
        return web.json_response(self._shown(batch))

    def _age(self, batch):
        """Count a poll, and end the batch once it has had `polls_to_end` of them."""
        batch.polls += 1
        if batch.state == "running" and batch.polls > self.polls_to_end:
            self.end(batch)

    async def _cancel(self, request):
        if (batch := self.batches[request.match_info["id"]]).state == "running":
            self.end(batch, "cancelled", upto=batch.lines // 2)
        return web.json_response({} if batch.backend == "gemini" else self._shown(batch))

    async def _list(self, request):
        backend, query = self._backend(request), request.query
        own = [batch for batch in reversed(self.batches.values()) if batch.backend == backend]
        after = query.get("after") or query.get("after_id") or query.get("pageToken")
        start = 1 + [batch.id for batch in own].index(after) if after else 0
        page, more = own[start : start + self.page_size], len(own) > start + self.page_size
        for batch in page:
            self._age(batch)
        shown = list(map(self._shown, page))
        ends = {"first_id": page and page[0].id, "last_id": page and page[-1].id} if page else {}
        body = {"object": "list", "data": shown, "has_more": more, **ends}
        if backend == "gemini":
            body = {"operations": shown} | ({"nextPageToken": page[-1].id} if more else {})
        return self._either(self.on("list", None), body)

    async def _redirect(self, request):
        return web.Response(
            status=302, headers={"Location": f"/download/{request.match_info['file']}"}
        )

    async def _download(self, request):
        name = request.match_info.get("file") or f"{request.match_info['id']}-output"
        instead = self.on("download", self.batches[name.partition("-")[0]])
        return web.FileResponse(self._path(name)) if instead is None else instead

    @staticmethod
    def _either(instead, body):
        return web.json_response(body) if instead is None else instead

    @staticmethod
    def _requests(backend, path):
        """Yield the id and the body of each request in a batch's file."""
        for line in map(json.loads, path.read_text().splitlines()):
            key, body = {"openai": ("custom_id", "body"), "anthropic": ("custom_id", "params")}.get(
                backend, ("key", "request")
            )
            assert "stream" not in line[body]
            yield line[key], line[body]

    def end(self, batch, state="completed", upto=None):
        """Run the batch's first `upto` requests, or all of them, and write shuffled results."""
        requests = list(enumerate(self._requests(batch.backend, batch.input)))
        outcomes = [
            (id, self.outcome(batch, turn, body) if upto is None or turn < upto else None)
            for turn, (id, body) in requests
        ]
        is_partial = any(outcome is None for _, outcome in outcomes)
        batch.state = "expired" if is_partial and state == "completed" else state
        if batch.backend == "gemini" and batch.state == "expired":
            outcomes = []  # it gives nothing, and so bills nothing
        self._random.shuffle(outcomes)
        with batch.file("output").open("w") as output, batch.file("errors").open("w") as errors:
            for id, outcome in outcomes:
                if isinstance(outcome, str):
                    kind = "succeeded"
                else:
                    kind = "errored" if outcome else batch.state
                batch.counts[kind] += 1
                self.bought[batch.model] += kind == "succeeded"
                into = errors if batch.backend == "openai" and kind != "succeeded" else output
                into.write(json.dumps(self._result(batch, id, outcome)) + "\n")

    @staticmethod
    def _result(batch, id, outcome):
        """Return the provider's line of results for a text, an error status or None."""
        reply = (
            reply_body(batch.backend, batch.model, [outcome]) if isinstance(outcome, str) else None
        )
        problem = {"message": f"It failed with {outcome}."}
        if batch.backend == "openai" and outcome is None:
            return {
                "id": "r",
                "custom_id": id,
                "response": None,
                "error": problem | {"code": f"batch_{batch.state}"},
            }
        if batch.backend == "openai":
            response = {
                "status_code": 200 if reply else outcome,
                "body": reply or {"error": problem},
            }
            return {"id": "r", "custom_id": id, "response": response, "error": None}
        if batch.backend == "gemini":
            code = {None: 1, 400: 3, 429: 8, 500: 13}.get(outcome)
            return {"key": id} | (
                {"response": reply} if reply else {"error": problem | {"code": code}}
            )
        kind = {400: "invalid_request_error", 429: "rate_limit_error", 500: "api_error"}.get(
            outcome
        )
        result = {"type": "errored", "error": {"type": "error", "error": problem | {"type": kind}}}
        if outcome is None:
            result = {"type": "canceled" if batch.state == "cancelled" else "expired"}
        return {
            "custom_id": id,
            "result": {"type": "succeeded", "message": reply} if reply else result,
        }

    def _shown(self, batch, is_new=False):
        """Return the JSON by which the batch's provider describes it."""
        return getattr(self, f"_as_{batch.backend}")(batch, is_new)

    def _as_openai(self, batch, is_new):
        status = {"running": "in_progress", "over the limit": "failed"}.get(
            batch.state, batch.state
        )
        shown = {"id": batch.id, "object": "batch", "endpoint": "/v1/chat/completions"}
        shown |= {
            "completion_window": "24h",
            "created_at": int(batch.created_at),
            "input_file_id": batch.input_id,
        }
        shown |= {
            "status": "validating" if is_new else status,
            "metadata": batch.name and {"mindread": batch.name},
        }
        done = batch.counts["succeeded"]
        shown["request_counts"] = {
            "total": batch.lines,
            "completed": done,
            "failed": batch.counts.total() - done,
        }
        shown["output_file_id"] = batch.file("output").name if done else None
        shown["error_file_id"] = batch.file("errors").name if batch.counts.total() > done else None
        if shown["status"] == "failed":
            shown["errors"] = {
                "data": [
                    {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}
                ]
            }
        return shown

    def _as_anthropic(self, batch, is_new):
        is_over, counts = batch.state != "running", batch.counts
        shown = {"id": batch.id, "type": "message_batch", "created_at": iso(batch.created_at)}
        shown |= {
            "expires_at": iso(batch.created_at + 86_400),
            "processing_status": "ended" if is_over else "in_progress",
        }
        shown["request_counts"] = {
            "processing": 0 if is_over else batch.lines,
            "canceled": counts["cancelled"],
        }
        shown["request_counts"] |= {
            kind: counts[kind] for kind in ("succeeded", "errored", "expired")
        }
        return shown | {
            "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results" if is_over else None
        }

    def _as_gemini(self, batch, is_new):
        state = {"completed": "SUCCEEDED"}.get(batch.state, batch.state.upper())
        shown = {
            "displayName": batch.name,
            "model": f"models/{batch.model}",
            "state": f"BATCH_STATE_{state}",
        }
        shown["createTime"] = iso(batch.created_at)
        if batch.counts and self.inline:
            lines = map(json.loads, batch.file("output").read_text().splitlines())
            inlined = [{"metadata": {"key": line.pop("key")}, **line} for line in lines]
            shown["output"] = {"inlinedResponses": {"inlinedResponses": inlined}}
        elif batch.counts:
            shown["output"] = {"responsesFile": f"files/{batch.file('output').name}"}
        return {"name": f"batches/{batch.id}", "metadata": shown}
