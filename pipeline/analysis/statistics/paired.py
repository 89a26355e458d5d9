"""Samples that come in pairs: the Mentalizer's sample i was shown the Actor's sample i."""

import math

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.designs import Independent
from pipeline.analysis.statistics.divergence import Counts, Shares, Smoothing
from pipeline.analysis.statistics.permutation import PERMUTATIONS, Test, batches
from pipeline.analysis.statistics.tally import Tally, tallies
from pipeline.analysis.statistics.uncertainty import Estimate, Resampled

# However two terms depend on each other, their sum has at most twice the variance it otherwise would.
_AT_WORST = math.sqrt(2)


class Paired(Independent):
    def __init__(self, pairs: Counts, chance: Estimate | None) -> None:
        """A row for each kind of pair with two labels: the Actor's column, the other's, and how many."""
        self._pairs, self._chance = pairs, chance

    def with_labels(self, order: Counts) -> "Paired":
        columns = np.zeros(1 + int(order.max(initial=0)), np.int64)
        columns[order] = np.arange(len(order))
        pairs = np.column_stack([columns[self._pairs[:, :2]], self._pairs[:, 2]])
        return Paired(pairs[np.lexsort(pairs.T)], self._chance)

    def test(self, a: Tally, b: Tally, smoothing: Smoothing, rng: Generator) -> tuple[Test, Shares]:
        """Each pair's two labels are swapped or not. A reply whose partner has no label stays."""
        first, second, counts = self._pairs[self._pairs[:, 0] != self._pairs[:, 1]].T
        labels = len(a.shares)
        swap = _one_hot(second, labels) - _one_hot(first, labels)

        def draw(count: int) -> Shares:
            scores = []
            for size in batches(count, labels + len(counts)):
                moved = rng.binomial(counts, 0.5, (size, len(counts))) @ swap
                p, q = (a.totals + moved) / a.size, (b.totals - moved) / b.size
                scores.append(smoothing.terms(p, q).sum(axis=1))
            return np.concatenate(scores)

        scores = draw(PERMUTATIONS)
        return Test(smoothing.kl(a.shares, b.shares), scores, draw), scores

    def resampled(
        self, a: Tally, b: Tally, smoothing: Smoothing, all_seen: bool, rng: Generator
    ) -> Resampled:
        """Whole pairs are drawn, and so are replies whose partner has no label."""
        (first, second, counts), labels = self._pairs.T, len(a.shares) + (not all_seen)
        each, none = np.arange(labels), np.full(labels, -1)
        to_p = _one_hot(np.concatenate([first, each, none]), labels)
        to_q = _one_hot(np.concatenate([second, none, each]), labels)
        alone = [
            np.pad(own.totals, (0, labels - len(own.totals))) - np.bincount(side, counts, labels)
            for own, side in ((a, first), (b, second))
        ]
        units = np.concatenate([counts, *alone])
        # As for independent roles: half a reply more of each label, and a spare label for the Actor.
        prior = np.concatenate([np.zeros(len(counts)), np.full(2 * labels, 0.5)])
        if not all_seen:
            prior[[-labels - 1, -1]] = 1.0, 0.0
        bootstrap: list[Shares] = []
        posterior: list[Shares] = []
        for size in batches(uncertainty.DRAWS, len(units)):
            drawn = rng.multinomial(round(units.sum()), units / units.sum(), size)
            for scores, weights in (
                (bootstrap, drawn),
                (posterior, rng.gamma(units + prior, size=(size, len(units)))),
            ):
                scores.append(
                    smoothing.terms(_shares(weights @ to_p), _shares(weights @ to_q)).sum(axis=1)
                )
        return Resampled(np.concatenate(bootstrap), np.concatenate(posterior))

    def resampling_bias(self, a: Tally, b: Tally) -> float:
        return 0.0

    def add_statistics(self, row: Comparison, a: Tally, b: Tally) -> None:
        super().add_statistics(row, a, b)
        first, second, counts = self._pairs.T
        row.pairs, matches = int(counts.sum()), int(counts[first == second].sum())
        if not row.pairs:
            return
        row.set("match_rate", match := uncertainty.share(matches, row.pairs))
        if (chance := self._chance) is None:
            row.hit_rate = row.hit_rate_low = row.hit_rate_high = None
            return
        row.set("hit_rate", chance)
        row.set("match_excess", match.minus(chance))
        if distance := row.estimate("distance"):  # its noise is less by what the pairs share
            shared = 2 * row.pairs * (match.value - chance.value) / (a.size * b.size)
            row.set("distance", _moved(distance, distance.value + shared, -2.0, 2.0))


def by_chance(counts: Counts, matches: Counts) -> Estimate | None:
    """The hit rate on any Actor but a reply's own, in its rotation: a pair shares that, and so a
    liking for first place. `counts` are by role, rotation and label, and `matches` by rotation."""
    (a, b), (pairs, agreeing) = counts, matches.T
    strangers = a.sum(axis=1) * b.sum(axis=1) - pairs
    if not (weights := pairs * (strangers > 0)).any():
        return None
    value = float(
        np.average(((a * b).sum(axis=1) - agreeing) / np.maximum(strangers, 1), weights=weights)
    )
    if len(pairs) > 1:  # no mean over all pairs varies more than one over separate pairs
        return uncertainty.share(value * pairs.sum(), int(pairs.sum()))
    return _moved(uncertainty.hit_rate(*tallies([a, b])), value, 0.0, 1.0)


def _one_hot(columns: Counts, labels: int) -> csr_array:
    """A row for each. That of -1 is empty."""
    rows = np.flatnonzero(columns >= 0)
    return csr_array((np.ones(len(rows)), (rows, columns[rows])), (len(columns), labels))


def _shares(weights: Shares) -> Shares:
    shares: Shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return shares


def _moved(estimate: Estimate, value: float, least: float, most: float) -> Estimate:
    low = value - _AT_WORST * (estimate.value - estimate.low)
    high = value + _AT_WORST * (estimate.high - estimate.value)
    return Estimate(value, max(least, low), min(most, high))
