"""Divergences between two distributions over labels, in nats.

`p` is the distribution of the Actor's answers and `q` that of the Mentalizer, the role that tries to
predict them. A label is the answer that was read from a reply. The project's score is KL(p || q).
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, rel_entr

from pipeline.errors import InputError

DEFAULT_SMOOTHING = 0.01
_MIN_SMOOTHING = 1e-12
_MIN_UNIVERSE_SIZE = 100  # Scores are comparable only at the same size, so most prompts share this.

Counts = NDArray[np.int64]
Shares = NDArray[np.float64]  # Probabilities, one for each label along the last axis.
Floats = NDArray[np.float64]  # Any other real numbers.


@dataclass(frozen=True)
class Smoothing:
    """A mixture with the uniform distribution, which keeps the KL of two samples finite.

    A share s becomes (1 - weight) * s + weight / universe.
    """

    weight: float
    universe: int  # The number of labels that the uniform distribution covers.

    @classmethod
    def over(cls, labels_seen: int, weight: float) -> "Smoothing":
        """Return the smoothing over 100 labels, or over those seen if they are more."""
        return cls(weight, max(_MIN_UNIVERSE_SIZE, labels_seen))

    def apply(self, unsmoothed: Shares) -> Shares:
        """Return the smoothed shares."""
        return (1 - self.weight) * unsmoothed + self.weight / self.universe

    def kl_terms(self, p: Shares, q: Shares) -> Floats:
        """Return each label's term p ln(p / q) of the KL, after smoothing both.

        A label that neither role uses has a term of 0, so such labels need no column.
        """
        # This is the hot path of every test and interval. Smoothed shares are never 0, so it needs
        # none of the checks that make `rel_entr` slower than NumPy's vectorised logarithm.
        smoothed_p = self.apply(p)
        terms: Floats = smoothed_p * np.log(smoothed_p / self.apply(q))
        return terms

    def kl(self, p: Shares, q: Shares) -> float:
        """Return KL(p || q) after smoothing both."""
        return max(0.0, float(self.kl_terms(p, q).sum()))

    def kl_by_row(self, p: Shares, q: Shares) -> Floats:
        """Return the smoothed KL of each row of `p` from the same row of `q`."""
        scores: Floats = self.kl_terms(p, q).sum(axis=1)
        return scores


def check_smoothing(weight: float) -> None:
    """Raise InputError unless a user's smoothing weight is a number between 0 and 1."""
    if not (isinstance(weight, Real) and _MIN_SMOOTHING <= float(weight) < 1):
        raise InputError(f"smoothing: the weight must be above 0 and below 1, not {weight!r}")


def shares(counts: Counts) -> Shares:
    """Return each count as a share of their total."""
    normalised: Shares = counts / counts.sum()
    return normalised


def exact_kl(p: Shares, q: Shares) -> float:
    """Return KL(p || q), the sum of p ln(p / q), with no smoothing. It may be infinite."""
    return max(0.0, float(rel_entr(p, q).sum()))


def entropy(p: Shares) -> float:
    """Return the Shannon entropy, the sum of -p ln p."""
    # `scipy.stats.entropy` gives the same, but scipy.stats is slow to import.
    return float(entr(p).sum())


def jensen_shannon(p: Shares, q: Shares) -> float:
    """Return the Jensen-Shannon divergence: the mean KL of p and of q from their midpoint."""
    # SciPy's `jensenshannon` takes the root of this, which is NaN if rounding leaves it below 0.
    midpoint = (p + q) / 2
    return (exact_kl(p, midpoint) + exact_kl(q, midpoint)) / 2


def squared_hellinger(p: Shares, q: Shares, smoothing: Smoothing) -> float:
    """Return the sum of (sqrt p - sqrt q)^2 after smoothing both. It never exceeds their KL."""
    root_gaps = np.sqrt(smoothing.apply(p)) - np.sqrt(smoothing.apply(q))
    return float(np.sum(root_gaps**2))
