"""What an analysis makes: tables, charts and the report. They replace the last ones together."""

import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import polars as pl
import pyarrow.parquet as pq

from storage import StoreChanged, StoreError, layout
from storage.change import Change, finish, is_unfinished
from storage.files import Files
from storage.lock import holding_lock
from storage.reader import Store
from storage.sheets import FORMULA_START

_ABANDONED_AFTER_S = 86_400
_LONGEST_PUBLISHING_S = 120.0


class Basis(NamedTuple):
    """The state that an analysis began in. It may replace the tables only while this still holds."""

    changes: int  # of the store
    last_analysis: bytes | None


class _Origin(msgspec.Struct):
    store: str


class Output:
    """A folder of results: the store's own, or another."""

    def __init__(self, files: Files) -> None:
        self.files = files
        for folder, written_at in self._drafts().items():
            if is_unfinished(files, folder):  # no lock is needed, as a staged file moves only once
                finish(files, folder)
            elif time.time() - written_at > _ABANDONED_AFTER_S:
                files.delete_folder(folder)

    @classmethod
    def for_store(cls, store: Store, location: str | None) -> "Output":
        if location is None or (other := Store(location)).files.is_same(store.files):
            return cls(store.files)
        if other.exists() or other.files.lies_in(store.files, layout.OWN_FOLDERS):
            raise StoreError(
                f"{other.files.location} is a store, or a part of one. Give --out a folder of its own."
            )
        output = cls(other.files)
        for name in () if other.files.exists(layout.ORIGIN) else (layout.REPORT, layout.TABLES):
            if other.files.exists(name):
                raise StoreError(
                    f"{other.files.show(name)} is not from `analyze --out`. Give another folder."
                )
        return output

    def store(self) -> Store:
        """That the results are of."""
        here = Store(self.files.location)
        if here.exists() or not self.files.exists(layout.ORIGIN):
            return here
        return Store(self.files.record(layout.ORIGIN, _Origin).store)

    def table_names(self) -> list[str]:
        return [Path(path).stem for path in self.files.list(layout.TABLES, ".parquet")]

    def scan_table(self, name: str) -> pl.LazyFrame:
        """As it is now, whatever a later analysis writes."""
        return pl.scan_parquet(self.files.read(f"{layout.TABLES}/{name}.parquet"))

    def basis(self, store: Store) -> Basis:
        written = self.files.exists(layout.ANALYSIS)
        return Basis(store.changes(), self.files.read(layout.ANALYSIS) if written else None)

    @contextmanager
    def replacing(self, store: Store, basis: Basis) -> Iterator["Draft"]:
        """Replace the results with the draft. Raises StoreChanged if it may be out of date."""
        analysis_id = uuid.uuid4().hex
        change = Change(self.files, f"{layout.ANALYSES}/{analysis_id}")
        try:
            yield (draft := Draft(self.files.within(change.staging)))
            draft.files.write(layout.ANALYSIS, msgspec.json.encode({"id": analysis_id}))
            if not self.files.is_same(store.files):
                draft.files.write(layout.ORIGIN, msgspec.json.encode(_Origin(store.files.location)))
            with holding_lock(self.files.within(layout.PUBLISHING), _LONGEST_PUBLISHING_S):
                if self.basis(store) != basis:
                    raise StoreChanged(
                        f"{store.files.location} kept changing as it was being analysed. Try again."
                    )
                for chart in self.files.list(layout.CHARTS, ".svg"):
                    if self.files.read(chart).endswith(_signature(chart)):
                        change.delete(chart)
                change.commit()
        finally:
            change.abandon()

    def _drafts(self) -> dict[str, float]:
        """Each one's folder, and when it was written to."""
        stamps = self.files.list(layout.ANALYSES).items()
        return {"/".join(path.split("/")[:2]): stamp.modified for path, stamp in stamps}


class Draft:
    def __init__(self, files: Files) -> None:
        self.files = files

    def write_labels(self, file: IO[bytes]) -> None:
        self.files.copy_in(layout.LABELS, file)

    def write_table(self, name: str, parts: Iterable[pl.DataFrame]) -> None:
        """The first part gives the columns, and may be empty."""
        first = next(parts := iter(parts))
        with tempfile.TemporaryFile() as parquet, tempfile.TemporaryFile() as sheet:
            with pq.ParquetWriter(parquet, first.to_arrow().schema, compression="zstd") as exact:
                for part in chain([first], filter(len, parts)):
                    exact.write_table(part.to_arrow())
                    as_sheet(part).write_csv(sheet, include_header=part is first)
            self.files.copy_in(f"{layout.TABLES}/{name}.parquet", parquet)
            self.files.copy_in(f"{layout.TABLES}/{name}.csv", sheet)

    def write_report(self, page: str, charts: Mapping[str, str]) -> None:
        for name, svg in charts.items():
            path = f"{layout.CHARTS}/{name}.svg"
            self.files.write(path, svg.encode() + _signature(path))
        self.files.write(layout.REPORT, page.encode())


def as_sheet(table: pl.DataFrame) -> pl.DataFrame:
    """With nothing that a spreadsheet would run."""
    return table.with_columns(pl.col(pl.String).str.replace(FORMULA_START, "'${1}"))


def _signature(path: str) -> bytes:
    # With its name, so that a user's renamed copy is not taken for an outdated chart of ours.
    return f"<!-- mindread: {path} -->".encode()
