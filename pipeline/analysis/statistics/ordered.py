"""Statistics of answers that are numbers: their mean, and how far apart two roles' answers lie.

Each function takes `values`, the distinct numbers that either role gave, in ascending order, and
counts of how often a role gave each.

The two roles are the Actor, which answers, and the Mentalizer, which guesses that answer.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from pipeline.analysis.statistics.divergence import Counts
from pipeline.analysis.statistics.intervals import UNSEEN_REPLIES
from pipeline.analysis.statistics.permutation import batch_sizes

Values = NDArray[np.float64]
Bounds = tuple[float, float]

_PERMUTATIONS = 200


def mean_interval(values: Values, counts: Counts, allowed: Bounds | None) -> Bounds | None:
    """Return Student's 95% interval for the mean, or None if the answers show no spread.

    Each side allows for a few unseen replies at its far end. That end is the end of the `allowed`
    range, or else the furthest answer of either role.
    """
    replies = int(counts.sum())
    if replies < 2 or (allowed is None and np.count_nonzero(counts) < 2):
        return None
    mean = float(np.average(values, weights=counts))
    sum_of_squares = float(counts @ (values - mean) ** 2)

    def margin_towards(far_end: float) -> float:
        padded_squares = sum_of_squares + UNSEEN_REPLIES * (far_end - mean) ** 2
        standard_error = math.sqrt(padded_squares / (replies * (replies - 1)))
        return float(stdtrit(replies - 1, 0.975)) * standard_error

    if allowed is None:
        return mean - margin_towards(values[0]), mean + margin_towards(values[-1])
    lowest, highest = allowed
    return max(lowest, mean - margin_towards(lowest)), min(highest, mean + margin_towards(highest))


def wasserstein(values: Values, first: Counts, second: Counts) -> float:
    """Return the Wasserstein distance: the area between the two cumulative distributions."""
    # scipy.stats has this too, but it is slow to import.
    gaps = np.abs(np.cumsum(first) / first.sum() - np.cumsum(second) / second.sum())
    return float(gaps[:-1] @ np.diff(values))


def wasserstein_noise_floor(values: Values, first: Counts, second: Counts) -> float:
    """Return the mean distance when both roles' answers are pooled and dealt out at random."""
    rng = np.random.default_rng(0)
    pooled = first + second
    steps = np.diff(values)
    distances = []
    for size in batch_sizes(_PERMUTATIONS, len(values)):
        dealt = rng.multivariate_hypergeometric(pooled, int(first.sum()), size)
        gaps = np.cumsum(dealt / first.sum() - (pooled - dealt) / second.sum(), axis=1)
        distances.append(np.abs(gaps[:, :-1]) @ steps)
    return float(np.concatenate(distances).mean())
