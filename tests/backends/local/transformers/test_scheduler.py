"""The scheduler's samples, against the exact distribution of a tiny network's replies."""

import pytest
import torch
from scipy import stats

from pipeline.backends.local.transformers import scheduler
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.shared_prefix import SharedPrefixBatch
from tests.support.tiny_networks import (
    CRAMPED,
    LENGTH,
    PROMPT,
    PROMPTS,
    ROOMY,
    SAMPLING,
    goodness_of_fit,
    long_rope,
    replies_of,
    reply_probabilities,
    run_scheduler,
    tiny_network,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 3},
        {"top_p": 0.8},
        {"temperature": 1.5, "top_k": 4, "top_p": 0.9},
    ],
)
@pytest.mark.parametrize(("budget", "share"), [(ROOMY, True), (CRAMPED, True), (CRAMPED, False)])
def test_samples_are_independent_draws_and_any_leading_run_is_fair(changes, budget, share):
    sampling = SAMPLING | changes
    exact = reply_probabilities(tiny_network(), sampling)
    finished = run_scheduler(tiny_network(), sampling, budget, share=share)
    replies = replies_of(finished)
    for leading in (500, 3000, 20_000):
        assert goodness_of_fit(replies[:leading], exact) > 0.001
    starts = [tuple(tokens[:1]) for tokens, _ in replies]
    neighbours = stats.contingency.crosstab(
        [str(s) for s in starts[::2]], [str(s) for s in starts[1::2]]
    )
    assert stats.chi2_contingency(neighbours.count).pvalue > 0.001
    # Each distinct prefix was decoded once.
    prefixes = {
        tuple(tokens[:n]) for tokens, _ in replies for n in range(1, min(len(tokens) + 1, LENGTH))
    }
    assert finished.rows_decoded == len(prefixes)


@pytest.mark.parametrize("budget", [ROOMY, CRAMPED])
def test_each_of_many_prompts_gets_its_own_independent_draws(budget):
    replies = replies_of(run_scheduler(tiny_network(), SAMPLING, budget, 4000, prompts=PROMPTS))
    by_prompt = [replies[start : start + 4000] for start in range(0, len(replies), 4000)]
    for prompt, prompt_replies in zip(PROMPTS, by_prompt, strict=True):
        exact = reply_probabilities(tiny_network(), SAMPLING, prompt=prompt)
        assert goodness_of_fit(prompt_replies, exact) > 0.001
    starts = ([str(tokens[:1]) for tokens, _ in by_prompt[n]] for n in (0, -1))
    assert stats.chi2_contingency(stats.contingency.crosstab(*starts).count).pvalue > 0.001


def test_the_goodness_of_fit_test_fails_a_biased_sampler(monkeypatch):
    exact = reply_probabilities(tiny_network(), SAMPLING)
    too_cold = replies_of(run_scheduler(tiny_network(), SAMPLING | {"temperature": 0.9}))
    assert goodness_of_fit(too_cold, exact) < 1e-6
    fair = replies_of(run_scheduler(tiny_network(), SAMPLING))
    shortest_first = sorted(fair, key=lambda reply: len(reply[0]))
    assert goodness_of_fit(shortest_first[:3000], exact) < 1e-6
    honest = scheduler.draw_tokens

    def one_draw_a_row(logits, rows, *rest):
        return honest(logits, torch.arange(len(logits)), *rest)[rows]

    monkeypatch.setattr(scheduler, "draw_tokens", one_draw_a_row)
    assert goodness_of_fit(replies_of(run_scheduler(tiny_network(), SAMPLING)), exact) < 1e-6


def test_memory_stays_within_its_budget(monkeypatch):
    decode = SharedPrefixBatch.decode
    sizes = []

    def watched(self, tokens):
        sizes.append(len(tokens) * (self._reply_length + 1))
        return decode(self, tokens)

    monkeypatch.setattr(SharedPrefixBatch, "decode", watched)
    finished = run_scheduler(
        tiny_network(), SAMPLING | {"max_tokens": 20}, KVCacheBudget(16, 60), count=150
    )
    assert finished.finished_count == 150
    assert max(sizes) <= 60


def test_samples_are_right_across_the_start_of_long_rope():
    changes = long_rope(len(PROMPT) + 1)
    replies = replies_of(run_scheduler(tiny_network("phi3", **changes), SAMPLING, CRAMPED))
    exact = reply_probabilities(tiny_network("phi3", **changes), SAMPLING)
    assert goodness_of_fit(replies, exact) > 0.001
