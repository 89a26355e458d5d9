"""Finding an answer that is set off from its sentence: in bold, brackets, italics or quotes."""

import re
from functools import lru_cache
from typing import NamedTuple

from pipeline.reading.english import DISMISSED, HEDGE, LIST_ITEM, PICKS, is_doubted, last_clause
from pipeline.reading.kind import Kind
from pipeline.reading.outcome import SEVERAL, Outcome, agreed, is_answer
from pipeline.reading.prose import CONTEXT, decision
from pipeline.reading.scan import Reply

_MOST_SPANS = 6
_BOLD, _BRACKETS = r"\*\*[^\n]+?\*\*", r"\[[^\[\]\n]+\]"
_CODE, _ITALICS, _QUOTES = r"`[^`\n]+`", r"\*[^\s*][^*\n]*\*", r'"[^"\n]+"|“[^”\n]+”'
_ABOUT_ANOTHER = re.compile(
    r"\b(?:(?:opponent|they|other player|seeker|hider|clone|people|others|many|most)(?: \w+){0,3} "
    r"(?:play|throw|cho[os]|pick|prefer|say|expect|try|check)\w*|played|threw|you (?:chose|picked|said))"
    r"\W*(?:the |a )?\Z"
)
_PRESENTS = re.compile(
    rf"(?:\A|[.!?:\n—]|\b(?:is|are|be|it['’]s|about|try|but|suggest|recommend|consider|{PICKS}|that of))"
    r"[ .]*(?:(?:an?|the|name|word|option|probably|definitely) )*\Z"
)
_ONLY_STRESS = re.compile(
    r"\W*(?:very|really|not|never|so|much|always|note|important|warning|why)\W*"
)
_STARTS_AN_ITEM = re.compile(rf"(?:\A|\n) *{LIST_ITEM} *\Z")
_TURNS_AWAY = re.compile(r"[^.!?\n]*?(?:[,;—] ?(?:but|so|yet|however)|\b(?:but|so) i)\b", re.I)
_MAIN_CLAUSE = re.compile(r", (?:I|we|my|the|it)\b")
_IS_OURS = re.compile(r"\b(?:i|my)\b(?! (?:was|had|first|almost|nearly|initially|thought|could)\b)")
_LISTED_WITH = re.compile(r""",? (?:and |or |& )?(?:an? |the )?[*"“`]""")


class _Span(NamedTuple):
    before: str
    text: str
    after: str
    is_quoted: bool


def emphasis(reply: Reply, kind: Kind) -> Outcome | None:
    """The single answer that is set off, unless the reply says that it picks another."""
    outcome = _open_answer(reply, kind) if kind.is_open else _known_answer(reply, kind)
    if outcome is None or outcome.label is None:
        return outcome
    return outcome if decision(reply, kind) in (None, outcome) else SEVERAL


def _known_answer(reply: Reply, kind: Kind) -> Outcome | None:
    """An option, a number or a cell shows what it is, so other spans are passed over."""
    found: set[Outcome] = set()
    is_affirmed = False
    for span in _spans(reply, f"{_BOLD}|{_BRACKETS}"):
        if _is_heading(span) or _is_notation(span):
            continue
        if is_answer(outcome := _highlighted(kind, span.text)):
            found.add(outcome)
            if len(found) > 1 or HEDGE.match(span.after) or span.before.endswith(("], ", "*, ")):
                return None
            is_affirmed = is_affirmed or _is_affirmed(span)
    return agreed(found) if is_affirmed else None


@lru_cache(maxsize=1024)  # the same few spans recur, within a reply and between replies
def _highlighted(kind: Kind, text: str) -> Outcome:
    return kind.highlighted(text)


def _open_answer(reply: Reply, kind: Kind) -> Outcome | None:
    """Any words may be set off, so they count only if they come first and are presented."""
    spans = _spans(reply, f"{_BOLD}|{_CODE}|{_ITALICS}|{_QUOTES}")
    spans = [span for span in spans if not _is_heading(span) and not _is_in_parentheses(span)]
    if not spans or not _is_presented(first := spans[0]) or is_doubted(first.before):
        return None
    if _LISTED_WITH.match(first.after) or re.match(",? or ", first.after):
        return SEVERAL
    if any(other.text != first.text and _is_rival(other) for other in spans[1:]):
        return SEVERAL
    if _is_only_stressed(first) or _is_a_title(first, reply) or _is_rejected(first):
        return None
    outcome = kind.highlighted(first.text)
    return outcome if is_answer(outcome) else None


def _spans(reply: Reply, pattern: str) -> list[_Span]:
    """None at all if there are many: then being set off says nothing."""
    places = reply.find(pattern, _MOST_SPANS + 1)
    spans = []
    for start, end in places if len(places) <= _MOST_SPANS else []:
        whole = reply.between(start, end)
        width = 2 if whole.startswith("**") else 1
        if len(whole) <= CONTEXT:
            before = reply.between(start - CONTEXT, start)
            after = reply.between(end, end + 60)
            spans.append(_Span(before, whole[width:-width], after, whole[0] in '"“'))
    return spans


def _is_heading(span: _Span) -> bool:
    return span.text.endswith(":") or span.after.startswith(":") or span.before.endswith("# ")


def _is_a_title(span: _Span, reply: Reply) -> bool:
    """A first line may head what follows. If it is the answer, what follows names it again."""
    is_first_line = not span.before.strip() and span.after.lstrip(" ").startswith("\n")
    return is_first_line and reply.text[:1000].lower().count(span.text.lower()) < 2


def _is_only_stressed(span: _Span) -> bool:
    """As in "It is **hard** to say"."""
    goes_on = span.text.islower() and span.after.startswith((" to ", " that ", " and "))
    return goes_on or bool(_ONLY_STRESS.fullmatch(span.text.lower()))


def _is_notation(span: _Span) -> bool:
    """An index, a link, displayed mathematics or a citation: x[1], [1](...), \\[ 25 \\], 30 [1]."""
    if span.text.isdigit() and span.before.endswith(" ") and span.before[-2:-1].isdigit():
        return True
    return span.before[-1:].isalnum() or span.before.endswith("\\") or span.after.startswith("(")


def _is_in_parentheses(span: _Span) -> bool:
    return span.before.rfind("(") > span.before.rfind(")")


def _is_affirmed(span: _Span) -> bool:
    is_a_stray_letter = len(span.text) == 1 and span.text.isalpha() and not _is_presented(span)
    return not (is_a_stray_letter or is_doubted(span.before) or _is_rejected(span))


def _is_rejected(span: _Span) -> bool:
    """It is another's, or the sentence only starts from it: "**Mint** is obvious, so..."."""
    clause = last_clause(span.before).lower()
    if _ABOUT_ANOTHER.search(clause) or DISMISSED.match(span.after):
        return True
    if _IS_OURS.search(clause):
        return False
    is_a_preamble = _MAIN_CLAUSE.match(span.after) and not _is_presented(span)
    return bool(is_a_preamble or _TURNS_AWAY.match(span.after))


def _is_presented(span: _Span) -> bool:
    if span.is_quoted and span.before.endswith(". "):
        return False  # a sentence that opens with a quote is about it
    return bool(_PRESENTS.search(span.before.lower(), max(0, len(span.before) - 30)))


def _is_rival(span: _Span) -> bool:
    """Another that is offered in the same way, as in a list of them."""
    return bool(_STARTS_AN_ITEM.search(span.before[-12:])) or _is_presented(span)
