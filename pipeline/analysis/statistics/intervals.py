"""The two ways to carry an estimate's uncertainty: a standard error, or a 95% confidence interval."""

import math
from typing import NamedTuple

from scipy.special import betaincinv

Z_95 = 1.959964  # The standard normal's 97.5% point.
LOWER_TAIL = 0.025
UPPER_TAIL = 0.975
# An answer that was not seen may still be there. A bound allows for this many more replies, at the
# label that would move the estimate furthest. At a count of zero that gives the usual rule of three.
UNSEEN_REPLIES = 2.5


class ValueWithError(NamedTuple):
    """A point estimate with the standard error that comes from sampling."""

    value: float
    error: float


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

    def with_standard_error(self) -> ValueWithError:
        """Return the value with the standard error that the wider of its two margins implies."""
        wider_margin = max(self.value - self.low, self.high - self.value)
        return ValueWithError(self.value, wider_margin / Z_95)

    def minus(self, other: "ConfidenceInterval") -> "ConfidenceInterval":
        """Return the interval for this estimate minus an independent one.

        This is the method of variance estimates recovery (MOVER): each margin is the root of the
        summed squares of the two margins that push the difference that way.
        """
        difference = self.value - other.value
        margin_down = math.hypot(self.value - self.low, other.high - other.value)
        margin_up = math.hypot(self.high - self.value, other.value - other.low)
        return ConfidenceInterval(difference, difference - margin_down, difference + margin_up)


def clopper_pearson(count: float, total: int) -> ConfidenceInterval:
    """Return the share count / total with Clopper and Pearson's exact binomial interval."""
    # `scipy.stats.binomtest` refuses a fractional count, which some callers have.
    low, high = 0.0, 1.0
    if count:
        low = float(betaincinv(count, total - count + 1, LOWER_TAIL))
    if count < total:
        high = float(betaincinv(count + 1, total - count, UPPER_TAIL))
    return ConfidenceInterval(count / total, low, high)
