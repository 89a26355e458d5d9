"""Finding an answer that the reply marks as one: by `Answer:`, a tag, a box or a JSON field.

Each rule returns the span (the piece of text) after the last such mark, or None if the reply has
none. All take the `kind` of answer, whose `mark_words` may stand in place of "answer". A *hedge*
offers more than one answer, and gets no label. Offsets into a reply count bytes.
"""

import json
import re
from functools import cache
from typing import NamedTuple

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.kinds.numbers import NumberKind, with_decimal_point
from pipeline.reading.text.english import LIST_ITEM
from pipeline.reading.text.languages import DECIMAL_COMMA_MARKS, LEAD_IN, MARK_WORDS
from pipeline.reading.text.markup import LONGEST_SPAN, OTHER_STOPS, truncate_at_word
from pipeline.reading.text.search import SearchableText


class MarkedSpan(NamedTuple):
    """The text that a mark gives as the answer."""

    span: str
    is_closed: bool  # whether the reply shows where it ends, which matters if it was truncated
    rest: str  # what follows it in the reply


_QUALIFIER = r"(?:(?:my|the|final|correct|corrected|revised|best|current) ){0,2}"
_SUREST_MARK = r"(?:(?:my |the )?final |my )?answer"
_COLON = r"""(?:\*\*|__|\*)?[ \x{a0}\x{202f}]?(?::|：|】[:：]?| = )"""
_LINE_START = r"(?:^|\n)(?:[ \t>#*_<(\"“【✅\x{feff}\x{200b}-]|\d\. )*"
_SENTENCE_START = rf"""(?:[.!?:>]['"]? +|[{OTHER_STOPS}，] *|所以|因此|["“(\[]|\b(?:so|therefore|thus),? +|  )[*_]*"""
_HEADING = rf"(?:^|\n)(?:#+ |\*\*){_QUALIFIER}(?:%s)(?:\*\*)? *\r?\n"  # around a mark's words
_SUREST_LINE_MARK = rf"{_LINE_START}{_SUREST_MARK}{_COLON}|{_HEADING % 'answer'}"
_OTHER_HEADING = _HEADING % MARK_WORDS
_MARK_WITHOUT_COLON = rf"(?:^|\n|{_SENTENCE_START})(?:{LEAD_IN})[:：]?"
_DECIMAL_COMMA_MARK = re.compile(DECIMAL_COMMA_MARKS, re.I)
# Lines that only open a block: a fence, which may name a language, and any comments in it.
_BLOCK_OPENING = re.compile(
    r"\s*(?:(?:```[\w+#-]*|~~~\w*|\\\[|\$\$)[ \t]*\r?\n\s*(?:(?:#|//) .*\n\s*)*)?"
)
# A line that ends in a colon, or gives only the row or the column of a cell.
_CONTINUES_ON_NEXT_LINE = re.compile(r".*:\W*|\W*(?:row|column)\W+\w+\W*", re.I)
_LIST_ITEM = re.compile(LIST_ITEM)
# A bullet, or the number 1 before a few words. Otherwise it is an answer, as in "1. It is safest."
_ONLY_ITEM = re.compile(r"[-*•] |1[.)] (?=(?:\S+ ){0,2}\S*[^\s.!]\Z)")
# The first item of a list, and at the start of a later line, the second.
_FIRST_ITEM, _SECOND_ITEM = re.compile(r"[-*•] |1[.)] "), re.compile(r"\n\s{0,9}2[.)] ")
# Each opening quote, bracket or bold type, with what closes it.
_CLOSERS = {'"': '"', "“": "”", "(": ")", "[": "]", "<": ">", "**": "**", "__": "__"}
# What a box holds, with braces nested up to twice, and its closing brace.
_BOX_CONTENT = re.compile(r"((?:\\.|[^{}\\]|\{(?:\\.|[^{}\\]|\{[^{}]*+\})*+\})*+)\}", re.S)
# A box that is joined to the opening of the last box: \boxed{3} or \boxed{
_ANOTHER_BOX = re.compile(r"\\boxed\{[^\n]*\}\W{0,6}(?:or|and|,)\W{0,6}\\boxed\{\Z")
_OR_AND_MARK = re.compile(r"\bor\W{1,8}(?:final )?answer\W{1,4}\Z")
# A mark inside a quotation in mid-sentence: they said "Answer:
_QUOTED_MARK = re.compile(r"""\w,? ["“][\w *]+:\Z""")
_END_TAG = re.compile("</answer>", re.I)
# What may follow a whole value in a JSON object.
_AFTER_A_VALUE = re.compile(r',?\s*(?:["}\n]|\Z)')
JSON = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)  # numbers stay as written
# Appended to a span, this makes every kind of answer read it as a hedge.
_HEDGE_SUFFIX = " or another"
# Only the text just before a mark's end is searched, which bounds the work on a long reply.
_QUOTED_MARK_BYTES = 30  # for _QUOTED_MARK
_MARK_LINE_BYTES = 40  # for a quote, a bracket or bold type that opens on the mark's line
_EARLIER_MARK_BYTES = 100  # for an earlier mark
_OR_AND_MARK_CHARACTERS = 30  # for _OR_AND_MARK
_EARLIER_BOX_CHARACTERS = 60  # for _ANOTHER_BOX
_LONGEST_ITEM = 1000  # characters, for _SECOND_ITEM
_LONGEST_QUOTE_BYTES = 3  # a curly quotation mark, in UTF-8


