"""The statistics of the summary of trajectories."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from pipeline.analysis.trajectories import mean_probability, r_squared

POOLED, BY_PROMPT = pl.lit(0), pl.col("prompt")


def test_r_squared_is_that_of_a_linear_regression():
    rng = np.random.default_rng(1)
    probability = rng.random(200)
    is_answer = (rng.random(200) < probability).astype(float)
    rows = pl.DataFrame({"probability": probability, "is_answer": is_answer})
    expected = stats.linregress(probability, is_answer).rvalue ** 2
    assert r_squared(rows, POOLED) == pytest.approx(expected)
    assert r_squared(rows.head(2), POOLED) is None


def test_what_the_prompt_alone_settles_is_not_counted_within_prompts():
    answers = [1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]
    rows = pl.DataFrame(
        {"prompt": [0] * 4 + [1] * 4, "probability": [0.75] * 4 + [0.25] * 4, "is_answer": answers}
    )
    assert r_squared(rows, POOLED) == pytest.approx(0.25)
    assert r_squared(rows, BY_PROMPT) == 0


def test_every_prompt_weighs_the_same_in_the_mean():
    rows = pl.DataFrame({"item": "a", "wording": [0, 0, 0, 1], "probability": [1.0, 1.0, 1.0, 0.0]})
    rows = rows.with_columns(prompt="wording")
    assert mean_probability(rows, is_same_for_a_prompt=False).estimate.value == 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("wordings", "samples", "truth"), [(8, 4, 0.5), (8, 4, 0.9), (1, 20, 0.8)])
def test_the_interval_covers_the_true_mean(wordings, samples, truth):
    rng = np.random.default_rng(2)
    covered = []
    for _ in range(300):
        means = (
            rng.beta(4 * truth, 4 * (1 - truth), wordings) if wordings > 1 else np.array([truth])
        )
        # Late in a reply, nearly all of the probability is on one option.
        by_reply = np.repeat(means, samples).clip(1e-6, 1 - 1e-6)
        probability = rng.beta(0.3 * by_reply, 0.3 * (1 - by_reply))
        wording = np.repeat(np.arange(wordings), samples)
        rows = pl.DataFrame(
            {"item": "a", "wording": wording, "prompt": wording, "probability": probability}
        )
        _, low, high = mean_probability(rows, is_same_for_a_prompt=False).estimate
        covered.append(low <= truth <= high)
    assert np.mean(covered) > 0.93
