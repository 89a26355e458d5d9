"""CSV files as spreadsheets save them: any separator, a BOM, a title, and empty rows."""

import csv
import io
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import IO, NamedTuple

# What a spreadsheet would run, also after blanks that it strips.
FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_LONGEST_CELL = 16 << 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a sheet of one column, whose cells are saved with no quotes
_HEADER_WITHIN_BYTES = 1 << 16
_HEADER_WITHIN_LINES = 50


class SheetError(ValueError):
    """The message names the file, the row and the cure."""


class Row(NamedTuple):
    number: int  # as a spreadsheet counts
    cells: dict[str, str]  # by column
    separator: str


class _Header(NamedTuple):
    line: int  # its last
    separator: str
    names: list[str]
    next_width: int  # how many cells the row below it has


@lru_cache(maxsize=64)
def column_name(text: str) -> str:
    return " ".join(text.split()).casefold()


def read_sheet(
    file: IO[bytes],
    name: str,
    needed: Collection[str],
    optional: Collection[str] = (),
    are_records: bool = False,
) -> Iterator[Row]:
    """The rows below the header, which is the line that names the `needed` columns.

    If rows `are_records`, each counts: it must be whole, and may be like the header or hold nothing.
    """
    start = file.read(_HEADER_WITHIN_BYTES)
    if not start.decode("utf-8-sig", "replace").strip():
        return
    file.seek(0)
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))  # a reply can be long
    # Bytes that are not UTF-8 become lone surrogates, so that their row can be named.
    lines = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
    header = _find_header(start, name, needed, optional)
    for _ in range(header.line):
        next(lines)
    named = max(place for place, column in enumerate(header.names) if column) + 1
    used = [
        column for column in (*needed, *(optional if are_records else ())) if column in header.names
    ]
    fewest = max((header.names.index(column) + 1 for column in used), default=0)
    is_first = not are_records
    for number, cells in _rows(lines, header, name):
        is_header = _is_header(cells, header) and (named > 1 or is_first)
        # In a sheet of one column, a record with no value is saved as "".
        is_empty_record = are_records and named == 1 and cells == [""]
        is_blank = not any(map(str.strip, cells)) and not is_empty_record
        if is_blank or is_header:
            continue
        if len(cells) < fewest or any(map(str.strip, cells[named:])):
            raise SheetError(
                f"{name}, row {number}: its cells do not fit the header. Give a cell for each "
                "column, with double quotes around any that holds a separator or a line break."
            )
        is_first = False
        yield Row(number, dict(zip(header.names, cells, strict=False)), header.separator)


def _is_header(cells: list[str], header: _Header) -> bool:
    return len(cells) == len(header.names) and all(
        column_name(cell) == name for cell, name in zip(cells, header.names, strict=True)
    )


def _find_header(
    start: bytes, name: str, needed: Collection[str], optional: Collection[str]
) -> _Header:
    lines = io.StringIO(start.decode("utf-8-sig", "surrogateescape"), newline="").readlines()
    _refuse_other_encodings(lines[0], f"{name}, line 1")

    def likeness(header: _Header) -> tuple[int, int, bool]:
        """A title may name a column too, but no row of as many cells follows it."""
        names = set(header.names) - {""}
        heads_a_table = 1 < len(names) <= header.next_width
        return len(names & set(needed)), len(names & set(optional)), heads_a_table

    splits = [
        max(_splits(lines, first), key=lambda split: (*likeness(split), len(split.names)))
        for first in range(min(len(lines), _HEADER_WITHIN_LINES))
    ]
    if not (splits := [split for split in splits if any(split.names)]):
        raise SheetError(f"{name} has no header. Add a first row that reads {','.join(needed)}.")
    header = max(splits, key=likeness)
    _refuse_other_encodings(lines[header.line - 1], f"{name}, line {header.line}")
    place = f"{name}, row {header.line}"
    names = [column for column in header.names if column]
    if missing := [column for column in needed if column not in names]:
        raise SheetError(
            f"{place}: the header has no column `{missing[0]}`, only {', '.join(names):.200}. Add "
            f"a header row that names {', '.join(needed)}."
        )
    for column in (column for column in names if names.count(column) > 1):
        raise SheetError(f"{place}: two columns are named `{column:.80}`. Name each once.")
    return header


def _splits(lines: list[str], first: int) -> Iterator[_Header]:
    """The row that starts at this line, by each separator."""
    for separator in _NO_SEPARATOR + _SEPARATORS:
        rows = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
        names, last = list(map(column_name, next(rows))), first + rows.line_num
        below = next((row for row in rows if any(map(str.strip, row))), [])
        yield _Header(last, separator, names, len(below))


def _rows(lines: Iterator[str], header: _Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its number. A line of spaces has no cells, like an empty line."""
    last_line = ""

    def remembered() -> Iterator[str]:
        nonlocal last_line
        for line in lines:
            last_line = line
            yield line

    rows = csv.reader(remembered(), delimiter=header.separator, skipinitialspace=True, strict=True)
    number = header.line
    try:
        for number, cells in enumerate(rows, header.line + 1):
            _refuse_other_encodings("".join(cells), f"{name}, row {number}")
            yield number, [] if last_line.isspace() else cells
    except csv.Error as error:
        raise SheetError(
            f"{name}, row {number + 1}: {error}. Put the cell in double quotes, and double each "
            "quote inside it."
        ) from None


def _refuse_other_encodings(text: str, place: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise SheetError(f'{place}: not UTF-8. Save it as "CSV UTF-8".') from None
