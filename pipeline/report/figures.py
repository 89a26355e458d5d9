"""Which charts a store's tables support, and the figures behind each."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pipeline.analysis.tables import Analysis
from pipeline.report import charts
from pipeline.report.caveats import signs, signs_of
from pipeline.report.downloads import data_address
from pipeline.report.forest import forest
from pipeline.report.sources import shown_tables

_MOST_TOLD = 12  # values, in an alt text
_COUNTS = pl.col("left_out").is_null()
_MOST_METADATA_CHARTS = 8


@dataclass(frozen=True)
class Figure:
    section: str
    name: str  # of its SVG file; never from the user's text
    svg: str
    alt: str = ""  # none if it is only a download of what the page draws itself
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
    if len(tables["kl"]):
        yield Figure("scores", "scores", charts.heat_map(tables["kl"]))
    yield from _effects(tables)
    yield from _smoothing(tables["smoothing"])
    yield from _cross_model(tables["cross_model"])
    yield from _moves(tables["moves"])
    yield from _payoffs(tables["games"])
    yield from _metadata(analysis)


def _effects(tables: Mapping[str, pl.DataFrame]) -> Iterator[Figure]:
    for panel in forest(tables):
        rows = [
            {
                "line": f"{line['first']} against {line['second']} ({line['measure']}, {line['method']}) {signs(line)}",
                "series": line["method"],
                **{name: line[name] for name in ("value", "low", "high")},
            }
            for line in panel.lines
        ]
        svg = charts.intervals(pl.DataFrame(rows), panel.title, "method", zero_line=True)
        yield Figure("effects", f"effects_{panel.name}", svg)


def _smoothing(smoothing: pl.DataFrame) -> Iterator[Figure]:
    models = pl.col("model").n_unique()
    means = (
        smoothing.filter(_COUNTS)
        .filter(models.over("scenario", "variant") == models)
        .group_by("smoothing", "model")
        .agg(pl.mean("kl"), signs=_all_signs())
        .with_columns(model=pl.col("model") + pl.col("signs"))
        .sort("smoothing", "model")
    )
    if len(means):
        title = "Each model's mean gap at three smoothing weights"
        alt = _alt(title, means, "kl", "{model:.200} at {smoothing}: {kl:.3g}")
        yield Figure("smoothing", "smoothing", charts.ranking(means), alt, _is_cut_short(means))


def _cross_model(cross: pl.DataFrame) -> Iterator[Figure]:
    """Over the cells in which all pairs of models have the same prompts, and exactly if it can be."""
    pair, cell = ("actor_model", "mentalizer_model"), ("scenario", "variant", "method")
    pairs = pl.struct(pair).n_unique()
    share = (100 * pl.mean("hit_rate")).round(1)
    means = (
        cross.filter(_COUNTS)
        .drop_nulls("hit_rate")
        .filter(pairs.over(cell) == pairs, pl.col("prompts").n_unique().over(cell) == 1)
        .filter(pl.col("method") == pl.min("method"))
        .group_by(pair, maintain_order=True)
        .agg(pl.mean("hit_rate"), text=pl.format("{}%{}", share, _all_signs()))
    )
    if len(means) > 1:
        title = "Each Mentalizer's hit rate on each Actor"
        alt = _alt(
            title, means, "hit_rate", "{mentalizer_model:.200} on {actor_model:.200}: {text}"
        )
        yield Figure("cross_model", "cross_model", charts.matrix(means), alt, _is_cut_short(means))


def _moves(moves: pl.DataFrame) -> Iterator[Figure]:
    named = moves.filter(_COUNTS, "is_cooperative").with_columns(
        scenario=pl.format("{}: {}", "scenario", "move")
    )
    if len(rows := _by_line(named, "share", "share")):
        title = "share of the cooperative move"
        yield Figure("moves", "moves", charts.intervals(rows, title, "scenario", zero_line=False))


def _payoffs(games: pl.DataFrame) -> Iterator[Figure]:
    for number, (title, game) in enumerate(_by_unit(games).items(), 1):
        rows = _by_line(game, "expected_payoff", "payoff")
        svg = charts.intervals(rows, f"expected {title}", "scenario", zero_line=False)
        alt = _alt(f"Expected {title}", rows, "value", "{line:.200}, {series:.200}: {value:.3g}")
        yield Figure("games", f"games_{number}", svg, alt, _is_cut_short(rows))


def _metadata(analysis: Analysis) -> Iterator[Figure]:
    scores = {"KL, nats": analysis.tables["kl"].filter(_COUNTS).with_columns(y="kl")}
    for title, game in _by_unit(analysis.tables["games"]).items():
        scores[title] = game.with_columns(y="expected_payoff")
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
                scenario=pl.format("{} ({})", "scenario", "method"),
                doubtful=pl.col("flags").is_not_null(),
                signs=signs_of(pl.col("flags")),
                x=x,
            ).drop_nulls(["x", "y"])
            if rows["x"].n_unique() > 1 and made < _MOST_METADATA_CHARTS:
                made += 1
                svg = charts.against_metadata(rows, name, title)
                form = "{model:.200}, {scenario:.200}, {variant:.200}: {y:.3g}{signs}"
                alt = _alt(f"{title} against {name}", rows, "y", form)
                yield Figure("metadata", f"metadata_{made}", svg, alt, _is_cut_short(rows))


def _by_unit(games: pl.DataFrame) -> dict[str, pl.DataFrame]:
    scored = games.filter(_COUNTS).drop_nulls("expected_payoff")
    return {
        f"{unit or 'payoff'} ({better} is better)": rows
        for (unit, better), rows in scored.partition_by("unit", "better", as_dict=True).items()
    }


def _by_line(cells: pl.DataFrame, value: str, interval: str) -> pl.DataFrame:
    """For `charts.intervals`, with a series for each scenario."""
    line = ("model", "variant", "method")
    return cells.select(
        line=pl.concat_str(line, separator=" · ") + _all_signs().over(line),
        series="scenario",
        value=value,
        low=f"{interval}_low",
        high=f"{interval}_high",
    )


def _all_signs() -> pl.Expr:
    """Of the rows that go into one mark."""
    return signs_of(pl.col("flags").str.join(","))


def _is_cut_short(rows: pl.DataFrame) -> bool:
    return len(rows) > charts.MOST_MARKS


def _alt(title: str, rows: pl.DataFrame, value: str, form: str) -> str:
    known = rows.sort(value).to_dicts()
    told = known if len(known) <= _MOST_TOLD else [known[0], known[-1]]
    which = "From lowest to highest" if told is known else f"The lowest and highest of {len(known)}"
    return f"{title}. {which}: {'; '.join(form.format(**row) for row in told)}."
