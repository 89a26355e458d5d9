"""The power of a finding: the chance that it detects an effect, at some size of study.

An effect is a mean over strata, each of which is one pair of cells' differences by prompt. With W
wordings of n draws, one stratum's mean has the variance

    (wording variance + first_order / n + second_order / (n (n - 1))) / W

and items add a part that no number of wordings removes. The formulas here follow the interval of
`clustered_mean`. docs/appendix/formulas.md describes the model.

A cell is one model, scenario and variant. A prompt is one wording of the scenario, with one item if
it has a table of them. A draw is a sample of each role, or one completion that is scored by its
likelihood. Wordings and draws may be arrays that broadcast, so that many sizes are computed at once.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, stdtrit

from pipeline.analysis.statistics.clustered_mean import FEWEST_TO_GENERALISE, ClusteredMean
from pipeline.analysis.statistics.divergence import Counts, Floats
from pipeline.analysis.statistics.intervals import LOWER_TAIL, UNSEEN_REPLIES, Z_95
from pipeline.analysis.statistics.stratum import Stratum

WANTED_POWER = 0.8

# A default counts for as much as this many draws of a cell, and this many wordings or items.
_DRAWS_IN_A_DEFAULT = 8
_CLUSTERS_IN_A_DEFAULT = 2
# Strata of one scenario have the same texts, so a wording moves them partly together.
_CORRELATION_WITHIN_A_SCENARIO = 0.5
_MULTIPLES_OF_A_DEFAULT = np.geomspace(0.003, 300, 121)  # the variances that a fit chooses among
_FREEDOMS = np.geomspace(1, 100_000, 120)  # at which Student's distribution is tabulated
# The middles of equally likely slices of the normal distribution, over which power is averaged.
_NORMAL_NODES = ndtri((np.arange(12) + 0.5) / 12)
_LEAST_VARIANCE = 1e-24  # keeps ratios finite where exact scores have no error


class Size(NamedTuple):
    """How many wordings a cell has, and how many draws for each prompt."""

    wordings: int = 0
    draws: int = 0


class SamplingNoise(NamedTuple):
    """The sampling error of one prompt's value, in parts that do not depend on its draws."""

    first_order: float = 0.0  # divided by n, this is the variance that falls as 1 / n
    second_order: float = 0.0  # it is divided by n (n - 1)
    squared_step: float = 0.0  # divided by n^2, it is the squared effect of one unseen reply
    evenness: float = 1.0  # the effective number of prompts, as a share of their number

    @classmethod
    def of(cls, stratum: Stratum, draws: Floats) -> "SamplingNoise":
        """Measure one cell's noise, given the number of draws behind each of its prompts."""
        return cls(
            first_order=max(0.0, float(np.mean(stratum.first_order * draws))),
            second_order=float(np.mean(stratum.second_order * _pairs_of(draws))),
            squared_step=float(np.mean((stratum.steps * draws) ** 2)),
            evenness=stratum.effective_prompts / len(stratum),
        )

    def shrunk_towards(self, default: "SamplingNoise", draws: Floats) -> "SamplingNoise":
        """Return its weighted mean with a default, given the draws of each prompt that it rests on."""
        evidence = np.full(len(self), informative_draws(draws))
        # With few draws a prompt, the first-order part is a small difference of two large terms.
        first_order = (self.first_order + default.first_order) / 2
        if first_order:
            second_order = self.second_order / max(1.0, float(draws.mean()) - 1)
            evidence[0] *= (first_order / (first_order + second_order)) ** 2
        weights = evidence / (evidence + _DRAWS_IN_A_DEFAULT)
        # The parts differ a hundredfold between cells, so their square roots are averaged.
        roots = weights * np.sqrt(self) + (1 - weights) * np.sqrt(default)
        return SamplingNoise(*(roots**2).tolist())


def informative_draws(draws: Floats) -> float:
    """Return how many of some prompts' draws show their noise: all but the first of each."""
    return float(np.maximum(draws - 1, 0).sum())


