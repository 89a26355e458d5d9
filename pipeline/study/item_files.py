"""A scenario's table of items, from a file or from the study itself, as rows of text."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.study.row_files import Row, file_rows

MAX_ITEMS = 200_000
MAX_FILE_BYTES = 256 << 20
SPECIAL_COLUMNS = ("id", "options")


def item_rows(source: Path | list[Any], needed: Collection[str]) -> list[Row]:
    """Raises ValueError. `needed` are the columns that the prompts use."""
    rows = _listed(source) if isinstance(source, list) else _in_file(source, needed)
    found = list(islice(rows, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise ValueError(f"there are over {MAX_ITEMS:,} items, the limit; split the study")
    if not found:
        raise ValueError(f"{source if isinstance(source, Path) else 'it'} has no rows; add some")
    return found


def _listed(rows: list[Any]) -> Iterator[Row]:
    found = [Row.of(f"row {number}", row) for number, row in enumerate(rows, 1)]
    valued = {name for row in found for name, value in row.cells.items() if value is not None}
    valued |= set(SPECIAL_COLUMNS)
    for place, cells, _ in found:
        # YAML reads `{thing: Paris, France}` as a second key with no value.
        for stray in (name for name in cells if name not in valued):
            raise ValueError(f"{place}: `{stray:.80}` has no value; quote text that has a comma")
    return iter(found)


def _in_file(path: Path, needed: Collection[str]) -> Iterator[Row]:
    if not path.is_file():
        raise ValueError(f"there is no file {path}; give its path from the study file's folder")
    rows = file_rows(path, needed, SPECIAL_COLUMNS)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over the limit of 256 MiB; drop unused columns, or split it")
    return rows
