"""Choosing the charts that an analysis's tables support, and preparing the data of each.

A cell is one model, scenario and variant. A row with a reason in `left_out` is not to be trusted,
and is drawn only in the heat map. A row's `flags` are lesser caveats, shown as signs such as "?".

The Mentalizer tries to predict the Actor's answer. KL is the gap between their answers, and the hit
rate is how often they agree. A method is how a score was computed: from sampled replies, for
example, or exactly from token probabilities. Smoothing is the weight of the uniform distribution
that is mixed in to keep KL finite. An effect is a mean difference between two sides, such as models.
"""

import math
import re
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import polars as pl

from pipeline.analysis.phrases import list_names
from pipeline.analysis.tables import Analysis
from pipeline.report import charts, trajectories
from pipeline.report.downloads import data_url
from pipeline.report.forest import forest_panels
from pipeline.report.formatting import (
    CAVEATS,
    Tables,
    display_tables,
    flag_signs,
    flag_signs_suffix,
    signs_key,
)
from pipeline.report.ranking import Ranking
from pipeline.report.svg import ChartSpec, render_svg

_MAX_ALT_TEXT_VALUES = 12  # With more rows, the alt text gives only the lowest and highest.
_MAX_METADATA_CHARTS = 8
_DEFAULT_WIDTH = "600"  # In pixels, for an SVG that does not state its width.

_IS_NOT_LEFT_OUT = pl.col("left_out").is_null()
# The signs of all the flags in a group of rows that are drawn as one mark.
_SIGNS_OF_GROUP = flag_signs_suffix(pl.col("flags").str.join(","))


@dataclass(frozen=True)
class Figure:
    """A chart, which may still be being drawn. Reading its SVG waits until it is done."""

    section: str  # The section of the page that shows it.
    name: str  # It names the SVG file, so it must never hold a user's text.
    specification: ChartSpec
    # The alt text. It is empty if the page draws its own version, and only offers this to download.
    alt: str = ""
    is_truncated: bool = False  # It has more rows than are drawn.

    @cached_property
    def drawing(self) -> Future[str]:
        """The SVG that is to come. The first use starts to draw it."""
        return render_svg(self.specification)

    @property
    def svg(self) -> str:
        return self.drawing.result()

    @cached_property
    def url(self) -> str:
        """A `data:` URL that holds the SVG."""
        return data_url("image/svg+xml", self.svg.encode())

    @property
    def width(self) -> str:
        """The SVG's width in pixels."""
        match = re.search(r'width="([\d.]+)"', self.svg)
        return match[1] if match else _DEFAULT_WIDTH


def make_figures(analysis: Analysis, ranking: Ranking | None) -> list[Figure]:
    """Start to draw every chart for which the analysis has data."""
    figures = []
    for figure in _figures(analysis, ranking):
        figure = replace(figure, specification=_with_keys(figure))
        _ = figure.drawing
        figures.append(figure)
    return figures


def _with_keys(figure: Figure) -> ChartSpec:
    """Return a chart with a key to the signs that it shows, and with word of any rows that it lacks."""
    texts = [
        value
        for row in figure.specification["data"]["values"]
        for value in row.values()
        if isinstance(value, str)
    ]
    words = {word for text in texts for word in text.split()}
    key = signs_key(caveat.name for caveat in CAVEATS if caveat.sign in words)
    chart = charts.with_key(figure.specification, key)
    return charts.with_key(chart, "Only the first rows are drawn" if figure.is_truncated else "")


