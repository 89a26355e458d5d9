"""The fast formulas against their literal definitions."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import jensenshannon

from pipeline import compare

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
    self_agreements = [agreeing(itertools.combinations(side, 2)) for side in (actor, mentalizer)]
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
            self_agreements[0],
            sum(self_agreements) - 2 * hits,
        ),
        abs=1e-9,
    )
    assert (row.js, row.entropy_actor) == pytest.approx(
        (jensenshannon(p, q) ** 2, stats.entropy(p)), abs=1e-9
    )
    assert (row.kl_high is None) == row.undersampled == ("undersampled" in (row.note or ""))
    assert row.kl <= row.noise_ceiling + 1e-9 or 0 < row.kl_low <= row.kl
    repeats = sum(x == y for x, y in itertools.combinations(actor + mentalizer, 2))
    if repeats < 20 or not any(self_agreements):
        assert row.overlap is None and "too few answers repeat" in row.note
    else:
        assert row.overlap == pytest.approx(2 * hits / sum(self_agreements))
    for measure in ("kl", "overlap", "hit_rate", "self_agreement", "distance"):
        if estimate := row.interval(measure):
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
    assert (empty.kl, empty.note) == (None, "no usable reply from the Mentalizer, so no score")
    assert compare([], []).kl is None
    with pytest.raises(ValueError, match="above 0"):
        compare(["a"], ["a"], smoothing=0)


@pytest.mark.slow
def test_compare_imports_no_ray():
    code = (
        "import sys; from pipeline import compare; compare([1], [1]); print('ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
