"""Drawing what some cells lack, round after round. Ray starts only if there is work."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Listener, Notice, Problem, RoundBegan, RoundSaved, Stop
from pipeline.sampling.cluster import Cluster, connect
from pipeline.sampling.fairness import Fairness
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.local.number_type import with_stored_dtype
from pipeline.sampling.pool import Pool, Round
from pipeline.sampling.queue import Task, add_missing_lines, plan_minus_store
from pipeline.sampling.recorder import Recorder
from pipeline.study.plan import Plan
from pipeline.text import spend_text, usd
from storage.layout import ASIDE, FORMAT_VERSION, CellKey
from storage.schema import Prompts
from storage.spend import Spend, total_spend


class Sampler(ExitStack):
    def __init__(
        self,
        plan: Plan,
        recorder: Recorder,
        prompts: Prompts,
        endpoints: Mapping[str, Endpoint],
        emit: Listener,
        stop: Stop,
    ) -> None:
        super().__init__()
        self._plan, self._recorder, self.prompts = plan, recorder, prompts
        self._prompts_saved = False
        self._endpoints, self._emit, self._stop = endpoints, emit, stop
        self._writer = recorder.writer
        self._earlier = self._writer.store.runs()
        self._cluster: Cluster | None = None
        self._stopped: set[CellKey] = set()
        self.unscored: set[CellKey] = set()  # cells that lack their exact scores
        self._open_pools = ExitStack()  # closed once a round's samples are safe, as that is slow

    def draw(self, keys: set[CellKey]) -> set[CellKey]:
        """Fill these cells to the `samples` of their records, and give those that fell short."""
        recorder, study = self._recorder, self._plan.study
        self._open_pools.close()
        cells = [c for c in self._plan.cells if c.key in keys and c.key not in self._stopped]
        queue = plan_minus_store(
            cells, recorder.records, self.prompts, self._writer.store.samples(), recorder.run.turns
        )
        add_missing_lines(queue, cells, recorder.records, self.prompts, self._writer.store.files)
        budget = math.inf if study.budget_usd is None else study.budget_usd
        left = budget - total_spend(self._earlier, recorder.catalog).charged
        ledger = Ledger(queue, recorder.run.spend, study.prices(), left)
        wanting = [
            task
            for task in queue.tasks
            if (task.missing and not ledger.exhausted_for(task)) or recorder.exact.lacks(task)
        ]
        if wanting:
            lines = sum(task.missing for task in queue.tasks if task.other)
            missing = sum(task.missing for task in queue.tasks) - lines
            self._emit(Notice(f"Drawing {_amounts(missing, lines)} in {len(cells):,} cells"))
            fairness = Fairness(queue, recorder.run, self._earlier)
            round = Round(queue, ledger, fairness, recorder, self._connected(), self._emit)
            pools = self._pools(round, wanting)
        with store_faults_as(SweepError):
            self._save_plan()
            if wanting:
                self._coordinate(round, pools)
                self._skip(round)
            if not self._stop.at_once:
                self._writer.fold()
        if any(task.is_live and ledger.exhausted_for(task) for task in queue.tasks):
            self._emit(
                Problem(
                    f"The budget of {usd(budget)} cannot cover the worst case of another call. "
                    "Raise `budget_usd` or --budget, or lower `max_tokens`."
                    + " To replace what is unconfirmed by your bill, use `mindread settle`."
                    * bool(self._spend().unconfirmed)
                )
            )
        self._stopped |= {task.cell.key for task in queue.tasks if task.stopped}
        tasks = [task for task in queue.tasks if task.cell.key in recorder.records]
        self.unscored -= keys
        self.unscored |= {task.cell.key for task in tasks if recorder.exact.lacks(task)}
        return {task.cell.key for task in tasks if task.missing} | (keys - {c.key for c in cells})

    def end(self, state: str) -> None:
        """Record how the sweep ended, once, and give up the store."""
        run = self._recorder.run
        if run.state != "running":
            return
        run.state, run.updated_at = state, time.time()
        with store_faults_as(SweepError):
            if self._cluster is not None:
                self._writer.save_run(run)
            self._writer.close()
        self._emit(Notice(f"Drew {_amounts(run.drawn, self._recorder.lines_drawn)}."))
        if set_aside := self._writer.set_aside:
            self._emit(
                Notice(
                    f"{set_aside:,} replies were moved to {ASIDE}/ and do not count: an interruption "
                    "had kept them, and lost slower ones."
                )
            )
        if (spend := self._spend()).charged:
            self._emit(Notice(f"Spend in this store: {spend_text(spend)}."))

    def _spend(self) -> Spend:
        return total_spend([*self._earlier, self._recorder.run], self._recorder.catalog)

    def _save_plan(self) -> None:
        if self._writer.store.format() < FORMAT_VERSION:
            self._emit(Notice(f"Upgrading the store to format {FORMAT_VERSION}"))
            self._writer.upgrade()
        if not self._prompts_saved:  # first, so that every cell in the catalog has its prompts
            self._writer.save_prompts(self.prompts)
            self._prompts_saved = True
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
            missing[task.cell.key.model] += task.missing
        self._emit(RoundBegan(+missing))
        Coordinator(round, pools, self._stop).run()
        if self._stop.at_once:
            self.end("interrupted")
        self._emit(RoundSaved())


def _amounts(samples: int, lines: int) -> str:
    return f"{samples:,} samples" + (f" and {lines:,} scored lines" if lines else "")
