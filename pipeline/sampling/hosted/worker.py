"""The actor that calls hosted APIs."""

import asyncio
import gc
import random
import resource
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from pipeline.backends.failure import FREE_TO_RETRY, MAYBE_BILLED, Failure, Kind
from pipeline.backends.hosted.http import Caller, open_session
from pipeline.backends.hosted.responses import advertised_limits
from pipeline.backends.hosted.scoring import option_probabilities
from pipeline.backends.protocol import Completion
from pipeline.sampling.copied_choices import hash_if_identical
from pipeline.sampling.hosted.messages import FailedCall, Instructions, News, Scoring
from pipeline.sampling.hosted.meter import Meter
from pipeline.sampling.hosted.pacer import Pacer
from pipeline.sampling.hosted.server_checks import ServerChecks
from pipeline.sampling.messages import Delivery, Outbox, redacted
from pipeline.sampling.queue import Order

_ATTEMPTS = 8  # then the indices go back to the driver, which decides whether to go on
_AT_ONCE_S = 0.25  # connections that break within this long of each other
_LONGEST_BACKOFF_S = 15.0


@dataclass(slots=True)
class _Line:
    """A route, made ready for calling."""

    task: int
    lane: int
    revision: int
    caller: Caller
    pacer: Pacer
    meter: Meter
    has_checked_seeds: bool = False


@dataclass
class _Breakage:
    """A broken connection, and those of its lane that follow at once."""

    in_flight: int
    calls: list[tuple[_Line, FailedCall]] = field(default_factory=list)
    judged: asyncio.Event = field(default_factory=asyncio.Event)


def backoff_s(failures: int) -> float:
    return min(_LONGEST_BACKOFF_S, 0.25 * 2.0 ** min(failures, 10)) * random.uniform(0.5, 1.0)


