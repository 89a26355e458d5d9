"""Files embedded in the page as `data:` URLs, for a reader who was sent nothing else."""

import base64
import gzip
from typing import NamedTuple

import polars as pl

from storage.results import escape_formulas

# Every download adds to the size of the page, so each is limited.
_MAX_PLAIN_BYTES = 60_000
_MAX_GZIPPED_BYTES = 120_000
_MAX_ROWS = 20_000
_TRIAL_ROWS = 500  # So many rows are gzipped to estimate how many will fit.


class Download(NamedTuple):
    """A table as a file to download."""

    file_name: str
    url: str
    first_rows: int | None  # How many rows the file has if it is cut short, or else None.


def table_download(name: str, table: pl.DataFrame) -> Download:
    """Return the table as a CSV file: gzipped if it is large, and cut short if it is still too large."""
    rows = _rows_to_try(table)
    while True:
        csv = _csv(table.head(rows))
        first_rows = rows if rows < len(table) else None
        if len(csv) <= _MAX_PLAIN_BYTES:
            return Download(f"{name}.csv", data_url("text/csv", csv), first_rows)
        gzipped = _gzip(csv)
        if len(gzipped) <= _MAX_GZIPPED_BYTES:
            return Download(f"{name}.csv.gz", data_url("application/gzip", gzipped), first_rows)
        # Aim a tenth below the limit, so that the next try is likely to be the last.
        rows = int(0.9 * rows * _MAX_GZIPPED_BYTES / len(gzipped))


def _rows_to_try(table: pl.DataFrame) -> int:
    """Return how many rows to start with, so that a table far too large is never gzipped whole."""
    rows = min(len(table), _MAX_ROWS)
    if rows <= 2 * _TRIAL_ROWS:
        return rows
    trial_bytes = len(_gzip(_csv(table.head(_TRIAL_ROWS))))
    estimate = int(_TRIAL_ROWS * _MAX_GZIPPED_BYTES / trial_bytes)
    # More rows compress better, so a table of up to twice the estimate may still fit.
    return estimate if rows > 2 * estimate else rows


def _csv(table: pl.DataFrame) -> bytes:
    return escape_formulas(table).write_csv().encode()


def _gzip(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=6)


def data_url(media_type: str, data: bytes) -> str:
    """Return a URL that holds the data itself."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
