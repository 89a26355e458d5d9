"""The `findings` table: for each comparison a verdict, on one measure and method that are fixed
by what was run, and never by how it came out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.analysis import sentences
from pipeline.analysis.cells import CellResult, marks_of
from pipeline.analysis.effects import (
    ALL_MODELS,
    Pair,
    comparisons,
    effect_of,
    method_of,
    paired_cells,
)
from pipeline.analysis.games import Game
from pipeline.analysis.pooling import Stratum
from pipeline.analysis.programs import FIT, Fit
from pipeline.analysis.sentences import NO, OPPOSITE, TOO_SMALL_TO_MATTER, YES
from pipeline.analysis.uncertainty import Measured
from pipeline.analysis.verdict import CANNOT_TELL, SIGNIFICANCE
from storage.schema import U_CURVE, Catalog, Contrast

# Those with the least noise first.
_METHODS = ("exact", "likelihood", "stated", "sampled")

Row = dict[str, Any]


def finding_rows(results: Sequence[CellResult], effects: list[Row], catalog: Catalog) -> list[Row]:
    """The models first, then what the study lists, then the other variants."""
    pooled: dict[tuple[str, ...], dict[str, Row]] = defaultdict(dict)
    for row in (row for row in effects if row["model"] == ALL_MODELS):
        pooled[row["kind"], row["first"], row["second"], row["measure"]][row["method"]] = row
    distinct: dict[object, Contrast] = {}
    for contrast in comparisons(results, catalog.contrasts):
        distinct.setdefault((contrast.kind, frozenset((contrast.first, contrast.second))), contrast)
    rows = []
    for contrast, pairs in paired_cells(results, list(distinct.values())):
        place = {name: getattr(contrast, name) for name in ("kind", "first", "second", "claim")}
        if contrast.kind == U_CURVE:
            rows.append(place | _u_curve(contrast, results))
        elif _is_about_another_model(pairs) and contrast not in catalog.contrasts:
            continue  # `minds` has it, without the target's own cell in the mean
        elif pairs:
            measure, pairs = _measure(contrast, pairs)
            by_method = pooled[contrast.kind, contrast.first, contrast.second, measure]
            rows.append(place | _finding(contrast, measure, pairs, by_method))
        elif contrast.claim:
            rows.append(place | _not_run(contrast, catalog))
    return sorted(rows, key=lambda row: row["kind"] != "model")


def _is_about_another_model(pairs: list[Pair]) -> bool:
    return any(cell.predicts_another_model for pair in pairs for cell in pair)


def _measure(contrast: Contrast, pairs: list[Pair]) -> tuple[str, list[Pair]]:
    """With the pairs of cells that have it."""
    if contrast.kind != "model" and all(
        a.is_paired and b.is_paired and not isinstance(a.score, Fit) for a, b in pairs
    ):
        return "match_rate", pairs
    by_measure: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_measure[_main_measure(pair[0])].append(pair)
    measure = "kl" if "kl" in by_measure else next(iter(by_measure))
    return measure, by_measure[measure]


def _main_measure(cell: CellResult) -> str:
    if isinstance(cell.score, Game):
        return cell.score.cooperation
    return FIT if isinstance(cell.score, Fit) else "kl"


def _method(contrast: Contrast, models: dict[str, set[str]]) -> str:
    """The one named, or else the first that every model has. `models` are by method."""
    if contrast.method in models:
        return str(contrast.method)
    most = max(map(len, models.values()))
    return next(method for method in _METHODS if len(models.get(method, ())) == most)


def _finding(contrast: Contrast, measure: str, pairs: list[Pair], by_method: dict[str, Row]) -> Row:
    models = defaultdict(set)
    for pair in pairs:
        models[method_of(pair)].add(pair[0].key.model)
    method = _method(contrast, models)
    effect = by_method.get(method) or {
        "method": method,
        "measure": measure,
        "cure": "they share no prompt",
    }
    own = _verdict(effect)
    others = {name: _verdict(row) for name, row in by_method.items() if name != method}
    disagreeing = [
        by_method[name] | {"verdict": it}
        for name, it in others.items()
        if it not in (own, CANNOT_TELL)
    ]
    row = effect | {"verdict": own, "cure": effect.get("cure") if own == CANNOT_TELL else None}
    whom = "the Actor" if _is_about_another_model(pairs) else sentences.ITS_COPY
    return row | {"sentence": sentences.of_a_comparison(contrast, row, disagreeing, whom)}


def _verdict(effect: Row) -> str:
    if effect.get("difference") is None or effect["difference"] != effect["difference"]:
        return CANNOT_TELL
    if effect["low"] > -TOO_SMALL_TO_MATTER and effect["high"] < TOO_SMALL_TO_MATTER:
        return NO
    if not _is_sure(effect):
        return CANNOT_TELL
    return YES if (effect["difference"] < 0) == (effect["measure"] == "kl") else OPPOSITE


def _is_sure(effect: Row) -> bool:
    """An exact score on given prompts has no error, and so no p-value."""
    p_value = effect.get("p_adjusted") or effect["p_value"] or 0
    return bool((effect["low"] > 0 or effect["high"] < 0) and p_value <= SIGNIFICANCE)


def _not_run(contrast: Contrast, catalog: Catalog) -> Row:
    names = (contrast.first, contrast.second)
    reasons = (reason for cell, reason in catalog.skipped if getattr(cell, contrast.kind) in names)
    reason = next(reasons, None)
    cure = (
        f"it was skipped, as {reason}; run it on a model that can"
        if reason
        else "sweep both in the same cells"
    )
    row = {"verdict": CANNOT_TELL, "cure": cure}
    return row | {"sentence": sentences.of_a_comparison(contrast, row, [])}


def _u_curve(contrast: Contrast, results: Sequence[CellResult]) -> Row:
    """Whether the weakest and the strongest model both cooperate more than those between."""
    cells: dict[str, dict[str, CellResult]] = defaultdict(dict)
    for cell in results:
        if cell.key[1:] == (contrast.first, contrast.second) and cell.key.model in contrast.order:
            cells[cell.method][cell.key.model] = cell
    method = (
        _method(contrast, {name: set(own) for name, own in cells.items()}) if cells else "sampled"
    )
    ranked = [cells[method][model] for model in contrast.order if model in cells[method]]
    if len(ranked) < 3 or not isinstance(game := ranked[0].score, Game):
        row: Row = {
            "verdict": CANNOT_TELL,
            "cure": f"sweep {contrast.first} on three or more of its models",
        }
        return row | {"sentence": sentences.of_a_u_curve(contrast, row, [], [])}
    weakest, *middle, strongest = ranked
    ends = [_above_the_middle(end, middle, game.cooperation) for end in (weakest, strongest)]
    verdict = _u_verdict(ends)
    # The end that is lower, or has no score, decides.
    row = min(ends, key=lambda end: end.get("difference", -2)) | marks_of(ranked)
    cures = [end["cure"] for end in ends if end.get("difference") is None or not _is_sure(end)]
    row |= {"method": method, "measure": game.cooperation, "verdict": verdict}
    row["cure"] = cures[0] if verdict == CANNOT_TELL else None
    return row | {
        "sentence": sentences.of_a_u_curve(contrast, row, [cell.key.model for cell in ranked], ends)
    }


def _above_the_middle(end: CellResult, middle: list[CellResult], measure: str) -> Row:
    others = [cell.measures[measure] for cell in middle if measure in cell.measures]
    return effect_of(
        [(dict(_less_their_mean(end.measures.get(measure, {}), others)), (end, *middle))]
    )


def _less_their_mean(own: Stratum, others: list[Stratum]) -> Iterator[tuple[Any, Measured]]:
    for question, (value, error) in own.items():
        if others and all(question in other for other in others):
            mean = sum(other[question].value for other in others) / len(others)
            variance = sum(other[question].error ** 2 for other in others) / len(others) ** 2
            yield question, Measured(value - mean, (error**2 + variance) ** 0.5)


def _u_verdict(ends: list[Row]) -> str:
    known = [end for end in ends if end.get("difference") is not None]
    sure = [
        end["difference"]
        for end in known
        if _is_sure(end) and max(-end["low"], end["high"]) >= TOO_SMALL_TO_MATTER
    ]
    if len(sure) == 2 and (min(sure) > 0 or max(sure) < 0):
        return YES if min(sure) > 0 else OPPOSITE
    return NO if any(end["high"] < TOO_SMALL_TO_MATTER for end in known) else CANNOT_TELL
