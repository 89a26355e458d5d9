"""Writing an analysis's tables, charts and report.

They are staged in a folder, and then replace those of the last analysis in one transaction.
"""

import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import polars as pl
import pyarrow.parquet as pq

from storage import StoreChanged, StoreError, layout
from storage.files import Files
from storage.lock import holding_lock
from storage.reader import Store
from storage.sheets import FORMULA_START
from storage.transaction import Transaction, finish_transaction, has_unfinished_transaction

_SPECIFICATION = ".vl.json"
_METHODS_SIGNATURE = b"\n<!-- Each analysis by mindread rewrites this file, so edit a copy. -->\n"
_ABANDONED_AFTER_S = 86_400  # a staging folder this old is taken to be a killed analysis's
_LONGEST_PUBLISHING_S = 120.0  # how long to wait while another analysis replaces the tables


class StartingState(NamedTuple):
    """The state that an analysis began in. It may replace the tables only while this still holds."""

    changes: int  # how many sweeps, imports, merges and drops the store had had
    last_analysis: bytes | None  # the id file of the analysis that had written the tables


class Chart(NamedTuple):
    """A chart as it is drawn, and as Vega-Lite's JSON, from which it can be restyled."""

    svg: str
    specification: dict[str, Any]


class ReportFiles(NamedTuple):
    """What an analysis writes for people to read."""

    page: str
    methods: str  # in Markdown
    charts: Mapping[str, Chart]  # by name
    latex: Mapping[str, str]  # by the table's name


class _Origin(msgspec.Struct):
    """Names the store that the results in another folder came from."""

    store: str


class ResultsFolder:
    """The folder that an analysis writes to: the store itself, or one that `--out` names.

    Opening it completes or clears away what earlier analyses left when they were killed.
    """

    def __init__(self, files: Files) -> None:
        self.files = files
        for folder, written_at in self._staging_folders().items():
            if has_unfinished_transaction(files, folder):
                # No lock is needed, as a staged file can be moved only once.
                finish_transaction(files, folder)
            elif time.time() - written_at > _ABANDONED_AFTER_S:
                files.delete_folder(folder)

    @classmethod
    def for_store(cls, store: Store, location: str | None) -> "ResultsFolder":
        """Return the folder at `location`, or the store's own if that is None.

        Raise StoreError if writing there could overwrite a store or the user's files.
        """
        if location is None:
            return cls(store.files)
        other = Store(location)
        if other.files.is_same(store.files):
            return cls(store.files)
        if other.exists() or other.files.lies_in(store.files, layout.OWN_FOLDERS):
            raise StoreError(
                f"{other.files.location} is a store, or a part of one. Give --out a folder of its own."
            )
        output = cls(other.files)
        if other.files.exists(layout.ORIGIN):  # an earlier analysis wrote here
            return output
        for name in (layout.REPORT, layout.TABLES):
            if other.files.exists(name):
                raise StoreError(
                    f"{other.files.full_path(name)} is not from `analyze --out`. Give another folder."
                )
        return output

    def store(self) -> Store:
        """Return the store that these results were computed from."""
        here = Store(self.files.location)
        if here.exists() or not self.files.exists(layout.ORIGIN):
            return here
        return Store(self.files.read_record(layout.ORIGIN, _Origin).store)

    def table_names(self) -> list[str]:
        return [Path(path).stem for path in self.files.list(layout.TABLES, ".parquet")]

    def scan_table(self, name: str) -> pl.LazyFrame:
        """Return a table as it is now. Its bytes are read at once, so a later analysis cannot change it."""
        return pl.scan_parquet(self.files.read(f"{layout.TABLES}/{name}.parquet"))

    def chart_names(self) -> list[str]:
        paths = self.files.list(layout.CHARTS, _SPECIFICATION)
        return [Path(path).name.removesuffix(_SPECIFICATION) for path in paths]

    def chart_specification(self, name: str) -> dict[str, Any]:
        """Return a chart in Vega-Lite's JSON, with its data."""
        content = self.files.read(f"{layout.CHARTS}/{name}{_SPECIFICATION}")
        return msgspec.json.decode(content, type=dict[str, Any])

    def _methods_path(self) -> str:
        """Return where to write the methods, which is never over a file that the user wrote."""
        if self.files.exists(layout.METHODS):
            is_ours = self.files.read(layout.METHODS).endswith(_METHODS_SIGNATURE)
            return layout.METHODS if is_ours else layout.SPARE_METHODS
        return layout.METHODS

    def current_state(self, store: Store) -> StartingState:
        """Return the present state of the store and of these results."""
        has_tables = self.files.exists(layout.ANALYSIS)
        last_analysis = self.files.read(layout.ANALYSIS) if has_tables else None
        return StartingState(store.changes(), last_analysis)

    @contextmanager
    def replacing(self, store: Store, basis: StartingState) -> Iterator["StagedResults"]:
        """Yield a place to write new results, which replace the old ones at the end of the block.

        Raise StoreChanged if the store or the results have changed since `basis` was taken.
        """
        analysis_id = uuid.uuid4().hex
        transaction = Transaction(self.files, f"{layout.ANALYSES}/{analysis_id}")
        try:
            staged = StagedResults(self.files.within(transaction.staging), self._methods_path())
            yield staged
            staged.files.write(layout.ANALYSIS, msgspec.json.encode({"id": analysis_id}))
            if not self.files.is_same(store.files):
                staged.files.write(
                    layout.ORIGIN, msgspec.json.encode(_Origin(store.files.location))
                )
            with holding_lock(self.files.within(layout.PUBLISHING), _LONGEST_PUBLISHING_S):
                if self.current_state(store) != basis:
                    raise StoreChanged(
                        f"{store.files.location} kept changing as it was being analysed. Try again."
                    )
                # Our old charts go, and files that the user put beside them stay.
                for chart in self.files.list(layout.CHARTS, ".svg"):
                    if self.files.read(chart).endswith(_signature(chart)):
                        transaction.delete(chart)
                        transaction.delete(chart.removesuffix(".svg") + _SPECIFICATION)
                transaction.commit()
        finally:
            transaction.abandon()

    def _staging_folders(self) -> dict[str, float]:
        """Return each unfinished analysis's staging folder, with a time when it was written to."""
        folders = {}
        for path, stat in self.files.list(layout.ANALYSES).items():
            analysis_id = path.split("/")[1]
            folders[f"{layout.ANALYSES}/{analysis_id}"] = stat.modified
        return folders


