"""Writing what an analysis makes: tables, charts and the report."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from storage import layout
from storage.reader import Store

# What a spreadsheet would run, also after blanks that it strips.
_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"


def write_table(store: Store, name: str, table: pl.LazyFrame) -> None:
    as_text = pl.col(pl.String).str.replace(_FORMULA_START, "'${1}")
    with tempfile.TemporaryDirectory(prefix="mindread-") as folder:
        parquet, csv = Path(folder, f"{name}.parquet"), Path(folder, f"{name}.csv")
        table.sink_parquet(parquet)
        table.with_columns(as_text).sink_csv(csv)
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
