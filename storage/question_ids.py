"""Ids for a scenario's questions, which depend on their text and not on their position.

An id joins a digest of each role's text, the Actor's first. It is the same under every variant, so
it tells which prompts of different cells ask the same question.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from storage.schema import Question

_IMPORTED = "imported-"


class QuestionIds:
    """Makes the ids of one scenario. A text that is asked twice gets a second id, and own samples."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def next(self, texts: Iterable[str]) -> str:
        """Return the id of the next question, given each role's text with no variant applied."""
        digests = "-".join(map(text_digest, texts))
        self._seen[digests] += 1
        return digests if self._seen[digests] == 1 else f"{digests}#{self._seen[digests]}"


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:14]


def actor_digest(question_id: str) -> str:
    return re.split("[-#~]", question_id, maxsplit=1)[0]


def imported_id(position: Question) -> str:
    """Return the id of an imported question, of which only the position is known."""
    return _IMPORTED + text_digest(repr(tuple(position)))


def unused_id(question_id: str, taken: set[str]) -> str:
    """Return an id that no study will list, for prompts whose own id now means other content."""
    count = 1
    while f"{question_id}~{count}" in taken:
        count += 1
    return f"{question_id}~{count}"


def could_be(vague: str, precise: str) -> bool:
    """Return whether `vague` was made from less text than `precise`, and agrees with it so far.

    An import has no text. A store from before format 3 may lack the scenario's own Mentalizer.
    """
    if vague.startswith(_IMPORTED):
        return True
    return "-" not in vague and "-" in precise and actor_digest(vague) == actor_digest(precise)
