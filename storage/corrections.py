"""corrections.csv, in which the user gives labels that replace the reader's for some replies.

A label is the answer that is read from a reply. The user edits the file in a spreadsheet, and
mindread writes one only when it merges stores.
"""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from storage import StoreError, layout
from storage.files import Files
from storage.sheets import FORMULA_START, Row, SheetError, read_sheet

COLUMNS = ("scenario", "text", "label")
JUDGE_COLUMN = "judge"  # optional
# The apostrophe that our tables put before text that a spreadsheet would run.
_FORMULA_GUARD = re.compile(r"\A'(?=\s*[=+\-@＝＋－＠]|[\t\r])")


class Correction(NamedTuple):
    """The label that the user gives to every reply with this text in this scenario."""

    number: int  # of its row, as a spreadsheet counts
    scenario: str
    text: str
    label: str  # empty if the reply is to have no label
    judge: str = ""  # the judge whose label it replaces, if not the reader's


def read_corrections(files: Files) -> list[Correction]:
    """Return the file's rows, or none if there is no file. Raise StoreError if it is malformed."""
    if not files.exists(layout.CORRECTIONS):
        return []
    name = files.full_path(layout.CORRECTIONS)
    content = io.BytesIO(files.read(layout.CORRECTIONS))
    try:
        rows = read_sheet(content, name, COLUMNS, optional=[JUDGE_COLUMN])
        return [_parse_row(row, name) for row in rows]
    except SheetError as error:
        raise StoreError(str(error)) from None


def write_corrections(files: Files, corrections: Sequence[Correction]) -> None:
    """Write the file so that a spreadsheet opens it as UTF-8, and runs no text as a formula."""
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    has_judges = any(correction.judge for correction in corrections)
    columns = (*COLUMNS, JUDGE_COLUMN) if has_judges else COLUMNS
    writer.writerow(columns)
    for correction in corrections:
        cells = (getattr(correction, column) for column in columns)
        writer.writerow(re.sub(FORMULA_START, r"'\1", cell) for cell in cells)
    files.write(layout.CORRECTIONS, sheet.getvalue().encode("utf-8-sig"))


def _parse_row(row: Row, name: str) -> Correction:
    scenario, text, label = (_FORMULA_GUARD.sub("", row.cells[column]) for column in COLUMNS)
    if not text.strip():
        raise StoreError(f"{name}, row {row.number}: `text` is empty. Paste the whole reply there.")
    judge = _FORMULA_GUARD.sub("", row.cells.get(JUDGE_COLUMN, ""))
    return Correction(row.number, scenario.strip(), text, label.strip(), judge.strip())
