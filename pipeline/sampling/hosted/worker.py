"""The Ray actor that calls hosted APIs.

The driver polls it with orders, and each poll returns what has happened since the last. Between
polls, each rate-limit group's `Pacer` starts the queued calls as asyncio tasks. The worker retries
only what cost nothing. It releases the rest, since another try needs another budget reservation.

An order is some sample indices of one task (one prompt). To "release" indices is to give them back
to the driver undone. A rate-limit group is the calls that share an address, a key and a model.

The driver is the process that runs the sweep. A "route" is a task's request, and the driver
"recalls" work that it no longer wants started. A template check finds whether the server's chat
template passes a system prompt or pre-fill on to the model.
"""

import asyncio
import gc
import resource
import time
import zlib
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pipeline.backends.failure import FREE_TO_RETRY, MAYBE_BILLED, Failure, FailureKind
from pipeline.backends.hosted.http import RequestSender, open_session
from pipeline.backends.hosted.responses import advertised_limits
from pipeline.backends.hosted.vllm_server import option_probabilities
from pipeline.backends.protocol import Completion
from pipeline.sampling.attempts import may_be_billed
from pipeline.sampling.copied_choices import hash_if_identical
from pipeline.sampling.hosted.messages import (
    CallReport,
    FailedCall,
    HostedPollRequest,
    HostedPollResult,
    OptionsToScore,
)
from pipeline.sampling.hosted.pacer import Pacer
from pipeline.sampling.hosted.retries import retry_free_failures
from pipeline.sampling.hosted.server_checks import ServerChecks
from pipeline.sampling.hosted.tokens import TokenMeter
from pipeline.sampling.messages import Delivery, Outbox, redact_secrets
from pipeline.sampling.queue import Order

_BREAK_TOGETHER_S = 0.25  # connections that break within this long of the first broke together


@dataclass
class _Breakage:
    """A broken connection, and the others of its rate-limit group that break together with it."""

    calls_in_flight: int  # when the first broke
    broken_calls: list[tuple[int, FailedCall]]  # each with its task's id
    is_reported: asyncio.Event = field(default_factory=asyncio.Event)  # the later calls await it


@dataclass(eq=False, slots=True)
class _GroupState:
    """This worker's side of one rate-limit group."""

    pacer: Pacer
    meter: TokenMeter = field(default_factory=TokenMeter)
    checks: ServerChecks = field(default_factory=ServerChecks)
    calls_in_flight: int = 0
    breakage: _Breakage | None = None  # set while waiting to see whether more connections break


@dataclass(slots=True)
class _OpenRoute:
    """All that is needed to make one task's calls."""

    task_id: int
    revision: int  # goes up each time that the driver changes the request
    group: _GroupState
    sender: RequestSender
    scoring: OptionsToScore | None  # None for a task that draws samples
    has_checked_seeds: bool = False


