"""Labelling answers that are a square of a grid. The label is `row,column`, counted from 1.

In this file a cell is such a square, and not a cell of a study.

A *span* is the piece of a reply that seems to hold its answer. It may follow a *mark* such as
"Answer:" (`label_marked`), begin with a *lead-in* such as "I pick" (`label_statement`), or stand
alone (`label_bare`).
"""

import re
from itertools import islice

from pipeline.reading.kinds.base import AnswerKind, Candidate
from pipeline.reading.options import labels_by_alias
from pipeline.reading.result import (
    NOT_A_CELL,
    NOT_CHOSEN,
    OFF_THE_GRID,
    SEVERAL_ANSWERS,
    ReadResult,
)
from pipeline.reading.text import languages
from pipeline.reading.text.doubts import is_doubted, objection
from pipeline.reading.text.english import I_WILL, LEAD_IN, REMARK, SENTENCE_END
from pipeline.reading.text.markup import comparison_form
from storage.catalog import Reading

_CARDINALS = "one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_DIGITS = {
    word: str(number)
    for series in (_CARDINALS, _ORDINALS)
    for number, word in enumerate(series.split(), 1)
}
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(_DIGITS)})\b")
# A row or a column in another language, and how to write it in English.
_TRANSLATIONS = {
    re.compile(languages.ROW): "row",
    re.compile(languages.COLUMN): "column",
    re.compile(r"第? ?(\d+) ?[行행]目?"): r" row \1 ",
    re.compile(r"第? ?(\d+) ?[列열]目?"): r" column \1 ",
}
_ANOTHER_LANGUAGE = re.compile(f"{languages.ROW}|[行행]")

_NUMBER = r"(-?\d{1,12})(?:st|nd|rd|th)?"
_ROW, _COLUMN = r"(?:row|r)", r"(?:column|col\.?|c)"
# What may stand between "row" or "column" and its number: "row number 3", "row: 3".
_GAP = r'(?: (?:number|no\.?|is|would be|of (?:the|my) \w+)){0,3}[ :=#"]{0,3}'
# What may stand between the row and the column.
_JOINT = r"""[ ,;"')(*-]{0,6}(?:and |in |of |at |while ){0,2}(?:the |my )?"""
_ROW_FIRST = (
    rf"{_ROW}{_GAP}{_NUMBER}{_JOINT}{_COLUMN}{_GAP}{_NUMBER}|{_NUMBER} row{_JOINT}{_NUMBER} column"
)
_COLUMN_FIRST = (
    rf"{_COLUMN}{_GAP}{_NUMBER}{_JOINT}{_ROW}{_GAP}{_NUMBER}|{_NUMBER} column{_JOINT}{_NUMBER} row"
)
# "row 7, column 3", "3rd column, 7th row", or a plain pair such as "7, 3".
_CELL = re.compile(
    rf"(?<![\w$-])(?=[rc\d-])(?:{_ROW_FIRST}|(?P<swapped>{_COLUMN_FIRST})|{_NUMBER} ?, ?{_NUMBER})(?!\w)"
)
# Before and after a pair, these make it part of a longer list, a decimal or a range of rows.
_RUNS_INTO = re.compile(r"\d(?:\.|, ?(?:and )?| ?[-x/] ?| to | or )\Z")
_RUNS_INTO_CHARACTERS = 8  # enough to hold any match of _RUNS_INTO
_RUNS_ON = re.compile(r"(?:\.|, ?(?:and )?| ?[x/] ?|-| to | and )-?\d")
# Before the first whole cell, this offers another answer: "row 2 or row 3, column 4".
_LONE_ROW_OR_COLUMN = re.compile(r"\b(?:row|column) \d|\d\w{0,2} (?:row|column)\b")
# Says that plain pairs are the other way round: "(column, row) = (3, 7)".
_COLUMN_THEN_ROW = re.compile(r"\bcol(?:umn)? ?[,/] ?row\b")
# All that may surround a cell that stands alone.
_DECORATION = re.compile(r"(?:\W|\b(?:the|in|at|cells?|square|position|located)\b)*")
_LEAD_IN = rf"{LEAD_IN}|\b{I_WILL} (?:search|try|play|hide (?:it|the \w+) at)\b"
_OPENING = re.compile(_LEAD_IN)
_MOST_CELLS = 3  # only a span's first few cells are looked at


