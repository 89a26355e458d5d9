"""Reading the file of answers that a scenario's `reference` names.

It has a row for each answer, in a column named `answer` or `label`, or in its only column. With a
`count` column, a row stands for so many. A fault raises ValueError, with a message for the user.
"""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

from pipeline.config.fields import parse_whole_number
from pipeline.reading.reader import ReplyReader
from pipeline.study.file.rows import MISSING_MARKERS, FileRow, check_file, read_rows
from storage.catalog import Reading

MAX_ANSWERS = 1_000_000
MAX_DISTINCT_NUMBERS = 100_000
_ANSWER_COLUMNS = ("answer", "label")
_COUNT_COLUMNS = ("count", "frequency")
# Ignoring such a column would count each row once, whatever it says.
_WEIGHT_COLUMNS = ("probability", "proportion", "share", "percent", "percentage", "weight")
_KNOWN_COLUMNS = (*_ANSWER_COLUMNS, *_COUNT_COLUMNS, *_WEIGHT_COLUMNS)
_THOUSANDS_OR_DECIMAL_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_answer_file(path: Path, reading: Reading) -> tuple[Counter[str], dict[str, str]]:
    """Return how often the file has each answer, and where it first does. Empty cells are skipped."""
    check_file(path)
    rows = read_rows(path, needed=(), optional=_KNOWN_COLUMNS, are_records=True)
    first = next(rows, None)
    if first is None:
        raise ValueError(f"{path} has no rows; add some below a first row that reads `answer`")
    column = _answer_column(first, path, reading)
    count_column = next((name for name in _COUNT_COLUMNS if name in first.cells), None)

    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    for number, row in enumerate(chain([first], rows), 1):
        answer = row.text(column)
        if answer:
            if answer not in places:
                _check_is_unambiguous(answer, row, reading)
                places[answer] = row.place
            counts[answer] += _count_in(row, count_column) if count_column else 1
        if number > MAX_ANSWERS or len(counts) > MAX_DISTINCT_NUMBERS:
            raise ValueError(
                f"{path} is over the limit of {MAX_ANSWERS:,} rows, or of {MAX_DISTINCT_NUMBERS:,} "
                "different answers; use a smaller sample"
            )
    return counts, places


def _answer_column(first: FileRow, path: Path, reading: Reading) -> str:
    """Return the name of the column that holds the answers, given the file's first row."""
    for name in _WEIGHT_COLUMNS:
        if name in first.cells:
            raise ValueError(
                f"{path}: a file is a sample, and cannot have a `{name}`; remove that column, or "
                "write the probabilities in the study, as {heads: 0.7, tails: 0.3}"
            )
    for name in _ANSWER_COLUMNS:
        if name in first.cells:
            return name
    others = [name for name in first.cells if name and name not in _COUNT_COLUMNS]
    if len(others) != 1:
        raise ValueError(
            f"{path} has no column `answer`; give that name to the one with the answers"
        )
    # A sheet with no header would lose its first answer.
    if first.separator and ReplyReader(reading).kind.label_from_user(others[0]).label is not None:
        raise ValueError(
            f"{path}: its first row, `{others[0]:.80}`, may be an answer; begin the file with a row "
            "that reads `answer`"
        )
    return others[0]


def _check_is_unambiguous(answer: str, row: FileRow, reading: Reading) -> None:
    """Raise ValueError if a sheet's cell may not mean what it says."""
    if row.separator and answer in MISSING_MARKERS and answer not in reading.options:
        raise ValueError(f"{row.place}: `{answer}` may stand for no answer; empty the cell")
    may_use_decimal_commas = reading.answer == "number" and row.separator not in ("", ",")
    if may_use_decimal_commas and _THOUSANDS_OR_DECIMAL_COMMA.fullmatch(answer):
        raise ValueError(
            f"{row.place}: {answer} is ambiguous; write it with no comma, and a point for decimals"
        )


def _count_in(row: FileRow, column: str) -> int:
    """Return how many answers a row stands for."""
    try:
        count: int = parse_whole_number(row.text(column))
    except ValueError as error:
        raise ValueError(f"{row.place}: `{column}`: {error}") from None
    if count < 0:
        raise ValueError(f"{row.place}: `{column}` cannot be negative; write 0 or more")
    return count
