"""All calls that share an endpoint, key and model, and so one set of limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.backends.endpoint import Endpoint
from pipeline.sampling.limiter import Limiter, given_limits
from pipeline.sampling.messages import Share, Traffic
from pipeline.sampling.pool import Worker
from pipeline.sampling.streams import Stream

HOSTED_CONCURRENCY = 1024
SELF_HOSTED_CONCURRENCY = 256
# Workers pace apart from each other, so a slow lane is split among few of them.
_LEAST_RATE_PER_WORKER = 50
# Work is queued this far ahead, to outlast a late poll.
_LEAD_S = 0.5

LaneKey = tuple[str, str | None, str]


@dataclass
class _Seat:
    """What one worker holds of the lane."""

    granted: int = 0
    held: int = 0  # slots that it may be using: those granted, or more that it has yet to free
    active: int = 0
    ended_per_s: float = 0.0
    heard_at: float = 0.0


@dataclass(eq=False)
class Lane:
    id: int
    limiter: Limiter
    streams: list[Stream]
    _seats: dict[Worker, _Seat] = field(default_factory=dict)

    @classmethod
    def of(cls, id: int, streams: list[Stream], endpoint: Endpoint, now: float) -> "Lane":
        models = [stream.cell.model for stream in streams]
        default = SELF_HOSTED_CONCURRENCY if endpoint.self_hosted else HOSTED_CONCURRENCY
        slots = min((m.max_concurrency for m in models if m.max_concurrency), default=default)
        return cls(id, Limiter(given_limits(models), slots, now), streams)

    def share(self, worker: Worker, workers: Sequence[Worker], now: float) -> Share:
        """Never more than the others have been seen to give up, so the total holds at all times."""
        total, rate = self.limiter.concurrency, self.limiter.calls_per_s
        serving = max(1, min(len(workers), total, int(rate // _LEAST_RATE_PER_WORKER)))
        place = (workers.index(worker) - self.id) % len(workers)
        fair = total // serving + (place < total % serving) if place < serving else 0
        seat = self._seats.setdefault(worker, _Seat(heard_at=now))
        free = total - sum(other.held for other in self._seats.values() if other is not seat)
        seat.granted = max(0, min(fair, free))
        seat.held = max(seat.held, seat.granted)
        pause_s = max(0.0, self.limiter.paused_until - now)
        return Share(seat.granted, rate * seat.granted / total, pause_s)

    def room(self, worker: Worker, share: Share) -> int:
        """How many calls the worker should have, running or queued."""
        seat = self._seats[worker]
        if share.slots == 0 or share.pause_s > _LEAD_S:
            return 0
        free_slots = max(0, share.slots - seat.active)
        lead = min(
            share.calls_per_s * _LEAD_S, free_slots + share.slots + seat.ended_per_s * _LEAD_S
        )
        return seat.active + math.ceil(lead) + 1

    def observe(self, worker: Worker, traffic: Traffic, now: float) -> None:
        self.limiter.observe(traffic, now)
        if seat := self._seats.get(worker):
            rate = traffic.accepted / max(now - seat.heard_at, 0.05)
            seat.ended_per_s = max(rate, 0.8 * seat.ended_per_s)
            seat.active, seat.heard_at = traffic.active, now
            seat.held = max(seat.granted, traffic.active)

    def vacate(self, worker: Worker) -> None:
        self._seats.pop(worker, None)
