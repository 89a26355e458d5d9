"""The `effects` table: mean paired differences, over all that the two sides share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import hypot
from typing import Any

from pipeline.analysis.cells import CellResult
from pipeline.analysis.games import Game
from pipeline.analysis.pooling import Stratum, mean_over, scope_of
from pipeline.analysis.uncertainty import Measured
from pipeline.analysis.verdict import adjusted
from storage.schema import Contrast

ALL_MODELS = "all"
# Plain kl would reward a variant for narrowing the answers, which lowers its noise.
_GUESS_MEASURES = {"kl": "kl_excess", "distance": "distance", "hit_rate": "hit_rate"}

Pair = tuple[CellResult, CellResult]


def comparisons(results: Sequence[CellResult], listed: Sequence[Contrast]) -> list[Contrast]:
    """Those listed, each variant against `default`, and each pair of models."""
    variants = dict.fromkeys(result.key.variant for result in results)
    models = dict.fromkeys(result.key.model for result in results)
    usual = [Contrast("variant", name, "default") for name in variants if name != "default"]
    usual += (Contrast("model", *pair) for pair in combinations(models, 2))
    distinct: dict[tuple[str, str, str], Contrast] = {}
    for contrast in [*listed, *usual]:
        distinct.setdefault((contrast.kind, contrast.first, contrast.second), contrast)
    return list(distinct.values())


def paired_cells(
    results: Sequence[CellResult], contrasts: Sequence[Contrast]
) -> Iterator[tuple[Contrast, list[Pair]]]:
    """Cells of one method that differ only in the contrast's two names."""
    by_place = {(result.key, result.method): result for result in results}
    by_name: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        for kind_and_name in result.key._asdict().items():
            by_name[kind_and_name].append(result)
    for contrast in contrasts:
        pairs = []
        for first in by_name.get((contrast.kind, contrast.first), []):
            other = first.key._replace(**{contrast.kind: contrast.second})
            if second := by_place.get((other, first.method)):
                pairs.append((first, second))
        yield contrast, pairs


def differences(first: Stratum, second: Stratum) -> Stratum:
    return {
        question: Measured(own.value - other.value, hypot(own.error, other.error))
        for question, own in first.items()
        if (other := second.get(question))
    }


def effect_rows(results: Sequence[CellResult], listed: Sequence[Contrast]) -> list[dict[str, Any]]:
    games = [result.score for result in results if isinstance(result.score, Game)]
    one_scale = len({(game.unit, game.better) for game in games}) <= 1
    rows = []
    for contrast, pairs in paired_cells(results, comparisons(results, listed)):
        groups: dict[tuple[str, str, str], list[Stratum]] = defaultdict(list)
        for first, second in pairs:
            theirs = _named_measures(second, one_scale)
            for name, own in _named_measures(first, one_scale).items():
                if name not in theirs:
                    continue
                paired = differences(own, theirs[name])
                for model in {
                    ALL_MODELS,
                    ALL_MODELS if contrast.kind == "model" else first.key.model,
                }:
                    groups[model, first.method, name].append(paired)
        place = {name: getattr(contrast, name) for name in Contrast.__struct_fields__}
        for (model, method, measure), strata in sorted(groups.items(), key=_all_first):
            rows.append(
                place | {"model": model, "method": method, "measure": measure} | _effect(strata)
            )
    _adjust(rows)
    return rows


def _named_measures(result: CellResult, one_scale: bool) -> Mapping[str, Stratum]:
    """Also those that it has no usable prompt for, which count as left out."""
    if not isinstance(game := result.score, Game):
        return {name: result.measures.get(own, {}) for name, own in _GUESS_MEASURES.items()}
    scale = "" if one_scale else f" ({game.unit or 'no unit'}, {game.better} is better)"
    shares = {name: result.measures.get(name, {}) for name in game.share_measures()}
    return {f"payoff{scale}": result.measures.get("payoff", {})} | shares


def _all_first(group: tuple[tuple[str, str, str], Any]) -> bool:
    return group[0][0] != ALL_MODELS


def _effect(strata: list[Stratum]) -> dict[str, Any]:
    usable = [stratum for stratum in strata if stratum]
    row: dict[str, Any] = {"cells": len(usable), "left_out": len(strata) - len(usable)}
    row["prompts"] = sum(map(len, usable))
    if usable:
        mean = mean_over(usable, scope_of(usable))
        row["difference"], row["low"], row["high"] = mean.estimate
        row |= {"p_value": mean.p_value, "scope": mean.scope}
    return row


def _adjust(rows: list[dict[str, Any]]) -> None:
    families: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        if row.get("p_value") is not None:
            families[row["method"], row["measure"], row["model"] == ALL_MODELS].append(row)
    for family in families.values():
        for row, p_value in zip(family, adjusted([row["p_value"] for row in family]), strict=True):
            row["p_adjusted"] = p_value
