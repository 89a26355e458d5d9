"""The mean over prompts, and its interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.analysis.statistics.clustered_mean import (
    LIKE_THESE,
    ONLY_THESE,
    Stratum,
    clustered_mean,
)
from pipeline.analysis.statistics.intervals import ValueWithError
from storage.prompts import PromptGroupKey

SCORES = st.lists(st.floats(0, 5).map(lambda x: round(x, 3)), min_size=2, max_size=12)


def exact(values):
    return {PromptGroupKey(None, n): ValueWithError(value, 0.0) for n, value in enumerate(values)}


def mean_of(strata, scope=LIKE_THESE):
    return clustered_mean([Stratum.of(by_prompt) for by_prompt in strata], scope)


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
    strata = [{PromptGroupKey(None, 0): ValueWithError(value, 0.3)} for value in (0, 1, 2, 9)]
    assert mean_of(strata, ONLY_THESE).estimate == pytest.approx((3, 2.706, 3.294), abs=1e-3)