def measured_share(draws: Floats) -> float:
    """Return the weight that the noise shown by some prompts' draws has beside a default."""
    evidence = informative_draws(draws)
    return evidence / (evidence + _DRAWS_IN_A_DEFAULT)


class PromptSpread(NamedTuple):
    """The variance of one stratum's true difference, from one wording or item to the next."""

    wording: float
    item: float


class Block(NamedTuple):
    """The strata of a mean that have the same scenario, and so the same wordings and items."""

    strata: int
    items: float
    # Its cells' first three parts of `SamplingNoise`, each times the cell's squared weight in its
    # stratum. They are summed over the cells that have the same size in the store.
    noise: Mapping[Size, Sequence[float]]
    evenness: float = 1.0
    spread_factor: float = 1.0  # on `PromptSpread`, unless a stratum is one cell less another


class EffectModel(NamedTuple):
    """All that the variance of an effect depends on, but for the size of the study."""

    blocks: Sequence[Block]
    spread: PromptSpread
    counts_replies: bool = False  # as for `clustered_mean`
    # The likelihood method's second-order part only widens the interval, for unseen completions.
    pads_by_second_order: bool = False


class Precision(NamedTuple):
    """How well an effect would be known. Each field has an entry for each size of study."""

    error: Floats  # the standard error
    multiplier: Floats  # of the error, for a 95% interval
    least_error: Floats  # the padded sampling error, under which no interval goes
    general_blocks: Counts  # how many blocks are expected to generalise to other prompts


class _Variances(NamedTuple):
    """What one block adds to the variance of the mean. The first three need enough prompts."""

    wording: Any  # from wordings alone
    item: Any  # from items alone
    interaction: Any  # from the pairing of a wording with an item
    sampling: Any
    padding: Any
    may_generalise: Any  # it has enough prompts, if they turn out to weigh evenly
    generalises: Any  # it is expected to


def precision_at(model: EffectModel, wordings: Sequence[Any], draws: Any) -> Precision:
    """Return an effect's precision, given each block's wordings and the draws for each prompt.

    A prompt that the store already has more draws of keeps them.
    """
    variance = squared_margin = sampling = padding = 0.0
    general_blocks = 0
    for block, count in zip(model.blocks, wordings, strict=True):
        parts = _block_variances(model, block, count, draws)
        variance = variance + parts.wording + parts.item + parts.interaction + parts.sampling
        squared_margin = squared_margin + _squared_margin(block, count, parts)
        sampling = sampling + parts.sampling
        general_blocks = general_blocks + parts.generalises
        padding = padding + parts.padding
    variance = np.maximum(variance, _LEAST_VARIANCE)
    return Precision(
        error=np.sqrt(variance),
        multiplier=np.maximum(np.sqrt(squared_margin / variance), Z_95),
        least_error=np.sqrt(sampling + padding),
        general_blocks=np.broadcast_to(general_blocks, np.shape(variance)),
    )


def verdict_chances(
    precision: Precision, effect: float, level: float, min_effect: float
) -> tuple[Floats, Floats]:
    """Return the chance that a finding detects an effect of this size, and that it says `no`.

    `level` is the p-value that it must reach. It says `no` if its interval is within `min_effect`.
    """
    multipliers_95 = _t_multipliers(2 * LOWER_TAIL)
    # Interpolation needs rising values, and a multiplier falls as the degrees of freedom rise.
    freedom = np.interp(-precision.multiplier, -multipliers_95, _FREEDOMS)
    at_level = np.interp(-precision.multiplier, -multipliers_95, _t_multipliers(level))

    # The standard error is itself estimated. Its square is chi-squared (Wilson and Hilferty).
    scale = 2 / (9 * freedom)
    cube_roots = 1 - scale + np.multiply.outer(_NORMAL_NODES, np.sqrt(scale))
    cube_roots = np.maximum(cube_roots, 0)
    estimated_errors = precision.error * cube_roots * np.sqrt(cube_roots)
    margins = np.maximum(precision.multiplier * estimated_errors, Z_95 * precision.least_error)
    sure_above = np.maximum(at_level * estimated_errors, -ndtri(level / 2) * precision.least_error)
    negligible_below = np.maximum(min_effect - margins, 0)

    def chance_above(threshold: Floats) -> Floats:
        chance: Floats = ndtr((effect - threshold) / precision.error).mean(axis=0)
        return chance

    detected = chance_above(np.maximum(sure_above, negligible_below))
    return detected, chance_above(-negligible_below) - chance_above(negligible_below)


