"""Reading CSV files as spreadsheets save them.

A file may have any common separator, a byte order mark, a title above its header, and empty rows.
A cell in this file is a spreadsheet's cell.
"""

import csv
import io
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import IO, NamedTuple

# The start of a cell that a spreadsheet would run as a formula, also after blanks that it strips.
FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_LONGEST_CELL = 16 << 20
_SEPARATORS = ",;\t|"
# A sheet of one column is saved with no quotes, even around a comma. It is read with a separator
# that text does not hold.
_NO_SEPARATOR = "\x1f"
# The header is looked for only this near the start of the file.
_HEADER_WITHIN_BYTES = 1 << 16
_HEADER_WITHIN_LINES = 50


class SheetError(ValueError):
    """The message names the file, the row and the fix."""


class Row(NamedTuple):
    """A row below the header."""

    number: int  # as a spreadsheet counts
    cells: dict[str, str]  # by `column_name`
    separator: str  # the one that the file uses


class _Header(NamedTuple):
    """A line that may be the header, as one separator splits it."""

    line: int  # the number of its last line, since a quoted name may span several
    separator: str
    names: list[str]
    next_width: int  # how many cells the row below it has


@lru_cache(maxsize=64)
def column_name(text: str) -> str:
    """Return a header's text in the form in which names are compared."""
    return " ".join(text.split()).casefold()


def read_sheet(
    file: IO[bytes],
    name: str,
    needed: Collection[str],
    optional: Collection[str] = (),
    are_records: bool = False,
) -> Iterator[Row]:
    """Yield the rows below the header, which is the line that names the `needed` columns.

    `name` is the file's name for error messages. Blank rows and repeats of the header are skipped.
    With `are_records`, every row is an observation: it must also have the `optional` columns that
    the header has, and in a sheet of one column it may be empty or equal to the header.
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
    width = _width_to_cover(header, set(header.names) - {""})
    required_width = _width_to_cover(header, {*needed, *optional} if are_records else needed)
    # In a sheet of one column, a value may equal the column's name.
    may_repeat_header = width > 1 or not are_records
    for number, cells in _read_rows(lines, header, name):
        # In a sheet of one column, a record with no value is saved as "".
        is_empty_record = are_records and width == 1 and cells == [""]
        if _is_blank(cells) and not is_empty_record:
            continue
        if may_repeat_header and _is_header(cells, header):
            continue
        if len(cells) < required_width or not _is_blank(cells[width:]):
            raise SheetError(
                f"{name}, row {number}: its cells do not fit the header. Give a cell for each "
                "column, with double quotes around any that holds a separator or a line break."
            )
        # In a sheet of one column, only repeats above the first value are skipped.
        may_repeat_header = width > 1
        yield Row(number, dict(zip(header.names, cells, strict=False)), header.separator)


def _width_to_cover(header: _Header, columns: Collection[str]) -> int:
    """Return how many cells a row needs to reach the last of these columns that the header has."""
    positions = [header.names.index(column) for column in columns if column in header.names]
    return max(positions, default=-1) + 1


def _is_blank(cells: list[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def _is_header(cells: list[str], header: _Header) -> bool:
    return len(cells) == len(header.names) and all(
        column_name(cell) == name for cell, name in zip(cells, header.names, strict=True)
    )


def _find_header(
    start: bytes, name: str, needed: Collection[str], optional: Collection[str]
) -> _Header:
    """Return the line and the separator, in the file's first bytes, that best give the columns.

    Raise SheetError if even that line lacks a needed column, or names one twice.
    """
    lines = io.StringIO(start.decode("utf-8-sig", "surrogateescape"), newline="").readlines()
    _check_is_utf8(lines[0], f"{name}, line 1")

    def likeness(header: _Header) -> tuple[int, int, bool]:
        """Return a sort key by which the candidate that is most like the header is largest."""
        names = set(header.names) - {""}
        # A title may name a column too, but no row of as many cells follows it.
        heads_a_table = 1 < len(names) <= header.next_width
        return len(names & set(needed)), len(names & set(optional)), heads_a_table

    # `max` keeps the first of equals: the earliest line, and the earliest separator.
    candidates = []
    for first_line in range(min(len(lines), _HEADER_WITHIN_LINES)):
        splits = _split_by_each_separator(lines, first_line)
        best_split = max(splits, key=lambda split: (*likeness(split), len(split.names)))
        if any(best_split.names):
            candidates.append(best_split)
    if not candidates:
        raise SheetError(f"{name} has no header. Add a first row that reads {','.join(needed)}.")
    header = max(candidates, key=likeness)
    _check_is_utf8(lines[header.line - 1], f"{name}, line {header.line}")
    place = f"{name}, row {header.line}"
    names = [column for column in header.names if column]
    missing = [column for column in needed if column not in names]
    if missing:
        raise SheetError(
            f"{place}: the header has no column `{missing[0]}`, only {', '.join(names):.200}. Add "
            f"a header row that names {', '.join(needed)}."
        )
    for column in names:
        if names.count(column) > 1:
            raise SheetError(f"{place}: two columns are named `{column:.80}`. Name each once.")
    return header


def _split_by_each_separator(lines: list[str], first: int) -> Iterator[_Header]:
    """Yield the row that starts at line `first` as a candidate header, once for each separator."""
    for separator in _NO_SEPARATOR + _SEPARATORS:
        rows = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
        names = [column_name(cell) for cell in next(rows)]
        last_line = first + rows.line_num
        row_below = next((row for row in rows if not _is_blank(row)), [])
        yield _Header(last_line, separator, names, len(row_below))


def _read_rows(lines: Iterator[str], header: _Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its number. A line of spaces has no cells, like an empty line."""
    last_line = ""

    def remember_last_line() -> Iterator[str]:
        nonlocal last_line
        for line in lines:
            last_line = line
            yield line

    rows = csv.reader(
        remember_last_line(), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    number = header.line
    try:
        for number, cells in enumerate(rows, header.line + 1):
            _check_is_utf8("".join(cells), f"{name}, row {number}")
            yield number, [] if last_line.isspace() else cells
    except csv.Error as error:
        raise SheetError(
            f"{name}, row {number + 1}: {error}. Put the cell in double quotes, and double each "
            "quote inside it."
        ) from None


def _check_is_utf8(text: str, place: str) -> None:
    """Raise SheetError if the text has lone surrogates, which stand for bytes that were not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise SheetError(f'{place}: not UTF-8. Save it as "CSV UTF-8".') from None
