"""The driver's side of one local model: its replicas, and its turn on the devices."""

import math
import time
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import ray

from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Failure, Verdict
from pipeline.sampling.api_pool import CPUS_PER_WORKER, MOST_PER_NODE
from pipeline.sampling.books import Books
from pipeline.sampling.cluster import Cluster, Node
from pipeline.sampling.engine_worker import EngineSetup, EngineWorker, Scoring
from pipeline.sampling.messages import Instructions, Order, Report
from pipeline.sampling.pool import Worker
from pipeline.sampling.streams import Stream, deal
from pipeline.study.model import Model
from pipeline.terminal import duration, say, warn

_VLLM_QUEUE = 2048  # twice the most that it runs at once by default
_VLLM_ORDER = 64
# A batch shares more the larger it is, but is saved only when whole.
_TREE_BATCH_TOKENS = 1 << 16
_TREE_BATCH_SAMPLES = (64, 8192)
_MOST_LOSSES_IN_A_ROW = 3
_MENTION_WAIT_AFTER_S = 10.0
_CLOSE_WITHIN_S = 15.0
_LOOK_FOR_NODES_S = 10.0


@dataclass(frozen=True)
class Need:
    """What one replica reserves."""

    cpus: float
    gpus: int
    memory: float
    threads: int

    def fits(self, node: Node) -> bool:
        return self.cpus <= node.cpus and self.gpus <= node.gpus and self.memory <= node.memory

    def __str__(self) -> str:
        memory = f" and {self.memory / 2**30:g} GiB of memory" if self.memory else ""
        return (f"{self.gpus} GPU(s)" if self.gpus else f"{self.threads} CPU(s)") + memory


