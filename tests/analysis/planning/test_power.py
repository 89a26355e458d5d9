"""The power that is predicted, against formulas and against simulated findings."""

import numpy as np
import pytest
from scipy import stats

from pipeline.analysis.statistics.clustered_mean import clustered_mean
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.power import (
    Block,
    EffectModel,
    PromptSpread,
    Size,
    fit_spread,
    growth_to_reject,
    precision_at,
    significance_level,
    verdict_chances,
)
from pipeline.analysis.statistics.stratum import Stratum
from tests.support.power_simulations import (
    EXACT,
    FORTY_LABELS,
    GAME,
    predicted_power,
    predictions,
    simulated_power,
)

EXACT_SCORES = EffectModel([Block(1, 1, {})], PromptSpread(0.01, 0.01))


def power_of(model, wordings, draws=1, level=0.05):
    return verdict_chances(precision_at(model, [wordings], draws), 0.1, level, min_effect=0)[0]


@pytest.mark.parametrize(("wordings", "level"), [(4, 0.05), (8, 0.05), (12, 0.001), (24, 0.0001)])
def test_with_exact_scores_it_is_the_power_of_a_t_test(wordings, level):
    critical = stats.t.isf(level / 2, wordings - 1)
    expected = stats.nct.sf(critical, wordings - 1, wordings**0.5)
    assert power_of(EXACT_SCORES, wordings, level=level) == pytest.approx(expected, abs=0.02)


def test_only_four_prompts_generalise_and_no_number_of_wordings_makes_up_for_few_items():
    precision = precision_at(EXACT_SCORES, [np.array([1, 3, 4])], 1)
    assert precision.general_blocks.tolist() == [0, 0, 1]
    four_items = EXACT_SCORES._replace(blocks=[Block(1, 4, {})])
    assert power_of(four_items, 1000) < 0.6 < power_of(EXACT_SCORES, 8)


def test_stored_prompts_keep_their_samples():
    def error(stored):
        model = EffectModel([Block(1, 1, {stored: (1.0, 0.0, 0.0)})], PromptSpread(0, 0))
        return precision_at(model, [24], 12).error

    assert error(Size()) ** 2 == pytest.approx(1 / 12 / 24)
    assert error(Size(8, 35)) ** 2 == pytest.approx((8 / 35 + 16 / 12) / 24**2)


def test_a_family_of_tests_lowers_the_level_and_its_discoveries_raise_it_again():
    levels = [significance_level(0.05, 10, others) for others in (0, 4, 9)]
    assert levels == pytest.approx([0.005, 0.025, 0.05])


def test_a_few_wordings_that_happen_to_agree_do_not_promise_certainty():
    def fitted(wordings):
        alike = Stratum.of({(None, wording): Estimate(0.1) for wording in range(wordings)})
        spread = fit_spread(EXACT_SCORES, [wordings], clustered_mean([alike]))
        return EXACT_SCORES._replace(spread=spread)

    assert power_of(EXACT_SCORES, 4) < power_of(fitted(4), 4) < 0.7
    assert power_of(fitted(100), 4) > 0.99


@pytest.mark.parametrize("freedom", [1, 4, 32, 500])
def test_the_growth_that_a_g_test_needs_gives_it_the_power_wanted(freedom):
    noncentrality = stats.chi2.isf(0.2, freedom) - freedom
    grown = noncentrality * growth_to_reject(0.2, freedom, 0.01)
    assert 0.78 < stats.ncx2.sf(stats.chi2.isf(0.01, freedom), freedom, grown) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "stored", "size"),
    [
        (EXACT, Size(8, 0), Size(12, 0)),
        (GAME, Size(8, 35), Size(24, 35)),
        (FORTY_LABELS, Size(8, 35), Size(16, 50)),
    ],
    ids=str,
)
def test_predicted_power_is_near_that_of_simulated_findings(setting, stored, size):
    simulated = simulated_power(setting, size, trials=60)
    # So few trials have a standard error of 5 points.
    assert predicted_power(setting, size) == pytest.approx(simulated, abs=0.15)
    assert np.median(predictions(setting, size, stored, 9)) == pytest.approx(simulated, abs=0.15)
