"""One ordinary call for each kind of request, since a batch may take hours to report a bad one.

Its reply is a sample like any other. What the server refuses is withdrawn, as in a live sweep.
"""

import asyncio
import time
from dataclasses import dataclass, field, replace
from functools import cached_property

import aiohttp

from pipeline.backends.failure import BAD_REQUEST, FREE_TO_RETRY, MAYBE_BILLED, Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint, Request
from pipeline.backends.hosted.http import Caller, open_session
from pipeline.backends.hosted.templates import TemplateCheck
from pipeline.backends.protocol import Completion, Usage
from pipeline.sampling.hosted.worker import backoff_s, retrying
from pipeline.sampling.queue import Task

_ATTEMPTS = 6

RequestKind = tuple[str, str]  # a model and a variant, which settle all of a request but its text


def kind_of(task: Task) -> RequestKind:
    return task.cell.key.model, task.cell.key.variant


@dataclass
class Check:
    task: Task
    position: int  # the sample's index
    endpoint: Endpoint
    max_tokens: int | None
    completion: Completion | None = None
    took_s: float = 0.0
    failures: list[tuple[Failure, float]] = field(default_factory=list)  # with how long each took
    template_usage: list[Usage] = field(default_factory=list)  # of checking the chat template

    @cached_property
    def headers(self) -> frozenset[tuple[str, str]]:
        return frozenset(self.request_for(self.task).headers.items())

    def request_for(self, task: Task) -> Request:
        return self.endpoint.request(task.query, self.max_tokens, whole=True)


async def make_calls(checks: list[Check]) -> None:
    async with open_session() as session:
        await asyncio.gather(*(_call(check, session) for check in checks))


async def _call(check: Check, session: aiohttp.ClientSession) -> None:
    """Only what cost nothing is tried again, so it is billed once at most."""
    query, endpoint, attempts = check.task.query, check.endpoint, 0
    lower_caps = endpoint.lower_caps(query)
    while attempts < _ATTEMPTS:
        began, request = time.monotonic(), endpoint.request(query, check.max_tokens)
        try:
            completion, _ = await (caller := Caller(session, request)).call(1)
            check.took_s = time.monotonic() - began
            template = TemplateCheck(caller, retrying(asyncio.sleep))
            check.template_usage = template.usage
            for part in request.templated:
                if dropped := await template.run(part):
                    raise replace(dropped, tokens=completion.billed or Usage(0, 0))
            check.completion = completion
            return
        except Failure as error:
            check.failures.append((failure := error, time.monotonic() - began))
        if failure.tokens or failure.kind in MAYBE_BILLED:
            return
        if failure.kind in FREE_TO_RETRY:
            attempts += 1
            await asyncio.sleep(min(failure.wait_s or backoff_s(attempts), 60))
        elif failure.kind is Kind.CAP_TOO_HIGH and lower_caps:
            check.max_tokens = lower_caps.pop(0)
        elif failure.kind not in BAD_REQUEST or not _is_changed(check, request, failure):
            return


def _is_changed(check: Check, sent: Request, failure: Failure) -> bool:
    # Another check may have withdrawn the same field meanwhile.
    now = check.endpoint.request(check.task.query, check.max_tokens)
    return now != sent or check.endpoint.concede(check.task.query, failure)