def significance_level(alpha: float, tests: int, other_discoveries: int) -> float:
    """Return the p-value that Benjamini-Hochberg asks of a test, if so many others pass too."""
    return alpha * min(1.0, (other_discoveries + 1) / max(tests, 1))


def fit_spread(
    model: EffectModel,
    wordings: Sequence[int],
    mean: ClusteredMean,
    most_freedom: float | None = None,
) -> PromptSpread | None:
    """Return the spread between prompts that an observed mean shows, or None if it shows none.

    `model` describes the mean's strata as they are stored, and `wordings` has each block's number.
    The model's own spread is the default, towards which the result is shrunk: strongly if there are
    few prompts, or if sampling error hides their spread. `most_freedom` limits their weight.
    """
    blocks = list(zip(model.blocks, wordings, strict=True))
    parts = [_block_variances(model, block, count, draws=1) for block, count in blocks]
    varying = [entry for entry in zip(blocks, parts, strict=True) if entry[1].generalises]
    if not varying or not math.isfinite(mean.estimate.value):
        return None
    # The spread of these very prompts holds their own sampling error, and not the model's.
    modelled = sum(part.sampling + part.padding * (not model.counts_replies) for part in parts)
    sampling_factor = mean.sampling_error**2 / max(modelled, _LEAST_VARIANCE)

    most_freedom = most_freedom or math.inf
    item_multiple = wording_multiple = 1.0
    by_item = [(block, part) for (block, _), part in varying if block.items > 1]
    if by_item:
        item_multiple = _fit_multiple(
            observed=mean.item_variance,
            default=sum(part.item + part.interaction for _, part in by_item),
            known=sampling_factor * sum(part.sampling for _, part in by_item),
            freedom=min(
                most_freedom, max(block.items * block.evenness for block, _ in by_item) - 1
            ),
        )
    by_wording = [(count, part) for (_, count), part in varying if count > 1]
    if by_wording:
        wording_multiple = _fit_multiple(
            observed=mean.wording_variance,
            default=sum(part.wording for _, part in by_wording),
            known=sum(
                sampling_factor * part.sampling + item_multiple * part.interaction
                for _, part in by_wording
            ),
            freedom=min(most_freedom, max(count for count, _ in by_wording) - 1),
        )
    return PromptSpread(wording_multiple * model.spread.wording, item_multiple * model.spread.item)


@lru_cache(maxsize=4096)
def growth_to_reject(p_value: float, freedom: int, level: float) -> float:
    """Return how many times the samples a G test needs for WANTED_POWER, if the gap is as it seems.

    G is about chi-squared with these degrees of freedom. What it has beyond their number (its
    noncentrality) grows in proportion to the samples. With nothing beyond, the result is infinite.
    """
    noncentrality = float(chdtri(freedom, p_value)) - freedom
    if noncentrality <= 0:
        return math.inf
    # The root of a noncentral chi-squared is nearly normal, with a variance between 1/2 and 1.
    wanted = (math.sqrt(chdtri(freedom, level)) + float(ndtri(WANTED_POWER))) ** 2 - freedom + 1
    return wanted / noncentrality


def _pairs_of(draws: Any) -> Any:
    return draws * np.maximum(draws - 1, 1)


