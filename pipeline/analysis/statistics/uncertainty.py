"""95% intervals. benchmarks/calibration.py measures how often each misses."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import betaincinv, digamma

from pipeline.analysis.statistics.divergence import Shares, Smoothing
from pipeline.analysis.statistics.permutation import MANY_LABELS, Test, batches
from pipeline.analysis.statistics.tally import Tally, self_agreement, squared_distance

FEWEST_VALID = 5  # below this a resample says nothing, however few the labels
Z = 1.959964
DRAWS = 1000
_DRAWS_OF_MANY = 250  # with many labels each is dear, and their sum has no long tail
_WELL_SEEN = 5
# An answer that was not seen may still be there. A bound allows for this many replies more, at
# the label that would move the estimate furthest: three in n at a count of zero, as usual.
UNSEEN_REPLIES = 2.5


class Measured(NamedTuple):
    value: float
    error: float  # its standard error, from sampling


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, value: float) -> "Estimate":
        return cls(value, value, value)

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    def measured(self) -> Measured:
        return Measured(self.value, max(self.value - self.low, self.high - self.value) / Z)

    def minus(self, other: "Estimate") -> "Estimate":
        """For independent estimates: each side from the margins that push that way (MOVER)."""
        value = self.value - other.value
        down = math.hypot(self.value - self.low, other.high - other.value)
        up = math.hypot(self.high - self.value, other.value - other.low)
        return Estimate(value, value - down, value + up)


class Resampled(NamedTuple):
    """Draws of kl."""

    bootstrap: Shares
    posterior: Shares


def is_undersampled(a: Tally, b: Tally) -> bool:
    many_labels = np.count_nonzero(a.shares + b.shares) > 5
    if many_labels:
        many_seen_once = any(np.sum(own.totals == 1) > 0.02 * own.size for own in (a, b))
        # Were the roles alike, a typical answer of the Actor's would be this rare in the other's.
        if many_seen_once or b.size * (a.shares @ a.shares) < _WELL_SEEN:
            return True
    return min(a.size, b.size) < FEWEST_VALID


def resampled_kl(
    a: Tally, b: Tally, smoothing: Smoothing, all_seen: bool, rng: Generator
) -> Resampled:
    """As if there were no strata, which errs on the wide side. `all_seen`: no other label can be."""
    n, m = a.size, b.size
    # Otherwise there is a spare label, which the Actor may use and the Mentalizer never does.
    spare = 0 if all_seen else 1
    bootstrap, posterior = [], []
    for size in batches(DRAWS if len(a.shares) < MANY_LABELS else _DRAWS_OF_MANY, len(a.shares)):
        p = rng.multinomial(n, a.shares, size) / n
        q = rng.multinomial(m, b.shares, size) / m
        bootstrap.append(smoothing.terms(p, q).sum(axis=1))
        p = rng.dirichlet(np.append(n * a.shares + 0.5, [1] * spare), size)
        q = np.zeros_like(p)
        q[:, : len(b.shares)] = rng.dirichlet(m * b.shares + 0.5, size)
        posterior.append(smoothing.terms(p, q).sum(axis=1))
    return Resampled(np.concatenate(bootstrap), np.concatenate(posterior))


def kl_interval(test: Test, resampled: Resampled, bias: float) -> tuple[float, float]:
    ends = np.quantile(resampled, [0.025, 0.975], axis=1).tolist()
    (_, posterior_low), (bootstrap_high, posterior_high) = ends
    low = max(0.0, min(posterior_low, 2 * test.score - bootstrap_high, test.score))
    high = max(posterior_high - bias, bootstrap_high - bias, test.score)
    return 0.0 if low < 1 and test.p_value > 0.05 else low, high


def resampling_bias(a: Tally, b: Tally) -> float:
    """A resampled score has the upward bias twice, or with strata at least once. For well-seen
    labels it is known, and most of it comes off."""
    well_seen = b.size * b.shares > _WELL_SEEN - 1e-9
    p, q = a.shares[well_seen], b.shares[well_seen]
    bias = float(np.sum((p > 0) * (1 - p) / a.size + p * (1 - q) / (q * b.size))) / 2
    return bias * (1.5 if len(a.counts) == 1 else 0.75)


def kl_error(test: Test, resampled: Resampled) -> float:
    """The score's standard error. A resample has the noise of equal roles three times over."""
    resampling = max(resampled.bootstrap.var(), resampled.posterior.var())
    return math.sqrt(max(test.variance, resampling - test.variance))


def squared_hellinger(p: Shares, q: Shares, smoothing: Smoothing) -> float:
    floor = smoothing.weight / smoothing.universe
    root_p, root_q = (np.sqrt((1 - smoothing.weight) * shares + floor) for shares in (p, q))
    return float(np.sum((root_p - root_q) ** 2))


