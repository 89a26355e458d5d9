"""The one writer of a store.

It holds the store's lock. New replies go to the journal, a write-ahead log of small files that are
called entries, and compaction later moves them into `samples/`. The *catalog* is store.json,
which describes the store's cells (each a model in a scenario under a variant).

*Censored* replies go to `aside/` and do not count, because an interruption loses slow calls and
keeps fast ones. Fast replies tend to be short, so keeping them would bias the answers.
"""

import errno
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import TracebackType

import msgspec
import pyarrow as pa

from storage import StoreError, format_1, format_2, layout, parquet, schema
from storage.catalog import Catalog, StudyRecord
from storage.censoring import CensoringReader
from storage.compaction import compact_journal, write_sample_files
from storage.judgements import add_judgements
from storage.layout import CellKey, SampleFile
from storage.lock import take_lock
from storage.prompts import Prompts
from storage.reader import Store
from storage.runs import RunRecord
from storage.transaction import Transaction, finish_transaction

_COMPACT_EVERY_S = 30.0
# Compaction rewrites whole files, so it waits this many times as long as it last took.
_COMPACTION_BACKOFF = 20
# A file that is deleted when the disk is full, to make room for the last replies.
_BALLAST = f"{layout.SCRATCH}/ballast"
_BALLAST_BYTES = 4 << 20
_STALE_TEMPORARY_FILE_S = 3600


