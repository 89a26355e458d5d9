"""The `summary` table: the models of each variant and method, on the prompts that they share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline.analysis.cells import CellResult
from pipeline.analysis.comparison import Comparison
from pipeline.analysis.pooling import Stratum, mean_over, scope_of

_MEASURES = ("distance", "hit_rate", "self_agreement", "kl", "kl_excess")

_Cells = Mapping[str, Mapping[str, CellResult]]  # by model and scenario


def summary_rows(results: Sequence[CellResult]) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[str, str], dict[str, dict[str, CellResult]]] = defaultdict(dict)
    for result in results:
        if isinstance(result.score, Comparison):
            model, scenario, variant = result.key
            groups[result.method, variant].setdefault(model, {})[scenario] = result
    for (method, variant), cells in sorted(groups.items(), key=lambda group: group[0][0]):
        for row in _ranked(cells):
            yield row | {"variant": variant, "method": method}


def _ranked(cells: _Cells) -> list[dict[str, Any]]:
    """Closest first. A model with few usable cells is not ranked, so that it costs the rest none."""
    usable = {
        m: sum("distance" in cell.measures for cell in own.values()) for m, own in cells.items()
    }
    ranked = {m: own for m, own in cells.items() if 2 * usable[m] >= max(1, *usable.values())}
    rows: dict[str, dict[str, Any]] = {
        model: {"model": model, "cells": 0, "kl_cells": 0, "left_out": len(own) - usable[model]}
        for model, own in cells.items()
    }
    for measure in _MEASURES:
        for model, strata in _on_shared_prompts(ranked, measure).items():
            mean, row = mean_over(strata, scope_of(strata)), rows[model]
            row[measure] = mean.estimate.value
            if measure == "distance":
                _, row["distance_low"], row["distance_high"] = mean.estimate
                row |= {"cells": len(strata), "prompts": sum(map(len, strata)), "scope": mean.scope}
            elif measure == "kl":
                row["kl_cells"] = len(strata)
    return sorted(rows.values(), key=lambda row: (row.get("distance", float("inf")), row["model"]))


def _on_shared_prompts(cells: _Cells, measure: str) -> dict[str, list[Stratum]]:
    strata: dict[str, list[Stratum]] = defaultdict(list)
    for scenario in next(iter(cells.values()), {}):
        measured = {
            model: own[scenario].measures.get(measure, {}) if scenario in own else {}
            for model, own in cells.items()
        }
        first, *others = measured.values()
        if shared := [question for question in first if all(question in own for own in others)]:
            for model, own in measured.items():
                strata[model].append({question: own[question] for question in shared})
    return strata
