"""A sweep's main loop: find what the store lacks, draw it, and decide whether to go round again.

Two executors do the drawing. The live one runs API calls and local engines on Ray workers. The
batch one uses providers' batch APIs, from this process alone.

One pass of the loop is a "round". The `Schedule` says which cells it draws, and may limit it to the
samples below some index. A "chained" cell has prompts that quote its other role's replies.

Judges, the models that answer a listed question about each reply, get rounds of their own. Those
come last, so that a local judge is loaded once, unless the budget or the precision depends on them.
So do trajectories, the options' probabilities at points along each reply, just before the judges.

A cell is one model, scenario and variant. A task is the work that one prompt lacks. A batch is
"open" from its submission until its results are collected.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Notice
from pipeline.sampling.batch.scheduler import BatchExecutor, Until
from pipeline.sampling.copied_choices import set_copies_aside
from pipeline.sampling.cost_forecast import forecast_models, total_usd
from pipeline.sampling.judge_forecast import forecast_judges
from pipeline.sampling.live import LiveExecutor
from pipeline.sampling.queue import Task, TaskKind, WorkQueue
from pipeline.sampling.reply_history import ReplyHistory
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.state import SweepState
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.judge_cell import JudgeCell
from pipeline.text import counted, usd
from storage.layout import ASIDE, CellKey


@dataclass
class _RoundResult:
    """What a round left undone."""

    unfinished_tasks: list[Task]
    # Whether it drew replies that unfinished prompts may quote, or made room for more of the judges'
    # calls, so that it is worth repeating.
    has_new_parents: bool

    @property
    def short_cells(self) -> set[CellKey]:
        """The cells that lack draws. Lacking only its options' probabilities does not count."""
        return {task.cell.key for task in self.unfinished_tasks if task.kind.is_drawn}


