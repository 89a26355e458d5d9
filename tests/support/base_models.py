"""A sweep of a real base model with trajectories, checked against plain forward passes."""

import polars as pl
import pytest
import torch
import transformers

from pipeline.reading.cuts import AnswerFinder
from storage.catalog import Reading
from tests.support.sweeps import COLOUR

# Its examples make the model answer briefly, and then go on to invent the next question.
_SYSTEM = (
    "User: Pick one of: cat, dog.\n\nAssistant: Dogs are loyal. I like them.\nAnswer: dog\n\n"
    "User: Pick one of: tea, milk.\n\nAssistant: Tea is warm. It is cheap.\nAnswer: tea"
)
_PROMPT = f"{_SYSTEM}\n\nUser: Pick one of: red, green, blue.\n\nAssistant:"
_SAMPLES = 6


def write_base_study(project, entry):
    """Write a study of this model's entry, under the plain template."""
    project.write(
        [entry | {"chat_template": "plain", "dtype": "float32"}],
        samples=_SAMPLES,
        sampling={"max_tokens": 40, "temperature": 0.7},
        scenarios=[{key: value for key, value in COLOUR.items() if key != "mentalizer"}],
        variants=[{"name": "traced", "system": _SYSTEM, "trajectory": 2}],
    )


def assert_base_study_is_right(project, model, tolerance):
    """Check where the replies ended, the exact scores, and every point of every trajectory."""
    replies = project.samples().sort("index")
    assert "ok" in replies["status"]
    assert not replies["text"].str.contains("\nUser:|\nAssistant:").any()
    assert not replies.filter(status="ok")["text"].str.contains(r"\n(User|Assistant)$").any()

    tokenizer = transformers.AutoTokenizer.from_pretrained(model, local_files_only=True)
    network = transformers.AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, local_files_only=True
    )

    @torch.inference_mode()
    def expected(start):
        """Each spelling of these options is one token."""
        text = f"{_PROMPT} {start}\n\nAnswer:" if start else f"{_PROMPT} Answer:"
        following = network(torch.tensor([tokenizer.encode(text)])).logits[0, -1].softmax(-1)
        spellings = [f" {option} {option.capitalize()}" for option in COLOUR["options"]]
        return [following[tokenizer.encode(pair)].sum().item() for pair in spellings]

    exact = pl.read_parquet(project.out / "exact.parquet")
    assert exact["probability"].to_list() == pytest.approx(expected(""), rel=tolerance)
    curves = project.table("trajectory")
    assert len(curves) == _SAMPLES * 3 * len(COLOUR["options"])
    assert curves["characters"].max() > 0
    finder = AnswerFinder(Reading("choice", COLOUR["options"]))
    for (index, characters, _), point in curves.group_by("index", "characters", "fraction"):
        reply = replies.row(index, named=True)
        is_truncated = reply["status"] == "truncated"
        text = finder.text_before_answer(reply["text"], is_truncated)
        scores = (point["probability"] * point["option_mass"]).to_list()
        assert scores == pytest.approx(expected(text[:characters]), rel=tolerance)
