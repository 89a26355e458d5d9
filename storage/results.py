"""What an analysis makes: tables, charts and the report."""

import tempfile
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from storage import layout
from storage.reader import Store

# What a spreadsheet would run, also after blanks that it strips.
_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"


def write_table(store: Store, name: str, parts: Iterable[pl.DataFrame]) -> None:
    """The first part gives the columns, and may be empty."""
    as_text = pl.col(pl.String).str.replace(_FORMULA_START, "'${1}")
    first = next(parts := iter(parts))
    with tempfile.TemporaryFile() as parquet, tempfile.TemporaryFile() as sheet:
        with pq.ParquetWriter(parquet, first.to_arrow().schema, compression="zstd") as exact:
            for part in chain([first], filter(len, parts)):
                exact.write_table(part.to_arrow())
                part.with_columns(as_text).write_csv(sheet, include_header=part is first)
        store.files.copy_in(f"{layout.TABLES}/{name}.parquet", parquet)
        store.files.copy_in(f"{layout.TABLES}/{name}.csv", sheet)


def table_names(store: Store) -> list[str]:
    return [Path(path).stem for path in store.files.list(layout.TABLES, ".parquet")]


def scan_table(store: Store, name: str) -> pl.LazyFrame:
    """As it is now, whatever a later analysis writes."""
    return pl.scan_parquet(store.files.read(f"{layout.TABLES}/{name}.parquet"))


def write_report(store: Store, page: str, charts: Mapping[str, str]) -> None:
    """Replace the page and its SVG charts."""
    paths = {f"{layout.CHARTS}/{name}.svg": svg for name, svg in charts.items()}
    for other in store.files.list(layout.CHARTS, ".svg").keys() - paths.keys():
        if store.files.read(other).endswith(_signature(other)):
            store.files.delete(other)
    for path, svg in paths.items():
        store.files.write(path, svg.encode() + _signature(path))
    store.files.write(layout.REPORT, page.encode())


def _signature(path: str) -> bytes:
    # With its name, so that a user's renamed copy is not taken for an outdated chart of ours.
    return f"<!-- mindread: {path} -->".encode()
