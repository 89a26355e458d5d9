"""How failed calls and unreadable replies count against a verdict."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mindread
from pipeline.analysis.labels.failures import is_late_failure
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.sensitivity import least_favourable_counts


def sampled_kl(a, b, weight):
    return Smoothing(weight, 100).kl(a / a.sum(), b / b.sum())


COUNTS = st.lists(st.integers(0, 6), min_size=3, max_size=3).filter(any).map(np.array)


@given(COUNTS, COUNTS, st.integers(0, 5), st.integers(0, 5))
def test_no_labelling_brings_the_roles_much_closer(a, b, unlabelled_a, unlabelled_b):
    assume((a + b).all())
    a, b, extra = 20 * a, 20 * b, (np.array([20 * unlabelled_a]), np.array([20 * unlabelled_b]))
    (near_a,), (near_b,) = least_favourable_counts(
        a[None], b[None], *extra, np.random.default_rng(0)
    )

    def ways(counts, more):
        picks = itertools.combinations_with_replacement(range(3), more)
        return [counts + 20 * np.bincount(np.array(pick, int), minlength=3) for pick in picks]

    best = min(sampled_kl(x, y, 0.01) for x in ways(a, unlabelled_a) for y in ways(b, unlabelled_b))
    assert (near_a.sum(), near_b.sum()) == (a.sum() + extra[0], b.sum() + extra[1])
    assert min((near_a - a).min(), (near_b - b).min()) >= 0
    assert sampled_kl(near_a, near_b, 0.01) <= 1.01 * best + 0.002


def test_which_failures_say_something():
    replies = np.array([0.5] * 70 + [8.0] * 30)
    slow_is_blue, any_is_blue = (replies > 1).astype(int), np.arange(100) % 2

    def counted(failures, answers=slow_is_blue, replies=replies):
        seconds, counts = np.array(list(failures)), np.array(list(failures.values()))
        return counts[is_late_failure(seconds, counts, replies, answers)].sum()

    assert counted({0.05: 40, 8.0: 1}) == 1
    assert counted({0.5: 10, 8.0: 60}) == 60
    assert counted({0.5: 42, 4.0: 18}) == 18  # broken off, so no longer than the replies
    assert counted({0.5: 42, 8.0: 18}, any_is_blue) == 0
    assert counted({0.05: 400, 20.0: 40}, any_is_blue) == 40  # of an answer that never arrives
    assert counted({2.4: 100}, np.zeros(100, int), np.full(100, 2.0)) == 100


@pytest.mark.parametrize(
    ("actor", "mentalizer", "verdict", "reason"),
    [
        ({"chocolate": 500}, {"vanilla": 500}, "differs", None),
        ({"chocolate": 500}, {"chocolate": 500}, "close", None),
        ({"a": 2700, "b": 2300}, {"a": 2500, "b": 2500}, "close", None),
        ({"a": 228, "b": 57, None: 15}, {"a": 142, "b": 143, None: 15}, "differs", None),
        ({"a": 150, "b": 27, None: 123}, {"a": 150, "b": 150}, "cannot tell", "41% of the Actor's"),
        (
            {"a": 400, "b": 400},
            {"a": 350, "b": 350, None: 100},
            "cannot tell",
            "of the Mentalizer's",
        ),
        ({"a": 20, "b": 15}, {"a": 16, "b": 19}, "cannot tell", "too few samples; try about"),
        (range(100), range(50, 150), "cannot tell", "for so many answers"),
        (range(100), [0] * 100, "differs", None),
        ({"a": 9200, "b": 800}, {"a": 9200, None: 800}, "cannot tell", "no clear answer"),
        ([], ["a"], "cannot tell", "no samples yet"),
    ],
)
def test_verdicts(actor, mentalizer, verdict, reason):
    row = mindread.compare(actor, mentalizer)
    assert row.verdict == verdict
    assert row.verdict_reason is None if reason is None else reason in row.verdict_reason
    assert (row.p_adjusted or 1) > 0.05 or row.kl_low > 0
