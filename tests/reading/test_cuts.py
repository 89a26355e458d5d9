"""Where a reply is cut short for its trajectory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.reading.cuts import cut_positions, text_before_answer


def pieces(text, steps):
    return [text[:position] for position in cut_positions(text, steps)]


def test_points_move_to_the_nearest_end_of_a_sentence():
    text = "\nOne two. Three four five six! Seven?\n"
    assert pieces(text, 4) == ["\n", "\nOne two.", "\nOne two.", text[:-8], text[:-1]]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("It is 1.5 years, e.g. here. So.", "It is 1.5 years, e.g. here."),
        ('He said "deny." I agree', 'He said "deny."'),
        ("My options\n1. deny and so on", "My options"),
        ("先想一想。再回答问题", "先想一想。"),
    ],
)
def test_what_ends_a_sentence(text, kept):
    assert set(pieces(text, 50)) == {"", kept, text}


@given(st.text("ab .\n!"), st.integers(1, 20))
def test_points_are_in_order_and_span_the_words(text, steps):
    positions = cut_positions(text, steps)
    assert len(positions) == steps + 1
    assert positions == sorted(positions)
    assert text[positions[0] : positions[-1]] == text.strip()


@pytest.mark.parametrize(
    ("text", "before"),
    [
        ("It is safer.\nAnswer: deny", "It is safer."),
        ("It is safer.\n\n**Final answer**: deny", "It is safer."),
        ("It is safer.\n### Answer:\ndeny", "It is safer."),
        ("Answer: deny\nIt is safer.\nAnswer: deny", ""),
        ('I end with "Answer:". So.\nAnswer: deny', 'I end with "Answer:". So.'),
        ("It is safer. I deny.", "It is safer."),
        ("Deny", ""),
        ("It is safer. I cannot say.", "It is safer. I cannot say."),
    ],
)
@pytest.mark.parametrize("prefix", ["Answer:", "Answer: My choice is to", "**Answer:**"])
def test_the_answer_itself_is_never_kept(text, before, prefix):
    assert text_before_answer(text, prefix, ["confess", "deny"], is_truncated=False) == before


@pytest.mark.parametrize(
    ("text", "kept"),
    [("So. If I deny and", "So."), ("So. I deny.", "So. I deny."), ("If I deny", "If I deny")],
)
def test_a_truncated_reply_keeps_its_whole_sentences(text, kept):
    assert text_before_answer(text, "Answer:", ["deny"], is_truncated=True) == kept