def _ranking_figure(ranking: Ranking) -> Figure:
    """Return the chart of a ranking. An infinite score has no place on its axis, and is named."""
    most = 1.0 if ranking.score.is_share else math.inf
    rows = pl.DataFrame(
        [(f"{entry.name} {entry.signs}".rstrip(), *entry[1:4]) for entry in ranking.entries],
        {"name": pl.String} | dict.fromkeys(("value", "low", "high"), pl.Float64),
        orient="row",
    )
    rows = rows.filter(pl.col("value").is_finite()).with_columns(
        pl.col(pl.Float64).clip(None, most)
    )
    chart = charts.ranking_chart(
        rows, title=ranking.title, axis_title=ranking.score.name, is_share=ranking.score.is_share
    )
    chart = charts.with_key(chart, ranking.coverage)
    infinite = [entry.name for entry in ranking.entries if math.isinf(entry.value)]
    if infinite:
        chart = charts.with_key(chart, f"The score is infinite for {list_names(infinite)}")
    return Figure("ranking", "ranking", chart, is_truncated=_is_too_long(rows))


def _figures(analysis: Analysis, ranking: Ranking | None) -> Iterator[Figure]:
    tables = display_tables(analysis)
    if ranking is not None:
        yield _ranking_figure(ranking)
    kl = tables["kl"]
    if len(kl):
        yield Figure("scores", "scores", charts.kl_heat_map(kl), is_truncated=_is_too_long(kl))
    yield from _effect_figures(tables)
    yield from _smoothing_figure(tables["smoothing"])
    yield from _cross_model_figure(tables["cross_model"])
    yield from _trajectory_figures(tables)
    yield from _cooperation_figure(tables["moves"])
    yield from _payoff_figures(tables["games"])
    yield from islice(_metadata_figures(analysis), _MAX_METADATA_CHARTS)


def _effect_figures(tables: Tables) -> Iterator[Figure]:
    """Yield each panel of the forest plot of effects."""
    for panel in forest_panels(tables):
        rows = []
        for line in panel.lines:
            effect = line.effect
            comparison = f"{effect['first']} − {effect['second']}"
            basis = effect["method"]
            if effect["measure"] != panel.name:  # Otherwise the axis names it.
                basis = f"{effect['measure']}, {basis}"
            if effect["scenario"]:
                basis = f"{effect['scenario']}, {basis}"
            if effect["models_disagree"]:
                basis += "; the models disagree"
            outer = line.general or line.fixed
            rows.append(
                {
                    "line": f"{comparison} ({basis}) {flag_signs(effect)}",
                    "series": effect["method"],
                    "value": line.value,
                    "low": outer.low,
                    "high": outer.high,
                    "low_fixed": line.fixed.low,
                    "high_fixed": line.fixed.high,
                }
            )
        chart = charts.interval_chart(
            pl.DataFrame(rows), axis_title=panel.title, series_title="method", zero_line=True
        )
        yield Figure("effects", f"effects_{panel.name}", chart)


def _trajectory_figures(tables: Tables) -> Iterator[Figure]:
    """Yield the charts of the mean trajectories and of single replies', if any is scored."""
    summary = tables["trajectory_summary"]
    if summary.is_empty():
        return
    means = trajectories.mean_curves(summary)
    is_truncated = trajectories.count_panels(summary) > trajectories.MAX_PANELS
    alt = _alt_text(
        "The mean probability of the likeliest option, at the start and the end of the replies",
        means.filter(pl.col("fraction").is_in([0.0, 1.0]), rank=1).sort("probability"),
        "{panel:.200}, {label:.50} at {fraction:g}: {probability:.2f}",
    )
    chart = charts.mean_trajectory_chart(means)
    yield Figure("trajectories", "trajectories", chart, alt, is_truncated)
    chart = charts.reply_trajectory_chart(trajectories.reply_curves(tables["trajectory"], means))
    alt = "The probability of the likeliest option along each of the first replies"
    yield Figure("trajectories", "trajectories_by_reply", chart, alt, is_truncated)


