"""The mean of a measure over prompts, with two 95% intervals: for these prompts, and for their like.

A study's scenarios and models are fixed, so each cell (one model, scenario and variant) is a
stratum, and all strata weigh the same. Wordings and items are sampled, and they are crossed: two
prompts that share either may stray from the mean together. The variance is therefore clustered on
both. docs/appendix/formulas.md describes the intervals.

A wording is one way to phrase a scenario, and an item is one row of its table of subjects. Each
pair of an item and a wording is one prompt here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtridf, stdtrit

from pipeline.analysis.statistics.comparison import PromptVariation
from pipeline.analysis.statistics.divergence import Counts, Floats
from pipeline.analysis.statistics.intervals import (
    UNSEEN_REPLIES,
    UPPER_TAIL,
    Z_95,
    ConfidenceInterval,
)
from pipeline.analysis.statistics.stratum import Stratum

# The scope of a mean says what its interval generalises to. These words appear in the tables.
LIKE_THESE = "prompts like these"  # it allows for other wordings and items, and for sampling
ONLY_THESE = "these prompts"  # it allows for sampling alone
FEWEST_TO_GENERALISE = 4  # effective prompts in a stratum

_LARGEST_LOG_MARGIN = 2.0  # caps the stretching of a skewed margin, at about 3.2 times
_NEGLIGIBLE_ERROR = 1e-12  # a smaller standard error is only floating-point rounding
# More samples are worth drawing while sampling gives more than this share of the standard error.
_SAMPLES_MATTER_ABOVE = 0.5


class ClusteredMean(NamedTuple):
    """A mean over prompts, with its uncertainty. A p-value is for a true mean of 0."""

    estimate: ConfidenceInterval  # for the scope below
    fixed: ConfidenceInterval  # for these prompts alone
    scope: str  # LIKE_THESE or ONLY_THESE
    error: float = 0.0  # the standard error of `estimate`
    sampling_error: float = 0.0  # the standard error of `fixed`
    p_value: float | None = None  # None where there is no error at all
    p_fixed: float | None = None
    # How much the mean would vary with another draw of wordings, and of items. Each includes the
    # sampling error of the strata that generalise, since that is part of their prompts' spread.
    wording_variance: float = 0.0
    item_variance: float = 0.0


class _Spread(NamedTuple):
    """How much a mean would change with another draw of prompts."""

    variance: float = 0.0
    squared_margin: float = 0.0  # of a 95% interval, with each stratum's own degrees of freedom


def can_generalise(stratum: Stratum) -> bool:
    """Return whether a stratum has enough prompts to show how others like them would vary."""
    return round(stratum.effective_prompts) >= FEWEST_TO_GENERALISE


def clustered_mean(strata: Sequence[Stratum], counts_replies: bool = False) -> ClusteredMean:
    """Return the mean of the strata's means. No stratum may be empty.

    A stratum with too few prompts to generalise from adds only its sampling error. `counts_replies`
    says that the values are plain shares of replies, or differences of such shares.
    """
    return _mean(strata, [can_generalise(stratum) for stratum in strata], counts_replies)


def cell_mean(stratum: Stratum, is_share: bool = False) -> ClusteredMean:
    """Return the mean over one cell's prompts. It generalises however few they are, and is then wide.

    With `is_share`, the values are taken to lie between 0 and 1, and the interval stays within those.
    """
    if not is_share:
        return _mean([stratum], [True], counts_replies=False)
    mean = _mean([stratum], [True], counts_replies=True, is_share=True)
    return mean._replace(estimate=mean.estimate.clipped(0, 1))


def mean_overlap(strata: Sequence[Stratum]) -> ClusteredMean:
    """Return the mean of several cells' overlaps. Its estimate and upper bound may be above 1."""
    return _overlap(strata, [can_generalise(stratum) for stratum in strata])


def cell_overlap(stratum: Stratum) -> ConfidenceInterval:
    """Return the overlap of one cell's prompts. It generalises however few they are, and is then wide."""
    return _overlap([stratum], [True]).estimate


def _overlap(strata: Sequence[Stratum], generalises: Sequence[bool]) -> ClusteredMean:
    """Return a mean overlap. Near 1 its long tail is downwards, so its skew is then judged from 1."""
    is_high = sum(stratum.mean for stratum in strata) > len(strata) / 2
    mean = _mean(strata, generalises, counts_replies=False, skew_origin=1 if is_high else 0)
    value, low, high = mean.estimate
    # The truth lies between 0 and 1, so a margin of 1 already says that nothing is known.
    return mean._replace(
        estimate=ConfidenceInterval(value, min(1.0, max(0.0, low)), min(high, value + 1))
    )


