"""How an estimate carries its sampling error, and the padded mean, which turns that into an interval.

An answer that was not seen may still be there, so replies that all agree must not give an interval
of zero width. The padded mean adds to the variance as if a few more replies had been given at the
value that moves the estimate furthest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from pipeline.analysis.statistics.divergence import Floats

Z_95 = 1.959964  # The standard normal's 97.5% point.
LOWER_TAIL = 0.025
UPPER_TAIL = 0.975
UNSEEN_REPLIES = 2.5  # At a count of zero, so many give the usual rule of three.
# An overlap needs this many pairs of equal answers, of which about half lie within a role. Its
# denominator is then known to about a third.
FEWEST_REPEATS = 20

Bounds = tuple[float, float]


class Estimate(NamedTuple):
    """One prompt's value of a measure, with its sampling error in the parts that a mean needs.

    Its variance is `first_order` plus `second_order`. Neither is padded, so that a mean over many
    prompts can be padded just once. `first_order` is unbiased, and so may be below 0.
    """

    value: float
    first_order: float = 0.0  # The variance that falls as 1 / samples.
    second_order: float = 0.0  # The variance that falls as 1 / samples^2.
    step: float = 0.0  # How far one unseen reply could move the value.
    # For a ratio of sums over prompts, `value` is the numerator. The errors are then those of the
    # numerator less the denominator times the cell's ratio.
    denominator: float = 1.0
    repeats: float = math.inf  # The pairs of equal answers that such a ratio rests on.

    @classmethod
    def of_share(cls, share: float, total: int) -> "Estimate":
        """Return the estimate of a share of so many independent replies."""
        variance, step = share_errors(share, total)
        return cls(share, float(variance), step=float(step))


def estimate_columns(values: Floats, **errors: Any) -> Floats:
    """Return a row for each value with the fields of an `Estimate`, which `errors` gives by name."""
    rows = np.empty((len(values), len(Estimate._fields)))
    for column, field in enumerate(Estimate(math.nan)._replace(**errors)):
        rows[:, column] = field
    rows[:, 0] = values
    return rows


def share_errors(share: Any, total: Any) -> tuple[Any, Any]:
    """Return the variance and the step of a share of so many replies. It also takes arrays."""
    # One reply says nothing of its own spread, so it gets the largest that a share can have.
    variance = np.where(total > 1, share * (1 - share) / np.maximum(total - 1, 1), 0.25)
    return variance, np.maximum(share, 1 - share) / total


class ConfidenceInterval(NamedTuple):
    """A point estimate with its 95% confidence interval, which need not be symmetric."""

    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, value: float) -> "ConfidenceInterval":
        """Return the interval of zero width, for a value that has no sampling error."""
        return cls(value, value, value)

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    def as_estimate(self) -> Estimate:
        """Return the value with the variance that the wider of its two margins implies."""
        wider_margin = max(self.value - self.low, self.high - self.value)
        return Estimate(self.value, (wider_margin / Z_95) ** 2)

    def clipped(self, lowest: float, highest: float) -> "ConfidenceInterval":
        """Return the interval without what lies outside these bounds. It still holds the value."""
        low = min(max(self.low, lowest), self.value)
        high = max(min(self.high, highest), self.value)
        return ConfidenceInterval(self.value, low, high)

    def minus(self, other: "ConfidenceInterval") -> "ConfidenceInterval":
        """Return the interval for this estimate minus an independent one.

        This is the method of variance estimates recovery (MOVER): each margin is the root of the
        summed squares of the two margins that push the difference that way.
        """
        difference = self.value - other.value
        margin_down = math.hypot(self.value - self.low, other.high - other.value)
        margin_up = math.hypot(self.high - self.value, other.value - other.low)
        return ConfidenceInterval(difference, difference - margin_down, difference + margin_up)


def padded_margin(variance: Any, step: Any, growth: Any = 0.0, multiplier: float = Z_95) -> Any:
    """Return one side's margin of a 95% interval. It takes numbers, or arrays of them.

    Args:
        variance: The estimate's sampling variance.
        step: How far one unseen reply could move the estimate towards that side.
        growth: How much the variance grows for each unit that the truth lies towards that side. A
            small estimate must not vouch for its own spread, so the margin m solves
            m^2 = multiplier^2 (variance + growth m), as that of Wilson's interval does.
        multiplier: The 97.5% point of the normal distribution, or of Student's.
    """
    shift = multiplier**2 * growth / 2
    return shift + np.sqrt(shift**2 + multiplier**2 * (variance + UNSEEN_REPLIES * step**2))


def padded_mean(values: Floats, counts: Floats, extremes: Bounds) -> ConfidenceInterval:
    """Return the mean of two or more replies' values, with Student's interval, padded.

    `counts` says how many replies gave each value. `extremes` are where unseen replies are put.
    """
    replies = float(counts.sum())
    mean = float(counts @ values) / replies
    variance = float(counts @ (values - mean) ** 2) / (replies * (replies - 1))
    steps = np.abs(np.array(extremes) - mean) / math.sqrt(replies * (replies - 1))
    down, up = padded_margin(variance, steps, multiplier=stdtrit(replies - 1, UPPER_TAIL)).tolist()
    return ConfidenceInterval(mean, mean - down, mean + up)


def clopper_pearson(count: float, total: int) -> ConfidenceInterval:
    """Return the share count / total with Clopper and Pearson's interval.

    A plain count needs no approximation, since this interval is exact.
    """
    # `scipy.stats.binomtest` refuses a fractional count, which some callers have.
    low, high = 0.0, 1.0
    if count:
        low = float(betaincinv(count, total - count + 1, LOWER_TAIL))
    if count < total:
        high = float(betaincinv(count + 1, total - count, UPPER_TAIL))
    return ConfidenceInterval(count / total, low, high)
