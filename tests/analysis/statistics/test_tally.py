"""Rotations of the options as strata of a sample."""

import numpy as np
import pytest

from pipeline.analysis.scores.prompt_samples import PairedReplies
from tests.support.scoring import score_prompt


@pytest.mark.parametrize("each", [1, 7])
def test_two_roles_that_always_take_the_first_option_are_alike(each):
    first = np.eye(5, dtype=np.int64) * each
    row, _ = score_prompt(first, first)
    assert (row.kl, row.noise_floor, row.hit_rate) == pytest.approx((0, 0, 0.2), abs=1e-12)
    known = pytest.approx((0, 0.2), abs=1e-12) if each > 1 else (None, None)
    assert (row.distance, row.self_agreement) == known


def test_replies_lost_in_one_rotation_make_no_gap():
    actor, mentalizer = np.diag([40, 40, 40]), np.diag([40, 10, 40])
    row, _ = score_prompt(actor, mentalizer)
    assert (row.kl, row.distance) == pytest.approx((0, 0), abs=1e-12)


def test_rotated_estimates_are_unbiased_and_covered():
    rng = np.random.default_rng(0)
    liking = np.array([3.0, 1, 1])
    p, q = ((liking**power) * (1 + 6 * np.eye(3)) for power in (1, -1))
    p, q = (shares / shares.sum(axis=1, keepdims=True) for shares in (p, q))
    rows = [score_prompt(rng.multinomial(6, p), rng.multinomial(6, q))[0] for _ in range(200)]
    p, q = p.mean(axis=0), q.mean(axis=0)
    for name, truth in {"distance": (p - q) @ (p - q), "self_agreement": p @ p}.items():
        values, lows, highs = np.array([row.interval(name) for row in rows]).T
        assert abs(values.mean() - truth) < 3 * values.std() / 200**0.5
        assert np.mean((lows <= truth) & (truth <= highs)) > 0.92


def test_a_rotation_with_one_reply_does_not_cost_a_prompt_its_overlap():
    actor = np.array([[3, 0], [2, 1], [2, 0], [1, 1], [2, 0]])
    mentalizer = np.array([[3, 0], [3, 0], [1, 1], [2, 0], [0, 1]])
    row, _ = score_prompt(actor, mentalizer)
    without_it, _ = score_prompt(actor[:-1], mentalizer[:-1])
    assert row.distance is None
    assert row.interval("overlap") == pytest.approx(without_it.interval("overlap"))


def test_pairing_does_not_change_the_overlap_of_rotated_replies():
    """The Actor takes the first option, and the Mentalizer answers at random, whatever it is shown."""
    rng, options, each = np.random.default_rng(0), 5, 3
    actor = each * np.eye(options, dtype=np.int64)
    overlaps = []
    for _ in range(60):
        mentalizer = rng.multinomial(each, np.full(options, 1 / options), options)
        combinations = np.column_stack([*np.nonzero(mentalizer), mentalizer[mentalizer > 0]])
        by_rotation = np.column_stack([np.full(options, each), mentalizer.diagonal()])
        row, _ = score_prompt(actor, mentalizer, pairs=PairedReplies(combinations, by_rotation))
        assert row.self_agreement == pytest.approx(1 / options)
        assert row.overlap == pytest.approx(score_prompt(actor, mentalizer)[0].overlap)
        overlaps.append(row.overlap)
    assert np.mean(overlaps) == pytest.approx(1, abs=0.03)


def test_one_reply_for_each_rotation_is_named_as_the_reason_for_no_overlap():
    row, _ = score_prompt(*[np.tile([1, 0], (12, 1))] * 2)
    assert row.overlap is None and "in each order of the options" in row.note
