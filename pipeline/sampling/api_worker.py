"""The actor that calls hosted APIs."""

import asyncio
import gc
import random
import resource
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from pipeline.backends.endpoint import Request
from pipeline.backends.http import TIMED_OUT, Caller, open_session
from pipeline.backends.protocol import Completion, Failure, Verdict
from pipeline.backends.responses import advertised_limits
from pipeline.sampling.messages import Instructions, Order, Outbox, Report
from pipeline.sampling.pacer import Pacer

_ATTEMPTS = 8  # then the indices go back to the driver, which decides whether to go on
_LONGEST_BACKOFF_S = 15.0
# A shorter key is a placeholder such as EMPTY, and could well be a real answer.
_SHORTEST_REAL_KEY = 9


class ApiStream(NamedTuple):
    lane: int
    revision: int
    request: Request


@dataclass(slots=True)
class _Route:
    stream: int
    revision: int
    caller: Caller
    pacer: Pacer


def backoff_s(failures: int) -> float:
    return min(_LONGEST_BACKOFF_S, 0.25 * 2.0 ** min(failures, 10)) * random.uniform(0.5, 1.0)


class ApiWorker:
    def __init__(self) -> None:
        _allow_many_sockets()
        self._session: Any = None
        self._routes: dict[int, _Route] = {}
        self._pacers: dict[int, Pacer] = defaultdict(lambda: Pacer(self._start_call))
        self._outbox = Outbox()
        self._in_flight: Counter[int] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._resting: dict[int, set[asyncio.Task[Any]]] = defaultdict(set)
        self._secrets: set[str] = set()
        self._crash: BaseException | None = None
        # Each call makes many short-lived objects; scanning Ray's modules for them is waste.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)

    async def poll(self, instructions: Instructions) -> Report:
        self._session = self._session or open_session()
        for stream, (lane, revision, request) in instructions.streams.items():
            caller = Caller(self._session, request)
            self._routes[stream] = _Route(stream, revision, caller, self._pacers[lane])
            if request.key and len(request.key) >= _SHORTEST_REAL_KEY:
                self._secrets.add(request.key)
        self._recall(instructions.recall)
        for order in instructions.orders:
            self._routes[order.stream].pacer.queue.append(order)
        for lane, share in instructions.shares.items():
            self._pacers[lane].renew(share)
        report = self._outbox.report(self._secrets)
        report.in_flight = +self._in_flight
        report.traffic = {lane: pacer.take_traffic() for lane, pacer in self._pacers.items()}
        if self._crash is not None:
            report.fatal = Failure(Verdict.TRANSIENT, f"internal {type(self._crash).__name__}")
        return report

    def _recall(self, streams: set[int]) -> None:
        for pacer in {self._routes[stream].pacer for stream in streams}:
            for _ in range(len(pacer.queue)):
                order = pacer.queue.popleft()
                if order.stream in streams:
                    self._outbox.outcomes[order.stream].released += order.indices
                else:
                    pacer.queue.append(order)
        for stream in streams:
            for task in self._resting[stream]:
                task.cancel()

    def _start_call(self, pacer: Pacer) -> None:
        stream, indices = pacer.queue.popleft()
        route = self._routes[stream]
        count = route.caller.request.max_count
        if len(indices) > count:
            pacer.queue.appendleft(Order(stream, indices[count:]))
        self._tasks.add(task := asyncio.create_task(self._draw(route, indices[:count])))
        task.add_done_callback(self._tasks.discard)

    async def _draw(self, route: _Route, indices: range) -> None:
        try:
            try:
                # A plain await first: tenacity around every call costs 60% more CPU.
                completion = await self._attempt(route, len(indices))
            except Failure as failure:
                completion = await self._retry(route, len(indices), failure)
            self._keep(route, indices, completion)
        except Failure as failure:
            self._give_up(route, indices, failure)
        except asyncio.CancelledError:
            self._outbox.outcomes[route.stream].released += indices
        except Exception as error:  # the driver replaces this worker, and charges what it held
            self._crash = error
        route.pacer.finished()

    async def _attempt(self, route: _Route, count: int) -> Completion:
        pacer = route.pacer
        self._in_flight[route.stream] += count
        try:
            completion, headers = await route.caller.call(count)
        except Failure as failure:
            self._outbox.outcomes[route.stream].failures.append((route.revision, failure))
            pacer.traffic.throttled += failure.verdict is Verdict.THROTTLED
            pacer.traffic.timed_out += failure.message.startswith(TIMED_OUT)
            pacer.refused(failure)
            raise
        finally:
            self._in_flight[route.stream] -= count
        self._note_limits(pacer, headers)
        pacer.accepted()
        return completion

    def _note_limits(self, pacer: Pacer, headers: Mapping[str, str]) -> None:
        if not pacer.traffic.accepted:  # once a tick is enough
            pacer.traffic.advertised = advertised_limits(headers)

    async def _retry(self, route: _Route, count: int, first: Failure) -> Completion:
        retrying = AsyncRetrying(
            retry=retry_if_exception(_costs_nothing_to_retry),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=_wait_s,
            sleep=partial(self._rest, route),
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                completion = await self._attempt(route, count)
        return completion

    async def _rest(self, route: _Route, seconds: float) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._resting[route.stream].add(task)
        try:
            await asyncio.sleep(seconds)
            await route.pacer.turn()
        finally:
            self._resting[route.stream].discard(task)

    def _keep(self, route: _Route, indices: range, completion: Completion) -> None:
        self._outbox.add(route.stream, indices, completion)
        outcome, returned = self._outbox.outcomes[route.stream], len(completion.replies)
        outcome.note = completion.note
        tokens_in, tokens_out = completion.input_tokens, completion.output_tokens
        if tokens_in and tokens_out is not None:
            outcome.input_tokens += tokens_in
            outcome.output_tokens += tokens_out
            most_in, most_out = outcome.dearest
            outcome.dearest = (max(most_in, tokens_in), max(most_out, tokens_out // len(indices)))
            traffic = route.pacer.traffic
            traffic.tokens = (traffic.tokens[0] + tokens_in, traffic.tokens[1] + tokens_out)
        else:
            outcome.unmetered += len(indices)
        if returned < len(indices):
            outcome.released += indices[returned:]
            if returned:
                outcome.most_returned = max(returned, outcome.most_returned or 0)
            else:
                empty = Failure(Verdict.UNKNOWN, "a reply with no finished choice", 200)
                outcome.failures.append((route.revision, empty))

    def _give_up(self, route: _Route, indices: range, failure: Failure) -> None:
        outcome = self._outbox.outcomes[route.stream]
        outcome.released += indices
        if failure.verdict is Verdict.UNKNOWN:
            # Not retried here, because another try needs another reservation.
            outcome.unmetered += len(indices)
            outcome.abandoned += len(indices)
        elif failure.verdict in (Verdict.CELL, Verdict.MODEL):
            self._recall({route.stream})


def _costs_nothing_to_retry(error: BaseException) -> bool:
    return isinstance(error, Failure) and error.verdict in (Verdict.TRANSIENT, Verdict.THROTTLED)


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
