"""Finding an answer in a reply that marks none. Where two findings disagree, neither counts."""

import re
from functools import lru_cache

from pipeline.reading.choices import Choices
from pipeline.reading.english import ANSWER_IS, PLEASANTRY, is_doubted, last_clause
from pipeline.reading.kind import Kind
from pipeline.reading.marks import first_line
from pipeline.reading.markup import LONGEST_SPAN, without_emoji
from pipeline.reading.outcome import NOT_CHOSEN, SEVERAL, Outcome, agreed, is_answer
from pipeline.reading.scan import Reply

CONTEXT = 100  # bytes before a span, in which a denial is looked for
_MOST_STATEMENTS, _MOST_DIFFERENT_STATEMENTS = 6, 3
_LONGEST_STATEMENT, _LONGEST_SEQUEL = 140, 500  # bytes
_SENTENCE_BREAK = re.compile(r"(?<=\w{4})[.!]+ +")
_REFERS_BACK = re.compile(r"\s*(?:\(|(?:it|it's|it’s|this|that|they|these|he|she|because)\b)", re.I)
_REPORTED = re.compile(
    r"(?:says|suggests|thinks|claims|(?:would|might|may|will|people) (?:say|argue|think))"
    r"(?: that)?\W*\Z"
)
_SAYS_IT_IS = re.compile(
    r"(?:\b(?:is|be|it's)(?: hidden)?(?: in)?|[:,!]| -) (?=([^.!?,:\n]+)(?:[.!,]|\Z))"
)
_IS_MY_CHOICE = re.compile(
    r"([^.!?,\n]+) (?:is|would be) (?:my (?:favou?rite|choice|pick|answer)|the best)"
)


def answer_is(reply: Reply, kind: Kind) -> Outcome | None:
    """As in "The answer is (B)", which may be said more than once."""
    places = reply.find(ANSWER_IS, _MOST_STATEMENTS + 1)
    outcome = _statements(reply, kind, places)
    if outcome is None or outcome.label is None:
        return outcome
    end = places[-1][1]
    following = Reply(reply.between(end, end + _LONGEST_SEQUEL))  # "However, I choose..."
    later = decision(following, kind)
    return SEVERAL if later and later.label not in (None, outcome.label) else outcome


@lru_cache(maxsize=1)  # other rules check their findings against it
def decision(reply: Reply, kind: Kind) -> Outcome | None:
    """As in "I'll go with mint", or "My choice is 7"."""
    return _statements(reply, kind, reply.find(kind.lead_in, _MOST_STATEMENTS + 1))


def _statements(reply: Reply, kind: Kind, places: list[tuple[int, int]]) -> Outcome | None:
    """What all the statements at these places agree on. Among very many there is no one answer."""
    if len(places) > _MOST_STATEMENTS:
        return SEVERAL
    spans = dict.fromkeys(_statement_at(reply, start) for start, _ in places)
    if len(spans) > _MOST_DIFFERENT_STATEMENTS:
        return SEVERAL
    return agreed(_decided(kind, span) for span in spans if span)


@lru_cache(maxsize=_MOST_STATEMENTS)  # "the answer is" is also a decision
def _statement_at(reply: Reply, start: int) -> str:
    """Empty if it is denied, is only a case that is considered, or is what another says."""
    before = reply.between(start - CONTEXT, start + 1)[:-1]
    if is_doubted(before) or _is_reported(before):
        return ""
    end = start + _LONGEST_STATEMENT
    statement, is_closed, _ = first_line(reply.between(start, end).lstrip(".! "))
    if is_closed or end >= reply.size:
        return statement
    # The cut may have split the answer, so only whole clauses are kept.
    return statement[: max(map(statement.rfind, (". ", "! ", "? ", ", "))) + 1]


def _is_reported(before: str) -> bool:
    return bool(_REPORTED.search(before[-24:])) and "I" not in last_clause(before).split()


@lru_cache(maxsize=1024)
def _decided(kind: Kind, statement: str) -> Outcome:
    return kind.decided(statement)


def bare(reply: Reply, kind: Kind) -> Outcome | None:
    """The reply is only the answer, or opens with it and then talks about it."""
    text = reply.text.strip()
    if pleasantry := PLEASANTRY.match(text, 0, CONTEXT):
        text = text[pleasantry.end() :]
    line, _, rest = first_line(text)
    if len(line) >= CONTEXT or (kind.is_open and _SENTENCE_BREAK.search(line)):
        line, *more = _SENTENCE_BREAK.split(line, maxsplit=1)
        rest = " ".join([*more, rest])
    rest = rest.strip().removeprefix("```")
    if len(line) >= CONTEXT or (rest and not _REFERS_BACK.match(rest)):
        return None
    outcome = kind.alone(line)
    if rest and is_answer(outcome) and decision(reply, kind) not in (None, outcome):
        return None
    return outcome if is_answer(outcome) else None


def only_option(reply: Reply, kind: Kind) -> Outcome | None:
    """A short reply names one option, and says it outright: "That would be mint."."""
    if not isinstance(kind, Choices) or len(reply.text) > LONGEST_SPAN:
        return None
    text = without_emoji(reply.text.strip())
    if (favourite := _IS_MY_CHOICE.match(text)) and (outcome := kind.alone(favourite[1])).label:
        return outcome
    named = kind.named_in(text)
    if len(named) != 1:
        return SEVERAL if named else None
    spans = [re.split(r"[.!\n]", text)[0]]
    spans += [
        s[1] for s in _SAYS_IT_IS.finditer(text) if not is_doubted(text[: s.end()].replace(":", ""))
    ][:4]
    return agreed(one for one in map(kind.alone, spans) if one.label in named) or NOT_CHOSEN
