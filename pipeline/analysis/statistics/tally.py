"""One role's answers to one prompt. Rotations are its strata, and each has a fixed size."""

from collections.abc import Sequence

import numpy as np

from pipeline.analysis.statistics.divergence import Counts, Shares

_NEGLIGIBLE = 0.005


class Tally:
    """`counts` has a row for each rotation and a column for each label."""

    def __init__(self, counts: Counts, weights: Shares) -> None:
        self.counts, self.weights, self.sizes = counts, weights, counts.sum(axis=1)
        self.by_rotation: Shares = counts / self.sizes[:, None]
        self.shares: Shares = weights @ self.by_rotation
        # The shares' covariance is the sum, over rotations, of `scales` times that of one draw
        # from `spreads`. A rotation's one reply says nothing of its spread.
        self.spreads, self.scales = self.by_rotation, 1.0 / self.sizes
        self.size = round(float(self.sizes[0]))  # of an unstratified sample with such weights
        if len(counts) > 1:
            self.spreads = np.where(self.sizes[:, None] > 1, self.by_rotation, self.shares)
            self.scales = weights**2 / np.maximum(self.sizes - 1, 1)
            self.size = round(1 / float(weights**2 @ (1 / self.sizes)))

    @property
    def totals(self) -> Counts:
        totals: Counts = self.counts.sum(axis=0)
        return totals

    @property
    def shows_its_noise(self) -> bool:
        """Whether all rotations that count for much have two replies."""
        return self.size > 1 and float(np.sum(self.weights[self.sizes < 2] ** 2)) <= _NEGLIGIBLE

    def variance(self, effect: Shares) -> float:
        """Of the mean of `effect`, which has a value for each label."""
        return max(
            0.0, float(self.scales @ (self.spreads @ effect**2 - (self.spreads @ effect) ** 2))
        )

    def noise(self) -> Shares:
        """What each rotation's sampling error adds to a sum of squared shares. NaN for one reply."""
        disagreement = 1 - (self.by_rotation**2).sum(axis=1)
        unbiased: Shares = disagreement / np.where(self.sizes > 1, self.sizes - 1, np.nan)
        return unbiased


def tallies(counts: Sequence[Counts]) -> list[Tally]:
    """All with the same weight for each rotation, so that a different mix is not taken for a gap.

    The weights are Mantel and Haenszel's. Empty if no rotation has an answer from each.
    """
    sizes = np.array([own.sum(axis=1) for own in counts])
    shared = sizes.all(axis=0)
    if not shared.any():
        return []
    weights = 1 / (1 / sizes[:, shared]).sum(axis=0)
    return [Tally(own[shared], weights / weights.sum()) for own in counts]


def self_agreement(tally: Tally) -> float:
    """Estimates the sum of the squared shares without bias."""
    squares, noise = float(tally.shares @ tally.shares), tally.noise()
    unstratified = (1 - squares) * tally.size / max(1, tally.size - 1)
    return squares - float(tally.weights**2 @ np.where(np.isnan(noise), unstratified, noise))


def squared_distance(a: Tally, b: Tally) -> float:
    """Estimates the sum of the squared gaps in shares. Its mean is 0 where the roles are alike."""
    gaps, noise = a.shares - b.shares, a.noise() + b.noise()
    # With one reply, all of a rotation's own gap is put down to noise.
    own_gaps = ((a.by_rotation - b.by_rotation) ** 2).sum(axis=1)
    return float(gaps @ gaps - a.weights**2 @ np.where(np.isnan(noise), own_gaps, noise))
