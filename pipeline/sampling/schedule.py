"""Deciding which cells a sweep draws next, and how far.

Most sweeps have one stage: every cell, up to its `samples`. Two things add more.

- With `precision`, cells are drawn to 100 samples and scored. Those that are not yet precise enough
  are drawn to twice as many, and so on. Each such stage is a "look".
- Where prompts (a judge's too) quote earlier replies and the budget may run out, a look is drawn in
  steps of doubling size. Otherwise the whole budget could go on the earlier replies.

A cell is one model, scenario and variant. The Actor is the role that answers, and the Mentalizer is
the role that predicts that answer. A cell may share the Actor's samples of a "source" cell (its
`actor_from`) and draw only the Mentalizer's. A "chained" cell has prompts that quote earlier
replies.
"""

from collections import Counter

from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Notice
from pipeline.sampling.cost_forecast import forecast_models
from pipeline.sampling.judge_forecast import forecast_judges
from pipeline.sampling.missing_work import plan_minus_store
from pipeline.sampling.reply_history import ReplyHistory
from pipeline.sampling.state import SweepState
from pipeline.study.file.measure import JUDGE_SEPARATOR
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.judge_cell import JudgeCell
from pipeline.text import counted
from storage.catalog import READER, CellRecord
from storage.layout import CellKey
from storage.runs import held_in_batches

FIRST_LOOK = 100  # samples for each role
_FIRST_STEP = 16  # the index limit of a look's first step


