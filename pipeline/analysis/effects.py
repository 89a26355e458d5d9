"""The `effects` table: mean paired differences, over all that the two sides share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import hypot, isfinite
from typing import Any, NamedTuple

import numpy as np

from pipeline.analysis import conditions
from pipeline.analysis.cells import CellResult, PromptResult, marks_of
from pipeline.analysis.decisions import TOO_SMALL_TO_MATTER
from pipeline.analysis.games import SHARE_OF, Game
from pipeline.analysis.many_prompts import prompts_vary
from pipeline.analysis.one_prompt import SHARE_MEASURES
from pipeline.analysis.pooling import (
    FEWEST_TO_GENERALISE,
    LIKE_THESE,
    Mean,
    Stratum,
    mean_over,
    scope_of,
)
from pipeline.analysis.programs import FIT, Fit
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.thinning import needs_thinning, thinned_excess
from pipeline.analysis.statistics.uncertainty import Measured
from pipeline.analysis.verdict import adjusted
from storage.schema import Contrast, Question

ALL_MODELS = "all"

Pair = tuple[CellResult, CellResult]


class Compared(NamedTuple):
    """The first cell less the mean of the others, on one measure."""

    differences: Stratum
    shared: int  # prompts, usable or not
    cells: Sequence[CellResult]


def shared_prompts(first: CellResult, *others: CellResult) -> int:
    return len(set(first.prompts).intersection(*(other.prompts for other in others)))


def comparisons(results: Sequence[CellResult], listed: Sequence[Contrast]) -> list[Contrast]:
    """Return those listed, each variant against `default`, and each pair of models.

    A pair comes once, in whichever order, or it would count twice in the adjusted p-values.
    """
    variants = dict.fromkeys(result.key.variant for result in results)
    models = dict.fromkeys(result.key.model for result in results)
    usual = [Contrast("variant", name, "default") for name in variants if name != "default"]
    usual += (Contrast("model", *pair) for pair in combinations(models, 2))
    distinct: dict[tuple[str, ...], Contrast] = {}
    for contrast in [*listed, *usual]:
        distinct.setdefault(contrast.pair, contrast)
    return list(distinct.values())


def paired_cells(
    results: Sequence[CellResult], contrasts: Sequence[Contrast]
) -> Iterator[tuple[Contrast, list[Pair]]]:
    """Cells of one method that differ only in the contrast's two names."""
    by_place = {(result.key, _family(result)): result for result in results}
    by_name: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        for kind_and_name in result.key._asdict().items():
            by_name[kind_and_name].append(result)
    for contrast in contrasts:
        pairs = []
        for first in by_name.get((contrast.kind, contrast.first), []):
            other = first.key._replace(**{contrast.kind: contrast.second})
            # Which model knows its copy better is not asked of those that predict another, or copy.
            is_beside_the_point = contrast.kind == "model" and (
                first.record.actor_from or first.is_paired
            )
            if (second := by_place.get((other, _family(first)))) and not is_beside_the_point:
                pairs.append((first, second))
        yield contrast, pairs


def method_of(pair: Pair) -> str:
    """`stated`, if either is."""
    return pair[0].method if pair[1].method == "sampled" else pair[1].method


def _family(result: CellResult) -> str:
    """A stated row stands beside a sampled one."""
    return "sampled" if result.is_counted else result.method


def differences(first: CellResult, second: CellResult, measure: str) -> Stratum:
    found: dict[Question, Measured] = {}
    theirs = second.measures.get(measure, {})
    for question, own in first.measures.get(measure, {}).items():
        if (other := theirs.get(question)) is None:
            continue
        if (
            measure == "kl_excess"
            and first.is_counted
            and _can_be_thinned(first)
            and _can_be_thinned(second)
        ):
            one, another = first.prompts[question], second.prompts[question]
            own = _levelled(one, another, len(found))
            other = _levelled(another, one, len(found))
        found[question] = Measured(own.value - other.value, hypot(own.error, other.error))
    return found


def _can_be_thinned(cell: CellResult) -> bool:
    return not (cell.is_paired or cell.record.is_stated)


def _levelled(own: PromptResult, other: PromptResult, seed: int) -> Measured:
    """Its `kl_excess`, with no more replies than the other side has."""
    whole = own.evidence.measures["kl_excess"]
    theirs = other.evidence.measures["kl_excess"]
    if not needs_thinning(own.weights, other.weights):
        return whole
    assert isinstance(own.score, Comparison) and own.score.smoothing is not None
    value = thinned_excess(own.weights, other.weights, own.score.smoothing, seed)
    return whole if value is None else Measured(value, max(whole.error, theirs.error))


def effect_rows(results: Sequence[CellResult], listed: Sequence[Contrast]) -> list[dict[str, Any]]:
    games = [result.score for result in results if isinstance(result.score, Game)]
    one_scale = len({(game.unit, game.better) for game in games}) <= 1
    rows = []
    for contrast, pairs in paired_cells(results, comparisons(results, listed)):
        groups: dict[tuple[str, str, str], list[Compared]] = defaultdict(list)
        for first, second in pairs:
            theirs = _measures(second, one_scale)
            shared = shared_prompts(first, second)
            method = method_of((first, second))
            models = [ALL_MODELS] if contrast.kind == "model" else [ALL_MODELS, first.key.model]
            for name, measure in _measures(first, one_scale).items():
                if name in theirs and shared:
                    paired = Compared(differences(first, second, measure), shared, (first, second))
                    for model in dict.fromkeys(models):
                        groups[model, method, name].append(paired)
        place = {name: getattr(contrast, name) for name in ("kind", "first", "second", "claim")}
        for (model, method, measure), cells in sorted(groups.items(), key=_all_first):
            rows.append(
                place
                | {"model": model, "method": method, "measure": measure}
                | _effect(cells, measure)
            )
    _adjust(rows)
    return rows


