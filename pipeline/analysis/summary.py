"""The `summary` table: the models of each variant and method, on the prompts that they share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline.analysis.cells import CellResult, marks_of
from pipeline.analysis.pooling import Stratum, mean_over, scope_of
from pipeline.analysis.statistics.comparison import Comparison
from storage.schema import Question

_MEASURES = ("distance", "hit_rate", "self_agreement", "kl", "kl_excess")

_Cells = Mapping[str, Mapping[str, CellResult]]  # by model and scenario


def summary_rows(results: Sequence[CellResult]) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[str, str], dict[str, dict[str, CellResult]]] = defaultdict(dict)
    for result in results:
        if isinstance(result.score, Comparison):
            model, scenario, variant = result.key
            groups[result.method, variant].setdefault(model, {})[scenario] = result
    for (method, variant), cells in sorted(groups.items(), key=lambda group: group[0][0]):
        for row in _ranked(cells, "kl" if method == "likelihood" else "distance"):
            own = cells[row["model"]].values()
            # Those that are left out pass on no flag.
            flags = marks_of([cell for cell in own if cell.measures])["flags"]
            yield row | {"variant": variant, "method": method} | marks_of(own) | {"flags": flags}


def _ranked(cells: _Cells, by: str) -> list[dict[str, Any]]:
    """Closest first."""
    usable = {m: sum(by in cell.measures for cell in own.values()) for m, own in cells.items()}
    ranked = _comparable(cells, by)
    rows: dict[str, dict[str, Any]] = {
        model: {"model": model, "cells": 0, "kl_cells": 0, "left_out": len(own) - usable[model]}
        for model, own in cells.items()
    }
    for measure in _MEASURES:
        for model, strata in _on_shared_prompts(ranked, measure).items():
            mean, row = mean_over(strata, scope_of(strata)), rows[model]
            row[measure] = mean.estimate.value
            if measure == by:
                _, row[f"{measure}_low"], row[f"{measure}_high"] = mean.estimate
                row |= {"cells": len(strata), "prompts": sum(map(len, strata)), "scope": mean.scope}
            if measure == "kl":
                row["kl_cells"] = len(strata)
    return sorted(rows.values(), key=lambda row: (row.get(by, float("inf")), row["model"]))


def _comparable(cells: _Cells, by: str) -> _Cells:
    """The models with most usable prompts, for as long as they still share over half of the best's."""
    usable = {
        model: {
            (name, question) for name, cell in own.items() for question in cell.measures.get(by, {})
        }
        for model, own in cells.items()
    }
    sizes = Counter(name for name, _ in set().union(*usable.values()))

    def coverage(prompts: set[tuple[str, Question]]) -> float:
        return round(sum(1 / sizes[name] for name, _ in prompts), 9)  # scenarios weigh alike

    in_order = sorted(usable, key=lambda model: (-coverage(usable[model]), model))
    shared, least, chosen = usable[in_order[0]], coverage(usable[in_order[0]]) / 2, {}
    for model in in_order:
        if coverage(shared & usable[model]) > least:
            shared, chosen[model] = shared & usable[model], cells[model]
    return chosen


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