def least_kl(test: Test, squared_hellinger: float) -> float:
    """A cautious lower bound that is above 0 exactly when the score is above the noise's ceiling.

    Roots of scores add as distances do, so that much of the gap is real. It is taken of the
    squared Hellinger distance, which is below kl and which an unseen answer cannot inflate.
    """
    return (1 - math.sqrt(test.ceiling / test.score)) ** 2 * squared_hellinger


def cautious_kl(a: Tally, b: Tally, smoothing: Smoothing) -> float:
    """Zhang and Grabchak's estimate. It has next to no bias, and a rare answer makes it too low."""
    used = a.shares > 0
    p, q, n, m = a.shares[used], b.shares[used], a.size, b.size
    logs = digamma(n * p) - digamma(n) - digamma(m * q + 1) + digamma(m + 1)
    return (1 - smoothing.weight) * float(p @ logs)


def hit_rate(a: Tally, b: Tally) -> Estimate:
    value = float(a.shares @ b.shares)
    down, up = _variances(a, b.shares) + _variances(b, a.shares) + _cross_variance(a, b)
    return Estimate(value, max(0.0, value - Z * down**0.5), min(1.0, value + Z * up**0.5))


def agreement(a: Tally) -> Estimate:
    value = max(0.0, self_agreement(a))
    p = a.shares
    uniform = 1 / np.count_nonzero(a.shares)
    linear, at_zero = _variances(a, 2 * p), 2 * _cross_variance(a, a)
    low = value - Z * math.sqrt(linear[0] + at_zero)
    # It is a constant plus the squared distance from the uniform distribution.
    excess = _longest(value - uniform, float(p @ p) - uniform, linear[1], at_zero)
    return Estimate(value, max(0.0, low), max(value, min(1.0, uniform + excess)))


def distance(a: Tally, b: Tally) -> Estimate:
    value, gaps = squared_distance(a, b), a.shares - b.shares
    at_zero = 2 * (_cross_variance(a, a) + _cross_variance(b, b)) + 4 * _cross_variance(a, b)
    linear = _variances(a, 2 * gaps) + _variances(b, -2 * gaps)
    # Not cut off at 0: the estimate is not, and contrasts need its whole margin.
    low = value - Z * math.sqrt(linear[0] + at_zero)
    high = _longest(value, float(gaps @ gaps), linear[1], at_zero)
    return Estimate(value, low, min(2.0, max(0.0, high)))


def self_advantage(actor_a: Tally, guess_a: Tally, actor_b: Tally, guess_b: Tally) -> Estimate:
    actors, guesses = actor_a.shares - actor_b.shares, guess_a.shares - guess_b.shares
    value = float(actors @ guesses) / 2
    variances = _variances(actor_a, guesses / 2) + _variances(actor_b, -guesses / 2)
    variances += _variances(guess_a, actors / 2) + _variances(guess_b, -actors / 2)
    variances += (
        sum(_cross_variance(a, b) for a in (actor_a, actor_b) for b in (guess_a, guess_b)) / 4
    )
    down, up = Z * np.sqrt(variances)
    return Estimate(value, max(-1.0, value - down), min(1.0, value + up))


def share(count: float, total: int) -> Estimate:
    """Clopper and Pearson's."""
    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
    return Estimate(count / total, low, high)


def _variances(tally: Tally, effect: Shares) -> Shares:
    """Of the mean effect of a role's replies: for the lower bound, and for the upper."""
    extremes = np.array([min(effect.min(), 0), max(effect.max(), 0)])
    unseen: Shares = UNSEEN_REPLIES * ((extremes - tally.shares @ effect) / tally.size) ** 2
    return tally.variance(effect) + unseen


def _cross_variance(a: Tally, b: Tally) -> float:
    """Of the product of two roles' sampling errors, which is all that is left where they agree."""
    # The trace of the product of their covariances.
    first, second = a.scales @ a.spreads, b.scales @ b.spreads
    trace = first @ second - first @ (b.scales @ b.spreads**2) - second @ (a.scales @ a.spreads**2)
    trace += a.scales @ (a.spreads @ b.spreads.T) ** 2 @ b.scales
    commonest = max(a.shares.max(), b.shares.max())
    return float(max(0.0, trace) + (UNSEEN_REPLIES * commonest / (a.size * b.size)) ** 2)


def _longest(estimate: float, observed: float, linear: float, at_zero: float) -> float:
    """The upper bound D of a squared length: (D - estimate)^2 = z^2 (slope D + at_zero).

    It varies more the longer it is, so a small estimate must not vouch for its own spread.
    """
    slope = linear / observed if observed > 1e-12 else 2 * math.sqrt(2 * at_zero)
    half = Z**2 * slope / 2
    return estimate + half + math.sqrt(half**2 + 2 * half * max(estimate, 0) + Z**2 * at_zero)
