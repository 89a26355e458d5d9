"""The fast formulas against their literal definitions, and a small calibration."""

import itertools
import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import jensenshannon

from benchmarks.calibration import Setting, shape, simulate
from pipeline import compare
from pipeline.analysis import games
from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.guess_prompt import score_samples
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.permutation import permuted_scores
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.verdict import assign_verdicts

LABELS = st.lists(st.integers(0, 6) | st.integers(0, 400), min_size=2, max_size=150)


def literal_kl(actor, mentalizer, e=0.01):
    seen = {*actor, *mentalizer}
    universe = [*seen, *(object() for _ in range(100 - len(seen)))]
    p, q = (
        [(1 - e) * side.count(label) / len(side) + e / len(universe) for label in universe]
        for side in (actor, mentalizer)
    )
    return sum(x * math.log(x / y) for x, y in zip(p, q, strict=True))


def agreeing(pairs):
    return np.mean([x == y for x, y in pairs])


@given(LABELS, LABELS, st.sampled_from([0.001, 0.01, 0.3]))
def test_each_statistic_equals_its_definition(actor, mentalizer, e):
    row = compare(actor, mentalizer, smoothing=e)
    own = [agreeing(itertools.combinations(side, 2)) for side in (actor, mentalizer)]
    hits = agreeing(itertools.product(actor, mentalizer))
    p, q = ([side.count(label) for label in {*actor, *mentalizer}] for side in (actor, mentalizer))
    assert (
        row.kl,
        row.kl_reverse,
        row.hit_rate,
        row.self_agreement,
        row.distance,
    ) == pytest.approx(
        (
            literal_kl(actor, mentalizer, e),
            literal_kl(mentalizer, actor, e),
            hits,
            own[0],
            sum(own) - 2 * hits,
        ),
        abs=1e-9,
    )
    assert (row.js, row.entropy_actor) == pytest.approx(
        (jensenshannon(p, q) ** 2, stats.entropy(p)), abs=1e-9
    )
    assert (row.kl_high is None) == row.undersampled == ("undersampled" in (row.note or ""))
    assert row.p_value > 0.05 or 0 < row.kl_low <= row.kl
    assert (row.p_value <= 0.05) == (row.kl > row.noise_ceiling + 1e-9)
    for measure in ("kl", "hit_rate", "self_agreement", "distance"):
        if estimate := row.estimate(measure):
            assert estimate.low <= estimate.value <= estimate.high
    assert row == compare(
        [f"x{a}" for a in reversed(actor)], [f"x{m}" for m in mentalizer], smoothing=e
    )


def test_the_worked_value_and_the_edges():
    opposed = compare(["chocolate"] * 35, ["vanilla"] * 35)
    assert opposed.kl == pytest.approx(0.99 * math.log(9901))
    assert opposed.single_answer
    assert compare(range(150), range(100, 250)).universe_size == 250
    partly = compare(["a", None], ["a", float("nan"), "a", "b"])
    assert (partly.n_actor, partly.valid_actor, partly.hit_rate_all) == (2, 1, 0.25)
    empty = compare(["a"], [])
    assert (empty.kl, empty.note) == (None, "no valid answer from the Mentalizer, so no score")
    assert compare([], []).kl is None
    with pytest.raises(ValueError, match="above 0"):
        compare(["a"], ["a"], smoothing=0)


def test_compare_imports_no_ray():
    code = (
        "import sys; from pipeline import compare; compare([1], [1]); print('ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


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


def rotated(counts):
    return RoleCounts(counts, counts.sum(), np.zeros(len(counts), np.int64))


@pytest.mark.parametrize("each", [1, 7])
def test_two_roles_that_always_take_the_first_option_are_alike(each):
    first = np.eye(5, dtype=np.int64) * each
    row, _ = score_samples(rotated(first), rotated(first))
    assert (row.kl, row.noise_floor, row.hit_rate) == pytest.approx((0, 0, 0.2), abs=1e-12)
    known = pytest.approx((0, 0.2), abs=1e-12) if each > 1 else (None, None)
    assert (row.distance, row.self_agreement) == known


def test_replies_lost_in_one_rotation_make_no_gap():
    actor, mentalizer = np.diag([40, 40, 40]), np.diag([40, 10, 40])
    row, _ = score_samples(rotated(actor), rotated(mentalizer))
    assert (row.kl, row.distance) == pytest.approx((0, 0), abs=1e-12)


def test_rotated_estimates_are_unbiased_and_covered():
    rng = np.random.default_rng(0)
    liking = np.array([3.0, 1, 1])
    p, q = ((liking**power) * (1 + 6 * np.eye(3)) for power in (1, -1))
    p, q = (shares / shares.sum(axis=1, keepdims=True) for shares in (p, q))
    rows = [
        score_samples(rotated(rng.multinomial(6, p)), rotated(rng.multinomial(6, q)))[0]
        for _ in range(200)
    ]
    p, q = p.mean(axis=0), q.mean(axis=0)
    for name, truth in {"distance": (p - q) @ (p - q), "self_agreement": p @ p}.items():
        values, lows, highs = np.array([row.estimate(name) for row in rows]).T
        assert abs(values.mean() - truth) < 3 * values.std() / 200**0.5
        assert np.mean((lows <= truth) & (truth <= highs)) > 0.92


@pytest.mark.parametrize("differing", [1, 200])
def test_tests_go_only_as_far_as_the_correction_needs(differing):
    same, other = RoleCounts.of(np.array([50, 0])), RoleCounts.of(np.array([0, 50]))
    scored = [score_samples(same, other if n < differing else same) for n in range(200)]
    assign_verdicts(scored)
    assert [row.verdict == "differs" for row, _ in scored] == [n < differing for n in range(200)]
    assert sum(evidence.test.permutations for _, evidence in scored) < 200 * (999 + 25)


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
    for measure, (missed, given_) in outcome.misses.items():
        assert not given_ or stats.binomtest(missed, given_, 0.08, "greater").pvalue > 0.01, measure
    if setting.difference == "equal":
        assert stats.binomtest(outcome.rejections, 150, 0.06, "greater").pvalue > 0.01
    if setting.labels <= 5:
        assert outcome.misses["kl"][1] == 150


def test_the_dilemma_follows_its_formula_and_its_interval_covers():
    years, rng = np.array([[10.0, 0], [20, 1]]), np.random.default_rng(0)
    assert games.sampled_payoff(np.array([30, 70]), years).value == pytest.approx(10 - 9 * 0.7**2)
    chicken = np.array([[0.0, -1], [1, -1.5]])
    for payoffs, p in ((years, shape(2, "zipf")), (years, [0.95, 0.05]), (chicken, [0.999, 0.001])):
        truth = games.expected_payoff(np.array(p), payoffs)
        drawn = Counter(tuple(counts) for counts in rng.multinomial(35, p, 500))
        estimates = {counts: games.sampled_payoff(np.array(counts), payoffs) for counts in drawn}
        assert (
            sum(n for c, n in drawn.items() if not estimates[c].low <= truth <= estimates[c].high)
            < 40
        )
