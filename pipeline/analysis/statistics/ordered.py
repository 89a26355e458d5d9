"""Statistics of answers that are numbers: their mean, and how far apart two roles' answers lie.

The labels are the distinct numbers that either role gave, in ascending order. The two roles are the
Actor, which answers, and the Mentalizer, which guesses that answer. Their shares are p and q.
"""

from typing import Any

import numpy as np

from pipeline.analysis.statistics.designs import IndependentDesign
from pipeline.analysis.statistics.divergence import Counts, Floats, Shares
from pipeline.analysis.statistics.draws import draw_null
from pipeline.analysis.statistics.intervals import Bounds, padded_mean

_PERMUTATIONS = 200


def mean_interval(
    values: Floats, counts: Counts | Floats, allowed: Bounds | None, furthest: Bounds | None = None
) -> Bounds | None:
    """Return the 95% interval of a role's mean answer, or None if its answers show no spread.

    Each side allows for a few unseen replies at its far end. That end is the end of the `allowed`
    range, or else the `furthest` answers of either role, which by default are the ends of `values`.
    """
    if counts.sum() < 2 or (allowed is None and np.count_nonzero(counts) < 2):
        return None
    mean = padded_mean(values, counts.astype(float), allowed or furthest or (values[0], values[-1]))
    _, low, high = mean.clipped(*allowed) if allowed else mean
    return low, high


def wasserstein(values: Floats, p: Shares, q: Shares) -> Any:
    """Return the area between the two cumulative distributions, or one for each row of shares."""
    # scipy.stats has this too, but it is slow to import.
    return np.abs(np.cumsum(p - q, axis=-1))[..., :-1] @ np.diff(values)


def wasserstein_noise_floor(values: Floats, counts_by_role: Counts) -> float:
    """Return the mean distance when both roles' answers are pooled and dealt out at random."""
    rng = np.random.default_rng(0)
    design = IndependentDesign(counts_by_role[:, None], is_ordered=True)
    batches = draw_null([design], _PERMUTATIONS, rng)
    return float(
        np.concatenate([wasserstein(values, draws.p, draws.q) for draws in batches]).mean()
    )


def rank_wasserstein_terms(p: Shares, q: Shares, actor_size: Any, mentalizer_size: Any) -> Floats:
    """Return each label's term of the Wasserstein distance between the answers' pooled ranks.

    On ranks, one wild answer cannot hide a shift in the rest, and prompts in different units can be
    added up. The terms are scaled so that their noise is about the same at any sample size.

    Several prompts' labels may lie end to end, since the gap returns to 0 at the end of each.
    """
    gaps = np.abs(np.cumsum(p - q, axis=-1))
    return _weigh_by_rank(gaps, p, q, actor_size, mentalizer_size)


def least_rank_wasserstein(counts_by_role: Counts, hidden_by_role: Counts) -> float:
    """Return the least sum of `rank_wasserstein_terms` that the hidden answers could leave.

    A role's hidden answers may all be low or all high, which bounds its cumulative distribution.
    """
    attempts = counts_by_role.sum(axis=1) + hidden_by_role
    lowest = np.cumsum(counts_by_role, axis=1) / attempts[:, None]
    highest = lowest + (hidden_by_role / attempts)[:, None]
    gaps = np.maximum(0, lowest.max(axis=0) - highest.min(axis=0))
    p, q = counts_by_role / counts_by_role.sum(axis=1, keepdims=True)
    return float(_weigh_by_rank(gaps, p, q, *attempts).sum())


def _weigh_by_rank(gaps: Floats, p: Shares, q: Shares, n: Any, m: Any) -> Floats:
    """Multiply the gap after each label by the distance from its mid-rank to the next label's."""
    pooled = (n * p + m * q) / (n + m)
    steps = (pooled + np.roll(pooled, -1, axis=-1)) / 2
    terms: Floats = np.sqrt(n * m / (n + m)) * gaps * steps
    return terms
