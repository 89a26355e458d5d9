"""Reading a store of any released format, safely beside a running sweep and after a crash.

The *catalog* is store.json, which describes the store's cells. A *transaction* replaces several
files at once, and one whose process was killed after it committed is completed by the next reader.
"""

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

from storage import StoreChanged, StoreError, format_1, format_2, layout, parquet, schema
from storage.catalog import Catalog, StudyRecord
from storage.censoring import CensoringReader
from storage.files import Files
from storage.layout import CellKey
from storage.lock import RETRY_EVERY_S, InUse, take_lock
from storage.prompts import Prompt, Prompts
from storage.runs import RunRecord
from storage.samples import Samples
from storage.transaction import finish_transaction, has_unfinished_transaction

_LONGEST_TRANSACTION_S = 120.0  # how long a reader waits for another process's transaction
_PROMPTS_AT_ONCE = 4096
_PROMPT_DECODER = msgspec.json.Decoder(Prompt)


class _CatalogHeader(msgspec.Struct):
    """The fields of store.json that can be read whatever its format."""

    format: int
    changes: int = 0


class Store:
    """Reads a store. Records of an earlier format are returned in today's form."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.files = Files(location)

    def within(self, folder: str) -> "Store":
        """Return the store in a subfolder of this one."""
        inner = copy.copy(self)
        inner.files = self.files.within(folder)
        return inner

    def inner_store_folders(self, parent: str) -> list[str]:
        """Return the folders below `parent` that are stores of their own."""
        catalogs = self.files.list(parent, f"/{layout.CATALOG}")
        return [path.removesuffix(f"/{layout.CATALOG}") for path in catalogs]

    def pilots(self) -> list["Store"]:
        """Return the store of each pilot, a small trial run whose replies do not count."""
        return [self.within(folder) for folder in self.inner_store_folders(layout.PILOTS)]

    def drops(self) -> dict[str, "Store"]:
        """Return a store of what each `drop` took out, by the drop's name, oldest first."""
        return {
            folder.removeprefix(f"{layout.DROPPED}/"): self.within(folder)
            for folder in self.inner_store_folders(layout.DROPPED)
        }

    def exists(self) -> bool:
        """Return whether there is a store here, after completing any interrupted transaction."""
        self._finish_transaction()
        return self.files.exists(layout.CATALOG)

    def changes(self) -> int:
        """Return how many sweeps, imports, merges and drops have rewritten the store's records."""
        self.require()
        return self.files.read_record(layout.CATALOG, _CatalogHeader).changes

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

    def _finish_transaction(self) -> None:
        """Complete a transaction whose process was killed, or wait for one that is under way."""
        give_up_at = time.monotonic() + _LONGEST_TRANSACTION_S
        while has_unfinished_transaction(self.files):
            try:
                lock = take_lock(self.files)
            except InUse:
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(RETRY_EVERY_S)
                continue
            try:
                finish_transaction(self.files)
            finally:
                lock.release()

    def format(self) -> int:
        """Return the store's format version, which for a store yet to be made is the newest.

        Raise StoreError if it is newer than this release can read.
        """
        if not self.exists():
            return layout.FORMAT_VERSION
        version = self.files.read_record(layout.CATALOG, _CatalogHeader).format
        if version > layout.FORMAT_VERSION:
            raise StoreError(
                f"{self.files.location} has store format {version}, and this release reads up to "
                f"format {layout.FORMAT_VERSION}. Upgrade mindread."
            )
        return version

    def require(self) -> None:
        """Raise StoreError unless this is a store that this release can read.

        Like every method that calls `exists`, it first completes any interrupted transaction.
        """
        if self.exists():
            self.format()
        elif pilots := self.pilots():
            latest = max(pilot.files.location for pilot in pilots)  # They are named by their time.
            raise StoreError(
                f"{self.files.location} holds only pilots so far. `mindread plan` shows what they "
                f"cost, and `mindread show {latest}` the replies of the latest."
            )
        else:
            raise StoreError(
                f"{self.files.location} is not a mindread store: it has no {layout.CATALOG}. "
                "Give the folder that a sweep wrote with --out."
            )

    def catalog(self) -> Catalog:
        self.require()
        if self.format() == layout.FORMAT_VERSION:
            return self._catalog_as_written()
        return format_2.upgrade_catalog(self.files, self._catalog_as_written(), self.prompts())

    def prompts(self) -> Prompts:
        """Return every cell's prompts, including those that no study file lists any more."""
        if self.format() == layout.FORMAT_VERSION:
            return self._read_prompts(schema.PROMPTS.names)
        if self.format() == 1:
            prompts = format_1.read_prompts(self.files)
        else:
            prompts = self._read_prompts(format_2.PROMPT_COLUMNS)
        return format_2.upgrade_prompts(self._catalog_as_written(), prompts)

    def records(self) -> tuple[Catalog, Prompts]:
        """Return the catalog and the prompts, with the same cells in both."""
        catalog, prompts = self.catalog(), self.prompts()
        # Before format 3, a sweep could be killed between writing the two files.
        catalog.cells = [record for record in catalog.cells if record.key in prompts]
        return catalog, {record.key: prompts[record.key] for record in catalog.cells}

    def study(self) -> StudyRecord | None:
        """Return the copy of its study that the store keeps, or None if it has none."""
        if not self.files.exists(layout.STUDY):
            return None
        is_current = self.format() == layout.FORMAT_VERSION
        study = self.files.read_record(layout.STUDY, StudyRecord)
        return study if is_current else format_2.upgrade_study(self.files, study)

    def _catalog_as_written(self) -> Catalog:
        """Return the catalog without the upgrade from format 2, which needs the prompts."""
        if self.format() == 1:
            return format_1.read_catalog(self.files)
        return self.files.read_record(layout.CATALOG, Catalog)

    def _read_prompts(self, columns: list[str]) -> Prompts:
        if not self.files.exists(layout.PROMPTS):
            raise StoreError(
                f"{self.files.full_path(layout.PROMPTS)} is missing. Restore it from a copy."
            )
        prompts = defaultdict(list)
        for batch in parquet.read(self.files, layout.PROMPTS, columns).to_batches(_PROMPTS_AT_ONCE):
            rows = pl.DataFrame(batch)
            # Going through JSON is several times as fast as making a Python dict for each row.
            # msgspec gives defaults for any columns that an older format lacks.
            lines = rows.drop(CellKey._fields).write_ndjson()
            cells = rows.select(CellKey._fields).iter_rows()
            for cell, prompt in zip(cells, _PROMPT_DECODER.decode_lines(lines), strict=True):
                prompts[cell].append(prompt)
        return defaultdict(list, {CellKey(*cell): listed for cell, listed in prompts.items()})

    def runs(self) -> list[RunRecord]:
        """Return the record of each sweep and batch, oldest first. Pilots' runs give only spend."""
        records = []
        for path in self.files.list(layout.RUNS, ".json"):
            # A batch that the provider refuses has its record deleted, perhaps since the listing.
            with suppress(FileNotFoundError):
                records.append(self.files.read_record(path, RunRecord))
        for pilot in self.pilots():
            for run in pilot.runs():
                records.append(
                    RunRecord(run.id, run.version, run.started_at, spend=run.spend, is_pilot=True)
                )
        records.sort(key=lambda run: (run.started_at, run.updated_at))
        # A file-syncing program may have left copies of a run's file. The newest sorts last and wins.
        return list({run.id: run for run in records}.values())

    def exact_scores(self) -> pa.Table:
        """Return each option's probability, for the prompts where it was read from the model."""
        if not self.files.exists(layout.EXACT):
            return schema.EXACT.empty_table()
        if self.format() == 1:
            return format_1.read_exact_scores(self.files)
        return parquet.read(self.files, layout.EXACT, schema.EXACT.names)

    def samples(self, columns: Sequence[str] = (), dictionary_encoded: bool = False) -> Samples:
        """Return a snapshot of the samples, from which `columns` can be read.

        With `dictionary_encoded`, text columns may come dictionary-encoded.
        """
        if self.format() == 1:
            return Samples(self.files, columns, format_1.SampleReader(self.files))
        # This leaves out the journal's replies that do not count, or may yet not, because a call
        # that was sent before them was lost or is still in flight.
        reader = CensoringReader(self.files, self.runs())
        return Samples(
            self.files, columns, partial(reader.read, dictionary_encoded=dictionary_encoded)
        )

    def replies_set_aside(self) -> int:
        """Return how many replies are in `aside/`, having been paid for but not counted."""
        paths = self.files.list(layout.ASIDE, ".parquet")
        return sum(len(parquet.read(self.files, path, ["index"])) for path in paths)
