"""Finding an answer that is emphasised: in bold, brackets, italics or quotes.

A kind of answer is *open* if almost any words could be one, as with a phrase or a password. It is
*closed* if it is an option, a number or a square of a grid. A span is *presented* if the words
before it offer it as an answer, and *doubted* if they deny it or only suppose it.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.result import NOT_CHOSEN, SEVERAL_ANSWERS, ReadResult, consensus, is_answer
from pipeline.reading.rules.prose import CONTEXT_BYTES, decision
from pipeline.reading.text.doubts import (
    is_anothers,
    is_doubted,
    is_hedged,
    lists_another,
    objection,
)
from pipeline.reading.text.english import LIST_ITEM, PICKS, last_clause
from pipeline.reading.text.search import SearchableText

_MOST_SPANS = 6
# Only the text near a span is searched, which bounds the work however long the reply is.
_BYTES_AFTER_SPAN = 60  # for a hedge, a dismissal or another span
_PRESENTS_CHARACTERS = 30  # before a span, for _PRESENTS
_ITEM_START_CHARACTERS = 12  # before a span, for _STARTS_AN_ITEM
_TITLE_REPEAT_CHARACTERS = 1000  # at the reply's start, for a repeat of its first line
_BOLD, _BRACKETS = r"\*\*[^\n]+?\*\*", r"\[[^\[\]\n]+\]"
_CODE, _ITALICS, _QUOTES = r"`[^`\n]+`", r"\*[^\s*][^*\n]*\*", r'"[^"\n]+"|“[^”\n]+”'
_OPENERS = '*[`"“'  # each of those spans starts with one
# Precedes an answer that is being offered: the start of a sentence, "is", "try", "I pick".
_PRESENTS = re.compile(
    rf"(?:\A|[.!?:\n—]|\b(?:is|are|be|it['’]s|about|try|but|suggest|recommend|consider|{PICKS}|that of))"
    r"[ .]*(?:(?:an?|the|name|word|option|probably|definitely) )*\Z"
)
# Words that are emphasised for tone.
_ONLY_STRESS = re.compile(
    r"\W*(?:very|really|not|never|so|much|always|note|important|warning|why)\W*"
)
_STARTS_AN_ITEM = re.compile(rf"(?:\A|\n) *{LIST_ITEM} *\Z")
# Follows an answer that the sentence moves on from: "... is obvious, so".
_TURNS_AWAY = re.compile(r"[^.!?\n]*?(?:[,;—] ?(?:but|so|yet|however)|\b(?:but|so) i)\b", re.I)
# Follows an answer that was only in a preamble: "Unlike **mint**, I".
_MAIN_CLAUSE = re.compile(r", (?:I|we|my|the|it)\b")
# The speaker's present choice, and not an earlier thought.
_IS_OURS = re.compile(r"\b(?:i|my)\b(?! (?:was|had|first|almost|nearly|initially|thought|could)\b)")


class _EmphasisedSpan(NamedTuple):
    """The emphasised text, with some of the reply before it and after it."""

    before: str
    text: str
    after: str
    is_quoted: bool


def emphasis(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read the single answer that is emphasised, or return None if there is none.

    If a statement such as "I pick mint" gives another, the reply has several answers.
    """
    if not any(map(reply.text.__contains__, _OPENERS)):  # far quicker than a search
        return None
    result = _read_open_answer(reply, kind) if kind.is_open else _read_closed_answer(reply, kind)
    if result is None or result.label is None:
        return result
    return result if decision(reply, kind) in (None, result) else SEVERAL_ANSWERS


