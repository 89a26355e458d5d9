"""The expected payoff of a symmetric game of two options, as a function of one share.

Each of n players takes the first option with the same probability, called the share. The number who
do so is binomial, so the expected payoff is a polynomial of degree n in Bernstein's form: its
coefficient j is the mean payoff of the players when j of them take the first option.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from pipeline.analysis.statistics.divergence import Counts, Floats, Shares
from pipeline.analysis.statistics.intervals import (
    LOWER_TAIL,
    UPPER_TAIL,
    Bounds,
    ConfidenceInterval,
    Estimate,
    clopper_pearson,
)

# Shares at which the curve is searched. They are densest near 0 and 1, where it can turn fastest.
_GRID: Floats = np.sin(np.linspace(0, np.pi / 2, 1001)) ** 2
_BISECTIONS = 60
_TIE = 1e-12  # as a share of the payoffs' range
_BIAS_CORRECTIONS = 3  # Each further round removes less bias, and adds more variance.


class BestMix(NamedTuple):
    """The share of the first option that is best if all players use it, and what it pays."""

    share: float | None  # None if several are equally good
    payoff: float


class PayoffEstimate(NamedTuple):
    """One prompt's part in a mean payoff, with bounds on how far off it is on average."""

    estimate: Estimate
    most_too_high: float = 0.0
    most_too_low: float = 0.0


