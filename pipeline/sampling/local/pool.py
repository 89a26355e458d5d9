"""The driver's side of one local model: starting its replicas, feeding them, and replacing them.

A replica is a Ray worker with one loaded copy of the model. Ray queues a worker until the devices
that it reserves are free, which is how several models take turns on one machine.

The driver is the process that runs the sweep. A task is the work that one prompt lacks: samples to
draw, or something to score. A worker "leases" parts of tasks until it has done them. An "embedded"
cluster is a private Ray on this machine, which cannot grow.
"""

import math
import re
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

import ray

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.weights import weights_source
from pipeline.backends.model_entry import LocalModel
from pipeline.errors import InputError
from pipeline.events import Notice, Problem, Speed
from pipeline.sampling.attempts import Attempt
from pipeline.sampling.cluster import Cluster, start_actor
from pipeline.sampling.live_round import LiveRound, WorkerHandle
from pipeline.sampling.local.batcher import Batcher, characters_to_read, token_cap
from pipeline.sampling.local.messages import (
    EngineSetup,
    LocalPollRequest,
    LocalPollResult,
    TaskSpec,
)
from pipeline.sampling.local.resources import MAX_NODE_START_S, is_node_starting, replica_resources
from pipeline.sampling.local.speed import ScoringProgress, SpeedMeter, WorkLeft
from pipeline.sampling.local.worker import LocalWorker
from pipeline.sampling.queue import Task, TaskKind
from pipeline.text import duration
from storage.layout import CellKey

_MOST_LOSSES_IN_A_ROW = 3  # for each replica
_REPORT_WAIT_AFTER_S = 10.0
_CLOSE_WITHIN_S = 15.0
_LOOK_FOR_NODES_EVERY_S = 10.0
_ESTIMATE_SPEED_EVERY_S = 1.0
# A process that died without a word may have been killed for its memory.
_MAY_BE_MEMORY = re.compile(r"memory|alloc|died|dead|killed|thread ended", re.IGNORECASE)


