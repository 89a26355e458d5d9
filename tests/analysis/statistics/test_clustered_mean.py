"""The mean over prompts, and its interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.analysis.statistics.clustered_mean import (
    LIKE_THESE,
    ONLY_THESE,
    cell_mean,
    clustered_mean,
)
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.stratum import Stratum
from storage.prompts import PromptGroupKey

SCORES = st.lists(st.floats(0, 5).map(lambda x: round(x, 3)), min_size=4, max_size=12)


def exact(values):
    return {PromptGroupKey(None, n): Estimate(value) for n, value in enumerate(values)}


def mean_of(strata):
    return clustered_mean([Stratum.of(by_prompt) for by_prompt in strata])


@given(SCORES)
def test_the_interval_holds_students(values):
    mean = mean_of([exact(values)])
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    assert mean.estimate.value == pytest.approx(np.mean(values))
    assert mean.estimate.low == pytest.approx(np.mean(values) - margin, abs=1e-9)
    assert mean.estimate.high >= np.mean(values) + margin - 1e-9
    if margin > 1e-9:
        assert mean.p_value == pytest.approx(stats.ttest_1samp(values, 0).pvalue, abs=1e-6)


@given(SCORES, st.integers(2, 5))
def test_copies_of_a_wording_in_other_cells_or_items_narrow_nothing(values, copies):
    alone = mean_of([exact(values)]).estimate
    crossed = {
        PromptGroupKey(str(i), q.wording): m
        for q, m in exact(values).items()
        for i in range(copies)
    }
    assert mean_of([exact(values)] * copies).estimate == pytest.approx(alone, abs=1e-6)
    assert mean_of([crossed]).estimate == pytest.approx(alone, abs=1e-6)


def test_these_prompts_have_sampling_error_alone():
    mean = mean_of([{PromptGroupKey(None, 0): Estimate(value, 0.09)} for value in (0, 1, 2, 9)])
    assert mean.scope == ONLY_THESE
    assert mean.estimate == mean.fixed == pytest.approx((3, 2.706, 3.294), abs=1e-3)


def test_a_stratum_with_few_prompts_adds_its_sampling_error_and_keeps_the_scope():
    values = [-1.0, 1.0, -2.0, 2.0, 0.0]
    mean = mean_of([exact(values), {PromptGroupKey(None, 0): Estimate(0, 0.09)}])
    between = stats.t.ppf(0.975, 4) * stats.sem(values)
    assert mean.scope == LIKE_THESE
    assert mean.estimate.high == pytest.approx(np.hypot(between, 1.96 * 0.3) / 2, rel=1e-4)
    assert mean.fixed.high == pytest.approx(1.96 * 0.3 / 2, rel=1e-4)


def test_unseen_replies_pad_a_mean_once():
    unanimous = {PromptGroupKey(None, n): Estimate.of_share(0, 10) for n in range(30)}
    assert mean_of([unanimous]).fixed.high == pytest.approx(3.1 / 300, rel=1e-2)


def ratios(numerators, denominators):
    terms = enumerate(zip(numerators, denominators, strict=True))
    return {
        PromptGroupKey(None, n): Estimate(top, denominator=bottom) for n, (top, bottom) in terms
    }


@given(st.lists(st.tuples(st.floats(0, 2), st.floats(0.01, 2)), min_size=2, max_size=12))
def test_a_ratio_is_that_of_the_sums(terms):
    numerators, denominators = np.array(terms).T
    stratum = Stratum.of(ratios(numerators, denominators))
    assert cell_mean(stratum).estimate.value == pytest.approx(numerators.sum() / denominators.sum())
    assert stratum.effective_prompts == pytest.approx(
        denominators.sum() ** 2 / (denominators @ denominators)
    )


def test_one_prompt_that_outweighs_the_rest_narrows_the_scope():
    assert mean_of([ratios([0.1] * 8, [0.2] * 8)]).scope == LIKE_THESE
    assert mean_of([ratios([2] + [0.1] * 7, [2] + [0.2] * 7)]).scope == ONLY_THESE


def test_a_ratio_needs_enough_repeats_on_the_prompts_that_are_used():
    prompts = {PromptGroupKey(None, n): Estimate(0.1, denominator=0.2, repeats=8) for n in range(3)}
    assert len(Stratum.of(prompts)) == 3
    assert not Stratum.of(dict(list(prompts.items())[:2]))
    assert not Stratum.of(ratios([0, 0], [0, 0]))
