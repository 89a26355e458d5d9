"""One round of live drawing: what its pools of workers share, and what each pool must provide.

A round draws one queue of tasks, each the work that one prompt lacks. A worker "leases" some of a
task's indices until it has done them or given them back. The ledger keeps the budget. When a call
is lost, the replies dispatched after it are "censored" (set aside and drawn again): an interruption
spares the fast calls, whose replies tend to be short, and that would bias the answers.

A cell is one model, scenario and variant. A prompt group is its prompts for one question (item) and
phrasing (wording), for all roles and orders of the options. It is the smallest part of a cell that
a failure normally stops, since its roles are compared with each other. A "child" prompt quotes an
earlier reply, and so has a `parent_role`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from pipeline.backends.failure import Failure, FailureKind
from pipeline.events import Speed
from pipeline.sampling.attempts import Attempt
from pipeline.sampling.censoring import Censor, SequenceNumbers, replies_only
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.messages import Delivery
from pipeline.sampling.queue import Task, TaskKind, WorkQueue
from pipeline.sampling.state import SweepState
from storage.layout import CellKey
from storage.prompts import PromptGroupKey
from storage.runs import total_spend

# A cell stops if this many of its prompt groups are refused while it has no reply at all.
_REFUSALS_TO_STOP_A_CELL = 10
# The same for a judge's prompts. It is higher, since many are sent at once and refusals come first.
_REFUSALS_TO_STOP_A_JUDGE = 200


class LiveRound:
    """A work queue with its ledger and its censor, and the rules for giving up parts of it."""

    def __init__(self, state: SweepState, queue: WorkQueue) -> None:
        self.state = state
        self.queue = queue
        self.recorder = state.recorder
        self.emit = state.emit
        spend_of_others = total_spend(state.other_runs, state.recorder.catalog)
        # For progress reports. It leaves out what open batches have only reserved.
        self.spent_before_usd = spend_of_others.charged - spend_of_others.in_batches
        self.ledger = Ledger(
            queue,
            state.recorder.attempts,
            state.plan.prices,
            budget_usd=state.budget_usd - spend_of_others.charged,
        )
        self.censor = Censor(queue, state.recorder.run, state.other_runs)
        # How many completions, or points along replies, have been scored.
        self.completions_by_model: Counter[str] = Counter()
        # The cells whose system prompt or pre-fill does not reach the model, each with the reason.
        # `LiveExecutor` skips them after the round.
        self.variants_not_applied: dict[CellKey, str] = {}
        self._refusals_by_cell: Counter[CellKey] = Counter()
        self._cells_with_failed_children: set[CellKey] = set()
        self._stopped_models: set[str] = set()

    def take_delivery(
        self, owner: Hashable, delivery: Delivery, rejected: Collection[tuple[int, int]] = ()
    ) -> None:
        """Complete or release each lease that a worker reports on, and record the results.

        `rejected` has the task id and index of any replies that a response cache may have replayed.
        They are not stored, and their samples are drawn again.
        """
        tasks = self.queue.tasks
        if delivery.rows is not None:
            self._take_replies(owner, delivery.rows, rejected)
        for task_id, probabilities in delivery.option_scores.items():
            self.queue.complete(owner, tasks[task_id], index=0)  # such a task has no other index
            self.recorder.add_option_scores(tasks[task_id], probabilities)
            if tasks[task_id].point is not None:
                self.completions_by_model[tasks[task_id].cell.key.model] += 1
        for completion, served_model in delivery.scored_completions:
            task = tasks[completion.task]
            self.queue.complete(owner, task, completion.sample_index)
            self.recorder.add_scored_completion(task, completion, served_model)
            self.completions_by_model[task.cell.key.model] += 1
        for task_id, indices in delivery.released.items():
            self.queue.release(owner, tasks[task_id], indices)

    def censor_lost_calls(self, owner: Hashable, lost: SequenceNumbers) -> None:
        """Censor the replies dispatched after these calls, which were lost in flight.

        Each model's first lost call is also recorded as a failed attempt.
        """
        lost = replies_only(lost)
        self.censor.interrupt(lost, self.queue.last_sequence_number(owner))
        # Censoring still leaves out one slow reply, that of each model's first lost call. If long
        # replies are what causes the losses, that adds up, so it counts as an unlabelled attempt:
        # a failure that may have hidden an answer, which analysis holds against the verdict.
        first_lost: dict[str, Task] = {}
        for task in sorted(lost, key=lambda task: min(lost[task])):
            first_lost.setdefault(task.cell.key.model, task)
        for task in first_lost.values():
            self.ledger.settle(task, Attempt(failed_samples=1))

    def stop_tasks(self, tasks: Iterable[Task], subject: object, reason: object) -> None:
        """Give these tasks up for the rest of the sweep, with one message that names `subject`."""
        running = [task for task in tasks if not task.stopped]
        if running:
            self.state.report_stop(f"Stopped {subject}: {reason}")
        for task in running:
            task.stopped = True

    def stop_after_failure(self, task: Task, failure: Failure) -> None:
        """Stop the task's model, its cell, its prompt group or itself, as the failure calls for."""
        cell = task.cell.key
        if failure.kind is FailureKind.NOT_APPLIED:
            self.variants_not_applied[cell] = failure.message
        if failure.kind is FailureKind.MODEL_STOPPED:
            self._stop_model(cell.model, failure)
        elif task.stopped:
            return
        elif failure.kind is FailureKind.NOT_APPLIED:
            self.stop_tasks(self._tasks_of_cell(cell), cell, failure)
        elif task.kind is TaskKind.JUDGE:
            self._stop_judge_call(task, failure)
        elif task.prompt.parent_role:
            self._stop_child(task, failure)
        else:
            self._stop_refused_prompt_group(task, failure)

    def _take_replies(
        self, owner: Hashable, rows: Any, rejected: Collection[tuple[int, int]]
    ) -> None:
        """Complete the lease of each reply in this Arrow table, and pass them on to the recorder."""
        samples = list(zip(rows["task"].to_pylist(), rows["index"].to_pylist(), strict=True))
        if rejected:
            rows = rows.filter([sample not in rejected for sample in samples])
        sequence_numbers = []
        for task_id, index in samples:
            task = self.queue.tasks[task_id]
            if (task_id, index) in rejected:
                self.queue.release(owner, task, [index])
                continue
            sequence_number = self.queue.complete(owner, task, index)
            self.censor.add_reply(task, index, sequence_number)
            sequence_numbers.append(sequence_number)
        self.recorder.add_replies(rows, sequence_numbers)

    def _stop_model(self, model: str, failure: Failure) -> None:
        if model not in self._stopped_models:
            self._stopped_models.add(model)
            tasks = (task for task in self.queue.tasks if task.cell.key.model == model)
            self.stop_tasks(tasks, model, failure)

    def _stop_child(self, task: Task, failure: Failure) -> None:
        """Stop one task whose prompt quotes a reply, since that reply alone may be too long."""
        cell = task.cell.key
        if cell not in self._cells_with_failed_children:
            self._cells_with_failed_children.add(cell)
            self.stop_tasks([task], f"{cell}, after some of its Actor's replies", failure)
        task.stopped = True

    def _stop_judge_call(self, task: Task, failure: Failure) -> None:
        """Stop one of a judge's calls, since that reply alone may be too long, or else the judge."""
        cell = task.cell.key
        self.recorder.add_refused_judgement(task)
        self._refusals_by_cell[cell] += 1
        if self._refusals_by_cell[cell] == 1:
            self.stop_tasks([task], f"{cell}, for some replies", explain_judge_refusal(failure))
        task.stopped = True
        if self._refusals_by_cell[cell] == _REFUSALS_TO_STOP_A_JUDGE:
            tasks = self._tasks_of_cell(cell)
            if not any(cell_task.has_replies for cell_task in tasks):
                self.stop_tasks(tasks, cell, explain_judge_refusal(failure))

    def _stop_refused_prompt_group(self, task: Task, failure: Failure) -> None:
        """Stop the task's prompt group, or its whole cell if that seems to be at fault."""
        cell = task.cell.key
        groups = self._tasks_by_prompt_group[cell]
        group_key = task.prompt.group_key
        self._refusals_by_cell[cell] += 1
        refusals = self._refusals_by_cell[cell]
        # One item may be too long or offend a filter. Many, with none answered, is the cell's fault.
        is_hopeless = refusals == _REFUSALS_TO_STOP_A_CELL and not any(
            cell_task.has_replies for cell_task in self._tasks_of_cell(cell)
        )
        if len(groups) == 1 or is_hopeless:
            self.stop_tasks(self._tasks_of_cell(cell), cell, failure)
        elif refusals < _REFUSALS_TO_STOP_A_CELL:
            self.stop_tasks(groups[group_key], f"{cell}, {group_key}", failure)
        else:
            # The cell has had enough messages, so stop silently. `mindread status` has the count.
            for group_task in groups[group_key]:
                group_task.stopped = True

    def _tasks_of_cell(self, cell: CellKey) -> list[Task]:
        return [task for tasks in self._tasks_by_prompt_group[cell].values() for task in tasks]

    @cached_property
    def _tasks_by_prompt_group(self) -> dict[CellKey, dict[PromptGroupKey, list[Task]]]:
        tasks: dict[CellKey, dict[PromptGroupKey, list[Task]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for task in self.queue.tasks:
            tasks[task.cell.key][task.prompt.group_key].append(task)
        return tasks


def explain_judge_refusal(failure: Failure) -> Failure:
    """Return the failure, with advice if it blames a setting that a judge is given by default."""
    for setting in ("temperature", "max_tokens"):
        if setting in failure.fields:
            advice = f"give the judge `sampling: {{{setting}: null}}`"
            return replace(failure, message=f"{advice} ({failure.message})")
    return failure


@dataclass(eq=False)
class WorkerHandle:
    """The driver's handle on a Ray actor. In the work queue, it owns that actor's leases."""

    actor: Any
    node: str | None = None  # the id of the Ray node that it was started for, if any
    pending: Any = None  # the Ray call that it has not yet answered
    polled_at: float = 0.0  # when its latest poll was sent, or 0 before the first
    has_reported: bool = False  # it has answered a poll, so it is running


class WorkerPool(Protocol):
    """Workers of one type, as the coordinator sees them.

    Each type has its own poll request, which lists the leased work under `orders`. A worker answers
    it with a `Delivery`, and with a poll result that only its own pool understands.
    """

    workers: list[WorkerHandle]
    silence_s: float  # a worker that leaves a poll unanswered for this long is given up

    def has_work(self) -> bool:
        """Return whether any of the pool's work is under way, or could still be started."""

    def manage_workers(self, now: float) -> None:
        """Start the workers that are needed, and stop those that are not."""

    def make_requests(
        self, workers: Sequence[WorkerHandle], now: float, is_halted: bool
    ) -> Sequence[Any]:
        """Lease work to these workers, unless halted, and return a poll request for each."""

    def find_rejected_replies(self, result: Any) -> set[tuple[int, int]]:
        """Return the task id and index of each delivered reply that is not to count as a sample."""

    def handle_result(self, worker: WorkerHandle, result: Any, now: float) -> None:
        """Act on a poll result. The round has already taken the delivery that came with it."""

    def handle_lost_worker(self, worker: WorkerHandle, reason: str) -> None:
        """Remove a worker that has died. Its leases have already gone back to the queue."""

    def count_in_flight(self) -> int:
        """Return how many leased draws are worth waiting for when the sweep is asked to stop."""

    def count_undelivered(self) -> dict[str, int]:
        """Return, by model, how many samples the workers have drawn but not yet handed over."""

    def estimate_speeds(self, now: float) -> dict[str, Speed]:
        """Return the speed of each model whose tokens are counted while it draws them."""

    def close(self) -> None:
        """Stop all the workers."""