def _measures(result: CellResult, one_scale: bool) -> dict[str, str]:
    """By their names in the table."""
    if isinstance(game := result.score, Game):
        scale = "" if one_scale else f" ({game.unit or 'no unit'}, {game.better} is better)"
        return {f"payoff{scale}": "payoff"} | {name: name for name in game.share_measures()}
    if isinstance(result.score, Fit):
        return {FIT: FIT}
    # Plain kl would reward a variant for narrowing the answers, which lowers its noise.
    distance = {} if result.method == "likelihood" else {"distance": "distance"}
    matches = {"match_rate": "match_rate"} if result.is_paired else {}
    return {"kl": "kl_excess", **distance, "hit_rate": "hit_rate", **matches}


def _all_first(group: tuple[tuple[str, str, str], Any]) -> bool:
    return group[0][0] != ALL_MODELS


def _effect(cells: list[Compared], measure: str) -> dict[str, Any]:
    usable = [cell for cell in cells if cell.differences]
    if min(cell.shared for cell in cells) >= FEWEST_TO_GENERALISE:
        # A cell that has lost most of its prompts must not narrow the scope of all the rest.
        usable = [
            cell for cell in usable if len(cell.differences) >= FEWEST_TO_GENERALISE
        ] or usable
    row = effect_of(usable or cells, measure)
    return row | {"left_out": len(cells) - len(usable)}


def effect_of(groups: Sequence[Compared], measure: str) -> dict[str, Any]:
    """The mean of their differences."""
    strata = [group.differences for group in groups if group.differences]
    cells = [cell for group in groups for cell in group.cells]
    row: dict[str, Any] = {"cells": len(strata), "prompts": sum(map(len, strata)), "left_out": 0}
    row |= marks_of(cells)
    if not strata:
        return row | {"cure": why_no_score(cells)}
    mean = mean_over(strata, scope_of(strata))
    difference, low, high = mean.estimate
    if measure.startswith(SHARE_OF) or measure in (FIT, *SHARE_MEASURES):
        low, high = max(-1.0, low), min(1.0, high)
    down, up = np.mean([_hidden(group.cells, measure) for group in groups], axis=0).tolist()
    if max(down, up) > mean.estimate.half_width:
        cure = (
            "mend what leaves so many attempts with no answer; the `invalid` table has the reasons"
        )
    else:
        cure = _cure(mean, strata, "samples" if cells[0].is_counted else "`lines`")
    return row | {
        "difference": difference,
        "low": low,
        "high": high,
        "hidden": (down, up),
        "p_value": mean.p_value,
        "scope": mean.scope,
        "condition": conditions.describe(cell.condition for cell in cells),
        "cure": cure,
        "prompts_left_out": sum(group.shared for group in groups) - row["prompts"],
        "covers": {
            kind: list(dict.fromkeys(getattr(cell.key, kind) for cell in cells))
            for kind in ("model", "scenario")
        },
    }


def _hidden(cells: Sequence[CellResult], measure: str) -> tuple[float, float]:
    """How far down and up a game's unlabelled attempts could move a difference in a share."""
    first, *others = (
        cell.score.hidden_share(measure) if isinstance(cell.score, Game) else (0.0, 0.0)
        for cell in cells
    )
    down, up = np.mean(others, axis=0)
    return first[0] + up, first[1] + down


def _cure(mean: Mean, strata: list[Stratum], draws: str) -> str:
    """What would give it a verdict, roughly, if it is as large as it seems."""
    size = abs(mean.estimate.value)
    wanted = max(size, TOO_SMALL_TO_MATTER - size) / 1.5
    if mean.scope == LIKE_THESE and (
        varying := prompts_vary({q: m for own in strata for q, m in own.items()}, mean)
    ):
        return varying.cure(wanted)
    times = max(2.0, (mean.estimate.half_width / wanted) ** 2) if isfinite(size) else 2.0
    return f"draw about {float(f'{times:.1g}'):,.0f} times as many {draws}"


def why_no_score(cells: Sequence[CellResult]) -> str:
    if reasons := Counter(cell.score.left_out for cell in cells if cell.score.left_out):
        return f"mend what leaves its cells out ({reasons.most_common(1)[0][0]}); each cell's verdict says how"
    for cell in cells:
        if cell.evidence.lacks:
            return cell.evidence.lacks
    for cell in cells:
        if not cell.score.has_score():
            return f"run the sweep again, as {cell.key} has no score yet"
    if any(getattr(cell.score, "undersampled", False) for cell in cells):
        return "draw many more samples, as there are too few for so many answers"
    return "its cells have no usable prompt in common; `by_prompt` says what leaves each out"


def _adjust(rows: list[dict[str, Any]]) -> None:
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        if row.get("p_value") is not None:
            families[row["method"], row["measure"], row["model"] == ALL_MODELS].append(row)
    for family in families.values():
        for row, p_value in zip(family, adjusted([row["p_value"] for row in family]), strict=True):
            row["p_adjusted"] = p_value
