"""The permutation tests: their draws, their noise floor, and how far they go on."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from pipeline import compare
from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.guess_samples import score_samples
from pipeline.analysis.scores.prompt_samples import PromptSamples
from pipeline.analysis.statistics.designs import IndependentDesign
from pipeline.analysis.statistics.divergence import Smoothing, g_terms
from pipeline.analysis.statistics.draws import JoinedDraws
from pipeline.analysis.verdict import assign_verdicts
from tests.support.scoring import role_counts, score_prompt

SMOOTHING = Smoothing(0.01, 100)
FEW_COUNTS = st.lists(st.integers(0, 2), min_size=3, max_size=3).map(np.array)


def every_permutation(actor, mentalizer):
    """Yield both roles' counts for each way to choose the Actor's replies from the pooled ones."""
    pooled = actor + mentalizer
    for replies in itertools.combinations(np.repeat(np.arange(len(pooled)), pooled), actor.sum()):
        counts = np.bincount(replies, minlength=len(pooled))
        yield counts, pooled - counts


def test_grouped_permutations_are_distributed_as_literal_shuffles():
    rng = np.random.default_rng(0)
    pooled = np.array([1] * 22 + [2] * 9 + [3] * 10 + [4] * 11 + [7, 20])
    labels, n = np.repeat(np.arange(len(pooled)), pooled), 50
    literal = []
    for _ in range(6000):
        a = np.bincount(rng.permutation(labels)[:n], minlength=len(pooled))
        literal.append(SMOOTHING.kl(a / n, (pooled - a) / (len(labels) - n)))
    design = IndependentDesign(np.array([[a], [pooled - a]]))
    draws = design.draw_null(6000, rng)
    assert draws.actor.shape[1] < len(pooled)
    assert stats.ks_2samp(literal, JoinedDraws.of([design], [draws]).kl(0.01)[:, 0]).pvalue > 0.01


@given(FEW_COUNTS, FEW_COUNTS)
def test_the_noise_floor_is_the_mean_over_every_permutation(actor, mentalizer):
    assume(actor.any() and mentalizer.any())
    kls = [SMOOTHING.kl(a / a.sum(), b / b.sum()) for a, b in every_permutation(actor, mentalizer)]
    assert score_prompt(actor, mentalizer)[0].noise_floor == pytest.approx(np.mean(kls), abs=1e-9)


def test_the_p_value_is_that_of_the_g_statistic():
    actor, mentalizer = np.array([4, 1, 1, 0]), np.array([1, 3, 1, 2])

    def g(a, b):
        return stats.chi2_contingency([a, b], lambda_="log-likelihood").statistic

    observed = g(actor, mentalizer)
    assert g_terms(actor / 6, mentalizer / 7, 6, 7).sum() == pytest.approx(observed)
    exact = np.mean(
        [g(*counts) > observed - 1e-9 for counts in every_permutation(actor, mentalizer)]
    )
    assert score_prompt(actor, mentalizer)[1].test.p_value == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("differing", [1, 200])
def test_tests_go_only_as_far_as_the_correction_needs(differing):
    scored = [score_prompt([50, 0], [0, 50] if n < differing else [50, 0]) for n in range(200)]
    assign_verdicts(scored)
    assert [row.verdict == "differs" for row, _ in scored] == [n < differing for n in range(200)]
    assert sum(evidence.test.permutations for _, evidence in scored) < 200 * (999 + 25)


def test_one_prompt_of_many_can_give_its_cell_a_very_small_p_value():
    alike = PromptSamples(role_counts([20, 20, 20]), role_counts([18, 20, 22]))
    apart = PromptSamples(role_counts([60, 0, 0]), role_counts([0, 0, 60]))
    test, _, noise_ceiling = score_samples([apart] + [alike] * 23).cell_tests
    assert test.p_value < 0.02 and noise_ceiling < 0.06
    test.extend_to(2999)
    assert test.p_value == 1 / 3000


def test_numbers_are_compared_by_their_order():
    rng = np.random.default_rng(0)
    actor, alike = rng.normal(0, 1, (2, 35))
    assert compare(actor, rng.normal(100, 1, 35)).verdict == "differs"
    assert compare(actor, [*rng.normal(2, 1, 35), -1e12]).verdict == "differs"
    assert compare(actor, alike).verdict == "cannot tell"
    assert compare(range(35), range(100, 135)).verdict == "cannot tell"
    assert compare(range(35), range(100, 135), ordered=True).verdict == "differs"
    with pytest.raises(ValueError, match="'a' is not a number"):
        compare(["a"], [1], ordered=True)


def test_losing_the_highest_numbers_makes_no_difference_in_order():
    rng = np.random.default_rng(0)
    actor, mentalizer = rng.normal(0, 1, (2, 200))
    row = compare([number if number < 0.5 else None for number in actor], mentalizer)
    assert row.p_value < 0.05 < row.p_closest and row.verdict == "cannot tell"


@pytest.mark.parametrize(
    ("hidden", "refusals", "verdict"), [(6, 0, "cannot tell"), (0, 6, "differs")]
)
def test_a_refusal_hides_no_answer(hidden, refusals, verdict):
    roles = [
        RoleCounts(np.array([counts]), 100, np.array([hidden]), refusals)
        for counts in ([57, 37], [37, 57])
    ]
    row, evidence = score_prompt(*roles)
    assign_verdicts([(row, evidence)])
    assert (row.verdict, row.unlabelled_actor) == (verdict, 6)
