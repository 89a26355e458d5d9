"""OpenAI's batches, after resources/files.py and resources/batches.py of its SDK."""

from collections.abc import AsyncIterator
from typing import IO, Any
from urllib.parse import quote

import aiohttp

from pipeline.backends.batch.client import Client
from pipeline.backends.batch.protocol import DAY_S, Remote, Result, newest_first

MOST_LINES = 10_000  # of 50,000 allowed: an expiry then costs less
ENDS_WITHIN_S = DAY_S
RESULTS_KEEP_S = 30 * DAY_S
FRAME = (b"", b"\n", b"\n")

_ENDPOINT = "/v1/chat/completions"
_ENDS = ("completed", "failed", "expired", "cancelled")
_NEVER_ANSWERED = ("batch_expired", "batch_cancelled")


def line(id: str, body: dict[str, Any]) -> dict[str, Any]:
    return {"custom_id": id, "method": "POST", "url": _ENDPOINT, "body": body}


def result(line: Any) -> Result:
    response, error = line.get("response"), line.get("error") or {}
    if error.get("code") in _NEVER_ANSWERED:
        return Result(line["custom_id"], None)
    if response:
        return Result(line["custom_id"], int(response["status_code"]), response["body"])
    return Result(line["custom_id"], 500, {"error": error or "no response"})


async def upload(client: Client, file: IO[bytes], nonce: str) -> Any:
    file.seek(0)
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field(
        "file", file, filename=f"mindread-{nonce}.jsonl", content_type="application/jsonl"
    )
    return (await client.json("POST", f"{client.base_url}/files", data=form))["id"]


async def create(client: Client, uploaded: Any, nonce: str, model: str) -> Remote:
    body = {
        "input_file_id": uploaded,
        "endpoint": _ENDPOINT,
        "completion_window": "24h",
        "metadata": {"mindread": nonce},
        "output_expires_after": {"anchor": "created_at", "seconds": int(RESULTS_KEEP_S)},
    }
    return _remote(await client.json("POST", f"{client.base_url}/batches", json=body))


async def get(client: Client, id: str) -> Remote:
    return _remote(await client.json("GET", _url(client, id)))


async def cancel(client: Client, id: str) -> None:
    await client.json("POST", f"{_url(client, id)}/cancel")


async def download(client: Client, batch: Remote, into: IO[bytes]) -> None:
    for file in batch.results:
        await client.download(f"{client.base_url}/files/{quote(file, safe='')}/content", into)


def listed(client: Client, since: float) -> AsyncIterator[Remote]:
    return newest_first(client, f"{client.base_url}/batches", "after", _remote, since)


def _url(client: Client, id: str) -> str:
    return f"{client.base_url}/batches/{quote(id, safe='')}"


def _remote(batch: Any) -> Remote:
    status, errors = batch["status"], (batch.get("errors") or {}).get("data") or [{}]
    counts = batch.get("request_counts") or {}
    return Remote(
        batch["id"],
        float(batch["created_at"]),
        is_over=status in _ENDS,
        is_whole=status == "completed",
        is_checking=status == "validating",
        nonce=(batch.get("metadata") or {}).get("mindread", ""),
        answered=counts.get("completed", 0),
        refusal=(errors[0].get("message") or "it failed") if status == "failed" else None,
        # github.com/openai/openai-python/issues/2084
        queue_is_full=errors[0].get("code") == "token_limit_exceeded",
        results=[batch[file] for file in ("output_file_id", "error_file_id") if batch.get(file)],
    )
