"""Computes effects: the mean difference between two models, two scenarios or two variants.

A cell is one model, scenario and variant. An effect averages the per-prompt differences of every
pair of cells that differ only in the two names, and each pair weighs the same. A cell that is "left
out" is too unreliable to be in any mean. docs/appendix/formulas.md defines an effect.

A contrast names the two things that are compared. A stratum holds one pair's differences, by prompt.
An unlabelled attempt is a reply or a failed call whose answer is not known.

A "prompt" here is a prompt group: the prompts of one item and wording, which get one score. A
method is a source of data, such as sampled replies or token probabilities. A measure is the number
that is compared, such as the hit rate.

Every effect has two intervals. The fixed one holds the prompts fixed, and allows for sampling error
alone. The main one also allows for other wordings and items, where a cell has enough of them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pipeline.analysis.conditions import describe_conditions
from pipeline.analysis.contrasts import CellPair, PairedContrast
from pipeline.analysis.estimates import EstimateTable, PromptDifferences, Weights
from pipeline.analysis.measures import OVERLAP, Measure
from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.statistics.clustered_mean import (
    ONLY_THESE,
    ClusteredMean,
    can_generalise,
    clustered_mean,
)
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.power import significance_level
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.analysis.trust import LOW_OPTION_MASS, UNDERSAMPLED, plain_words
from pipeline.analysis.unlabelled_margins import unlabelled_margins
from pipeline.analysis.verdict import SIGNIFICANCE, benjamini_hochberg

ALL_MODELS = "all"  # in the `model` column, for the effect over every model
FIX_UNLABELLED = "get fewer unusable replies; the `invalid` table says why each was unusable"
FIX_UNJUDGED = "sweep again, since many replies have no judgement; if that remains, the `judgements` table says why"


class Term(NamedTuple):
    """The cells of one stratum, the first less the others, and the prompts that they share."""

    cells: Sequence[CellResult]
    wordings: int
    items: float

    @classmethod
    def of(cls, cells: Sequence[CellResult], stratum: Stratum) -> "Term":
        """Return the term of a stratum that was observed."""
        wordings = len(set(stratum.wordings.tolist()))
        return cls(cells, wordings, len(stratum) / wordings)


COMPARE_BY_PROMPT = "compare each prompt's own overlap, in the `by_prompt` table"
# A difference in the overlap is sure only if this share of it remains at equal prompt weights.
_LEAST_SHARE_AT_EQUAL_WEIGHTS = 1 / 3


@dataclass(kw_only=True)
class Effect:
    """A mean paired difference in one measure, by one method, and what it rests on."""

    measure: Measure
    method: str
    scenario: str | None = None  # set if it is of one scenario, and is never pooled with another's
    has_reference: bool = False  # its cells compare the Actor with a reference, and not a copy
    # What would settle it, should its interval give no verdict. None means that more data would.
    suggestion: str | None = None
    min_effect: float = 0.0  # the smallest difference that matters
    difference: ConfidenceInterval | None = None  # None if no pair of cells has a usable prompt
    first_mean: float | None = None  # the first side's own value, on the same prompts
    # For the overlap: what the difference would be if each prompt weighed the same on both sides.
    at_equal_weights: float | None = None
    # The same effect with its prompts held fixed: it has another interval, p-value and scope.
    fixed: "Effect | None" = None
    # How much further down and up unlabelled attempts could move the difference.
    unlabelled_margins: tuple[float, float] = (0.0, 0.0)
    p_value: float | None = None
    p_adjusted: float | None = None  # by Benjamini-Hochberg
    level: float = SIGNIFICANCE  # the p-value that it must reach, given the other effects'
    scope: str | None = None  # whether the interval generalises to other prompts
    condition: str = ""  # such as "at temperature 1 with thinking off"
    cells: int | None = None  # pairs of cells in the mean
    prompts: int | None = None  # prompts in the mean, summed over those pairs
    effective_prompts: float | None = None  # as many of equal weight would be as informative
    wordings: int = 0  # how many different ones those prompts have
    items: int = 0
    left_out: int | None = None  # pairs of cells that are not in the mean
    prompts_left_out: int | None = None  # shared prompts that are not in the mean
    models: list[str] = field(default_factory=list)
    scenarios: list[str] = field(default_factory=list)
    # Those of the scenarios in which a cell has too few prompts to generalise from.
    fixed_scenarios: list[str] = field(default_factory=list)
    flags: str | None = None  # the warnings about its cells' scores
    source: str | None = None  # where imported replies came from
    # What `planning.advice` needs: the mean behind `difference`, and the cells of each stratum.
    mean: ClusteredMean | None = None
    terms: list[Term] = field(default_factory=list)

    @property
    def size(self) -> ConfidenceInterval | None:
        """The difference, unless it is missing or NaN, as when both sides' scores are infinite."""
        if self.difference is None or math.isnan(self.difference.value):
            return None
        return self.difference

    @property
    def is_mostly_reweighting(self) -> bool:
        """Whether the difference comes from which prompts weigh most, and not from their own scores.

        A variant that narrows the answers to some prompts makes those weigh more in its overlap.
        """
        if self.at_equal_weights is None or not self.size or not self.size.value:
            return False
        return self.at_equal_weights / self.size.value < _LEAST_SHARE_AT_EQUAL_WEIGHTS

    def columns(self) -> dict[str, Any]:
        """Return its columns of the `effects` and `findings` tables."""
        value, low, high = self.difference or (None, None, None)
        fixed_difference = None if self.fixed is None else self.fixed.difference
        _, low_fixed, high_fixed = fixed_difference or (None, None, None)
        return {
            "method": self.method,
            "measure": self.measure.effect_name,
            "scenario": self.scenario,
            "difference": value,
            "low": low,
            "high": high,
            "low_fixed": low_fixed,
            "high_fixed": high_fixed,
            "p_value": self.p_value,
            "p_adjusted": self.p_adjusted,
            "scope": self.scope,
            "cells": self.cells,
            "prompts": self.prompts,
            "effective_prompts": self.effective_prompts,
            "left_out": self.left_out,
            "prompts_left_out": self.prompts_left_out,
            "flags": self.flags,
            "source": self.source,
        }


