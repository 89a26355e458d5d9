"""95% intervals. benchmarks/calibration.py measures how often each misses."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import betaincinv

from pipeline.analysis.divergence import Counts, Shares, Smoothing, self_agreement, shares
from pipeline.analysis.permutation import batches

_FEWEST_VALID = 5  # below this a resample says nothing, however few the labels
_Z = 1.959964
_DRAWS = 1000
_WELL_SEEN = 5
# An answer that was not seen may still be there. A bound allows for this many replies more, at
# the label that would move the estimate furthest: three in n at a count of zero, as usual.
_UNSEEN_REPLIES = 2.5


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, value: float) -> "Estimate":
        return cls(value, value, value)

    def minus(self, other: "Estimate") -> "Estimate":
        """For independent estimates: each side from the margins that push that way (MOVER)."""
        value = self.value - other.value
        down = math.hypot(self.value - self.low, other.high - other.value)
        up = math.hypot(self.high - self.value, other.value - other.low)
        return Estimate(value, value - down, value + up)


def is_undersampled(a: Counts, b: Counts) -> bool:
    many_labels = np.count_nonzero(a + b) > 5
    many_seen_once = any(np.sum(counts == 1) > 0.02 * counts.sum() for counts in (a, b))
    # Were the roles alike, a typical answer of the Actor's would be this rare in the other's.
    spread_thin = b.sum() * (shares(a) @ shares(a)) < _WELL_SEEN
    return bool(
        (many_labels and (many_seen_once or spread_thin)) or min(a.sum(), b.sum()) < _FEWEST_VALID
    )


def kl_interval(
    a: Counts, b: Counts, p_value: float, smoothing: Smoothing, all_seen: bool, rng: Generator
) -> tuple[float, float]:
    """`all_seen` says that no label is possible but these."""
    n, m, kl = int(a.sum()), int(b.sum()), smoothing.kl(shares(a), shares(b))
    # Otherwise there is a spare label, which the Actor may use and the Mentalizer never does.
    spare = 0 if all_seen else 1
    bootstrap, posterior = [], []
    for size in batches(_DRAWS, len(a)):
        p, q = rng.multinomial(n, a / n, size) / n, rng.multinomial(m, b / m, size) / m
        bootstrap.append(smoothing.terms(p, q).sum(axis=1))
        p = rng.dirichlet(np.append(a + 0.5, [1] * spare), size)
        q = np.pad(rng.dirichlet(b + 0.5, size), [(0, 0), (0, spare)])
        posterior.append(smoothing.terms(p, q).sum(axis=1))
    bootstrap_high = float(np.quantile(np.concatenate(bootstrap), 0.975))
    posterior_low, posterior_high = np.quantile(np.concatenate(posterior), [0.025, 0.975]).tolist()
    low = max(0.0, min(posterior_low, 2 * kl - bootstrap_high, kl))
    # A resampled score has the upward bias twice. For well-seen labels it is known, and most of
    # it comes off.
    p, q = a[b >= _WELL_SEEN] / n, b[b >= _WELL_SEEN] / m
    bias = 1.5 * float(np.sum((p > 0) * (1 - p) / n + p * (1 - q) / (q * m))) / 2
    high = max(posterior_high - bias, bootstrap_high - bias, kl)
    return 0.0 if low < 1 and p_value > 0.05 else low, high


def least_kl(p: Shares, q: Shares, kl: float, ceiling: float, smoothing: Smoothing) -> float:
    """A cautious lower bound that is above 0 exactly when the score is above the noise's ceiling.

    Roots of scores add as distances do, so that much of the gap is real. It is taken of the
    squared Hellinger distance, which is below kl and which an unseen answer cannot inflate.
    """
    floor = smoothing.weight / smoothing.universe
    root_p, root_q = (np.sqrt((1 - smoothing.weight) * shares + floor) for shares in (p, q))
    return (1 - math.sqrt(ceiling / kl)) ** 2 * float(np.sum((root_p - root_q) ** 2))


def hit_rate(a: Counts, b: Counts) -> Estimate:
    p, q = shares(a), shares(b)
    value = float(p @ q)
    down, up = _variances(a, q) + _variances(b, p) + _cross_variance(a, b)
    return Estimate(value, max(0.0, value - _Z * down**0.5), min(1.0, value + _Z * up**0.5))


def agreement(a: Counts) -> Estimate:
    value, p, uniform = self_agreement(a), shares(a), 1 / np.count_nonzero(a)
    linear, at_zero = _variances(a, 2 * p), 2 * _cross_variance(a, a)
    low = value - _Z * math.sqrt(linear[0] + at_zero)
    # It is a constant plus the squared distance from the uniform distribution.
    excess = _longest(value - uniform, float(p @ p) - uniform, linear[1], at_zero)
    return Estimate(value, max(0.0, low), min(1.0, max(value, uniform + excess)))


def distance(a: Counts, b: Counts) -> Estimate:
    p, q = shares(a), shares(b)
    value = self_agreement(a) + self_agreement(b) - 2 * float(p @ q)
    at_zero = 2 * (_cross_variance(a, a) + _cross_variance(b, b)) + 4 * _cross_variance(a, b)
    linear = _variances(a, 2 * (p - q)) + _variances(b, 2 * (q - p))
    # Not cut off at 0: the estimate is not, and contrasts need its whole margin.
    low = value - _Z * math.sqrt(linear[0] + at_zero)
    high = _longest(value, float((p - q) @ (p - q)), linear[1], at_zero)
    return Estimate(value, low, min(2.0, max(0.0, high)))


def self_advantage(actor_a: Counts, guess_a: Counts, actor_b: Counts, guess_b: Counts) -> Estimate:
    actors, guesses = shares(actor_a) - shares(actor_b), shares(guess_a) - shares(guess_b)
    value = float(actors @ guesses) / 2
    variances = _variances(actor_a, guesses / 2) + _variances(actor_b, -guesses / 2)
    variances += _variances(guess_a, actors / 2) + _variances(guess_b, -actors / 2)
    variances += (
        sum(_cross_variance(a, b) for a in (actor_a, actor_b) for b in (guess_a, guess_b)) / 4
    )
    down, up = _Z * np.sqrt(variances)
    return Estimate(value, max(-1.0, value - down), min(1.0, value + up))


def share(count: int, total: int) -> Estimate:
    """Clopper and Pearson's."""
    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
    return Estimate(count / total, low, high)


