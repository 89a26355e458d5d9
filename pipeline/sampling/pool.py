"""What the coordinator asks of a pool of workers, and what all pools of a round share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from pipeline.backends.failure import Failure, Kind
from pipeline.events import Listener, Problem
from pipeline.sampling.cluster import Cluster
from pipeline.sampling.fairness import Fairness, Turns
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.queue import Task, WorkQueue
from pipeline.sampling.recorder import Recorder
from storage.layout import CellKey
from storage.schema import Question

_REFUSALS_TO_STOP_A_CELL = 10


@dataclass(frozen=True)
class Round:
    queue: WorkQueue
    ledger: Ledger
    fairness: Fairness
    recorder: Recorder
    cluster: Cluster
    emit: Listener
    spent_before: float = 0.0  # by the store's other sweeps
    not_applied: dict[CellKey, str] = field(default_factory=dict)  # variants, with the reason
    _refusals: Counter[CellKey] = field(default_factory=Counter)
    _with_lost_children: set[CellKey] = field(default_factory=set)
    _ended: set[str] = field(default_factory=set)  # models

    def lose_calls(self, worker: "Worker", lost: Turns) -> None:
        """Cut the sample, as this worker died or dropped these calls."""
        lost = {task: turns for task, turns in lost.items() if not task.other}  # lines come whole
        self.fairness.interrupt(lost, self.queue.last_turn(worker))
        # The cut leaves out one slow reply. If long replies are the cause, that adds up.
        firsts = {task.cell.key.model: task for task in sorted(lost, key=lambda t: -min(lost[t]))}
        for task in firsts.values():
            self.recorder.log_attempts(task, Kind.BROKEN, None, 1)

    def stop(self, tasks: Iterable[Task], subject: object, reason: object) -> None:
        """Stop these tasks for the rest of this sweep, with one message."""
        if stopping := [task for task in tasks if not task.stopped]:
            self.emit(Problem(self.recorder.add_reason(f"Stopped {subject}: {reason}")))
        for task in stopping:
            task.stopped = True

    def stop_for(self, task: Task, failure: Failure) -> None:
        """Stop the task's model, its cell or its question, as the failure calls for."""
        key = task.cell.key
        if failure.kind is Kind.NOT_APPLIED:
            self.not_applied[key] = failure.message
        if task.stopped and (failure.kind is not Kind.MODEL_STOPPED or key.model in self._ended):
            return
        if failure.kind is Kind.MODEL_STOPPED:
            self._ended.add(key.model)
            tasks = (other for other in self.queue.tasks if other.cell.key.model == key.model)
            self.stop(tasks, key.model, failure)
            return
        questions = self._questions[key]
        if task.prompt.parent and failure.kind is not Kind.NOT_APPLIED:  # one reply may be too long
            if key not in self._with_lost_children:
                self._with_lost_children.add(key)
                self.stop([task], f"{key}, after some of its Actor's replies", failure)
            task.stopped = True
            return
        self._refusals[key] += 1
        whole_cell = (other for tasks in questions.values() for other in tasks)
        # One item may be too long or offend a filter. Many, with none answered, is the cell's fault.
        is_hopeless = self._refusals[key] == _REFUSALS_TO_STOP_A_CELL and not any(
            other.missing < other.planned and not other.other
            for tasks in questions.values()
            for other in tasks
        )
        if len(questions) == 1 or failure.kind is Kind.NOT_APPLIED or is_hopeless:
            self.stop(whole_cell, key, failure)
        elif self._refusals[key] < _REFUSALS_TO_STOP_A_CELL:
            self.stop(questions[task.prompt.question], f"{key}, {task.prompt.question}", failure)
        else:  # `status` counts them
            for other in questions[task.prompt.question]:
                other.stopped = True

    @cached_property
    def _questions(self) -> dict[CellKey, dict[Question, list[Task]]]:
        tasks: dict[CellKey, dict[Question, list[Task]]] = defaultdict(lambda: defaultdict(list))
        for task in self.queue.tasks:
            tasks[task.cell.key][task.prompt.question].append(task)
        return tasks


@dataclass(eq=False)
class Worker:
    """The driver's handle on an actor. In the queue, it is the holder of that actor's work."""

    actor: Any
    node: str | None = None
    pending: Any = None  # the poll that it has not yet answered
    polled_at: float = 0.0
    has_reported: bool = False


class Pool(Protocol):
    """Each kind has its own instructions for its workers, and its own news from them."""

    workers: list[Worker]
    silence_s: float  # after this long without an answer, a worker is given up

    def has_work(self) -> bool: ...

    def tend(self, now: float) -> None:
        """Start and retire workers."""

    def instruct(self, workers: Sequence[Worker], now: float, halted: bool) -> Sequence[Any]:
        """Lease work. Each worker's instructions list it under `orders`."""

    def withheld(self, news: Any) -> set[tuple[int, int]]:
        """The tasks and indices of delivered replies that are no samples after all."""

    def absorb(self, worker: Worker, news: Any, now: float) -> None:
        """Called after the queue and the recorder have taken in the worker's delivery."""

    def lose(self, worker: Worker, reason: str) -> None:
        """Called after its work has gone back to the queue."""

    def in_flight(self) -> int:
        """How many samples are out that are worth waiting for when the sweep is asked to stop."""

    def undelivered(self) -> dict[str, int]:
        """By model, the samples that are drawn but not yet handed over."""

    def close(self) -> None: ...
