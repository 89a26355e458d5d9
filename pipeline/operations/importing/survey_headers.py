"""Finds the extra header rows that survey tools write below the column names.

Qualtrics puts each question's text there, and then a row of import ids. SurveyMonkey puts each
question's type. Read as data, any of these would be one more person's answer. Here a question
is a survey's, and the answer columns are those that hold the replies to import.
"""

import re
from collections.abc import Collection, Sequence

from pipeline.study.file.rows import FileRow

ROWS_COMPARED = 20  # How many rows at the top of a file are looked at.
QUALTRICS_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")

# The next two sets are spelt as `_letters_and_digits` returns them.
_QUALTRICS_HEADINGS = {"responseid", "responseset", "startdate", "enddate", "recordeddate"}
_SURVEYMONKEY_ID_COLUMNS = {"respondentid", "collectorid"}
_SURVEYMONKEY_QUESTION_TYPES = {"Response", "Open-Ended Response"}
_CODED_COLUMN_NAME = re.compile(r"(q|qid|v)\d[\w.]*")  # Such as q1 or qid3_2.
_ENGLISH_QUESTION = re.compile(
    r"(please|name|pick|choose|select|enter|write|think of|guess|what|which) \S+ |\S+ .*\?\Z",
    re.IGNORECASE | re.DOTALL,
)
# With `match`, this finds text that starts with a digit, or a Qualtrics response id such as R_1a2B.
_NUMBER_DATE_OR_ID = re.compile(r"\d|R_\w+\Z")

# One row's text, by column.
_RowText = dict[str, str]


def count_extra_header_rows(top_rows: Sequence[FileRow], answer_columns: Collection[str]) -> int:
    """Return how many of the rows below the column names are headers too.

    Raise ValueError if the first row may be either a survey's question or a reply.
    """
    if not top_rows:
        return 0
    texts = [_row_text(row) for row in top_rows]
    # Qualtrics' import ids are its last header row, which is the first or second row below
    # the column names.
    for count, row_text in enumerate(texts[:2], 1):
        if any(QUALTRICS_IMPORT_ID.match(text) for text in row_text.values()):
            return count

    first, *below = texts
    metadata = {column: text for column, text in first.items() if column not in answer_columns}
    if _is_surveymonkey_header(first, metadata) or _is_qualtrics_header(metadata):
        return 1
    for column in answer_columns:
        if _may_be_a_question(column, first, below):
            raise ValueError(
                f"{top_rows[0].place}: `{first[column]:.80}` may be a survey's question, in a "
                "second header row. If so, give --header-rows 2; if it is a reply, give "
                "--header-rows 1"
            )
    return 0


def _row_text(row: FileRow) -> _RowText:
    """Return the text of each of the row's cells that holds a single value or none."""
    return {
        column: row.text(column)
        for column, value in row.cells.items()
        if value is None or isinstance(value, str | int | float)
    }


def _letters_and_digits(text: str) -> str:
    """Return the text in lower case with no spaces or punctuation: "Start Date" is "startdate"."""
    return re.sub(r"[\W_]", "", text.casefold())


def _is_surveymonkey_header(row_text: _RowText, metadata: _RowText) -> bool:
    """Return whether the row names a question's type, and its columns of ids are all empty.

    `metadata` is the part of the row that holds no answers.
    """
    ids = [
        text
        for column, text in metadata.items()
        if _letters_and_digits(column) in _SURVEYMONKEY_ID_COLUMNS
    ]
    has_only_empty_ids = bool(ids) and not any(ids)
    return has_only_empty_ids and not _SURVEYMONKEY_QUESTION_TYPES.isdisjoint(row_text.values())


def _is_qualtrics_header(metadata: _RowText) -> bool:
    """Return whether a row's cells, other than its answers, hold a heading such as "Start Date".

    A heading counts only under the column name that Qualtrics gives it, such as V1 or StartDate.
    """
    for column, text in metadata.items():
        heading = _letters_and_digits(text)
        is_qualtrics_column = heading == _letters_and_digits(column) or re.fullmatch(
            r"v\d+", column
        )
        if heading in _QUALTRICS_HEADINGS and is_qualtrics_column:
            return True
    return False


def _may_be_a_question(column: str, first: _RowText, below: list[_RowText]) -> bool:
    """Return whether the first row's answer in `column` may really be the survey's question.

    The evidence is that it reads like a question, that the column has a code such as q1 for a name,
    and that the row has words in other columns where all the rows below have numbers, dates or ids.
    """
    text = first.get(column, "")
    is_repeated_below = any(row.get(column) == text for row in below)
    if not text or is_repeated_below:
        return False

    # These are the first row's values in the other columns that are numeric further down.
    above_numbers = [
        value for name, value in first.items() if name != column and _is_numeric_column(name, below)
    ]
    if any(re.search(r"\d", value) or _NUMBER_DATE_OR_ID.match(value) for value in above_numbers):
        return False  # The first row has digits or ids there too, so it is data.
    headings = {value for value in above_numbers if value}

    has_coded_name = _CODED_COLUMN_NAME.fullmatch(column) is not None
    if _ENGLISH_QUESTION.match(text) or text.endswith(":"):
        return has_coded_name or bool(headings)
    # A question in another language is not recognised, so more evidence is needed.
    return len(headings) >= 2 or (has_coded_name and bool(headings) and " " in text)


def _is_numeric_column(column: str, rows: list[_RowText]) -> bool:
    """Return whether a named column has a number, a date or an id in each of one or more rows."""
    if not column or not rows:
        return False
    return all(_NUMBER_DATE_OR_ID.match(row.get(column, "")) for row in rows)