class EffectKey(NamedTuple):
    """Tells apart the effects of one contrast."""

    model: str  # or ALL_MODELS
    method: str
    measure: str  # its name in the table, which has the unit if the study uses several
    scenario: str | None = None  # None for a mean over all the scenarios that have the measure


class ContrastEffects(NamedTuple):
    """One contrast, and all of its effects."""

    paired: PairedContrast
    effects: dict[EffectKey, Effect]

    def by_model(self, measure: Measure, scenario: str | None, method: str) -> dict[str, Effect]:
        """Return its effects on one measure by one method, for each model and for ALL_MODELS."""
        wanted = (measure.name, measure.unit, scenario, method)
        return {
            key.model: effect
            for key, effect in self.effects.items()
            if (effect.measure.name, effect.measure.unit, key.scenario, key.method) == wanted
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield its rows of the `effects` table."""
        for key, effect in self.effects.items():
            yield self.paired.columns | effect.columns() | key._asdict()


def compute_effects(
    estimates: EstimateTable, contrasts: Sequence[PairedContrast], min_effects: Mapping[str, float]
) -> list[ContrastEffects]:
    """Return each contrast's effects: by method and measure, for all models and then for each.

    Their p-values are adjusted for multiple comparisons, across all the contrasts. `min_effects` is
    the study's `min_effect`: the smallest difference that matters, by measure.
    """
    names_with_many_units = _measures_with_many_units(estimates.results)
    contrast_numbers, weights = [], []
    for number, paired in enumerate(contrasts):
        for pair in paired.pairs:
            for measure in pair.common_measures:
                if measure.effect_name:  # the others are not in the `effects` table
                    contrast_numbers.append(number)
                    weights.append(Weights.difference(measure, *pair))

    # Each contrast's differences are averaged as they arrive, so that few are in memory at once.
    all_effects = [ContrastEffects(paired, {}) for paired in contrasts]
    numbered = zip(contrast_numbers, estimates.contrast(weights), strict=True)
    for number, entries in groupby(numbered, key=lambda entry: entry[0]):
        paired, effects = all_effects[number]
        pairs = [differences for _, differences in entries]
        for key, group in _group_pairs(paired, pairs, names_with_many_units).items():
            effects[key] = mean_effect(group, key.method, min_effects, key.scenario)
    _adjust_p_values(all_effects)
    return all_effects


def mean_effect(
    contrasts: Sequence[PromptDifferences],
    method: str,
    min_effects: Mapping[str, float],
    scenario: str | None = None,
) -> Effect:
    """Return the mean of some differences in one measure, which the named method scored.

    Each entry of `contrasts` is one stratum, with the cells that it compares. There must be at
    least one entry. Those that have no usable prompt are left out.
    """
    measure = contrasts[0].measure
    usable = [contrast for contrast in contrasts if contrast.differences]
    strata = [contrast.differences for contrast in usable]
    cells = [cell for contrast in usable or contrasts for cell in contrast.cells]
    prompts = sum(len(stratum) for stratum in strata)
    origin = source_and_flags(cells, measure)
    effect = Effect(
        measure=measure,
        method=method,
        scenario=scenario,
        has_reference=cells[0].cell_measures.has_reference,
        suggestion=None if strata else suggest_for_missing_scores(cells, measure),
        min_effect=min_effects.get(measure.effect_name or "", measure.default_min_effect),
        cells=len(strata),
        prompts=prompts,
        left_out=len(contrasts) - len(usable),
        flags=origin["flags"],
        source=origin["source"],
    )
    if not strata:
        return effect

    mean = clustered_mean(strata, measure.counts_replies)
    # A difference of two shares lies between -1 and 1.
    limit = 1.0 if measure.is_share else math.inf
    effect.difference = mean.estimate.clipped(-limit, limit)
    effect.first_mean = sum(contrast.first_mean or 0.0 for contrast in usable) / len(usable)
    if measure.is_ratio:
        effect.at_equal_weights = fmean(contrast.at_equal_weights or 0.0 for contrast in usable)
    effect.mean = mean
    effect.terms = [Term.of(contrast.cells, contrast.differences) for contrast in usable]
    effect.p_value = mean.p_value
    effect.scope = mean.scope
    effect.condition = describe_conditions(cell.condition for cell in cells)
    _record_coverage(effect, usable)

    margins = [_unlabelled_margins(contrast) for contrast in usable]
    effect.unlabelled_margins = _mean_margins(margins)
    if max(effect.unlabelled_margins) > mean.estimate.half_width:
        effect.suggestion = FIX_UNLABELLED if measure.judge is None else FIX_UNJUDGED
    elif effect.is_mostly_reweighting and not mean.fixed.low <= 0 <= mean.fixed.high:
        effect.suggestion = COMPARE_BY_PROMPT
    effect.fixed = replace(
        effect, difference=mean.fixed.clipped(-limit, limit), p_value=mean.p_fixed, scope=ONLY_THESE
    )
    return effect


def suggest_for_missing_scores(cells: Sequence[CellResult], measure: Measure) -> str:
    """Say what to do about cells that give no usable difference in a measure."""
    reasons = Counter(filter(None, (cell.left_out(measure) for cell in cells)))
    if reasons and measure.judge is not None:
        return FIX_UNJUDGED
    if reasons:
        commonest_reason, _ = reasons.most_common(1)[0]
        if commonest_reason == LOW_OPTION_MASS:
            return f"write an `answer_prefix` that leads to an option, since {LOW_OPTION_MASS}"
        where = "the `invalid` table" if measure.statistic else "each score's verdict"
        return f"fix what leaves its scores out ({plain_words(commonest_reason)}); see {where}"
    for cell in cells:
        if cell.evidence.missing_role_reason:
            return cell.evidence.missing_role_reason
    for cell in cells:
        if not cell.score.has_score():
            return f"run the sweep again, as {cell.key} has no score yet"
    for cell in cells:
        if measure is OVERLAP and cell.evidence.no_overlap_reason:
            return cell.evidence.no_overlap_reason
    if measure.statistic == "entropy" or any(UNDERSAMPLED in cell.flags for cell in cells):
        return "draw many more samples, as there are too few for so many answers"
    return "its two sides have no usable prompt in common; `by_prompt` says what leaves each out"


def _measures_with_many_units(results: Sequence[CellResult]) -> set[str]:
    """Return the names of the measures whose unit is not the same in every cell."""
    units: dict[str, set[str | None]] = defaultdict(set)
    for result in results:
        for measure in result.measures:
            units[measure.name].add(measure.unit)
    return {name for name, measure_units in units.items() if len(measure_units) > 1}


def _group_pairs(
    paired: PairedContrast, pairs: list[PromptDifferences], names_with_many_units: set[str]
) -> dict[EffectKey, list[PromptDifferences]]:
    """Sort a contrast's pairs into the effects that they belong to, with those of all models first."""
    over_all_models: dict[EffectKey, list[PromptDifferences]] = defaultdict(list)
    by_model: dict[EffectKey, list[PromptDifferences]] = defaultdict(list)
    deciding = {(pair.method.name, _deciding_name(pair)) for pair in paired.pairs}
    for differences in pairs:
        if not differences.shared_prompts:
            continue
        pair, measure = CellPair(*differences.cells), differences.measure
        name = measure.effect_name or measure.name
        if measure.name in names_with_many_units:
            name += f" ({measure.unit})"
        scenario = pair.scenario_of_effect(measure)
        # An effect that decides a finding must not take in a scenario that rests on another measure.
        if (pair.method.name, measure.name) in deciding and measure.name != _deciding_name(pair):
            scenario = pair.first.key.scenario
        key = EffectKey(ALL_MODELS, pair.method.name, name, scenario)
        over_all_models[key].append(differences)
        model = pair.first.key.model
        # A model that is named "all" gets no effect of its own, as the two keys would collide.
        if paired.contrast.kind != "model" and model != ALL_MODELS:
            by_model[key._replace(model=model)].append(differences)
    return over_all_models | by_model


def _deciding_name(pair: CellPair) -> str | None:
    measure = pair.first.deciding_measure
    return None if measure is None else measure.name


def _record_coverage(effect: Effect, contrasts: Sequence[PromptDifferences]) -> None:
    """Write into an effect which models, scenarios and prompts these differences cover."""
    strata = [contrast.differences for contrast in contrasts]
    keys = [cell.key for contrast in contrasts for cell in contrast.cells]
    effect.models = list(dict.fromkeys(key.model for key in keys))
    effect.scenarios = list(dict.fromkeys(key.scenario for key in keys))
    too_few = [contrast for contrast in contrasts if not can_generalise(contrast.differences)]
    effect.fixed_scenarios = list(
        dict.fromkeys(cell.key.scenario for contrast in too_few for cell in contrast.cells)
    )
    effect.wordings = len(np.unique(np.concatenate([stratum.wordings for stratum in strata])))
    effect.items = len(np.unique(np.concatenate([stratum.items for stratum in strata])))
    effect.effective_prompts = sum(stratum.effective_prompts for stratum in strata)
    effect.prompts_left_out = sum(
        contrast.shared_prompts - len(contrast.differences) for contrast in contrasts
    )


def _unlabelled_margins(contrast: PromptDifferences) -> tuple[float, float]:
    """Return how far down and up unlabelled attempts could move the first cell less the others."""
    measure, cells = contrast.measure, contrast.cells
    first, *others = (unlabelled_margins(cell, measure, cells) for cell in cells)
    first_down, first_up = first
    others_down, others_up = _mean_margins(others)
    return first_down + others_up, first_up + others_down


def _mean_margins(margins: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the mean of the margins down, and the mean of the margins up."""
    return fmean([down for down, _ in margins]), fmean([up for _, up in margins])


def _adjust_p_values(all_effects: Sequence[ContrastEffects]) -> None:
    """Set each effect's `p_adjusted` and `level`, among the effects of the same method and measure.

    Effects over all models are adjusted separately from those of single models, and so are the
    effects with their prompts held fixed.
    """
    families: dict[tuple[str, str, bool, bool], list[tuple[Effect, float]]] = defaultdict(list)
    for _, effects in all_effects:
        for key, main in effects.items():
            for effect in (main, main.fixed):
                if effect is not None and effect.p_value is not None:
                    family = (key.method, key.measure, key.model == ALL_MODELS, effect is main)
                    families[family].append((effect, effect.p_value))
    for members in families.values():
        adjusted = benjamini_hochberg([p_value for _, p_value in members])
        discoveries = sum(p_adjusted <= SIGNIFICANCE for p_adjusted in adjusted)
        for (effect, _), p_adjusted in zip(members, adjusted, strict=True):
            effect.p_adjusted = p_adjusted
            others = discoveries - (p_adjusted <= SIGNIFICANCE)
            effect.level = significance_level(SIGNIFICANCE, len(members), others)
