"""The statistics that describe one role's answers: share, mean, median, self-agreement and entropy.

`Statistic` says what each of them gives. The median and the entropy have modules of their own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.analysis.statistics.agreement import Agreement
from pipeline.analysis.statistics.answers import (
    Answers,
    NumberStatistic,
    Statistic,
    have_unequal_samples,
    mean_between,
    stretch_near_evenness,
)
from pipeline.analysis.statistics.clustered_mean import cell_mean
from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.entropy import Entropy
from pipeline.analysis.statistics.intervals import (
    ConfidenceInterval,
    clopper_pearson,
    estimate_columns,
)
from pipeline.analysis.statistics.median import Median
from pipeline.analysis.statistics.ordered import mean_interval
from pipeline.analysis.statistics.tally import tallies

__all__ = ["Answers", "Entropy", "Mean", "Median", "SelfAgreement", "Share", "Statistic"]

_MOST_AGREEMENT_STRETCH = 3.5


@dataclass(frozen=True)
class Share(Statistic):
    """The share of the answers that have one label. No entry need have it."""

    label_id: int

    def _estimates(self, answers: Answers) -> Floats:
        return answers.share_estimates(answers.labels == self.label_id)

    def _interval(self, answers: Answers) -> ConfidenceInterval:
        if len(answers.answered) == 1 and not answers.is_exact:
            count = float(answers.weights[answers.labels == self.label_id].sum())
            return clopper_pearson(count, round(answers.sizes[0]))
        return _mean_share(answers, self._estimates(answers))


class SelfAgreement(Statistic):
    """The chance that two independent answers to a prompt are equal. It needs two replies."""

    def estimates_to_compare(self, cells: Sequence[Answers]) -> list[Floats]:
        """Return each cell's estimates, where no reply is taken to vary less than the largest cell's.

        A small sample that has too few repeats by chance also understates its own variance.
        """
        estimates = super().estimates_to_compare(cells)
        if have_unequal_samples(cells):
            reply_variances = [
                np.mean(rows[cell.answered, 1] * cell.sizes)
                for cell, rows in zip(cells, estimates, strict=True)
            ]
            least = reply_variances[np.argmax([cell.sizes.mean() for cell in cells])]
            for cell, rows, variance in zip(cells, estimates, reply_variances, strict=True):
                rows[cell.answered, 1] += max(0.0, least - variance) / cell.sizes
        return estimates

    def _estimates(self, answers: Answers) -> Floats:
        if answers.is_exact:
            return estimate_columns(answers.segments.sum(answers.shares**2))
        agreement = _agreement(answers)
        rows = agreement.self_agreement.estimates()
        rows[~agreement.actor.has_estimable_variance, 0] = math.nan
        return rows

    def _interval(self, answers: Answers) -> ConfidenceInterval | None:
        rows = self._estimates(answers)
        with_value = np.flatnonzero(~np.isnan(rows[:, 0]))
        if len(with_value) == 0:
            return None
        if len(with_value) == 1 and not answers.is_exact:
            intervals = _agreement(answers).self_agreement_intervals()
            return ConfidenceInterval(*intervals[with_value[0]].tolist())
        value, low, high = _mean_share(answers, rows)
        # Answers that are nearly even have a floor of 1 / K, from which their long tail runs upwards.
        floor = 1 / (answers.possible_labels or len(np.unique(answers.labels)))
        from_floor = mean_between(answers.stratum(rows), (min(floor, value), 1.0))
        stretch = stretch_near_evenness(floor / max(value, floor), _MOST_AGREEMENT_STRETCH)
        high = max(high, value + stretch * (from_floor.high - value))
        return ConfidenceInterval(value, low, min(1.0, high))


class Mean(NumberStatistic):
    """The mean of answers that are numbers."""

    def _estimates(self, answers: Answers) -> Floats:
        total, sizes = answers.segments.sum, answers.sizes
        means = total(answers.shares * answers.values)
        if answers.is_exact:
            return estimate_columns(means)
        lowest, highest = answers.extremes
        reach = np.maximum(means - lowest, highest - means)
        if lowest == highest:
            # One fixed answer shows no scale but its own size.
            reach = np.full_like(means, max(abs(lowest), 1.0))
        squares = total(answers.shares * (answers.values - answers.segments.repeat(means)) ** 2)
        freedom = np.maximum(sizes - 1, 1)
        # One reply says nothing of its own spread, so that between the prompts stands in.
        between_prompts = means.var(ddof=1) if len(means) > 1 else reach**2
        variances = np.where(sizes > 1, squares / freedom, between_prompts)
        return estimate_columns(means, first_order=variances, step=reach / np.sqrt(sizes * freedom))

    def _interval(self, answers: Answers) -> ConfidenceInterval:
        stratum = answers.stratum(self._estimates(answers))
        value, values = stratum.mean, answers.values
        unknown = ConfidenceInterval(value, math.nan, math.nan)
        if len(stratum) == 1:
            if answers.is_exact:
                return ConfidenceInterval.exactly(value)
            bounds = mean_interval(values, answers.weights, answers.bounds, answers.extremes)
            return unknown if bounds is None else ConfidenceInterval(value, *bounds)
        if answers.bounds is not None:
            return mean_between(stratum, answers.bounds).clipped(*answers.bounds)
        if not answers.is_exact and values.min() == values.max():
            return unknown
        return mean_between(stratum, answers.extremes)


def _agreement(answers: Answers) -> Agreement:
    """Return the role's agreement with itself, as the `kl` table computes the Actor's."""
    counts = answers.weights[None] if answers.by_rotation is None else answers.by_rotation
    (tally,) = tallies(counts[None], answers.segments)
    return Agreement(tally, tally)


def _mean_share(answers: Answers, estimates: Floats) -> ConfidenceInterval:
    """Return the mean over prompts of values that lie between 0 and 1."""
    return cell_mean(answers.stratum(estimates), is_share=True).estimate
