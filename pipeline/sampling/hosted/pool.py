"""The driver's side of the hosted workers: where they run, and what each is told."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.responses import CACHED
from pipeline.events import Problem
from pipeline.sampling.cluster import CPUS_PER_CALLER, MOST_CALLERS_PER_NODE, Node, start_actor
from pipeline.sampling.hosted.health import Health, Triage
from pipeline.sampling.hosted.lane import Lane
from pipeline.sampling.hosted.messages import Instructions, News, Route
from pipeline.sampling.hosted.replays import Replays
from pipeline.sampling.hosted.scores import ServerScores
from pipeline.sampling.hosted.watch import Watch
from pipeline.sampling.hosted.worker import HostedWorker
from pipeline.sampling.ledger import Allowance
from pipeline.sampling.pool import Round, Worker
from pipeline.sampling.queue import Order, Task
from pipeline.text import duration

_LOOK_FOR_NODES_S = 2.0
_MOST_LOSSES_IN_A_ROW = 10


class HostedPool:
    silence_s = 20.0  # far longer than a worker goes on calling unpolled

    def __init__(self, round: Round, endpoints: Mapping[str, Endpoint], now: float) -> None:
        self.workers: list[Worker] = []
        self._round, self._queue = round, round.queue
        self._look_at = self._staffed_at = now
        self._mentioned_wait = False
        self._losses_in_a_row = 0
        self._first_calls: dict[Endpoint, Task] = {}
        self._revisions: dict[Worker, dict[Task, int]] = defaultdict(dict)  # that each one has
        sharing: dict[object, dict[Task, Endpoint]] = defaultdict(dict)
        for task in round.queue.tasks:
            if endpoint := endpoints.get(task.cell.key.model):
                sharing[endpoint.base_url, endpoint.key, endpoint.model.model][task] = endpoint
        self._lanes = [Lane(number, tasks, now) for number, tasks in enumerate(sharing.values())]
        self._health = {
            task: Health(task, endpoints[task.cell.key.model], lane.id)
            for lane in self._lanes
            for task in lane.rota.tasks
        }
        self._watch, self._to_recall = Watch(round.emit), set[Worker]()
        earlier = round.recorder.writer.store.runs()
        self._replays = Replays({one for run in earlier for one in run.cached_ids})
        self._scores = ServerScores(round, self._health)
        self._triage = Triage(round, self._health.values())

    def has_work(self) -> bool:
        exhausted = self._round.ledger.exhausted_for
        if any(map(self._queue.held_by, self.workers)) or self._scores.has_work():
            return True
        return not all(exhausted(task) for lane in self._lanes for task in lane.rota.waiting())

    def in_flight(self) -> int:
        return sum(count for task, count in self._queue.out().items() if task in self._health)

    def undelivered(self) -> dict[str, int]:
        return {}

    def tend(self, now: float) -> None:
        if now < self._look_at:
            return
        self._look_at = now + _LOOK_FOR_NODES_S
        if not self.has_work():  # so that their nodes may go while local models run on
            self.close()
            return
        self._watch_the_wait(now)
        for lane in self._lanes:
            self._watch.silence(lane, now)
            self._watch.token_cap(lane)
        placed = Counter(worker.node for worker in self.workers)
        for node in _places(self._round.cluster.nodes()):
            wanted = min(MOST_CALLERS_PER_NODE, max(1, int(node.cpus) // 2))
            for _ in range(wanted - placed[node.id]):
                actor = start_actor(
                    HostedWorker,
                    num_cpus=min(CPUS_PER_CALLER, node.cpus),
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=True),
                )
                self.workers.append(Worker(actor, node.id))

    def instruct(self, workers: Sequence[Worker], now: float, halted: bool) -> list[Instructions]:
        allowance = self._round.ledger.allowance()
        calls_out = self._in_calls(self._queue.out())
        for lane in self._lanes:
            lane.limiter.tokens_per_call = lane.tokens.per_call(calls_out[lane.id])
        instructions = [
            self._instruct(worker, allowance, now, halted)
            if worker.has_reported
            else Instructions()
            for worker in workers
        ]
        self._watch.budget(allowance, now)
        return instructions

    def withheld(self, news: News) -> set[tuple[int, int]]:
        withheld = set()
        for number, calls in news.calls.items():
            task = self._queue.tasks[number]
            if not self._health[task].endpoint.model.unique_ids:
                continue
            for reply_id, text_hash, indices in calls.ids:
                if self._replays.is_repeat(task, reply_id, text_hash):
                    withheld |= {(number, index) for index in indices}
            if self._replays.is_cached(task) and not task.stopped:
                self._round.recorder.run.cached_ids += self._replays.ids_of(task.cell.key.model)
                unless = "or, if this server gives all replies one id, set `unique_ids: false`"
                failure = Failure(Kind.MODEL_STOPPED, f"{CACHED} {unless}")
                self._round.recorder.log_error(task, failure)
                self._round.stop_for(task, failure)
        return withheld

    def absorb(self, worker: Worker, news: News, now: float) -> None:
        for lane, traffic in news.traffic.items():
            self._lanes[lane].observe(worker, traffic, now)
        if news.scored is not None:
            self._scores.absorb(worker, news.scored)
        self._take_back_dropped(worker, news)
        for number, calls in news.calls.items():
            task = self._queue.tasks[number]
            self._round.ledger.settle(task, calls.bill)
            self._lanes[self._health[task].lane].tokens.observe(task, calls.usage)
            self._triage.judge(self._health[task], calls, now)
            if calls.bill.samples:
                self._losses_in_a_row = 0

    def lose(self, worker: Worker, reason: str) -> None:
        self._dismiss(worker)
        self._to_recall = set(self.workers)
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW + len(self.workers):
            self._round.stop(self._health, "the API models", f"their workers keep dying ({reason})")
        else:
            self._round.emit(
                Problem(f"An API worker was lost ({reason}); another takes its place.")
            )

    def close(self) -> None:
        while self.workers:
            self._dismiss(self.workers[-1])

    def _dismiss(self, worker: Worker) -> None:
        self.workers.remove(worker)
        self._revisions.pop(worker, None)
        self._scores.take_back(worker)
        ray.kill(worker.actor)
        for lane in self._lanes:
            lane.vacate(worker)

    def _take_back_dropped(self, worker: Worker, news: News) -> None:
        lost = {}
        for number, calls in news.calls.items():
            if not calls.dropped:
                continue
            task = self._queue.tasks[number]
            turns = self._queue.release(
                worker, task, (n for call in calls.dropped for n in call.indices)
            )
            if self._round.fairness.cutting_is_futile(task.cell.key.model):
                calls.failures, calls.dropped = calls.failures + calls.dropped, []
            else:
                lost[task] = turns
        if lost:
            self._round.lose_calls(worker, lost)
            self._to_recall = set(self.workers)
            count = sum(map(len, lost.values()))
            self._round.emit(Problem(f"{count:,} calls were dropped at once, and are drawn again."))

    def _instruct(
        self, worker: Worker, allowance: Allowance, now: float, halted: bool
    ) -> Instructions:
        instructions = Instructions()
        ready = [w for w in self.workers if w.has_reported]
        instructions.scoring = None if halted else self._scores.next_for(worker)
        calls_held = self._in_calls(self._queue.held_by(worker))
        for lane in self._lanes:
            share = lane.share(worker, ready, now)
            instructions.shares[lane.id] = share = share._replace(slots=0) if halted else share
            room = lane.room(worker, share) - sum(calls_held[lane.id].values())
            instructions.orders += self._deal(worker, lane, room, allowance, now)
        # After a cut, queued calls that fall within it would be bought for nothing.
        after_cut = worker in self._to_recall
        self._to_recall.discard(worker)
        for task in self._queue.held_by(worker):
            health = self._health[task]
            if after_cut or task.stopped or instructions.shares[health.lane].slots == 0:
                instructions.recall.add(task.id)
            if self._revisions[worker].get(task) != health.revision:
                self._revisions[worker][task] = health.revision
                request = health.request()
                instructions.routes[task.id] = Route(health.lane, health.revision, request)
                self._round.recorder.record_sent(task, request.body)
                self._round.recorder.record_distribution(task, health.endpoint)
        return instructions

    def _in_calls(self, samples: Mapping[Task, int]) -> dict[int, dict[Task, int]]:
        """By lane."""
        calls: dict[int, dict[Task, int]] = defaultdict(dict)
        for task, count in samples.items():
            if health := self._health.get(task):
                calls[health.lane][task] = math.ceil(count / health.endpoint.max_count)
        return calls

    def _deal(
        self, worker: Worker, lane: Lane, calls: int, allowance: Allowance, now: float
    ) -> list[Order]:
        def size(task: Task, room: int) -> tuple[int, int]:
            health, run = self._health[task], task.next_run
            if health.endpoint.awaits_host:  # two calls at once could go to two hosts
                first = self._first_calls.get(health.endpoint)
                if first is not None and first.out:
                    return 0, 0
                self._first_calls[health.endpoint] = task
            per_call = health.endpoint.max_count
            # Larger orders are cheaper to handle, but one cell may lead by only 2%.
            at_once = max(1, min(room, run.start // (50 * per_call * run.step)))
            wanted = min(len(run), health.calls_allowed(at_once, now) * per_call)
            is_first_call = per_call > 1 and not health.is_proven and task.out == 0
            if is_first_call and not self._triage.copies.has_judged(task.cell.key.model):
                wanted = min(wanted, math.ceil(len(run) / 2))  # copies show only between two calls
            count = allowance.take(task, wanted)
            if count:
                lane.tokens.leased(task)
            elif all(allowance.is_closed(name, run.start) for name in lane.names):
                return 0, room  # so that the rest of the rota is not asked in vain
            return count, math.ceil(count / per_call)

        return self._queue.deal(worker, lane.rota, calls, size)

    def _watch_the_wait(self, now: float) -> None:
        if any(worker.has_reported for worker in self.workers):
            self._staffed_at = now
        if (waited_s := now - self._staffed_at) <= self.silence_s:
            return
        if not self._mentioned_wait:
            self._mentioned_wait = True
            self._round.emit(Problem("Waiting for a node with a free CPU to call the APIs from."))
        self._round.stop(
            (task for task in self._health if waited_s > task.cell.model.patience_s),
            "waiting",
            f"no node had a free CPU for {duration(waited_s)}; add one, or end other jobs",
        )


def _places(nodes: list[Node]) -> list[Node]:
    """A worker would keep a GPU node from scaling down. A head with no CPUs is meant to be spared."""
    cheap = [node for node in nodes if not node.gpus]
    return [node for node in cheap if node.cpus] or cheap or nodes
