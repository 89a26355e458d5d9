"""A worker's checks of a server that take calls of their own. Each is made once for a lane."""

import asyncio
from collections.abc import Callable

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.http import Caller
from pipeline.backends.hosted.seeds import advance_random_stream, crashes_on_seeds
from pipeline.backends.hosted.templates import Retry, TemplateCheck
from pipeline.sampling.ledger import Bill


class ServerChecks:
    def __init__(self, retry: Callable[[], Retry]) -> None:
        self._retry = retry
        self._templates: dict[str, asyncio.Task[Failure | None]] = {}
        self._takes_seeds: asyncio.Task[bool] | None = None

    async def takes_seeds(self, caller: Caller) -> bool:
        """Raise Failure if the server cannot be reached. It is then asked again next time."""
        check = self._takes_seeds
        if check is None or (check.done() and check.exception()):
            check = self._takes_seeds = asyncio.create_task(_takes_seeds(caller))
        return await check

    async def why_dropped(
        self, caller: Caller, parts: tuple[str, ...], bill: Callable[[], Bill]
    ) -> Failure | None:
        """Return why one of these parts of a prompt does not reach the model, if one does not."""

        async def run(part: str) -> Failure | None:
            check = TemplateCheck(caller, self._retry())
            failure = await check.run(part)
            for usage in check.usage:
                bill().add_call(caller.request.tariff, usage, choices=0)
            return failure

        for part in parts:
            if part not in self._templates:
                self._templates[part] = asyncio.create_task(run(part))
            if failure := await self._templates[part]:
                return failure
        return None


async def _takes_seeds(caller: Caller) -> bool:
    if not await crashes_on_seeds(caller):
        return True
    await advance_random_stream(caller)
    return False
