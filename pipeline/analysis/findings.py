"""The `findings` table: for each comparison a verdict, on one measure and method that are fixed
by what was run, and never by how it came out."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.analysis import decisions, sentences
from pipeline.analysis.cells import CellResult
from pipeline.analysis.decisions import OPPOSITE, YES, Row
from pipeline.analysis.effects import ALL_MODELS, Pair, comparisons, method_of, paired_cells
from pipeline.analysis.games import Game
from pipeline.analysis.programs import FIT, Fit
from pipeline.analysis.u_curve import u_curve_row
from pipeline.analysis.verdict import CANNOT_TELL
from storage.schema import U_CURVE, Catalog, Contrast

_Effects = dict[str, dict[str, Row]]  # of one comparison, by measure and method


def finding_rows(results: Sequence[CellResult], effects: list[Row], catalog: Catalog) -> list[Row]:
    """The models first, then what the study lists, then the other variants."""
    pooled: dict[tuple[str, ...], _Effects] = defaultdict(lambda: defaultdict(dict))
    for row in (row for row in effects if row["model"] == ALL_MODELS):
        pooled[row["kind"], row["first"], row["second"]][row["measure"]][row["method"]] = row
    rows = []
    for contrast, pairs in paired_cells(results, comparisons(results, catalog.contrasts)):
        place = {name: getattr(contrast, name) for name in ("kind", "first", "second", "claim")}
        if contrast.kind == U_CURVE:
            rows.append(place | u_curve_row(contrast, results))
        elif _is_about_another_model(pairs) and contrast not in catalog.contrasts:
            continue  # `minds` has it, without the target's own cell in the mean
        elif measured := [pair for pair in pairs if _main_measure(pair[0])]:
            own = pooled[contrast.kind, contrast.first, contrast.second]
            rows.append(place | _finding(contrast, measured, own))
        elif contrast.claim:
            cure = decisions.lacks_cooperative_move() if pairs else _why_not_run(contrast, catalog)
            row = {"verdict": CANNOT_TELL, "cure": cure}
            rows.append(place | row | {"sentence": sentences.of_a_comparison(contrast, row)})
    return sorted(rows, key=lambda row: row["kind"] != "model")


def _is_about_another_model(pairs: list[Pair]) -> bool:
    return any(cell.predicts_another_model for pair in pairs for cell in pair)


def _finding(contrast: Contrast, pairs: list[Pair], effects: _Effects) -> Row:
    (measure, its_pairs), *other_measures = _by_measure(contrast, pairs)
    row = _judged(contrast.method, measure, its_pairs, effects[measure])
    other_methods = [
        effect | {"verdict": decisions.verdict_of(effect)}
        for method, effect in effects[measure].items()
        if method != row["method"]
    ]
    besides = [_judged(None, name, own, effects[name]) for name, own in other_measures]
    sentence = sentences.of_a_comparison(
        contrast,
        row,
        decisions.disagreeing(row["verdict"], other_methods),
        [other for other in besides if other["verdict"] in (YES, OPPOSITE)],
        "the Actor" if _is_about_another_model(pairs) else sentences.ITS_COPY,
    )
    return row | {"sentence": sentence}


def _by_measure(contrast: Contrast, pairs: list[Pair]) -> list[tuple[str, list[Pair]]]:
    """Each with the pairs of cells that have it. The finding rests on the first."""
    if contrast.kind != "model" and all(
        a.is_paired and b.is_paired and not isinstance(a.score, Fit) for a, b in pairs
    ):
        return [("match_rate", pairs)]
    by_measure: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        if measure := _main_measure(pair[0]):
            by_measure[measure].append(pair)
    return sorted(by_measure.items(), key=lambda entry: entry[0] != "kl")


def _main_measure(cell: CellResult) -> str | None:
    """Return None for a game with no cooperative move, in which neither side can be ahead."""
    if isinstance(cell.score, Game):
        return cell.score.cooperation
    return FIT if isinstance(cell.score, Fit) else "kl"


def _judged(named: str | None, measure: str, pairs: list[Pair], by_method: dict[str, Row]) -> Row:
    compared = defaultdict(list)
    for pair in pairs:
        compared[method_of(pair)].append(pair)
    method = decisions.method_for(named, compared)
    cure = "they share no prompt" if method in compared else decisions.lacks_method(method)
    effect = by_method.get(method) or {"method": method, "measure": measure, "cure": cure}
    verdict = decisions.verdict_of(effect)
    return effect | {"verdict": verdict, "cure": effect["cure"] if verdict == CANNOT_TELL else None}


def _why_not_run(contrast: Contrast, catalog: Catalog) -> str:
    names = (contrast.first, contrast.second)
    reasons = (reason for cell, reason in catalog.skipped if getattr(cell, contrast.kind) in names)
    if reason := next(reasons, None):
        return f"it was skipped, as {reason}; run it on a model that can"
    return "sweep both in the same cells"