def _smoothing_figure(smoothing: pl.DataFrame) -> Iterator[Figure]:
    """Yield the chart of each model's mean KL at each smoothing weight.

    The means are over the scenarios and variants that every model has. If there are none, there is
    no chart.
    """
    model_count = pl.col("model").n_unique()
    has_every_model = model_count.over("scenario", "variant") == model_count
    means = (
        smoothing.filter(_IS_NOT_LEFT_OUT)
        .filter(has_every_model)
        .group_by("smoothing", "model")
        .agg(pl.mean("kl"), signs=_SIGNS_OF_GROUP)
        .with_columns(model=pl.col("model") + pl.col("signs"))
        .sort("smoothing", "model")
    )
    if means.is_empty():
        return
    alt = _alt_text(
        "Each model's mean gap at three smoothing weights",
        means.sort("kl"),
        "{model:.200} at {smoothing}: {kl:.3g}",
    )
    yield Figure("smoothing", "smoothing", charts.smoothing_chart(means), alt, _is_too_long(means))


def _cross_model_figure(cross_model: pl.DataFrame) -> Iterator[Figure]:
    """Yield the matrix of each model's mean hit rate on each model, if there are several.

    The means are over the scenarios and variants that all pairs of models have, with the same
    number of prompts.
    """
    pair = ("actor_model", "mentalizer_model")
    setting = ("scenario", "variant", "method")
    pair_count = pl.struct(pair).n_unique()
    has_every_pair = pair_count.over(setting) == pair_count
    has_equal_prompts = pl.col("prompts").n_unique().over(setting) == 1
    # "exact" sorts before "sampled", so exact scores are used where any are left.
    is_preferred_method = pl.col("method") == pl.min("method")
    percent = (100 * pl.mean("hit_rate")).round(1)
    means = (
        cross_model.filter(_IS_NOT_LEFT_OUT)
        .drop_nulls("hit_rate")
        .filter(has_every_pair, has_equal_prompts)
        .filter(is_preferred_method)
        .group_by(pair, maintain_order=True)
        .agg(pl.mean("hit_rate"), percent=percent, signs=_SIGNS_OF_GROUP)
        .with_columns(text=pl.format("{}%{}", "percent", "signs"))
    )
    if len(means) < 2:
        return
    alt = _alt_text(
        "Each Mentalizer's hit rate on each Actor",
        means.sort("hit_rate"),
        "{mentalizer_model:.200} on {actor_model:.200}: {text}",
    )
    # Whole models are left out, as a missing tile would look like a hit rate of 0.
    models = means["actor_model"].unique(maintain_order=True).to_list()
    means = means.filter(pl.all_horizontal(pl.col(pair).is_in(models[: charts.MAX_MATRIX_MODELS])))
    with_text = len(models) <= charts.MAX_MODELS_WITH_TILE_TEXT
    if not with_text:
        # The signs move from the tiles to the names. Each model gets those of its own cells.
        diagonal = means.filter(actor_model=pl.col("mentalizer_model"))
        names = {model: model + signs for model, signs in diagonal["actor_model", "signs"].rows()}
        means = means.with_columns(pl.col(pair).replace(names))
    chart = charts.hit_rate_matrix(means, with_text=with_text)
    yield Figure("cross_model", "cross_model", chart, alt, len(models) > charts.MAX_MATRIX_MODELS)


def _cooperation_figure(moves: pl.DataFrame) -> Iterator[Figure]:
    """Yield the chart of how often each game's cooperative move is played, if any game has one."""
    cooperative = moves.filter(_IS_NOT_LEFT_OUT, "is_cooperative").with_columns(
        scenario=pl.format("{}: {}", "scenario", "move")
    )
    rows = _interval_rows(cooperative, value_column="share", bounds_prefix="share")
    if rows.is_empty():
        return
    axis_title = "share of the cooperative move"
    chart = charts.interval_chart(rows, axis_title=axis_title, series_title="scenario")
    yield Figure("moves", "moves", chart, is_truncated=_is_too_long(rows))


