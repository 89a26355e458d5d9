"""A worker's side of one lane: it starts calls evenly, within the share that the driver gave it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from pipeline.backends.failure import Failure, Kind
from pipeline.sampling.hosted.messages import Share, Traffic
from pipeline.sampling.messages import UNPOLLED_S
from pipeline.sampling.queue import Order

# Timers run late. Up to this much is made up, which the limiter's margin leaves room for.
_CATCH_UP_S = 0.015


class Pacer:
    def __init__(
        self, start_call: Callable[["Pacer"], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`start_call` takes one call's worth from `queue` and runs it."""
        self.queue: deque[Order] = deque()
        self.traffic = Traffic()
        self._start_call, self._clock = start_call, clock
        self._retries: deque[asyncio.Future[None]] = deque()
        self._slots = self._active = self._refused_in_a_row = 0
        self._interval = 1.0
        self._last_start = -float("inf")
        self._paused_until = self._trusted_until = 0.0
        self._ever_accepted = False
        self._timer: asyncio.TimerHandle | None = None

    def renew(self, share: Share) -> None:
        now = self._clock()
        self._slots, self._interval = share.slots, 1 / max(share.calls_per_s, 1e-9)
        self._paused_until = max(self._paused_until, now + share.pause_s if share.pause_s else 0)
        self._trusted_until = now + UNPOLLED_S
        if self._timer is not None:
            self._timer.cancel()
        self._wake()

    def take_traffic(self) -> Traffic:
        traffic, self.traffic = self.traffic, Traffic()
        traffic.active = self._active
        return traffic

    async def turn(self) -> None:
        """Wait until a retry may be sent. It goes before new calls, and keeps its slot."""
        self._retries.append(turn := asyncio.get_running_loop().create_future())
        self._pump()
        await turn

    def accepted(self) -> None:
        self.traffic.accepted += 1
        self._refused_in_a_row, self._ever_accepted = 0, True

    def refused(self, failure: Failure) -> None:
        """Retry-After always binds its own call. It stops the lane unless it is a passing blip."""
        self.traffic.throttled += failure.kind is Kind.THROTTLED
        self.traffic.timed_out += failure.kind is Kind.TIMED_OUT
        self.traffic.crowded += failure.kind is Kind.CROWDED
        self.traffic.refused += 1
        self._refused_in_a_row += 1
        lasting = self._refused_in_a_row >= max(2, 0.1 / self._interval) or not self._ever_accepted
        if failure.wait_s and (lasting or failure.wait_s > 1):
            self._paused_until = max(self._paused_until, self._clock() + failure.wait_s)
            self.traffic.pause_s = max(self.traffic.pause_s, failure.wait_s)

    def finished(self) -> None:
        self._active -= 1
        self._pump()

    def _wake(self) -> None:
        self._timer = None
        self._pump()

    def _pump(self) -> None:
        now = self._clock()
        while self._timer is None and now < self._trusted_until:
            if not self._retries and not (self.queue and self._active < self._slots):
                return
            due = max(self._last_start + self._interval, self._paused_until)
            if due > now:
                wait_s = min(max(due - now, 0.001), UNPOLLED_S)
                self._timer = asyncio.get_running_loop().call_later(wait_s, self._wake)
                return
            if not self._retries:
                self._active += 1
                self._start_call(self)
            elif (turn := self._retries.popleft()).cancelled():
                continue
            else:
                turn.set_result(None)
            self._last_start = max(due, now - _CATCH_UP_S)
            self.traffic.sent += 1
