"""`kl_excess` at a smaller sample. A rare answer inflates it, and the more so the fewer the samples."""

import numpy as np

from pipeline.analysis.statistics.divergence import Counts, Smoothing
from pipeline.analysis.statistics.permutation import permuted_scores
from pipeline.analysis.statistics.tally import tallies

_THINNINGS = 50
_ALIKE_WITHIN = 1.1


def needs_thinning(counts: Counts, other: Counts) -> bool:
    """Both are by role, rotation and label."""
    own, theirs = counts.sum(axis=(1, 2)), other.sum(axis=(1, 2))
    return counts.shape[1] == other.shape[1] and bool((own > _ALIKE_WITHIN * theirs).any())


def thinned_excess(counts: Counts, other: Counts, weight: float, seed: int) -> float | None:
    """Its mean over random parts of these replies, each as large as the other side has."""
    rng = np.random.default_rng(seed)
    sizes = np.minimum(counts.sum(axis=2), other.sum(axis=2))
    if not (shared := sizes.all(axis=0)).any():
        return None
    parts = np.array(  # by role, rotation, thinning and label
        [
            [
                rng.multivariate_hypergeometric(*urn, _THINNINGS)
                for urn in zip(own, its, strict=True)
            ]
            for own, its in zip(counts[:, shared], sizes[:, shared], strict=True)
        ]
    )
    a, b = tallies(list(parts[:, :, 0]))
    p, q = (
        np.tensordot(role.weights / role.sizes, own, 1)
        for role, own in zip((a, b), parts, strict=True)
    )
    smoothing = Smoothing.over(counts.shape[2], weight)
    floor = permuted_scores(a, b, smoothing, _THINNINGS, rng).mean()
    return float(smoothing.terms(p, q).sum(axis=1).mean() - floor)
