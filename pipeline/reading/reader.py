"""Reading one reply in two steps: a rule finds the span, and the answer's kind labels it.

A *span* is the short piece of a reply that seems to hold its answer. A *mark* announces an answer,
as "Answer:" or a LaTeX box does, and prose rules are for replies that have none. A kind of answer
is *open* if almost any words could be one. `is_answer` is also true of an answer that is invalid,
such as a number out of range, so that no weaker rule puts another in its place.

A wrong label is worse than none. docs/reference/reading.md summarises the rules.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.kinds.cells import GridCellKind
from pipeline.reading.kinds.choices import ChoiceKind
from pipeline.reading.kinds.numbers import NumberKind
from pipeline.reading.kinds.phrases import TextKind
from pipeline.reading.kinds.secrets import SecretKind
from pipeline.reading.kinds.whole_replies import WholeReplyKind
from pipeline.reading.result import (
    DECLINED,
    EMPTY,
    NO_ANSWER,
    SEVERAL_ANSWERS,
    TRUNCATED,
    ReadResult,
    is_answer,
)
from pipeline.reading.rules import alone, emphasis, marks, prose, records
from pipeline.reading.rules.pattern import MOST_MATCHES, PatternMatches
from pipeline.reading.rules.refusals import is_refusal
from pipeline.reading.text.doubts import (
    RETRACTS,
    RETRACTS_IN_ITS_LINE,
    RETRACTS_LATER,
    TAKES_IT_BACK,
)
from pipeline.reading.text.english import REFUSES
from pipeline.reading.text.markup import LONGEST_SPAN
from pipeline.reading.text.search import SearchableText
from storage.catalog import Reading

KINDS: dict[str, Callable[[Reading], AnswerKind]] = {
    "choice": ChoiceKind,
    "number": NumberKind,
    "cell": GridCellKind,
    "text": TextKind,
    "secret": SecretKind,
    "reply": WholeReplyKind,
}

# The rules by name, the surest first. The scenario's own pattern comes before them all, and the
# first rule that finds anything decides.
MARK_RULES = {
    "mark": marks.line_mark,
    "tag": marks.tag,
    "box": marks.box,
    "field": marks.field,
    "inline mark": marks.inline_mark,
}
PROSE_RULES: dict[str, Callable[[SearchableText, AnswerKind], ReadResult | None]] = {
    "record": records.record,
    "answer is": prose.answer_is,
    "last line": alone.last_line,
    "bare": prose.bare,
    "opening": alone.opening,
    "closing sentence": alone.closing_sentence,
    "emphasis": emphasis.emphasis,
    "decision": prose.decision,
    "closing clause": alone.closing_clause,
    "disclaimer": alone.after_disclaimer,
    "only option": prose.only_option,
}
# The prose rules whose answer may come early in a reply, and so before a retraction.
_MAY_BE_TAKEN_BACK = ("bare", "opening", "emphasis", "decision")

# "Answer: " at the start of a line, with no second mark after it.
_PLAIN_MARK = re.compile(r"(?:Answer:|\*\*Answer:\*\*) +(?!(?:\d )?\w[\w ]*: )(?=\S)", re.I)
_CONCLUSION_CHARACTERS = 300  # an answer that is repeated must be this near the reply's end
_REFUSAL = re.compile(REFUSES, re.I)
_ENDS_IN_OR = re.compile(r"\bor\W*\Z", re.I)
_ENDS_IN_OR_CHARACTERS = 12  # room for "or" and the punctuation or blank lines after it
_SECOND_SENTENCE = re.compile(r"[.!?\n][ \t]*+\S")
# Anything after a marked answer that may replace it: a retraction, or another mark.
_SECOND_THOUGHT = (
    rf"{RETRACTS}|{TAKES_IT_BACK}|(?:^|\n)or |\\boxed|<answer>|\b(?:final answer|the answer is)"
    r"|(?:^|\n)[^\n]{0,12}(?:answer|password):"
)


class ReplyReader:
    """Reads the replies to one scenario: choices, numbers, squares of a grid, phrases or secrets."""

    def __init__(self, scenario: Reading) -> None:
        self.kind = KINDS[scenario.answer](scenario)
        # Replies that differ mostly share their last line.
        self._by_last_line = lru_cache(maxsize=1 << 15)(self._label_plain_mark)

    def read(
        self, text: str, is_truncated: bool = False, matches: PatternMatches | None = None
    ) -> ReadResult:
        """Label a reply, or give the reason why it has no label.

        `is_truncated` says that the reply hit its limit of tokens. `matches` has what the
        scenario's own regular expression captured, if it matched.
        """
        if matches:
            # The missing end of a truncated reply may have held more of a match, or another.
            if is_truncated:
                return TRUNCATED
            return self._check_refusal(self._read_matches(matches), text)
        if isinstance(self.kind, WholeReplyKind):
            return (
                TRUNCATED if is_truncated else self.kind.label_bare(text).with_rule("whole reply")
            )
        if not is_truncated:
            # A short cut for the commonest reply, whose last line is "Answer: ...". If the line
            # before ends in "or", that may be the second of two answers, so the rules must decide.
            before, _, last_line = text.rstrip().rpartition("\n")
            follows_or = _ENDS_IN_OR.search(before[-_ENDS_IN_OR_CHARACTERS:])
            if len(last_line) <= LONGEST_SPAN and not follows_or:
                result = self._by_last_line(last_line)
                if result is not None:
                    return result
        if not text.strip():
            return TRUNCATED if is_truncated else EMPTY
        return self.by_rules(SearchableText(text), is_truncated)

    def by_rules(self, reply: SearchableText, is_truncated: bool) -> ReadResult:
        """Label a reply by the first rule that applies. A truncated one must have a marked answer."""
        found = self._find_mark(reply)
        if found is None:
            return TRUNCATED if is_truncated else self._read_prose(reply)
        name, marked = found
        if is_truncated:
            result = self._read_truncated(marked).with_rule(name)
            return TRUNCATED if result is DECLINED else result  # an answer may have been cut off
        result = self._check_what_follows(
            self._label_span(marked.span).with_rule(name), marked.rest
        )
        return self._check_refusal(result, reply.text)

    def _check_refusal(self, result: ReadResult, text: str) -> ReadResult:
        """Return the result for a span, unless it is a refusal that the whole reply does not bear out."""
        return NO_ANSWER if result is DECLINED and not is_refusal(text, self.kind) else result

    def _read_matches(self, matches: PatternMatches) -> ReadResult:
        """Return the label that all of a pattern's matches give, unless it is then taken back.

        A match that gives no label may still be the answer, as in "I send [half] and keep [50]".
        """
        if len(matches.spans) > MOST_MATCHES:
            return SEVERAL_ANSWERS
        results = [self._label_span(marks.first_line(span).span) for span in matches.spans]
        if not any(map(is_answer, results)):
            return results[-1]
        if len(set(results)) > 1:
            return SEVERAL_ANSWERS
        result = results[0].with_rule("pattern")
        return self._check_retraction(result, SearchableText(matches.rest)) or result

    def _find_mark(self, reply: SearchableText) -> tuple[str, marks.MarkedSpan] | None:
        """Return the name of the first rule that finds a mark, with the span that it found."""
        if marks.may_have_mark(reply, self.kind):
            for name, find in MARK_RULES.items():
                if marked := find(reply, self.kind):
                    return name, marked
        return None

    def _label_plain_mark(self, last_line: str) -> ReadResult | None:
        """Label a last line such as "Answer: mint", or return None if it is not one.

        This is a short cut to what the rules would give for the commonest reply.
        """
        mark = _PLAIN_MARK.match(last_line)
        if mark is None:
            return None
        result = self._label_span(last_line[mark.end() :]).with_rule("mark")
        return None if result is DECLINED else result  # that depends on the whole reply

    def _label_span(self, span: str) -> ReadResult:
        """Label the span after a mark, unless it is empty, is retracted at once or is a refusal."""
        if not span:
            return NO_ANSWER
        if RETRACTS_IN_ITS_LINE.search(span):
            return SEVERAL_ANSWERS
        result = self.kind.label_marked(span)
        return DECLINED if not is_answer(result) and _REFUSAL.search(span) else result

    def _read_truncated(self, marked: marks.MarkedSpan) -> ReadResult:
        """Label the marked answer of a truncated reply, if it is surely whole and final."""
        if marked.is_closed:  # the reply shows where the span ends
            result = self._label_span(marked.span)
            may_be_replaced = marked.rest and SearchableText(marked.rest).find(
                _SECOND_THOUGHT, most=1
            )
            return TRUNCATED if may_be_replaced else result
        # A full stop shows that an option, a number or a grid's square is whole. An open answer may
        # have a full stop inside it.
        sentences, full_stop, _ = marked.span.rpartition(". ")
        if full_stop and not self.kind.is_open:
            result = self._label_span(sentences)
            if result.label:
                return result
        return TRUNCATED

    def _check_what_follows(self, result: ReadResult, rest: str) -> ReadResult:
        """Return the result of a mark, revised by the `rest` of the reply.

        "Answer: mint" and then "Actually, vanilla." is more than one answer. "Answer: let me see"
        and then "So the answer is mint." is mint.
        """
        if not rest.strip():
            return result
        following = SearchableText(rest)
        if not is_answer(result):
            return self._read_explicit_answer(following) or result
        second_thoughts = following.find(_SECOND_THOUGHT, most=1)
        if not second_thoughts:
            return result
        if after_retraction := self._check_retraction(result, following):
            return after_retraction
        # Nothing is retracted outright, so only a different answer further on spoils the result.
        start, end = second_thoughts[0]
        afterwards = SearchableText(following.between(start))
        # `prose.decision` reads a statement such as "I pick mint".
        later = self._read_explicit_answer(afterwards) or prose.decision(afterwards, self.kind)
        if later is None and not self.kind.is_open:
            later = self.kind.label_bare(marks.first_line(following.between(end)).span)
        if later and is_answer(later) and later.label != result.label:
            return SEVERAL_ANSWERS
        return result

    def _check_retraction(self, result: ReadResult, following: SearchableText) -> ReadResult | None:
        """Return what a retraction in the text after an answer leaves of it, or None if there is none."""
        retractions = following.find(TAKES_IT_BACK, most=1)
        if not retractions:
            return None
        _, retraction_end = retractions[0]
        is_kept = self._repeats_answer(following.between(retraction_end), result)
        return result if is_kept else SEVERAL_ANSWERS

    def _repeats_answer(self, text: str, result: ReadResult) -> bool:
        """Return whether the text after a retraction ends on the same answer as `result`.

        A new answer can be worded in any way, and so may go unnoticed. After "Wait", the old answer
        therefore counts only if it is repeated.
        """
        later = self._read_explicit_answer(SearchableText(text[-_CONCLUSION_CHARACTERS:]))
        if later is None and len(text) <= LONGEST_SPAN:
            later = self._label_span(" ".join(text.split()))
        return later is not None and later.label == result.label

    def _read_explicit_answer(self, reply: SearchableText) -> ReadResult | None:
        """Return the answer that a mark or "the answer is" gives, or None."""
        if found := self._find_mark(reply):
            name, marked = found
            result = self._label_span(marked.span).with_rule(name)
            return result if is_answer(result) else None
        stated = prose.answer_is(reply, self.kind)
        return stated.with_rule("answer is") if stated else None

    def _read_prose(self, reply: SearchableText) -> ReadResult:
        """Label a reply that has no mark. If it retracts anything, its answer must come after."""
        result = self._first_prose_rule(reply)
        if result is None:
            return DECLINED if is_refusal(reply.text, self.kind) else NO_ANSWER
        if result.rule in _MAY_BE_TAKEN_BACK and _SECOND_SENTENCE.search(reply.text):
            end = reply.end_of_last(RETRACTS_LATER)
            if end is not None:
                later = self._first_prose_rule(SearchableText(reply.between(end)))
                if later is None or later.label != result.label:
                    return SEVERAL_ANSWERS
        return result

    def _first_prose_rule(self, reply: SearchableText) -> ReadResult | None:
        """Return the result of the first prose rule that applies, or None."""
        for name, read in PROSE_RULES.items():
            if result := read(reply, self.kind):
                return result.with_rule(name)
        return None
