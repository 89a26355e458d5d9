"""The score, and the plain statistics beside it. docs/method.md defines each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, rel_entr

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


def sampled_kl(a: Counts, b: Counts, weight: float) -> float:
    return Smoothing.over(int(np.count_nonzero(a + b)), weight).kl(shares(a), shares(b))


def exact_kl(p: Shares, q: Shares) -> float:
    return max(0.0, float(rel_entr(p, q).sum()))


def entropy(p: Shares) -> float:
    return float(entr(p).sum())


def jensen_shannon(p: Shares, q: Shares) -> float:
    middle = (p + q) / 2
    return (exact_kl(p, middle) + exact_kl(q, middle)) / 2


def self_agreement(counts: Counts) -> float:
    total = float(counts.sum())
    return float(counts @ (counts - 1.0) / (total * (total - 1)))
