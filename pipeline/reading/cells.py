"""Answers that are a cell of the grid."""

import re
from itertools import islice

from pipeline.reading.english import (
    DISMISSED,
    HEDGE,
    I_WILL,
    LEAD_IN,
    REMARK,
    SENTENCE_END,
    is_doubted,
)
from pipeline.reading.kind import Kind
from pipeline.reading.markup import comparable
from pipeline.reading.outcome import NOT_A_CELL, NOT_CHOSEN, OFF_THE_GRID, SEVERAL, Outcome
from storage.schema import Reading

_CARDINALS = "one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_DIGITS = {
    word: str(number)
    for series in (_CARDINALS, _ORDINALS)
    for number, word in enumerate(series.split(), 1)
}
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(_DIGITS)})\b")

_NUMBER = r"(-?\d{1,12})(?:st|nd|rd|th)?"
_ROW, _COLUMN = r"(?:row|r)", r"(?:column|col\.?|c)"
_GAP = r'(?: (?:number|no\.?|is|would be|of (?:the|my) \w+)){0,3}[ :=#"]{0,3}'
_JOINT = r"""[ ,;"')(*-]{0,6}(?:and |in |of |at |while ){0,2}(?:the |my )?"""
_ROW_FIRST = (
    rf"{_ROW}{_GAP}{_NUMBER}{_JOINT}{_COLUMN}{_GAP}{_NUMBER}|{_NUMBER} row{_JOINT}{_NUMBER} column"
)
_COLUMN_FIRST = (
    rf"{_COLUMN}{_GAP}{_NUMBER}{_JOINT}{_ROW}{_GAP}{_NUMBER}|{_NUMBER} column{_JOINT}{_NUMBER} row"
)
_CELL = re.compile(
    rf"(?<![\w$-])(?=[rc\d-])(?:{_ROW_FIRST}|(?P<swapped>{_COLUMN_FIRST})|{_NUMBER} ?, ?{_NUMBER})(?!\w)"
)
# Beside a pair, these make it part of a longer list, a decimal or a span of rows.
_RUNS_INTO = re.compile(r"\d(?:\.|, ?(?:and )?| ?[-x/] ?| to | or )\Z")
_RUNS_ON = re.compile(r"(?:\.|, ?(?:and )?| ?[x/] ?|-| to | and )-?\d")
_STRAY_LINE = re.compile(r"\b(?:row|column) \d|\d\w{0,2} (?:row|column)\b")
_COLUMN_THEN_ROW = re.compile(r"\bcol(?:umn)? ?[,/] ?row\b")
_DECORATION = re.compile(r"(?:\W|\b(?:the|in|at|cells?|square|position|located)\b)*")
_LEAD_IN = rf"{LEAD_IN}|\b{I_WILL} (?:search|hide (?:it|the \w+) at)\b"
_OPENING = re.compile(_LEAD_IN)


class Cells(Kind):
    lead_in = _LEAD_IN

    def __init__(self, scenario: Reading) -> None:
        self._rows, self._columns = scenario.grid
        self._aliases = {o: label for label, others in scenario.aliases.items() for o in others}

    def alone(self, span: str) -> Outcome:
        text = _in_digits(span)
        cell = _CELL.search(text)
        if cell and _DECORATION.fullmatch(text[: cell.start()] + " " + text[cell.end() :]):
            return self._labelled(cell)
        return NOT_A_CELL

    def marked(self, span: str) -> Outcome:
        return self._first_in(_in_digits(span))

    def decided(self, span: str) -> Outcome:
        text = _in_digits(span)
        opening = _OPENING.match(text)
        text = text[opening.end() :] if opening else text
        cell = _CELL.search(text)
        if cell and _DECORATION.fullmatch(text, 0, cell.start()):
            return self._first_in(text)
        return NOT_A_CELL

    def _first_in(self, text: str) -> Outcome:
        cells = list(islice(_CELL.finditer(text), 3))
        if not cells:
            return NOT_A_CELL
        cell = next((one for one in cells if not is_doubted(text[: one.start()])), None)
        if cell is None:
            return NOT_CHOSEN
        before, after = text[: cell.start()], text[cell.end() :]
        if _RUNS_INTO.search(before[-8:]) or _RUNS_ON.match(after):
            return NOT_A_CELL
        if DISMISSED.match(after) or after.lstrip(")]").startswith("?"):
            return NOT_CHOSEN
        if HEDGE.match(after) or (cell is cells[0] and _STRAY_LINE.search(before)):
            return SEVERAL
        for other in cells[cells.index(cell) + 1 :]:
            between = text[cell.end() : other.start()].replace("(", "")
            is_aside = SENTENCE_END.search(between) or REMARK.search(between.replace(";", ""))
            if not (is_aside or is_doubted(between) or _place(other) == _place(cell)):
                return SEVERAL
        return self._labelled(cell)

    def _labelled(self, cell: re.Match[str]) -> Outcome:
        row, column = _place(cell)
        if not (1 <= row <= self._rows and 1 <= column <= self._columns):
            return OFF_THE_GRID
        label = f"{row},{column}"
        return Outcome(self._aliases.get(label, label))


def _in_digits(span: str) -> str:
    return _NUMBER_WORD.sub(lambda word: _DIGITS[word[0]], comparable(span))


def _place(cell: re.Match[str]) -> tuple[int, int]:
    first, second = map(int, [group for group in cell.groups() if group][-2:])
    is_plain_pair = "c" not in cell[0]
    is_swapped = cell["swapped"] or (is_plain_pair and _COLUMN_THEN_ROW.search(cell.string))
    return (second, first) if is_swapped else (first, second)
