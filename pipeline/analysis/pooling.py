"""Means over prompts, with intervals that take the prompt as the unit of sampling.

The study's scenarios and models are fixed, so each cell is a stratum and they weigh alike. Wordings
and items are sampled, and crossed: two prompts that share either may stray from the mean together.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtridf, stdtrit

from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.uncertainty import Estimate, Measured, Z
from storage.schema import Question

LIKE_THESE, ONLY_THESE = "prompts like these", "these prompts"
FEWEST_TO_GENERALISE = 4
_LARGEST_STRETCH = 2.0  # as an exponent

Stratum = Mapping[Question, Measured]


class Mean(NamedTuple):
    estimate: Estimate
    error: float  # the standard error, from all sources
    sampling_error: float  # that of the samples alone
    p_value: float | None  # for a true mean of 0; None where there is no error at all
    scope: str
    varies_by: str = "wordings"  # or items, whichever adds more to the error


class _Spread(NamedTuple):
    variance: float
    squared_margin: float  # with each stratum's own degrees of freedom


def scope_of(strata: Sequence[Stratum]) -> str:
    return LIKE_THESE if min(map(len, strata)) >= FEWEST_TO_GENERALISE else ONLY_THESE


def mean_over(strata: Sequence[Stratum], scope: str = LIKE_THESE, is_share: bool = False) -> Mean:
    measured = [np.array(list(stratum.values())).T for stratum in strata]
    value = float(np.mean([values.mean() for values, _ in measured]))
    if not math.isfinite(value):
        return Mean(Estimate.exactly(value), 0.0, 0.0, None, scope)
    sampling = math.sqrt(sum((errors**2).mean() / len(errors) for _, errors in measured))
    sampling /= len(strata)
    error, down, up, varies_by = sampling, Z * sampling, Z * sampling, "wordings"
    p_value = 2 * float(ndtr(-abs(value) / sampling)) if sampling else None
    if scope == LIKE_THESE:
        spread, varies_by = _between_prompts(strata, [values for values, _ in measured])
        between, margin = map(math.sqrt, spread)
        if is_share:
            error = max(error, between)
            down, up = _share_margins(value, between, sampling, _students(strata, spread))
        elif between > 1e-12:
            freedom = stdtridf(0.975, max(margin / between, Z + 1e-3))
            p_value = max(p_value or 0.0, 2 * float(stdtr(freedom, -abs(value) / between)))
            size = float(np.mean([np.abs(values).mean() for values, _ in measured]))
            lean = value / size**2
            error, down, up = max(error, between), *_stretched(margin, lean, least=Z * sampling)
    low, high = value - down, value + up
    estimate = (
        Estimate(value, max(0.0, low), min(1.0, high)) if is_share else Estimate(value, low, high)
    )
    return Mean(estimate, error, sampling, p_value, scope, varies_by)


def _students(strata: Sequence[Stratum], spread: _Spread) -> float:
    """Return Student's 95% multiplier for the spread between prompts, also where there is none."""
    if spread.variance > 1e-24:
        return math.sqrt(spread.squared_margin / spread.variance)
    prompts = min(map(len, strata))
    return float(stdtrit(prompts - 1, 0.975)) if prompts > 1 else Z


def _share_margins(
    value: float, between: float, sampling: float, students: float
) -> tuple[float, float]:
    """Return the margins down and up of a mean of shares, given its two standard errors.

    Prompts that happen to agree are no surer than their samples. The skew is judged by the distance
    from 0 or 1. With few prompts that is padded, or one or two replies would inflate the margin.
    """
    distance = min(value, 1 - value) + (students - Z) * sampling + 1e-12
    lean = -1 / distance if value > 0.5 else 1 / distance
    return _stretched(students * between, lean, least=students * sampling)


def _stretched(margin: float, lean: float, least: float) -> tuple[float, float]:
    """The margins down and up. The one away from 0 is on the log scale, where all have one sign.

    Scores are skewed, so a few prompts that lack the large ones also understate their own spread.
    """
    exponent = min(margin * abs(lean), _LARGEST_STRETCH)
    far = margin * math.expm1(exponent) / exponent if exponent > 1e-9 else margin
    near, far = max(margin, least), max(far, least)
    return (near, far) if lean > 0 else (far, near)


def _between_prompts(strata: Sequence[Stratum], values: list[Shares]) -> tuple[_Spread, str]:
    """Clustered two ways (Cameron, Gelbach and Miller). Wording n is one unit in every stratum."""
    wordings, items, both = _Clusters(), _Clusters(), _Clusters()
    for stratum, own in zip(strata, values, strict=True):
        residuals = (own - own.mean()) / (len(own) * len(strata))
        by_wording = wordings.add([question.wording for question in stratum], residuals)
        by_item = items.add([question.item for question in stratum], residuals)
        if by_wording.clusters > 1 and by_item.clusters > 1:  # each of those counted this part
            left = residuals - by_wording.means - by_item.means
            both.add_each(list(stratum), left, by_wording.clusters, by_item.clusters)
    first, second, twice = wordings.spread(), items.spread(), both.spread()
    spread = (max(a + b - c, a, b) for a, b, c in zip(first, second, twice, strict=True))
    return _Spread(
        *spread
    ), "wordings" if first.squared_margin >= second.squared_margin else "items"


class _Grouping(NamedTuple):
    clusters: int
    means: Shares  # for each prompt, the mean residual of its cluster


class _Clusters:
    """Each cluster's summed residuals, scaled for the variance and for the margin."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, keys: Sequence[Hashable], residuals: Shares) -> _Grouping:
        numbers: dict[Hashable, int] = {}
        members = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        sums, count = np.bincount(members, residuals).astype(np.float64), len(numbers)
        if count > 1:
            self._gather(list(numbers), sums * math.sqrt(count / (count - 1)), count - 1)
        return _Grouping(count, (sums / np.bincount(members))[members])

    def add_each(self, keys: Sequence[Hashable], left: Shares, rows: int, columns: int) -> None:
        scale = math.sqrt(rows * columns / ((rows - 1) * (columns - 1)))
        self._gather(keys, left * scale, max(rows, columns) - 1)

    def spread(self) -> _Spread:
        squares = np.array([[0.0, 0.0], *self._sums.values()]) ** 2
        return _Spread(*squares.sum(axis=0).tolist())

    def _gather(self, keys: Sequence[Hashable], sums: Shares, freedom: int) -> None:
        students = float(stdtrit(freedom, 0.975))
        for key, one in zip(keys, sums.tolist(), strict=True):
            total = self._sums[key]
            total[0] += one
            total[1] += one * students
