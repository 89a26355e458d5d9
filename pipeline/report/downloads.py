"""Tables as files inside the page, for a reader who was sent nothing else."""

import base64
import gzip
from typing import NamedTuple

import polars as pl

from storage.results import as_sheet

_LARGEST_PLAIN, _LARGEST_ZIPPED = 60_000, 120_000  # bytes
_MOST_ROWS = 20_000


class Download(NamedTuple):
    file: str
    address: str
    first_rows: int | None  # if it has only those


def table_download(name: str, table: pl.DataFrame) -> Download:
    rows = min(len(table), _MOST_ROWS)
    while True:
        sheet = as_sheet(table.head(rows)).write_csv().encode()
        is_plain = len(sheet) <= _LARGEST_PLAIN
        data = sheet if is_plain else gzip.compress(sheet, 6)
        if len(data) <= _LARGEST_ZIPPED:
            break
        rows = int(0.9 * rows * _LARGEST_ZIPPED / len(data))
    file, kind = (f"{name}.csv", "text/csv") if is_plain else (f"{name}.csv.gz", "application/gzip")
    return Download(file, data_address(kind, data), rows if rows < len(table) else None)


def data_address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