def may_have_mark(reply: SearchableText, kind: AnswerKind) -> bool:
    """Return whether any rule here could match. For most unmarked replies, this saves five searches."""
    return bool(reply.find(_any_mark(kind.mark_words), most=1))


@cache
def _any_mark(words: str) -> str:
    return rf'(?:{words})(?:{_COLON}|[>"]|[* \r]*\n)|\\boxed|{LEAD_IN}'


def line_mark(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find `Answer:` at the start of a line, or a heading that says the same."""
    end = reply.end_of_last(_SUREST_LINE_MARK)
    if end is None:
        mark = rf"{_LINE_START}{_QUALIFIER}(?:{kind.mark_words}){_COLON}"
        end = reply.end_of_last(f"{mark}|{_OTHER_HEADING}")
    return None if end is None else _after_mark(reply, end, kind)


def inline_mark(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find `Answer:` at the start of a sentence. In "the usual answer: ..." it is only a word."""
    mark = rf"{_SENTENCE_START}{_QUALIFIER}(?:{kind.mark_words}){_COLON}"
    end = reply.end_of_last(f"{mark}|{_MARK_WITHOUT_COLON}")
    if end is None or reply.between(end, end + _LONGEST_QUOTE_BYTES).startswith(('"', "”")):
        return None  # the reply only quotes the prompt's instruction: start with "Answer:"
    if _QUOTED_MARK.search(reply.between(end - _QUOTED_MARK_BYTES, end)):
        # An empty span, and not None, so that no weaker rule reads the quotation either.
        return MarkedSpan("", is_closed=False, rest=reply.between(end))
    return _after_mark(reply, end, kind)


def tag(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find `<answer>...</answer>`."""
    end = reply.end_of_last("<answer>")
    if end is None:
        return None
    inside, *rest = _END_TAG.split(reply.between(end), maxsplit=1)
    marked = first_line(inside)
    return _hedge_if_joined_by_or(reply, end, MarkedSpan(marked.span, bool(rest), "".join(rest)))


def box(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find LaTeX's boxed answer. Two boxes that are joined by "or" make one span."""
    before, opening, after = reply.text.rpartition("\\boxed{")
    if not opening:
        return None
    content = _BOX_CONTENT.match(after, 0, LONGEST_SPAN)
    if content is None:  # the box is never closed, or is too long
        return MarkedSpan("", is_closed=False, rest="")
    span = content[1]
    another = _ANOTHER_BOX.search(before[-_EARLIER_BOX_CHARACTERS:] + opening)
    if another:
        span = f"{another[0].removesuffix(opening)} or {span}"
    return MarkedSpan(span, True, after[content.end() :])


def field(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find a JSON field named "answer". Only its value is parsed, as the rest is often broken."""
    end = reply.end_of_last(rf'"(?:final[_ ]?)?(?:{kind.mark_words})"\s*:\s*')
    if end is None:
        return None
    text = reply.between(end, end + 2 * LONGEST_SPAN)  # the value, and some of what follows it
    try:
        value, length = JSON.raw_decode(text[:LONGEST_SPAN])
    except ValueError:  # cut off, too long, or not in quotes
        return first_line(text.partition("}")[0])._replace(is_closed=False)
    if not _AFTER_A_VALUE.match(text, length):  # as in 1,200 or 3/4, which JSON does not allow
        return first_line(text.partition("}")[0])
    return MarkedSpan(json_text(value, kind), length < len(text), "")


def json_text(value: object, kind: AnswerKind) -> str:
    """Return a JSON value as a span. A list's items are joined, and an object or null is empty."""
    if isinstance(value, list):
        value = (" or " if kind.is_open else ", ").join(map(str, value))  # a pair may be a square
    span = "" if value is None or isinstance(value, dict) else str(value)
    return span.encode(errors="replace").decode()  # JSON can spell a lone surrogate


def first_line(text: str) -> MarkedSpan:
    """Return the first line that says something, joined to the next if it plainly goes on there.

    A long line is shortened, and a list's bullet is removed.
    """
    opening = _BLOCK_OPENING.match(text, 0, LONGEST_SPAN)
    line, line_end, rest = text[opening.end() if opening else 0 :].partition("\n")
    line = truncate_at_word(line.strip())
    if rest and _CONTINUES_ON_NEXT_LINE.fullmatch(line):
        following, line_end, rest = rest.lstrip().partition("\n")
        line = truncate_at_word(f"{line} {following}".strip())
    elif rest and (item := _FIRST_ITEM.match(line)):
        is_numbered_list = line[0] == "1" and _SECOND_ITEM.search(rest, 0, _LONGEST_ITEM)
        if is_numbered_list or _LIST_ITEM.match(rest.lstrip()):
            line = (
                line[item.end() :].rstrip(".") + _HEDGE_SUFFIX
            )  # a second item is a second answer
        elif _ONLY_ITEM.match(line):
            line = line[item.end() :]
    return MarkedSpan(line, bool(line_end), rest)


def _after_mark(reply: SearchableText, end: int, kind: AnswerKind) -> MarkedSpan:
    """Return the answer that follows the mark which ends at the offset `end`."""
    mark = reply.between(end - _MARK_LINE_BYTES, end)
    text = _without_closer(mark.rpartition("\n")[2], reply.between(end))
    marked = first_line(text)
    if ": " in marked.span and (again := _repeated_mark(kind.mark_words).match(marked.span)):
        marked = marked._replace(span=marked.span[again.end() :])
    if isinstance(kind, NumberKind) and "nswer" not in mark and _DECIMAL_COMMA_MARK.search(mark):
        marked = marked._replace(span=with_decimal_point(marked.span))
    return _hedge_if_joined_by_or(reply, end, marked)


def _hedge_if_joined_by_or(reply: SearchableText, end: int, marked: MarkedSpan) -> MarkedSpan:
    """Make the span a hedge if "or" joins its mark, which ends at `end`, to an earlier mark."""
    before = reply.between(end - _EARLIER_MARK_BYTES, end).lower()
    if before.count("answer") > 1 and _OR_AND_MARK.search(before[-_OR_AND_MARK_CHARACTERS:]):
        return marked._replace(span=marked.span.rstrip(".") + _HEDGE_SUFFIX)
    return marked


def _without_closer(before: str, text: str) -> str:
    """Remove the closing half of anything that was opened before the mark.

    In `**Answer: mint**`, `before` has the first stars, and the second stars end the answer.
    What follows them is moved to a new line.
    """
    line, line_end, rest = text.partition("\n")
    for opener, closer in _CLOSERS.items():
        if opener == closer:
            is_open = before.count(opener) % 2 == 1
        else:
            is_open = before.rfind(opener) > before.rfind(closer)
        if is_open and closer in line:
            inside, _, after = line.partition(closer)
            line = f"{inside}\n{after}" if inside.strip() else after
    return line + line_end + rest


@cache
def _repeated_mark(words: str) -> re.Pattern[str]:
    """Return a pattern for a mark that is said again, as in "Answer: Answer: mint"."""
    return re.compile(rf"(?:\d )?(?:(?:{words}): +)+", re.I)
