"""All calls that share an endpoint, key and model, and so one set of limits."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.servers import address_of, is_self_hosted
from pipeline.backends.model_entry import HostedModel
from pipeline.sampling.hosted.limiter import Limiter, given_limits
from pipeline.sampling.hosted.messages import Share, Traffic
from pipeline.sampling.hosted.tokens import TokenMix
from pipeline.sampling.queue import Rota, Task

_HOSTED_CONCURRENCY = 1024
_SELF_HOSTED_CONCURRENCY = 256
# Workers pace apart from each other, so a slow lane is split among few of them.
_LEAST_RATE_PER_WORKER = 50
# Work is queued this far ahead, to outlast a late poll.
_LEAD_S = 0.5


def most_in_flight(models: Sequence[HostedModel]) -> int:
    """For entries that share a lane."""
    is_own = is_self_hosted(models[0], address_of(models[0]))
    default = _SELF_HOSTED_CONCURRENCY if is_own else _HOSTED_CONCURRENCY
    return min((m.max_concurrency for m in models if m.max_concurrency), default=default)


@dataclass
class _Pace:
    """The slots that one worker was last granted, and what it last said of its calls."""

    granted: int = 0
    held: int = 0  # slots that it may be using: those granted, or more that it has yet to free
    active: int = 0
    ended_per_s: float = 0.0
    heard_at: float = 0.0


class Lane:
    def __init__(self, id: int, endpoints: Mapping[Task, Endpoint], now: float) -> None:
        self.id, self.rota, first = id, Rota(endpoints), next(iter(endpoints.values()))
        models = list({e.model.name: e.model for e in endpoints.values()}.values())
        self.names = [model.name for model in models]
        self.limiter = Limiter(given_limits(models), most_in_flight(models), now)
        self.tokens = TokenMix(endpoints)
        self.model = models[0]
        # The highest token cap, if the provider counts all of it against its limit.
        self.counted_cap = max(t.query.max_tokens for t in endpoints) * first.server.counts_cap
        self.heard_at = now  # of a call ending in any way, or of there being none
        self._paces: dict[Hashable, _Pace] = {}

    def share(self, worker: Hashable, workers: Sequence[Hashable], now: float) -> Share:
        """Never more than the others have been seen to give up, so the total holds at all times."""
        total, rate = self.limiter.concurrency, self.limiter.calls_per_s
        serving = max(1, min(len(workers), total, int(rate // _LEAST_RATE_PER_WORKER)))
        place = (workers.index(worker) - self.id) % len(workers)
        fair = total // serving + (place < total % serving) if place < serving else 0
        pace = self._paces.setdefault(worker, _Pace(heard_at=now))
        free = total - sum(other.held for other in self._paces.values() if other is not pace)
        pace.granted = max(0, min(fair, free))
        pace.held = max(pace.held, pace.granted)
        pause_s = max(0.0, self.limiter.paused_until - now)
        return Share(pace.granted, rate * pace.granted / total, pause_s)

    def room(self, worker: Hashable, share: Share) -> int:
        """How many calls the worker should have, running or queued."""
        pace = self._paces[worker]
        if share.slots == 0 or share.pause_s > _LEAD_S:
            return 0
        free_slots = max(0, share.slots - pace.active)
        lead = min(
            share.calls_per_s * _LEAD_S, free_slots + share.slots + pace.ended_per_s * _LEAD_S
        )
        return pace.active + math.ceil(lead) + 1

    def observe(self, worker: Hashable, traffic: Traffic, now: float) -> None:
        self.limiter.observe(traffic, now)
        if pace := self._paces.get(worker):
            rate = traffic.accepted / max(now - pace.heard_at, 0.05)
            pace.ended_per_s = max(rate, 0.8 * pace.ended_per_s)
            pace.active, pace.heard_at = traffic.active, now
            pace.held = max(pace.granted, traffic.active)
        self.limiter.in_flight = sum(pace.active for pace in self._paces.values())
        if traffic.accepted or traffic.refused or not self.limiter.in_flight:
            self.heard_at = now

    def vacate(self, worker: Hashable) -> None:
        self._paces.pop(worker, None)
