"""The statistics that describe one role's answers: their values, edge cases and calibration."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from pipeline.analysis.cell_tables import number_columns
from pipeline.analysis.statistics.agreement import Agreement
from pipeline.analysis.statistics.clustered_mean import clustered_mean
from pipeline.analysis.statistics.descriptive import (
    Answers,
    Entropy,
    Mean,
    Median,
    SelfAgreement,
    Share,
)
from pipeline.analysis.statistics.segments import Segments
from pipeline.analysis.statistics.tally import tallies
from tests.support.measure_simulations import (
    STATISTICS,
    Setting,
    finding_rates,
    miss_rates,
    paired_differences,
)

pytestmark = pytest.mark.filterwarnings("error")
SPIKES = np.array([22.0, 33.0, 50.0])
every_statistic = pytest.mark.parametrize("statistic", STATISTICS.values(), ids=STATISTICS)


def answers_of(counts, **fields):
    """Return the answers with these weights by wording and label."""
    counts = np.array(counts, float)
    prompts, labels = np.nonzero(counts)
    wordings = np.arange(len(counts))
    return Answers(prompts, labels, counts[prompts, labels], wordings, 0 * wordings, **fields)


@every_statistic
def test_a_prompt_with_no_answers_has_no_estimate_and_changes_nothing(statistic):
    answers = answers_of([[9, 4, 2], [0, 0, 0], [3, 8, 5], [6, 6, 1]], numbers=SPIKES)
    answered = answers.select(np.array([0, 2, 3]))
    rows = statistic.estimates(answers)
    assert np.isnan(rows[1, 0])
    np.testing.assert_array_equal(rows[[0, 2, 3]], statistic.estimates(answered))
    np.testing.assert_array_equal(statistic.interval(answers), statistic.interval(answered))

    empty = answers_of([[0, 0, 0]] * 4, numbers=SPIKES)
    assert statistic.interval(empty) is None
    assert paired_differences(statistic, answers, empty) is None


@pytest.mark.parametrize(
    ("measure", "value"),
    [
        ("share", 0.25),
        ("mean", 34.5),
        ("median", 33),
        ("self_agreement", 0.375),
        ("entropy", 1.5 * math.log(2)),
    ],
)
def test_exact_probabilities_have_no_sampling_error(measure, value):
    answers = answers_of([[0.25, 0.5, 0.25]], numbers=SPIKES, is_exact=True)
    assert STATISTICS[measure].interval(answers) == pytest.approx((value,) * 3)
    assert STATISTICS[measure].estimates(answers)[0, :4] == pytest.approx([value, 0, 0, 0])


def test_each_prompt_weighs_the_same_however_many_replies_it_has():
    answers = answers_of([[1000, 0, 0], [0, 10, 0], [0, 0, 10]], numbers=SPIKES)
    assert Share(0).interval(answers).value == pytest.approx(1 / 3)
    assert Mean().interval(answers).value == pytest.approx(35)
    assert Median().interval(answers).value == 33
    assert SelfAgreement().interval(answers).value == 1
    assert Entropy().interval(answers).value == pytest.approx(0)


@pytest.mark.parametrize(("label", "count"), [(0, 7), (5, 0)])
def test_one_prompts_share_has_the_exact_interval(label, count):
    expected = stats.binomtest(count, 20).proportion_ci()
    assert Share(label).interval(answers_of([[7, 13]])) == pytest.approx((count / 20, *expected))


@pytest.mark.parametrize("bounds", [None, (0, 100)])
def test_one_prompts_mean_is_that_of_the_numbers_table(bounds):
    counts = np.array([[9, 4, 0], [1, 1, 8]])
    table = number_columns(pl.Series(["22", "33", "50"]), counts, bounds)
    answers = answers_of(counts[:1], numbers=SPIKES, bounds=bounds, furthest=(22, 50))
    expected = [table[f"mean_actor{suffix}"] for suffix in ("", "_low", "_high")]
    assert Mean().interval(answers) == pytest.approx(expected)


def test_self_agreement_is_that_of_the_kl_table_also_with_rotations():
    counts = np.array([[[8, 2], [3, 7]], [[5, 5], [6, 4]]])  # by role, rotation and label
    (expected,) = Agreement(*tallies(counts, Segments([2]))).self_agreement_intervals()
    answers = answers_of([[11, 9]], by_rotation=counts[0].astype(float))
    assert SelfAgreement().interval(answers) == pytest.approx(expected)


@pytest.mark.parametrize("prompts", [1, 8])
def test_one_fixed_number_has_bounds_only_if_there_is_a_range(prompts):
    answers = answers_of([[0, 20, 0]] * prompts, numbers=SPIKES)
    np.testing.assert_array_equal(Mean().interval(answers), (33, math.nan, math.nan))
    assert (Mean().estimates(answers)[:, 3] > 0).all()
    _, low, high = Mean().interval(replace(answers, bounds=(0, 100)))
    assert 0 < low < 33 < high < 100


def test_single_replies_give_a_mean_with_an_error_but_no_self_agreement_or_entropy():
    answers = answers_of(np.tile(np.eye(3), (4, 1)), numbers=SPIKES)
    assert Mean().estimates(answers)[:, 1] == pytest.approx(np.tile(SPIKES, 4).var(ddof=1))
    assert SelfAgreement().interval(answers) is None
    assert Entropy().interval(answers) is None


def test_a_mean_near_the_top_of_its_range_mirrors_one_near_the_bottom():
    counts = [[20, 0, 0], [19, 1, 0], [12, 4, 4], [18, 2, 0], [20, 0, 0]]
    numbers = np.array([1.0, 20.0, 60.0])
    value, low, high = Mean().interval(answers_of(counts, numbers=numbers, bounds=(0, 100)))
    mirrored = Mean().interval(answers_of(counts, numbers=100 - numbers, bounds=(0, 100)))
    assert mirrored == pytest.approx((100 - value, 100 - high, 100 - low))


@pytest.mark.parametrize("replies", [*range(6, 40), 200, 1001])
def test_one_prompts_median_lies_between_the_exact_order_statistics(replies):
    numbers = np.arange(replies, dtype=float)
    expected = stats.quantile_test(numbers, q=0).confidence_interval()
    interval = Median().interval(answers_of([np.ones(replies)], numbers=numbers))
    assert interval == (np.median(numbers), *expected)


def test_five_replies_bound_a_median_only_by_the_range():
    answers = answers_of([[1, 3, 1]], numbers=SPIKES)
    np.testing.assert_array_equal(Median().interval(answers), (33, math.nan, math.nan))
    assert Median().interval(replace(answers, bounds=(0, 100))) == (33, 0, 100)


@pytest.mark.parametrize("scale", [1, 0.1])
def test_equal_medians_never_differ_by_rounding(scale):
    rng = np.random.default_rng(0)
    for _ in range(30):
        counts = rng.multinomial(35, [0.3, 0.4, 0.3], (2, 7))
        cells = [answers_of(of_cell, numbers=scale * SPIKES) for of_cell in counts]
        value, low, high = clustered_mean([paired_differences(Median(), *cells)]).fixed
        assert low < 0 < high
        assert value == 0 or scale != 1


@pytest.mark.parametrize("counts", [[9, 4, 2, 2, 1, 1, 1], [30, 3, 1, 1], [5, 1], [6, 4], [2, 1]])
def test_entropy_follows_the_formula_of_chao_wang_and_jost(counts):
    n, once, twice = sum(counts), counts.count(1), counts.count(2)
    expected = sum(count / n * sum(1 / k for k in range(count, n)) for count in counts)
    share = 2 * twice / ((n - 1) * once + 2 * twice) if twice else 2 / ((n - 1) * (once - 1) + 2)
    if once and share < 1:
        series = sum((1 - share) ** r / r for r in range(1, n))
        expected += once / n * (1 - share) ** (1 - n) * (-math.log(share) - series)
    assert Entropy().interval(answers_of([counts])).value == pytest.approx(expected, abs=2e-3)


def test_entropy_has_no_upper_bound_or_effect_where_few_answers_repeat():
    answers = answers_of([[2] + [1] * 10] * 8)
    value, low, high = Entropy().interval(answers)
    assert 0 < low < value
    assert math.isnan(high)
    assert np.isnan(Entropy().estimates(answers)[:, 0]).all()
    value, _, high = Entropy().interval(replace(answers, possible_labels=16))
    assert value <= high == math.log(16)


@pytest.mark.parametrize(
    "setting",
    [
        Setting("zipf", 1000, samples=200),
        Setting("flat", 64, variation=1, is_limited=True, samples=12),
        Setting("nearly fixed", 64, is_limited=True, wordings=4, samples=5),
        Setting("zipf", 5, variation=1, wordings=8, items=3, samples=12),
        Setting("skewed", is_limited=True, samples=12),
        Setting("gap", variation=1, wordings=8),
    ],
    ids=repr,
)
def test_intervals_seldom_miss(setting):
    assert max(miss_rates(setting, 100).values()) <= 0.08


@pytest.mark.parametrize(
    "setting",
    [
        Setting("zipf", 64, wordings=8, samples=12, other_samples=200),
        Setting("nearly fixed", 64, wordings=8, samples=12, other_samples=100, scenarios=3),
        Setting("rare far", samples=5, other_samples=200),
        Setting("gap", wordings=8),
    ],
    ids=repr,
)
def test_cells_that_answer_alike_are_seldom_found_to_differ(setting):
    assert np.max(list(finding_rates(setting, 60).values())) <= 0.1


def test_a_median_on_a_gap_gives_no_general_finding_where_wordings_act_unalike():
    setting = Setting("gap", variation=1, wordings=8, items=6)
    _, general = finding_rates(setting, 100, is_paired=False)["median"]
    assert general <= 0.08


@pytest.mark.parametrize(("shape", "labels"), [("zipf", 5), ("smooth", 101)])
def test_a_planted_shift_is_found(shape, labels):
    setting = Setting(shape, labels, variation=1, wordings=24)
    assert np.min(list(finding_rates(setting, 30, shift=0.8).values())) >= 0.9
