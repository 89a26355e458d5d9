"""Differences between cells of one model, and the summary that compares models."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from pipeline.analysis.cells import CellResult
from pipeline.analysis.uncertainty import Estimate

_MEASURES = ("distance", "hit_rate", "self_agreement", "kl")


def contrast_rows(
    results: Sequence[CellResult], scenario_pairs: Sequence[tuple[str, str]]
) -> Iterator[dict[str, Any]]:
    """Each is the cell less its baseline: `default`, or the second scenario of a named pair."""
    by_place = {(result.key, result.method): result for result in results}
    for result in results:
        key = result.key
        baselines = [("variant", key._replace(variant="default"))] + [
            ("scenario", key._replace(scenario=second))
            for first, second in scenario_pairs
            if first == key.scenario
        ]
        for kind, baseline_key in baselines:
            baseline = by_place.get((baseline_key, result.method))
            if baseline is None or baseline is result:
                continue
            for measure, own, other in _comparable(result, baseline):
                difference = own.minus(other)
                yield result.place | {
                    "kind": kind,
                    "baseline_scenario": baseline_key.scenario,
                    "baseline_variant": baseline_key.variant,
                    "measure": measure,
                    "value": own.value,
                    "baseline_value": other.value,
                    "difference": difference.value,
                    "low": difference.low,
                    "high": difference.high,
                }


def model_summary(kl: pl.DataFrame) -> pl.DataFrame:
    """Means over the cells in which every model has a score, so that none is judged on easier."""
    scored = kl.filter(pl.col("distance").is_not_null())
    models = pl.col("model").n_unique()
    shared = scored.filter(models.over("method", "scenario", "variant") == models.over("method"))
    clean = ~pl.col("undersampled").any().over("method", "scenario", "variant")
    distance = pl.col("distance")
    # Each cell's upper margin, which is as a rule the wider, for both sides.
    margin = ((pl.col("distance_high") - distance) ** 2).sum().sqrt() / pl.len()
    return (
        shared.with_columns(clean=clean)
        .group_by("model", "method")
        .agg(
            pl.len().cast(pl.Int64).alias("cells"),
            pl.col("distance", "hit_rate", "self_agreement").mean(),
            distance_low=distance.mean() - margin,
            distance_high=distance.mean() + margin,
            kl_cells=pl.col("clean").sum().cast(pl.Int64),
            kl=pl.col("kl").filter("clean").mean(),
        )
        .sort("method", "distance", "model")
    )


def _comparable(one: CellResult, other: CellResult) -> Iterator[tuple[str, Estimate, Estimate]]:
    if one.game and other.game:
        for move, share in one.game.shares.items():
            if move in other.game.shares:
                yield f"share of {move}", share, other.game.shares[move]
    elif one.comparison and other.comparison:
        same_universe = one.comparison.universe_size == other.comparison.universe_size
        for measure in _MEASURES:
            # An undersampled cell has no estimate of kl, and scores at different M do not compare.
            own, theirs = one.comparison.estimate(measure), other.comparison.estimate(measure)
            if own and theirs and (measure != "kl" or same_universe):
                yield measure, own, theirs
