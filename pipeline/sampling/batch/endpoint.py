"""Calling one model's batch API from ordinary code, one blocking step at a time."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.body import MALFORMED_JSON_ERRORS
from pipeline.backends.hosted.endpoint import Endpoint, Request
from pipeline.backends.hosted.http import BatchClient, open_session
from pipeline.backends.protocol import Query
from pipeline.backends.providers.registry import BATCH_APIS
from pipeline.events import Stop
from storage.prompts import first_turn

Value = TypeVar("Value")

_CHECK_STOP_EVERY_S = 0.1


class StepAbandoned(Exception):
    """The sweep was told to leave at once. Every step is safe to abandon, as it is to kill."""


class BatchEndpoint:
    """A hosted model's endpoint, together with its provider's batch API."""

    def __init__(self, endpoint: Endpoint, stop: Stop) -> None:
        self.endpoint = endpoint
        self.model = endpoint.model
        self.api = BATCH_APIS[endpoint.model.backend]
        # A request with an empty prompt and no streaming. It is never sent, but it supplies the
        # headers for the batch API, and the settings that replies are checked against.
        self.blank_request = endpoint.request(
            Query(first_turn(None, ""), "", {}, {}), max_tokens=1, never_stream=True
        )
        # A batch's record keeps this, to tell later whether the API key has changed.
        self.key_digest = hashlib.sha256((endpoint.key or "").encode()).hexdigest()[:8]
        self._stop = stop

    def call(
        self, step: Callable[..., Awaitable[Value]], *arguments: Any, like: Request | None = None
    ) -> Value:
        """Run `step(client, *arguments)` and return its result, or raise Failure or StepAbandoned.

        The client sends the headers of the request `like`, if one is given.
        """

        async def run_step() -> Value:
            async with open_session() as session:
                client = BatchClient(session, self.endpoint.base_url, like or self.blank_request)
                return await step(client, *arguments)

        try:
            return run_unless_stopped(self._stop, run_step())
        except MALFORMED_JSON_ERRORS:
            raise Failure(FailureKind.UNUSABLE, "the batch API's answer cannot be read") from None


def run_unless_stopped(stop: Stop, work: Awaitable[Value]) -> Value:
    """Run a coroutine and return its result. Raise StepAbandoned if told to leave at once."""

    async def watch() -> Value:
        running = asyncio.ensure_future(work)
        while not running.done():
            if stop.at_once:
                raise StepAbandoned
            await asyncio.wait([running], timeout=_CHECK_STOP_EVERY_S)
        return running.result()

    return asyncio.run(watch())
