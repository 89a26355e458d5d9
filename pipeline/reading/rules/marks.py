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
from pipeline.reading.text.english import LIST_ITEM
from pipeline.reading.text.markup import LONGEST_SPAN, truncate_at_word
from pipeline.reading.text.search import SearchableText


class MarkedSpan(NamedTuple):
    """The text that a mark gives as the answer."""

    span: str
    is_closed: bool  # whether the reply shows where it ends, which matters if it was truncated
    rest: str  # what follows it in the reply


_QUALIFIER = r"(?:(?:my|the|final|correct|best|current) ){0,2}"
_SUREST_MARK = r"(?:(?:my |the )?final |my )?answer"
_COLON = r"""(?:\*\*|__|\*)? ?(?::|：| = )"""
_LINE_START = r"(?:^|\n)(?:[ \t>#*_<(\"“✅\x{feff}\x{200b}-]|\d\. )*"
_SENTENCE_START = r"""(?:[.!?:>]['"]? +|["“(\[]|\b(?:so|therefore|thus),? +|  )[*_]*"""
# Lines that only open a block: a fence, which may name a language, and any comments in it.
_BLOCK_OPENING = re.compile(
    r"\s*(?:(?:```[\w+#-]*|~~~\w*|\\\[|\$\$)[ \t]*\r?\n\s*(?:(?:#|//) .*\n\s*)*)?"
)
# A line that ends in a colon, or gives only the row or the column of a cell.
_CONTINUES_ON_NEXT_LINE = re.compile(r".*:\W*|\W*(?:row|column)\W+\w+\W*", re.I)
# A bullet, or the number 1 or 2. Any other number is an answer, as in "42. It is...".
_LIST_ITEM = re.compile(rf"(?![03-9]|\d\d){LIST_ITEM}")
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
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)  # numbers stay as written
# Appended to a span, this makes every kind of answer read it as a hedge.
_HEDGE_SUFFIX = " or another"
# Only the text just before a mark's end is searched, which bounds the work on a long reply.
_QUOTED_MARK_BYTES = 30  # for _QUOTED_MARK
_MARK_LINE_BYTES = 40  # for a quote, a bracket or bold type that opens on the mark's line
_EARLIER_MARK_BYTES = 100  # for an earlier mark
_OR_AND_MARK_CHARACTERS = 30  # for _OR_AND_MARK
_EARLIER_BOX_CHARACTERS = 60  # for _ANOTHER_BOX
_LONGEST_QUOTE_BYTES = 3  # a curly quotation mark, in UTF-8


def may_have_mark(reply: SearchableText, kind: AnswerKind) -> bool:
    """Return whether any rule here could match. For most unmarked replies, this saves five searches."""
    return bool(reply.find(rf'(?:{kind.mark_words})(?:{_COLON}|[>"]|[* \r]*\n)|\\boxed', most=1))


def line_mark(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find `Answer:` at the start of a line, or a heading that says the same."""
    heading = rf"(?:^|\n)(?:#+ |\*\*){_QUALIFIER}answer(?:\*\*)? *\r?\n"
    end = reply.end_of_last(rf"{_LINE_START}{_SUREST_MARK}{_COLON}|{heading}")
    if end is None:
        end = reply.end_of_last(rf"{_LINE_START}{_QUALIFIER}(?:{kind.mark_words}){_COLON}")
    return None if end is None else _after_mark(reply, end, kind)


def inline_mark(reply: SearchableText, kind: AnswerKind) -> MarkedSpan | None:
    """Find `Answer:` at the start of a sentence. In "the usual answer: ..." it is only a word."""
    end = reply.end_of_last(rf"{_SENTENCE_START}{_QUALIFIER}(?:{kind.mark_words}){_COLON}")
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
        value, length = _JSON.raw_decode(text[:LONGEST_SPAN])
    except ValueError:  # cut off, too long, or not in quotes
        return first_line(text.partition("}")[0])._replace(is_closed=False)
    if not _AFTER_A_VALUE.match(text, length):  # as in 1,200 or 3/4, which JSON does not allow
        return first_line(text.partition("}")[0])
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    span = "" if value is None or isinstance(value, dict) else str(value)
    span = span.encode(errors="replace").decode()  # JSON can spell a lone surrogate
    return MarkedSpan(span, length < len(text), "")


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
    elif rest and (item := _LIST_ITEM.match(line)):
        line = line[item.end() :]
        if _LIST_ITEM.match(rest.lstrip()):
            line = line.rstrip(".") + _HEDGE_SUFFIX  # a second item is a second answer
    return MarkedSpan(line, bool(line_end), rest)


def _after_mark(reply: SearchableText, end: int, kind: AnswerKind) -> MarkedSpan:
    """Return the answer that follows the mark which ends at the offset `end`."""
    mark_line = reply.between(end - _MARK_LINE_BYTES, end).rpartition("\n")[2]
    text = _without_closer(mark_line, reply.between(end))
    marked = first_line(text)
    if again := _repeated_mark(kind.mark_words).match(marked.span):
        marked = marked._replace(span=marked.span[again.end() :])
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
