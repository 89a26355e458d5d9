"""The driver's side of one local model: its replicas, and its turn on the devices."""

import math
import re
import time
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

import ray

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.weights import weights_source
from pipeline.backends.model_entry import LocalModel
from pipeline.errors import InputError
from pipeline.events import Notice, Problem
from pipeline.sampling.cluster import start_actor
from pipeline.sampling.local.dealer import Dealer
from pipeline.sampling.local.messages import Instructions, LineOrder, News, Scoring, Setup
from pipeline.sampling.local.need import LONGEST_NODE_START_S, a_node_is_starting, need_of
from pipeline.sampling.local.worker import LocalWorker
from pipeline.sampling.pool import Round, Worker
from pipeline.sampling.queue import Task
from pipeline.text import duration

_PROMPTS_AT_ONCE = 128  # to score
_ANSWERS_AT_ONCE = 4096  # to score
_MOST_LOSSES_IN_A_ROW = 3
_MENTION_WAIT_AFTER_S = 10.0
_CLOSE_WITHIN_S = 15.0
_LOOK_FOR_NODES_S = 10.0
# A process that died without a word may have been killed for its memory.
_MAY_BE_MEMORY = re.compile(r"memory|alloc|died|dead|killed|thread ended", re.IGNORECASE)


class LocalPool:
    silence_s = 600.0  # loading weights can hold the interpreter's lock for minutes

    def __init__(
        self,
        round: Round,
        model: LocalModel,
        folder: Path,
        today: datetime,
        peers: "list[LocalPool]",
    ) -> None:
        self.workers: list[Worker] = []
        self._round = round
        self._model = model
        self._peers = peers
        cluster = round.cluster
        self._need = need = need_of(model, cluster)
        if cluster.embedded and not any(map(need.fits, cluster.nodes())):
            raise InputError(
                f"{model.name} needs {need}, which this machine does not have. Change its "
                "`gpus` or `memory_gb`, leave it out with --models, or use a cluster."
            )
        home = str(Path.home()) if cluster.embedded else None
        source = weights_source(model, folder)
        self._tasks = [task for task in round.queue.tasks if task.cell.key.model == model.name]
        longest_reply = max((task.query.max_tokens for task in self._tasks), default=0)
        self._setup = Setup(model, source, need.gpus, need.threads, today, home, longest_reply)
        self._dealer = Dealer(round.queue, model, self._tasks)
        self._lines_drawn = 0
        self._unscored = deque(filter(round.recorder.exact.lacks, self._tasks))
        self._scoring: dict[Worker, set[Task]] = {}
        self._latest: dict[Worker, News] = {}
        self._closing: list[tuple[Worker, float]] = []
        self._mentioned: set[object] = set()
        self._losses_in_a_row = 0
        self._waiting_since: float | None = None
        self._mentioned_wait = self._fits = False
        self._looked_at = -math.inf

    @property
    def is_running(self) -> bool:
        return bool(self._closing) or any(worker.has_reported for worker in self.workers)

    def has_work(self) -> bool:
        held = (task for worker in self.workers for task in self._round.queue.held_by(worker))
        wanting = chain(self._dealer.waiting(), held, self._unscored, *self._scoring.values())
        return not all(task.stopped for task in wanting)

    def in_flight(self) -> int:
        # A `transformers` batch can take minutes, and losing it whole biases nothing.
        running = [
            w for w, news in self._latest.items() if news.loaded and self._model.backend == "vllm"
        ]
        return sum(sum(self._round.queue.held_by(worker).values()) for worker in running)

    def undelivered(self) -> dict[str, int]:
        undelivered = sum(news.undelivered for news in self._latest.values())
        return {self._model.name: undelivered + self._lines_drawn}

    def tend(self, now: float) -> None:
        for worker, deadline in list(self._closing):
            if now > deadline or ray.wait([worker.pending], timeout=0)[0]:
                self._closing.remove((worker, deadline))
                ray.kill(worker.actor)
        if not self.has_work():
            while self.workers:
                self._retire(self.workers[-1], now)
            return
        need = self._need
        while len(self.workers) + len(self._closing) < self._model.replicas:
            # Ray queues the actor until its devices are free, which is how models take turns.
            options = {"num_cpus": need.cpus, "num_gpus": need.gpus, "memory": need.memory or None}
            self.workers.append(Worker(start_actor(LocalWorker, self._setup, **options)))
        self._watch_the_wait(now)

    def instruct(self, workers: Sequence[Worker], now: float, halted: bool) -> list[Instructions]:
        return [
            self._instruct(worker) if worker.has_reported and not halted else Instructions()
            for worker in workers
        ]

    def absorb(self, worker: Worker, news: News, now: float) -> None:
        tasks, recorder = self._round.queue.tasks, self._round.recorder
        before, self._latest[worker] = self._latest.get(worker), news
        if before is None:
            self._scoring[worker] = set()
            self._round.emit(Notice(f"{self._model.name}: loading on {self._need}"))
        if news.loaded and not (before and before.loaded):
            self._round.emit(Notice(f"{self._model.name}: loaded"))
            for warning in news.warnings:
                self._round.emit(Notice(f"{self._model.name}: {warning}"))
        for number, sent in news.sent.items():
            recorder.record_sent(tasks[number], sent)
        for number, probabilities in news.scores.items():
            self._scoring[worker].discard(tasks[number])
            recorder.exact.add(tasks[number], probabilities)
        for number, failure in news.failures.items():
            self._scoring[worker].discard(tasks[number])
            recorder.log_error(tasks[number], failure)
            self._round.stop_for(tasks[number], failure)
        for number, failure in news.score_failures.items():
            # The cell goes on sampling. Its lack of scores is what leaves the sweep short.
            self._scoring[worker].discard(task := tasks[number])
            recorder.log_error(task, failure)
            if (
                not task.stopped
                and (place := (task.cell.key, task.prompt.role)) not in self._mentioned
            ):
                self._mentioned.add(place)
                problem = f"No {task.cell.method} scores for {task.cell.key} ({task.prompt.role})"
                self._round.emit(Problem(recorder.add_reason(f"{problem}: {failure}")))
            task.stopped |= task.other is not None
        for line in news.lines:
            self._round.queue.complete(worker, tasks[line.task], line.position)
            recorder.add_line(tasks[line.task], line, news.served_model)
        self._lines_drawn += len(news.lines)
        if news.drew:
            self._losses_in_a_row = 0
        if news.fatal:
            self._stop(news.fatal.message)

    def withheld(self, news: News) -> set[tuple[int, int]]:
        return set()

    def lose(self, worker: Worker, reason: str) -> None:
        self._retire(worker, worker.polled_at)
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW * self._model.replicas:
            problem = f"its engine keeps dying ({reason})"
            if _MAY_BE_MEMORY.search(reason):
                problem += (
                    ". If memory is the cause, lower `max_tokens`, or give it a smaller `dtype` or "
                    "more `gpus`"
                )
            self._stop(problem)
        elif self.has_work():
            lost = f"an engine was lost ({reason}); another takes its place."
            self._round.emit(Problem(f"{self._model.name}: {lost}"))

    def close(self) -> None:
        while self.workers:
            self._retire(self.workers[-1], time.monotonic())
        for worker, deadline in self._closing:
            ray.wait([worker.pending], timeout=max(0.0, deadline - time.monotonic()))
            ray.kill(worker.actor)

    def _instruct(self, worker: Worker) -> Instructions:
        """Exact scores come first, then lines, then samples."""
        instructions, tasks = Instructions(), self._round.queue.tasks
        if not self._scoring[worker]:
            instructions.scorings = self._next_scorings(self._scoring[worker])
        for order in () if self._unscored else self._dealer.deal(worker, self.workers):
            if (task := tasks[order.task]).other is None:
                instructions.orders.append(order)
                instructions.queries[task.id] = task.query
            else:
                other = task.exact_query._replace(messages=task.other.messages)
                instructions.lines.append(LineOrder(order, task.exact_query, other))
        return instructions

    def _next_scorings(self, held: set[Task]) -> list[Scoring]:
        most = min(_PROMPTS_AT_ONCE, math.ceil(len(self._unscored) / self._model.replicas))
        scorings: list[Scoring] = []
        answers = 0
        while self._unscored and len(scorings) < most and answers < _ANSWERS_AT_ONCE:
            if not (task := self._unscored.popleft()).stopped:
                held.add(task)
                scorings.append(
                    Scoring(task.id, task.exact_query, task.options, task.cell.scenario.answer)
                )
                answers += len(task.options)
        return scorings

    def _retire(self, worker: Worker, now: float) -> None:
        self.workers.remove(worker)
        if lost := self._round.queue.lose(worker):  # its model was stopped with calls in flight
            self._round.lose_calls(worker, lost)
        self._latest.pop(worker, None)
        self._unscored.extend(self._scoring.pop(worker, ()))
        if worker.has_reported:  # closed first, so that it frees its device and shared memory
            worker.pending = worker.actor.close.remote()
            self._closing.append((worker, now + _CLOSE_WITHIN_S))
        else:
            ray.kill(worker.actor)

    def _watch_the_wait(self, now: float) -> None:
        # Waiting its turn behind our own models is no cause to give up, if it then fits.
        in_turn = any(pool.is_running for pool in self._peers) and self._fits_a_node(now)
        if self.is_running or in_turn or self._waiting_since is None:
            self._waiting_since = now
            return
        # Nor is a node that is on its way: it may take longer than `patience_s` to install vLLM.
        asked_at = min((worker.polled_at or now for worker in self.workers), default=now)
        if now - asked_at < LONGEST_NODE_START_S and a_node_is_starting(self._round.cluster, now):
            self._waiting_since = now
            if now - asked_at > _MENTION_WAIT_AFTER_S and not self._mentioned_wait:
                self._mentioned_wait = True
                waiting = f"waiting for {self._need} while the cluster starts a node"
                self._round.emit(Notice(f"{self._model.name}: {waiting}"))
        waited_s, patience_s = now - self._waiting_since, self._model.patience_s
        if waited_s > patience_s:
            self._stop(
                f"no node offered {self._need} within {duration(patience_s)}; add one, or change "
                "the model's `gpus`, `memory_gb` or `patience_s`"
            )
        elif waited_s > min(_MENTION_WAIT_AFTER_S, patience_s / 2) and not self._mentioned_wait:
            self._mentioned_wait = True
            waiting = f"waiting up to {duration(patience_s)} for a node with {self._need}"
            self._round.emit(Notice(f"{self._model.name}: {waiting}"))

    def _fits_a_node(self, now: float) -> bool:
        if now - self._looked_at > _LOOK_FOR_NODES_S:
            self._looked_at = now
            self._fits = any(map(self._need.fits, self._round.cluster.nodes()))
        return self._fits

    def _stop(self, reason: str) -> None:
        if not all(task.stopped for task in self._tasks):
            self._round.recorder.log_error(self._tasks[0], Failure(Kind.MODEL_STOPPED, reason))
        self._round.stop(self._tasks, self._model.name, reason)