def need_of(model: Model, cluster: Cluster) -> Need:
    nodes = cluster.nodes()
    gpus = model.gpus
    if gpus is None:
        # A cluster's GPU nodes may not exist until something asks for one.
        can_grow = model.backend == "vllm" and not cluster.embedded
        gpus = int(can_grow or any(node.gpus for node in nodes))
    memory = (model.memory_gb or 0) * 2**30
    if gpus:
        return Need(0.5, gpus, memory, threads=2)
    # On the CPU a model takes whole nodes, so that models run in turn and memory holds one.
    largest = max(1, *(node.cpus for node in nodes))
    per_node = math.ceil(model.replicas / max(1, sum(node.cpus == largest for node in nodes)))
    cpus = (largest - 2 * MOST_PER_NODE * CPUS_PER_WORKER) / per_node
    return Need(math.floor(cpus * 1000) / 1000, 0, memory, max(1, int(largest) // per_node))


class EnginePool:
    silence_s = 600.0  # loading weights can hold the interpreter's lock for minutes

    def __init__(
        self,
        books: Books,
        cluster: Cluster,
        model: Model,
        source: str,
        today: datetime,
        all_engines: "list[EnginePool]",
    ) -> None:
        self.workers: list[Worker] = []
        self.model = model
        self._books, self._cluster, self._all_engines = books, cluster, all_engines
        self._need = need = need_of(model, cluster)
        home = str(Path.home()) if cluster.embedded else None
        self._setup = EngineSetup(model, source, need.gpus, need.threads, today, home)
        self._streams = [stream for stream in books.streams if stream.cell.model is model]
        self._unscored = deque(stream for stream in self._streams if books.lacks_scores(stream))
        self._scoring: dict[Worker, set[int]] = {}
        self._loaded: set[Worker] = set()
        self._closing: list[tuple[Worker, float]] = []
        self._losses_in_a_row = 0
        self._waiting_since: float | None = None
        self._mentioned_wait = self._fits = False
        self._looked_at = -math.inf

    @property
    def is_running(self) -> bool:
        return bool(self._closing) or any(worker.has_reported for worker in self.workers)

    def has_work(self) -> bool:
        return self._unfinished()

    def tend(self, now: float) -> None:
        for worker, deadline in list(self._closing):
            if now > deadline or ray.wait([worker.pending], timeout=0)[0]:
                self._closing.remove((worker, deadline))
                ray.kill(worker.actor)
        if not self._unfinished():
            while self.workers:
                self._retire(self.workers.pop(), now)
            return
        need = self._need
        while len(self.workers) + len(self._closing) < self.model.replicas:
            # Ray queues the actor until its devices are free, which is how models take turns.
            options = {"num_cpus": need.cpus, "num_gpus": need.gpus, "memory": need.memory or None}
            actor = ray.remote(EngineWorker).options(**options).remote(self._setup)
            self.workers.append(Worker(actor, now))
        self._watch_the_wait(now)

    def instruct(self, worker: Worker, now: float, halted: bool) -> Instructions:
        instructions = Instructions()
        if halted or not worker.has_reported:
            return instructions
        scoring = self._scoring.setdefault(worker, set())
        while self._unscored and len(scoring) < 16:
            if not (stream := self._unscored.popleft()).failed:
                scoring.add(stream.id)
                instructions.scorings.append(_scoring_of(stream))
        if not self._unscored:
            instructions.orders = self._deal(worker)
        for order in instructions.orders:
            if worker.known.get(order.stream) is None:
                worker.known[order.stream] = 0
                instructions.streams[order.stream] = self._books.streams[order.stream].prompt
        return instructions

    def absorb(self, worker: Worker, report: Report, now: float) -> None:
        streams = self._books.streams
        if worker not in self._scoring:
            self._scoring[worker] = set()
            say(f"{self.model.name}: loading on {self._need}")
        if report.loaded and worker not in self._loaded:
            self._loaded.add(worker)
            say(f"{self.model.name}: loaded")
        for number, outcome in report.outcomes.items():
            for _, failure in outcome.failures:
                self._books.fail_for(streams[number], failure)
        for number, result in report.scores.items():
            self._scoring[worker].discard(number)
            if isinstance(result, Failure):
                self._books.log_error(streams[number].cell.key, result)
                self._books.fail_for(streams[number], result)
            else:
                self._books.add_scores(streams[number], result)
        if report.rows is not None:
            self._losses_in_a_row = 0
        if report.fatal and report.fatal.verdict is Verdict.MODEL:
            self._stop(report.fatal.message)
        if self.model.backend == "vllm":
            worker.in_flight = {n: len(indices) for n, indices in worker.outstanding.items()}

    def lose(self, worker: Worker, reason: str) -> None:
        self.workers.remove(worker)
        self._retire(worker, worker.polled_at)
        self._unscored.extend(self._books.streams[n] for n in self._scoring.pop(worker, ()))
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW * self.model.replicas:
            self._stop(
                f"its engine keeps dying ({reason}). If memory is the cause, lower `max_tokens`, "
                "or give it a smaller `dtype` or more `gpus`"
            )
        elif self._unfinished():
            warn(f"{self.model.name}: an engine was lost ({reason}); another takes its place.")

    def close(self) -> None:
        now = time.monotonic()
        while self.workers:
            self._retire(self.workers.pop(), now)
        for worker, deadline in self._closing:
            ray.wait([worker.pending], timeout=max(0.0, deadline - time.monotonic()))
            ray.kill(worker.actor)

    def _unfinished(self) -> bool:
        streams = self._books.streams
        scoring = (streams[number] for numbers in self._scoring.values() for number in numbers)
        return any(stream.is_live for stream in self._streams) or any(
            not stream.failed for stream in (*self._unscored, *scoring)
        )

    def _deal(self, worker: Worker) -> list[Order]:
        if self.model.backend == "vllm":
            missing = sum(stream.missing for stream in self._streams if stream.is_live)
            queue = min(_VLLM_QUEUE, math.ceil(missing / self.model.replicas))
            room = queue - sum(map(len, worker.outstanding.values()))
            return deal(
                self._streams, room, lambda s, left: (len(s.peek(min(left, _VLLM_ORDER))),) * 2
            )
        batches = sum(
            math.ceil(len(indices) / _tree_batch(self._books.streams[number]))
            for number, indices in worker.outstanding.items()
        )
        # A lone engine keeps its next batch at hand. Replicas leave it for whichever is free.
        room = (2 if self.model.replicas == 1 else 1) - batches
        return deal(self._streams, room, lambda stream, left: (_tree_batch(stream), 1))

    def _retire(self, worker: Worker, now: float) -> None:
        if worker.has_reported:  # closed first, so that it frees its device and shared memory
            worker.pending = worker.actor.close.remote()
            self._closing.append((worker, now + _CLOSE_WITHIN_S))
        else:
            ray.kill(worker.actor)

    def _watch_the_wait(self, now: float) -> None:
        # Waiting its turn behind our own models is no cause to give up, if it then fits.
        in_turn = any(pool.is_running for pool in self._all_engines) and self._fits_a_node(now)
        if self.is_running or in_turn or self._waiting_since is None:
            self._waiting_since = now
        waited_s, patience = now - self._waiting_since, duration(self.model.patience_s)
        if waited_s > self.model.patience_s:
            self._stop(
                f"no node offered {self._need} within {patience}; add one, or change the "
                "model's `gpus`, `memory_gb` or `patience_s`"
            )
        elif waited_s > min(_MENTION_WAIT_AFTER_S, self.model.patience_s / 2):
            if not self._mentioned_wait:
                say(f"{self.model.name}: waiting up to {patience} for a node with {self._need}")
            self._mentioned_wait = True

    def _fits_a_node(self, now: float) -> bool:
        if now - self._looked_at > _LOOK_FOR_NODES_S:
            self._looked_at, self._fits = now, any(map(self._need.fits, self._cluster.nodes()))
        return self._fits

    def _stop(self, reason: str) -> None:
        if not all(stream.failed for stream in self._streams):
            self._books.log_error(self._streams[0].cell.key, Failure(Verdict.MODEL, reason))
        self._books.fail(self._streams, self.model.name, reason)


def _tree_batch(stream: Stream) -> int:
    cap: int = stream.cell.definition.sampling.get("max_tokens", DEFAULT_MAX_TOKENS)
    return min(max(_TREE_BATCH_TOKENS // cap, _TREE_BATCH_SAMPLES[0]), _TREE_BATCH_SAMPLES[1])


def _scoring_of(stream: Stream) -> Scoring:
    cell = stream.cell
    thinking_off = cell.model.thinking_off or {}
    prompt = stream.prompt._replace(prefill=cell.answer_prefix, extra=thinking_off)
    return Scoring(stream.id, prompt, cell.scenario.options)