def _payoff_figures(games: pl.DataFrame) -> Iterator[Figure]:
    """Yield a chart of expected payoffs for each unit that the games pay in."""
    for number, (unit, unit_games) in enumerate(_games_by_unit(games).items(), 1):
        rows = _interval_rows(unit_games, value_column="expected_payoff", bounds_prefix="payoff")
        chart = charts.interval_chart(rows, axis_title=f"expected {unit}", series_title="scenario")
        alt = _alt_text(
            f"Expected {unit}", rows.sort("value"), "{line:.200}, {series:.200}: {value:.3g}"
        )
        yield Figure("games", f"games_{number}", chart, alt, _is_too_long(rows))


def _metadata_figures(analysis: Analysis) -> Iterator[Figure]:
    """Yield a chart of each kind of score against each number in the models' metadata that varies."""
    scores = {"gap, nats": analysis.tables["kl"].filter(_IS_NOT_LEFT_OUT).with_columns(y="kl")}
    for unit, games in _games_by_unit(analysis.tables["games"]).items():
        scores[unit] = games.with_columns(y="expected_payoff")
    values_by_field: dict[str, dict[str, float]] = {}
    for model, metadata in analysis.catalog.metadata.items():
        for field, value in metadata.items():
            values_by_field.setdefault(field, {})[model] = value

    number = 0
    for field, value_by_model in values_by_field.items():
        x = pl.col("model").replace_strict(value_by_model, default=None, return_dtype=pl.Float64)
        for score_title, table in scores.items():
            rows = table.select(
                "model",
                "variant",
                "y",
                scenario=pl.format("{} ({})", "scenario", "method"),
                flagged=pl.col("flags").is_not_null(),
                signs=flag_signs_suffix(pl.col("flags")),
                x=x,
            ).drop_nulls(["x", "y"])
            if rows["x"].n_unique() < 2:
                continue
            number += 1
            chart = charts.metadata_chart(rows, x_title=field, y_title=score_title)
            alt = _alt_text(
                f"{score_title} against {field}",
                rows.sort("y"),
                "{model:.200}, {scenario:.200}, {variant:.200}: {y:.3g}{signs}",
            )
            yield Figure("metadata", f"metadata_{number}", chart, alt, _is_too_long(rows))


def _games_by_unit(games: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Group the games that have a usable payoff, under titles such as "years (lower is better)"."""
    scored = games.filter(_IS_NOT_LEFT_OUT).drop_nulls("expected_payoff")
    return {
        f"{unit or 'payoff'} ({better} is better)": rows
        for (unit, better), rows in scored.partition_by("unit", "better", as_dict=True).items()
    }


def _interval_rows(cells: pl.DataFrame, *, value_column: str, bounds_prefix: str) -> pl.DataFrame:
    """Return the rows for an interval chart with a series for each scenario.

    The chart has a line for each model, variant and method, named with the signs of all its rows'
    flags. The interval is in the columns `<bounds_prefix>_low` and `<bounds_prefix>_high`.
    """
    line_key = ("model", "variant", "method")
    return cells.select(
        line=pl.concat_str(line_key, separator=" · ") + _SIGNS_OF_GROUP.over(line_key),
        series="scenario",
        value=value_column,
        low=f"{bounds_prefix}_low",
        high=f"{bounds_prefix}_high",
    )


def _is_too_long(rows: pl.DataFrame) -> bool:
    """Return whether a chart of these rows leaves some of them out."""
    return len(rows) > charts.MAX_CHART_ROWS


def _alt_text(title: str, ascending: pl.DataFrame, row_template: str) -> str:
    """Describe a chart for a screen reader: by all of its rows, or by the two extremes of many.

    The rows are sorted by the value that is drawn. `row_template` is a format string of their columns.
    """
    rows = ascending.to_dicts()
    introduction = "From lowest to highest"
    if len(rows) > _MAX_ALT_TEXT_VALUES:
        introduction = f"The lowest and highest of {len(rows)}"
        rows = [rows[0], rows[-1]]
    values = "; ".join(row_template.format(**row) for row in rows)
    return f"{title}. {introduction}: {values}."
