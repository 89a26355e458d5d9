"""Anthropic's batches, after resources/messages/batches.py of its SDK. They have no name."""

import os
from collections.abc import AsyncIterator
from typing import IO, Any
from urllib.parse import quote

from pipeline.backends.batch.client import Client, chunks
from pipeline.backends.batch.protocol import DAY_S, Remote, Result, newest_first, timestamp

MOST_LINES = 10_000  # of 100,000 allowed: an expiry then costs less
ENDS_WITHIN_S = DAY_S
RESULTS_KEEP_S = 29 * DAY_S
FRAME = (b'{"requests":[', b",", b"]}")

# Its page on errors.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def line(id: str, body: dict[str, Any]) -> dict[str, Any]:
    return {"custom_id": id, "params": body}


def result(line: Any) -> Result:
    id, outcome = line["custom_id"], line["result"]
    if outcome["type"] == "succeeded":
        return Result(id, 200, outcome["message"])
    if outcome["type"] == "errored":
        return Result(id, _STATUSES.get(outcome["error"]["error"]["type"], 500), outcome["error"])
    return Result(id, None)


async def upload(client: Client, file: IO[bytes], nonce: str) -> Any:
    return file  # the requests are the body of `create`


async def create(client: Client, uploaded: Any, nonce: str, model: str) -> Remote:
    size = uploaded.seek(0, os.SEEK_END)
    headers = {"Content-Type": "application/json", "Content-Length": str(size)}
    return _remote(await client.json("POST", _url(client), headers=headers, data=chunks(uploaded)))


async def get(client: Client, id: str) -> Remote:
    return _remote(await client.json("GET", _url(client, id)))


async def cancel(client: Client, id: str) -> None:
    await client.json("POST", f"{_url(client, id)}/cancel")


async def download(client: Client, batch: Remote, into: IO[bytes]) -> None:
    # Behind a gateway, `results_url` names a host that our key is not for.
    is_own = batch.results and client.is_own(batch.results)
    await client.download(batch.results if is_own else f"{_url(client, batch.id)}/results", into)


def listed(client: Client, since: float) -> AsyncIterator[Remote]:
    return newest_first(client, _url(client), "after_id", _remote, since)


def _url(client: Client, id: str | None = None) -> str:
    return f"{client.base_url}/v1/messages/batches" + (f"/{quote(id, safe='')}" if id else "")


def _remote(batch: Any) -> Remote:
    counts, is_over = batch["request_counts"], batch["processing_status"] == "ended"
    return Remote(
        batch["id"],
        timestamp(batch["created_at"]),
        is_over,
        is_whole=is_over,  # every line has a result, if only that it expired
        lines=sum(counts.values()),
        answered=counts["succeeded"],
        results=batch.get("results_url"),
    )
