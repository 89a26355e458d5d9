"""The likelihood method's lines. They cost no money and are no samples, so they are kept apart.

A file is written whole and never changed. Small ones are joined, and a line that two hold counts once.
"""

import uuid
from collections.abc import Callable

import polars as pl
import pyarrow as pa

from storage import layout, parquet, schema
from storage.files import Files

IDENTITY = [*layout.CellKey._fields, "prompt", "fingerprint", "index"]
_SMALL_BYTES = 1 << 20
_MOST_SMALL_FILES = 32


def read_lines(files: Files, columns: list[str] = schema.LINES.names) -> pl.DataFrame:
    wanted = list(dict.fromkeys([*IDENTITY, *columns]))
    while True:
        try:
            paths = files.list(layout.LINES, ".parquet")
            tables = [parquet.read(files, path, wanted) for path in paths]
        except FileNotFoundError:  # a sweep has joined it to others
            continue
        lines = pl.DataFrame(
            pa.concat_tables(tables or [schema.LINES.empty_table().select(wanted)])
        )
        return lines.unique(IDENTITY, keep="first").sort(IDENTITY)


def add_lines(files: Files, rows: pa.Table, check_lock: Callable[[], None]) -> None:
    stamps = files.list(layout.LINES, ".parquet")
    small = [path for path, stamp in stamps.items() if stamp.size < _SMALL_BYTES]
    joined = small if len(small) >= _MOST_SMALL_FILES else []
    tables = [*(parquet.read(files, path, schema.LINES.names) for path in joined), rows]
    check_lock()
    parquet.write(files, f"{layout.LINES}/{uuid.uuid4().hex}.parquet", pa.concat_tables(tables))
    for path in joined:
        files.delete(path)
