"""One model's batch API, called one step at a time."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pipeline.backends.batch.apis import APIS
from pipeline.backends.batch.client import Client
from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.body import ODD_SHAPE
from pipeline.backends.hosted.endpoint import Endpoint, Request
from pipeline.backends.hosted.http import open_session
from pipeline.backends.protocol import Query
from pipeline.events import Stop
from storage.schema import opening

Value = TypeVar("Value")


class Abandoned(Exception):
    """The sweep was told to leave at once. That is as safe as a kill, at any step."""


class Provider:
    def __init__(self, endpoint: Endpoint, stop: Stop) -> None:
        self.endpoint, self.model, self._stop = endpoint, endpoint.model, stop
        self.api = APIS[endpoint.model.backend]
        # For its headers, and for what a reply must be like.
        self.request = endpoint.request(Query(opening(None, ""), "", {}, {}), 1, whole=True)
        self.key_digest = hashlib.sha256((endpoint.key or "").encode()).hexdigest()[:8]

    def call(
        self, step: Callable[..., Awaitable[Value]], *arguments: Any, like: Request | None = None
    ) -> Value:
        """`step` takes a client first. Raises Failure."""

        async def calling() -> Value:
            async with open_session() as session:
                client = Client(session, self.endpoint.base_url, like or self.request)
                return await step(client, *arguments)

        try:
            return run_until(self._stop, calling())
        except ODD_SHAPE:
            raise Failure(Kind.UNUSABLE, "the batch API's answer cannot be read") from None


def run_until(stop: Stop, work: Awaitable[Value]) -> Value:
    async def watched() -> Value:
        running = asyncio.ensure_future(work)
        while not running.done():
            if stop.at_once:
                raise Abandoned
            await asyncio.wait([running], timeout=0.1)
        return running.result()

    return asyncio.run(watched())
