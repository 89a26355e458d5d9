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
from pipeline.analysis.comparison import compare_counts
from pipeline.analysis.divergence import Smoothing
from pipeline.analysis.permutation import permutations_for, permuted_scores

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
    pooled = np.array([1] * 12 + [2] * 9 + [3] * 10 + [4] * 11 + [7, 20])
    labels, n, smoothing = np.repeat(np.arange(len(pooled)), pooled), 50, Smoothing(0.01, 100)
    literal = []
    for _ in range(6000):
        a = np.bincount(rng.permutation(labels)[:n], minlength=len(pooled))
        literal.append(smoothing.kl(a / n, (pooled - a) / (len(labels) - n)))
    fast = permuted_scores(a[None], (pooled - a)[None], smoothing, 6000, rng)
    assert stats.ks_2samp(literal, fast).pvalue > 0.01


def test_permutations_stay_within_rotations_and_suffice_for_one_cell():
    by_position = np.eye(3, dtype=np.int64) * 10
    assert compare_counts(by_position, by_position, 30, 30).noise_floor == 0
    a, b = np.array([[50, 0]]), np.array([[0, 50]])
    assert compare_counts(a, b, 50, 50, permutations=permutations_for(200)).p_value * 200 < 0.05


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
