"""What the coordinator asks of a pool of workers, and what all pools of a round share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pipeline.backends.failure import Failure, Kind
from pipeline.events import Listener, Problem
from pipeline.sampling.cluster import Cluster
from pipeline.sampling.fairness import Fairness, Turns
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.queue import Task, WorkQueue
from pipeline.sampling.recorder import Recorder
from storage.layout import CellKey


@dataclass(frozen=True)
class Round:
    queue: WorkQueue
    ledger: Ledger
    fairness: Fairness
    recorder: Recorder
    cluster: Cluster
    emit: Listener
    not_applied: dict[CellKey, str] = field(default_factory=dict)  # variants, with the reason

    def lose_calls(self, worker: "Worker", lost: Turns) -> None:
        """Cut the sample, as this worker died or dropped these calls."""
        self.fairness.interrupt(lost, self.queue.last_turn(worker))
        # The cut leaves out one slow reply. If long replies are the cause, that adds up.
        firsts = {task.cell.key.model: task for task in sorted(lost, key=lambda t: -min(lost[t]))}
        for task in firsts.values():
            self.recorder.log_attempts(task, Kind.BROKEN, None, 1)

    def stop(self, tasks: Iterable[Task], subject: object, reason: object) -> None:
        """Stop these tasks for the rest of this sweep, with one message."""
        if stopping := [task for task in tasks if not task.stopped]:
            self.emit(Problem(f"Stopped {subject}: {reason}"))
        for task in stopping:
            task.stopped = True

    def stop_for(self, task: Task, failure: Failure) -> None:
        """Stop the task's model or its cell, as the failure's kind calls for."""
        key, tasks = task.cell.key, self.queue.tasks
        if failure.kind is Kind.NOT_APPLIED:
            self.not_applied[key] = failure.message
        if failure.kind is Kind.MODEL_STOPPED:
            self.stop((t for t in tasks if t.cell.key.model == key.model), key.model, failure)
        else:
            self.stop((t for t in tasks if t.cell.key == key), key, failure)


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
