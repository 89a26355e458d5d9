"""CSV files as spreadsheets save them: any separator, a BOM, a title, and empty rows."""

import csv
import io
from collections.abc import Collection, Iterator
from typing import IO, NamedTuple

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a sheet of one column, whose cells are saved with no quotes
_HEADER_WITHIN_BYTES = 1 << 16
_HEADER_WITHIN_LINES = 50


class SheetError(ValueError):
    """The message names the file, the row and the cure."""


class Row(NamedTuple):
    number: int  # as a spreadsheet counts
    cells: dict[str, str]  # by column


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def column_name(text: str) -> str:
    return " ".join(text.split()).casefold()


def read_sheet(file: IO[bytes], name: str, needed: Collection[str]) -> Iterator[Row]:
    """The rows below the header, which is the line that names the `needed` columns."""
    start = file.read(_HEADER_WITHIN_BYTES)
    if not start.decode("utf-8-sig", "replace").strip():
        return
    file.seek(0)
    # Bytes that are not UTF-8 become lone surrogates, so that their row can be named.
    lines = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
    header = _find_header(start, name, needed)
    for _ in range(header.line):
        next(lines)
    named = max(place for place, column in enumerate(header.names) if column) + 1
    fewest = max((header.names.index(column) + 1 for column in needed), default=0)
    for number, cells in _rows(lines, header, name):
        if not any(map(str.strip, cells)) or list(map(column_name, cells)) == header.names:
            continue
        if len(cells) < fewest or any(map(str.strip, cells[named:])):
            raise SheetError(
                f"{name}, row {number}: its cells do not fit the header. Give a cell for each "
                "column, with double quotes around any that holds a separator or a line break."
            )
        yield Row(number, dict(zip(header.names, cells, strict=False)))


def _find_header(start: bytes, name: str, needed: Collection[str]) -> _Header:
    lines = io.StringIO(start.decode("utf-8-sig", "surrogateescape"), newline="").readlines()
    _refuse_other_encodings(lines[0], f"{name}, line 1")
    splits = [_split(line, n, needed) for n, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1)]
    splits = [split for split in splits if any(split.names)]
    if not splits:
        raise SheetError(f"{name} has no header. Add a first row that reads {','.join(needed)}.")
    header = max(splits, key=lambda split: _found(split.names, needed))
    # A title may be the very name of a column, and a header with none of them is still wider.
    for later in splits[splits.index(header) + 1 :][:1]:
        if _filled(header.names) == 1 and _fit(later, needed) > _fit(header, needed):
            header = later
    _refuse_other_encodings(lines[header.line - 1], f"{name}, line {header.line}")
    place, names = f"{name}, row {header.line}", [column for column in header.names if column]
    if missing := [column for column in needed if column not in names]:
        raise SheetError(
            f"{place}: the header has no column `{missing[0]}`, only {', '.join(names):.200}. Add "
            f"a header row that names {', '.join(needed)}."
        )
    for column in (column for column in names if names.count(column) > 1):
        raise SheetError(f"{place}: two columns are named `{column:.80}`. Name each once.")
    return header


def _split(line: str, number: int, needed: Collection[str]) -> _Header:
    """By the separator that makes it most like a header."""
    splits = []
    for separator in _NO_SEPARATOR + _SEPARATORS:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        splits.append(_Header(number, separator, list(map(column_name, cells))))
    return max(splits, key=lambda split: (_found(split.names, needed), len(split.names)))


def _fit(header: _Header, needed: Collection[str]) -> tuple[int, int]:
    return _found(header.names, needed), _filled(header.names)


def _found(names: list[str], needed: Collection[str]) -> int:
    return len(set(needed) & set(names))


def _filled(names: list[str]) -> int:
    return sum(map(bool, names))


def _rows(lines: Iterator[str], header: _Header, name: str) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    number = header.line
    try:
        for number, cells in enumerate(rows, header.line + 1):
            _refuse_other_encodings("".join(cells), f"{name}, row {number}")
            yield number, cells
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
