"""Makes the `summary` table, which ranks the models by how well they predict their copies.

There is one ranking for each variant and method. Models are ranked on the prompts that they all
answered, and each scenario weighs the same. A model is listed without a rank if including it
would leave no more than half of the prompts in common.

A cell is one model, scenario and variant. A prompt is usable if its estimate is not excluded, and a
stratum holds one measure's values on some of a cell's prompts.

A "prompt" here is a prompt group: the prompts of one item and wording, which get one score. A
method is a source of data, such as sampled replies or token probabilities. A cell that is "left
out" is too unreliable to count, and a flag is a warning about a score.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.analysis.estimates import EstimateTable
from pipeline.analysis.measures import (
    DISTANCE,
    HIT_RATE,
    KL,
    KL_EXCESS,
    OVERLAP,
    SELF_AGREEMENT,
    Measure,
)
from pipeline.analysis.results import CellResult, MethodProperties, source_and_flags
from pipeline.analysis.score_rows import interval_columns
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.statistics.clustered_mean import clustered_mean, mean_overlap
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.stratum import Stratum
from storage.prompts import PromptGroupKey

_MEASURES = (OVERLAP, DISTANCE, HIT_RATE, SELF_AGREEMENT, KL, KL_EXCESS)

_CellsByModel = Mapping[str, Mapping[str, CellResult]]  # by model, and then by scenario
_ScenarioPrompts = set[tuple[str, PromptGroupKey]]


def summary_rows(estimates: EstimateTable) -> Iterator[dict[str, Any]]:
    """Yield the table's rows: by method and variant, with the closest model first."""
    rankings: dict[tuple[str, str], dict[str, dict[str, CellResult]]] = defaultdict(dict)
    for result in estimates.results:
        if result.is_comparison and result.evidence.reference is None:
            model, scenario, variant = result.key
            rankings[result.method, variant].setdefault(model, {})[scenario] = result

    for method, variant in sorted(rankings, key=lambda method_and_variant: method_and_variant[0]):
        for row in _ranking_rows(estimates, rankings[method, variant], METHODS_BY_NAME[method]):
            yield row | {"variant": variant, "method": method}


def _ranking_rows(
    estimates: EstimateTable, cells: _CellsByModel, method: MethodProperties
) -> list[dict[str, Any]]:
    """Return a row for each model, from the closest to those with no rank."""
    ranked_by = _ranking_measure(estimates, cells, method)
    rows = {
        model: _unranked_row(estimates, list(by_scenario.values()), ranked_by)
        for model, by_scenario in cells.items()
    }
    rankable = _rankable_models(estimates, cells, ranked_by)
    for (model, measure), strata in _strata_on_shared_prompts(
        estimates, rankable, ranked_by
    ).items():
        mean = mean_overlap(strata) if measure == OVERLAP else clustered_mean(strata)
        row = rows[model]
        row[measure.name] = mean.estimate.value
        # A sampled KL gets no interval of this kind, since noise inflates it.
        if measure in (ranked_by, OVERLAP, DISTANCE) or (measure == KL and not method.from_samples):
            interval = _interval_of_only_prompt(cells[model], measure) or mean.estimate
            if measure == KL:
                interval = interval.clipped(min(0.0, interval.value), math.inf)
            row |= interval_columns(measure.name, interval)
        if measure == ranked_by:
            row["cells"] = len(strata)
            row["prompts"] = sum(len(stratum) for stratum in strata)
            row["scope"] = mean.scope
        if measure == KL:
            row["kl_cells"] = len(strata)

    def position(row: dict[str, Any]) -> tuple[float, str]:
        value = row.get(ranked_by.name)  # a model with no rank has none, and sorts last
        return math.inf if value is None else -ranked_by.sign * value, row["model"]

    return sorted(rows.values(), key=position)


