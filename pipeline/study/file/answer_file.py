"""Reading the file of answers that a scenario's `reference` names.

It has a row for each answer, in a column named `answer` or `label`, or in its only column. With a
column of counts, such as `count` or `n`, a row stands for so many. A fault raises ValueError, with a
message for the user.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.fields import parse_whole_number
from pipeline.reading.reader import ReplyReader
from pipeline.study.file.rows import MISSING_MARKERS, FileRow, check_file, read_rows
from storage.catalog import Reading
from storage.sheets import column_name

MAX_ANSWERS = 1_000_000
MAX_DISTINCT_NUMBERS = 100_000
_ANSWER_COLUMNS = ("answer", "label")
_COUNT_COLUMNS = ("count", "counts", "frequency", "freq", "n")
# Ignoring such a column would count each row once, whatever it says.
_WEIGHT_COLUMNS = ("probability", "proportion", "share", "percent", "percentage", "weight")
_KNOWN_COLUMNS = (*_ANSWER_COLUMNS, *_COUNT_COLUMNS, *_WEIGHT_COLUMNS)
_TOTAL_ROWS = ("total", "grand total", "sum", "all")
_IN_BRACKETS = re.compile(r"\W?\(.*\)")  # as a spreadsheet may write a negative number
_THOUSANDS_OR_DECIMAL_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# R and pandas write their row numbers under no name, or under one of the last two.
_ID_COLUMN = re.compile(r"(.*[ _.])?id|index||unnamed: 0|__index_level_0__")
_FEWEST_ROW_NUMBERS = 5  # Fewer counts might well be 1, 2, 3 by chance.


@dataclass
class _NumberColumn:
    """What has been seen of a column that might say how many answers each row stands for."""

    rows: int = 0
    first: float = 0.0
    total: float = 0.0
    are_numbers: bool = True  # and none is negative
    are_whole: bool = True
    are_equal: bool = True
    are_consecutive: bool = True

    def add(self, cell: object) -> None:
        text = "" if cell is None else str(cell).strip()
        if not self.are_numbers or not text:
            return
        number = _number_in(text)
        if number is None:
            self.are_numbers = False
            return
        if not self.rows:
            self.first = number
        self.are_whole &= number.is_integer()
        self.are_equal &= number == self.first
        self.are_consecutive &= number == self.first + self.rows
        self.total += number
        self.rows += 1

    @property
    def numbers_the_rows(self) -> bool:
        return self.are_consecutive and self.rows >= _FEWEST_ROW_NUMBERS

    @property
    def may_weigh_the_rows(self) -> bool:
        """Whether it holds counts or shares, to judge by its values, that are not all the same."""
        if not self.are_numbers or self.are_equal or self.numbers_the_rows:
            return False
        return self.are_whole or any(math.isclose(self.total, x, rel_tol=0.02) for x in (1, 100))


def read_answer_file(path: Path, reading: Reading) -> tuple[Counter[str], dict[str, str]]:
    """Return how often the file has each answer, and where it first does. Empty cells are skipped."""
    check_file(path)
    rows = read_rows(path, needed=(), optional=_columns_to_read(path), are_records=True)
    first = next(rows, None)
    if first is None:
        raise ValueError(f"{path} has no rows; add some below a first row that reads `answer`")
    column = _answer_column(first, path, reading)
    others = {name: _NumberColumn() for name in first.cells if name != column}
    count_column = next((name for name in _COUNT_COLUMNS if name in others), None)
    if count_column is None:
        _check_has_no_weights(first, path)

    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    has_repeats = False
    for number, row in enumerate(chain([first], rows), 1):
        answer = row.text(column)
        if answer:
            if answer in places:
                has_repeats = True
            else:
                _check_is_unambiguous(answer, row, reading)
                places[answer] = row.place
            counts[answer] += _count_in(row, count_column) if count_column else 1
            if not has_repeats:
                for name, other in others.items():
                    other.add(row.cells.get(name))
        if number > MAX_ANSWERS or len(counts) > MAX_DISTINCT_NUMBERS:
            raise ValueError(
                f"{path} is over the limit of {MAX_ANSWERS:,} rows, or of {MAX_DISTINCT_NUMBERS:,} "
                "different answers; use a smaller sample"
            )

    if count_column == "n" and (has_repeats or others["n"].numbers_the_rows):
        raise ValueError(
            f"{path}: `n` may not be how many gave each row's answer; name it `count` if it is, and "
            "remove it if it is not"
        )
    if count_column is None and not has_repeats:
        _check_has_no_unnamed_counts(others, path)
    if count_column is not None:
        _check_has_no_total(counts, places)
    return counts, places


def _columns_to_read(path: Path) -> list[str]:
    """Return the columns to ask for. Parquet gives no others, and any one might hold counts."""
    if path.suffix.lower() != ".parquet":
        return list(_KNOWN_COLUMNS)
    try:
        return [column_name(name) for name in pq.read_schema(path).names]
    except (OSError, pa.ArrowException):  # `read_rows` says what is wrong with it
        return list(_KNOWN_COLUMNS)


def _check_has_no_weights(first: FileRow, path: Path) -> None:
    """Raise ValueError if the file's first row has a column that is named as shares are."""
    for name in _WEIGHT_COLUMNS:
        if name in first.cells:
            raise ValueError(
                f"{path}: a file is a sample, and cannot have a `{name}`; remove that column, or "
                "write the probabilities in the study, as {heads: 0.7, tails: 0.3}"
            )


def _check_has_no_unnamed_counts(others: dict[str, _NumberColumn], path: Path) -> None:
    """Raise ValueError if a file in which no answer repeats may be a table of their counts."""
    for name, other in others.items():
        if other.may_weigh_the_rows and not _ID_COLUMN.fullmatch(name):
            raise ValueError(
                f"{path}: no answer repeats, so `{name:.80}` may say how common each is. If it "
                "counts them, name it `count`. If it has their probabilities, write those in the "
                "study. If each row is one answer, remove it"
            )


def _check_has_no_total(counts: Counter[str], places: dict[str, str]) -> None:
    """Raise ValueError if a table of counts has a row for their sum."""
    for answer, count in counts.items():
        if answer.casefold() in _TOTAL_ROWS and 2 * count == counts.total():
            raise ValueError(
                f"{places[answer]}: `{answer}` is the sum of the others; delete the row"
            )


def _number_in(text: str) -> float | None:
    """Return a count or a share however it is written, or None if the text is neither."""
    try:
        number = float(parse_whole_number(text))
    except ValueError:
        try:
            number = float(text.removesuffix("%").replace(",", "."))
        except ValueError:
            return None
    return number if 0 <= number <= MAX_ANSWERS else None


def _answer_column(first: FileRow, path: Path, reading: Reading) -> str:
    """Return the name of the column that holds the answers, given the file's first row."""
    for name in _ANSWER_COLUMNS:
        if name in first.cells:
            return name
    others = [name for name in first.cells if name]
    if others != ["n"]:  # which, alone, is a name for a number
        others = [name for name in others if name not in (*_COUNT_COLUMNS, *_WEIGHT_COLUMNS)]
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
    if reading.answer == "number" and _IN_BRACKETS.fullmatch(answer):
        raise ValueError(
            f"{row.place}: {answer:.80} may be negative; write it with no brackets, and a minus "
            "sign if it is"
        )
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
