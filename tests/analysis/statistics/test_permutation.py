"""The permutation test: its shortcut for many labels, and how far it goes on."""

import numpy as np
import pytest
from scipy import stats

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.guess_prompt import score_samples
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.permutation import permuted_scores
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.verdict import assign_verdicts


def test_grouped_permutations_are_distributed_as_literal_shuffles():
    rng = np.random.default_rng(0)
    pooled = np.array([1] * 22 + [2] * 9 + [3] * 10 + [4] * 11 + [7, 20])
    labels, n, smoothing = np.repeat(np.arange(len(pooled)), pooled), 50, Smoothing(0.01, 100)
    literal = []
    for _ in range(6000):
        a = np.bincount(rng.permutation(labels)[:n], minlength=len(pooled))
        literal.append(smoothing.kl(a / n, (pooled - a) / (len(labels) - n)))
    fast = permuted_scores(*tallies([a[None], (pooled - a)[None]]), smoothing, 6000, rng)
    assert stats.ks_2samp(literal, fast).pvalue > 0.01


@pytest.mark.parametrize("differing", [1, 200])
def test_tests_go_only_as_far_as_the_correction_needs(differing):
    same, other = RoleCounts.of(np.array([50, 0])), RoleCounts.of(np.array([0, 50]))
    scored = [score_samples(same, other if n < differing else same) for n in range(200)]
    assign_verdicts(scored)
    assert [row.verdict == "differs" for row, _ in scored] == [n < differing for n in range(200)]
    assert sum(evidence.test.permutations for _, evidence in scored) < 200 * (999 + 25)
