"""What the order of numbers adds: each role's mean, and how far apart the two roles lie."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtrit

from pipeline.analysis.labels.counts import ROLES
from pipeline.analysis.statistics.divergence import Counts
from pipeline.analysis.statistics.permutation import batches
from pipeline.analysis.statistics.uncertainty import UNSEEN_REPLIES

Values = NDArray[np.float64]
Bounds = tuple[float, float]

_PERMUTATIONS = 200


def number_row(
    labels: pl.Series, by_role: Counts, allowed: Bounds | None
) -> dict[str, float | None]:
    """Of the `numbers` table. `by_role` has each label's count in each role."""
    values = labels.cast(pl.Float64).to_numpy()
    order = np.argsort(values, kind="stable")
    values, (a, b) = values[order], by_role[:, order]
    row: dict[str, float | None] = {}
    for role, counts in zip(ROLES, (a, b), strict=True):
        if counts.any():
            low, high = mean_interval(values, counts, allowed) or (None, None)
            row[f"mean_{role}"] = float(np.average(values, weights=counts))
            row[f"mean_{role}_low"], row[f"mean_{role}_high"] = low, high
    if a.any() and b.any():
        row["wasserstein"] = wasserstein(values, a, b)
        row["wasserstein_floor"] = _noise_floor(values, a, b)
    return row


def mean_interval(values: Values, counts: Counts, allowed: Bounds | None) -> Bounds | None:
    """Student's, with each side allowing for a few unseen replies at its far end.

    That end is the range's, or else the furthest answer of either role. None if the answers say
    nothing of the spread.
    """
    n, mean = int(counts.sum()), float(np.average(values, weights=counts))
    if n < 2 or (allowed is None and np.count_nonzero(counts) < 2):
        return None
    spread = float(counts @ (values - mean) ** 2)
    down, up = (
        float(stdtrit(n - 1, 0.975))
        * math.sqrt((spread + UNSEEN_REPLIES * (end - mean) ** 2) / (n * (n - 1)))
        for end in allowed or (values[0], values[-1])
    )
    least, most = allowed or (-math.inf, math.inf)
    return max(least, mean - down), min(most, mean + up)


def wasserstein(values: Values, a: Counts, b: Counts) -> float:
    """The area between the two cumulative distributions. `values` are in order."""
    gaps = np.abs(np.cumsum(a) / a.sum() - np.cumsum(b) / b.sum())
    return float(gaps[:-1] @ np.diff(values))


def _noise_floor(values: Values, a: Counts, b: Counts) -> float:
    """The mean distance when the roles' answers are pooled and dealt out again."""
    rng, pooled = np.random.default_rng(0), a + b
    means, steps = [], np.diff(values)
    for size in batches(_PERMUTATIONS, len(values)):
        dealt = rng.multivariate_hypergeometric(pooled, int(a.sum()), size)
        gaps = np.cumsum(dealt / a.sum() - (pooled - dealt) / b.sum(), axis=1)
        means.append(np.abs(gaps[:, :-1]) @ steps)
    return float(np.concatenate(means).mean())
