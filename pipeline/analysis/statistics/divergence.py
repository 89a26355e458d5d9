"""Divergences between two distributions over labels, in nats.

`p` is the distribution of the Actor's answers and `q` that of the Mentalizer, the role that tries to
predict them. A label is the answer that was read from a reply. The project's score is KL(p || q).

Each divergence is a sum over labels. The `_terms` functions return what each label adds, so that
they also serve for many prompts or many random draws at once.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from pipeline.errors import InputError

DEFAULT_SMOOTHING = 0.01
_MIN_SMOOTHING = 1e-12
_MIN_UNIVERSE_SIZE = 100  # Scores are comparable only at the same size, so most prompts share this.
_TINY = 1e-300  # Added to a share, it makes 0 ln 0 come out as 0 and changes nothing else.

Counts = NDArray[np.int64]
Shares = NDArray[np.float64]  # Probabilities, one for each label along the last axis.
Floats = NDArray[np.float64]  # Any other real numbers.
Booleans = NDArray[np.bool_]


@dataclass(frozen=True)
class Smoothing:
    """A mixture with the uniform distribution, which keeps the KL of two samples finite.

    A share s becomes (1 - weight) * s + weight / universe.
    """

    weight: float
    # The number of labels that the uniform distribution covers. Where several prompts' labels lie
    # end to end, it is an array that has its prompt's number for each label.
    universe: Any

    @classmethod
    def over(cls, labels_seen: Any, weight: float) -> "Smoothing":
        """Return the smoothing over 100 labels, or over those seen if they are more."""
        return cls(weight, universe_size(labels_seen))

    def apply(self, unsmoothed: Shares) -> Shares:
        """Return the smoothed shares."""
        smoothed: Shares = (1 - self.weight) * unsmoothed + self.weight / self.universe
        return smoothed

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
        """Return one prompt's KL(p || q) after smoothing both."""
        return max(0.0, float(self.kl_terms(p, q).sum()))

    def hellinger_terms(self, p: Shares, q: Shares) -> Floats:
        """Return each (sqrt p - sqrt q)^2 after smoothing both. Their sum never exceeds the KL."""
        terms: Floats = (np.sqrt(self.apply(p)) - np.sqrt(self.apply(q))) ** 2
        return terms


def universe_size(labels_seen: Any) -> Any:
    """Return how many labels smoothing covers, given a number of labels seen or an array of them."""
    return np.maximum(_MIN_UNIVERSE_SIZE, labels_seen)


def check_smoothing(weight: float) -> None:
    """Raise InputError unless a user's smoothing weight is a number between 0 and 1."""
    if not (isinstance(weight, Real) and _MIN_SMOOTHING <= float(weight) < 1):
        raise InputError(f"smoothing: the weight must be above 0 and below 1, not {weight!r}")


def exact_kl(p: Shares, q: Shares) -> float:
    """Return KL(p || q), the sum of p ln(p / q), with no smoothing. It may be infinite."""
    return max(0.0, float(rel_entr(p, q).sum()))


def g_terms(p: Shares, q: Shares, actor_size: Any, mentalizer_size: Any) -> Floats:
    """Return each label's term of the G statistic, for two samples of these sizes.

    G is the likelihood-ratio statistic for whether both samples have one distribution. With n
    answers in each, it is 4n times their Jensen-Shannon divergence.
    """
    actor_counts, mentalizer_counts = actor_size * p, mentalizer_size * q
    pooled = (actor_counts + mentalizer_counts) / (actor_size + mentalizer_size) + _TINY
    from_actor = actor_counts * np.log(p / pooled + _TINY)
    from_mentalizer = mentalizer_counts * np.log(q / pooled + _TINY)
    terms: Floats = 2 * (from_actor + from_mentalizer)
    return terms


def goodness_of_fit_terms(sampled: Shares, known: Shares, size: Any) -> Floats:
    """Return each label's term of the G statistic, for a sample of this size and known shares.

    An answer whose known share is 0 gets a term so large that no draw from those shares reaches it.
    """
    terms: Floats = 2 * size * sampled * np.log(sampled / (known + _TINY) + _TINY)
    return terms


def jensen_shannon_terms(p: Shares, q: Shares) -> Floats:
    """Return each label's term of the mean KL of p and of q from their midpoint."""
    return g_terms(p, q, 1, 1) / 4