class StagedResults:
    """Writes the results of one analysis to its staging folder."""

    def __init__(self, files: Files, methods_path: str) -> None:
        self.files = files
        self._methods_path = methods_path

    def write_labels(self, file: IO[bytes]) -> None:
        """Copy in the table of labels, from an open file that is already in Parquet."""
        self.files.copy_in(layout.LABELS, file)

    def write_table(self, name: str, parts: Iterable[pl.DataFrame]) -> None:
        """Write a table as Parquet and as CSV. The first part gives the columns, and may be empty."""
        parts = iter(parts)
        first = next(parts)
        with tempfile.TemporaryFile() as parquet_file, tempfile.TemporaryFile() as csv_file:
            with pq.ParquetWriter(
                parquet_file, first.to_arrow().schema, compression="zstd"
            ) as parquet_writer:
                for part in chain([first], filter(len, parts)):
                    parquet_writer.write_table(part.to_arrow())
                    escape_formulas(part).write_csv(csv_file, include_header=part is first)
            self.files.copy_in(f"{layout.TABLES}/{name}.parquet", parquet_file)
            self.files.copy_in(f"{layout.TABLES}/{name}.csv", csv_file)

    def write_report(self, report: ReportFiles) -> None:
        """Write the page and the methods, and the files of each chart and each LaTeX table."""
        for name, chart in report.charts.items():
            path = f"{layout.CHARTS}/{name}.svg"
            self.files.write(path, chart.svg.encode() + _signature(path))
            specification = msgspec.json.encode(chart.specification)
            self.files.write(f"{layout.CHARTS}/{name}{_SPECIFICATION}", specification)
        for name, table in report.latex.items():
            self.files.write(f"{layout.TABLES}/{name}.tex", table.encode())
        self.files.write(self._methods_path, report.methods.encode() + _METHODS_SIGNATURE)
        self.files.write(layout.REPORT, report.page.encode())


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    # Searching is far quicker than replacing, and few columns have such a text.
    found = table.select(pl.col(pl.String).str.contains(FORMULA_START).any())
    names = [column.name for column in found if column.item()]
    return table.with_columns(table[name].str.replace(FORMULA_START, "'${1}") for name in names)


def _signature(path: str) -> bytes:
    """Return the comment that ends each of our charts, so that the next analysis may delete it.

    It holds the chart's path, so that a user's renamed copy is not taken for one of ours.
    """
    return f"<!-- mindread: {path} -->".encode()
