"""The median of a role's answers, where each prompt's answers weigh the same in all.

Its interval is Woodruff's: an interval for the share of answers below the median, turned into
numbers by the quantile function. With one prompt it is the exact one, between two order statistics.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrik

from pipeline.analysis.statistics.answers import Answers, NumberStatistic
from pipeline.analysis.statistics.clustered_mean import cell_mean
from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.intervals import (
    LOWER_TAIL,
    Z_95,
    Bounds,
    ConfidenceInterval,
    estimate_columns,
)

_ROUNDING = 1e-9  # Cumulative shares that are closer than this are equal.
# The least and greatest of so many replies hold the median 94% of the time.
_FEWEST_REPLIES = 5


class _Margins(NamedTuple):
    """How far below and above one half the cumulative share at the true median may be."""

    down: float = 0.0
    up: float = 0.0


class _Mixture:
    """The distribution of an answer to a prompt that is drawn at random."""

    def __init__(self, answers: Answers) -> None:
        order = np.argsort(answers.values)
        self._answers = answers
        self._values = answers.values[order]
        self._cumulative = np.cumsum(answers.shares[order]) / len(answers.answered)
        self.median = sum(self.quantiles(_Margins(), (math.nan, math.nan))) / 2

    def quantiles(self, margins: _Margins, beyond: Bounds) -> Bounds:
        """Return the quantiles this far from one half, or `beyond` where they lie outside the answers."""
        below, above = 0.5 - margins.down - _ROUNDING, 0.5 + margins.up + _ROUNDING
        first, last = self._cumulative.searchsorted([below, above])
        low = self._values[first] if below > 0 else beyond[0]
        high = self._values[last] if last < len(self._values) else beyond[1]
        return float(low), float(high)

    def margins(self) -> tuple[_Margins, _Margins]:
        """Return the margins for these prompts alone, and those that allow for others like them."""
        answers = self._answers
        if len(answers.answered) == 1:
            margin = 0.0 if answers.is_exact else _order_statistic_margin(round(answers.sizes[0]))
            return _Margins(margin, margin), _Margins(margin, margin)
        # Many answers may equal the median, so each side has its own share of answers beyond it.
        below, above = (
            cell_mean(answers.stratum(answers.share_estimates(is_beyond)), is_share=True)
            for is_beyond in (answers.values < self.median, answers.values > self.median)
        )
        fixed = _Margins(*(side.fixed.half_width for side in (below, above)))
        general = _Margins(*(side.estimate.high - side.estimate.value for side in (below, above)))
        return fixed, general

    def distances(self, margins: _Margins) -> Floats:
        """Return the distances from the median down and up to the ends of its interval."""
        low, high = self.quantiles(margins, self._answers.extremes)
        return np.array([self.median - low, high - self.median])

    def slopes(self, margins: _Margins) -> Floats:
        """Return how far the median moves down and up for each unit of cumulative share."""
        return np.divide(self.distances(margins), margins, np.zeros(2), where=np.array(margins) > 0)


class Median(NumberStatistic):
    """The median of answers that are numbers. If half lie on each side of a gap, it is the middle."""

    def _estimates(self, answers: Answers) -> Floats:
        """Return values whose mean is the median, by linearising it through the cumulative shares.

        The errors come from the wider side of Woodruff's interval, and not from a density. So a
        median that could as well be the next spike of answers has an error that reaches that spike.
        """
        mixture, prompts = _Mixture(answers), len(answers.answered)
        if not answers.is_exact and answers.sizes.sum() < _FEWEST_REPLIES:
            return estimate_columns(np.full(prompts, math.nan))
        fixed, general = mixture.margins()
        down, up = np.maximum(mixture.slopes(fixed), mixture.slopes(general))
        if down > up:
            pulls = -down * (answers.values < mixture.median)
        else:
            pulls = up * (answers.values > mixture.median)
        values = _centred_on(mixture.median, answers.segments.sum(answers.shares * pulls))
        # Without this floor, rounding could pass for a sure difference between equal medians.
        error = _ROUNDING * float(np.abs(values).max()) if prompts > 1 else 0.0
        if not answers.is_exact:
            error += (1 + _ROUNDING) * mixture.distances(fixed).max() / Z_95
        return estimate_columns(values, first_order=prompts * error**2)

    def _interval(self, answers: Answers) -> ConfidenceInterval:
        mixture = _Mixture(answers)
        _, general = mixture.margins()
        low, high = mixture.quantiles(general, answers.bounds or (math.nan, math.nan))
        return ConfidenceInterval(mixture.median, low, high)


def _centred_on(centre: float, values: Floats) -> Floats:
    """Shift values so that their mean is `centre`, with no rounding error if that is a whole number."""
    deviations = values - values.mean()
    # Multiples of a power of two add up exactly.
    unit = 2.0 ** (math.frexp(np.abs(deviations).max())[1] - 24)
    deviations = np.diff(np.round(np.cumsum(deviations) / unit), prepend=0) * unit
    centred: Floats = centre + deviations
    return centred


def _order_statistic_margin(replies: int) -> float:
    """Return the margin whose quantiles are the order statistics of the exact 95% interval."""
    if 0.5**replies > LOWER_TAIL:
        return 0.5
    left_out = math.floor(float(bdtrik(LOWER_TAIL, replies, 0.5)))  # on each side
    return 0.5 - (left_out + 0.5) / replies
