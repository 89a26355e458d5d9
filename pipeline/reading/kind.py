"""What the rules ask of each kind of answer."""

from abc import ABC, abstractmethod

from pipeline.reading.english import LEAD_IN
from pipeline.reading.outcome import Outcome


class Kind(ABC):
    """Makes a label of a span. The surer the span, the more it may hold beside the answer."""

    is_open = False  # whether almost any words could be an answer
    mark_words = "answer"  # a pattern for what stands before a mark's colon
    lead_in = LEAD_IN  # a pattern for how a sentence that gives an answer begins

    @abstractmethod
    def marked(self, span: str) -> Outcome:
        """The span is known to hold the answer, perhaps in a sentence or with a remark."""

    @abstractmethod
    def decided(self, span: str) -> Outcome:
        """The span begins with a lead-in such as "I pick", and the answer must follow at once."""

    @abstractmethod
    def alone(self, span: str) -> Outcome:
        """The span counts only if it is an answer and nothing else."""

    def highlighted(self, span: str) -> Outcome:
        """The span stood in bold, brackets or quotes, so it is known where it ends."""
        return self.alone(span)

    def given(self, label: str) -> Outcome:
        """A label that the user wrote, in the spelling that a reply's would have."""
        return self.alone(label)
