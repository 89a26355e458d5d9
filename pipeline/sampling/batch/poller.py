"""Polling one model's open batches at the provider, to find, cancel and collect them.

Each batch has a run record in the store, as a sweep has. It holds its samples and its reservation
until it is closed here. A batch with no id is an orphan: we never heard whether it was created.

A batch "holds" its samples in that they are not drawn again meanwhile, and its reservation is their
worst-case cost. Each of its lines asks for one sample.
"""

import tempfile
import time
from dataclasses import dataclass

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.providers.batch_api import RemoteBatch
from pipeline.events import Notice
from pipeline.sampling.batch.collector import BatchCollector, BatchOutcome
from pipeline.sampling.batch.endpoint import BatchEndpoint
from pipeline.sampling.batch.orphans import MOST_SHORT_DOWNLOADS, find_orphan
from pipeline.sampling.state import SweepState
from storage.runs import Batch, RunRecord


@dataclass
class ClosedBatch:
    """A batch that has just been closed."""

    run: RunRecord
    outcome: BatchOutcome
    remote: RemoteBatch | None = None  # None if it was never created, or is no longer there


class BatchPoller:
    """Takes one model's batches through their lives, one poll at a time."""

    def __init__(self, batch_endpoint: BatchEndpoint, state: SweepState) -> None:
        # By run id: how many lines the provider says are answered, and what we have cancelled.
        # scheduler.py reads both, to show progress and not to count a cancellation as a failure.
        self.answered_by_run: dict[str, int] = {}
        self.cancelled_runs: set[str] = set()
        self._batch_endpoint = batch_endpoint
        self._api = batch_endpoint.api
        self._state = state
        self._writer = state.recorder.writer

    def poll(
        self, run: RunRecord, batch: Batch, known_ids: set[str], cancel: bool
    ) -> ClosedBatch | None:
        """Look at a batch once, and close it if it is over. Return None if it is still open.

        `known_ids` are the ids of all the store's batches. With `cancel`, a running batch is
        cancelled, and one that cannot be found is given up. After a Failure, it is still open.
        """
        if batch.address != self._batch_endpoint.endpoint.base_url:
            raise Failure(
                FailureKind.MODEL_STOPPED,
                f"it has a batch at {batch.address}; set `base_url` back to collect that",
            )
        if batch.id is None:
            return self._recover_orphan(run, batch, known_ids, cancel)
        remote = None
        try:
            remote = self._batch_endpoint.call(self._api.get, batch.id)
            return self._collect_if_over(run, batch, remote, cancel)
        except Failure as failure:
            if failure.status != 404:
                raise
        # The provider answered 404. Another API key might see the batch, so it is given up only on
        # request, or once its results have expired.
        if cancel or time.time() > batch.results_until:
            return self._give_up(run, batch, may_have_run=True)
        if remote is None:
            problem = f"does not know its batch {batch.id}; use the key that made it"
        else:
            problem = f"lacks the results of its batch {batch.id}; try later"
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"the provider {problem}, or give it up with `mindread cancel`",
        )

    def _recover_orphan(
        self, run: RunRecord, batch: Batch, known_ids: set[str], cancel: bool
    ) -> ClosedBatch | None:
        """Search for a batch with no id. Give it up if two searches, some time apart, find nothing."""
        batch_endpoint = self._batch_endpoint
        search = batch_endpoint.call(find_orphan, self._api, batch, run.started_at, known_ids)
        if search.match:
            batch.id = search.match.id
            batch.missed_at = None
            batch.incomplete_downloads = 0
            self._writer.save_run(run)
            self._state.emit(
                Notice(f"{batch.model}: found the batch {batch.id}, which was created unheard")
            )
            remote = batch_endpoint.call(self._api.get, batch.id)
            return self._collect_if_over(run, batch, remote, cancel)

        key_has_changed = batch.key_digest != batch_endpoint.key_digest
        if key_has_changed and not (search.is_unsure or cancel):
            raise Failure(
                FailureKind.MODEL_STOPPED,
                "it may have a batch that only its earlier key can see; use that key, or give the "
                "batch up with `mindread cancel`",
            )
        # The provider may still be creating it, so one search proves nothing.
        # `missed_at` is when a search first found nothing.
        if search.is_unsure or batch.missed_at is None:
            batch.missed_at = None if search.is_unsure else time.time()
            self._writer.save_run(run)
            return None
        if time.time() - batch.missed_at < batch_endpoint.model.batch_poll_s:
            return None
        may_have_run = key_has_changed or time.time() > batch.results_until
        return self._give_up(run, batch, may_have_run)

    def _collect_if_over(
        self, run: RunRecord, batch: Batch, remote: RemoteBatch, cancel: bool
    ) -> ClosedBatch | None:
        """Download and close a batch that is over. Return None if it runs on, or must be read again."""
        batch.is_validating = remote.is_validating
        self.answered_by_run[run.id] = remote.answered
        if not remote.is_over:
            if cancel and run.id not in self.cancelled_runs:
                self._batch_endpoint.call(self._api.cancel, remote.id)
                self.cancelled_runs.add(run.id)
            return None

        collector = BatchCollector(run, self._batch_endpoint, self._writer, self._state.prompts)
        with tempfile.TemporaryFile() as results:
            self._batch_endpoint.call(self._api.download, remote, results)
            collector.read(results, give_up_wrong_model=cancel)
        # Absent lines are those that the results do not mention. Any of them may have been billed
        # if the batch ran to its end, or if some results could not be read.
        if remote.is_complete or collector.unreadable:
            absent_but_billed = collector.absent
        else:
            absent_but_billed = max(0, remote.answered - collector.successes)
        # What was paid for must not be bought again because a download was cut short.
        if collector.absent and absent_but_billed:
            batch.incomplete_downloads += 1
            if batch.incomplete_downloads < MOST_SHORT_DOWNLOADS:
                self._writer.save_run(run)
                return None
        outcome = collector.close(absent_but_billed, ran_to_the_end=remote.is_complete)
        return ClosedBatch(run, outcome, remote)

    def _give_up(self, run: RunRecord, batch: Batch, may_have_run: bool) -> ClosedBatch:
        """Close a batch with no results. If it may have run, its worst case stays charged."""
        self._writer.delete_batch_replies(run)
        collector = BatchCollector(run, self._batch_endpoint, self._writer, self._state.prompts)
        return ClosedBatch(run, collector.close(batch.lines if may_have_run else 0))
