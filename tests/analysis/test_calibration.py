"""Simulated intervals and tests miss their planted truths about as often as they say."""

import pytest

from tests.support.design_simulations import (
    ACTOR,
    UNIFORM,
    miss_rates,
    paired_trial,
    program_trial,
    stated_trial,
)
from tests.support.pooled_simulations import SimulatedCell, cell_miss_rate, detection_rate


@pytest.mark.slow
def test_means_over_prompts_and_effects_are_calibrated():
    assert cell_miss_rate(SimulatedCell(8), 100) < 0.1
    assert cell_miss_rate(SimulatedCell(8, 8), 30) < 0.1
    assert cell_miss_rate(SimulatedCell(1, 12, 10), 20) <= 0.1
    assert detection_rate(("narrowed", 6, SimulatedCell(1, 1, 100)), 15) < 0.15
    assert detection_rate(("planted", 12, SimulatedCell(1, 1, 100)), 5) == 1


@pytest.mark.parametrize(
    ("trial", "setting"),
    [
        (paired_trial, (35, 0.5, ACTOR)),
        (paired_trial, (100, 0.8, UNIFORM)),
        (stated_trial, (35, 3, ACTOR)),
        (stated_trial, (35, 0.1, UNIFORM)),
        (program_trial, (20, None, UNIFORM)),
    ],
)
@pytest.mark.slow
def test_intervals_and_tests_are_calibrated(trial, setting):
    assert max(miss_rates(trial, 120, *setting).values()) <= 0.09
