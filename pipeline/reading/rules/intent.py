"""Checking an answer against what the speaker says that they will do, with any verb.

A *statement of intent* is such as "I'll send $40". It never gives a label, since its verb may as
well be "keep". It only casts doubt on an answer that a weak rule found. A *candidate* is anything
that could be an answer of the scenario's kind. Open kinds have none, so they are not checked.
"""

import re

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.result import ReadResult
from pipeline.reading.text.doubts import TAKES_IT_BACK, is_doubted
from pipeline.reading.text.english import INTENDS, last_sentence

# These limits bound the work on a reply, however long it is.
_EDGE_CHARACTERS = 500  # a decision is looked for only this near the reply's start or end
_MOST_STATEMENTS = 6  # the last ones
_CONTEXT_CHARACTERS = 100  # before a statement, in which a condition is looked for
_MOST_WORDS_BEFORE = 4  # from a statement's verb to its first candidate
_STATEMENT = re.compile(rf"{INTENDS}(?=((?:[^.,;:!?—\n]|[.,](?= ?\d)){{1,100}})(, but\b)?)")
_RETRACTION = re.compile(TAKES_IT_BACK, re.I)
_OTHER_SIDE = re.compile(r"[.!?\n]\s*(?:But|However|Yet|Still)\b")
# A statement that concludes: "so I'd ...", or a last sentence with "I'll".
_CONCLUSION = re.compile(rf"\b(?:[Ss]o|[Bb]ut|[Tt]herefore|[Ii]nstead),? {INTENDS}")
_RESOLVES = re.compile(r"\s*I(?:['’]ll| will) ")


def intends_another(result: ReadResult, text: str, kind: AnswerKind) -> bool:
    """Return whether any statement of intent names another candidate first."""
    return any(named[0] != result for named in _intended(text, kind))


def intends_only_another(result: ReadResult, text: str, kind: AnswerKind) -> bool:
    """Return whether a statement of intent settles on another candidate, and none names `result`.

    One that names several may be a step of the working, as in "I'll add 3 and 4". Those before a
    sentence that opens with "But" are only one side of an argument.
    """
    statements = _intended(_OTHER_SIDE.split(text[-_EDGE_CHARACTERS:])[-1], kind)
    is_named = any(result in named for named in statements)
    return not is_named and any(len(named) == 1 for named in statements)


def concludes_without(result: ReadResult, text: str, kind: AnswerKind) -> bool:
    """Return whether the text ends on a decision in other words: "So I'll do the opposite."."""
    if kind.is_open:
        return False
    sentence = last_sentence(text[-_EDGE_CHARACTERS:].rstrip(".! \r\n"))
    if not (_CONCLUSION.search(sentence) or _RESOLVES.match(sentence)):
        return False
    return all(candidate.result != result for candidate in kind.candidates(sentence))


def _intended(text: str, kind: AnswerKind) -> list[list[ReadResult]]:
    """Return the candidates of each statement that has any, and is not supposed or taken back."""
    if kind.is_open:
        return []
    if len(text) > 2 * _EDGE_CHARACTERS:
        text = f"{text[:_EDGE_CHARACTERS].rpartition(' ')[0]}\n{text[-_EDGE_CHARACTERS:]}"
    statements = []
    for statement in list(_STATEMENT.finditer(text))[-_MOST_STATEMENTS:]:
        clause, turns_away = statement.groups()
        before = text[: statement.start()][-_CONTEXT_CHARACTERS:]
        if turns_away or is_doubted(before):
            continue
        named = [found for found in kind.candidates(clause) if not is_doubted(found.before)]
        is_its_object = named and named[0].before.count(" ") <= _MOST_WORDS_BEFORE
        if is_its_object and not _RETRACTION.search(text, statement.end()):
            statements.append([candidate.result for candidate in named])
    return statements
