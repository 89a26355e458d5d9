"""OpenAI's batch API, modelled on resources/files.py and resources/batches.py of its SDK."""

from collections.abc import AsyncIterator
from typing import IO, Any
from urllib.parse import quote

from pipeline.backends.providers.batch_api import (
    DAY_S,
    BatchApi,
    BatchResult,
    BatchTransport,
    RemoteBatch,
    list_newest_first,
)

_CHAT_PATH = "/v1/chat/completions"
_FINAL_STATUSES = ("completed", "failed", "expired", "cancelled")
_NEVER_RUN_CODES = ("batch_expired", "batch_cancelled")


class OpenAIBatchApi(BatchApi):
    """Requests are uploaded as a file. The batch's metadata holds our nonce, its random name."""

    max_requests = 10_000  # 50,000 are allowed, but a smaller batch loses less if it expires
    completion_window_s = DAY_S
    results_retention_s = 30 * DAY_S

    def request_line(self, request_id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"custom_id": request_id, "method": "POST", "url": _CHAT_PATH, "body": body}

    def parse_result(self, line: Any) -> BatchResult:
        """Return the outcome in one line of results. Its status is None if it was never run."""
        response = line.get("response")
        error = line.get("error") or {}
        if error.get("code") in _NEVER_RUN_CODES:
            return BatchResult(line["custom_id"], status=None)
        if response:
            return BatchResult(line["custom_id"], int(response["status_code"]), response["body"])
        return BatchResult(line["custom_id"], 500, {"error": error or "no response"})

    async def upload(self, client: BatchTransport, file: IO[bytes], nonce: str) -> Any:
        """Upload the requests, and return the id of the uploaded file."""
        from aiohttp import FormData  # slow to import, and loading a study imports this module

        file.seek(0)
        form = FormData({"purpose": "batch"})
        filename = f"mindread-{nonce}.jsonl"
        form.add_field("file", file, filename=filename, content_type="application/jsonl")
        uploaded = await client.json("POST", f"{client.base_url}/files", data=form)
        return uploaded["id"]

    async def create(
        self, client: BatchTransport, uploaded: Any, nonce: str, model_id: str
    ) -> RemoteBatch:
        """Start a batch of the requests in the file whose id is `uploaded`."""
        retention = {"anchor": "created_at", "seconds": int(self.results_retention_s)}
        body = {
            "input_file_id": uploaded,
            "endpoint": _CHAT_PATH,
            "completion_window": "24h",
            "metadata": {"mindread": nonce},
            "output_expires_after": retention,
        }
        return _parse_batch(await client.json("POST", f"{client.base_url}/batches", json=body))

    async def get(self, client: BatchTransport, batch_id: str) -> RemoteBatch:
        return _parse_batch(await client.json("GET", _batch_url(client, batch_id)))

    async def cancel(self, client: BatchTransport, batch_id: str) -> None:
        await client.json("POST", f"{_batch_url(client, batch_id)}/cancel")

    async def download(self, client: BatchTransport, batch: RemoteBatch, into: IO[bytes]) -> None:
        """Write the batch's file of successes and then its file of errors."""
        for file_id in batch.results:
            url = f"{client.base_url}/files/{quote(file_id, safe='')}/content"
            await client.download(url, into)

    def list_batches(self, client: BatchTransport, since: float) -> AsyncIterator[RemoteBatch]:
        url = f"{client.base_url}/batches"
        return list_newest_first(
            client, url, cursor_parameter="after", parse_batch=_parse_batch, since=since
        )


def _batch_url(client: BatchTransport, batch_id: str) -> str:
    return f"{client.base_url}/batches/{quote(batch_id, safe='')}"


def _parse_batch(batch: Any) -> RemoteBatch:
    """Return the state that one of OpenAI's batch objects describes."""
    status = batch["status"]
    errors = (batch.get("errors") or {}).get("data") or [{}]
    refusal = None
    if status == "failed":
        refusal = errors[0].get("message") or "it failed"
    file_ids = [batch.get("output_file_id"), batch.get("error_file_id")]
    return RemoteBatch(
        id=batch["id"],
        created_at=float(batch["created_at"]),
        is_over=status in _FINAL_STATUSES,
        is_complete=status == "completed",
        is_validating=status == "validating",
        nonce=(batch.get("metadata") or {}).get("mindread", ""),
        answered=(batch.get("request_counts") or {}).get("completed", 0),
        refusal=refusal,
        # github.com/openai/openai-python/issues/2084
        queue_is_full=errors[0].get("code") == "token_limit_exceeded",
        results=[file_id for file_id in file_ids if file_id],
    )
