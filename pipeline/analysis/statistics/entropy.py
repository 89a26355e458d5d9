"""The Shannon entropy of a role's answers to a prompt, in nats.

The entropy of the observed shares is too low, and a mean over prompts keeps that bias. The estimator
here is that of Chao, Wang and Jost (2013). Its first part has no bias for what so many replies can
show. Its second part is for rarer answers, and rests on how many labels were seen once and twice.
"""

import math
from typing import Any

import numpy as np
from scipy.special import digamma, entr, exp1

from pipeline.analysis.statistics.answers import Answers, Statistic
from pipeline.analysis.statistics.clustered_mean import cell_mean
from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.intervals import ConfidenceInterval, estimate_columns

_MOST_UNSEEN = 0.5


class Entropy(Statistic):
    """The mean over prompts of the entropy of each one's answers. It needs two replies."""

    is_joint = True

    def _estimates(self, answers: Answers) -> Floats:
        rows, unseen = _entropies(answers)
        if unseen > _MOST_UNSEEN:
            rows[:, 0] = math.nan
        rows[:, 2] += len(rows) * (unseen / 2) ** 2
        return rows

    def _interval(self, answers: Answers) -> ConfidenceInterval | None:
        rows, unseen = _entropies(answers)
        stratum = answers.stratum(rows)
        if not stratum:
            return None
        value, low, high = cell_mean(stratum).estimate
        most = math.log(answers.possible_labels) if answers.possible_labels else math.inf
        high = math.inf if unseen > _MOST_UNSEEN else high + 2 * unseen
        interval = ConfidenceInterval(min(value, most), low, high).clipped(0, most)
        return interval._replace(high=math.nan) if math.isinf(interval.high) else interval


def _entropies(answers: Answers) -> tuple[Floats, float]:
    total, repeat = answers.segments.sum, answers.segments.repeat
    if answers.is_exact:
        return estimate_columns(total(entr(answers.shares))), 0.0
    counts, sizes = answers.weights, answers.sizes
    once, twice = total(counts == 1), total(counts == 2)
    terms = counts * digamma(counts)
    values = _chao_wang_jost(sizes, total(terms), once, twice)
    without_one = _chao_wang_jost(
        repeat(np.maximum(sizes - 1, 1)),
        repeat(total(terms)) - terms + (counts - 1) * digamma(np.maximum(counts - 1, 1)),
        repeat(once) - (counts == 1) + (counts == 2),
        repeat(twice) - (counts == 2) + (counts == 3),
    )
    deviations = without_one - repeat(total(answers.shares * without_one))
    variances = (sizes - 1) * total(answers.shares * deviations**2)
    steps = np.maximum(1 + np.log(sizes) - values, 1) / sizes
    has_value = sizes > 1
    unseen = float((once / sizes)[has_value].mean()) if has_value.any() else 1.0
    values = np.where(has_value, values, math.nan)
    return estimate_columns(values, first_order=variances, step=steps), unseen


def _chao_wang_jost(sizes: Floats, digamma_sums: Floats, once: Any, twice: Any) -> Floats:
    """Return the estimate, given each sample's sum of count * digamma(count) over its labels."""
    pairs = np.where(twice > 0, 2 * twice, 2)
    singles = (sizes - 1) * np.maximum(np.where(twice > 0, once, once - 1), 0)
    rare_share = pairs / (singles + pairs)
    seen = digamma(sizes) - digamma_sums / sizes
    entropies: Floats = seen + once / sizes * _beyond_sample(sizes, rare_share)
    return entropies


def _beyond_sample(sizes: Any, share: Any) -> Floats:
    """Return the sum of (1 - share)^j / (sizes - 1 + j) over j from 1, to within 1%."""
    rate = -np.log1p(-np.minimum(share, 1 - 1e-12))
    start = np.minimum(rate * (sizes + 0.5), 500)  # Any more would overflow, and adds nothing.
    total: Floats = (1 - share) / sizes + np.exp(start - 1.5 * rate) * exp1(start)
    return total
