"""The exact method's probabilities, against plain forward passes and against samples."""

import math
import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

import mindread
from pipeline.backends.failure import Failure
from pipeline.backends.local import chat
from pipeline.backends.protocol import Query
from storage.prompts import first_turn
from tests.support.local_models import HELLO, TODAY, byte_tokenizer, option_probabilities
from tests.support.tiny_networks import draw_samples


@torch.inference_mode()
def test_exact_scores_equal_a_plain_forward_pass(engine):
    options = ["mint", "mint chip", "pistachio"]
    context = chat.render_prompt(
        engine,
        Query(first_turn(None, f"Pick one: {', '.join(options)}."), "Answer:", {}, {}),
        TODAY,
    )
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        engine.tokenizer.name_or_path, dtype="float32"
    )

    def probability(option):
        total = 0
        for spelling in (option, option.capitalize()):
            ids = torch.tensor(engine.tokenizer.encode(f"{context.text} {spelling}"))
            logs = plain(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
            total += logs[len(context.tokens) - 1 :].sum().exp().item()
        return total

    mint, chip, pistachio = map(probability, options)
    scores = option_probabilities(engine, context, options, "Answer:")
    assert scores == pytest.approx([mint - chip, chip, pistachio], rel=1e-3)


def test_a_number_may_follow_its_sign_with_no_space(engine):
    context = chat.render_prompt(
        engine, Query(first_turn(None, "Bid 1 to 9 dollars."), "I bid $", {}, {}), TODAY
    )
    assert sum(option_probabilities(engine, context, list("123456789"), "I bid $", "number")) > 0.1


def test_an_option_may_follow_a_quote_with_no_space(engine):
    prefix = 'Out of "young" and "old", I pick "'
    query = Query(first_turn(None, "Is my neighbour young or old?"), prefix, {}, {})
    context = chat.render_prompt(engine, query, TODAY)
    assert sum(option_probabilities(engine, context, ["young", "old"], prefix, "choice")) > 0.5


@pytest.mark.parametrize(
    ("kind", "question", "answers", "begins"),
    [
        (
            "cell",
            "Pick a row from 1 to 3 and a column from 1 to 12. Give both, separated by a comma.",
            [f"{row},{column}" for row in range(1, 4) for column in range(1, 13)],
            r" \(?(\d+), ?(\d+)(?![\d,])",
        ),
        ("number", "Pick a number.", list(map(str, range(21))), r" (\d+)(?!\d|[.,]\d)"),
    ],
)
def test_exact_cells_and_numbers_match_immediate_samples(engine, kind, question, answers, begins):
    prefix = "The cell's coordinates are" if kind == "cell" else "Answer:"
    context = chat.render_prompt(engine, Query(first_turn(None, question), prefix, {}, {}), TODAY)
    exact = np.array(option_probabilities(engine, context, answers, prefix, kind))
    samples = draw_samples(
        engine, context.tokens, count=1500, max_tokens=7 if kind == "cell" else 5
    )
    texts = [engine.tokenizer.decode(sample.tokens) for sample in samples]
    matches = list(filter(None, (re.match(begins, text) for text in texts)))
    counts = Counter(",".join(match.groups()) for match in matches)
    seen = np.array([counts[answer] for answer in answers])
    expected = 1500 * exact
    # The answer reader takes them for the same answers, where it takes them for any.
    replies = [f"Answer:{match.string}\n" for match in matches]
    labels = mindread.read_answers(replies, answer=kind)["label"]
    same = [
        label == ",".join(match.groups())
        for label, match in zip(labels, matches, strict=True)
        if label
    ]
    assert len(same) > 0.6 * len(matches)
    assert np.mean(same) > 0.9
    common = expected >= 5
    assert common.sum() >= 5
    # The rest, with all that is no listed answer, so that the option mass is tested too.
    cases = ([*totals[common], 1500 - totals[common].sum()] for totals in (seen, expected))
    assert stats.chisquare(*cases).pvalue > 1e-4


def test_scores_that_are_not_numbers_are_not_stored():
    engine = SimpleNamespace(
        tokenizer=byte_tokenizer(), context_length=99, log_probabilities=lambda *_: [[math.nan] * 2]
    )
    with pytest.raises(Failure, match="not finite"):
        option_probabilities(engine, chat.render_prompt(engine, HELLO, TODAY), ["red"], "")