def prompt_variation(strata: Sequence[Stratum], mean: ClusteredMean) -> PromptVariation | None:
    """Say whether wordings or items make up most of a mean's error, and how many there are.

    Return None if the prompts do not vary, or if more samples would still narrow the interval.
    """
    if mean.sampling_error >= _SAMPLES_MATTER_ABOVE * mean.error:
        return None
    if not (mean.wording_variance or mean.item_variance):
        return None
    varies_by = "wordings" if mean.wording_variance >= mean.item_variance else "items"
    clusters = np.unique(np.concatenate([getattr(stratum, varies_by) for stratum in strata]))
    return PromptVariation(varies_by, len(clusters), mean.error)


def _mean(
    strata: Sequence[Stratum],
    generalises: Sequence[bool],
    counts_replies: bool,
    is_share: bool = False,
    skew_origin: float = 0.0,
) -> ClusteredMean:
    """Return the mean of the strata's means, given which of them generalise to other prompts.

    Values that are not shares are taken to have their long tail away from `skew_origin`.
    """
    scope = LIKE_THESE if any(generalises) else ONLY_THESE
    value = sum(stratum.mean for stratum in strata) / len(strata)
    if not math.isfinite(value):  # a KL divergence from exact probabilities can be infinite
        infinite = ConfidenceInterval.exactly(value)
        return ClusteredMean(infinite, infinite, scope)

    # No number of strata averages a bias away, so it counts as an error of its own.
    squared_bias = (sum(stratum.bias for stratum in strata) / len(strata)) ** 2
    sampling_error = math.sqrt(_sampling_variance(strata) / len(strata) ** 2 + squared_bias)
    fixed = ConfidenceInterval(value, value - Z_95 * sampling_error, value + Z_95 * sampling_error)
    p_fixed = _normal_p_value(value, sampling_error)
    if scope == ONLY_THESE:
        return ClusteredMean(fixed, fixed, scope, sampling_error, sampling_error, p_fixed, p_fixed)

    varying = [stratum for stratum, varies in zip(strata, generalises, strict=True) if varies]
    others = [stratum for stratum, varies in zip(strata, generalises, strict=True) if not varies]
    spread, by_wording, by_item = _spread_between_prompts(varying, len(strata))
    other_variance = _sampling_variance(others) / len(strata) ** 2 + squared_bias
    prompt_error = math.sqrt(spread.variance + other_variance)
    margin = math.sqrt(spread.squared_margin + Z_95**2 * other_variance)
    # A model often gives one answer to a prompt, and may give another to the next. So shares that
    # happen to agree are taken to be no surer than each prompt's own padded sample.
    least_error = sampling_error
    if counts_replies:
        least_error = math.sqrt(_sampling_variance(strata, pad_each_prompt=True)) / len(strata)

    p_value = _normal_p_value(value, least_error)
    if prompt_error > _NEGLIGIBLE_ERROR:
        # Student's multiplier is always above Z_95, so the ratio is kept just above that.
        multiplier = max(margin / prompt_error, Z_95 + 1e-3)
        freedom = stdtridf(UPPER_TAIL, multiplier)  # the degrees of freedom that give this margin
        p_value = max(p_value or 0.0, 2 * float(stdtr(freedom, -abs(value) / prompt_error)))
    else:
        multiplier = float(_t_multiplier(min(stratum.effective_prompts for stratum in varying)))

    if is_share:
        # With few prompts, the distance from 0 or 1 is padded, or one reply could inflate the skew.
        from_bound = max(0.0, min(value, 1 - value)) + (multiplier - Z_95) * least_error + 1e-12
        skew = -1 / from_bound if value > 0.5 else 1 / from_bound
        least_margin = multiplier * least_error
    else:
        # The skew is 1 / value if all values lie on one side, and nearer 0 the more they cancel.
        sizes = [float(np.abs(stratum.values - skew_origin).mean()) for stratum in strata]
        skew = (value - skew_origin) / max(sum(sizes) / len(sizes), _NEGLIGIBLE_ERROR) ** 2
        least_margin = Z_95 * least_error
    down, up = _skewed_margins(margin, skew, least_margin)
    return ClusteredMean(
        estimate=ConfidenceInterval(value, value - down, value + up),
        fixed=fixed,
        scope=scope,
        error=max(least_error, prompt_error),
        sampling_error=sampling_error,
        p_value=p_value,
        p_fixed=p_fixed,
        wording_variance=by_wording.variance,
        item_variance=by_item.variance,
    )


def _sampling_variance(strata: Sequence[Stratum], pad_each_prompt: bool = False) -> float:
    """Return the sampling variance of the sum of the strata's means.

    It is padded for unseen replies at every prompt, or else just once: at a typical prompt of the
    stratum where they would move it most.
    """
    first_order = second_order = padding = 0.0
    for stratum in strata:
        squared_count = len(stratum) ** 2
        first_order += float(stratum.first_order.sum()) / squared_count
        second_order += float(stratum.second_order.sum()) / squared_count
        at_each_prompt = float(stratum.steps @ stratum.steps) / squared_count
        if pad_each_prompt:
            padding += at_each_prompt
        else:
            padding = max(padding, at_each_prompt / len(stratum))
    return max(0.0, first_order) + second_order + UNSEEN_REPLIES * padding


