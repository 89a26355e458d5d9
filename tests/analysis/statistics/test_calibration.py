"""A small run of the simulations that check the p-values and intervals."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from pipeline.analysis.statistics import payoff_matrix
from tests.support.calibration import Setting, simulate, skewed_shares


@pytest.mark.parametrize(
    "setting",
    [
        Setting(5, "zipf", "equal", 35, 35),
        Setting(5, "flat", "tilted", 300, 300),
        Setting(2, "peaked", "reversed", 35, 140),
        Setting(3, "peaked", "blind", 100, 1000, listed=True),
        Setting(40, "zipf", "equal", 100, 100),
    ],
)
def test_calibration(setting):
    outcome = simulate(setting, trials=150)
    for measure, (missed, intervals) in outcome.misses.items():
        assert not intervals or stats.binomtest(missed, intervals, 0.08, "greater").pvalue > 0.01, (
            measure
        )
    if setting.difference == "equal":
        assert stats.binomtest(outcome.rejections, 150, 0.06, "greater").pvalue > 0.01
    if setting.labels <= 5:
        assert outcome.misses["kl"][1] == 150


def test_the_dilemma_follows_its_formula_and_its_interval_covers():
    years, rng = np.array([[10.0, 0], [20, 1]]), np.random.default_rng(0)
    assert payoff_matrix.sampled_payoff(np.array([30, 70]), years).value == pytest.approx(
        10 - 9 * 0.7**2
    )
    chicken = np.array([[0.0, -1], [1, -1.5]])
    for payoffs, p in (
        (years, skewed_shares(2, "zipf")),
        (years, [0.95, 0.05]),
        (chicken, [0.999, 0.001]),
    ):
        truth = payoff_matrix.expected_payoff(np.array(p), payoffs)
        drawn = Counter(tuple(counts) for counts in rng.multinomial(35, p, 500))
        estimates = {
            counts: payoff_matrix.sampled_payoff(np.array(counts), payoffs) for counts in drawn
        }
        assert (
            sum(n for c, n in drawn.items() if not estimates[c].low <= truth <= estimates[c].high)
            < 40
        )
