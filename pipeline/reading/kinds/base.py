"""The interface between the rules, which find a span, and the kinds of answer, which label it.

A *span* is the short piece of a reply that seems to hold its answer. A *label* is that answer in
one standard spelling. A *mark* announces an answer, as "Answer:" does, and a *lead-in* is the start
of a sentence that gives one, such as "I pick".
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from pipeline.reading.result import ReadResult
from pipeline.reading.text.english import LEAD_IN
from pipeline.reading.text.languages import MARK_WORDS


class Candidate(NamedTuple):
    """Something in a text that could be an answer, whether or not it is given as one."""

    before: str  # the text before it, in lower case
    result: ReadResult


class AnswerKind(ABC):
    """Turns a span of a reply into a label.

    There is a method for each way in which a span can be found. The more certain it is that a
    span holds the answer, the more other words the span may have.
    """

    is_open = False  # whether almost any words could be an answer
    mark_words = f"answer|{MARK_WORDS}"  # a pattern for the word before the colon, as in "Answer:"
    lead_in = LEAD_IN  # a pattern for how a sentence that gives an answer begins

    @abstractmethod
    def label_marked(self, span: str) -> ReadResult:
        """Label a span that follows a mark such as "Answer:". It may be a sentence, or have an aside."""

    @abstractmethod
    def label_statement(self, span: str) -> ReadResult:
        """Label a span that begins with a lead-in such as "I pick". The answer must follow at once."""

    @abstractmethod
    def label_bare(self, span: str) -> ReadResult:
        """Label a span only if it is an answer and nothing else."""

    def candidates(self, span: str) -> list[Candidate]:
        """Return every possible answer that the span names. An open kind cannot tell, and has none."""
        return []

    def may_stand_alone(self, span: str) -> bool:
        """Return False if a quick look shows that the span is more than an answer, or is none."""
        return True

    def label_alone(self, span: str) -> ReadResult:
        """Label a line or a sentence that opens or closes a longer reply, if it is only an answer."""
        return self.label_bare(span)

    def label_field(self, span: str) -> ReadResult:
        """Label the value of a record's only field."""
        return self.label_alone(span)

    def label_emphasised(self, span: str) -> ReadResult:
        """Label a span that stood in bold, brackets or quotes, so that its end is known."""
        return self.label_bare(span)

    def label_from_user(self, label: str) -> ReadResult:
        """Check a label that the user wrote, and spell it as the label of a reply would be."""
        return self.label_bare(label)