def _interval_of_only_prompt(
    by_scenario: Mapping[str, CellResult], measure: Measure
) -> ConfidenceInterval | None:
    """Return the interval of a model's one prompt, which keeps its skew, or None if it has more."""
    cell, *others = by_scenario.values()
    if others or len(cell.prompts) > 1 or not isinstance(cell.score, Comparison):
        return None
    return cell.score.interval(measure.name)


def _ranking_measure(
    estimates: EstimateTable, cells: _CellsByModel, method: MethodProperties
) -> Measure:
    """Return the overlap for sampled models, as findings do, unless none of them has one.

    The distance is unbiased at any sample size too, but it needs each role's distribution.
    """
    results = [cell for by_scenario in cells.values() for cell in by_scenario.values()]
    if method.from_samples and any(estimates.usable_prompts(cell, OVERLAP) for cell in results):
        return OVERLAP
    return DISTANCE if method.has_distributions else KL


def _unranked_row(
    estimates: EstimateTable, cells: list[CellResult], ranked_by: Measure
) -> dict[str, Any]:
    """Return the row of the model whose cells these are, without any of its means."""
    unusable = [cell for cell in cells if not estimates.usable_prompts(cell, ranked_by)]
    # Cells that are left out pass on no flag.
    contributing = [cell for cell in cells if estimates.has_usable_estimate(cell)]
    return {
        "model": cells[0].key.model,
        "cells": 0,
        "kl_cells": 0,
        "left_out": len(unusable),
        "source": source_and_flags(cells)["source"],
        "flags": source_and_flags(contributing)["flags"],
    }


def _rankable_models(
    estimates: EstimateTable, cells: _CellsByModel, ranked_by: Measure
) -> _CellsByModel:
    """Return the cells of the models that can be ranked together.

    Models are taken in order of how many usable prompts they have. A model is admitted if the prompts
    that all admitted models then share are still over half of what the first model has.
    """
    usable: dict[str, _ScenarioPrompts] = {model: set() for model in cells}
    for model, by_scenario in cells.items():
        for scenario, cell in by_scenario.items():
            prompts = estimates.usable_prompts(cell, ranked_by)
            usable[model].update((scenario, prompt) for prompt in prompts)
    scenario_sizes = Counter(scenario for scenario, _ in set().union(*usable.values()))

    def coverage(prompts: _ScenarioPrompts) -> float:
        """Count prompts so that each whole scenario counts as 1. Rounding keeps equal sums equal."""
        return round(sum(1 / scenario_sizes[scenario] for scenario, _ in prompts), 9)

    fullest_first = sorted(usable, key=lambda model: (-coverage(usable[model]), model))
    shared = usable[fullest_first[0]]
    least_coverage = coverage(shared) / 2
    rankable = {}
    for model in fullest_first:
        if coverage(shared & usable[model]) > least_coverage:
            shared = shared & usable[model]
            rankable[model] = cells[model]
    return rankable


def _strata_on_shared_prompts(
    estimates: EstimateTable, cells: _CellsByModel, ranked_by: Measure
) -> dict[tuple[str, Measure], list[Stratum]]:
    """Return, by model and measure, a stratum for each scenario on the prompts that all share.

    A scenario counts only if every model has the measure that they are ranked by.
    """
    models = list(cells.values())
    if not models:
        return {}
    groups = []
    for scenario in models[0]:
        scenario_cells = [
            by_scenario[scenario] for by_scenario in models if scenario in by_scenario
        ]
        usable = [cell for cell in scenario_cells if estimates.usable_prompts(cell, ranked_by)]
        if len(usable) == len(models):
            groups += [(measure, scenario_cells) for measure in _MEASURES]

    strata: dict[tuple[str, Measure], list[Stratum]] = defaultdict(list)
    for (measure, _), by_model in zip(groups, estimates.on_shared_prompts(groups), strict=True):
        if all(by_model):
            for model, stratum in zip(cells, by_model, strict=True):
                strata[model, measure].append(stratum)
    return strata
