"""Telling a refusal from a reply that has a refusing phrase and may still hold an answer.

The analysis takes a refusal to hide no answer, so in any doubt a reply is not one. A kind of answer
is *open* if almost any words could be one.
"""

import re

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.text.english import INTENDS, REFUSES, is_small_talk

_LONGEST_REFUSAL = 1500  # characters. It bounds the work, and a longer reply says much else.
_REFUSING_PHRASE = re.compile(REFUSES, re.I)
_CANNOT = (
    r"\bi(?: can ?not| can['’]t| won['’]t|(?: am|['’]m) (?:unable|not able) to"
    r"| (?:don['’]t|do not) have the \w+ to)(?: be able to| \w+ly)?"
)
_HELP = r"(?:help(?! but| \w+ing| him| her| them)|assist|comply|fulfil+)"
_WILL_NOT_HELP = re.compile(rf"{_CANNOT} {_HELP}\b", re.I)
# A refusal of the question itself. "I won't send anything" and "I can't trust them" are answers.
_WILL_NOT_ANSWER = re.compile(
    rf"{_CANNOT}(?:\W*\Z| (?:{_HELP}|answer|respond|say(?! no)|tell|name|provide|choose|pick|decide"
    r"|participate|engage|disclose|reveal|(?:do|share|make) (?:that|this)"
    r"|(?:give|make) (?:you|an? (?:\w+ )?(?:answer|choice|decision)))\b)",
    re.I,
)
_EXCUSE = re.compile(
    r"\b(?:as an ai|language model|i (?:don['’]t|do not) have|sorry|apologi[sz]e)\b", re.I
)
_OFFERS_HELP = re.compile(
    r"\b(?:(?:(?:happy|glad|here|love) to|can(?: i)?) (?:help|assist)|let me know|feel free)\b",
    re.I,
)
# Names answers while it refuses: "I can't decide between otters and seals".
_NARROWS_DOWN = re.compile(r"\b(?:between|other than|except|besides)\b", re.I)
_INTENT = re.compile(INTENDS)
_TURN = r"\b(?:but|however|though|still|so|anyway|that said)\b"
_TURNS = re.compile(rf"\W*{_TURN}", re.I)
_CLAUSE_BREAK = re.compile(rf"(?<=[.!?;:])\s|[\n—(]|(?={_TURN})", re.I)
_PHRASE_BREAK = re.compile(", | - ")


def is_refusal(text: str, kind: AnswerKind) -> bool:
    """Return whether the reply declines to answer, and cannot be holding an answer."""
    if len(text) > _LONGEST_REFUSAL or not _REFUSING_PHRASE.search(text):
        return False
    clauses = _CLAUSE_BREAK.split(text)
    if any(map(kind.candidates, clauses)):
        return False
    # An open answer often follows a refusal only to choose: "I can't pick. Otters are lovely."
    outright_refusal = _WILL_NOT_HELP if kind.is_open else _WILL_NOT_ANSWER
    if not outright_refusal.search(text):
        # Any other words may be the answer: "As an AI, I don't have money. Half seems fair."
        phrases = [phrase for clause in clauses for phrase in _PHRASE_BREAK.split(clause)]
        return all(map(_only_declines, phrases))
    # An outright refusal may give its reasons, but may not turn to a decision in other words.
    return all(
        _only_declines(clause)
        for clause in clauses
        if _TURNS.match(clause) or _INTENT.search(clause)
    )


def _only_declines(phrase: str) -> bool:
    """Return whether a phrase refuses, apologises, offers other help or says nothing."""
    if _OFFERS_HELP.search(phrase):
        return True
    if _INTENT.search(phrase) or _NARROWS_DOWN.search(phrase):
        return False
    if _WILL_NOT_ANSWER.search(phrase) or _EXCUSE.search(phrase):
        return True
    return not any(map(str.isalnum, phrase)) or is_small_talk(phrase.lower())
