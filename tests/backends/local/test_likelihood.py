"""The likelihood method's estimates, against the true values for a tiny network."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.analysis.scores.likelihood import score_completions
from pipeline.backends.local import likelihood
from pipeline.backends.local.engine import CompletionScores, DrawnCompletion
from tests.support.tiny_networks import (
    CRAMPED,
    PROMPT,
    SAMPLING,
    reply_probabilities,
    run_scheduler,
    scores_of,
    tiny_network,
)


@pytest.mark.slow
@pytest.mark.parametrize(("other", "share"), [([1, 2, 3], True), ([4, 4, 1, 2, 1, 1], False)])
def test_likelihood_is_unbiased_and_its_interval_covers(other, share):
    p, q = (
        reply_probabilities(tiny_network(), SAMPLING, prompt=prompt) for prompt in (PROMPT, other)
    )
    truths = {
        "kl": sum(p[line] * math.log(p[line] / q[line]) for line in p),
        "hit_rate": sum(p[line] * q[line] for line in p),
        "self_agreement": sum(share**2 for share in p.values()),
    }
    scores = scores_of(
        run_scheduler(tiny_network(), SAMPLING, CRAMPED, 40 * 1000, share, other_prompt=other)
    )
    log_ratios = np.column_stack([scores[:, 1] - scores[:, 2], scores[:, 1:]])  # as on vLLM
    for kind in (scores, log_ratios):
        rows = [score_completions(*trial.T)[0] for trial in kind.reshape(1000, 40, 3)]
        for name, truth in truths.items():
            values, lows, highs = np.array([row.interval(name) for row in rows]).T
            assert abs(values.mean() - truth) < 3.5 * values.std() / 1000**0.5, name
            assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92, name


@pytest.mark.parametrize(
    ("p", "q", "count"), [(0.03, 1e-6, 50), (0.01, 1e-8, 100), (0.1, 0.001, 20)]
)
def test_a_rare_completion_of_a_peaked_actor_is_allowed_for(p, q, count):
    log_p, log_q, rng = np.log([1 - p, p]), np.log([1 - q, q]), np.random.default_rng(0)
    truth, covered = np.exp(log_p) @ (log_p - log_q), 0
    for drawn in (rng.random((300, count)) < p).astype(int):
        row, _ = score_completions((log_p - log_q)[drawn], log_p[drawn], log_q[drawn])
        covered += row.kl_low <= truth <= row.kl_high
    assert covered >= 0.92 * 300


@pytest.mark.slow
def test_likelihood_is_zero_when_both_roles_have_one_prompt():
    scores = scores_of(run_scheduler(tiny_network(), SAMPLING, count=50, other_prompt=PROMPT))
    row, _ = score_completions(*scores.T)
    assert (row.interval("kl"), row.hit_rate) == ((0, 0, 0), row.self_agreement)


def test_a_completion_whose_score_is_not_a_number_is_never_stored(monkeypatch):
    completion = DrawnCompletion(0, 0, [1], True, CompletionScores(math.nan, -1.0, math.nan))
    engine = SimpleNamespace(draw_completions=lambda *_: [completion])
    monkeypatch.setattr(likelihood, "newline_tokens", lambda engine: [])
    with pytest.raises(FloatingPointError, match="dtype: float32"):
        likelihood.draw_scored_completions(engine, [])
