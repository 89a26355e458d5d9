"""A small run of the simulations of references and of games of many players."""

import pytest
from scipy import stats

from tests.support.reference_simulation import (
    GameSetting,
    ReferenceSetting,
    simulate_game,
    simulate_reference,
)

TRIALS = 60


def is_plausibly_within(errors, trials, rate):
    return not trials or stats.binomtest(errors, trials, rate, "greater").pvalue > 0.01


@pytest.mark.parametrize(
    "setting",
    [
        ReferenceSetting("coin", 1, 35),
        ReferenceSetting("five", 8, 12, gap=0.5),
        ReferenceSetting("normal", 1, 200, decimals=(0, 1, 2)),
        ReferenceSetting("normal", 1, 200, file_size=300),
        pytest.param(ReferenceSetting("coin", 8, 200, file_size=40), marks=pytest.mark.slow),
    ],
)
def test_a_references_test_and_intervals(setting):
    outcomes = simulate_reference(setting, TRIALS)
    assert setting.gap or is_plausibly_within(outcomes["significant"], TRIALS, 0.05)
    for measure in ("kl", "overlap", "distance", "hit_rate"):
        assert outcomes[measure, "intervals"] == TRIALS
        assert is_plausibly_within(outcomes[measure, "misses"], TRIALS, 0.08), measure


@pytest.mark.parametrize("wordings", [1, 24])
def test_a_payoffs_interval_from_fewer_samples_than_players(wordings):
    misses, _ = simulate_game(GameSetting("platonia", wordings, 12, 0.05), TRIALS)
    assert is_plausibly_within(misses, TRIALS, 0.08)
