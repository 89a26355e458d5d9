"""The user's own CSV of corrections. Only a merge writes one."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from storage import StoreError, layout
from storage.files import Files
from storage.sheets import FORMULA_START, Row, SheetError, read_sheet

COLUMNS = ("scenario", "text", "label")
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
    name, content = files.show(layout.CORRECTIONS), files.read(layout.CORRECTIONS)
    try:
        return [_correction(row, name) for row in read_sheet(io.BytesIO(content), name, COLUMNS)]
    except SheetError as error:
        raise StoreError(str(error)) from None


def write_corrections(files: Files, corrections: Iterable[Correction]) -> None:
    rows = csv.writer(sheet := io.StringIO())
    rows.writerow(COLUMNS)
    rows.writerows([re.sub(FORMULA_START, r"'\1", cell) for cell in one[1:]] for one in corrections)
    files.write(layout.CORRECTIONS, sheet.getvalue().encode("utf-8-sig"))


def _correction(row: Row, name: str) -> Correction:
    scenario, text, label = (_FORMULA_GUARD.sub("", row.cells[column]) for column in COLUMNS)
    if not text.strip():
        raise StoreError(f"{name}, row {row.number}: `text` is empty. Paste the whole reply there.")
    return Correction(row.number, scenario.strip(), text, label.strip())
