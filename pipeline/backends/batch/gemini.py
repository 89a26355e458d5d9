"""Gemini's batches, after batches.py and files.py of its SDK."""

import os
from collections.abc import AsyncIterator
from typing import IO, Any
from urllib.parse import quote

import msgspec

from pipeline.backends.batch.client import Client, chunks
from pipeline.backends.batch.protocol import DAY_S, Remote, Result, timestamp

MOST_LINES = 5_000  # one that expires gives no results at all
ENDS_WITHIN_S = 2 * DAY_S
RESULTS_KEEP_S = 42 * DAY_S
FRAME = (b"", b"\n", b"\n")

_ENDS = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
# google/rpc/code.proto gives each code's HTTP status.
_CANCELLED, _EXHAUSTED = 1, 8
_STATUSES = {3: 400, 4: 504, 5: 404, 7: 403, _EXHAUSTED: 429, 9: 400, 11: 400, 14: 503, 16: 401}


def line(id: str, body: dict[str, Any]) -> dict[str, Any]:
    return {"key": id, "request": body}


def result(line: Any) -> Result:
    id = line.get("key") or line["metadata"]["key"]
    if "response" in line:
        return Result(id, 200, line["response"])
    error = line.get("error") or line["status"]
    code = error.get("code", 0)
    if code == _CANCELLED:
        return Result(id, None)
    return Result(id, code if code >= 400 else _STATUSES.get(code, 500), {"error": error})


async def upload(client: Client, file: IO[bytes], nonce: str) -> Any:
    size = str(file.seek(0, os.SEEK_END))
    start = {
        "X-Goog-Upload-Protocol": "resumable",
        "X-Goog-Upload-Command": "start",
        "X-Goog-Upload-Header-Content-Length": size,
        "X-Goog-Upload-Header-Content-Type": "application/jsonl",
    }
    name = {"file": {"displayName": _name(nonce)}}
    url = f"{client.base_url}/upload/v1beta/files"
    _, answer = await client.json_and_headers("POST", url, headers=start, json=name)
    finish = {"X-Goog-Upload-Command": "upload, finalize", "X-Goog-Upload-Offset": "0"}
    uploaded = await client.json(
        "POST",
        answer["x-goog-upload-url"],
        headers=finish | {"Content-Length": size},
        data=chunks(file),
    )
    return uploaded["file"]["name"]


async def create(client: Client, uploaded: Any, nonce: str, model: str) -> Remote:
    name = quote(model.removeprefix("models/"), safe="")
    body = {"batch": {"displayName": _name(nonce), "inputConfig": {"fileName": uploaded}}}
    url = f"{client.base_url}/v1beta/models/{name}:batchGenerateContent"
    return _remote(await client.json("POST", url, json=body))


async def get(client: Client, id: str) -> Remote:
    return _remote(await client.json("GET", _url(client, id)))


async def cancel(client: Client, id: str) -> None:
    await client.json("POST", f"{_url(client, id)}:cancel")


async def download(client: Client, batch: Remote, into: IO[bytes]) -> None:
    if file := batch.results.get("responsesFile"):
        await client.download(f"{_url(client, file)}:download?alt=media", into)
    for inlined in (batch.results.get("inlinedResponses") or {}).get("inlinedResponses") or []:
        into.write(msgspec.json.encode(inlined) + b"\n")


async def listed(client: Client, since: float) -> AsyncIterator[Remote]:
    token: dict[str, str] = {}
    while True:  # to the end, as no order is promised
        page = await client.json("GET", _url(client, "batches"), params={"pageSize": 100, **token})
        for operation in page.get("operations") or []:
            yield _remote(operation)
        if not page.get("nextPageToken"):
            return
        token = {"pageToken": page["nextPageToken"]}


def _name(nonce: str) -> str:
    return f"mindread-{nonce}"


def _url(client: Client, name: str) -> str:
    return f"{client.base_url}/v1beta/{quote(name, safe='/')}"


def _remote(operation: Any) -> Remote:
    batch, error = operation["metadata"], operation.get("error") or {}
    state = batch.get("state", "").rpartition("_")[2]
    return Remote(
        operation["name"],
        timestamp(batch["createTime"]),
        is_over=state in _ENDS,
        is_whole=state == "SUCCEEDED",
        nonce=batch.get("displayName", "").removeprefix(_name("")),
        refusal=(error.get("message") or "it failed") if state == "FAILED" else None,
        queue_is_full=error.get("code") == _EXHAUSTED,
        results=batch.get("output") or {},
    )