class GridCellKind(AnswerKind):
    """Reads a pair of coordinates, given as plain numbers or as a named row and column."""

    lead_in = _LEAD_IN

    def __init__(self, scenario: Reading) -> None:
        self._rows, self._columns = scenario.grid
        self._aliases = labels_by_alias(scenario)

    def label_bare(self, span: str) -> ReadResult:
        text = _words_to_digits(span)
        cell = _CELL.search(text)
        if cell and _DECORATION.fullmatch(text[: cell.start()] + " " + text[cell.end() :]):
            return self._label(cell)
        return NOT_A_CELL

    def candidates(self, span: str) -> list[Candidate]:
        text = _words_to_digits(span)
        return [Candidate(text[: cell.start()], self._label(cell)) for cell in _CELL.finditer(text)]

    def label_marked(self, span: str) -> ReadResult:
        return self._label_first_cell(_words_to_digits(span))

    def label_statement(self, span: str) -> ReadResult:
        text = _words_to_digits(span)
        opening = _OPENING.match(text)
        text = text[opening.end() :] if opening else text
        cell = _CELL.search(text)
        if cell and _DECORATION.fullmatch(text, 0, cell.start()):
            return self._label_first_cell(text)
        return NOT_A_CELL

    def _label_first_cell(self, text: str) -> ReadResult:
        """Label the first cell that the text does not deny, unless it hedges or offers another too."""
        cells = list(islice(_CELL.finditer(text), _MOST_CELLS))
        if not cells:
            return NOT_A_CELL
        cell = next((match for match in cells if not is_doubted(text[: match.start()])), None)
        if cell is None:
            return NOT_CHOSEN
        before, after = text[: cell.start()], text[cell.end() :]
        if _RUNS_INTO.search(before[-_RUNS_INTO_CHARACTERS:]) or _RUNS_ON.match(after):
            return NOT_A_CELL
        if reason := objection(after):
            return reason
        if cell is cells[0] and _LONE_ROW_OR_COLUMN.search(before):
            return SEVERAL_ANSWERS
        for other in cells[cells.index(cell) + 1 :]:
            between = text[cell.end() : other.start()].replace("(", "")
            # A second cell does no harm in a later sentence or a remark, or if it is denied.
            is_aside = SENTENCE_END.search(between) or REMARK.search(between.replace(";", ""))
            is_same_cell = _row_and_column(other) == _row_and_column(cell)
            if not (is_aside or is_doubted(between) or is_same_cell):
                return SEVERAL_ANSWERS
        return self._label(cell)

    def _label(self, cell: re.Match[str]) -> ReadResult:
        """Return a matched cell's label, after any alias. A cell outside the grid gets none."""
        row, column = _row_and_column(cell)
        if not (1 <= row <= self._rows and 1 <= column <= self._columns):
            return OFF_THE_GRID
        label = f"{row},{column}"
        return ReadResult(self._aliases.get(label, label))


def _words_to_digits(span: str) -> str:
    """Return the span normalised and in lower case, with words such as "three" and "third" as digits."""
    text = _NUMBER_WORD.sub(lambda word: _DIGITS[word[0]], comparison_form(span))
    if _ANOTHER_LANGUAGE.search(text):
        for words, english in _TRANSLATIONS.items():
            text = words.sub(english, text)
    return text


def _row_and_column(cell: re.Match[str]) -> tuple[int, int]:
    """Return the coordinates of a match of _CELL, in whichever order they were written."""
    # The coordinates are the last two groups that matched. `swapped` may come before them.
    first, second = map(int, [group for group in cell.groups() if group][-2:])
    is_plain_pair = "c" not in cell[0]  # every word for a column has a "c"
    is_swapped = cell["swapped"] or (is_plain_pair and _COLUMN_THEN_ROW.search(cell.string))
    return (second, first) if is_swapped else (first, second)