class Schedule:
    """The stage that a sweep is at. A cell's target for the look is the `samples` of its record."""

    def __init__(self, state: SweepState) -> None:
        """Begin the first look. With `precision`, this sets `samples` in each cell's record."""
        self.cells: list[Cell] = []
        self._state = state
        self._records = state.recorder.records
        self._precision = state.plan.study.precision
        self._index_limits: list[int] = []  # one for each step left in this look, except the last
        if self._precision is not None:
            self._resume_looks()
        self._begin_look(state.plan.cells)

    @property
    def is_finished(self) -> bool:
        return not self.cells

    @property
    def index_limit(self) -> int | None:
        """The index below which this step draws. It is None in the last step of a look."""
        return self._index_limits[0] if self._index_limits else None

    @property
    def judges_due(self) -> list[JudgeCell]:
        """The judges that must catch up after this step, and not wait for the end of the sweep.

        Those are the ones that a budget must leave money for, or that a look's scores rest on.
        """
        plan = self._state.plan
        if self.index_limit is not None:
            return [cell for cell in plan.priced_judge_cells if not cell.is_batched]
        if self._precision is None:
            return []
        measures = [cell.scenario.record.measure or "" for cell in self.cells]
        measuring = {measure.partition(JUDGE_SEPARATOR)[0] for measure in measures}
        measuring.add(READER)  # every score rests on its labels
        due = [cell for cell in plan.judge_cells if cell.judge.name in measuring]
        if plan.study.budget_usd is not None:
            due += [cell for cell in plan.priced_judge_cells if cell.judge.name not in measuring]
        return due

    def advance(self, short_cells: set[CellKey]) -> None:
        """Go on to the next step or the next look. The cells that fell short get no further look."""
        if self._index_limits:
            del self._index_limits[0]
        elif self._precision is None:
            self.cells = []
        elif not self._state.stop.requested:  # an interrupted look is left for the next sweep
            filled_cells = [
                cell
                for cell in self.cells
                if cell.key not in short_cells and cell.key in self._records
            ]
            self._begin_look(self._double_imprecise_cells(filled_cells))

    def _begin_look(self, cells: list[Cell]) -> None:
        self.cells = cells
        if cells and self._precision is not None:
            largest = max(self._records[cell.key].samples for cell in cells)
            amount = f"{largest:,} samples a role in {counted(len(cells), 'cell')}"
            self._state.emit(Notice(f"Drawing to at most {amount}"))
        self._index_limits = self._plan_steps()

    def _plan_steps(self) -> list[int]:
        """Return the index limits of the steps that come before this look's last. Most have none."""
        state = self._state
        plan = state.plan
        store = state.recorder.writer.store
        priced_cells = [
            cell for cell in self.cells if cell.key.model in plan.prices and not cell.is_batched
        ]
        judge_cells = [cell for cell in plan.priced_judge_cells if not cell.is_batched]
        is_quoted = bool(judge_cells) or any(cell.is_chained for cell in priced_cells)
        if plan.study.budget_usd is None or not priced_cells or not is_quoted:
            return []
        tasks = plan_minus_store(priced_cells, self._records, state.prompts, store.samples()).tasks
        forecasts = forecast_models(plan, tasks, ReplyHistory(store, priced_cells))
        if not any(forecast.worst_usd for forecast in forecasts):  # no sample is left to pay for
            return []
        if judge_cells:
            forecasts += forecast_judges(plan, judge_cells, state.view(), tasks)
        worst_usd = sum(forecast.worst_usd for forecast in forecasts)
        if worst_usd <= state.budget_usd - state.spend().charged:  # the budget cannot run out
            return []
        largest_target = max(self._records[cell.key].samples for cell in priced_cells)
        limits = []
        limit = _FIRST_STEP
        while limit < largest_target:
            limits.append(limit)
            limit *= 2
        return limits

    def _resume_looks(self) -> None:
        """Set each cell's target to the look that it was in, so that it stops where it would have."""
        state = self._state
        samples = state.recorder.writer.store.samples()
        batched_up_to: Counter[CellKey] = Counter()
        for prompt_key, index_ranges in held_in_batches(state.other_runs).items():
            key = CellKey(*prompt_key[:3])
            for indices in index_ranges:
                batched_up_to[key] = max(batched_up_to[key], indices[-1] + 1)

        for cell in state.plan.cells:
            wanted_prompts = [prompt for prompt in state.prompts[cell.key] if prompt.is_wanted]
            stored = samples.stored_indices(cell.key, wanted_prompts).values()
            stored_up_to = max((index_ranges[-1].stop for index_ranges in stored), default=0)
            look = FIRST_LOOK
            while look < max(stored_up_to, batched_up_to[cell.key]):
                look *= 2
            record = self._records[cell.key]
            record.samples = min(look, record.most_samples)

    def _double_imprecise_cells(self, cells: list[Cell]) -> list[Cell]:
        """Score the cells, double the target of those that need more samples, and return those."""
        records = [self._records[cell.key] for cell in cells]
        recorder = self._state.recorder
        with store_faults_as(SweepError):
            self._record_reasons_to_stop(records)
            self._keep_shared_actors_in_step(records)
            recorder.writer.save_catalog(recorder.catalog)
        for record in records:
            if record.stopped is None:
                record.samples = min(2 * record.samples, record.most_samples)
        return [cell for cell in cells if self._records[cell.key].stopped is None]

    def _record_reasons_to_stop(self, records: list[CellRecord]) -> None:
        """Set each record's `stopped` to why it needs no more samples, or to None if it does."""
        # Analysis is slow to import, and most sweeps have no `precision`.
        from pipeline.analysis.stopping import NEEDS_PROMPTS, reasons_to_stop

        assert self._precision is not None
        store = self._state.recorder.writer.store
        for record, reason in reasons_to_stop(store, records, self._precision):
            if reason is None and record.samples >= record.most_samples:
                reason = f"reached the most samples allowed ({record.most_samples:,})"
            record.stopped = reason
            # The user is told at once when it is more prompts that a cell needs, not more samples.
            if reason is not None and reason.startswith(NEEDS_PROMPTS):
                self._state.emit(Notice(f"{record.key}: {reason}"))

    def _keep_shared_actors_in_step(self, records: list[CellRecord]) -> None:
        """Keep a Mentalizer from outrunning the Actor that it shares with another cell.

        More Mentalizer samples than Actor samples would gain nothing. So the source cell goes on
        too if it can, or else the cell that shares its Actor stops. This sets `stopped` in place.
        """
        keys_in_look = {record.key for record in records}
        for record in records:
            if record.actor_from is None or record.stopped is not None:
                continue
            source = self._records.get(record.actor_from)
            if source and source.samples > record.samples:
                continue
            if source and source.key in keys_in_look and source.samples < source.most_samples:
                source.stopped = None
            else:
                record.stopped = (
                    f"it has as many samples as its Actor; sweep it with {record.actor_from}"
                )
