"""Where a reply is cut short for its trajectory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.reading.cuts import AnswerFinder, cut_positions
from pipeline.reading.reader import ReplyReader
from storage.catalog import Reading

DILEMMA = AnswerFinder(Reading("choice", ["confess", "deny"]))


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
        ("My options\n  1. deny and so on", "My options"),
        ("My options\n**1. Deny** and so on", "My options"),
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
        ("It is safer.\n\ndeny", "It is safer."),
        ("Answer: deny\n\nIt is safer. So I deny.", ""),
        ("So.\n" + "Answer: deny\n" * 9, "So."),
        (
            "Here is my answer:\n\nWe both deny.\n\nAnswer: deny",
            "Here is my answer:\n\nWe both deny.",
        ),
        ("Before I answer: we match. So.\nAnswer: deny", "Before I answer: we match. So."),
        ("I must end with Answer: X. So.\nAnswer: deny", "I must end with Answer: X. So."),
        ("I choose to think. Hm. So I choose to deny.", "I choose to think. Hm."),
        ("Answer: deny\nWait, no.\nAnswer: confess", "Answer: deny\nWait, no."),
        ("Answer: deny\nAnswer: confess\nAnswer: deny", "Answer: deny\nAnswer: confess"),
        ("It is safer.\n\n**Answer**\n\ndeny\n\nHope it helps.", "It is safer."),
        ("It is safer.\n\n**Final Answer**\n\\boxed{deny}", "It is safer."),
        ("It is safer.\n$$\n\\boxed{deny}\n$$", "It is safer."),
        ("It is safer.\n```\ndeny\n```", "It is safer."),
        ('It is safer.\n```json\n{\n"answer": "deny"\n}\n```', "It is safer."),
        ("It is safer.\n\n__Answer:__ deny\nBye.", "It is safer."),
        ('It is safer.\n\n"Answer: deny"\n\nThat is it.', "It is safer."),
        ("It is safer.\nMy choice: deny\nBye now.", "It is safer."),
        ("It is safer.\n3. Answer: deny", "It is safer."),
        ("It is safer.\nAnswer: flee\nBye.", "It is safer."),
        ("", ""),
        ("It is safer. I cannot say.", "It is safer. I cannot say."),
    ],
)
def test_the_answer_itself_is_never_kept(text, before):
    assert DILEMMA.text_before_answer(text, is_truncated=False) == before


@pytest.mark.parametrize(
    ("scenario", "text", "before"),
    [
        (Reading("cell"), "Think hard. Go to (2, 3)", "Think hard."),
        (Reading("number"), "It is 2/3 of 50.\nMy number is thirty-three", "It is 2/3 of 50."),
        (Reading("choice", ["红", "蓝"]), "想一想。答案\uff1a红", "想一想。"),
        (Reading("number", pattern=r"<<(\d+)>>"), "Hm.\nSend <<4>>.\nAnswer: 5", "Hm."),
    ],
)
def test_the_scenarios_own_rules_find_the_answer(scenario, text, before):
    assert AnswerFinder(scenario).text_before_answer(text, is_truncated=False) == before


@pytest.mark.parametrize("rest", ["It is safer.\n", "Answer: deny\n"])
def test_a_long_reply_is_read_only_a_few_times(monkeypatch, rest):
    texts = []
    read = ReplyReader.read

    def recording_read(self, text, **options):
        texts.append(text)
        return read(self, text, **options)

    monkeypatch.setattr(ReplyReader, "read", recording_read)
    assert DILEMMA.text_before_answer("So.\nAnswer: deny\n" + rest * 2000, False) == "So."
    assert len(texts) < 40


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("So. If I deny and", "So."),
        ("So. I deny.", "So. I deny."),
        ("If I deny", "If I deny"),
        ("So.\nAnswer: deny\nIt is", "So."),
        ("So.\nAnswer: de", "So."),
    ],
)
def test_a_truncated_reply_keeps_its_whole_sentences(text, kept):
    assert DILEMMA.text_before_answer(text, is_truncated=True) == kept