def _block_variances(model: EffectModel, block: Block, wordings: Any, draws: Any) -> _Variances:
    """Return what a block adds to the variance of the mean, at these numbers of wordings and draws."""
    all_strata = sum(other.strata for other in model.blocks)
    prompts = wordings * block.items
    # How evenly the prompts weigh, and so the finding's scope, is known only afterwards. A finding
    # that generalises has the lower power, so that is assumed wherever it is possible.
    may_generalise = np.asarray(prompts >= FEWEST_TO_GENERALISE)
    generalises = np.round(prompts * block.evenness) >= FEWEST_TO_GENERALISE

    first = second = steps = 0.0  # summed over the block's cells, for an average prompt
    for stored, (first_order, second_order, squared_step) in block.noise.items():
        stored_share = np.minimum(stored.wordings / wordings, 1)
        for share, count in (
            (stored_share, np.maximum(draws, stored.draws)),
            (1 - stored_share, draws),
        ):
            first = first + share * first_order / count
            second = second + share * second_order / _pairs_of(count)
            steps = steps + share * squared_step / count**2
    # A stratum's step is the larger of its two cells'. `clustered_mean` pads a share on every
    # prompt if it generalises, and anything else once.
    padding = UNSEEN_REPLIES * steps / 2 / (prompts * all_strata**2)
    is_padded_once = ~(may_generalise & model.counts_replies)
    padding = np.where(is_padded_once, padding / (prompts * all_strata), padding)
    sampling, second = first / (prompts * all_strata**2), second / (prompts * all_strata**2)
    if model.pads_by_second_order:
        padding = padding + second
    else:
        sampling = sampling + second

    correlated = 1 + (block.strata - 1) * _CORRELATION_WITHIN_A_SCENARIO
    weight = may_generalise * block.spread_factor * block.strata * correlated / all_strata**2
    wording = (wordings > 1) * weight * model.spread.wording / wordings
    item = interaction = 0.0
    if block.items > 1:  # wordings, items and their pairing each take half of a variance
        wording = wording / 2
        item = weight * model.spread.item / 2 / block.items
        interaction = item / wordings
    return _Variances(wording, item, interaction, sampling, padding, may_generalise, generalises)


def _squared_margin(block: Block, wordings: Any, parts: _Variances) -> Any:
    """Return a block's part of the squared 95% margin, with Student's t on each kind of cluster."""
    by_prompt = parts.interaction + parts.sampling
    # A block that does generalise has at least as many effective prompts as round to enough.
    evenness = np.maximum(block.evenness, (FEWEST_TO_GENERALISE - 0.5) / (wordings * block.items))
    if block.items > 1:
        wording_t, item_t = _squared_t(wordings), _squared_t(block.items * evenness)
        by_wording = (wordings > 1) * wording_t * (parts.wording + by_prompt)
        by_item = item_t * (parts.item + by_prompt)
        by_both = (wordings > 1) * np.minimum(wording_t, item_t) * by_prompt
        margin = np.maximum(by_wording + by_item - by_both, np.maximum(by_wording, by_item))
    else:
        margin = _squared_t(wordings * evenness) * (parts.wording + by_prompt)
    return np.where(parts.may_generalise, margin, Z_95**2 * parts.sampling)


def _squared_t(clusters: Any) -> Any:
    return np.interp(clusters - 1, _FREEDOMS, _t_multipliers(2 * LOWER_TAIL)) ** 2


@lru_cache(maxsize=64)
def _t_multipliers(level: float) -> Floats:
    """Return Student's two-sided critical values at this level, for each of _FREEDOMS."""
    multipliers: Floats = stdtrit(_FREEDOMS, 1 - level / 2)
    return multipliers


def _fit_multiple(observed: float, default: float, known: float, freedom: float) -> float:
    """Return the likeliest multiple of a default variance, given an estimate of it plus a known part.

    The estimate is chi-squared, and so is the prior, as if the default too had been observed.
    """
    multiples = _MULTIPLES_OF_A_DEFAULT
    totals = multiples * default + known
    misfit = freedom * (np.log(totals) + observed / totals)
    misfit += _CLUSTERS_IN_A_DEFAULT * (np.log(multiples) + 1 / multiples)
    return float(multiples[misfit.argmin()])
