"""Following one model's open batches: finding, cancelling and collecting them."""

import tempfile
import time
from collections import Counter
from dataclasses import dataclass

from pipeline.backends.batch.protocol import Remote
from pipeline.backends.failure import Failure, Kind
from pipeline.events import Listener, Notice
from pipeline.sampling.batch.collecting import Collection, Outcome
from pipeline.sampling.batch.finding import LOOKS_AT_SHORT_RESULTS, find
from pipeline.sampling.batch.provider import Provider
from pipeline.sampling.fairness import forgiven_losses
from storage.layout import CellKey
from storage.runs import Asked, RunRecord
from storage.schema import Prompts
from storage.writer import Writer


@dataclass
class Ended:
    """A batch that has just been closed."""

    run: RunRecord
    outcome: Outcome
    remote: Remote | None = None  # None if it was never created, or is no longer there


class Follower:
    def __init__(
        self, provider: Provider, writer: Writer, prompts: Prompts, emit: Listener
    ) -> None:
        self._provider = provider
        self._writer = writer
        self._prompts = prompts
        self._emit = emit
        self._cancelled: set[str] = set()
        self.answered: dict[str, int] = {}  # by run, as far as the provider says

    def has_cancelled(self, run: RunRecord) -> bool:
        return run.id in self._cancelled

    def look(self, run: RunRecord, known_ids: set[str], cancel: bool) -> Ended | None:
        """One step. Raises Failure, after which the batch is as it was."""
        provider, batch = self._provider, run.batch
        assert batch is not None
        if batch.address != provider.endpoint.base_url:
            raise Failure(
                Kind.MODEL_STOPPED,
                f"it has a batch at {batch.address}; set `base_url` back to collect that",
            )
        if batch.id is None:
            return self._seek(run, known_ids, cancel)
        remote = None
        try:
            return self._follow(run, remote := provider.call(provider.api.get, batch.id), cancel)
        except Failure as failure:
            if failure.status != 404:
                raise
            # Another key may not see it, so it is given up only when it surely is of no more use.
            if cancel or time.time() > batch.results_until:
                return self._given_up(run, may_have_run=True)
            lacking = "lacks the results of" if remote else "does not know"
            cure = "try later" if remote else "use the key that made it"
            problem = f"the provider {lacking} its batch {batch.id}; {cure}, or give it up with `mindread cancel`"
            raise Failure(Kind.MODEL_STOPPED, problem) from None

    def _seek(self, run: RunRecord, known_ids: set[str], cancel: bool) -> Ended | None:
        provider, batch = self._provider, run.batch
        assert batch is not None
        search = provider.call(find, provider.api, batch, run.started_at, known_ids)
        if search.found:
            batch.id, batch.missed_at, batch.short_looks = search.found.id, None, 0
            self._writer.save_run(run)
            self._emit(
                Notice(f"{batch.model}: found the batch {batch.id}, which was created unheard")
            )
            return self._follow(run, provider.call(provider.api.get, batch.id), cancel)
        is_other_key = batch.key_digest != provider.key_digest
        if is_other_key and not (search.is_unsure or cancel):
            raise Failure(
                Kind.MODEL_STOPPED,
                "it may have a batch that only its earlier key can see; use that key, or give the "
                "batch up with `mindread cancel`",
            )
        # The provider may still be creating it, so one look proves nothing.
        if search.is_unsure or batch.missed_at is None:
            batch.missed_at = None if search.is_unsure else time.time()
            self._writer.save_run(run)
            return None
        if time.time() - batch.missed_at < provider.model.batch_poll_s:
            return None
        return self._given_up(run, may_have_run=is_other_key or time.time() > batch.results_until)

    def _follow(self, run: RunRecord, remote: Remote, cancel: bool) -> Ended | None:
        provider, batch = self._provider, run.batch
        assert batch is not None
        batch.is_checking, self.answered[run.id] = remote.is_checking, remote.answered
        if not remote.is_over:
            if cancel and run.id not in self._cancelled:
                provider.call(provider.api.cancel, remote.id)
                self._cancelled.add(run.id)
            return None
        collection = Collection(run, provider, self._writer)
        with tempfile.TemporaryFile() as results:
            provider.call(provider.api.download, remote, results)
            collection.read(results, at_any_cost=cancel)
        # What was paid for must not be bought again because a download was cut short.
        absent = collection.outcome.absent
        unheard_successes = remote.answered - collection.successes
        billed = absent if remote.is_whole or collection.unreadable else max(0, unheard_successes)
        batch.short_looks += bool(absent and billed)
        if absent and billed and batch.short_looks < LOOKS_AT_SHORT_RESULTS:
            self._writer.save_run(run)
            return None
        return Ended(run, collection.close(self._history, billed, remote.is_whole), remote)

    def _given_up(self, run: RunRecord, may_have_run: bool) -> Ended:
        assert run.batch is not None
        self._writer.delete_entries(run)
        collection = Collection(run, self._provider, self._writer)
        return Ended(run, collection.close(self._history, run.batch.lines * may_have_run))

    def _history(self, wanted: set[Asked]) -> dict[Asked, tuple[int, int]]:
        store = self._writer.store
        samples, forgiven = store.samples(), forgiven_losses(store.runs())
        stored: Counter[tuple[object, ...]] = Counter()
        for cell in {CellKey(*asked[:3]) for asked in wanted}:
            for place, runs in samples.stored(cell, self._prompts[cell]).items():
                stored[*cell, *place] = sum(map(len, runs))
        return {asked: (stored[asked], forgiven[asked]) for asked in wanted}