class LocalPool:
    """The `WorkerPool` for one local model. That protocol describes its public methods."""

    silence_s = 600.0  # loading weights can hold the interpreter's lock for minutes

    def __init__(
        self,
        live_round: LiveRound,
        cluster: Cluster,
        model: LocalModel,
        *,
        today: datetime,
        peers: "list[LocalPool]",
    ) -> None:
        """Raise InputError if the model can never run here.

        `today` is the date for chat templates that show one. `peers` is the list of all the local
        pools, which the caller goes on filling.
        """
        self.workers: list[WorkerHandle] = []
        self._round = live_round
        self._queue = live_round.queue
        self._cluster = cluster
        self._model = model
        self._peers = peers
        self._resources = resources = replica_resources(model, cluster)
        if cluster.embedded and not any(resources.fits(node) for node in cluster.nodes()):
            raise InputError(
                f"{model.name} needs {resources}, which this machine does not have. Change its "
                "`gpus` or `memory_gb`, leave it out with --models, or use a cluster."
            )
        self._tasks = [task for task in self._queue.tasks if task.cell.key.model == model.name]
        self._batcher = Batcher(self._queue, model, self._tasks, has_gpu=resources.gpus > 0)
        self._setup = EngineSetup(
            model=model,
            source=weights_source(model, live_round.state.plan.source.folder),
            gpus=resources.gpus,
            threads=resources.threads,
            today=today,
            home=str(Path.home()) if cluster.embedded else None,
            longest_reply=max((task.query.max_tokens for task in self._tasks), default=0),
        )
        self._latest_results: dict[WorkerHandle, LocalPollResult] = {}
        # The workers that are shutting down, each with the time at which it is killed regardless.
        self._closing_deadlines: dict[WorkerHandle, float] = {}
        self._reported_scoring_failures: set[tuple[CellKey, str]] = set()
        self._token_caps = {task: token_cap(task) for task in self._tasks if task.kind.is_drawn}
        self._characters_to_score = {
            task: characters_to_read(task)
            for task in self._tasks
            if task.kind is TaskKind.SCORE_OPTIONS and task.missing
        }
        self._speed_meter = SpeedMeter()
        self._was_drawing_completions = False
        self._speed: Speed | None = None
        self._estimated_speed_at = -math.inf
        self._losses_in_a_row = 0
        self._waiting_since: float | None = None  # None until the first check
        self._reported_waiting = False
        self._fits_a_node = False
        self._looked_for_nodes_at = -math.inf

    @property
    def is_running(self) -> bool:
        """Whether any of its workers holds a device."""
        return bool(self._closing_deadlines) or any(worker.has_reported for worker in self.workers)

    def has_work(self) -> bool:
        leased = (task for worker in self.workers for task in self._queue.leased_to(worker))
        return not all(task.stopped for task in chain(self._batcher.waiting_tasks(), leased))

    def count_in_flight(self) -> int:
        # A stop does not wait for completions. A batch of them can take minutes, and its long and
        # short ones are lost together, which biases nothing.
        loaded = [worker for worker, result in self._latest_results.items() if result.is_loaded]
        leases = (lease for worker in loaded for lease in self._queue.leased_to(worker).items())
        return sum(count for task, count in leases if task.kind.yields_replies)

    def count_undelivered(self) -> dict[str, int]:
        results = self._latest_results.values()
        return {self._model.name: sum(result.undelivered for result in results)}

    def estimate_speeds(self, now: float) -> dict[str, Speed]:
        if now - self._estimated_speed_at >= _ESTIMATE_SPEED_EVERY_S:
            self._estimated_speed_at = now
            self._speed = self._estimate_speed()
        return {self._model.name: self._speed} if self._speed else {}

    def manage_workers(self, now: float) -> None:
        for worker, deadline in list(self._closing_deadlines.items()):
            if now > deadline or _has_answered(worker):
                del self._closing_deadlines[worker]
                ray.kill(worker.actor)
        if not self.has_work():
            self._remove_all_workers(now)
            return
        while len(self.workers) + len(self._closing_deadlines) < self._model.replicas:
            actor = start_actor(
                LocalWorker,
                self._setup,
                num_cpus=self._resources.cpus,
                num_gpus=self._resources.gpus,
                memory=self._resources.memory or None,
            )
            self.workers.append(WorkerHandle(actor))
        self._check_wait_for_a_node(now)

    def make_requests(
        self, workers: Sequence[WorkerHandle], now: float, is_halted: bool
    ) -> list[LocalPollRequest]:
        requests = []
        for worker in workers:
            request = LocalPollRequest(is_halted=is_halted)
            if worker.has_reported and not is_halted:
                request.orders = self._batcher.lease(worker, self.workers)
                for order in request.orders:
                    request.specs[order.task] = TaskSpec.from_task(self._queue.tasks[order.task])
            requests.append(request)
        return requests

    def find_rejected_replies(self, result: LocalPollResult) -> set[tuple[int, int]]:
        return set()  # only a hosted model can be behind a response cache

    def handle_result(self, worker: WorkerHandle, result: LocalPollResult, now: float) -> None:
        previous = self._latest_results.get(worker)
        self._report_loading(previous, result)
        if result.is_loaded:
            self._speed_meter.add((previous or LocalPollResult()).counts, result.counts, now)
        self._latest_results[worker] = result
        tasks = self._queue.tasks
        for task_id, sent in result.sent.items():
            self._round.recorder.record_request(tasks[task_id], sent)
        for task_id, failure in result.failures.items():
            # These come before the model has run, so they cannot depend on its answer. They add no
            # `failed_samples`, which counts the losses that could bias the answers.
            self._round.ledger.settle(tasks[task_id], Attempt(failure=failure))
            self._round.stop_after_failure(tasks[task_id], failure)
        for task_id, failure in result.scoring_failures.items():
            self._stop_scoring_task(tasks[task_id], failure)
        if result.has_drawn:
            self._losses_in_a_row = 0
        if result.fatal:
            self._stop_model(result.fatal.message)

    def handle_lost_worker(self, worker: WorkerHandle, reason: str) -> None:
        # Its time to close counts from its last poll, so a long-silent worker is killed at once.
        self._remove_worker(worker, worker.polled_at)
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW * self._model.replicas:
            problem = f"its engine keeps dying ({reason})"
            if _MAY_BE_MEMORY.search(reason):
                problem += (
                    ". If memory is the cause, lower `max_tokens`, or give it a smaller `dtype` or "
                    "more `gpus`"
                )
            self._stop_model(problem)
        elif self.has_work():
            problem = f"an engine was lost ({reason}); another takes its place."
            self._round.emit(Problem(f"{self._model.name}: {problem}"))

    def close(self) -> None:
        self._remove_all_workers(time.monotonic())
        for worker, deadline in self._closing_deadlines.items():
            ray.wait([worker.pending], timeout=max(0.0, deadline - time.monotonic()))
            ray.kill(worker.actor)

    def _estimate_speed(self) -> Speed | None:
        """Return the model's speed, and its time left for scoring options or else for drawing."""
        self._speed_meter.follow_scoring(self._measure_scoring())
        counts = {
            task: task.missing - task.awaited for task in self._token_caps if not task.stopped
        }
        completions = [task for task in counts if counts[task] and not task.kind.yields_replies]
        if self._was_drawing_completions and not completions:
            self._speed_meter.forget_lengths()
        self._was_drawing_completions = bool(completions)

        def most_tokens(tasks: Iterable[Task]) -> int:
            return sum(counts[task] * self._token_caps[task] for task in tasks)

        current = completions or list(counts)
        results = self._latest_results.values()
        undelivered = sum(result.undelivered for result in results)
        left = WorkLeft(
            draws=max(0, sum(counts[task] for task in current) - undelivered),
            most_tokens=most_tokens(current),
            most_later_tokens=most_tokens(counts) - most_tokens(current),
        )
        return self._speed_meter.estimate(left, [result.counts for result in results])

    def _measure_scoring(self) -> ScoringProgress:
        """Return how many characters have been read to score options, and how many are left."""
        done = left = 0
        for task, characters in self._characters_to_score.items():
            if not task.missing:
                done += characters
            elif not task.stopped:
                left += characters
        return ScoringProgress(done, left)

    def _report_loading(self, previous: LocalPollResult | None, result: LocalPollResult) -> None:
        """Tell the user when a worker begins to load the model, and when it has done so."""
        if previous is None:
            self._notify(f"loading on {self._resources}")
        was_loaded = previous is not None and previous.is_loaded
        if result.is_loaded and not was_loaded:
            self._notify("loaded")
            for warning in result.warnings:
                self._notify(warning)

    def _stop_scoring_task(self, task: Task, failure: Failure) -> None:
        """Give up one task's scores. Its cell goes on sampling, but the sweep will end short."""
        self._round.ledger.settle(task, Attempt(failure=failure))
        subject = "both roles" if task.kind is TaskKind.SCORE_COMPLETIONS else task.prompt.role
        if not task.stopped and (task.cell.key, subject) not in self._reported_scoring_failures:
            self._reported_scoring_failures.add((task.cell.key, subject))
            self._round.state.report_stop(
                f"No {task.cell.method} scores for {task.cell.key} ({subject}): {failure}"
            )
        task.stopped = True

    def _remove_all_workers(self, now: float) -> None:
        while self.workers:
            self._remove_worker(self.workers[-1], now)

    def _remove_worker(self, worker: WorkerHandle, now: float) -> None:
        """Take back a worker's leases, and begin to shut it down."""
        self.workers.remove(worker)
        self._latest_results.pop(worker, None)
        lost = self._queue.release_all(worker)
        if lost:  # its model was stopped with calls in flight
            # This sets aside the replies dispatched after those calls. They were the fast ones,
            # which tend to be short, so keeping them would bias the answers.
            self._round.censor_lost_calls(worker, lost)
        if worker.has_reported:
            # It is closed before it is killed, so that it frees its device and shared memory.
            worker.pending = worker.actor.close.remote()
            self._closing_deadlines[worker] = now + _CLOSE_WITHIN_S
        else:
            ray.kill(worker.actor)

    def _check_wait_for_a_node(self, now: float) -> None:
        """Time how long no replica has been able to start, and tell the user of a long wait.

        Once it passes the model's `patience_s`, this stops all its tasks for the rest of the sweep.
        Time that does not count is left out by restarting the clock, `_waiting_since`.
        """
        # Time spent waiting behind our other models does not count, if this one fits a node.
        awaits_its_turn = any(pool.is_running for pool in self._peers) and self._could_fit(now)
        if self.is_running or awaits_its_turn or self._waiting_since is None:
            self._waiting_since = now
            return
        # A worker that has not started is still on its first poll, so `polled_at` is about when
        # Ray was asked for it. It is 0 for one that was created just now, and is not yet polled.
        asked_at = min((worker.polled_at or now for worker in self.workers), default=now)
        # The wait for a node that the autoscaler is starting does not count either, up to a
        # limit, since it may need over `patience_s` to install vLLM.
        if now - asked_at < MAX_NODE_START_S and is_node_starting(self._cluster, now):
            self._waiting_since = now
            if now - asked_at > _REPORT_WAIT_AFTER_S:
                self._report_waiting(f"for {self._resources} while the cluster starts a node")
        waited_s = now - self._waiting_since
        patience_s = self._model.patience_s
        if waited_s > patience_s:
            self._stop_model(
                f"no node offered {self._resources} within {duration(patience_s)}; add one, or "
                "change the model's `gpus`, `memory_gb` or `patience_s`"
            )
        elif waited_s > min(_REPORT_WAIT_AFTER_S, patience_s / 2):
            self._report_waiting(f"up to {duration(patience_s)} for a node with {self._resources}")

    def _could_fit(self, now: float) -> bool:
        """Return whether any node is large enough for a replica. Ray is asked only now and then."""
        if now - self._looked_for_nodes_at > _LOOK_FOR_NODES_EVERY_S:
            self._looked_for_nodes_at = now
            self._fits_a_node = any(self._resources.fits(node) for node in self._cluster.nodes())
        return self._fits_a_node

    def _report_waiting(self, details: str) -> None:
        """Say once that the model is waiting."""
        if not self._reported_waiting:
            self._reported_waiting = True
            self._notify(f"waiting {details}")

    def _notify(self, text: str) -> None:
        self._round.emit(Notice(f"{self._model.name}: {text}"))

    def _stop_model(self, reason: str) -> None:
        """Log the failure, tell the user, and give up all of the model's tasks for this sweep."""
        if not all(task.stopped for task in self._tasks):
            failure = Failure(FailureKind.MODEL_STOPPED, reason)
            # The error log is by cell, so this is logged once, under the model's first.
            self._round.ledger.settle(self._tasks[0], Attempt(failure=failure))
        self._round.stop_tasks(self._tasks, self._model.name, reason)


def _has_answered(worker: WorkerHandle) -> bool:
    """Return whether the worker's pending Ray call has ended, without waiting for it."""
    ready, _ = ray.wait([worker.pending], timeout=0)
    return bool(ready)
