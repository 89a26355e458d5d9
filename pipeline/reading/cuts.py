"""Choosing where to cut a reply short, to see what the model would have answered by then.

What is cut is the reply's reasoning or, if it has none, its text before the answer. Positions are
counted in characters, so that an analysis can find them again with no tokenizer.
"""

import re
from bisect import bisect_left
from collections.abc import Callable

from pipeline.reading.reader import MARK_RULES, PROSE_RULES, ReplyReader
from pipeline.reading.result import NOT_A_CELL, NOT_A_NUMBER, NOT_AN_OPTION, ReadResult, is_answer
from pipeline.reading.rules.pattern import pattern_matches
from storage.catalog import Reading

# Closing punctuation with any quotes or brackets, or else the end of a line. A full stop does not
# count after a common abbreviation. A list's number is matched only so as to pass over it.
_SENTENCE_END = re.compile(
    r"(?P<list_number>^[ \t>#*_-]*+\d{1,3}\.(?![ \t\r]*\n))"
    r"""|(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)[.!?…]["'”\u2019)\]*]{0,4}(?=\s)"""
    r"|[。\uff01\uff1f]|\S(?=[ \t\r]*\n)",
    re.MULTILINE,
)
# A line that only opens the block in which an answer stands, such as a code fence or "$$".
_OPENS_A_BLOCK = re.compile(r"[\W_]*|\s*(?:```|~~~)\w+\s*")
# The reader's rules, the surest first. The first few find an answer that is marked as one.
_MARK_RULES = ("pattern", *MARK_RULES)
_RULES = (*_MARK_RULES, *PROSE_RULES)
_ANSWERS_OF_ANOTHER_KIND = (NOT_AN_OPTION, NOT_A_NUMBER, NOT_A_CELL)


def cut_positions(text: str, steps: int) -> list[int]:
    """Return `steps` + 1 evenly spaced positions, each moved to the nearest end of a sentence.

    The first is where the text's words begin, and the last where they end. Some may be the same.
    """
    start = len(text) - len(text.lstrip())
    end = max(start, len(text.rstrip()))
    ends = [start, *_sentence_ends(text), end]
    positions = []
    for step in range(steps + 1):
        target = start + (end - start) * step / steps
        after = bisect_left(ends, target)
        before = max(0, after - 1)
        is_before_nearer = target - ends[before] <= ends[after] - target
        positions.append(ends[before] if is_before_nearer else ends[after])
    return positions


class AnswerFinder:
    """Finds where a reply's answer begins, by giving parts of the reply to the scenario's rules.

    Corrections and a model reader play no part, so that neither changes a cut.
    """

    def __init__(self, scenario: Reading) -> None:
        self._scenario = scenario
        self._reader = ReplyReader(scenario)

    def text_before_answer(self, text: str, is_truncated: bool) -> str:
        """Return the part of a reply that leads up to its answer, with no white space around it.

        The answer begins at the last sentence from which the rest of the reply still gives it.
        """
        text = whole_sentences(text.strip()) if is_truncated else text.strip()
        result = self._read(text)
        if is_truncated and result.rule not in _MARK_RULES:
            return text
        if not is_answer(result) and result not in _ANSWERS_OF_ANOTHER_KIND:
            # The last sentence may still be an answer, in a form that the rules do not know.
            start = _sentence_starts(text)[-1]
            return text[:start] if self._reader.kind.candidates(text[start:]) else text

        before = self._before(text, result)
        if not self._marks_answer(before, result):
            return before
        # The reply only repeats an answer that it has already marked, so it is cut at the first.
        ends = [*_sentence_starts(before), len(before)]
        unmarked = _last_true(ends, lambda end: not self._marks_answer(before[:end], result))
        first_answer = before[: ends[ends.index(unmarked) + 1]]
        return self._before(first_answer, self._read(first_answer))

    def _before(self, text: str, result: ReadResult) -> str:
        """Return the text before the shortest run of its last sentences that is read as `result`."""
        start = _last_true(
            _sentence_starts(text), lambda start: _agrees(self._read(text[start:]), result)
        )
        lines = text[:start].split("\n")
        while lines and _OPENS_A_BLOCK.fullmatch(lines[-1]):
            lines.pop()
        return "\n".join(lines).rstrip()

    def _marks_answer(self, text: str, result: ReadResult) -> bool:
        """Return whether the text marks the label of `result` as its answer."""
        found = self._read(text)
        return found.rule in _MARK_RULES and found.label == result.label

    def _read(self, text: str) -> ReadResult:
        text = text.strip()
        (matches,) = pattern_matches([text], self._scenario.pattern, self._scenario.match)
        return self._reader.read(text, matches=matches)


def whole_sentences(truncated: str) -> str:
    """Return a truncated text without its unfinished last sentence, unless that is all there is.

    A model that is made to answer in the middle of a sentence often gives none of the options.
    """
    ends = _sentence_ends(f"{truncated} ")
    return truncated[: ends[-1]] if ends else truncated


def _agrees(part: ReadResult, whole: ReadResult) -> bool:
    """Return whether a part of a reply gives the whole reply's answer, and gives it as surely.

    A weaker rule would find a mere mention of the answer, in the remarks that follow it.
    """
    if (part.label, part.reason) != (whole.label, whole.reason):
        return False
    if part.rule not in _RULES or whole.rule not in _RULES:
        return True
    if part.rule == "bare" and whole.rule in PROSE_RULES:  # as a last line is, once it is alone
        return True
    return _RULES.index(part.rule) <= _RULES.index(whole.rule)


def _last_true(positions: list[int], is_true: Callable[[int], bool]) -> int:
    """Return the last position at which `is_true` holds. It is taken to hold at the first.

    This is an exponential search from the end, so its tests are few, and fewest near the end.
    """
    low, high, step = len(positions) - 1, len(positions), 1
    while low > 0 and not is_true(positions[low]):
        low, high, step = max(0, low - step), low, 2 * step
    first_false = bisect_left(positions, True, low + 1, high, key=lambda at: not is_true(at))
    return positions[first_false - 1]


def _sentence_starts(text: str) -> list[int]:
    return [0, *(end for end in _sentence_ends(text) if end < len(text))]


def _sentence_ends(text: str) -> list[int]:
    return [match.end() for match in _SENTENCE_END.finditer(text) if not match["list_number"]]
