"""Start a worker's calls to a hosted model at even intervals.

A rate-limit group is all calls that share an address, a key and a model. The driver divides the
group's limits among the workers, and sends each its share whenever it polls: a number of slots
(calls in progress at once), a rate, and perhaps a pause. A worker has one pacer for each group.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

from pipeline.backends.failure import Failure, FailureKind
from pipeline.sampling.hosted.messages import Share, Traffic
from pipeline.sampling.messages import UNPOLLED_S
from pipeline.sampling.queue import Order

# Timers run late, and later calls make up for at most this much. The driver keeps its rate far
# enough under the provider's limit to allow that.
_CATCH_UP_S = 0.015
_MIN_TIMER_S = 0.001
_MIN_CALLS_PER_S = 1e-9  # stands in for a rate of zero
# A run of failures is a passing "blip" while it is shorter than two calls, or than the number of
# calls that are started in this time.
_BLIP_S = 0.1
_MAX_BLIP_WAIT_S = 1  # a longer Retry-After is never a blip


class Pacer:
    """Starts queued calls and retries within the worker's share, and counts their outcomes."""

    def __init__(
        self, start_call: Callable[["Pacer"], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`start_call` must take one call's work from `queue` and start it in the background."""
        self.queue: deque[Order] = deque()  # the samples whose calls are not yet started
        self.traffic = Traffic()  # the counts since the driver's last poll
        self._start_call = start_call
        self._clock = clock
        self._waiting_retries: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None

        self._slots = 0
        self._interval_s = 1.0
        self._paused_until = 0.0
        self._share_expires_at = 0.0  # so no call starts before the first `renew`

        self._active_calls = 0
        self._last_start = -math.inf
        self._failures_in_a_row = 0
        self._has_succeeded = False

    def renew(self, share: Share) -> None:
        """Adopt the driver's latest share. It expires, so that calls stop if the driver is lost."""
        now = self._clock()
        self._slots = share.slots
        self._interval_s = 1 / max(share.calls_per_s, _MIN_CALLS_PER_S)
        if share.pause_s:
            self._paused_until = max(self._paused_until, now + share.pause_s)
        self._share_expires_at = now + UNPOLLED_S
        if self._timer is not None:
            self._timer.cancel()
        self._wake()

    def take_traffic(self) -> Traffic:
        """Return the counts since the last time, and start new ones."""
        traffic = self.traffic
        traffic.active = self._active_calls
        self.traffic = Traffic()
        return traffic

    async def wait_to_retry(self) -> None:
        """Wait until a retry may be sent. It goes before new calls, and keeps its slot."""
        permission = asyncio.get_running_loop().create_future()
        self._waiting_retries.append(permission)
        self._start_due_calls()
        await permission

    def record_success(self) -> None:
        """Count an attempt that succeeded."""
        self.traffic.accepted += 1
        self._failures_in_a_row = 0
        self._has_succeeded = True

    def record_failure(self, failure: Failure) -> None:
        """Count an attempt that failed, and pause all calls for its Retry-After unless it is a blip.

        The failed call itself always waits for its Retry-After, which the caller sees to.
        """
        self.traffic.refused += 1
        if failure.kind is FailureKind.THROTTLED:
            self.traffic.throttled += 1
        elif failure.kind is FailureKind.TIMED_OUT:
            self.traffic.timed_out += 1
        elif failure.kind is FailureKind.CROWDED:
            self.traffic.crowded += 1
        self._failures_in_a_row += 1
        if not failure.wait_s:
            return
        is_blip = (
            self._has_succeeded
            and self._failures_in_a_row < max(2, _BLIP_S / self._interval_s)
            and failure.wait_s <= _MAX_BLIP_WAIT_S
        )
        if not is_blip:
            self._paused_until = max(self._paused_until, self._clock() + failure.wait_s)
            self.traffic.pause_s = max(self.traffic.pause_s, failure.wait_s)

    def release_slot(self) -> None:
        """Free the slot of a call that has ended, and will not be retried."""
        self._active_calls -= 1
        self._start_due_calls()

    def _wake(self) -> None:
        """Forget the timer, which has fired or been cancelled, and start what is due."""
        self._timer = None
        self._start_due_calls()

    def _start_due_calls(self) -> None:
        """Start every retry and call that is due, and set a timer for the next one that is not."""
        now = self._clock()
        while self._timer is None and now < self._share_expires_at:
            can_start_new_call = self.queue and self._active_calls < self._slots
            if not self._waiting_retries and not can_start_new_call:
                return
            due_at = max(self._last_start + self._interval_s, self._paused_until)
            if due_at > now:
                wait_s = min(max(due_at - now, _MIN_TIMER_S), UNPOLLED_S)
                self._timer = asyncio.get_running_loop().call_later(wait_s, self._wake)
                return
            if self._waiting_retries:
                permission = self._waiting_retries.popleft()
                if permission.cancelled():
                    continue
                permission.set_result(None)
            else:
                self._active_calls += 1
                self._start_call(self)
            self._last_start = max(due_at, now - _CATCH_UP_S)
            self.traffic.sent += 1
