"""The mean of a measure over prompts, with a 95% interval that treats the prompts as a sample.

A study's scenarios and models are fixed, so each cell (one model, scenario and variant) is a
stratum, and all strata weigh the same. Wordings and items are sampled, and they are crossed: two
prompts that share either may stray from the mean together. The variance is therefore clustered on
both. docs/pooling.md describes the interval.

A wording is one way to phrase a scenario, and an item is one row of its table of subjects. Each
pair of an item and a wording is one prompt here.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr, stdtridf, stdtrit

from pipeline.analysis.statistics.comparison import PromptVariation
from pipeline.analysis.statistics.intervals import Z_95, ConfidenceInterval, ValueWithError

# The scope of a mean says what its interval generalises to. These words appear in the tables.
LIKE_THESE = "prompts like these"  # it allows for other wordings and items, and for sampling
ONLY_THESE = "these prompts"  # it allows for sampling alone
FEWEST_TO_GENERALISE = 4  # prompts, in every stratum

_LARGEST_LOG_MARGIN = 2.0  # caps the stretching of a skewed margin, at about 3.2 times
_NEGLIGIBLE_ERROR = 1e-12  # a smaller standard error is only floating-point rounding
# More samples are worth drawing while sampling gives more than this share of the standard error.
_SAMPLES_MATTER_ABOVE = 0.5

Floats = NDArray[np.float64]
ItemAndWording = tuple[str | None, int]  # the item is None in a scenario that has no items


@dataclass(frozen=True)
class Stratum:
    """A value and its standard error for each of one cell's prompts."""

    prompts: Sequence[ItemAndWording]
    values: Floats
    errors: Floats

    @classmethod
    def of(cls, by_prompt: Mapping[Any, ValueWithError]) -> "Stratum":
        """Make a stratum from a mapping whose keys are (item, wording) tuples."""
        values, errors = np.array(list(by_prompt.values()), float).reshape(-1, 2).T
        return cls(list(by_prompt), values, errors)

    def __len__(self) -> int:
        return len(self.prompts)


class ClusteredMean(NamedTuple):
    """A mean over prompts, with its uncertainty."""

    estimate: ConfidenceInterval
    error: float  # the standard error, from all sources
    sampling_error: float  # the standard error if the prompts were fixed
    p_value: float | None  # for a true mean of 0; None where there is no error at all
    scope: str  # LIKE_THESE or ONLY_THESE
    varies_by: str = "wordings"  # or "items", whichever adds more to the error


class _Spread(NamedTuple):
    """How much a mean would change with another draw of prompts."""

    variance: float
    squared_margin: float  # of a 95% interval, with each stratum's own degrees of freedom


def widest_scope(strata: Sequence[Stratum]) -> str:
    """Return LIKE_THESE if every stratum has enough prompts to generalise from."""
    fewest_prompts = min(len(stratum) for stratum in strata)
    return LIKE_THESE if fewest_prompts >= FEWEST_TO_GENERALISE else ONLY_THESE


def clustered_mean(
    strata: Sequence[Stratum], scope: str = LIKE_THESE, is_share: bool = False
) -> ClusteredMean:
    """Return the mean of the strata's means. No stratum may be empty.

    `scope` is LIKE_THESE or ONLY_THESE. The interval is never narrower than sampling error alone
    would make it. With `is_share`, the values are taken to lie between 0 and 1, and the interval
    stays within those bounds.
    """
    value = float(np.mean([stratum.values.mean() for stratum in strata]))
    if not math.isfinite(value):  # a KL divergence from exact probabilities can be infinite
        return ClusteredMean(ConfidenceInterval.exactly(value), 0.0, 0.0, None, scope)

    sampling_variance = sum((stratum.errors**2).mean() / len(stratum) for stratum in strata)
    sampling_error = math.sqrt(sampling_variance) / len(strata)
    error = sampling_error
    margin_down = margin_up = Z_95 * sampling_error
    p_value = 2 * float(ndtr(-abs(value) / sampling_error)) if sampling_error else None
    varies_by = "wordings"

    if scope == LIKE_THESE:
        spread, varies_by = _spread_between_prompts(strata)
        prompt_error = math.sqrt(spread.variance)
        margin = math.sqrt(spread.squared_margin)
        if is_share:
            error = max(sampling_error, prompt_error)
            margin_down, margin_up = _share_margins(
                value, prompt_error, sampling_error, _t_multiplier(strata, spread)
            )
        elif prompt_error > _NEGLIGIBLE_ERROR:
            error = max(sampling_error, prompt_error)
            # The t-test takes the degrees of freedom that would give this margin. Student's
            # multiplier is always above Z_95, so the ratio is kept just above that.
            freedom = stdtridf(0.975, max(margin / prompt_error, Z_95 + 1e-3))
            p_value = max(p_value or 0.0, 2 * float(stdtr(freedom, -abs(value) / prompt_error)))
            # The skew is 1 / value if all values have one sign, and nearer 0 the more they cancel.
            mean_size = float(np.mean([np.abs(stratum.values).mean() for stratum in strata]))
            margin_down, margin_up = _skewed_margins(
                margin, skew=value / mean_size**2, smallest=Z_95 * sampling_error
            )

    low, high = value - margin_down, value + margin_up
    if is_share:
        low, high = max(0.0, low), min(1.0, high)
    estimate = ConfidenceInterval(value, low, high)
    return ClusteredMean(estimate, error, sampling_error, p_value, scope, varies_by)