class PayoffCurve:
    """What a share pays against copies that use it too."""

    def __init__(self, first_option: Floats, second_option: Floats) -> None:
        """Each array has an option's payoff by how many other players take the first, from 0 up."""
        self.players = len(first_option)
        taking_first = np.arange(self.players + 1) / self.players
        self.coefficients: Floats = taking_first * np.append(0, first_option)
        self.coefficients += (1 - taking_first) * np.append(second_option, 0)
        self.mutual_payoffs = self.coefficients[[-1, 0]]  # what each option pays if all take it
        self._corrections_by_replies: dict[int, tuple[Floats, Floats]] = {}

    @property
    def expected_range(self) -> Bounds:
        """The lowest and the highest expected payoff of any share."""
        return self._range_between(0.0, 1.0)

    @property
    def skew_range(self) -> Bounds:
        """The ends away from which the payoffs of different prompts may be skewed.

        Near the curve's peak, a few prompts fall far below it and none can lie above it.
        """
        return self.expected_range

    def expected(self, mix: Shares) -> float:
        """Return the expected payoff, given the share of each option."""
        return float(self.at(mix[:1] / mix.sum())[0])

    def at(self, shares: Floats) -> Floats:
        """Return the expected payoff at each of these shares."""
        return _binomial(self.players, shares) @ self.coefficients

    def _range_between(self, low: float, high: float) -> Bounds:
        """Return the lowest and the highest expected payoff of the shares from `low` to `high`."""
        turns = self._turning_points
        payoffs = self.at(np.array([low, high, *turns[(low < turns) & (turns < high)]]))
        return float(payoffs.min()), float(payoffs.max())

    def best_mix(self, lower_is_better: bool) -> BestMix:
        """Return the best share for all players to use."""
        shares = np.array([0.0, 1.0, *self._turning_points])
        payoffs = self.at(shares)
        best = float(payoffs.min() if lower_is_better else payoffs.max())
        best_shares = shares[np.abs(payoffs - best) <= self._tolerance]
        is_unique = np.ptp(best_shares) < 1e-6
        return BestMix(round(float(best_shares[0]), 12) if is_unique else None, best)

    def interval(self, counts: Counts) -> ConfidenceInterval:
        """Return what the observed share pays, and the range over that share's exact interval."""
        share = clopper_pearson(int(counts[0]), int(counts.sum()))
        (payoff,) = self.at(np.array([share.value])).tolist()
        low, high = self._range_between(share.low, share.high)
        return ConfidenceInterval(payoff, min(low, payoff), max(high, payoff))

    def estimate(self, counts: Counts) -> PayoffEstimate:
        """Return an estimate to average over prompts, given how many replies took each option.

        With as many replies as players it is unbiased: the mean payoff of all the groups that could
        be formed from them. With fewer no unbiased estimate exists, so its bias is bounded.
        """
        count, replies = int(counts[0]), int(counts.sum())
        share = clopper_pearson(count, replies)
        value = float(self._values(np.array([count]), replies)[0])
        # The variance is taken at Jeffreys' estimate of the share. That is never 0 or 1, so replies
        # that all agree need no other padding.
        (chances,) = _binomial(replies, np.array([(count + 0.5) / (replies + 1)]))
        likely = np.flatnonzero(chances > 1e-9)
        values = self._values(likely, replies)
        variance = float(chances[likely] @ (values - chances[likely] @ values) ** 2)
        estimate = Estimate(value, variance)
        if replies >= self.players:
            return PayoffEstimate(estimate)

        # The share's interval holds the truth 95% of the time. So the largest bias within it,
        # divided by 0.95, is on average at least the true bias.
        _, biases = self._corrected_values(replies)
        start, stop = np.searchsorted(_GRID, [share.low, share.high])
        possible = biases[max(0, start - 1) : stop + 1] / (UPPER_TAIL - LOWER_TAIL)
        return PayoffEstimate(
            estimate, max(0.0, float(possible.max())), max(0.0, -float(possible.min()))
        )

    def _values(self, counts: Counts, replies: int) -> Floats:
        """Return the estimate that each of these counts of the first option would give."""
        if replies < self.players:
            values, _ = self._corrected_values(replies)
            return values[counts]
        # How many players in a group drawn from the replies take the first option is hypergeometric.
        in_group = np.arange(self.players + 1)
        log_ways = _log_choose(counts[:, None], in_group)
        log_ways += _log_choose(replies - counts[:, None], self.players - in_group)
        chances = np.exp(log_ways - log_ways.max(axis=1, keepdims=True))
        return np.asarray(chances @ self.coefficients / chances.sum(axis=1))

    def _corrected_values(self, replies: int) -> tuple[Floats, Floats]:
        """Return an estimate for each count of a few replies, and its bias at each share of the grid.

        It is the payoff of the observed share, with the iterated bootstrap's correction for bias.
        """
        if replies not in self._corrections_by_replies:
            observed_shares = np.arange(replies + 1, dtype=np.float64) / replies
            resampling = _binomial(replies, observed_shares)
            values = plug_in = self.at(observed_shares)
            for _ in range(_BIAS_CORRECTIONS):
                values = values + plug_in - resampling @ values
            biases = _binomial(replies, _GRID) @ values - self._on_grid
            self._corrections_by_replies[replies] = values, biases
        return self._corrections_by_replies[replies]

    @cached_property
    def _on_grid(self) -> Floats:
        return self.at(_GRID)

    @cached_property
    def _tolerance(self) -> float:
        """The largest difference between payoffs that is only rounding."""
        return _TIE * float(np.ptp(self.coefficients) + np.abs(self.coefficients).max())

    @cached_property
    def _turning_points(self) -> Floats:
        """The shares between 0 and 1 at which the curve's slope changes sign."""
        differences = np.diff(self.coefficients)
        differences[np.abs(differences) <= self._tolerance] = 0

        def slope_signs(shares: Floats) -> Floats:
            return np.asarray(np.sign(_binomial(self.players - 1, shares) @ differences))

        signs = slope_signs(_GRID)
        sloping, signs = _GRID[signs != 0], signs[signs != 0]
        changes = np.flatnonzero(signs[:-1] != signs[1:])
        low, high = sloping[changes], sloping[changes + 1]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_before = slope_signs(middle) == signs[changes]
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return np.asarray(high, np.float64)


def _binomial(trials: int, shares: Floats) -> Floats:
    """Return the binomial probabilities, with a row for each share and a column for each count."""
    # scipy.stats has this too, but it is slow to import.
    counts, shares = np.arange(trials + 1), shares[:, None]
    logs = _log_choose(trials, counts) + xlogy(counts, shares) + xlog1py(trials - counts, -shares)
    chances = np.exp(logs)
    normalised: Floats = chances / chances.sum(axis=1, keepdims=True)
    return normalised


def _log_choose(total: int | Counts, chosen: Counts) -> Floats:
    """Return the log of the binomial coefficient. It is minus infinity if `chosen` exceeds `total`."""
    logs: Floats = gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)
    return logs
