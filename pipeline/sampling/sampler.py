"""Drawing what some cells lack, round after round. Ray starts only if there is work."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import datetime
from itertools import count, takewhile

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Listener, Notice, Problem, RoundBegan, RoundSaved, Stop
from pipeline.sampling.batch.desk import Desk, Until
from pipeline.sampling.children import release_children
from pipeline.sampling.cluster import Cluster, connect
from pipeline.sampling.copied_choices import set_copies_aside
from pipeline.sampling.estimate import estimates
from pipeline.sampling.fairness import Fairness
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.local.number_type import with_stored_dtype
from pipeline.sampling.measures import Measures
from pipeline.sampling.pool import Pool, Round
from pipeline.sampling.queue import Task, WorkQueue, add_missing_lines, plan_minus_store
from pipeline.sampling.recorder import Recorder
from pipeline.study.plan import Cell, Plan
from pipeline.text import counted, spend_text, usd
from storage.layout import ASIDE, CellKey
from storage.runs import held_in_batches, last_sweep, open_batches
from storage.schema import Prompts
from storage.spend import Spend, total_spend

_FIRST_LEVEL = 16


class Sampler(ExitStack):
    def __init__(
        self,
        plan: Plan,
        recorder: Recorder,
        prompts: Prompts,
        endpoints: Mapping[str, Endpoint],
        emit: Listener,
        stop: Stop,
        save_records: Callable[[], None] | None = None,
    ) -> None:
        """`save_records` is called once, when nothing is left that could refuse the study."""
        super().__init__()
        self._plan, self._recorder, self.prompts = plan, recorder, prompts
        self._save_records = save_records
        self._endpoints, self._emit, self._stop = endpoints, emit, stop
        self._writer = recorder.writer
        self._earlier = self._writer.store.runs()
        self._cluster: Cluster | None = None
        self._desk: Desk | None = None
        self._stopped: set[object] = set()  # for the rest of the sweep; see `_part_of`
        self.unscored: set[CellKey] = set()  # cells that lack their exact scores
        self._open_pools = ExitStack()  # closed once a round's samples are safe, as that is slow

    def draw(self, keys: set[CellKey], wait: bool = True) -> set[CellKey]:
        """Fill these cells to the `samples` of their records, and give those that fell short."""
        cells = [cell for cell in self._plan.cells if cell.key in keys]
        run = self._recorder.run
        for level in self._levels(cells):
            drawn = -1
            # A prompt that is made from a reply is drawn in the round after it.
            while drawn < (drawn := run.drawn + run.collected):
                short = self._draw_once(cells, wait, level)
                if not any(cell.key in short and cell.is_chained for cell in cells):
                    break
        if short and not (self._stop.requested or self._has_open_batches()):
            self._explain_budget([cell for cell in cells if cell.key in short])
        return short

    def _levels(self, cells: list[Cell]) -> list[int | None]:
        """A budget that may run out must not all go on parents, so then they are drawn in steps."""
        budget, prices = self._plan.study.budget_usd, self._plan.prices
        priced = [cell for cell in cells if cell.key.model in prices and not cell.is_batched]
        if budget is None or not any(cell.is_chained for cell in priced):
            return [None]
        tasks = plan_minus_store(
            priced, self._recorder.records, self.prompts, self._writer.store.samples()
        ).tasks
        worst = sum(
            own.worst for own in estimates(self._plan, tasks, Measures(self._writer.store, priced))
        )
        most = max(self._recorder.records[cell.key].samples for cell in priced)
        steps = takewhile(lambda level: level < most, (_FIRST_LEVEL << n for n in count()))
        return [*(steps if worst > budget - self._spend().charged else ()), None]

    def _draw_once(self, cells: list[Cell], wait: bool, level: int | None) -> set[CellKey]:
        batched = [cell for cell in cells if cell.is_batched]
        live = {cell.key for cell in cells if not cell.is_batched}
        if not batched and not self._has_open_batches():
            return self._draw_live(live, level)
        if live:  # the batches run meanwhile, and must leave the others their part of the budget
            priced = {c.key.model: c.is_batched for c in cells if c.key.model in self._plan.prices}
            self._work_batches(batched, Until.SUBMITTED, sum(priced.values()) / max(1, len(priced)))
            short = self._draw_live(live, level)
            if level is not None:
                return short
        had_batches = self._has_open_batches()
        self._work_batches(batched, Until.COLLECTED if wait else Until.ACCEPTED)
        if live and had_batches:  # they may have given back money, or samples of these cells
            self._draw_live(live, level)
        tasks = self._queue_of([cell for cell in cells if cell.key in self._recorder.records]).tasks
        return {task.cell.key for task in tasks if task.missing or task.elsewhere}

    def set_copies_aside(self) -> int:
        """Move out the choices that a server was found to have copied, and return how many."""
        with store_faults_as(SweepError):
            count = set_copies_aside(self._writer, self._recorder.catalog.cells)
        if count:
            moved = f"Moved {counted(count, 'copied choice')} to {ASIDE}/"
            self._emit(Notice(f"{moved}. Each is drawn again in a call of its own."))
        return count

    def cancel_batches(self) -> bool:
        """Of the plan's models. True if none is left."""
        self._work_batches([], Until.CANCELLED)
        return not self._has_open_batches()

    def _has_open_batches(self) -> bool:
        return any(batch.model in self._endpoints for _, batch in open_batches(self._earlier))

    def _reread_runs(self) -> None:
        """Batches' records change as the sweep goes on."""
        runs = self._writer.store.runs()
        self._earlier = [run for run in runs if run.id != self._recorder.run.id]

    def _queue_of(self, cells: list[Cell], below: int | None = None) -> WorkQueue:
        recorder, store = self._recorder, self._writer.store
        self._reread_runs()
        held = held_in_batches(self._earlier)
        queue = plan_minus_store(
            cells, recorder.records, self.prompts, store.samples(), recorder.run.turns, held, below
        )
        release_children(queue, store, recorder.catalog, self.prompts)
        add_missing_lines(queue, cells, recorder.records, self.prompts, store.files)
        return queue

    def _work_batches(self, cells: list[Cell], until: Until, share: float = 1.0) -> None:
        if self._stop.requested:
            return
        self._open_pools.close()
        with store_faults_as(SweepError):
            self._save_plan()
            missing: Counter[str] = Counter()
            for task in self._queue_of(cells).tasks:
                missing[task.cell.key.model] += task.missing
            for _, batch in open_batches(self._earlier):
                missing[batch.model] += batch.lines * (batch.model in self._endpoints)
            if missing.total():
                arguments = (self._recorder, self.prompts, self._endpoints, self._emit, self._stop)
                self._desk = self._desk or Desk(self._plan.study, *arguments)
                self._emit(RoundBegan(+missing))
                self._desk.work(lambda: self._queue_of(cells), until, share)
                self._reread_runs()
                if self._stop.at_once:
                    self.end("interrupted")
                self._emit(RoundSaved())
            if not self._stop.at_once:
                self._writer.fold()

    def _explain_budget(self, cells: list[Cell]) -> None:
        if (budget := self._plan.study.budget_usd) is None:
            return
        spend, prices = self._spend(), self._plan.prices
        tasks = [
            task
            for task in self._queue_of(cells).tasks
            if task.missing and task.cell.key.model in prices
        ]
        # At the live price for all, which a batch's check needs too.
        worsts = (
            worst_usd(prices[task.cell.key.model], *worst_tokens(task.query)) for task in tasks
        )
        if (dearest := max(worsts, default=0)) <= budget - spend.charged or not dearest:
            return
        found = estimates(self._plan, tasks, Measures(self._writer.store, cells))
        needed = spend.charged + dearest + sum(own.expected * own.rate for own in found)
        reason = (
            f"The budget of {usd(budget)} cannot cover the worst case of another call. Raise "
            f"`budget_usd` or --budget to about {usd(needed)} to finish, or lower `max_tokens`."
        )
        if spend.unconfirmed:
            reason += " To replace what is unconfirmed by your bill, use `mindread settle`."
        self._emit(Problem(self._recorder.add_reason(reason)))

    def _draw_live(self, keys: set[CellKey], level: int | None) -> set[CellKey]:
        recorder, study = self._recorder, self._plan.study
        self._open_pools.close()
        if self._stop.requested:
            return keys
        keys = keys & recorder.records.keys()
        cells = [c for c in self._plan.cells if c.key in keys]
        queue = self._queue_of(cells, level)
        for task in queue.tasks:
            task.stopped = _part_of(task) in self._stopped
        budget = math.inf if study.budget_usd is None else study.budget_usd
        before = total_spend(self._earlier, recorder.catalog)
        left = budget - before.charged
        ledger = Ledger(queue, recorder.run.spend, study.prices(), left)
        wanting = [
            task
            for task in queue.tasks
            if not task.stopped
            and ((task.waiting and not ledger.exhausted_for(task)) or recorder.exact.lacks(task))
        ]
        if wanting:
            lines = sum(task.missing for task in queue.tasks if task.other)
            missing = sum(task.waiting for task in queue.tasks) - lines
            self._emit(
                Notice(f"Drawing {_amounts(missing, lines)} in {counted(len(cells), 'cell')}")
            )
            fairness = Fairness(queue, recorder.run, self._earlier)
            round = Round(
                queue,
                ledger,
                fairness,
                recorder,
                self._connected(),
                self._emit,
                before.charged - before.in_batches,
            )
            pools = self._pools(round, wanting)
        with store_faults_as(SweepError):
            self._save_plan()
            if wanting:
                self._coordinate(round, pools)
                self._skip(round)
            if not self._stop.at_once:
                self._writer.fold()
        self._stopped |= {
            _part_of(task) for task in queue.tasks if task.stopped and not task.prompt.parent
        }
        if wanting and not self._stop.at_once and self.set_copies_aside():
            return self._draw_live(keys, level)
        tasks = [task for task in queue.tasks if task.cell.key in recorder.records]
        self.unscored -= keys
        self.unscored |= {task.cell.key for task in tasks if recorder.exact.lacks(task)}
        return {task.cell.key for task in tasks if task.missing}

    def end(self, state: str) -> None:
        """Record how the sweep ended, once, and give up the store."""
        run = self._recorder.run
        if run.state != "running":
            return
        run.state, run.updated_at = state, time.time()
        with store_faults_as(SweepError):
            if self._cluster or self._desk or run.reasons or self._last_was_short():
                self._recorder.save_run()
            self._writer.close()
        self._emit(
            Notice(f"Drew {_amounts(run.drawn + run.collected, self._recorder.lines_drawn)}.")
        )
        if set_aside := self._writer.set_aside:
            self._emit(
                Notice(
                    f"{set_aside:,} replies were moved to {ASIDE}/ and do not count: an interruption "
                    "had kept them, and lost slower ones."
                )
            )
        if state == "interrupted" and self._has_open_batches():
            self._emit(Notice("Batches go on at the provider. `mindread cancel` stops them."))
        if (spend := self._spend()).charged:
            self._emit(Notice(f"Spend in this store: {spend_text(spend)}."))

    def _last_was_short(self) -> bool:
        """Then this one's record must replace what that says, even if there was nothing to draw."""
        last = last_sweep(self._earlier)
        return last is not None and last.state != "finished"

    def _spend(self) -> Spend:
        return total_spend([*self._earlier, self._recorder.run], self._recorder.catalog)

    def _save_plan(self) -> None:
        if self._save_records:
            self._save_records()
            self._save_records = None
        else:
            self._writer.save_catalog(self._recorder.catalog)

    def _skip(self, round: Round) -> None:
        sampled = {
            task.cell.key
            for task in round.queue.tasks
            if task.missing < task.planned and not task.other
        }
        for cell, reason in round.not_applied.items():
            if cell not in sampled:
                self._recorder.skip(cell, reason)
                self._emit(Notice(f"Skipped {cell}: {reason}"))

    def _connected(self) -> Cluster:
        if self._cluster is None:
            self._cluster = self.enter_context(connect())
            self.enter_context(self._open_pools)
        return self._cluster

    def _pools(self, round: Round, wanting: list[Task]) -> list[Pool]:
        # Imported once Ray's environment is set.
        from pipeline.sampling.hosted.pool import HostedPool
        from pipeline.sampling.local.pool import LocalPool

        names = {task.cell.key.model for task in wanting}
        today = datetime.fromisoformat(self._recorder.catalog.created)
        local: list[LocalPool] = []
        for model in self._plan.local_models:
            if model.name in names:
                model = with_stored_dtype(model, self._writer.store)
                local.append(LocalPool(round, model, self._plan.source.folder, today, local))
        return [HostedPool(round, self._endpoints, time.monotonic()), *local]

    def _coordinate(self, round: Round, pools: list[Pool]) -> None:
        from pipeline.sampling.coordinator import Coordinator

        for pool in pools:
            self._open_pools.callback(pool.close)
        self._writer.prepare()
        self._recorder.begin_round(round.queue.tasks)
        missing: Counter[str] = Counter()
        for task in round.queue.tasks:
            missing[task.cell.key.model] += task.waiting
        self._emit(RoundBegan(+missing))
        Coordinator(round, pools, self._stop).run()
        if self._stop.at_once:
            self.end("interrupted")
        self._emit(RoundSaved())


def _part_of(task: Task) -> object:
    """One question's samples, or its lines."""
    return task.cell.key, task.prompt.question, task.other is None


def _amounts(samples: int, lines: int) -> str:
    return f"{samples:,} samples" + (f" and {lines:,} scored lines" if lines else "")
