"""Finding the extra header rows that survey tools write below the column names.

Qualtrics puts each question's text there, and then a row of import ids. SurveyMonkey puts each
question's type. Read as data, any of these would be one more person's answer.
"""

import re
from collections.abc import Collection, Sequence

from pipeline.study.row_files import Row

ROWS_COMPARED = 20
IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")
# Qualtrics' labels for its own columns, as `_squeezed` writes them.
_EXPORT_LABELS = {"responseid", "responseset", "startdate", "enddate", "recordeddate"}
_SURVEYMONKEY_IDS = {"respondentid", "collectorid"}
_SURVEYMONKEY_TYPES = {"Response", "Open-Ended Response"}
_QUESTION_CODE = re.compile(r"(q|qid|v)\d[\w.]*")
_QUESTION = re.compile(
    r"(please|name|pick|choose|select|enter|write|think of|guess|what|which) \S+ |\S+ .*\?\Z",
    re.IGNORECASE | re.DOTALL,
)
_NUMBER_DATE_OR_ID = re.compile(r"\d|R_\w+\Z")


def extra_header_rows(rows: Sequence[Row], reply_columns: Collection[str]) -> int:
    """Return how many of a file's first rows are headers. Raise ValueError if that is unclear."""
    texts = [_text_cells(row) for row in rows]
    for count, cells in enumerate(texts[:2], 1):
        if any(IMPORT_ID.match(text) for text in cells.values()):
            return count
    if not texts:
        return 0
    if _has_export_labels(texts[0], reply_columns):
        return 1
    for column in reply_columns:
        if _may_be_a_question(column, texts[0], texts[1:]):
            raise ValueError(
                f"{rows[0].place}: `{texts[0][column]:.80}` may be a survey's question, in a "
                "second header row. If so, give --header-rows 2; if it is a reply, give "
                "--header-rows 1"
            )
    return 0


def _text_cells(row: Row) -> dict[str, str]:
    return {
        column: row.text(column)
        for column, value in row.cells.items()
        if value is None or isinstance(value, str | int | float)
    }


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _has_export_labels(cells: dict[str, str], reply_columns: Collection[str]) -> bool:
    others = {column: text for column, text in cells.items() if column not in reply_columns}
    ids = [text for column, text in others.items() if _squeezed(column) in _SURVEYMONKEY_IDS]
    if ids and not any(ids) and _SURVEYMONKEY_TYPES & set(cells.values()):
        return True
    # A label counts only under the name that Qualtrics gives it, such as V1 or StartDate.
    return any(
        _squeezed(text) in _EXPORT_LABELS
        and (_squeezed(text) == _squeezed(column) or re.fullmatch(r"v\d+", column))
        for column, text in others.items()
    )


def _may_be_a_question(column: str, first: dict[str, str], below: list[dict[str, str]]) -> bool:
    """Return whether the first row is unlike those below it in the way that a header is."""
    text = first.get(column, "")
    if not text or any(row.get(column) == text for row in below):
        return False
    numeric_columns = [
        name
        for name in first
        if name and below and all(_NUMBER_DATE_OR_ID.match(row.get(name, "")) for row in below)
    ]
    other_cells = [first[name] for name in numeric_columns if name != column]
    if any(re.search(r"\d", cell) or _NUMBER_DATE_OR_ID.match(cell) for cell in other_cells):
        return False
    labels = [cell for cell in other_cells if cell]
    is_coded = _QUESTION_CODE.fullmatch(column) is not None
    if _QUESTION.match(text) or text.endswith(":"):
        return is_coded or bool(labels)
    # In another language the question is not recognised, so more evidence is needed.
    return len(set(labels)) >= 2 or (is_coded and bool(labels) and " " in text)