class HostedWorker:
    def __init__(self) -> None:
        _allow_many_sockets()
        self._session: Any = None
        self._lines: dict[int, _Line] = {}
        self._pacers: dict[int, Pacer] = defaultdict(lambda: Pacer(self._start_call))
        self._outbox, self._news = Outbox(), News()
        self._running: set[asyncio.Task[None]] = set()
        self._resting: dict[int, set[asyncio.Task[Any]]] = defaultdict(set)
        self._in_flight: Counter[Pacer] = Counter()
        self._meters: dict[int, Meter] = defaultdict(Meter)
        self._breakages: dict[Pacer, _Breakage] = {}
        self._secrets: set[str] = set()
        self._checks: dict[int, ServerChecks] = defaultdict(
            lambda: ServerChecks(partial(retrying, asyncio.sleep))
        )
        self._crash: str | None = None
        # Each call makes many short-lived objects; scanning Ray's modules for them is waste.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)

    def poll(self, instructions: Instructions) -> tuple[Delivery, News]:
        self._session = self._session or open_session()
        for task, (lane, revision, request) in instructions.routes.items():
            caller = Caller(self._session, request)
            self._lines[task] = _Line(
                task, lane, revision, caller, self._pacers[lane], self._meters[lane]
            )
            self._secrets.update(request.secrets)
        self._recall(instructions.recall)
        for order in instructions.orders:
            self._lines[order.task].pacer.queue.append(order)
        if instructions.scoring:
            self._run(self._score(instructions.scoring))
        for lane, share in instructions.shares.items():
            self._pacers[lane].renew(share)
        delivery, news = self._outbox.delivery(self._crash), self._news
        self._outbox, self._news = Outbox(), News()
        if delivery.rows is not None:
            delivery.rows = redacted(delivery.rows, self._secrets)
        for lane, pacer in self._pacers.items():
            news.traffic[lane] = pacer.take_traffic()
            news.traffic[lane].tokens = self._meters[lane].take_tokens()
        return delivery, news

    def _recall(self, tasks: set[int]) -> None:
        for pacer in {self._lines[task].pacer for task in tasks}:
            for _ in range(len(pacer.queue)):
                order = pacer.queue.popleft()
                if order.task in tasks:
                    self._outbox.release(*order)
                else:
                    pacer.queue.append(order)
        for task in tasks:
            for resting in self._resting[task]:
                resting.cancel()

    def _start_call(self, pacer: Pacer) -> None:
        task, indices = pacer.queue.popleft()
        line = self._lines[task]
        count = line.caller.request.max_count
        if len(indices) > count:
            pacer.queue.appendleft(Order(task, indices[count:]))
        self._run(self._draw(line, indices[:count]))

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        self._running.add(running := asyncio.create_task(work))
        running.add_done_callback(self._running.discard)

    async def _score(self, scoring: Scoring) -> None:
        caller = Caller(self._session, scoring.request)
        retry = retrying(asyncio.sleep)
        scored: list[float] | Failure
        try:
            parts = (*scoring.request.templated, "prefill")
            if dropped := await self._why_dropped(scoring.lane, scoring.task, caller, parts):
                raise dropped
            scored = await retry(option_probabilities, caller, scoring.prefix, scoring.options)
        except Failure as failure:
            scored = failure
        except Exception as error:
            scored = Failure(Kind.REFUSED, f"internal {type(error).__name__}")
        self._news.scored = scored

    async def _draw(self, line: _Line, indices: range) -> None:
        try:
            try:
                # A plain await first: tenacity around every call costs 60% more CPU.
                await self._attempt(line, indices)
            except Failure as failure:
                await self._retry(line, indices, failure)
        except Failure as failure:
            self._give_up(line, indices, failure)
        except asyncio.CancelledError:
            self._outbox.release(line.task, indices)
        except Exception as error:  # the driver replaces this worker, and charges what it held
            self._crash = f"internal {type(error).__name__}"
        line.pacer.finished()

    async def _attempt(self, line: _Line, indices: range) -> None:
        pacer, request, began = line.pacer, line.caller.request, time.monotonic()
        self._in_flight[pacer] += 1
        try:
            if request.may_drop_seeds and not line.has_checked_seeds:
                line.caller.sends_seeds = await self._checks[line.lane].takes_seeds(line.caller)
                line.has_checked_seeds, began = True, time.monotonic()
            completion, headers = await line.caller.call(len(indices))
        except Failure as failure:
            took_s, calls = time.monotonic() - began, self._news.calls[line.task]
            failed = FailedCall(line.revision, failure, indices, took_s)
            pacer.refused(failure)
            if failure.kind not in (Kind.THROTTLED, Kind.UNREACHABLE) and not failure.tokens:
                line.meter.count_unfinished(calls, request, len(indices), took_s)
            if failure.kind is Kind.BROKEN:
                await self._broke(line, failed)
                return
            calls.failures.append(failed)
            raise
        finally:
            self._in_flight[pacer] -= 1
            took_s, calls = time.monotonic() - began, self._news.calls[line.task]
            calls.longest_s = max(calls.longest_s, took_s)
        if not pacer.traffic.accepted:  # once a tick is enough
            pacer.traffic.advertised = advertised_limits(headers, request.requests_are_daily)
        pacer.accepted()
        if request.templated and (
            dropped := await self._why_dropped(line.lane, line.task, line.caller, request.templated)
        ):
            dropped = replace(dropped, tokens=completion.billed)
            failed = FailedCall(line.revision, dropped, indices, took_s)
            self._news.calls[line.task].failures.append(failed)
            raise dropped
        self._keep(line, indices, completion, took_s)

    async def _why_dropped(
        self, lane: int, task: int, caller: Caller, parts: tuple[str, ...]
    ) -> Failure | None:
        # The news is replaced at each poll, so the bill is looked up when it is needed.
        return await self._checks[lane].why_dropped(
            caller, parts, lambda: self._news.calls[task].bill
        )

    async def _broke(self, line: _Line, failed: FailedCall) -> None:
        """One broken connection is a failed call. Most of them at once is an interruption."""
        if breakage := self._breakages.get(line.pacer):
            breakage.calls.append((line, failed))
            await breakage.judged.wait()
            return
        breakage = _Breakage(self._in_flight[line.pacer], [(line, failed)])
        self._breakages[line.pacer] = breakage
        await asyncio.sleep(_AT_ONCE_S)
        del self._breakages[line.pacer]
        is_drop = len(breakage.calls) >= max(2, breakage.in_flight / 2)
        if is_drop:  # what is queued falls within the cut, and would be bought for nothing
            self._recall({order.task for order in line.pacer.queue})
        for its_line, call in breakage.calls:
            calls = self._news.calls[its_line.task]
            calls.bill.unmetered += len(call.indices)
            if is_drop:
                calls.dropped.append(call)
            else:
                calls.failures.append(call)
                self._outbox.release(its_line.task, call.indices)
        breakage.judged.set()

    async def _retry(self, line: _Line, indices: range, first: Failure) -> None:
        async for attempt in retrying(partial(self._rest, line)):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                await self._attempt(line, indices)

    async def _rest(self, line: _Line, seconds: float) -> None:
        call = asyncio.current_task()
        assert call is not None
        self._resting[line.task].add(call)
        try:
            await asyncio.sleep(seconds)
            await line.pacer.turn()
        finally:
            self._resting[line.task].discard(call)

    def _keep(self, line: _Line, indices: range, completion: Completion, took_s: float) -> None:
        self._outbox.add(line.task, indices, completion, took_s)
        calls, kept = self._news.calls[line.task], indices[: len(completion.replies)]
        calls.bill.samples += len(kept)
        calls.note = completion.note
        if not completion.is_error:
            calls.host = completion.host or ""
        if len(completion.replies) > 1:
            calls.choices.append((len(completion.replies), hash_if_identical(completion.replies)))
        line.meter.note_pace(completion.output_tokens or 0, took_s)
        if completion.id:
            text = "".join([reply.text for reply in completion.replies])
            calls.ids.append((str(completion.id), zlib.crc32(text.encode()), kept))
        line.meter.charge(calls, line.caller.request, len(indices), completion.billed)
        if len(kept) == len(indices):
            return
        rest = indices[len(kept) :]
        self._outbox.release(line.task, rest)
        if completion.failed:
            failure = Failure(Kind.UNUSABLE, "some of a call's choices failed")
            calls.failures.append(
                FailedCall(line.revision, failure, rest[: completion.failed], None)
            )
        if len(rest) > completion.failed and not completion.is_error:
            calls.most_returned = max(len(kept) + completion.failed, calls.most_returned or 0)

    def _give_up(self, line: _Line, indices: range, failure: Failure) -> None:
        self._outbox.release(line.task, indices)
        if failure.kind in (*MAYBE_BILLED, Kind.NOT_APPLIED) or failure.tokens:
            # Not retried here, because another try needs another reservation.
            calls = self._news.calls[line.task]
            line.meter.charge(calls, line.caller.request, len(indices), failure.tokens)
        if failure.kind not in FREE_TO_RETRY + MAYBE_BILLED:
            self._recall({line.task})


def retrying(sleep: Callable[[float], Awaitable[None]]) -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception(lambda e: isinstance(e, Failure) and e.kind in FREE_TO_RETRY),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=_wait_s,
        sleep=sleep,
        reraise=True,
    )


def _wait_s(state: RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    if isinstance(failure, Failure) and failure.wait_s:
        return failure.wait_s + random.uniform(0.01, 0.1)
    return backoff_s(state.attempt_number)


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses one above its kernel's.
    for wanted in (10_240, 1 << 20 if hard == resource.RLIM_INFINITY else hard):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
