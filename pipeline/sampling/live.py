"""The live executor, which draws a queue of work on Ray workers: API calls and local engines.

Ray starts only when there is work for it, and then stays up for the sweep's later rounds.

"Live" is as against a provider's batch API. A round draws one queue, whose tasks are each the work
that one prompt lacks. A cell is one model, scenario and variant. A prompt group is a cell's
prompts, for all roles, that ask one question (item) in one phrasing (wording).
"""

import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime

from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Notice, RoundBegan
from pipeline.sampling.cluster import Cluster, connect
from pipeline.sampling.live_round import LiveRound, WorkerPool
from pipeline.sampling.local.stored_dtype import with_stored_dtype
from pipeline.sampling.queue import Task, TaskKind, WorkQueue
from pipeline.sampling.state import SweepState, describe_amounts
from pipeline.text import counted
from storage.layout import CellKey
from storage.prompts import PromptGroupKey

# The tasks of one kind for one prompt group (the prompts of an item and wording) in one cell.
_TaskGroup = tuple[CellKey, PromptGroupKey, TaskKind]


class LiveExecutor(ExitStack):
    """Runs a sweep's live rounds. Leaving its `with` block stops the workers, and then Ray."""

    def __init__(self, state: SweepState) -> None:
        super().__init__()
        self._state = state
        self._cluster: Cluster | None = None
        # Pools are slow to close, so they stay open until their round's samples are saved.
        self._open_pools = ExitStack()
        self._stopped_groups: set[_TaskGroup] = set()  # given up for the rest of the sweep

    def run(self, queue: WorkQueue) -> None:
        """Draw the queue until it is done, or the budget, a failure or the user stops it."""
        state = self._state
        if state.stop.requested:
            return
        for task in queue.tasks:
            # Each round has new tasks, so what earlier rounds gave up is remembered by group.
            task.stopped = _group_of(task) in self._stopped_groups
        live_round = LiveRound(state, queue)
        models_with_work = {
            task.cell.key.model
            for task in queue.tasks
            if task.can_be_leased and not live_round.ledger.is_exhausted_for(task)
        }
        pools = []
        if models_with_work:
            self._announce(queue)
            # Making the pools can still refuse the study, so it comes before the plan is saved.
            pools = self._make_pools(live_round, models_with_work)
            state.has_worked = True
        with store_faults_as(SweepError):
            state.save_plan()
            if models_with_work:
                self._draw(live_round, pools)
                self._skip_cells_not_applied(live_round)
            state.compact_journal()
        for task in queue.tasks:
            if task.stopped and _stops_its_group(task):
                self._stopped_groups.add(_group_of(task))

    def stop_workers(self) -> None:
        """Stop the workers of the last round, if there are any."""
        self._open_pools.close()

    def _announce(self, queue: WorkQueue) -> None:
        waiting: Counter[TaskKind] = Counter()
        for task in queue.tasks:
            waiting[task.kind] += task.waiting
        if waiting[TaskKind.JUDGE]:
            self._state.emit(Notice(f"Asking judges {counted(waiting[TaskKind.JUDGE], 'prompt')}"))
            return
        if any(task.point for task in queue.tasks):
            points = counted(waiting[TaskKind.SCORE_OPTIONS], "point")
            self._state.emit(Notice(f"Scoring {points} along replies, for their trajectories"))
            return
        amounts = describe_amounts(waiting[TaskKind.SAMPLE], waiting[TaskKind.SCORE_COMPLETIONS])
        cells = {task.cell.key for task in queue.tasks}
        self._state.emit(Notice(f"Drawing {amounts} in {counted(len(cells), 'cell')}"))

    def _make_pools(self, live_round: LiveRound, models: set[str]) -> list[WorkerPool]:
        """Return a pool for all the hosted models, and one for each local model among `models`."""
        if self._cluster is None:
            self._cluster = self.enter_context(connect())
            self.enter_context(self._open_pools)
        # These import Ray, which must wait until `connect` has set its environment.
        from pipeline.sampling.hosted.pool import HostedPool
        from pipeline.sampling.local.pool import LocalPool

        recorder = self._state.recorder
        store_created_at = datetime.fromisoformat(recorder.catalog.created)
        local_pools: list[LocalPool] = []  # every pool shares this list, and so sees later ones
        for model in self._state.plan.local_models:
            if model.name in models:
                model = with_stored_dtype(model, recorder.writer.store)
                pool = LocalPool(
                    live_round, self._cluster, model, today=store_created_at, peers=local_pools
                )
                local_pools.append(pool)
        return [HostedPool(live_round, self._cluster, time.monotonic()), *local_pools]

    def _draw(self, live_round: LiveRound, pools: list[WorkerPool]) -> None:
        """Run the pools until nothing more can be drawn, and save what they drew."""
        # This imports Ray too.
        from pipeline.sampling.coordinator import Coordinator

        state = self._state
        for pool in pools:
            self._open_pools.callback(pool.close)
        state.recorder.writer.prepare()
        state.recorder.begin_round(live_round.queue.tasks)
        waiting_by_model: Counter[str] = Counter()
        for task in live_round.queue.tasks:
            if (task.kind.is_drawn or task.point) and task.waiting:
                waiting_by_model[task.cell.key.model] += task.waiting
        state.emit(RoundBegan(waiting_by_model))
        Coordinator(live_round, pools).run()
        state.announce_round_saved()

    def _skip_cells_not_applied(self, live_round: LiveRound) -> None:
        """Skip each cell whose system prompt or pre-fill never reached its model.

        That removes it from the store's catalog. A cell that has samples is kept.
        """
        sampled_cells = {
            task.cell.key for task in live_round.queue.tasks if task.has_replies or task.point
        }
        for cell, reason in live_round.variants_not_applied.items():
            if cell not in sampled_cells:
                self._state.recorder.skip_cell(cell, reason)
                self._state.emit(Notice(f"Skipped {cell}: {reason}"))


def _group_of(task: Task) -> _TaskGroup:
    """Return the group that a task is given up with. Exact scores go with their prompts' samples."""
    kind = TaskKind.SAMPLE if task.kind is TaskKind.SCORE_OPTIONS else task.kind
    return task.cell.key, task.prompt.group_key, kind


def _stops_its_group(task: Task) -> bool:
    """Return whether a task that was stopped keeps its group out of the sweep's later rounds."""
    if task.kind is TaskKind.SCORE_OPTIONS:
        return False  # they cost nothing, and the failure may pass, so each round tries again
    # A prompt that quotes a reply may have failed for that one reply alone. A judge that is stopped
    # as a whole also has a stopped task with no request.
    return task.prompt.parent_role is None and task.request_key is None
