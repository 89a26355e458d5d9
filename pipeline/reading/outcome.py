"""What reading gives: a label and the rule that found it, or the reason why there is none."""

from collections.abc import Iterable
from typing import NamedTuple


class Outcome(NamedTuple):
    label: str | None
    reason: str | None = None
    rule: str | None = None

    def by(self, rule: str) -> "Outcome":
        return self if self.label is None else Outcome(self.label, None, rule)


EMPTY = Outcome(None, "empty")
TRUNCATED = Outcome(None, "truncated")
DECLINED = Outcome(None, "declined")
NO_ANSWER = Outcome(None, "no answer")
SEVERAL = Outcome(None, "more than one answer")
NOT_CHOSEN = Outcome(None, "mentioned but not chosen")
NOT_AN_OPTION = Outcome(None, "not an option")
NOT_A_NUMBER = Outcome(None, "not a number")
OUT_OF_RANGE = Outcome(None, "out of range")
NOT_A_CELL = Outcome(None, "not a cell")
OFF_THE_GRID = Outcome(None, "off the grid")
TOO_LONG = Outcome(None, "answer too long")
A_SENTENCE = Outcome(None, "answer is a sentence")
NO_PERCENTAGES = Outcome(None, "no percentages")
WRONG_SUM = Outcome(None, "percentages do not add up")
NOT_PYTHON = Outcome(None, "not Python")
CODE_TOO_LONG = Outcome(None, "code too long")
NO_FUNCTION = Outcome(None, "no function")
NO_CALL = Outcome(None, "no call")
SEVERAL_FUNCTIONS = Outcome(None, "more than one function")
CORRECTED_TO_NONE = Outcome(None, "corrected to no answer")
UNREAD_STATUSES = ("refused", "blocked", "failed")  # each is its own reason
REASONS = [
    *(str(one.reason) for one in list(vars().values()) if isinstance(one, Outcome)),
    *UNREAD_STATUSES,
]

# These were answers, if not valid ones, so no weaker rule may put another in their place.
_INVALID_ANSWERS = (SEVERAL, OUT_OF_RANGE, OFF_THE_GRID)


def is_answer(outcome: Outcome) -> bool:
    return outcome.label is not None or outcome in _INVALID_ANSWERS


def agreed(outcomes: Iterable[Outcome]) -> Outcome | None:
    """The one answer among these, or SEVERAL. None if none of them is an answer."""
    found = None
    for outcome in filter(is_answer, outcomes):
        if found not in (None, outcome):
            return SEVERAL
        found = outcome
    return found