class HostedWorker:
    """Makes the API calls that the driver orders, within the limits that it grants."""

    def __init__(self) -> None:
        _raise_open_file_limit()
        self._session: Any = None  # opened at the first poll, since it needs the event loop
        self._routes: dict[int, _OpenRoute] = {}  # by task
        self._groups: dict[int, _GroupState] = defaultdict(
            lambda: _GroupState(Pacer(self._start_next_call))
        )
        self._outbox = Outbox()
        self._result = HostedPollResult()
        self._running: set[asyncio.Task[None]] = set()  # asyncio itself holds them only weakly
        self._awaiting_retry: dict[int, set[asyncio.Task[Any]]] = defaultdict(set)  # by task
        self._secrets: set[str] = set()  # to redact from replies
        self._crash: str | None = None  # why this worker must be replaced
        # Each call makes many short-lived objects; scanning Ray's modules for them is waste.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)

    def poll(self, request: HostedPollRequest) -> tuple[Delivery, HostedPollResult]:
        """Take on the driver's request, and return all that has happened since the last poll."""
        self._session = self._session or open_session()
        for task_id, route in request.routes.items():
            sender = RequestSender(self._session, route.request)
            group = self._groups[route.group]
            self._routes[task_id] = _OpenRoute(
                task_id, route.revision, group, sender, route.scoring
            )
            self._secrets.update(route.request.secrets)
        self._recall(request.recall)
        for order in request.orders:
            self._accept_order(order)
        for group_id, share in request.shares.items():
            self._groups[group_id].pacer.renew(share)
        return self._take_results()

    def _accept_order(self, order: Order) -> None:
        route = self._routes[order.task]
        if route.scoring is None:
            route.group.pacer.queue.append(order)
        else:
            self._run_in_background(self._score_options(route, route.scoring, order.indices))

    def _take_results(self) -> tuple[Delivery, HostedPollResult]:
        """Return the results so far, and start gathering new ones."""
        delivery = self._outbox.delivery(self._crash)
        if delivery.rows is not None:
            delivery.rows = redact_secrets(delivery.rows, self._secrets)
        result = self._result
        for group_id, group in self._groups.items():
            result.traffic[group_id] = group.pacer.take_traffic()
            result.traffic[group_id].tokens = group.meter.take_tokens()
        self._outbox = Outbox()
        self._result = HostedPollResult()
        return delivery, result

    def _report_for(self, route: _OpenRoute) -> CallReport:
        """Return the task's report for the next poll.

        Never keep it across an `await`, during which a poll may take it away.
        """
        return self._result.calls[route.task_id]

    def _recall(self, task_ids: set[int]) -> None:
        """Release these tasks' work that is queued or waiting for a retry. Calls in flight go on."""
        for group in {self._routes[task_id].group for task_id in task_ids}:
            queued = group.pacer.queue
            for _ in range(len(queued)):
                order = queued.popleft()
                if order.task in task_ids:
                    self._outbox.release(order.task, order.indices)
                else:
                    queued.append(order)
        for task_id in task_ids:
            for waiting_call in self._awaiting_retry[task_id]:
                waiting_call.cancel()

    def _start_next_call(self, pacer: Pacer) -> None:
        """Start a call for the first order in the pacer's queue. What does not fit stays queued."""
        task_id, indices = pacer.queue.popleft()
        route = self._routes[task_id]
        count = route.sender.request.max_count
        if len(indices) > count:
            pacer.queue.appendleft(Order(task_id, indices[count:]))
        self._run_in_background(self._draw(route, indices[:count]))

    def _run_in_background(self, work: Coroutine[Any, Any, None]) -> None:
        running = asyncio.create_task(work)
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    async def _score_options(
        self, route: _OpenRoute, scoring: OptionsToScore, indices: range
    ) -> None:
        """Deliver the probability of each option, or else release the task and report why not."""
        sender = route.sender
        try:
            failure = await self._check_template(route, (*sender.request.template_parts, "prefill"))
            if failure is None:
                retry = retry_free_failures()
                probabilities: list[float] = await retry(
                    option_probabilities, sender, scoring.prefix, scoring.options
                )
                self._outbox.add_option_scores(route.task_id, probabilities)
                return
        except Failure as error:
            failure = error
        except Exception as error:
            failure = Failure(FailureKind.REFUSED, f"internal {type(error).__name__}")
        self._outbox.release(route.task_id, indices)
        self._result.scoring_failures[route.task_id] = failure

    async def _draw(self, route: _OpenRoute, indices: range) -> None:
        """Make one call for these indices, with any retries, and then free its slot."""
        try:
            try:
                # A plain await first: tenacity around every call costs 60% more CPU.
                await self._attempt(route, indices)
            except Failure as failure:
                await self._retry(route, indices, failure)
        except Failure as failure:
            self._give_up(route, indices, failure)
        except asyncio.CancelledError:  # it was recalled while it waited for a retry
            self._outbox.release(route.task_id, indices)
        except Exception as error:  # the driver replaces this worker, and charges for its calls
            self._crash = f"internal {type(error).__name__}"
        route.group.pacer.release_slot()

    async def _attempt(self, route: _OpenRoute, indices: range) -> None:
        """Send the call once and keep its replies, or report its failure and raise that.

        A broken connection is not raised. It is never retried here, and
        `_handle_broken_connection` does all that it needs.
        """
        group, request = route.group, route.sender.request
        began = time.monotonic()
        group.calls_in_flight += 1
        try:
            # Seeds crash some servers, so the server is checked before the first is sent.
            if request.may_drop_seeds and not route.has_checked_seeds:
                route.sender.sends_seeds = await group.checks.accepts_seeds(route.sender)
                route.has_checked_seeds = True
                began = time.monotonic()
            completion, headers = await route.sender.call(len(indices))
        except Failure as failure:
            took_s = time.monotonic() - began
            failed_call = FailedCall(route.revision, failure, indices, took_s)
            group.pacer.record_failure(failure)
            may_have_run = failure.kind not in (FailureKind.THROTTLED, FailureKind.UNREACHABLE)
            if may_have_run and not failure.tokens:
                group.meter.count_unfinished(self._report_for(route), request, len(indices), took_s)
            if failure.kind is FailureKind.BROKEN:
                await self._handle_broken_connection(route, failed_call)
                return
            self._report_for(route).failures.append(failed_call)
            raise
        finally:
            group.calls_in_flight -= 1
            took_s = time.monotonic() - began
            report = self._report_for(route)
            report.longest_s = max(report.longest_s, took_s)

        traffic = group.pacer.traffic
        if not traffic.accepted:  # reading the headers once for each poll is enough
            traffic.advertised = advertised_limits(headers, request.requests_are_daily)
        group.pacer.record_success()
        if request.template_parts:
            not_applied = await self._check_template(route, request.template_parts)
            if not_applied is not None:
                not_applied = replace(not_applied, tokens=completion.billed)
                failed_call = FailedCall(route.revision, not_applied, indices, took_s)
                self._report_for(route).failures.append(failed_call)
                raise not_applied
        self._keep_replies(route, indices, completion, took_s)

    async def _check_template(self, route: _OpenRoute, parts: tuple[str, ...]) -> Failure | None:
        """Return why one of these parts of the prompt does not reach the model, or None."""
        finding = await route.group.checks.check_template(route.sender, parts)
        if finding.usage:
            finding.add_to_bill(self._report_for(route).bill, route.sender)
        return finding.failure

    async def _handle_broken_connection(self, route: _OpenRoute, failed_call: FailedCall) -> None:
        """Wait a moment to see whether other connections break too, and then report them all.

        One broken connection is a failed call. Half of those in flight are an interruption: they are
        reported as dropped, and the driver censors (sets aside) the replies dispatched after them.
        Those are the fast replies, which tend to be short, so keeping them would bias the answers.
        """
        group = route.group
        if group.breakage is not None:
            group.breakage.broken_calls.append((route.task_id, failed_call))
            await group.breakage.is_reported.wait()
            return
        breakage = _Breakage(group.calls_in_flight, [(route.task_id, failed_call)])
        group.breakage = breakage
        await asyncio.sleep(_BREAK_TOGETHER_S)
        group.breakage = None

        is_interruption = len(breakage.broken_calls) >= max(2, breakage.calls_in_flight / 2)
        if is_interruption:  # what is queued would be censored too, and so bought for nothing
            self._recall({order.task for order in group.pacer.queue})
        for task_id, call in breakage.broken_calls:
            report = self._result.calls[task_id]
            # It may have been billed, so the driver charges it at its worst case.
            report.bill.unmetered += len(call.indices)
            if is_interruption:
                report.dropped.append(call)
            else:
                report.failures.append(call)
                self._outbox.release(task_id, call.indices)
        breakage.is_reported.set()

    async def _retry(self, route: _OpenRoute, indices: range, first_failure: Failure) -> None:
        """Try the call again for as long as it fails at no cost. Raise the failure that ends that."""
        async for attempt in retry_free_failures(sleep=partial(self._wait_for_retry, route)):
            with attempt:
                # The first attempt has been made. Raising its failure lets tenacity judge it.
                if attempt.retry_state.attempt_number == 1:
                    raise first_failure
                await self._attempt(route, indices)

    async def _wait_for_retry(self, route: _OpenRoute, seconds: float) -> None:
        """Sleep, and then wait until the pacer allows it. Only here can a recall cancel the call."""
        call = asyncio.current_task()
        assert call is not None
        self._awaiting_retry[route.task_id].add(call)
        try:
            await asyncio.sleep(seconds)
            await route.group.pacer.wait_to_retry()
        finally:
            self._awaiting_retry[route.task_id].discard(call)

    def _keep_replies(
        self, route: _OpenRoute, indices: range, completion: Completion, took_s: float
    ) -> None:
        """Deliver a successful call's replies, and report on it. Release any indices it left over."""
        replies = completion.replies
        answered = indices[: len(replies)]
        self._outbox.add(route.task_id, indices, completion, took_s)

        report = self._report_for(route)
        report.bill.samples += len(answered)
        report.note = completion.note
        # An error response may stand for a reply, but it does not say which host served it.
        if not completion.is_error:
            report.host = completion.host or ""
        if len(replies) > 1:
            report.choices.append((len(replies), hash_if_identical(replies)))
        if completion.id:
            text = "".join([reply.text for reply in replies])
            report.reply_ids.append((str(completion.id), zlib.crc32(text.encode()), answered))
        meter = route.group.meter
        meter.record_speed(completion.output_tokens or 0, took_s)
        meter.charge(report, route.sender.request, len(indices), completion.billed)
        if len(answered) == len(indices):
            return

        unanswered = indices[len(answered) :]
        self._outbox.release(route.task_id, unanswered)
        if completion.failed:
            failure = Failure(FailureKind.UNUSABLE, "some of a call's choices failed")
            failed_indices = unanswered[: completion.failed]
            report.failures.append(FailedCall(route.revision, failure, failed_indices, took_s=None))
        server_gave_fewer = len(unanswered) > completion.failed and not completion.is_error
        if server_gave_fewer:
            returned = len(answered) + completion.failed
            report.most_returned = max(returned, report.most_returned or 0)

    def _give_up(self, route: _OpenRoute, indices: range, failure: Failure) -> None:
        """Release a failed call's indices to the driver, and charge it if it may have been billed."""
        self._outbox.release(route.task_id, indices)
        if may_be_billed(failure):
            report = self._report_for(route)
            route.group.meter.charge(report, route.sender.request, len(indices), failure.tokens)
        # After a refusal, the task's other calls would be refused too.
        if failure.kind not in FREE_TO_RETRY + MAYBE_BILLED:
            self._recall({route.task_id})


def _raise_open_file_limit() -> None:
    """Allow this process as many sockets as the system will."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = 1 << 20 if hard == resource.RLIM_INFINITY else hard
    # macOS reports no hard limit, yet refuses one above its kernel's, which is at least 10,240.
    for wanted in (10_240, highest):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
