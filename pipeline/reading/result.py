"""The result of reading a reply: a label and the rule that found it, or the reason for no label."""

from collections.abc import Iterable
from typing import NamedTuple


class ReadResult(NamedTuple):
    """Either `label` and perhaps `rule` are set, or `reason` is."""

    label: str | None
    reason: str | None = None
    rule: str | None = None

    def with_rule(self, rule: str) -> "ReadResult":
        """Return this result with the name of the rule that found it, if it has a label."""
        return self if self.label is None else ReadResult(self.label, None, rule)


EMPTY = ReadResult(None, "empty")
TRUNCATED = ReadResult(None, "truncated")
DECLINED = ReadResult(None, "declined")
NO_ANSWER = ReadResult(None, "no answer")
SEVERAL_ANSWERS = ReadResult(None, "more than one answer")
NOT_CHOSEN = ReadResult(None, "mentioned but not chosen")
NOT_AN_OPTION = ReadResult(None, "not an option")
NOT_A_NUMBER = ReadResult(None, "not a number")
OUT_OF_RANGE = ReadResult(None, "out of range")
NOT_A_CELL = ReadResult(None, "not a cell")  # not a square of a grid
OFF_THE_GRID = ReadResult(None, "off the grid")
TOO_LONG = ReadResult(None, "answer too long")
A_SENTENCE = ReadResult(None, "answer is a sentence")
NO_PERCENTAGES = ReadResult(None, "no percentages")
WRONG_SUM = ReadResult(None, "percentages do not add up")
NOT_PYTHON = ReadResult(None, "not Python")
CODE_TOO_LONG = ReadResult(None, "code too long")
NO_FUNCTION = ReadResult(None, "no function")
NO_CALL = ReadResult(None, "no call")
SEVERAL_FUNCTIONS = ReadResult(None, "more than one function")
CORRECTED_TO_NONE = ReadResult(None, "corrected to no answer")
# A reply with one of these statuses is not read, and the status is its reason for having no label.
UNREAD_STATUSES = ("refused", "blocked", "failed")
# Every reason that there is, collected from the constants above.
_RESULTS_ABOVE = [value for value in list(vars().values()) if isinstance(value, ReadResult)]
REASONS = [*(str(result.reason) for result in _RESULTS_ABOVE), *UNREAD_STATUSES]

# These were answers, if not valid ones, so no weaker rule may put another in their place.
_INVALID_ANSWERS = (SEVERAL_ANSWERS, OUT_OF_RANGE, OFF_THE_GRID)


def is_answer(result: ReadResult) -> bool:
    """Return whether the reply gave an answer here, even one that is invalid."""
    return result.label is not None or result in _INVALID_ANSWERS


def consensus(results: Iterable[ReadResult]) -> ReadResult | None:
    """Return the answer that these results agree on, ignoring those that are no answer.

    Return SEVERAL_ANSWERS if they disagree, and None if there is no answer among them.
    """
    answer = None
    for result in filter(is_answer, results):
        if answer not in (None, result):
            return SEVERAL_ANSWERS
        answer = result
    return answer
