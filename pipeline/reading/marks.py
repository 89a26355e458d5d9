"""Finding an answer that the reply marks as one: `Answer:`, a tag, a box or a JSON field."""

import json
import re
from functools import cache
from typing import NamedTuple

from pipeline.reading.english import LIST_ITEM
from pipeline.reading.kind import Kind
from pipeline.reading.markup import LONGEST_SPAN, shortened
from pipeline.reading.scan import Reply


class Marked(NamedTuple):
    span: str
    is_closed: bool  # whether its end is there to see, which matters if the reply was cut off
    rest: str  # of the reply


_QUALIFIER = r"(?:(?:my|the|final|correct|best|current) ){0,2}"
_SUREST_MARK = r"(?:(?:my |the )?final |my )?answer"
_COLON = r"""(?:\*\*|__|\*)? ?(?::|：| = )"""
_LINE_START = r"(?:^|\n)(?:[ \t>#*_<(\"“✅\x{feff}\x{200b}-]|\d\. )*"
_SENTENCE_START = r"""(?:[.!?:>]['"]? +|["“(\[]|\b(?:so|therefore|thus),? +|  )[*_]*"""
# Lines that only open a block: a fence, which may name a language, and any comments in it.
_BLOCK_OPENING = re.compile(
    r"\s*(?:(?:```[\w+#-]*|~~~\w*|\\\[|\$\$)[ \t]*\r?\n\s*(?:(?:#|//) .*\n\s*)*)?"
)
_GOES_ON = re.compile(r".*:\W*|\W*(?:row|column)\W+\w+\W*", re.I)
_LIST_ITEM = re.compile(rf"(?![03-9]|\d\d){LIST_ITEM}")  # "42. It is..." starts no list
_CLOSERS = {'"': '"', "“": "”", "(": ")", "[": "]", "<": ">", "**": "**", "__": "__"}
_BOX_CONTENT = re.compile(r"((?:\\.|[^{}\\]|\{(?:\\.|[^{}\\]|\{[^{}]*+\})*+\})*+)\}", re.S)
_ANOTHER_BOX = re.compile(r"\\boxed\{[^\n]*\}\W{0,6}(?:or|and|,)\W{0,6}\\boxed\{\Z")
_OR_AND_MARK = re.compile(r"\bor\W{1,8}(?:final )?answer\W{1,4}\Z")
_QUOTED_MARK = re.compile(r"""\w,? ["“][\w *]+:\Z""")
_END_TAG = re.compile("</answer>", re.I)
_AFTER_A_VALUE = re.compile(r',?\s*(?:["}\n]|\Z)')
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


def may_have_one(reply: Reply, kind: Kind) -> bool:
    """One search that spares most unmarked replies five."""
    return bool(reply.find(rf'(?:{kind.mark_words})(?:{_COLON}|[>"]|[* \r]*\n)|\\boxed', 1))


def line_mark(reply: Reply, kind: Kind) -> Marked | None:
    """`Answer:` at the start of a line, or a heading that says the same."""
    heading = rf"(?:^|\n)(?:#+ |\*\*){_QUALIFIER}answer(?:\*\*)? *\r?\n"
    end = reply.end_of_last(rf"{_LINE_START}{_SUREST_MARK}{_COLON}|{heading}")
    if end is None:
        end = reply.end_of_last(rf"{_LINE_START}{_QUALIFIER}(?:{kind.mark_words}){_COLON}")
    return None if end is None else _after_mark(reply, end, kind)


def inline_mark(reply: Reply, kind: Kind) -> Marked | None:
    """`Answer:` where a sentence starts. In "the usual answer: ..." it is only a word."""
    end = reply.end_of_last(rf"{_SENTENCE_START}{_QUALIFIER}(?:{kind.mark_words}){_COLON}")
    if end is None or reply.between(end, end + 3).startswith(('"', "”")):
        return None  # our own instruction, quoted back
    if _QUOTED_MARK.search(reply.between(end - 30, end)):
        return Marked("", False, reply.between(end))  # nor may a weaker rule read the quotation
    return _after_mark(reply, end, kind)


