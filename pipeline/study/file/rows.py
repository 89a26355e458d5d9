"""Reading a user's CSV, JSON Lines or Parquet file, one row at a time.

Items, a reference's answers and replies to import are read here. A fault in a file raises
ValueError, with a message for the user that names the row.
"""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from storage.sheets import column_name, read_sheet

MAX_FILE_BYTES = 256 << 20  # for a file that a study names
# What R, pandas and spreadsheets write in a cell that has no value.
MISSING_MARKERS = {"NA", "NaN", "#N/A", "#VALUE!", "#REF!", "#NAME?", "#DIV/0!", "#NUM!"}
_SHEET_SUFFIXES = (".csv", ".tsv", ".txt")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_PARQUET_SUFFIX = ".parquet"
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class FileRow(NamedTuple):
    """One row of a user's table."""

    place: str  # where it is, for messages: "things.csv, row 3"
    cells: dict[str, Any]  # by column name, in its normalised form
    separator: str = ""  # set only for a row of a sheet, in which every value is text

    @classmethod
    def of(cls, place: str, row: Any) -> "FileRow":
        """Make a row from a mapping of columns to values, and normalise the columns' names."""
        if not isinstance(row, Mapping):
            raise ValueError(f"{place}: expected columns and values, such as {{thing: a river}}")
        cells = {column_name(str(column)): value for column, value in row.items()}
        if len(cells) < len(row):
            raise ValueError(f"{place}: two columns differ only by case or spacing; keep one")
        return cls(place, cells)

    def text(self, column: str) -> str:
        """Return the column's value as text. It is empty if the row has no value there."""
        return self.as_text(self.cells.get(column), column)

    def as_text(self, value: Any, column: str) -> str:
        """Return one value as a person would type it. `column` is only for the error message."""
        if isinstance(value, str):
            text = value.strip().replace("\r\n", "\n")
            return text.encode(errors="replace").decode()  # a lone surrogate cannot be stored
        if isinstance(value, list | tuple | Mapping | bytes):
            raise ValueError(f"{self.place}: `{column}` must be one text or number, not several")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and value.is_integer():  # pandas makes floats of whole numbers
            return str(int(value))
        return str(value)


def check_file(path: Path) -> None:
    """Raise ValueError if a file that a study names is missing, or too large."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}; give its path from the study file's folder")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over the limit of 256 MiB; drop unused columns, or split it")


def read_rows(
    path: Path, needed: Collection[str], optional: Collection[str], are_records: bool = False
) -> Iterator[FileRow]:
    """Return the file's rows. Columns that are neither `needed` nor `optional` may be left out.

    `are_records` says that every row of a sheet counts, even an empty one or one that repeats the
    header. That is so for replies to import, and not for items.
    """
    suffix = path.suffix.lower()
    if suffix == _PARQUET_SUFFIX:
        return _read_parquet(path, {*needed, *optional})
    if suffix in _JSON_LINES_SUFFIXES:
        return _read_json_lines(path)
    if suffix in _SHEET_SUFFIXES:
        return _read_sheet(path, needed, optional, are_records)
    raise ValueError(f'{path} is not .csv, .jsonl or .parquet; save it as "CSV UTF-8"')


def read_first_rows(path: Path, columns: Collection[str], count: int) -> list[FileRow]:
    """Return the first `count` rows of a file of replies, with every column that holds text.

    `columns` are those that the caller expects. They help to find a sheet's header.
    """
    if path.suffix.lower() == _PARQUET_SUFFIX:
        rows = _read_parquet(path, columns=None, batch_size=count)
    else:
        rows = read_rows(path, needed=(), optional=columns, are_records=True)
    return list(islice(rows, count))


def _read_sheet(
    path: Path, needed: Collection[str], optional: Collection[str], are_records: bool
) -> Iterator[FileRow]:
    """Yield the rows of a file of separated values, as a spreadsheet program saves it."""
    name = str(path)
    with path.open("rb") as file:
        for row in read_sheet(file, name, needed, optional, are_records):
            yield FileRow(f"{name}, row {row.number}", row.cells, row.separator)


def _read_json_lines(path: Path) -> Iterator[FileRow]:
    """Yield a row for each line that is not blank. Numbers stay the text that was typed."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            place = f"{path}, row {number}"
            try:
                row = decoder.decode(line.decode("utf-8-sig"))
            except (ValueError, RecursionError):
                raise ValueError(
                    f"{place}: not valid JSON in UTF-8; put one whole object on each line"
                ) from None
            yield FileRow.of(place, row)


def _read_parquet(
    path: Path, columns: Collection[str] | None, batch_size: int = 1024
) -> Iterator[FileRow]:
    """Yield rows with those of these columns that the file has. None means all text columns."""
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        if columns is None:
            text_columns = (field.name for field in file.schema_arrow if field.type in _TEXT_TYPES)
            # Of columns whose names differ only by case or spacing, take one.
            names = list({column_name(name): name for name in text_columns}.values())
        else:
            names = [name for name in file.schema_arrow.names if column_name(name) in columns]
        batches = file.iter_batches(batch_size, columns=names)
        rows = chain.from_iterable(_widen_float32(batch).to_pylist() for batch in batches)
        for number, row in enumerate(rows, 1):
            yield FileRow.of(f"{path}, row {number}", row)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} is not a whole Parquet file ({error}); write it again") from None


def _widen_float32(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Convert float32 columns to float64 by way of text, so that 0.1 is not 0.10000000149."""
    columns = []
    for column in batch.columns:
        if column.type == pa.float32():
            column = column.cast(pa.string()).cast(pa.float64())
        columns.append(column)
    return pa.record_batch(columns, batch.column_names)
