"""Checks of a server that take calls of their own. Each is made once, however many calls await it."""

import asyncio
from typing import NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.http import RequestSender
from pipeline.backends.hosted.template_check import TemplateCheck
from pipeline.backends.hosted.vllm_server import (
    advance_random_stream,
    crashes_on_seeds,
)
from pipeline.backends.protocol import Usage
from pipeline.sampling.attempts import Bill
from pipeline.sampling.hosted.retries import retry_free_failures


class TemplateFinding(NamedTuple):
    """Whether a server's chat template drops a part of the prompt, and what finding out used."""

    failure: Failure | None  # why a part does not reach the model, or None if all seem to
    usage: list[Usage]  # of the calls made for this finding; empty if it was already known

    def add_to_bill(self, bill: Bill, sender: RequestSender) -> None:
        """Add the check's calls to a bill. They ask for no sample, so none counts as unmetered."""
        for usage in self.usage:
            bill.add_call(sender.request.pricing, usage, choices=0)


class ServerChecks:
    """Remembers what has been found out about one model on one server."""

    def __init__(self) -> None:
        self._template_checks: dict[str, asyncio.Task[Failure | None]] = {}
        self._seed_check: asyncio.Task[bool] | None = None

    async def accepts_seeds(self, sender: RequestSender) -> bool:
        """Return whether requests may carry a seed, which crashes some servers.

        Raise Failure if the server cannot be reached. The next call then checks again.
        """
        check = self._seed_check
        if check is None or (check.done() and check.exception()):
            check = self._seed_check = asyncio.create_task(_check_seeds(sender))
        return await check

    async def check_template(
        self, sender: RequestSender, parts: tuple[str, ...]
    ) -> TemplateFinding:
        """Find whether each of these parts of a prompt (`system`, `prefill`) reaches the model."""
        usage: list[Usage] = []
        for part in parts:
            if part in self._template_checks:
                failure = await self._template_checks[part]
            else:
                check = TemplateCheck(sender, retry_free_failures())
                self._template_checks[part] = asyncio.create_task(check.run(part))
                failure = await self._template_checks[part]
                usage += check.usage
            if failure:
                return TemplateFinding(failure, usage)
        return TemplateFinding(None, usage)


async def _check_seeds(sender: RequestSender) -> bool:
    """Return whether the server accepts seeds.

    If not, its own random stream is advanced instead. vLLM starts that from the same seed each time,
    so a restarted server would otherwise repeat its samples.
    """
    if not await crashes_on_seeds(sender):
        return True
    await advance_random_stream(sender)
    return False
