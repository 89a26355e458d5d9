"""The score, and the plain statistics beside it. docs/method.md defines each."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, rel_entr

from pipeline.errors import InputError

DEFAULT_SMOOTHING = 0.01
LEAST_UNIVERSE = 100

Counts = NDArray[np.int64]
Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Smoothing:
    weight: float
    universe: int

    @classmethod
    def over(cls, labels_seen: int, weight: float) -> "Smoothing":
        return cls(weight, max(LEAST_UNIVERSE, labels_seen))

    def terms(self, p: Shares, q: Shares) -> Shares:
        """Each label's part of the score. A label that neither role uses adds nothing."""
        floor = self.weight / self.universe
        smooth_p = (1 - self.weight) * p + floor
        terms: Shares = smooth_p * np.log(smooth_p / ((1 - self.weight) * q + floor))
        return terms

    def kl(self, p: Shares, q: Shares) -> float:
        return max(0.0, float(self.terms(p, q).sum()))


def shares(counts: Counts) -> Shares:
    result: Shares = counts / counts.sum()
    return result


def check_smoothing(weight: float) -> None:
    if not (isinstance(weight, Real) and 1e-12 <= float(weight) < 1):
        raise InputError(f"smoothing: the weight must be above 0 and below 1, not {weight!r}")


def exact_kl(p: Shares, q: Shares) -> float:
    return max(0.0, float(rel_entr(p, q).sum()))


def entropy(p: Shares) -> float:
    return float(entr(p).sum())


def jensen_shannon(p: Shares, q: Shares) -> float:
    middle = (p + q) / 2
    return (exact_kl(p, middle) + exact_kl(q, middle)) / 2