def tag(reply: Reply, kind: Kind) -> Marked | None:
    end = reply.end_of_last("<answer>")
    if end is None:
        return None
    inside, *rest = _END_TAG.split(reply.between(end), maxsplit=1)
    marked = first_line(inside)
    return _hedged(reply, end, Marked(marked.span, bool(rest), "".join(rest)))


def box(reply: Reply, kind: Kind) -> Marked | None:
    before, opening, after = reply.text.rpartition("\\boxed{")
    if not opening:
        return None
    content = _BOX_CONTENT.match(after, 0, LONGEST_SPAN)
    if content is None:
        return Marked("", False, "")
    span = content[1]
    if another := _ANOTHER_BOX.search(before[-60:] + opening):
        span = f"{another[0].removesuffix(opening)} or {span}"
    return Marked(span, True, after[content.end() :])


def field(reply: Reply, kind: Kind) -> Marked | None:
    """Only the value is parsed, since the JSON around it is often broken."""
    end = reply.end_of_last(rf'"(?:final[_ ]?)?(?:{kind.mark_words})"\s*:\s*')
    if end is None:
        return None
    text = reply.between(end, end + 2 * LONGEST_SPAN)
    try:
        value, length = _JSON.raw_decode(text[:LONGEST_SPAN])
    except ValueError:  # cut off, too long, or not in quotes
        return first_line(text.partition("}")[0])._replace(is_closed=False)
    if not _AFTER_A_VALUE.match(text, length):  # as in 1,200 or 3/4, which JSON does not allow
        return first_line(text.partition("}")[0])
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    span = "" if value is None or isinstance(value, dict) else str(value)
    return Marked(span.encode(errors="replace").decode(), length < len(text), "")


def first_line(text: str) -> Marked:
    """The first line that says something, with the next if it plainly goes on there."""
    opening = _BLOCK_OPENING.match(text, 0, LONGEST_SPAN)
    line, line_end, rest = text[opening.end() if opening else 0 :].partition("\n")
    line = shortened(line.strip())
    if rest and _GOES_ON.fullmatch(line):
        following, line_end, rest = rest.lstrip().partition("\n")
        line = shortened(f"{line} {following}".strip())
    elif rest and (item := _LIST_ITEM.match(line)):
        line = line[item.end() :]
        if _LIST_ITEM.match(rest.lstrip()):
            line = f"{line.rstrip('.')} or another"  # a list is no more one answer than a hedge is
    return Marked(line, bool(line_end), rest)


def _after_mark(reply: Reply, end: int, kind: Kind) -> Marked:
    mark_line = reply.between(end - 40, end).rpartition("\n")[2]
    text = _without_closer(mark_line, reply.between(end))
    marked = first_line(text)
    if again := _repeated_mark(kind.mark_words).match(marked.span):
        marked = marked._replace(span=marked.span[again.end() :])
    return _hedged(reply, end, marked)


def _hedged(reply: Reply, end: int, marked: Marked) -> Marked:
    """A mark that "or" joins to the one before it does not replace that one."""
    before = reply.between(end - 100, end).lower()
    if before.count("answer") > 1 and _OR_AND_MARK.search(before[-30:]):
        return marked._replace(span=f"{marked.span.rstrip('.')} or another")
    return marked


def _without_closer(before: str, text: str) -> str:
    """What was opened before the mark, as in `**Answer: mint**`, is no part of the answer."""
    line, line_end, rest = text.partition("\n")
    for opener, closer in _CLOSERS.items():
        is_open = (
            before.count(opener) % 2
            if opener == closer
            else before.rfind(opener) > before.rfind(closer)
        )
        if is_open and closer in line:
            inside, _, after = line.partition(closer)
            line = f"{inside}\n{after}" if inside.strip() else after
    return line + line_end + rest


@cache
def _repeated_mark(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:\d )?(?:(?:{words}): +)+", re.I)
