"""The batch executor and its loop: collect the batches that are over, submit more, and wait.

A batch holds its samples for longer than this process may live. So the work to submit is always the
plan, less the store, less what the store's open batches hold.

A batch is "open" until its results are collected, and each of its lines asks for one sample. A cell
is one model, scenario and variant. When a batch expires, the replies after its first unrun line are
"censored": set aside and drawn again, since they may be biased towards short ones.
"""

import time
from collections import Counter
from contextlib import suppress
from enum import Enum, auto

from pipeline.backends.failure import Failure, FailureKind
from pipeline.errors import SweepError, store_faults_as
from pipeline.events import Progress, RoundBegan
from pipeline.sampling.batch.endpoint import BatchEndpoint, StepAbandoned
from pipeline.sampling.batch.poller import BatchPoller, ClosedBatch
from pipeline.sampling.batch.quota import BatchQuota, parse_token_limit
from pipeline.sampling.batch.submitter import BatchSubmitter
from pipeline.sampling.queue import TaskKind, WorkQueue
from pipeline.sampling.state import SweepState
from pipeline.study.plan.cell import Cell
from storage.runs import Batch, RunRecord, open_batches, total_spend

_MOST_FRUITLESS_TRIES = 3  # a batch is fruitless if it keeps no reply, or fewer than it censors
_FIRST_PAUSE_S = 0.25  # it doubles up to `batch_poll_s`
_LONGEST_ACCEPTANCE_S = 600.0  # the longest wait for `Until.ACCEPTED`
_HEARTBEAT_S = 10.0
_PROGRESS_EVERY_S = 0.1


class Until(Enum):
    """How far to take the batches before returning."""

    SUBMITTED = auto()
    # Until the provider has validated them. Otherwise a refusal would go unseen until the next sweep.
    ACCEPTED = auto()
    COLLECTED = auto()
    CANCELLED = auto()  # and collected, as far as they had come


class BatchExecutor:
    """Draws cells through batch APIs, and collects any open batches of the plan's models."""

    def __init__(self, state: SweepState) -> None:
        self._state = state
        self._scheduler: _BatchScheduler | None = None  # most sweeps never need one

    def run(self, cells: list[Cell], until: Until, budget_share: float = 1.0) -> bool:
        """Submit what these cells lack, follow all batches this far, and return whether any closed.

        `budget_share` is the part of the unspent budget that new batches may reserve.
        """
        state = self._state
        if state.stop.requested:
            return False
        has_closed_any = False
        with store_faults_as(SweepError):
            state.save_plan()
            queue = state.find_missing_work(cells)
            outstanding = self._count_outstanding(queue)
            if outstanding:
                state.has_worked = True
                self._scheduler = self._scheduler or _BatchScheduler(state)
                state.emit(RoundBegan(outstanding))
                has_closed_any = self._scheduler.run(cells, queue, until, budget_share)
                state.reload_other_runs()
                state.announce_round_saved()
            state.compact_journal()
        return has_closed_any

    def _count_outstanding(self, queue: WorkQueue) -> Counter[str]:
        """Return, by model, the samples that are missing or in open batches, where there are any."""
        outstanding: Counter[str] = Counter()
        for task in queue.tasks:
            if task.missing:
                outstanding[task.cell.key.model] += task.missing
        for _, batch in open_batches(self._state.other_runs):
            if batch.model in self._state.endpoints:
                outstanding[batch.model] += batch.lines
        return outstanding


