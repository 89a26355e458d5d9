"""Reading a store of any released format, safely beside a running sweep and after a crash."""

import copy
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
import polars as pl
import pyarrow as pa

from storage import StoreChanged, StoreError, change, format_1, format_2, layout, parquet, schema
from storage.cuts import Cuts
from storage.files import Files
from storage.layout import CellKey
from storage.lock import InUse, take_lock
from storage.runs import RunRecord
from storage.samples import Samples

_LONGEST_CHANGE_S = 120.0


class _Version(msgspec.Struct):
    format: int
    changes: int = 0


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.files = Files(location)

    def within(self, folder: str) -> "Store":
        inner = copy.copy(self)
        inner.files = self.files.within(folder)
        return inner

    def pilots(self) -> list["Store"]:
        paths = self.files.list(layout.PILOTS, f"/{layout.CATALOG}")
        return [self.within(path.rpartition("/")[0]) for path in paths]

    def drops(self) -> dict[str, "Store"]:
        """What each `drop` took out, by name, oldest first."""
        paths = self.files.list(layout.DROPPED, f"/{layout.CATALOG}")
        folders = (path.rpartition("/")[0] for path in paths)
        return {folder.partition("/")[2]: self.within(folder) for folder in folders}

    def exists(self) -> bool:
        self._finish_change()
        return self.files.exists(layout.CATALOG)

    def changes(self) -> int:
        """Return how many sweeps, imports, merges and drops have rewritten the store's records."""
        self.require()
        return self.files.record(layout.CATALOG, _Version).changes

    def refuse_if_changed(self, changes: int) -> None:
        """Raise StoreChanged if what was read since `changes()` may mix two states of the store."""
        if self.changes() != changes:
            raise StoreChanged(
                f"{self.files.location} was changed as it was being read. Try again."
            )

    @contextmanager
    def unchanged_since(self, changes: int) -> Iterator[None]:
        """Turn an error in reading into StoreChanged if a change, such as a drop, may have caused it."""
        try:
            yield
        except (OSError, StoreError):
            self.refuse_if_changed(changes)
            raise

    def _finish_change(self) -> None:
        """One that was killed halfway is completed, and one that is under way is waited for."""
        give_up_at = time.monotonic() + _LONGEST_CHANGE_S
        while change.is_unfinished(self.files):
            try:
                lock = take_lock(self.files)
            except InUse:
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(0.1)
                continue
            try:
                change.finish(self.files)
            finally:
                lock.release()

    def format(self) -> int:
        if not self.exists():
            return layout.FORMAT_VERSION
        version = self.files.record(layout.CATALOG, _Version).format
        if version > layout.FORMAT_VERSION:
            raise StoreError(
                f"{self.files.location} has store format {version}, and this release reads up to "
                f"format {layout.FORMAT_VERSION}. Upgrade mindread."
            )
        return version

    def require(self) -> None:
        """Raise StoreError unless this is a store that this release can read."""
        if self.exists():
            self.format()
        elif self.pilots():
            raise StoreError(
                f"{self.files.location} holds only pilots so far. `mindread plan` shows what they cost."
            )
        else:
            raise StoreError(
                f"{self.files.location} is not a mindread store: it has no {layout.CATALOG}. "
                "Give the folder that a sweep wrote with --out."
            )

    def catalog(self) -> schema.Catalog:
        self.require()
        if self.format() == layout.FORMAT_VERSION:
            return self._catalog_as_written()
        return format_2.upgrade_catalog(self.files, self._catalog_as_written(), self.prompts())

    def prompts(self) -> schema.Prompts:
        if self.format() == layout.FORMAT_VERSION:
            return self._read_prompts(schema.PROMPTS.names)
        if self.format() == 1:
            prompts = format_1.prompts(self.files)
        else:
            prompts = self._read_prompts(format_2.PROMPT_COLUMNS)
        return format_2.upgrade_prompts(self._catalog_as_written(), prompts)

    def records(self) -> tuple[schema.Catalog, schema.Prompts]:
        """Return the catalog and the prompts, with the same cells in both."""
        catalog, prompts = self.catalog(), self.prompts()
        # Before format 3, a sweep could be killed between writing one and writing the other.
        catalog.cells = [record for record in catalog.cells if record.key in prompts]
        return catalog, {record.key: prompts[record.key] for record in catalog.cells}

    def study(self) -> schema.StudyRecord | None:
        if not self.files.exists(layout.STUDY):
            return None
        is_current = self.format() == layout.FORMAT_VERSION
        study = self.files.record(layout.STUDY, schema.StudyRecord)
        return study if is_current else format_2.upgrade_study(self.files, study)

    def _catalog_as_written(self) -> schema.Catalog:
        if self.format() == 1:
            return format_1.catalog(self.files)
        return self.files.record(layout.CATALOG, schema.Catalog)

    def _read_prompts(self, columns: list[str]) -> schema.Prompts:
        if not self.files.exists(layout.PROMPTS):
            raise StoreError(
                f"{self.files.show(layout.PROMPTS)} is missing. Restore it from a copy."
            )
        prompts = defaultdict(list)
        for rows in parquet.read(self.files, layout.PROMPTS, columns).to_batches(4096):
            for row in pl.DataFrame(rows).iter_rows(named=True):  # Arrow's own are far slower
                prompts[CellKey.of(row)].append(msgspec.convert(row, schema.Prompt))
        return prompts

    def runs(self) -> list[RunRecord]:
        """Each sweep and batch once, oldest first, however many copies a sync client made of its file."""
        records = []
        for path in self.files.list(layout.RUNS, ".json"):
            with suppress(FileNotFoundError):  # that of a batch which was refused just now
                records.append(self.files.record(path, RunRecord))
        records += (
            RunRecord(run.id, run.version, run.started_at, spend=run.spend, is_pilot=True)
            for pilot in self.pilots()
            for run in pilot.runs()
        )
        records.sort(key=lambda run: (run.started_at, run.updated_at))
        return list({run.id: run for run in records}.values())

    def exact_scores(self) -> pa.Table:
        if not self.files.exists(layout.EXACT):
            return schema.EXACT.empty_table()
        if self.format() == 1:
            return format_1.exact_scores(self.files)
        return parquet.read(self.files, layout.EXACT, schema.EXACT.names)

    def samples(self, columns: Sequence[str] = (), coded: bool = False) -> Samples:
        """With `coded`, a column of text may come as a dictionary."""
        if self.format() == 1:
            return Samples(self.files, columns, format_1.SampleReader(self.files))
        return Samples(
            self.files, columns, partial(Cuts(self.files, self.runs()).read, coded=coded)
        )

    def replies_set_aside(self) -> int:
        paths = self.files.list(layout.ASIDE, ".parquet")
        return sum(len(parquet.read(self.files, path, ["index"])) for path in paths)
