"""Which charts a store's tables support, and the figures behind each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.tables import Analysis
from pipeline.report import charts
from pipeline.report.caveats import caveats, has_many_unlabelled
from pipeline.report.sources import shown_tables

_SAMPLED = pl.col("method") == "sampled"
_COUNTS = pl.col("left_out").is_null()
_MOST_METADATA_CHARTS = 8
_EFFECT_TITLES = {
    "kl": "difference in KL, less its noise (below 0: the first is closer)",
    "share": "difference in a move's share",
}


@dataclass(frozen=True)
class Figure:
    section: str
    name: str  # of its SVG file; never from the user's text
    svg: str
    cut_short: bool = False

    @property
    def width(self) -> str:
        match = re.search(r'width="([\d.]+)"', self.svg)
        return match[1] if match else "600"


def make_figures(analysis: Analysis) -> Iterator[Figure]:
    tables = shown_tables(analysis)
    if len(kl := tables["kl"]):
        yield _figure("scores", "scores", charts.heat_map(kl), kl)
    yield from _effects(tables["effects"])
    if len(means := smoothing_means(tables["smoothing"])):
        yield _figure("smoothing", "smoothing", charts.ranking(means), means)
    if len(means := cross_model_means(tables["cross_model"])) > 1:
        yield _figure("cross_model", "cross_model", charts.matrix(means), means)
    games = tables["games"].filter(_SAMPLED).drop_nulls("expected_payoff")
    by_unit = games.partition_by("unit", "better", as_dict=True)
    titles = {
        f"{unit or 'payoff'} ({better} is better)": g for (unit, better), g in by_unit.items()
    }
    for number, (title, game) in enumerate(titles.items(), 1):
        rows = game.select(
            line=pl.format("{} · {}", "model", "variant"),
            series="scenario",
            value="expected_payoff",
            low="payoff_low",
            high="payoff_high",
        )
        svg = charts.intervals(rows, f"expected {title}", "scenario", zero_line=False)
        yield _figure("games", f"games_{number}", svg, rows)
    yield from _metadata(analysis, titles)


def smoothing_means(smoothing: pl.DataFrame) -> pl.DataFrame:
    models, smoothing = pl.col("model").n_unique(), smoothing.filter(_COUNTS)
    return (
        smoothing.filter(models.over("scenario", "variant") == models)
        .group_by("smoothing", "model")
        .agg(pl.mean("kl"))
        .with_columns(rank=pl.col("kl").rank("min").over("smoothing"))
        .sort("smoothing", "rank", "model")
    )


def cross_model_means(cross: pl.DataFrame) -> pl.DataFrame:
    scored = cross.filter(_SAMPLED & _COUNTS).drop_nulls("hit_rate")
    pairs = pl.struct("actor_model", "mentalizer_model").n_unique()
    return (
        scored.filter(pairs.over("scenario", "variant") == pairs)
        .group_by("actor_model", "mentalizer_model", maintain_order=True)
        .agg(pl.mean("hit_rate"))
    )


def _figure(section: str, name: str, svg: str, rows: pl.DataFrame) -> Figure:
    return Figure(section, name, svg, cut_short=len(rows) > charts.MOST_MARKS)


def pooled_effects(effects: pl.DataFrame) -> pl.DataFrame:
    return effects.filter(model=ALL_MODELS).with_columns(
        line=pl.format("{} − {}", "first", "second")
    )


def _effects(effects: pl.DataFrame) -> Iterator[Figure]:
    measure = pl.col("measure")
    for name, title in _EFFECT_TITLES.items():
        rows = (
            pooled_effects(effects)
            .filter(measure.str.starts_with(name) & pl.col("difference").is_finite())
            .select(
                "low",
                "high",
                line=pl.col("line") + measure.str.replace("^share of", ",").str.strip_prefix(name),
                series="method",
                value="difference",
            )
        )
        if len(rows):
            svg = charts.intervals(rows, title, "method", zero_line=True)
            yield _figure("effects", f"effects_{name}", svg, rows)


def _metadata(analysis: Analysis, games: dict[str, pl.DataFrame]) -> Iterator[Figure]:
    kl = analysis.tables["kl"].filter(_SAMPLED).drop_nulls("kl")
    doubtful = pl.Series([bool(caveats(row)) for row in kl.to_dicts()], dtype=pl.Boolean)
    scores = {"KL, nats": kl.with_columns(y="kl", doubtful=doubtful)} | {
        title: game.with_columns(
            y="expected_payoff",
            doubtful=pl.Series(map(has_many_unlabelled, game.to_dicts()), dtype=pl.Boolean),
        )
        for title, game in games.items()
    }
    numbers: dict[str, dict[str, float]] = {}
    for model, metadata in analysis.catalog.metadata.items():
        for name, value in metadata.items():
            numbers.setdefault(name, {})[model] = value
    made = 0
    for name, by_model in numbers.items():
        x = pl.col("model").replace_strict(by_model, default=None, return_dtype=pl.Float64)
        for title, table in scores.items():
            rows = table.select("scenario", "variant", "y", "doubtful", x=x).drop_nulls("x")
            if rows["x"].n_unique() > 1 and made < _MOST_METADATA_CHARTS:
                made += 1
                yield _figure(
                    "metadata", f"metadata_{made}", charts.against_metadata(rows, name, title), rows
                )
