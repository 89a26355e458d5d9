"""Which charts a store's tables support, and the figures behind each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.tables import Analysis
from pipeline.report import charts
from pipeline.report.caveats import signs_of
from pipeline.report.downloads import data_address
from pipeline.report.sources import shown_tables

_MOST_TOLD = 12  # values, in an alt text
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
    alt: str
    cut_short: bool = False

    @cached_property
    def address(self) -> str:
        return data_address("image/svg+xml", self.svg.encode())

    @property
    def width(self) -> str:
        match = re.search(r'width="([\d.]+)"', self.svg)
        return match[1] if match else "600"


def make_figures(analysis: Analysis) -> Iterator[Figure]:
    tables = shown_tables(analysis)
    if len(kl := tables["kl"]):
        yield _figure(
            "scores",
            "scores",
            charts.heat_map(kl),
            kl,
            "The gap in each cell",
            "{model}, {scenario}",
            "kl",
        )
    yield from _effects(tables["effects"])
    if len(means := smoothing_means(tables["smoothing"])):
        title = "Each model's mean gap at three smoothing weights"
        yield _figure(
            "smoothing",
            "smoothing",
            charts.ranking(means),
            means,
            title,
            "{model} at {smoothing}",
            "kl",
        )
    if len(means := cross_model_means(tables["cross_model"])) > 1:
        title = "Each Mentalizer's hit rate on each Actor"
        name = "{mentalizer_model} on {actor_model}"
        yield _figure(
            "cross_model", "cross_model", charts.matrix(means), means, title, name, "hit_rate"
        )
    games = tables["games"].filter(_COUNTS).drop_nulls("expected_payoff")
    by_unit = games.partition_by("unit", "better", as_dict=True)
    titles = {
        f"{unit or 'payoff'} ({better} is better)": g for (unit, better), g in by_unit.items()
    }
    for number, (title, game) in enumerate(titles.items(), 1):
        line = ("model", "variant", "method")
        rows = game.select(
            line=pl.concat_str(line, separator=" · ") + _all_signs().over(line),
            series="scenario",
            value="expected_payoff",
            low="payoff_low",
            high="payoff_high",
        )
        svg = charts.intervals(rows, f"expected {title}", "scenario", zero_line=False)
        yield _figure(
            "games", f"games_{number}", svg, rows, f"Expected {title}", "{line}, {series}", "value"
        )
    yield from _metadata(analysis, titles)


def _all_signs() -> pl.Expr:
    """Of the rows that go into one mark."""
    return signs_of(pl.col("flags").str.join(","))


def smoothing_means(smoothing: pl.DataFrame) -> pl.DataFrame:
    models, smoothing = pl.col("model").n_unique(), smoothing.filter(_COUNTS)
    return (
        smoothing.filter(models.over("scenario", "variant") == models)
        .group_by("smoothing", "model")
        .agg(pl.mean("kl"), signs=_all_signs())
        .with_columns(model=pl.col("model") + pl.col("signs"))
        .sort("smoothing", "model")
    )


def cross_model_means(cross: pl.DataFrame) -> pl.DataFrame:
    """By the method that has most pairs of models, and exactly if both have all."""
    pair = ("actor_model", "mentalizer_model")
    scored = cross.filter(_COUNTS).drop_nulls("hit_rate")
    pairs = pl.struct(pair).n_unique()
    whole = scored.filter(pairs.over("scenario", "variant", "method") == pairs)
    share = (100 * pl.mean("hit_rate")).round(1)
    return (
        whole.filter(pl.col("method") == pl.min("method"))
        .group_by(pair, maintain_order=True)
        .agg(pl.mean("hit_rate"), text=pl.format("{}%{}", share, _all_signs()))
    )


def _figure(
    section: str, name: str, svg: str, rows: pl.DataFrame, title: str, label: str, value: str
) -> Figure:
    """`label` is a format for a row's name."""
    known = rows.drop_nulls(value).sort(value).to_dicts()
    told = known if len(known) <= _MOST_TOLD else [known[0], known[-1]]
    values = "; ".join(f"{label.format(**row):.200}: {row[value]:.3g}" for row in told)
    which = "From lowest to highest" if told is known else f"The lowest and highest of {len(known)}"
    alt = f"{title}. {which}: {values}."
    return Figure(section, name, svg, alt, cut_short=len(rows) > charts.MOST_MARKS)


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
                line=pl.col("line")
                + measure.str.replace("^share of", ",").str.strip_prefix(name)
                + _all_signs().over("line", "measure"),
                series="method",
                value="difference",
            )
        )
        if len(rows):
            svg = charts.intervals(rows, title, "method", zero_line=True)
            yield _figure(
                "effects", f"effects_{name}", svg, rows, f"The {title}", "{line}, {series}", "value"
            )


def _metadata(analysis: Analysis, games: dict[str, pl.DataFrame]) -> Iterator[Figure]:
    scores = {"KL, nats": analysis.tables["kl"].drop_nulls("kl").with_columns(y="kl")}
    scores |= {title: game.with_columns(y="expected_payoff") for title, game in games.items()}
    series = pl.format("{} ({})", "scenario", "method")
    numbers: dict[str, dict[str, float]] = {}
    for model, metadata in analysis.catalog.metadata.items():
        for name, value in metadata.items():
            numbers.setdefault(name, {})[model] = value
    made = 0
    for name, by_model in numbers.items():
        x = pl.col("model").replace_strict(by_model, default=None, return_dtype=pl.Float64)
        for title, table in scores.items():
            rows = table.select(
                "model",
                "variant",
                "y",
                scenario=series,
                doubtful=pl.col("flags").is_not_null(),
                x=x,
            ).drop_nulls("x")
            if rows["x"].n_unique() > 1 and made < _MOST_METADATA_CHARTS:
                made += 1
                svg = charts.against_metadata(rows, name, title)
                yield _figure(
                    "metadata",
                    f"metadata_{made}",
                    svg,
                    rows,
                    f"{title} against {name}",
                    "{model}, {scenario}",
                    "y",
                )
