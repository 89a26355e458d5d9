"""The kind of answer for which a reply is its own label, as when a model is asked for a sentence."""

import re

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.result import EMPTY, ReadResult
from storage.catalog import Reading

_WHITE_SPACE = re.compile(r"\s+")


class WholeReplyKind(AnswerKind):
    """Takes any text as a label. Two replies are the same answer if only their spacing differs."""

    is_open = True

    def __init__(self, scenario: Reading) -> None:
        """Take the scenario as every kind does. None of its keys applies."""

    def label_bare(self, span: str) -> ReadResult:
        label = _WHITE_SPACE.sub(" ", span).strip()
        return ReadResult(label) if label else EMPTY

    def label_marked(self, span: str) -> ReadResult:
        return self.label_bare(span)

    def label_statement(self, span: str) -> ReadResult:
        return self.label_bare(span)