def _normal_p_value(value: float, error: float) -> float | None:
    return 2 * float(ndtr(-abs(value) / error)) if error else None


def _t_multiplier(clusters: Floats | float) -> Floats:
    """Return Student's 95% multiplier for an effective number of clusters. One cluster has no spread."""
    multiplier = stdtrit(np.maximum(np.asarray(clusters) - 1, 1), UPPER_TAIL)
    return np.where(np.asarray(clusters) > 1 + 1e-9, multiplier, Z_95)


def _skewed_margins(margin: float, skew: float, smallest: float) -> tuple[float, float]:
    """Turn a symmetric margin into margins down and up, neither of which is under `smallest`.

    Scores are skewed, so a few prompts that lack the large ones also understate their own spread.
    The margin on the side of the long tail, which is up if `skew` is positive, is therefore taken
    on the log scale.
    """
    log_margin = min(margin * abs(skew), _LARGEST_LOG_MARGIN)
    stretched = margin * math.expm1(log_margin) / log_margin if log_margin > 1e-9 else margin
    short_side, long_side = max(margin, smallest), max(stretched, smallest)
    return (short_side, long_side) if skew > 0 else (long_side, short_side)


def _spread_between_prompts(
    strata: Sequence[Stratum], strata_in_mean: int
) -> tuple[_Spread, _Spread, _Spread]:
    """Return the spread that these strata give a mean: in all, by wording and by item.

    This is two-way clustering (Cameron, Gelbach and Miller): the spread by wording plus the spread
    by item, less the part that both count. Wording n is the same cluster in every stratum.
    """
    by_wording, by_item, by_both = _ClusterSums(), _ClusterSums(), _ClusterSums()
    for stratum in strata:
        residuals = (stratum.values - stratum.mean) / (len(stratum) * strata_in_mean)
        wordings, wording_means = by_wording.add(stratum.wordings, residuals, stratum.weights)
        items, item_means = by_item.add(stratum.items, residuals, stratum.weights)
        if wordings > 1 and items > 1:
            # What neither wording nor item explains is clustered by prompt.
            bessel_correction = math.sqrt(wordings * items / ((wordings - 1) * (items - 1)))
            interaction = bessel_correction * (residuals - wording_means - item_means)
            prompts = (stratum.wordings << 32) + stratum.items
            by_both.add_sums(prompts, interaction, clusters=max(wordings, items))

    wording_spread, item_spread = by_wording.spread(), by_item.spread()
    # The subtraction can undershoot, so the result is at least each one-way spread.
    combined = [
        max(wording + item - both, wording, item)
        for wording, item, both in zip(wording_spread, item_spread, by_both.spread(), strict=True)
    ]
    return _Spread(*combined), wording_spread, item_spread


class _ClusterSums:
    """Adds up each cluster's residuals over the strata. Their squares give the spread."""

    def __init__(self) -> None:
        self._names: list[Counts] = []
        self._sums: list[Floats] = []
        self._clusters: list[float] = []  # each stratum's effective number

    def add(self, names: Counts, residuals: Floats, weights: Floats) -> tuple[int, Floats]:
        """Add one stratum, given each prompt's cluster, residual and weight.

        Return its number of clusters, and for each prompt the mean residual of its cluster.
        """
        if (names == names[0]).all():
            return 1, np.zeros_like(residuals)
        distinct, members = np.unique(names, return_inverse=True)
        sums = np.bincount(members, residuals)
        # A heavy cluster pulls the mean towards itself, which shrinks its residual. With equal
        # weights, undoing that is Bessel's correction.
        leverage = np.bincount(members, weights) / weights.sum()
        corrected = sums / np.sqrt(np.maximum(1 - leverage, _NEGLIGIBLE_ERROR))
        self.add_sums(distinct, corrected, clusters=1 / float(leverage @ leverage))
        return len(distinct), (sums / np.bincount(members))[members]

    def add_sums(self, names: Counts, sums: Floats, clusters: float) -> None:
        """Add one stratum's sum for each of these clusters. `clusters` sets its degrees of freedom."""
        self._names.append(names)
        self._sums.append(sums)
        self._clusters.append(clusters)

    def spread(self) -> _Spread:
        """Return the spread that the strata added so far give."""
        if not self._sums:
            return _Spread()
        _, members = np.unique(np.concatenate(self._names), return_inverse=True)
        sums = np.concatenate(self._sums)
        lengths = [len(stratum_sums) for stratum_sums in self._sums]
        multipliers = np.repeat(_t_multiplier(np.array(self._clusters)), lengths)
        totals, margins = np.bincount(members, sums), np.bincount(members, sums * multipliers)
        return _Spread(float(totals @ totals), float(margins @ margins))
