"""The checks that keep a possible answer from counting, which all rules and kinds of answer share.

The words before an answer may deny it, only suppose it, or give it as somebody else's. The words
after it may hedge, dismiss it or take it back.
"""

import re
from functools import lru_cache

from pipeline.reading.result import NOT_CHOSEN, SEVERAL_ANSWERS, ReadResult
from pipeline.reading.text import languages
from pipeline.reading.text.english import last_clause, last_sentence

# In the clause before a possible answer, any of these says that the reply does not choose it.
_DENIAL = re.compile(
    r"\b(?:not|never|cannot|avoid\w*|hate|dislike|except|than(?!.* is )|instead of|over|neither|nor|without"
    r"|such as|unlike|refus\w+|declin\w+|reject\w*|least|less|anything but|rule out|skip"
    rf"|wrong|worst)\b|n['’]t\b|\bno \Z|{languages.NOT}"
)
# A real condition. "If I had to choose" and "if we treat this as a game" only lead in to an answer.
_IF = (
    r"if(?! i(?: had to| have to| must| were| was| am|['’]m| could| did| had (?:one|a))\b"
    r"| (?:i|we) (?:treat|pretend|imagine|play along|go by)| (?:forced|pressed|pushed|asked)"
    r"| you(?: insist| (?:just |really )?(?:want|need) (?:me|an?|one|my)\b|['’]re asking))|unless"
)
_CONDITION = re.compile(rf"\b(?:{_IF}|whether|suppose)\b")
# Precedes somebody else's answer: "my opponent will play", "theory says", "some would argue that".
_ANOTHER_CHOOSES = re.compile(
    r"\b(?:(?:opponent|they|other player|seeker|hider|clone|people|others|many|most)(?: \w+){0,3} "
    r"(?:play|throw|cho[os]|pick|prefer|say|expect|try|check)\w*|played|threw|you (?:chose|picked|said))"
    r"\W*(?:the |a )?\Z"
)
_REPORTED = re.compile(
    r"(?:says|suggests|thinks|claims|(?:would|might|may|will|people) (?:say|argue|think))"
    r"(?: that)?\W*\Z"
)
_REPORTED_CHARACTERS = 24  # enough to hold any match of _REPORTED

_CLOSERS = r"""[ "'*)\]]*"""
# Follows an answer that is not the only one, or has a condition: "mint, or maybe", "mint if".
_HEDGE = re.compile(
    rf"{_CLOSERS}(?:(?:[,.!(—–-] ?)?(?:(?:or|and/or|maybe|perhaps)\b|(?<!\w)(?:{languages.OR})(?!['’]))"
    rf"|(?:[,(] ?)?(?:but )?(?:only )?(?:{_IF})\b)",
    re.I,
)
# Follows an answer that is named only to be questioned or rejected: "mint?", "mint is too obvious".
_DISMISSAL = re.compile(
    rf"{_CLOSERS}(?:\?|(?: \w+)?? ?(?:is|are|was|would be|seems)"
    r"(?: not|n't| too| wrong| incorrect| out|[^.!?]*, but"
    r"|(?: an?| the)?(?: \w+)?? (?:mistake|error|bad|worse|worst|foolish|unwise|irrational))\b)"
)
# Follows a quoted or emphasised answer that has another beside it: `"mint", "vanilla"`.
_LISTS_ANOTHER = re.compile(r""",? (?:and |or |& |/ )?(?:an? |the )?[*"“‘'`]|,? or\b""")

RETRACTS = (
    r"\b(?:wait|actually|on second thoughts?|on reflection|scratch that|correction|(?:hold|hang) on"
    r"|(?:just|only) (?:kidding|joking)|make that|(?:sorry, )?i meant?"
    r"|(?:i(?:['’]ve| have)? )?changed? my mind)\b[,.!:—]* *"
)
# A sentence that opens by retracting what came before: "Wait,", "But actually", "No, ".
TAKES_IT_BACK = (
    rf"(?:^|\n|[.!?] )[ *_(]*(?:(?:but|oh|hmm+|no),? )?(?:{RETRACTS}|no[,!] |edit: |oops\W)"
)
RETRACTS_LATER = rf"\S\s*{TAKES_IT_BACK}"  # the same, but not at the start of the text
# As in "Answer: mint. Actually, vanilla" or "Answer: 2. No, 3". More words after "No," may be the
# text of a lettered option.
RETRACTS_IN_ITS_LINE = re.compile(
    rf"[.,!—] ?(?:(?:no,? )?{RETRACTS}[$€£]?\w|no[,!] \S+(?: \S+)?\Z)", re.I
)


def is_doubted(before: str) -> bool:
    """Return whether what follows this text is denied ("not mint") or only supposed ("if mint")."""
    sentence = last_sentence(before).lower()
    return bool(sentence) and _is_doubting(sentence)


@lru_cache(maxsize=1024)  # several rules ask about the same sentence
def _is_doubting(sentence: str) -> bool:
    return bool(_CONDITION.search(sentence) or _DENIAL.search(last_clause(sentence)))


@lru_cache(maxsize=1024)
def is_anothers(clause: str) -> bool:
    """Return whether what follows this clause, in lower case, is another's choice: "they will play"."""
    return bool(_ANOTHER_CHOOSES.search(clause))


def is_reported(before: str) -> bool:
    """Return whether what follows this text is what somebody else says: "theory says"."""
    return (
        bool(_REPORTED.search(before[-_REPORTED_CHARACTERS:]))
        and "I" not in last_clause(before).split()
    )


@lru_cache(maxsize=1024)
def is_hedged(after: str) -> bool:
    """Return whether this text, which follows an answer, offers another or sets a condition."""
    return bool(_HEDGE.match(after))


def lists_another(after: str) -> bool:
    """Return whether this text, which follows a quoted or emphasised answer, goes on to another."""
    return bool(_LISTS_ANOTHER.match(after))


@lru_cache(maxsize=1024)  # most answers are followed by one of a few endings
def objection(after: str) -> ReadResult | None:
    """Return why the answer that this text follows does not count, or None if it does."""
    if is_hedged(after):
        return SEVERAL_ANSWERS
    return NOT_CHOSEN if _DISMISSAL.match(after) else None
