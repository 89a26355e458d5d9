"""Dividing one set of rate limits among the workers.

A rate-limit group is all the calls that share an address, a key and a model. Its limiter decides
the total rate and concurrency. A "slot" is the right to have one call in flight.

The driver polls each worker about ten times a second. A task is the samples that one prompt lacks.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.model_entry import HostedModel
from pipeline.sampling.hosted.limiter import RateLimiter, configured_limits
from pipeline.sampling.hosted.messages import Share, Traffic
from pipeline.sampling.hosted.tokens import TokenMix
from pipeline.sampling.queue import Task, TaskPriorityQueue

# The most calls in flight if the study sets no `max_concurrency`.
_HOSTED_CONCURRENCY = 1024
_SELF_HOSTED_CONCURRENCY = 256
# Workers pace their calls apart from each other, so a slow group is split among few of them.
_LEAST_CALLS_PER_S_PER_WORKER = 50
# Work is queued on a worker this far ahead, to outlast a late poll.
_LEAD_S = 0.5
# The estimate of a worker's replies a second rises at once, but keeps at least this share of its
# value from one poll to the next.
_RATE_DECAY = 0.8
_SHORTEST_POLL_GAP_S = 0.05


def most_in_flight(models: Sequence[HostedModel]) -> int:
    """Return how many calls may be in flight at once for these model entries of one group."""
    configured = [model.max_concurrency for model in models if model.max_concurrency]
    if configured:
        return min(configured)
    if models[0].is_self_hosted:  # they share an address, so the first stands for all
        return _SELF_HOSTED_CONCURRENCY
    return _HOSTED_CONCURRENCY


@dataclass
class _WorkerLoad:
    """The slots that one worker was last granted, and what it last said of its calls."""

    reported_at: float
    granted_slots: int = 0
    # The slots that it may be using: those granted, or more if it has yet to free earlier ones.
    held_slots: int = 0
    active_calls: int = 0
    replies_per_s: float = 0.0


class RateLimitGroup:
    """The sampling tasks that share one set of limits, with those limits."""

    def __init__(self, id: int, endpoints: Mapping[Task, Endpoint], now: float) -> None:
        """`endpoints` has the group's tasks, each with its model's endpoint."""
        self.id = id
        self.tasks = TaskPriorityQueue(endpoints)
        models_by_name = {endpoint.model.name: endpoint.model for endpoint in endpoints.values()}
        self.models = list(models_by_name.values())
        self.limiter = RateLimiter(configured_limits(self.models), most_in_flight(self.models), now)
        self.tokens = TokenMix(endpoints)
        # Some providers count a call's whole `max_tokens` against their token limit. This is then
        # the highest `max_tokens` among the tasks, and otherwise 0.
        self.counted_cap = 0
        if next(iter(endpoints.values())).server.counts_cap:
            self.counted_cap = max(task.query.max_tokens for task in endpoints)
        # When a call last ended in any way, or when there was last none in flight. slowdowns.py
        # reads this and `counted_cap`, to tell the user why the group is slow.
        self.last_heard_at = now
        self._loads: dict[Hashable, _WorkerLoad] = {}

    def grant_share(self, worker: Hashable, workers: Sequence[Hashable], now: float) -> Share:
        """Grant a worker its even share of the limits, and return it.

        It never gets slots that the others have not been seen to give up, so the total always holds.
        """
        total_slots = self.limiter.concurrency
        calls_per_s = self.limiter.calls_per_s
        load = self._loads.setdefault(worker, _WorkerLoad(reported_at=now))
        held_by_others = sum(
            other.held_slots for other in self._loads.values() if other is not load
        )
        even_share = self._even_share_of_slots(worker, workers)
        load.granted_slots = max(0, min(even_share, total_slots - held_by_others))
        load.held_slots = max(load.held_slots, load.granted_slots)
        return Share(
            slots=load.granted_slots,
            calls_per_s=calls_per_s * load.granted_slots / total_slots,
            pause_s=max(0.0, self.limiter.paused_until - now),
        )

    def calls_wanted(self, worker: Hashable, share: Share) -> int:
        """Return how many calls a worker with this share should have, running or queued."""
        if share.slots == 0 or share.pause_s > _LEAD_S:
            return 0
        load = self._loads[worker]
        free_slots = max(0, share.slots - load.active_calls)
        # Queue what it could start before a late poll, whether its rate or its slots limit that.
        allowed_by_rate = share.calls_per_s * _LEAD_S
        allowed_by_slots = free_slots + share.slots + load.replies_per_s * _LEAD_S
        return load.active_calls + math.ceil(min(allowed_by_rate, allowed_by_slots)) + 1

    def observe(self, worker: Hashable, traffic: Traffic, now: float) -> None:
        """Take in a worker's report of its calls since its last poll."""
        self.limiter.observe(traffic, now)
        load = self._loads.get(worker)
        if load is not None:
            replies_per_s = traffic.accepted / max(now - load.reported_at, _SHORTEST_POLL_GAP_S)
            load.replies_per_s = max(replies_per_s, _RATE_DECAY * load.replies_per_s)
            load.active_calls = traffic.active
            load.reported_at = now
            load.held_slots = max(load.granted_slots, traffic.active)
        self.limiter.in_flight = sum(load.active_calls for load in self._loads.values())
        if traffic.accepted or traffic.refused or not self.limiter.in_flight:
            self.last_heard_at = now

    def remove_worker(self, worker: Hashable) -> None:
        """Free the slots of a worker that is gone."""
        self._loads.pop(worker, None)

    def _even_share_of_slots(self, worker: Hashable, workers: Sequence[Hashable]) -> int:
        """Return the worker's slots if all are split evenly among as many workers as are of use."""
        total_slots = self.limiter.concurrency
        worth_using = int(self.limiter.calls_per_s // _LEAST_CALLS_PER_S_PER_WORKER)
        serving = max(1, min(len(workers), total_slots, worth_using))
        # Each group counts from a different worker, so that slow groups do not all land on one.
        position = (workers.index(worker) - self.id) % len(workers)
        if position >= serving:
            return 0
        slots, remainder = divmod(total_slots, serving)
        return slots + 1 if position < remainder else slots
