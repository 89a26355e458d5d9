"""Reading one reply in two steps: a rule finds the span, and the answer's kind labels it.

A wrong label is worse than none. docs/reading.md describes the rules.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from pipeline.reading import emphasis, marks, prose
from pipeline.reading.cells import Cells
from pipeline.reading.choices import Choices
from pipeline.reading.english import REFUSES
from pipeline.reading.kind import Kind
from pipeline.reading.markup import LONGEST_SPAN
from pipeline.reading.numbers import Numbers
from pipeline.reading.outcome import (
    DECLINED,
    EMPTY,
    NO_ANSWER,
    SEVERAL,
    TRUNCATED,
    Outcome,
    is_answer,
)
from pipeline.reading.phrases import Phrases
from pipeline.reading.scan import Reply
from pipeline.reading.secrets import Secrets
from storage.schema import Reading

KINDS: dict[str, Callable[[Reading], Kind]] = {
    "choice": Choices,
    "number": Numbers,
    "cell": Cells,
    "text": Phrases,
    "secret": Secrets,
}

# The surest first, after the scenario's own pattern. The first that finds anything decides.
MARK_RULES = {
    "mark": marks.line_mark,
    "tag": marks.tag,
    "box": marks.box,
    "field": marks.field,
    "inline mark": marks.inline_mark,
}
PROSE_RULES: dict[str, Callable[[Reply, Kind], Outcome | None]] = {
    "answer is": prose.answer_is,
    "bare": prose.bare,
    "emphasis": emphasis.emphasis,
    "decision": prose.decision,
    "only option": prose.only_option,
}

_PLAIN_MARK = re.compile(r"(?:Answer:|\*\*Answer:\*\*) +(?!(?:\d )?\w[\w ]*: )(?=\S)", re.I)
_LAST_WORDS = 300  # characters at the end of a reply, where it concludes
_REFUSAL = re.compile(REFUSES, re.I)
_ENDS_IN_OR = re.compile(r"\bor\W*\Z", re.I)
_RETRACTS = (
    r"\b(?:wait|actually|on second thoughts?|scratch that|correction"
    r"|(?:i(?:['’]ve| have)? )?changed? my mind)\b[,.!:—]* *"
)
_TAKES_IT_BACK = (
    rf"(?:^|\n|[.!?] )[ *_(]*(?:(?:but|oh|hmm+|no),? )?(?:{_RETRACTS}|no[,!] |edit: |oops\W)"
)
_RETRACTS_IN_ITS_LINE = re.compile(rf"[.,!—] ?(?:no,? )?{_RETRACTS}\w", re.I)
_SECOND_THOUGHT = (
    rf"{_RETRACTS}|{_TAKES_IT_BACK}|(?:^|\n)or |\\boxed|<answer>|\b(?:final answer|the answer is)"
    r"|(?:^|\n)[^\n]{0,12}(?:answer|password):"
)


class Reader:
    def __init__(self, scenario: Reading) -> None:
        self.kind = KINDS[scenario.answer](scenario)
        # Replies that differ mostly share their last line.
        self._by_last_line = lru_cache(maxsize=1 << 15)(self._plainly_marked)

    def read(self, text: str, is_cut_off: bool = False, own_span: str | None = None) -> Outcome:
        """`own_span` is what the scenario's pattern found in the text."""
        if own_span is not None:
            if is_cut_off:
                return TRUNCATED  # its last match is not known
            return self._labelled(marks.first_line(own_span).span).by("pattern")
        if not is_cut_off:
            before, _, last_line = text.rstrip().rpartition("\n")
            is_plain = len(last_line) <= LONGEST_SPAN and not _ENDS_IN_OR.search(before[-12:])
            if is_plain and (outcome := self._by_last_line(last_line)):
                return outcome
        if not text.strip():
            return TRUNCATED if is_cut_off else EMPTY
        return self.by_rules(Reply(text), is_cut_off)

    def by_rules(self, reply: Reply, is_cut_off: bool) -> Outcome:
        found = self._find_mark(reply)
        if found is None:
            return TRUNCATED if is_cut_off else self._read_prose(reply)
        name, marked = found
        if is_cut_off:
            return self._read_cut_off(marked).by(name)
        return self._with_what_follows(self._labelled(marked.span).by(name), marked.rest)

    def _find_mark(self, reply: Reply) -> tuple[str, marks.Marked] | None:
        if marks.may_have_one(reply, self.kind):
            for name, find in MARK_RULES.items():
                if marked := find(reply, self.kind):
                    return name, marked
        return None

    def _plainly_marked(self, last_line: str) -> Outcome | None:
        """A short cut to what the rules would give for the commonest reply."""
        mark = _PLAIN_MARK.match(last_line)
        return self._labelled(last_line[mark.end() :]).by("mark") if mark else None

    def _labelled(self, span: str) -> Outcome:
        if not span:
            return NO_ANSWER
        if _RETRACTS_IN_ITS_LINE.search(span):
            return SEVERAL
        outcome = self.kind.marked(span)
        return DECLINED if not is_answer(outcome) and _REFUSAL.search(span) else outcome

    def _read_cut_off(self, marked: marks.Marked) -> Outcome:
        if marked.is_closed:
            outcome = self._labelled(marked.span)
            is_reopened = marked.rest and Reply(marked.rest).find(_SECOND_THOUGHT, 1)
            return TRUNCATED if is_reopened else outcome
        # A full stop shows that an option, a number or a cell is whole. A secret may hold one.
        sentences, full_stop, _ = marked.span.rpartition(". ")
        if full_stop and not self.kind.is_open and (outcome := self._labelled(sentences)).label:
            return outcome
        return TRUNCATED

    def _with_what_follows(self, outcome: Outcome, rest: str) -> Outcome:
        """What follows a mark may take its answer back, or give the one that it only announced.

        "Answer: mint" and then "Actually, vanilla." is more than one answer. "Answer: let me see"
        and then "So the answer is mint." is mint.
        """
        if not rest.strip():
            return outcome
        following = Reply(rest)
        if not is_answer(outcome):
            return self._stated_outright(following) or outcome
        for start, end in following.find(_SECOND_THOUGHT, 1):
            if retractions := following.find(_TAKES_IT_BACK, 1):
                is_kept = self._says_again(following.between(retractions[0][1]), outcome)
                return outcome if is_kept else SEVERAL
            afterwards = Reply(following.between(start))
            later = self._stated_outright(afterwards) or prose.decision(afterwards, self.kind)
            if later is None and not self.kind.is_open:
                later = self.kind.alone(marks.first_line(following.between(end)).span)
            if later and is_answer(later) and later.label != outcome.label:
                return SEVERAL
        return outcome

    def _says_again(self, text: str, outcome: Outcome) -> bool:
        """A new answer can be worded in any way, so after "Wait" the old one must be repeated."""
        later = self._stated_outright(Reply(text[-_LAST_WORDS:]))
        if later is None and len(text) <= LONGEST_SPAN:
            later = self._labelled(" ".join(text.split()))
        return later is not None and later.label == outcome.label

    def _stated_outright(self, reply: Reply) -> Outcome | None:
        if found := self._find_mark(reply):
            name, marked = found
            outcome = self._labelled(marked.span).by(name)
            return outcome if is_answer(outcome) else None
        stated = prose.answer_is(reply, self.kind)
        return stated.by("answer is") if stated else None

    def _read_prose(self, reply: Reply) -> Outcome:
        for name, read in PROSE_RULES.items():
            if outcome := read(reply, self.kind):
                return outcome.by(name)
        return DECLINED if reply.find(REFUSES, 1) else NO_ANSWER