class Writer:
    """Writes to a store. Use it as a context manager, which holds the lock."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._files = store.files
        self.run_id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self.set_aside = 0  # replies moved to aside/, by compaction or by `stale_children`
        self._entries_written = 0
        self._closed = False
        self._unsaved: list[pa.Table] = []
        self._compaction: Future[None] | None = None
        self._next_compaction_at = time.monotonic() + _COMPACT_EVERY_S

    def __enter__(self) -> "Writer":
        """Take the lock, or raise InUse. Refuse a folder whose files we would overwrite."""
        if not self.store.exists():
            self._check_has_no_results()
        if not self.store.exists() or self.store.format() == 1:
            self._check_prompts_file_is_ours()
        self._lock = take_lock(self._files)
        try:
            # Another writer may have died in a transaction since `exists` was called.
            finish_transaction(self._files)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        """Release the lock. Replies that are still in the buffer are not saved."""
        if self._closed:
            return
        self._closed = True
        if self._compaction is not None:  # the compaction gives up at its next `check_lock`
            wait([self._compaction], timeout=1)
        try:
            if self._files.is_local:
                self._files.delete(_BALLAST)
        finally:
            self._lock.release()

    def within(self, folder: str) -> "Writer":
        """Return a writer for a store inside this one, under the same lock."""
        inner = Writer(self.store.within(folder))
        inner._lock = self._lock
        return inner

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Upgrade and compact the store, and then yield a transaction on it.

        The transaction is committed at the end of the block, unless the block raises.
        """
        if self.store.exists():
            self.upgrade()
            self.compact()
        with self._transaction() as transaction:
            yield transaction

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        """Yield a transaction that is committed at the end of the block, unless that raises."""
        transaction = Transaction(self._files)
        try:
            yield transaction
            self.check_lock()
            transaction.commit()
        finally:
            transaction.abandon()

    def prepare(self) -> None:
        """Delete the temporary files of a crash, and reserve space in case the disk fills up."""
        for path, stat in self._files.list(layout.SCRATCH).items():
            if time.time() - stat.modified > _STALE_TEMPORARY_FILE_S:
                self._files.delete(path)
        if self._files.is_local:
            self._files.write(_BALLAST, os.urandom(_BALLAST_BYTES))

    def check_lock(self) -> None:
        """Raise StoreError unless this writer still holds the lock."""
        if self._closed:
            raise StoreError(f"This sweep has given up {self._files.location}.")
        self._lock.check()

    def upgrade(self) -> None:
        """Migrate a store of an earlier format. If this is cut short, it is simply done again."""
        version = self.store.format()
        if version == layout.FORMAT_VERSION:
            return
        if version == 1:
            format_1.rewrite_samples(self._files, self._next_entry_path, self.check_lock)
            self.save_exact(self.store.exact_scores())
        else:
            format_2.rewrite_samples(self._files, self.check_lock)
            # The stores inside this one may hold API keys and paths that format 3 does not keep.
            for parent in (layout.DROPPED, layout.PILOTS):
                for folder in self.store.inner_store_folders(parent):
                    self.within(folder).upgrade()
        # Until the records are replaced, this is still a whole store of the earlier format.
        # The reader returns them in today's form, so saving them is the upgrade.
        self.save_records(*self.store.records(), self.store.study())

    def save_records(self, catalog: Catalog, prompts: Prompts, study: StudyRecord | None) -> None:
        """Replace the three files that describe the store, all together or not at all."""
        with self._transaction() as transaction:
            staged = self.within(transaction.staging)
            staged.save_prompts(prompts)
            if study is not None:
                staged.save_study(study)
            staged.save_catalog(catalog)

    def save_catalog(self, catalog: Catalog) -> None:
        self.check_lock()
        self._files.write(layout.CATALOG, msgspec.json.format(msgspec.json.encode(catalog)))

    def save_prompts(self, prompts: Prompts) -> None:
        rows = [
            cell._asdict() | msgspec.to_builtins(prompt)
            for cell, cell_prompts in prompts.items()
            for prompt in cell_prompts
        ]
        self.check_lock()
        parquet.write(self._files, layout.PROMPTS, pa.Table.from_pylist(rows, schema.PROMPTS))

    def save_study(self, study: StudyRecord) -> None:
        self.check_lock()
        self._files.write(layout.STUDY, msgspec.json.encode(study))

    def save_samples(self, cell: CellKey, role: str, number: int, rows: Iterable[pa.Table]) -> int:
        """Write samples to files from `number` on, bypassing the journal. Return the next number."""
        return write_sample_files(
            self._files, SampleFile(cell, role, number), rows, self.check_lock
        )

    def save_aside(self, cell: CellKey, samples: Iterable[pa.Table]) -> int:
        """Keep replies that were paid for and do not count in `aside/`. Return how many."""
        count = 0
        for rows in parquet.bounded(samples):
            path = f"{layout.ASIDE}/{self.run_id}-{uuid.uuid4().hex[:8]}.parquet"
            parquet.write(self._files, path, schema.as_journal_rows(cell, rows))
            count += len(rows)
        return count

    def save_run(self, run: RunRecord) -> None:
        self._files.write(f"{layout.RUNS}/{run.id}.json", msgspec.json.encode(run))

    def delete_run(self, run: RunRecord) -> None:
        self._files.delete(f"{layout.RUNS}/{run.id}.json")

    def journal_batch_replies(self, run: RunRecord, rows: pa.Table) -> None:
        """Write some of a batch's replies to the journal at once, under the batch's run id."""
        self.check_lock()
        parquet.write(self._files, self._next_entry_path(run.id), rows)

    def delete_batch_replies(self, run: RunRecord) -> None:
        """Delete an open batch's journal entries. Their replies do not count yet."""
        for path in self._files.list(layout.JOURNAL, ".parquet"):
            if path.startswith(f"{layout.JOURNAL}/{run.id}-"):
                self._files.delete(path)

    def save_exact(self, scores: pa.Table) -> None:
        """Replace all the options' probabilities that the store has, unless there are none to write."""
        self.check_lock()
        if len(scores):
            parquet.write(self._files, layout.EXACT, scores)

    def save_completions(self, rows: pa.Table) -> None:
        """Add the likelihood method's scored completions to those that the store has."""
        parquet.add_to_folder(self._files, layout.LINES, rows, self.check_lock)

    def save_trajectory_points(self, points: pa.Table) -> None:
        """Add the scores of points along replies to those that the store has."""
        for rows in parquet.bounded([points]):
            parquet.add_to_folder(self._files, layout.TRAJECTORIES, rows, self.check_lock)

    def save_judgements(self, rows: Iterable[pa.Table]) -> None:
        """Add judges' replies to those that the store has, bypassing the journal."""
        add_judgements(self._files, rows, self.check_lock)

    def add(self, rows: pa.Table) -> None:
        """Buffer replies in memory until the next call of `journal`."""
        self._unsaved.append(rows)

    def is_buffer_full(self) -> bool:
        """Return whether the buffer is large enough to be written without waiting."""
        return sum(rows.nbytes for rows in self._unsaved) > parquet.FILE_BYTES // 2

    def journal(self) -> None:
        """Write the buffered replies to the journal. If that fails, they stay in the buffer."""
        self._unsaved = list(parquet.bounded(self._unsaved))
        while self._unsaved:
            parquet.write(self._files, self._next_entry_path(), self._unsaved[0])
            del self._unsaved[0]

    def free_reserved_space(self, error: OSError) -> bool:
        """If `error` says that the disk is full, free the reserved space and return True."""
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if is_disk_full:
            self._files.delete(_BALLAST)
        return is_disk_full

    def rescue(self, run: RunRecord) -> str | None:
        """Save the buffered replies in a temporary folder, after the store has refused them.

        Return a message that says what became of them, or None if the buffer is empty.
        """
        count = sum(map(len, self._unsaved))
        if not count:
            return None
        try:
            elsewhere = Writer(Store(tempfile.mkdtemp(prefix="mindread-rescue-")))
            elsewhere._unsaved = self._unsaved
            elsewhere.journal()
            elsewhere.save_run(run)
        except OSError:
            return f"{count} replies could not be saved; the next sweep draws them again."
        return (
            f"{count} replies are in {elsewhere._files.location}. Copy its {layout.JOURNAL} and "
            f"{layout.RUNS} files into those folders of {self._files.location} before you resume."
        )

    def compact_when_due(self) -> None:
        """Start a compaction in the background if one is due. Raise any error of the last compaction."""
        if self._compaction is None and time.monotonic() >= self._next_compaction_at:
            self._compaction = Future()
            # A daemon, so that a signal need not wait for it.
            threading.Thread(
                target=self._compact_in_background, args=[self._compaction], daemon=True
            ).start()
        elif self._compaction is not None and self._compaction.done():
            finished, self._compaction = self._compaction, None
            finished.result()

    def compact(self) -> None:
        """Compact the journal now, after waiting for any compaction in the background."""
        if self._compaction is not None:
            self._compaction.exception()  # waits; if its fault lasts, `_compact` raises it
            self._compaction = None
        self._compact()

    def _compact(self) -> None:
        reader = CensoringReader(self._files, self.store.runs(), live_run_id=self.run_id)
        self.set_aside += compact_journal(self._files, reader, self.check_lock)

    def _compact_in_background(self, outcome: Future[None]) -> None:
        """Compact the journal, schedule the next compaction, and report through `outcome`."""
        started = time.monotonic()
        try:
            try:
                self._compact()
            finally:
                took_s = time.monotonic() - started
                pause_s = max(_COMPACT_EVERY_S, _COMPACTION_BACKOFF * took_s)
                self._next_compaction_at = time.monotonic() + pause_s
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def _next_entry_path(self, run_id: str | None = None) -> str:
        """Return an unused path in the journal, by default for this writer's own run."""
        self._entries_written += 1
        return f"{layout.JOURNAL}/{run_id or self.run_id}-{self._entries_written:08d}.parquet"

    def _check_has_no_results(self) -> None:
        """Raise StoreError if a folder that has no catalog holds files that we would overwrite."""
        for name in layout.RESULTS:
            if self._files.exists(name):
                raise StoreError(
                    f"{self._files.location} holds {name} but no {layout.CATALOG}, so it is not a "
                    f"whole mindread store. Restore {layout.CATALOG}, or give another --out."
                )

    def _check_prompts_file_is_ours(self) -> None:
        """Raise StoreError if the user has a file of their own named prompts.parquet here.

        One of ours may be there, from a sweep or an upgrade that was killed before its catalog.
        """
        try:
            if self._files.exists(layout.PROMPTS):
                parquet.read(self._files, layout.PROMPTS, format_2.PROMPT_COLUMNS)
        except StoreError:
            raise StoreError(
                f"{self._files.full_path(layout.PROMPTS)} is not mindread's, and the store needs that "
                "name. Move or rename it, or give another --out."
            ) from None