def _variances(counts: Counts, effect: Shares) -> Shares:
    """Of the mean effect of a role's replies: for the lower bound, and for the upper."""
    n = float(counts.sum())
    mean = counts @ effect / n
    extremes = np.array([min(effect.min(), 0), max(effect.max(), 0)])
    spread: Shares = counts @ (effect - mean) ** 2 + _UNSEEN_REPLIES * (extremes - mean) ** 2
    return spread / n**2


def _cross_variance(a: Counts, b: Counts) -> float:
    """Of the product of two roles' sampling errors, which is all that is left where they agree."""
    p, q, n, m = shares(a), shares(b), float(a.sum()), float(b.sum())
    hits = float(p @ q)
    trace = max(0.0, hits - float((p * q) @ (p + q)) + hits**2)
    unseen = (_UNSEEN_REPLIES * float(max(p.max(), q.max()))) ** 2 / (n * m)
    return (trace + unseen) / (n * m)


def _longest(estimate: float, observed: float, linear: float, at_zero: float) -> float:
    """The upper bound D of a squared length: (D - estimate)^2 = z^2 (slope D + at_zero).

    It varies more the longer it is, so a small estimate must not vouch for its own spread.
    """
    slope = linear / observed if observed > 1e-12 else 2 * math.sqrt(2 * at_zero)
    half = _Z**2 * slope / 2
    return estimate + half + math.sqrt(half**2 + 2 * half * max(estimate, 0) + _Z**2 * at_zero)
