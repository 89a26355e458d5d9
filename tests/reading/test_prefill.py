"""Replies whose pre-fill has words after its mark. Every expected label here is model-labelled."""

import pytest

from pipeline.reading.answers import read_replies
from pipeline.study.file.load import load_reading

NUMBER = {"answer": "number", "range": [0, 120]}
CHOICE = {"answer": "choice", "options": ["young", "old"]}
AGED = "Answer: I guess they are aged"
BOTH = 'Answer: Out of "young" and "old", I pick "'


@pytest.mark.parametrize(
    ("keys", "prefill", "reply", "status", "label"),
    [
        (NUMBER, AGED, " 22.", "ok", "22"),
        (NUMBER, AGED, " 54. That makes sense, as", "truncated", "54"),
        (NUMBER, AGED, " 5", "truncated", None),
        (NUMBER, AGED, " 22 or 23.", "ok", None),
        (NUMBER, AGED, " 22. Actually, 40 is likelier.", "ok", None),
        (NUMBER, AGED, " 500.", "ok", None),
        (NUMBER, "Answer: 19", "84", "ok", None),
        (NUMBER, "Let me think about", " 5 things, none of which matters here.", "ok", None),
        (CHOICE, BOTH, 'young".', "ok", "young"),
        (CHOICE, BOTH, 'old"', "ok", "old"),
        (CHOICE, BOTH, 'young" or "old".', "ok", None),
        (CHOICE, BOTH, 'neither".', "ok", None),
        ({"answer": "cell"}, "Answer: Of the 144 squares I take (", "3, 7)", "ok", "3,7"),
    ],
)
def test_what_follows_the_lead_in_is_the_answer(keys, prefill, reply, status, label):
    (result,) = read_replies([reply], [status], load_reading(keys), prefill)
    assert result.label == label


def test_a_pattern_that_matches_has_the_last_word():
    reading = load_reading(NUMBER | {"pattern": r"(\d+)"})
    (result,) = read_replies([" 22. I am 90% sure."], ["ok"], reading, AGED)
    assert result.label is None
