"""The rows of a CSV, JSON Lines or Parquet file, one at a time. Faults raise ValueError."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from storage.sheets import column_name, read_sheet

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class Row(NamedTuple):
    place: str  # for messages
    cells: dict[str, Any]  # by column
    separator: str = ""  # of a sheet, in which no value has a type

    @classmethod
    def of(cls, place: str, row: Any) -> "Row":
        if not isinstance(row, Mapping):
            raise ValueError(f"{place}: expected columns and values, such as {{thing: a river}}")
        cells = {column_name(str(column)): value for column, value in row.items()}
        if len(cells) < len(row):
            raise ValueError(f"{place}: two columns differ only by case or spacing; keep one")
        return cls(place, cells)

    def text(self, column: str) -> str:
        """Empty if there is no value."""
        return self.as_text(self.cells.get(column), column)

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, str):
            return value.strip().replace("\r\n", "\n").encode(errors="replace").decode()
        if isinstance(value, list | tuple | Mapping | bytes):
            raise ValueError(f"{self.place}: `{column}` must be one text or number, not several")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and value.is_integer():  # pandas makes floats of whole numbers
            return str(int(value))
        return str(value)


def file_rows(
    path: Path, needed: Collection[str], optional: Collection[str], are_records: bool = False
) -> Iterator[Row]:
    """Other columns may be left out."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ValueError(f'{path} is not .csv, .jsonl or .parquet; save it as "CSV UTF-8"')
    if suffix == ".parquet":
        return _parquet(path, {*needed, *optional})
    return _json_lines(path) if "json" in suffix else _sheet(path, needed, optional, are_records)


def first_rows(path: Path, columns: Collection[str], count: int) -> list[Row]:
    """Return the first records of a file, with the other columns as well as these."""
    if path.suffix.lower() == ".parquet":
        return list(islice(_parquet(path, None, count), count))
    return list(islice(file_rows(path, (), columns, are_records=True), count))


def _sheet(
    path: Path, needed: Collection[str], optional: Collection[str], are_records: bool
) -> Iterator[Row]:
    with path.open("rb") as file:
        for row in read_sheet(file, name := str(path), needed, optional, are_records):
            yield Row(f"{name}, row {row.number}", row.cells, row.separator)


def _json_lines(path: Path) -> Iterator[Row]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # numbers stay as they were typed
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
            yield Row.of(place, row)


def _parquet(path: Path, wanted: Collection[str] | None, at_once: int = 1024) -> Iterator[Row]:
    """If no columns are `wanted`, read those that hold text."""
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        if wanted is None:
            texts = (field.name for field in file.schema_arrow if field.type in _TEXT_TYPES)
            used = list({column_name(name): name for name in texts}.values())
        else:
            used = [name for name in file.schema_arrow.names if column_name(name) in wanted]
        batches = map(_with_short_numbers, file.iter_batches(at_once, columns=used))
        for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
            yield Row.of(f"{path}, row {number}", row)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} is not a whole Parquet file ({error}); write it again") from None


def _with_short_numbers(rows: pa.RecordBatch) -> pa.RecordBatch:
    """By way of Python, a float32 of 0.1 would be 0.10000000149."""
    columns = [
        c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c
        for c in rows.columns
    ]
    return pa.record_batch(columns, rows.column_names)
