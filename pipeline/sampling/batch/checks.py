"""Making one ordinary call for each kind of request before it is batched.

A batch may take hours to report a bad request. The check's reply is a sample like any other, and
the request is adapted to what the server refuses, just as in a live sweep.

A task is the work that one prompt lacks, and its samples are numbered by index. An index is
"leased" from the queue while its call is out, and the ledger reserves its worst-case cost. A token
cap is a request's `max_tokens`. A variant is a way of prompting, such as with a system prompt or a
pre-fill.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import aiohttp

from pipeline.backends.failure import BAD_REQUEST, FREE_TO_RETRY, Failure, FailureKind
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.http import RequestSender, open_session
from pipeline.backends.protocol import Completion
from pipeline.sampling.attempts import Attempt, Bill, may_be_billed
from pipeline.sampling.batch.endpoint import run_unless_stopped
from pipeline.sampling.hosted.health import TaskHealth
from pipeline.sampling.hosted.retries import backoff_s
from pipeline.sampling.hosted.server_checks import ServerChecks
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.messages import Outbox, redact_secrets
from pipeline.sampling.queue import Task, WorkQueue
from pipeline.sampling.state import SweepState

_MOST_RETRIES = 6
_LONGEST_WAIT_S = 60
_LEASE_OWNER = "the checks"

# A model, a variant and the sampling settings, which settle all of a request but its text. The
# settings can differ between a variant's roles, and between a model's judges.
RequestKind = tuple[str, str, str]


def request_kind(task: Task) -> RequestKind:
    cell = task.cell
    return cell.key.model, cell.key.variant, repr(cell.settings.for_role(task.prompt.role).sampling)


@dataclass
class CheckCall:
    """One check: the sample that it draws, and how it went."""

    health: TaskHealth  # has the task, and its request as adapted so far
    sample_index: int
    attempts: list[Attempt] = field(default_factory=list)
    completion: Completion | None = None  # None unless it has passed
    took_s: float = 0.0

    @property
    def task(self) -> Task:
        return self.health.task

    @property
    def last_failure(self) -> Failure:
        """Why a check that has not passed was given up."""
        failures = [attempt.failure for attempt in self.attempts if attempt.failure is not None]
        return self.health.explain_refusal(failures[-1])

    @cached_property
    def headers(self) -> frozenset[tuple[str, str]]:
        """The request's HTTP headers, as a key. Only requests with the same can share a batch."""
        return frozenset(self.request_for(self.task).headers.items())

    def request_for(self, task: Task) -> Request:
        """Return the request to batch for a task of this kind, with the token cap that passed."""
        return self.health.endpoint.request(task.query, self.health.max_tokens, never_stream=True)