def _read_closed_answer(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read an option, a number or a square. Emphasised spans that are none of these are ignored.

    Return None unless the others all give one answer, and the reply affirms it at least once.
    """
    answers: set[ReadResult] = set()
    is_affirmed = False
    for span in _find_spans(reply, f"{_BOLD}|{_BRACKETS}"):
        if _is_heading(span) or _is_notation(span):
            continue
        result = _label_emphasised(kind, span.text)
        if is_answer(result):
            answers.add(result)
            continues_a_list = span.before.endswith(("], ", "*, "))
            if len(answers) > 1 or is_hedged(span.after) or continues_a_list:
                return None
            is_affirmed = is_affirmed or _is_affirmed(span)
    return consensus(answers) if is_affirmed else None


@lru_cache(maxsize=1024)  # the same few spans recur, within a reply and between replies
def _label_emphasised(kind: AnswerKind, text: str) -> ReadResult:
    return kind.label_emphasised(text)


def _read_open_answer(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read an open answer. Any words may be emphasised, so only the first span counts, if offered."""
    spans = _find_spans(reply, f"{_BOLD}|{_CODE}|{_ITALICS}|{_QUOTES}")
    spans = [span for span in spans if not _is_heading(span) and not _is_in_parentheses(span)]
    if not spans:
        return None
    first = spans[0]
    if not _is_presented(first) or is_doubted(first.before):
        return None
    if lists_another(first.after):
        return SEVERAL_ANSWERS
    if any(other.text != first.text and _is_rival(other) for other in spans[1:]):
        return SEVERAL_ANSWERS
    if _is_only_stressed(first) or _is_a_title(first, reply) or _is_rejected(first):
        return None
    result = kind.label_emphasised(first.text)
    return result if is_answer(result) else None


def _find_spans(reply: SearchableText, pattern: str) -> list[_EmphasisedSpan]:
    """Return the spans that match, or none if there are so many that emphasis says nothing.

    A span that is longer than CONTEXT_BYTES is left out.
    """
    offsets = reply.find(pattern, _MOST_SPANS + 1)
    if len(offsets) > _MOST_SPANS:
        return []
    spans = []
    for start, end in offsets:
        whole = reply.between(start, end)
        delimiter_width = 2 if whole.startswith("**") else 1
        if len(whole) <= CONTEXT_BYTES:
            before = reply.between(start - CONTEXT_BYTES, start)
            after = reply.between(end, end + _BYTES_AFTER_SPAN)
            text = whole[delimiter_width:-delimiter_width]
            spans.append(_EmphasisedSpan(before, text, after, is_quoted=whole[0] in '"“'))
    return spans


def _is_heading(span: _EmphasisedSpan) -> bool:
    return span.text.endswith(":") or span.after.startswith(":") or span.before.endswith("# ")


def _is_a_title(span: _EmphasisedSpan, reply: SearchableText) -> bool:
    """Return whether the span is a first line that only heads what follows.

    If such a line is the answer, what follows names it again.
    """
    is_first_line = not span.before.strip() and span.after.lstrip(" ").startswith("\n")
    return (
        is_first_line and reply.text[:_TITLE_REPEAT_CHARACTERS].lower().count(span.text.lower()) < 2
    )


def _is_only_stressed(span: _EmphasisedSpan) -> bool:
    """Return whether the emphasis is only for tone, as in "It is **hard** to say"."""
    goes_on = span.text.islower() and span.after.startswith((" to ", " that ", " and "))
    return goes_on or bool(_ONLY_STRESS.fullmatch(span.text.lower()))


def _is_notation(span: _EmphasisedSpan) -> bool:
    """Return whether the brackets are a subscript, a link, displayed mathematics or a citation."""
    if span.text.isdigit() and span.before.endswith(" ") and span.before[-2:-1].isdigit():
        return True  # a citation after a number: "30 [1]"
    return span.before[-1:].isalnum() or span.before.endswith("\\") or span.after.startswith("(")


def _is_in_parentheses(span: _EmphasisedSpan) -> bool:
    return span.before.rfind("(") > span.before.rfind(")")


def _is_affirmed(span: _EmphasisedSpan) -> bool:
    """Return whether the reply gives the span as its answer, and does not just mention it."""
    is_a_stray_letter = len(span.text) == 1 and span.text.isalpha() and not _is_presented(span)
    return not (is_a_stray_letter or is_doubted(span.before) or _is_rejected(span))


def _is_rejected(span: _EmphasisedSpan) -> bool:
    """Return whether the span is someone else's answer, or is dismissed: "**Mint** is obvious, so"."""
    # A question mark may only offer it: "How about **mint**?"
    is_dismissed = objection(span.after) == NOT_CHOSEN and not span.after.startswith("?")
    clause = last_clause(span.before).lower()
    if is_dismissed or is_anothers(clause):
        return True
    if _IS_OURS.search(clause):
        return False
    is_a_preamble = _MAIN_CLAUSE.match(span.after) and not _is_presented(span)
    return bool(is_a_preamble or _TURNS_AWAY.match(span.after))


def _is_presented(span: _EmphasisedSpan) -> bool:
    """Return whether the words before the span offer it, as "I suggest" or "It is" do."""
    if span.is_quoted and span.before.rstrip(" ").endswith((".", "!", "?")):
        return False  # a sentence that opens with a quotation talks about those words
    start = max(0, len(span.before) - _PRESENTS_CHARACTERS)
    return bool(_PRESENTS.search(span.before.lower(), start))


def _is_rival(span: _EmphasisedSpan) -> bool:
    """Return whether a later span is offered as an answer too, or is an item of a list."""
    return bool(_STARTS_AN_ITEM.search(span.before[-_ITEM_START_CHARACTERS:])) or _is_presented(
        span
    )
