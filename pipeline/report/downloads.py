"""Files embedded in the page as `data:` URLs, for a reader who was sent nothing else.

A download is a whole table. One that does not fit is not offered, and the page says where it is.
"""

import base64
import gzip
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from storage.results import escape_formulas

_MAX_PLAIN_BYTES = 200_000  # A larger file is gzipped.
_TRIAL_ROWS = 500  # So many rows are gzipped to estimate the size of a long table.
# More rows compress better, so a table may fit although its estimate is this many times too large.
_LARGEST_OVERESTIMATE = 1.5


class Download(NamedTuple):
    """A file to download."""

    file_name: str
    url: str


def table_downloads(tables: Mapping[str, pl.DataFrame], max_bytes: int) -> dict[str, Download]:
    """Return the tables as CSV files, the smallest first, for as long as their URLs fit in `max_bytes`."""
    downloads = {}
    for name in sorted(tables, key=lambda name: tables[name].estimated_size()):
        table = tables[name]
        if _estimated_url_bytes(table) > _LARGEST_OVERESTIMATE * max_bytes:
            continue
        csv = _csv(table)
        if len(csv) <= _MAX_PLAIN_BYTES:
            download = Download(f"{name}.csv", data_url("text/csv", csv))
        else:
            download = Download(f"{name}.csv.gz", data_url("application/gzip", _gzip(csv)))
        if len(download.url) <= max_bytes:
            downloads[name] = download
            max_bytes -= len(download.url)
    return downloads


def _estimated_url_bytes(table: pl.DataFrame) -> float:
    """Estimate a long table's size from its first rows, so that one far too large is never gzipped."""
    if len(table) <= 2 * _TRIAL_ROWS:
        return 0
    trial_url = data_url("", _gzip(_csv(table.head(_TRIAL_ROWS))))
    return len(trial_url) * len(table) / _TRIAL_ROWS


def _csv(table: pl.DataFrame) -> bytes:
    return escape_formulas(table).write_csv().encode()


def _gzip(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=3)


def text_download(file_name: str, text: str) -> Download:
    """Return a text, such as Markdown or LaTeX, as a file."""
    return Download(file_name, data_url("text/plain;charset=utf-8", text.encode()))


def data_url(media_type: str, data: bytes) -> str:
    """Return a URL that holds the data itself."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