class RequestChecker:
    """Makes a sweep's checks within the budget, stores their samples, and remembers which passed."""

    def __init__(self, state: SweepState) -> None:
        self.passed: dict[RequestKind, CheckCall] = {}  # submitter.py batches only these kinds
        self._state = state
        self._recorder = state.recorder

    def tasks_to_check(self, tasks: Iterable[Task]) -> list[Task]:
        """Return the first waiting task of each kind of request that has not passed.

        For a judge it is the shortest, so that a few overlong replies cannot fail all its calls.
        """
        first_by_kind: dict[RequestKind, Task] = {}
        for task in sorted(tasks, key=lambda task: len(task.query.text) if task.request_key else 0):
            if task.can_be_leased and request_kind(task) not in self.passed:
                first_by_kind.setdefault(request_kind(task), task)
        return list(first_by_kind.values())

    def check(
        self, tasks: list[Task], queue: WorkQueue, ledger: Ledger, unspent_usd: float
    ) -> list[CheckCall]:
        """Check each of these tasks that the money allows, all at once, and return the checks."""
        checks = []
        for task in tasks:
            worst_usd = ledger.worst_case_usd(task)
            if worst_usd > unspent_usd:
                continue
            unspent_usd -= worst_usd
            (index,) = queue.lease(_LEASE_OWNER, task, 1).indices
            endpoint = self._state.endpoints[task.cell.key.model]
            checks.append(CheckCall(TaskHealth(task, endpoint), index))
        if not checks:
            return []

        recorder = self._recorder
        recorder.writer.check_lock()
        recorder.save_run(ledger)  # no call leaves before its worst case is on disk
        recorder.begin_round(queue.tasks)
        run_unless_stopped(self._state.stop, _make_calls(checks))
        # All are stored together. Otherwise a kill would keep only the fast replies, which tend
        # to be short, and so would bias the answers.
        for check in checks:
            self._record(check, queue, ledger)
        recorder.save_catalog_if_changed()
        recorder.writer.journal()
        recorder.run.next_sequence_number = queue.next_sequence_number
        recorder.save_run(ledger)
        return checks

    def _record(self, check: CheckCall, queue: WorkQueue, ledger: Ledger) -> None:
        """Settle a check's attempts. Keep its sample if it passed, or else release its index."""
        task, endpoint, completion = check.task, check.health.endpoint, check.completion
        for attempt in check.attempts:
            ledger.settle(task, attempt)
        if completion is None:
            queue.release(_LEASE_OWNER, task, [check.sample_index])
            return
        outbox = Outbox()
        outbox.add(task.id, [check.sample_index], completion, check.took_s)
        rows = redact_secrets(outbox.delivery().rows, endpoint.secrets)
        sequence_number = queue.complete(_LEASE_OWNER, task, check.sample_index)
        self._recorder.add_replies(rows, [sequence_number])
        # Later requests must keep the sampling fields and the host that this sample was drawn with.
        endpoint.pin_distribution(task.query, completion.host or "")
        self._recorder.record_default_sampling(task.cell, endpoint)
        self.passed[request_kind(task)] = check


async def _make_calls(checks: list[CheckCall]) -> None:
    async with open_session() as session:
        await asyncio.gather(*(_call_with_retries(check, session) for check in checks))


async def _call_with_retries(check: CheckCall, session: aiohttp.ClientSession) -> None:
    """Make a check's call. Only what cost nothing is tried again, so it is billed once at most."""
    health = check.health
    retries = 0
    while retries < _MOST_RETRIES:
        request = health.request()
        failure = await _call_once(check, RequestSender(session, request))
        if failure is None or failure.kind in (FailureKind.MODEL_STOPPED, FailureKind.NOT_APPLIED):
            return
        # Another check may have dropped the same parameter from the endpoint meanwhile.
        has_changed = health.request() != request or health.adapt_request(failure)
        if may_be_billed(failure):
            return
        if failure.kind in FREE_TO_RETRY:
            retries += 1
            await asyncio.sleep(min(failure.wait_s or backoff_s(retries), _LONGEST_WAIT_S))
        elif not (failure.kind in BAD_REQUEST and has_changed):
            return


async def _call_once(check: CheckCall, sender: RequestSender) -> Failure | None:
    """Send the call, and note the attempt in the check. Return its failure, or None if it passed."""
    pricing = sender.request.pricing
    began = time.monotonic()
    try:
        completion, _ = await sender.call(1)
        took_s = time.monotonic() - began
        # This finds whether the server's chat template drops the system prompt or pre-fill.
        template = await ServerChecks().check_template(sender, sender.request.template_parts)
        template_bill = Bill()
        template.add_to_bill(template_bill, sender)
        check.attempts.append(Attempt(template_bill))
        if template.failure is not None:
            raise replace(template.failure, tokens=completion.billed)
    except Failure as failure:
        attempt = Attempt(failure=failure, failed_samples=1, took_s=time.monotonic() - began)
        if may_be_billed(failure):
            attempt.bill = Bill.for_call(pricing, failure.tokens, samples=0)
        check.attempts.append(attempt)
        return failure
    check.attempts.append(Attempt(Bill.for_call(pricing, completion.billed, samples=1)))
    check.completion = completion
    check.took_s = took_s
    return None
