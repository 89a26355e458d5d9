"""A scenario's table of items, from a file or from the study itself, as rows of text."""

import json
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from storage.sheets import column_name, read_sheet

MAX_ITEMS = 200_000
MAX_FILE_BYTES = 256 << 20
SPECIAL_COLUMNS = ("id", "options")


class ItemRow(NamedTuple):
    place: str  # for messages
    cells: dict[str, Any]  # by column


def item_rows(source: Path | list[Any], needed: Collection[str]) -> list[ItemRow]:
    """Raises ValueError. `needed` are the columns that the prompts use."""
    rows = _listed(source) if isinstance(source, list) else _in_file(source, needed)
    found = list(islice(rows, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise ValueError(f"there are over {MAX_ITEMS:,} items, the limit; split the study")
    if not found:
        raise ValueError(f"{source if isinstance(source, Path) else 'it'} has no rows; add some")
    return found


def _listed(rows: list[Any]) -> Iterator[ItemRow]:
    found = [_row(f"row {number}", row) for number, row in enumerate(rows, 1)]
    valued = {name for row in found for name, value in row.cells.items() if value is not None}
    valued |= set(SPECIAL_COLUMNS)
    for place, cells in found:
        # YAML reads `{thing: Paris, France}` as a second key with no value.
        for stray in (name for name in cells if name not in valued):
            raise ValueError(f"{place}: `{stray:.80}` has no value; quote text that has a comma")
    return iter(found)


def _in_file(path: Path, needed: Collection[str]) -> Iterator[ItemRow]:
    readers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".parquet": _parquet}
    readers |= dict.fromkeys((".csv", ".tsv", ".txt"), _sheet)
    if not path.is_file():
        raise ValueError(f"there is no file {path}; give its path from the study file's folder")
    if path.suffix.lower() not in readers:
        raise ValueError(f'{path} is not .csv, .jsonl or .parquet; save it as "CSV UTF-8"')
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over the limit of 256 MiB; drop unused columns, or split it")
    return readers[path.suffix.lower()](path, needed)


def _sheet(path: Path, needed: Collection[str]) -> Iterator[ItemRow]:
    with path.open("rb") as file:
        for number, cells in read_sheet(file, str(path), needed, SPECIAL_COLUMNS):
            yield ItemRow(f"{path}, row {number}", cells)


def _json_lines(path: Path, needed: Collection[str]) -> Iterator[ItemRow]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            place = f"{path}, row {number}"
            try:  # numbers stay as they were typed
                row = json.loads(line.decode("utf-8-sig"), parse_int=str, parse_float=str)
            except (ValueError, RecursionError):
                raise ValueError(
                    f"{place}: not valid JSON in UTF-8; put one whole object on each line"
                ) from None
            yield _row(place, row)


def _parquet(path: Path, needed: Collection[str]) -> Iterator[ItemRow]:
    try:
        file = pq.ParquetFile(path)
        used = [n for n in file.schema_arrow.names if column_name(n) in {*needed, *SPECIAL_COLUMNS}]
        batches = map(_with_short_numbers, file.iter_batches(1024, columns=used))
        for number, row in enumerate((row for b in batches for row in b.to_pylist()), 1):
            yield _row(f"{path}, row {number}", row)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} is not a whole Parquet file ({error}); write it again") from None


def _with_short_numbers(rows: pa.RecordBatch) -> pa.RecordBatch:
    """By way of Python, a float32 of 0.1 would be 0.10000000149."""
    columns = [
        c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c
        for c in rows.columns
    ]
    return pa.record_batch(columns, rows.column_names)


def _row(place: str, row: Any) -> ItemRow:
    if not isinstance(row, Mapping):
        raise ValueError(f"{place}: expected columns and values, such as {{thing: a river}}")
    cells = {column_name(str(column)): value for column, value in row.items()}
    if len(cells) < len(row):
        raise ValueError(f"{place}: two columns differ only by case or spacing; keep one")
    return ItemRow(place, cells)
