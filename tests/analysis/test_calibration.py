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
from tests.support.overlap_simulations import (
    EIGHT_LABELS,
    FIVE_OPTIONS,
    FORTY_LABELS,
    SIXTY_FOUR_LABELS,
    NoEffect,
    differs_rate,
    false_finding_rate,
    fixed_miss_rate,
    overlap_miss_rate,
)
from tests.support.pooled_simulations import SimulatedCell, cell_miss_rate, detection_rate


@pytest.mark.slow
def test_means_over_prompts_and_effects_are_calibrated():
    assert cell_miss_rate(SimulatedCell(8), 100) < 0.1
    assert cell_miss_rate(SimulatedCell(8, 8), 30) < 0.1
    assert cell_miss_rate(SimulatedCell(1, 12, 10), 20) <= 0.1
    assert detection_rate(("narrowed", 6, SimulatedCell(1, 1, 100)), 15) < 0.15
    assert detection_rate(("planted", 12, SimulatedCell(1, 1, 100)), 5) == 1


@pytest.mark.slow
def test_overlaps_and_findings_are_calibrated():
    for misses, trials in (
        overlap_miss_rate(FIVE_OPTIONS, 0.3, 8, 35, 100),
        fixed_miss_rate(FORTY_LABELS, 8, 12, 60),
    ):
        assert misses <= 0.12 * trials
    narrowed = NoEffect(SIXTY_FOUR_LABELS, 0, 8, 35, other_population=EIGHT_LABELS)
    assert false_finding_rate(narrowed, 60) <= 6
    assert differs_rate(FORTY_LABELS, 0.3, 24, 35, 20) >= 0.9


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
