"""The one writer of a store: it holds the lock, journals replies and folds them."""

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
from storage.change import Change, finish
from storage.cuts import Cuts
from storage.fold import fold, write_series
from storage.layout import CellKey, SampleFile
from storage.lines import add_lines
from storage.lock import take_lock
from storage.reader import Store
from storage.runs import RunRecord

_FOLD_EVERY_S = 30.0
_BALLAST = f"{layout.SCRATCH}/ballast"
_BALLAST_BYTES = 4 << 20
_STALE_DRAFT_S = 3600


class Writer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._files = store.files
        self.run_id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self.set_aside = self._entries = 0
        self._closed = False
        self._unsaved: list[pa.Table] = []
        self._folding: Future[None] | None = None
        self._next_fold_at = time.monotonic() + _FOLD_EVERY_S

    def __enter__(self) -> "Writer":
        if not self.store.exists():
            self._refuse_to_overwrite()
        if not self.store.exists() or self.store.format() == 1:
            self._refuse_foreign_prompts()
        self._lock = take_lock(self._files)
        try:
            finish(self._files)  # a change whose process died just now
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._folding is not None:  # it gives up at its next check of the lock
            wait([self._folding], timeout=1)
        try:
            if self._files.is_local:
                self._files.delete(_BALLAST)
        finally:
            self._lock.release()

    def within(self, folder: str) -> "Writer":
        """For a store inside this one, under the same lock."""
        inner = Writer(self.store.within(folder))
        inner._lock = self._lock
        return inner

    @contextmanager
    def changing(self) -> Iterator[Change]:
        """Unless the block raises, all that is done to the change happens at its end."""
        if self.store.exists():
            self.upgrade()
            self.fold()
        with self._staging() as change:
            yield change

    @contextmanager
    def _staging(self) -> Iterator[Change]:
        change = Change(self._files)
        try:
            yield change
            self.check_lock()
            change.commit()
        finally:
            change.abandon()

    def prepare(self) -> None:
        """Clear up after a crash, and set room aside for the last replies on a full disk."""
        for path, stamp in self._files.list(layout.SCRATCH).items():
            if time.time() - stamp.modified > _STALE_DRAFT_S:
                self._files.delete(path)
        if self._files.is_local:
            self._files.write(_BALLAST, os.urandom(_BALLAST_BYTES))

    def check_lock(self) -> None:
        if self._closed:
            raise StoreError(f"This sweep has given up {self._files.location}.")
        self._lock.check()

    def upgrade(self) -> None:
        """Migrate a store of an earlier format. If this is cut short, it is simply done again."""
        version = self.store.format()
        if version == layout.FORMAT_VERSION:
            return
        if version == 1:
            format_1.rewrite_samples(self._files, self._next_entry, self.check_lock)
            self.save_exact(self.store.exact_scores())
        else:
            format_2.rewrite_samples(self._files, self.check_lock)
            # The stores inside it may hold keys and paths that format 3 does not keep.
            for folder in (layout.DROPPED, layout.PILOTS):
                for path in self._files.list(folder, f"/{layout.CATALOG}"):
                    self.within(path.rpartition("/")[0]).upgrade()
        # Until these are replaced, it is still a whole store of the earlier format.
        self.save_records(*self.store.records(), self.store.study())

    def save_records(
        self, catalog: schema.Catalog, prompts: schema.Prompts, study: schema.StudyRecord | None
    ) -> None:
        """Replace the three files that describe the store, all together or not at all."""
        with self._staging() as change:
            staged = self.within(change.staging)
            staged.save_prompts(prompts)
            if study is not None:
                staged.save_study(study)
            staged.save_catalog(catalog)

    def save_catalog(self, catalog: schema.Catalog) -> None:
        self.check_lock()
        self._files.write(layout.CATALOG, msgspec.json.format(msgspec.json.encode(catalog)))

    def save_prompts(self, prompts: schema.Prompts) -> None:
        rows = [
            cell._asdict() | msgspec.to_builtins(prompt)
            for cell, records in prompts.items()
            for prompt in records
        ]
        self.check_lock()
        parquet.write(self._files, layout.PROMPTS, pa.Table.from_pylist(rows, schema.PROMPTS))

    def save_study(self, study: schema.StudyRecord) -> None:
        self.check_lock()
        self._files.write(layout.STUDY, msgspec.json.encode(study))

    def save_samples(self, cell: CellKey, role: str, number: int, rows: Iterable[pa.Table]) -> int:
        """As whole files, from this number on. Gives the number of the next."""
        return write_series(self._files, SampleFile(cell, role, number), rows, self.check_lock)

    def save_aside(self, cell: CellKey, samples: Iterable[pa.Table]) -> int:
        """Replies that were paid for and do not count. Gives how many."""
        count = 0
        for rows in parquet.bounded(samples):
            path = f"{layout.ASIDE}/{self.run_id}-{uuid.uuid4().hex[:8]}.parquet"
            parquet.write(self._files, path, schema.as_journalled(cell, rows))
            count += len(rows)
        return count

    def save_run(self, run: RunRecord) -> None:
        self._files.write(f"{layout.RUNS}/{run.id}.json", msgspec.json.encode(run))

    def delete_run(self, run: RunRecord) -> None:
        self._files.delete(f"{layout.RUNS}/{run.id}.json")

    def add_entry(self, run: RunRecord, rows: pa.Table) -> None:
        """Journal some of a batch's replies, under its own name."""
        self._entries += 1
        self.check_lock()
        parquet.write(self._files, f"{layout.JOURNAL}/{run.id}-{self._entries:08d}.parquet", rows)

    def delete_entries(self, run: RunRecord) -> None:
        """Those of an open batch, which do not count yet."""
        for path in self._files.list(layout.JOURNAL, ".parquet"):
            if path.startswith(f"{layout.JOURNAL}/{run.id}-"):
                self._files.delete(path)

    def save_exact(self, scores: pa.Table) -> None:
        self.check_lock()
        if len(scores):
            parquet.write(self._files, layout.EXACT, scores)

    def save_lines(self, rows: pa.Table) -> None:
        add_lines(self._files, rows, self.check_lock)

    def add(self, rows: pa.Table) -> None:
        self._unsaved.append(rows)

    def holds_a_full_entry(self) -> bool:
        return sum(rows.nbytes for rows in self._unsaved) > parquet.FILE_BYTES // 2

    def journal(self) -> None:
        """Make the added rows durable. If that fails they are kept for the next try."""
        self._unsaved = list(parquet.bounded(self._unsaved))
        while self._unsaved:
            parquet.write(self._files, self._next_entry(), self._unsaved[0])
            del self._unsaved[0]

    def make_room(self, error: OSError) -> bool:
        """If `error` is a full disk, give up the room that was set aside, and return True."""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if full:
            self._files.delete(_BALLAST)
        return full

    def rescue(self, run: RunRecord) -> str | None:
        """Put what the store would not take somewhere else, and say what became of it."""
        if not (count := sum(map(len, self._unsaved))):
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

    def fold_when_due(self) -> None:
        """Fold in the background. Raises what the last such fold raised."""
        if self._folding is None and time.monotonic() >= self._next_fold_at:
            self._folding = Future()
            # A daemon, so that a signal need not wait for it.
            threading.Thread(target=self._fold_into, args=[self._folding], daemon=True).start()
        elif self._folding is not None and self._folding.done():
            finished, self._folding = self._folding, None
            finished.result()

    def fold(self) -> None:
        if self._folding is not None:
            self._folding.exception()  # wait; a lasting fault shows again below
            self._folding = None
        self._fold_what_is_decided()

    def _fold_what_is_decided(self) -> None:
        cuts = Cuts(self._files, self.store.runs(), live=self.run_id)
        self.set_aside += fold(self._files, cuts, self.check_lock)

    def _fold_into(self, outcome: Future[None]) -> None:
        started = time.monotonic()
        try:
            try:
                self._fold_what_is_decided()
            finally:
                # A fold rewrites whole files: hold that to a twentieth of the time.
                took = time.monotonic() - started
                self._next_fold_at = time.monotonic() + max(_FOLD_EVERY_S, 20 * took)
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def _next_entry(self) -> str:
        self._entries += 1
        return f"{layout.JOURNAL}/{self.run_id}-{self._entries:08d}.parquet"

    def _refuse_to_overwrite(self) -> None:
        for name in layout.RESULTS:
            if self._files.exists(name):
                raise StoreError(
                    f"{self._files.location} holds {name} but no {layout.CATALOG}, so it is not a "
                    f"whole mindread store. Restore {layout.CATALOG}, or give another --out."
                )

    def _refuse_foreign_prompts(self) -> None:
        # One of ours may be there, from a sweep or an upgrade that was killed before its catalog.
        try:
            if self._files.exists(layout.PROMPTS):
                parquet.read(self._files, layout.PROMPTS, format_2.PROMPT_COLUMNS)
        except StoreError:
            raise StoreError(
                f"{self._files.show(layout.PROMPTS)} is not mindread's, and the store needs that "
                "name. Move or rename it, or give another --out."
            ) from None