class _BatchScheduler:
    """Runs the loop, and remembers for the whole sweep how each model's batches have fared."""

    def __init__(self, state: SweepState) -> None:
        self._state = state
        self._recorder = state.recorder
        # The pollers and the submitter keep these records up to date in place.
        self._runs = list(state.other_runs)
        self._quotas: dict[str, BatchQuota] = {}
        self._pollers: dict[str, BatchPoller] = {}
        for model, endpoint in state.endpoints.items():
            batch_endpoint = BatchEndpoint(endpoint, state.stop)
            self._quotas[model] = BatchQuota(batch_endpoint, self._runs, state)
            self._pollers[model] = BatchPoller(batch_endpoint, state)
        self._submitter = BatchSubmitter(state, self._runs, self._quotas)
        self._kept_by_model: Counter[str] = Counter()
        # By model: how many tries in a row gave few or no samples, and when the last of them ended.
        self._fruitless_tries: Counter[str] = Counter()
        self._last_fruitless_at: dict[str, float] = {}

    def run(self, cells: list[Cell], queue: WorkQueue, until: Until, budget_share: float) -> bool:
        """Poll, submit and wait, starting from the cells' `queue`. Return whether any batch closed."""
        began = time.monotonic()
        pause_s = _FIRST_PAUSE_S
        longest_pause_s = min(quota.model.batch_poll_s for quota in self._quotas.values())
        has_closed_any = False
        self._kept_by_model.clear()
        with suppress(StepAbandoned):
            while not self._state.stop.requested:
                if self._poll_batches(cancel=until is Until.CANCELLED):
                    has_closed_any = True
                    pause_s = _FIRST_PAUSE_S
                    self._recorder.writer.compact()
                    queue = self._state.find_missing_work(cells)
                may_submit_later = self._submitter.submit(queue, budget_share)
                if _has_submitted_a_part(queue):
                    queue = self._state.find_missing_work(cells)
                    continue
                if self._is_done(until, may_submit_later, elapsed_s=time.monotonic() - began):
                    break
                pause_s = min(2 * pause_s, longest_pause_s)
                self._wait(pause_s)
        return has_closed_any

    def _is_done(self, until: Until, may_submit_later: bool, elapsed_s: float) -> bool:
        """Return whether the batches have come as far as `until` asks."""
        batches = [batch for _, batch in self._reachable_batches()]
        if until is Until.SUBMITTED:
            return True
        if until is Until.ACCEPTED:
            # A batch is in doubt while it is being validated, searched for because its creation
            # went unanswered, or downloaded again.
            any_in_doubt = any(
                batch.is_validating or batch.missed_at or batch.incomplete_downloads
                for batch in batches
            )
            return elapsed_s >= _LONGEST_ACCEPTANCE_S or not (any_in_doubt or may_submit_later)
        return not batches and not may_submit_later

    def _reachable_batches(self) -> list[tuple[RunRecord, Batch]]:
        """Return the open batches that this sweep can poll, each with its run record."""
        models = {model for model, quota in self._quotas.items() if not quota.is_unreachable}
        return [(run, batch) for run, batch in open_batches(self._runs) if batch.model in models]

    def _wait(self, seconds: float) -> None:
        """Sleep this long or until asked to stop, while reporting progress."""
        wake_at = time.monotonic() + seconds
        answered = Counter(self._kept_by_model)
        for run, batch in self._reachable_batches():
            answered[batch.model] += self._pollers[batch.model].answered_by_run.get(run.id, 0)
        spend = total_spend([*self._runs, self._recorder.run], self._recorder.catalog)
        next_heartbeat_at = 0.0
        while time.monotonic() < wake_at and not self._state.stop.requested:
            self._state.emit(Progress(answered, spend.confirmed + spend.unconfirmed))
            if time.monotonic() > next_heartbeat_at:  # so that `status` sees a sweep that is alive
                next_heartbeat_at = time.monotonic() + _HEARTBEAT_S
                self._recorder.save_run()
            time.sleep(min(_PROGRESS_EVERY_S, seconds))

    def _poll_batches(self, cancel: bool) -> bool:
        """Poll each open batch once, and return whether any was closed."""
        known_ids = {run.batch.id for run in self._runs if run.batch and run.batch.id}
        failing_models = set()
        has_closed_any = False
        for run, batch in self._reachable_batches():
            if self._state.stop.requested or batch.model in failing_models:
                continue
            quota = self._quotas[batch.model]
            try:
                closed = self._pollers[batch.model].poll(run, batch, known_ids, cancel)
            except Failure as failure:
                failing_models.add(batch.model)
                if failure.kind is FailureKind.MODEL_STOPPED:
                    quota.is_unreachable = True
                    quota.stop(str(failure))
                else:  # an outage is waited out for as long as it lasts, since the results keep
                    quota.notify_once("poll", f"cannot see its batches ({failure}). Trying again.")
                continue
            if closed is not None:
                has_closed_any = True
                self._handle_closed_batch(quota, batch, closed)
        return has_closed_any

    def _handle_closed_batch(self, quota: BatchQuota, batch: Batch, closed: ClosedBatch) -> None:
        """Report a batch that has closed, and learn from it how to make the model's next ones."""
        outcome, remote = closed.outcome, closed.remote
        self._kept_by_model[batch.model] += outcome.kept
        if batch.is_for_judges:
            self._recorder.run.judged += outcome.kept
        else:
            self._recorder.run.collected += outcome.kept + outcome.censored
        if remote and remote.queue_is_full:
            refusal = remote.refusal or ""
            quota.record_queue_full(batch.tokens, batch.lines, refusal)
            # This is saved for later sweeps, whose `BatchQuota` starts from the stated limit.
            batch.queue_tokens = parse_token_limit(refusal)
            self._recorder.writer.save_run(closed.run)
            return

        quota.notify(f"a batch of {batch.lines:,} {_describe_outcome(closed, batch)}")
        if outcome.censored > outcome.kept:  # a smaller batch is likelier to finish, and loses less
            quota.most_lines = min(quota.most_lines, max(1, batch.lines // 2))
        for prompt_key, failure in outcome.refusals.items():
            if failure.kind is FailureKind.MODEL_STOPPED:
                quota.stop(str(failure))
            else:
                quota.stop_prompt(prompt_key, failure)
        if remote and remote.refusal and not outcome.kept:
            quota.stop(f"a batch was refused: {remote.refusal:.400}")
        if closed.run.id not in self._pollers[batch.model].cancelled_runs:
            self._stop_if_fruitless(quota, closed)

    def _stop_if_fruitless(self, quota: BatchQuota, closed: ClosedBatch) -> None:
        """Count the batch as a good try or a fruitless one, and stop a model with too many of those."""
        model, outcome = quota.model.name, closed.outcome
        if outcome.kept and outcome.kept >= outcome.censored:
            self._fruitless_tries[model] = 0
            # Zero makes the next fruitless batch count, whenever it was submitted.
            self._last_fruitless_at[model] = 0.0
            quota.record_success()
        # Batches that were open together count as one try.
        elif closed.run.started_at > self._last_fruitless_at.get(model, 0.0):
            self._fruitless_tries[model] += 1
            self._last_fruitless_at[model] = time.time()
            if self._fruitless_tries[model] >= _MOST_FRUITLESS_TRIES:
                quota.stop("its batches keep failing or expiring; try later, or without `batch`")


def _has_submitted_a_part(queue: WorkQueue) -> bool:
    """Return whether all the judges' calls that the queue had room for are in batches, and more wait."""
    judge_tasks = [task for task in queue.tasks if task.kind is TaskKind.JUDGE]
    has_submitted = any(task.request_key and task.in_batches for task in judge_tasks)
    has_more = any(task.awaited for task in judge_tasks)
    return has_submitted and has_more and not any(task.can_be_leased for task in judge_tasks)


def _describe_outcome(closed: ClosedBatch, batch: Batch) -> str:
    """Return a phrase such as "gave 90 samples, 10 failed"."""
    if closed.remote is None:
        return "is not there, and is given up"
    outcome = closed.outcome
    parts = [f"gave {outcome.kept:,} {batch.line_noun}"]
    for count, fate in (
        (outcome.failed, "failed"),
        (outcome.not_run, "were not run"),
        (outcome.censored, "were cut"),
    ):
        if count:
            parts.append(f"{count:,} {fate}")
    return ", ".join(parts)
