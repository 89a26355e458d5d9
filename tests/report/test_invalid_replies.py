"""The page's explanations of why a reply has no label."""

from pipeline.reading.result import REASONS
from pipeline.report.invalid_replies import REASON_EXPLANATIONS
from pipeline.study.model_reader import READER_REASONS


def test_every_reason_has_an_explanation():
    assert {*REASON_EXPLANATIONS, "truncated"} == {*REASONS, *READER_REASONS}
