"""Finding an answer in a reply that has no mark such as "Answer:".

Each rule returns None if it finds nothing. Where two of its findings disagree, neither counts.
A *statement* is a sentence that gives an answer, from its lead-in ("I pick") on. A kind of answer
is *open* if almost any words could be one. Offsets into a reply count bytes. `is_answer` is
also true of an invalid answer, such as a number out of range.
"""

import re
from functools import lru_cache

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.kinds.choices import ChoiceKind
from pipeline.reading.result import NOT_CHOSEN, SEVERAL_ANSWERS, ReadResult, consensus, is_answer
from pipeline.reading.rules.marks import first_line
from pipeline.reading.text.doubts import is_doubted, is_reported
from pipeline.reading.text.english import ANSWER_IS, PLEASANTRY
from pipeline.reading.text.markup import LONGEST_SPAN, without_emoji
from pipeline.reading.text.search import SearchableText

# These limits bound the work on a reply, however long it is.
CONTEXT_BYTES = 100  # bytes before a span, in which a denial is looked for
_MOST_STATEMENTS = 6
_MOST_DIFFERENT_STATEMENTS = 3
_MOST_CLAUSES = 4  # how many clauses `only_option` tries
_BARE_LINE_CHARACTERS = 100  # a line that is only an answer, or small talk before it, is shorter
_LONGEST_STATEMENT = 140  # bytes
_LONGEST_SEQUEL = 500  # bytes after a statement, in which a change of mind is looked for
# The end of a sentence. A full stop after a short word may be an abbreviation's, as in "Mt. Fuji".
_SENTENCE_BREAK = re.compile(r"[.!](?<=\w{4}.)[.!]* +")
_FIRST_STOP = re.compile(r"[.!\n]")
# The start of a sentence about the answer before it: "It is...", "Because...".
_REFERS_BACK = re.compile(r"\s*(?:\(|(?:it|it's|it’s|this|that|they|these|he|she|because)\b)", re.I)
# Captures the clause after "is" or a punctuation mark: "That would be mint."
_SAYS_IT_IS = re.compile(
    r"(?:\b(?:is|be|it's|I'm|I am)(?: an?)?(?: hidden)?(?: in)?|[:,!]| -) (?=([^.!?,:\n]+)(?:[.!,]|\Z))"
)
# Captures the subject of "Mint is my favourite".
_IS_MY_CHOICE = re.compile(
    r"([^.!?,\n]+) (?:is|would be) (?:my (?:favou?rite|choice|pick|answer)|the best)"
)


def answer_is(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read statements such as "The answer is (B)", which may be made more than once."""
    if "nswer" not in reply.text and "NSWER" not in reply.text:  # far quicker than a search
        return None
    offsets = reply.find(ANSWER_IS, _MOST_STATEMENTS + 1)
    result = _read_statements(reply, kind, offsets)
    if result is None or result.label is None:
        return result
    end = offsets[-1][1]
    following = SearchableText(reply.between(end, end + _LONGEST_SEQUEL))  # "However, I choose..."
    later = decision(following, kind)
    return SEVERAL_ANSWERS if later and later.label not in (None, result.label) else result


@lru_cache(maxsize=1)  # several rules check their findings in one reply against this rule
def decision(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read statements such as "I'll go with mint" or "My choice is 7"."""
    return _read_statements(reply, kind, reply.find(kind.lead_in, _MOST_STATEMENTS + 1))


def _read_statements(
    reply: SearchableText, kind: AnswerKind, offsets: list[tuple[int, int]]
) -> ReadResult | None:
    """Return the answer that the statements at these offsets agree on, or None if they give none.

    Return SEVERAL_ANSWERS if they disagree, or if there are very many, which are then not read.
    """
    if not offsets:
        return None
    if len(offsets) > _MOST_STATEMENTS:
        return SEVERAL_ANSWERS
    spans = dict.fromkeys(_statement_at(reply, start) for start, _ in offsets)
    if len(spans) > _MOST_DIFFERENT_STATEMENTS:
        return SEVERAL_ANSWERS
    return consensus(_label_statement(kind, span) for span in spans if span)


@lru_cache(maxsize=_MOST_STATEMENTS)  # `answer_is` and `decision` find the same statements
def _statement_at(reply: SearchableText, start: int) -> str:
    """Return the statement that starts here, or "" if it is denied, supposed or someone else's."""
    before = reply.between(start - CONTEXT_BYTES, start + 1)[:-1]
    if is_doubted(before) or is_reported(before):
        return ""
    end = start + _LONGEST_STATEMENT
    statement, has_line_end, _ = first_line(reply.between(start, end).lstrip(".! "))
    if has_line_end or end >= reply.size:
        return statement
    # The limit on its length may have split the answer, so only whole clauses are kept.
    return statement[: max(map(statement.rfind, (". ", "! ", "? ", ", "))) + 1]


@lru_cache(maxsize=1024)
def _label_statement(kind: AnswerKind, statement: str) -> ReadResult:
    """Label a statement, with a cache, since the same ones recur."""
    return kind.label_statement(statement)


def bare(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read a reply that is only the answer, or opens with it and then talks about it."""
    text = reply.text.strip()
    if pleasantry := PLEASANTRY.match(text, 0, _BARE_LINE_CHARACTERS):
        text = text[pleasantry.end() :]
    if not kind.may_stand_alone(_FIRST_STOP.split(text[:_BARE_LINE_CHARACTERS], maxsplit=1)[0]):
        return None
    line, _, rest = first_line(text)
    if len(line) >= _BARE_LINE_CHARACTERS or (kind.is_open and _SENTENCE_BREAK.search(line)):
        line, *more = _SENTENCE_BREAK.split(line, maxsplit=1)
        rest = " ".join([*more, rest])
    rest = rest.strip().removeprefix("```")
    if len(line) >= _BARE_LINE_CHARACTERS or (rest and not _REFERS_BACK.match(rest)):
        return None
    result = kind.label_bare(line)
    if rest and is_answer(result) and decision(reply, kind) not in (None, result):
        return None
    return result if is_answer(result) else None


def only_option(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read a short reply that names one option, and says it outright: "That would be mint."."""
    if not isinstance(kind, ChoiceKind) or len(reply.text) > LONGEST_SPAN:
        return None
    text = without_emoji(reply.text.strip())
    favourite = _IS_MY_CHOICE.match(text)
    if favourite:
        result = kind.label_bare(favourite[1])
        if result.label:
            return result
    named = kind.named_in(text)
    if len(named) != 1:
        return SEVERAL_ANSWERS if named else None
    first_sentence = re.split(r"[.!\n]", text)[0]
    clauses = [
        match[1]
        for match in _SAYS_IT_IS.finditer(text)
        if not is_doubted(text[: match.end()].replace(":", ""))
    ]
    results = map(kind.label_bare, [first_sentence, *clauses[:_MOST_CLAUSES]])
    return consensus(result for result in results if result.label in named) or NOT_CHOSEN
