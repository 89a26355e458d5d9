"""Writing what an analysis makes: tables, charts and the report."""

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
    with tempfile.TemporaryDirectory(prefix="mindread-") as folder:
        parquet, csv = Path(folder, f"{name}.parquet"), Path(folder, f"{name}.csv")
        schema = first.to_arrow().schema
        with (
            pq.ParquetWriter(parquet, schema, compression="zstd") as exact,
            csv.open("wb") as sheet,
        ):
            for part in chain([first], filter(len, parts)):
                exact.write_table(part.to_arrow())
                part.with_columns(as_text).write_csv(sheet, include_header=part is first)
        for finished in (parquet, csv):
            store.files.copy_in(f"{layout.TABLES}/{finished.name}", finished)


def write_report(store: Store, page: str, charts: Mapping[str, str]) -> str:
    """Replace the page and its SVG charts, and return where the page is."""
    paths = {f"{layout.CHARTS}/{name}.svg": svg for name, svg in charts.items()}
    for outdated in set(store.files.list(layout.CHARTS, ".svg")) - paths.keys():
        store.files.delete(outdated)
    for path, svg in paths.items():
        store.files.write(path, svg.encode())
    store.files.write(layout.REPORT, page.encode())
    return store.files.show(layout.REPORT)