class Sampler(ExitStack):
    """Draws a plan into its store. Leaving its `with` block stops the workers, and Ray."""

    def __init__(self, state: SweepState, wait_for_batches: bool = True) -> None:
        """Without `wait_for_batches`, batches are left open once their provider accepts them."""
        super().__init__()
        self._state = state
        self._wait_for_batches = wait_for_batches
        self._live = self.enter_context(LiveExecutor(state))
        self._batches = BatchExecutor(state)
        self._has_explained_budget = False

    def run(self) -> bool:
        """Draw round after round, and return whether the store then has all that is planned."""
        self._set_copies_aside()  # in case the last sweep was killed before it could
        schedule = Schedule(self._state)
        incomplete_cells: set[CellKey] = set()
        while not schedule.is_finished and not self._state.stop.requested:
            result = self._run_round(schedule.cells, schedule.index_limit)
            # The round is repeated for the prompts that quote its replies, or their labels.
            if self._read_awaited_parents(result, schedule.index_limit) or result.has_new_parents:
                continue
            # Each cell is judged by the last round that drew it.
            incomplete_cells -= {cell.key for cell in schedule.cells}
            incomplete_cells |= {task.cell.key for task in result.unfinished_tasks}
            if schedule.index_limit is None:  # the round aimed at the cells' whole targets
                self._explain_budget_shortfall(result.short_cells)
            self._judge(schedule.judges_due, schedule.index_limit)
            schedule.advance(result.short_cells)
        if not schedule.is_finished:
            return False
        has_all_points = self._score_trajectories()
        unjudged = self._judge(self._state.plan.judge_cells)
        self._explain_budget_shortfall(unjudged)
        if self._state.save_study is not None and not self._state.stop.requested:
            with store_faults_as(
                SweepError
            ):  # a study that has no work may still change the tables
                self._state.save_plan()
        return not incomplete_cells and has_all_points and not unjudged

    def _score_trajectories(self) -> bool:
        """Score the points that the stored replies lack, and return whether they then have all."""
        state = self._state
        if not state.plan.trajectory_cells:
            return True
        while not state.stop.requested:
            work, missing = state.find_missing_points()
            if not missing:
                return True
            scored_before = state.recorder.points_scored
            self._live.stop_workers()  # those of the last round
            self._live.run(work)
            scored = state.recorder.points_scored - scored_before
            if not scored or len(work.tasks) == missing:  # another round could do no more
                return scored == missing
        return False

    def _read_awaited_parents(self, result: _RoundResult, index_limit: int | None) -> bool:
        """Run the study's `reader` if a prompt may wait for its label. Return whether it gave any."""
        readers = [cell for cell in self._state.plan.judge_cells if cell.judge.is_reader]
        if not any(task.awaited and task.prompt.shows_a_label for task in result.unfinished_tasks):
            return False
        replies_before = self._count_replies()
        self._judge(readers, index_limit)
        return self._count_replies() > replies_before

    def _judge(self, cells: Sequence[JudgeCell], index_limit: int | None = None) -> set[CellKey]:
        """Have these judges' cells judge all the stored replies. Return those that fall short.

        The study's `reader` goes first, since the others may be shown its labels.
        """
        all_short: set[CellKey] = set()
        for is_reader in (True, False):
            stage = [cell for cell in cells if cell.judge.is_reader == is_reader]
            short_cells = {cell.key for cell in stage}
            while short_cells and not self._state.stop.requested:
                result = self._run_round(stage, index_limit)
                short_cells = result.short_cells
                if not result.has_new_parents:
                    break
            all_short |= short_cells
        return all_short

    def _run_round(self, cells: Sequence[Cell], index_limit: int | None) -> _RoundResult:
        """Submit batches, draw the live work while they run, and then collect them."""
        state = self._state
        live_cells = [cell for cell in cells if not cell.is_batched]
        batched_cells = [cell for cell in cells if cell.is_batched]
        uses_batches = bool(batched_cells) or state.has_open_batches()
        replies_before = self._count_replies()

        self._live.stop_workers()  # those of the last round
        if live_cells:
            if uses_batches:
                self._batches.run(batched_cells, Until.SUBMITTED, self._batch_budget_share(cells))
            work = self._draw_live(live_cells, index_limit)
            # Batches may take a day, so they are not awaited while an `index_limit` leaves more live
            # work to come.
            if not uses_batches or index_limit is not None:
                return self._result_of(work, replies_before)

        self._live.stop_workers()
        until = Until.COLLECTED if self._wait_for_batches else Until.ACCEPTED
        has_closed_a_batch = self._batches.run(batched_cells, until)
        if has_closed_a_batch and live_cells:
            # It has given back the money that it had reserved, and any samples that it lost.
            self._draw_live(live_cells, index_limit)
        return self._result_of(state.find_missing_work(cells), replies_before)

    def _draw_live(self, cells: list[Cell], index_limit: int | None) -> WorkQueue:
        """Draw what these cells lack on the workers, and return the queue with what is left.

        If a server turns out to have copied its choices, the copies are drawn again.
        """
        while True:
            work = self._state.find_missing_work(cells, index_limit)
            self._live.run(work)
            # hosted/health.py has the flag set when it finds a server that copies.
            if not (self._state.recorder.has_new_copied_choices and self._set_copies_aside()):
                return work
            self._live.stop_workers()

    def _result_of(self, work: WorkQueue, replies_before: int) -> _RoundResult:
        """Return what is left of a round's work, and whether another round could do more of it."""
        records = self._state.recorder.records  # a cell that the round skipped has none
        unfinished = [
            task
            for task in work.tasks
            if (task.missing or task.in_batches)
            and (task.cell.key in records or task.kind is TaskKind.JUDGE)
        ]
        # A prompt that quotes a reply can only be drawn in the round after that reply.
        has_new_replies = self._count_replies() > replies_before
        has_new_parents = has_new_replies and any(
            task.cell.is_chained or task.awaited for task in unfinished
        )
        return _RoundResult(unfinished, has_new_parents)

    def _count_replies(self) -> int:
        run = self._state.recorder.run
        return run.drawn + run.collected + run.judged  # from live calls, batches and judges

    def _batch_budget_share(self, cells: Sequence[Cell]) -> float:
        """Return the share of the priced models that go in batches.

        Batches reserve no more than this share of the budget before the live models have had theirs.
        """
        priced_cells = [cell for cell in cells if cell.key.model in self._state.plan.prices]
        priced_models = {cell.key.model for cell in priced_cells}
        batched_models = {cell.key.model for cell in priced_cells if cell.is_batched}
        return len(batched_models) / max(1, len(priced_models))

    def _set_copies_aside(self) -> bool:
        """Move copied replies out of the samples, and return whether there were any.

        Some servers answer a request for n replies ("choices") with n copies of one.
        """
        state = self._state
        if state.stop.at_once:
            return False
        with store_faults_as(SweepError):
            count = set_copies_aside(state.recorder.writer, state.recorder.catalog.cells)
        state.recorder.has_new_copied_choices = False
        if count:
            moved = f"Moved {counted(count, 'copied choice')} to {ASIDE}/"
            state.emit(Notice(f"{moved}. Each is drawn again in a call of its own."))
        return count > 0

    def _explain_budget_shortfall(self, short_cells: set[CellKey]) -> None:
        """If it is the budget that left these cells short, say what budget would finish them."""
        state = self._state
        plan = state.plan
        budget = plan.study.budget_usd
        if budget is None or not short_cells or state.stop.requested or state.has_open_batches():
            return
        if self._has_explained_budget and short_cells.isdisjoint(state.recorder.records):
            return  # what the samples were said to need included their judges
        spend = state.spend()
        cells = [cell for cell in (*plan.cells, *plan.judge_cells) if cell.key in short_cells]
        tasks = state.find_missing_work(cells).tasks
        paid_tasks = [
            task
            for task in tasks
            if task.missing and task.kind.yields_replies and task.cell.key.model in plan.prices
        ]
        # This is at the live price even for a batched model, since one live call must check its
        # request before any batch is sent.
        dearest_call = 0.0
        for task in paid_tasks:
            worst = worst_usd(plan.prices[task.cell.key.model], *worst_tokens(task.query))
            dearest_call = max(dearest_call, worst)
        if not dearest_call or dearest_call <= budget - spend.charged:
            return

        sample_tasks = [task for task in paid_tasks if task.kind is TaskKind.SAMPLE]
        history = ReplyHistory(state.recorder.writer.store, cells)
        forecasts = forecast_models(plan, sample_tasks, history)
        if plan.priced_judge_cells:
            forecasts += forecast_judges(plan, plan.priced_judge_cells, state.view(), tasks)
        expected, _ = total_usd(forecasts)
        self._has_explained_budget = True
        needed = spend.charged + dearest_call + expected
        reason = (
            f"The budget of {usd(budget)} cannot cover the worst case of another call. Raise "
            f"`budget_usd` or --budget to about {usd(needed)} to finish, or lower `max_tokens`."
        )
        if spend.unconfirmed:
            reason += " To replace what is unconfirmed by your bill, use `mindread settle`."
        state.report_stop(reason)
