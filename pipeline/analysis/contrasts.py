"""Differences between cells of one model, and the summary that compares models."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from pipeline.analysis.cells import CellResult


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
            theirs = baseline.score.estimates()
            for (measure, scale), own in result.score.estimates().items():
                if (other := theirs.get((measure, scale))) is None:
                    continue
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
