"""Reasoning is split from the answer when a reply is made."""

import pytest

import mindread
from pipeline.backends.protocol import make_reply
from pipeline.reading.reasoning import answer_part, closing_for
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR


@pytest.mark.parametrize(
    ("text", "opened", "answer", "reasoning"),
    [
        ("<think>a</think>b", False, "b", "a"),
        ("a</think>b", False, "b", "a"),
        ("a</think>b", True, "b", "a"),
        ("Answer: a", True, "", "Answer: a"),
        ("b<think>a</think>c<think>d", False, "bc", "a\nd"),
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b",
            False,
            "b",
            "a",
        ),
        ("<|channel|>analysis<|message|>Answer: a", False, "", "Answer: a"),
    ],
)
def test_reasoning_is_split_from_the_answer(text, opened, answer, reasoning):
    assert make_reply("ok", text, "stop", opened=opened)[1:3] == (answer, reasoning)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("[THINK]", "[/THINK]"),
        ("<|channel>thought\n", "<channel|>"),
        ("<seed:think>", "</seed:think>"),
        ("<mm:think>", "</mm:think>"),
        ("<ifm|think_fast>", "</ifm|think_fast>"),
        ("<reasoning>", "</reasoning>"),
        ("◁think▷", "◁/think▷"),
        ("<|think|>", "<|content|>"),
        ("<thought>", "</thought>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    ],
)
def test_each_familys_reasoning_is_split_from_the_answer(opening, closing):
    draft = "Answer: red\nNo."
    for text in (f"{opening}{draft}{closing}blue", f"{draft}{closing}blue"):
        assert make_reply("ok", text, "stop")[1:3] == ("blue", draft)
    assert make_reply("truncated", opening + draft, "length")[1:3] == ("", draft)
    assert closing_for(f"user: Hi\nassistant: {opening}\n") == closing
    assert closing_for(f"assistant: {opening}{closing}") is None


def test_end_tokens_and_wrappers_are_no_part_of_an_answer():
    endings = ["<eos>", "<end_of_turn>", "</s>", "<|im_end|>\n<|im_start|>user\nAnswer: red"]
    assert {answer_part(f"Answer: mango{ending}") for ending in endings} == {"Answer: mango"}
    assert answer_part("<|START_RESPONSE|>mango<|END_RESPONSE|>") == "mango"
    assert answer_part("Here is my thought process: red? Here is my response: blue") == " blue"
    assert (
        make_reply("ok", prose := "Here's my thought process: calm.\nAnswer: blue", "stop").text
        == prose
    )
    assert answer_part(plain := "I think <b>red</b>. Here is my response: red") == plain


def test_a_store_that_already_holds_such_text_reads_right(tmp_path):
    texts = ["[THINK]Answer: red\nNo.[/THINK]blue<eos>", "<|channel>thought\nAnswer: green\nBut"]
    study = {"samples": 2, "models": [{"backend": "openai", "model": "m"}], "scenarios": [COLOUR]}
    plant_store(study, tmp_path, lambda *_: {"text": texts, "status": ["ok", "truncated"]})
    labels = mindread.analyze(tmp_path).table("labels").filter(role="actor")
    assert labels["label", "reason"].rows() == [("blue", None), (None, "truncated")]