def prompt_variation(strata: Sequence[Stratum], mean: ClusteredMean) -> PromptVariation | None:
    """Say whether wordings or items make up most of a mean's error, and how many there are.

    Return None if there is only one prompt, or if more samples would still narrow the interval.
    """
    prompts = {prompt for stratum in strata for prompt in stratum.prompts}
    if len(prompts) < 2 or mean.sampling_error > _SAMPLES_MATTER_ABOVE * mean.error:
        return None
    if mean.varies_by == "wordings":
        count = len({wording for _, wording in prompts})
    else:
        count = len({item for item, _ in prompts})
    return PromptVariation(mean.varies_by, count, mean.error)


def _t_multiplier(strata: Sequence[Stratum], spread: _Spread) -> float:
    """Return Student's 95% multiplier for the spread between prompts, also where there is none."""
    if spread.variance > _NEGLIGIBLE_ERROR**2:
        return math.sqrt(spread.squared_margin / spread.variance)
    fewest_prompts = min(len(stratum) for stratum in strata)
    return float(stdtrit(fewest_prompts - 1, 0.975)) if fewest_prompts > 1 else Z_95


def _share_margins(
    value: float, prompt_error: float, sampling_error: float, t_multiplier: float
) -> tuple[float, float]:
    """Return the margins down and up of a mean of shares, given its two standard errors.

    Prompts that happen to agree are no surer than their samples. The skew is judged by the distance
    from 0 or 1. With few prompts that distance is padded, since otherwise one or two replies would
    inflate the margin.
    """
    padding = (t_multiplier - Z_95) * sampling_error
    distance_from_bound = min(value, 1 - value) + padding + 1e-12
    skew = -1 / distance_from_bound if value > 0.5 else 1 / distance_from_bound
    return _skewed_margins(
        t_multiplier * prompt_error, skew, smallest=t_multiplier * sampling_error
    )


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


def _spread_between_prompts(strata: Sequence[Stratum]) -> tuple[_Spread, str]:
    """Return the spread of the mean, and whether "wordings" or "items" add more to it.

    This is two-way clustering (Cameron, Gelbach and Miller): the spread by wording plus the spread
    by item, less the part that both count. Wording n is the same cluster in every stratum.
    """
    by_wording, by_item, overlap = _ClusterSums(), _ClusterSums(), _ClusterSums()
    for stratum in strata:
        residuals = (stratum.values - stratum.values.mean()) / (len(stratum) * len(strata))
        wordings = by_wording.add([wording for _, wording in stratum.prompts], residuals)
        items = by_item.add([item for item, _ in stratum.prompts], residuals)
        if wordings.clusters > 1 and items.clusters > 1:
            interaction = residuals - wordings.mean_residuals - items.mean_residuals
            overlap.add_interaction(stratum.prompts, interaction, wordings.clusters, items.clusters)

    wording_spread, item_spread = by_wording.spread(), by_item.spread()
    # The subtraction can undershoot, so the result is at least each one-way spread.
    combined = [
        max(wording + item - both, wording, item)
        for wording, item, both in zip(wording_spread, item_spread, overlap.spread(), strict=True)
    ]
    is_mostly_wordings = wording_spread.squared_margin >= item_spread.squared_margin
    return _Spread(*combined), "wordings" if is_mostly_wordings else "items"


class _StratumClusters(NamedTuple):
    """How one stratum's prompts fall into clusters."""

    clusters: int  # how many there are
    mean_residuals: Floats  # for each prompt, the mean residual of its cluster


class _ClusterSums:
    """Adds up each cluster's residuals over the strata. Their squares give the spread."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, float] = defaultdict(float)
        # The same sums, with each stratum's part multiplied by its own Student's t.
        self._margins: dict[Hashable, float] = defaultdict(float)

    def add(self, clusters: Sequence[Hashable], residuals: Floats) -> _StratumClusters:
        """Add one stratum, given each prompt's cluster and residual."""
        numbers: dict[Hashable, int] = {}
        # This numbers the clusters as they first appear, and fills `numbers` as it goes.
        members = np.array([numbers.setdefault(cluster, len(numbers)) for cluster in clusters])
        sums = np.bincount(members, residuals).astype(np.float64)
        count = len(numbers)
        if count > 1:
            bessel_correction = math.sqrt(count / (count - 1))
            self._accumulate(list(numbers), sums * bessel_correction, freedom=count - 1)
        return _StratumClusters(count, (sums / np.bincount(members))[members])

    def add_interaction(
        self, prompts: Sequence[Hashable], residuals: Floats, wordings: int, items: int
    ) -> None:
        """Add the residuals that neither wording nor item explains. Each prompt is a cluster."""
        bessel_correction = math.sqrt(wordings * items / ((wordings - 1) * (items - 1)))
        self._accumulate(prompts, residuals * bessel_correction, freedom=max(wordings, items) - 1)

    def spread(self) -> _Spread:
        """Return the spread that the strata added so far give."""
        return _Spread(
            variance=sum(total * total for total in self._sums.values()),
            squared_margin=sum(total * total for total in self._margins.values()),
        )

    def _accumulate(self, clusters: Sequence[Hashable], sums: Floats, freedom: int) -> None:
        t_multiplier = float(stdtrit(freedom, 0.975))
        for cluster, total in zip(clusters, sums.tolist(), strict=True):
            self._sums[cluster] += total
            self._margins[cluster] += total * t_multiplier
