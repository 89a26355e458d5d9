"""What every part of a running sweep shares, from taking the store to giving it up.

A cell is one model, scenario and variant. A task is the work that one prompt lacks, and a round
draws one queue of tasks. A "run" is the stored record of a sweep or of a provider's batch. An
executor draws work, either by live calls or through batches.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.analysis.labels.judge_requests import JUDGED_COLUMNS
from pipeline.analysis.trajectory_points import TRAJECTORY_COLUMNS
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Listener, Notice, Problem, RoundSaved, Stop
from pipeline.sampling.judge_work import UnansweredRequests, add_judge_tasks
from pipeline.sampling.missing_work import (
    add_completion_scoring_tasks,
    add_option_scoring_tasks,
    plan_minus_store,
    release_children,
)
from pipeline.sampling.queue import WorkQueue
from pipeline.sampling.recorder import Recorder
from pipeline.sampling.trajectory_work import add_trajectory_tasks
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.judge_cell import JudgeCell
from pipeline.study.plan.planner import Plan
from pipeline.study.prompts.parents import PARENT_COLUMNS
from pipeline.study.reconcile.view import StoreView
from pipeline.text import counted, spend_text
from storage.layout import ASIDE
from storage.prompts import Prompts
from storage.runs import RunRecord, Spend, held_in_batches, last_sweep, open_batches, total_spend


@dataclass
class SweepState:
    """A sweep's plan, its writer of the store, and its means of reporting to the user."""

    plan: Plan
    recorder: Recorder
    prompts: Prompts  # as they are numbered in the store
    endpoints: Mapping[str, Endpoint]  # of the hosted models, by name
    emit: Listener  # takes each event that the user may be shown
    stop: Stop  # set when the user asks the sweep to stop
    # Writes the study into the store. It is called once, after the last check that could refuse
    # the study, and is then set to None.
    save_study: Callable[[], None] | None = None
    # Whether any executor has been given work. A sweep with nothing to do leaves no record.
    has_worked: bool = field(default=False, init=False)
    other_runs: list[RunRecord] = field(init=False)  # the store's earlier sweeps, and its batches

    def __post_init__(self) -> None:
        self.reload_other_runs()

    @property
    def budget_usd(self) -> float:
        """The store's budget, which is infinite if it has none."""
        budget = self.plan.study.budget_usd
        return math.inf if budget is None else budget

    def reload_other_runs(self) -> None:
        """Read the run records again, since those of batches change as the sweep goes on."""
        runs = self.recorder.writer.store.runs()
        self.other_runs = [run for run in runs if run.id != self.recorder.run.id]

    def has_open_batches(self) -> bool:
        """Return whether any of the plan's models has a batch that is not yet collected."""
        return any(batch.model in self.endpoints for _, batch in open_batches(self.other_runs))

    def spend(self) -> Spend:
        """Return the whole store's spend, this sweep's included."""
        return total_spend([*self.other_runs, self.recorder.run], self.recorder.catalog)

    def find_missing_work(self, cells: Sequence[Cell], index_limit: int | None = None) -> WorkQueue:
        """Return a queue of the tasks of every kind that the store lacks for these cells.

        With `index_limit`, only the samples with a lower index are wanted.
        """
        recorder = self.recorder
        store = recorder.writer.store
        judge_cells = [cell for cell in cells if isinstance(cell, JudgeCell)]
        # A cell that was skipped in an earlier round no longer has a record.
        cells = [cell for cell in cells if cell.key in recorder.records]
        self.reload_other_runs()
        queue = plan_minus_store(
            cells,
            recorder.records,
            self.prompts,
            store.samples(),
            held=held_in_batches(self.other_runs),
            index_limit=index_limit,
            next_sequence_number=recorder.run.next_sequence_number,
        )
        # This fills in each prompt that quotes a reply, where that reply is stored.
        release_children(queue, store, recorder.catalog, self.prompts)
        add_option_scoring_tasks(queue, recorder.exact_scores.fingerprints())
        add_completion_scoring_tasks(queue, cells, recorder.records, self.prompts, store.files)
        if judge_cells:
            unanswered = UnansweredRequests(self.view(), self.other_runs)
            add_judge_tasks(queue, judge_cells, unanswered, recorder.run.refused_judgements)
        return queue

    def find_missing_points(self) -> tuple[WorkQueue, int]:
        """Return a queue of the first points that trajectories lack, and how many they lack in all."""
        queue = WorkQueue(self.recorder.run.next_sequence_number)
        return queue, add_trajectory_tasks(queue, self.plan.trajectory_cells, self.view())

    def view(self) -> StoreView:
        """Return the store as it now stands, with the columns that judges and trajectories need."""
        store = self.recorder.writer.store
        samples = store.samples(
            list(dict.fromkeys([*JUDGED_COLUMNS, *TRAJECTORY_COLUMNS, *PARENT_COLUMNS]))
        )
        return StoreView(store, self.recorder.catalog, self.prompts, samples)

    def report_stop(self, reason: str) -> None:
        """Tell the user why some work is given up, and keep the reason in the sweep's record."""
        self.recorder.add_stop_reason(reason)
        self.emit(Problem(reason))

    def save_plan(self) -> None:
        """Save what the sweep is about to draw: the whole study at first, and later the catalog."""
        if self.save_study is None:
            self.recorder.writer.save_catalog(self.recorder.catalog)
        else:
            self.save_study()
            self.save_study = None

    def announce_round_saved(self) -> None:
        """Tell the caller that every reply so far is in the store."""
        # A caller that wants to leave at once may exit on this event, so the sweep is ended first.
        if self.stop.at_once:
            self.end("interrupted")
        self.emit(RoundSaved())

    def compact_journal(self) -> None:
        """Move the journal's replies into the sample files, unless the sweep must leave at once."""
        if not self.stop.at_once:
            self.recorder.writer.compact()

    def end(self, outcome: str) -> None:
        """Record how the sweep ended, give up the store, and sum up. A second call does nothing."""
        run = self.recorder.run
        if run.state != "running":
            return
        run.state = outcome
        run.updated_at = time.time()
        # If the last sweep fell short, this sweep's record is saved even if it had nothing to
        # draw, so that the store no longer seems unfinished.
        previous = last_sweep(self.other_runs)
        previous_fell_short = previous is not None and previous.state != "finished"
        with store_faults_as(SweepError):
            if self.has_worked or run.reasons or previous_fell_short:
                self.recorder.save_run()
            self.recorder.writer.close()
        for line in self._summary(outcome):
            self.emit(Notice(line))

    def _summary(self, outcome: str) -> list[str]:
        """Return the lines that a sweep says last."""
        recorder = self.recorder
        samples = recorder.run.drawn + recorder.run.collected  # live, and from batches
        lines = [f"Drew {describe_amounts(samples, recorder.completions_scored)}."]
        if outcome == "finished" and not self.has_worked:
            lines.append("The store already had all that this sweep would draw or score.")
        if self.plan.trajectory_cells:
            lines.append(f"Scored {counted(recorder.points_scored, 'point')} along replies.")
        if self.plan.judge_cells:
            lines.append(f"Judges answered {counted(recorder.run.judged, 'prompt')}.")
        # Fast replies tend to be short, so keeping only those would bias the answers.
        if recorder.writer.set_aside:
            lines.append(
                f"{recorder.writer.set_aside:,} replies were moved to {ASIDE}/ and do not count: an "
                "interruption had kept them, and lost slower ones."
            )
        if outcome == "interrupted" and self.has_open_batches():
            lines.append("Batches go on at the provider. `mindread cancel` stops them.")
        spend = self.spend()
        if spend.charged:
            lines.append(f"Spend in this store: {spend_text(spend)}.")
        return lines


def describe_amounts(samples: int, scored_completions: int) -> str:
    """Return a phrase such as "48 samples and 24 completions to score".

    "Lines" is the user's word for the completions that the likelihood method draws and scores.
    """
    if scored_completions:
        completions = f"{scored_completions:,} completions to score"
        return f"{samples:,} samples and {completions}" if samples else completions
    return f"{samples:,} samples"
