"""The user's own CSV of corrections, as spreadsheets save it. We only ever read it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from storage import StoreError, layout
from storage.files import Files

COLUMNS = ("scenario", "text", "label")
_SEPARATORS = ",;\t|"
# The apostrophe that our tables put before text that a spreadsheet would run.
_FORMULA_GUARD = re.compile(r"\A'(?=\s*[=+\-@＝＋－＠]|[\t\r])")


class Correction(NamedTuple):
    number: int  # of its row, as a spreadsheet counts
    scenario: str
    text: str
    label: str


def read_corrections(files: Files) -> list[Correction]:
    if not files.exists(layout.CORRECTIONS):
        return []
    name = files.show(layout.CORRECTIONS)
    try:
        content = files.read(layout.CORRECTIONS).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise StoreError(f'{name}, line {line}: not UTF-8. Save it as "CSV UTF-8".') from None
    if not content.strip():
        return []
    rows = _rows(content, _separator(content, name), name)
    # Whatever stands above the header is a title.
    header = next((_names(cells) for _, cells in rows if _is_header(cells)), [])
    if any(header.count(column) != 1 for column in COLUMNS):
        raise StoreError(f"{name}: name each of {', '.join(COLUMNS)} once in the header row.")
    return [
        _correction(number, cells, header, name)
        for number, cells in rows
        if any(map(str.strip, cells)) and _names(cells) != header
    ]


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_header(cells: list[str]) -> bool:
    return set(COLUMNS) <= set(_names(cells))


def _separator(content: str, name: str) -> str:
    """The one that splits some line into the header's names."""
    for line in content.splitlines():
        for separator in _SEPARATORS:
            if _is_header(line.replace('"', "").split(separator)):
                return separator
    raise StoreError(f"{name} has no header. Add a first row that reads {','.join(COLUMNS)}.")


def _rows(content: str, separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(content, newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(rows, 1):
            yield number, cells
    except csv.Error as error:
        raise StoreError(
            f"{name}, row {number + 1}: {error}. Put the reply in double quotes, and double each "
            "quote inside it."
        ) from None


def _correction(number: int, cells: list[str], header: list[str], name: str) -> Correction:
    places = [header.index(column) for column in COLUMNS]
    named = max(place for place, column in enumerate(header) if column) + 1
    if len(cells) <= max(places) or any(map(str.strip, cells[named:])):
        raise StoreError(
            f"{name}, row {number}: its cells do not fit the header. Give a scenario, a text and "
            "a label, with double quotes around any that holds a separator or a line break."
        )
    scenario, text, label = (_FORMULA_GUARD.sub("", cells[place]) for place in places)
    if not text.strip():
        raise StoreError(f"{name}, row {number}: `text` is empty. Paste the whole reply there.")
    return Correction(number, scenario.strip(), text, label.strip())
