"""The layout of the forest plot, which shows each effect as a dot with its 95% intervals.

An effect is a mean difference between two sides, `first` and `second`, such as two models. A finding
is the conclusion about one such comparison, and rests on one of its effects. The page draws the plot
in HTML from the positions given here, so that it fits any screen.

An effect's measure is what is compared: the overlap or the gap (KL) between a model's answers and its
copy's predictions, or a share, such as how often a move is played. Its method is how that was
computed, such as from samples or exactly from token probabilities.

An effect's fixed interval is for the study's own prompts, and allows for sampling error alone. With
enough prompts it also has a general interval, for other prompts like them.
"""

import math
from typing import NamedTuple

import polars as pl

from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.measures import PAYOFF
from pipeline.analysis.score_rows import FIT
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.statistics.clustered_mean import LIKE_THESE
from pipeline.report.described import NOT_SHARES, shown_measures
from pipeline.report.formatting import Row, Tables
from storage.catalog import SHARE_OF, U_CURVE

_MAX_LINES = 150  # In all panels together.
MAX_MODEL_PAIRS = 15  # That are shown one by one, which is those of six models.
_MEASURE_NAMES = {
    "kl": "gap",
    "hit_rate": "hit rate",
    "match_rate": "match rate",
    "self_agreement": "self-agreement",
}
_ROUNDING_ERROR = 1e-9
_COMPARISON_KEY = ["kind", "first", "second"]
# One wide interval must not squash the rest, so the axis ends at this multiple of the largest effect.
_MAX_AXIS_TO_EFFECT = 3
_MIN_AXIS_LIMIT = 0.1  # The shortest half-axis, in nats or as a share.


class ForestBar(NamedTuple):
    """One interval, in its panel's unit."""

    low: float
    high: float
    # The positions along the axis, from 0 at the left end to 100 at the right.
    low_percent: float
    high_percent: float


class ForestLine(NamedTuple):
    """One effect, in its panel's unit. It is the `first` side of its row less the `second`."""

    effect: Row  # From the `effects` table, with `deciding` set if its finding rests on it.
    value: float
    value_percent: float  # Its position along the axis.
    fixed: ForestBar
    general: ForestBar | None
    value_text: str
    size_text: str  # The value with its unit, and its main interval.
    interval_texts: list[str]  # Of those that have any width.


class ForestPanel(NamedTuple):
    """The effects that share a unit, on an axis with 0 in the middle."""

    name: str
    title: str
    axis_limit: str  # How far the axis goes each way.
    lines: list[ForestLine]


class _Unit(NamedTuple):
    """The unit of one panel, with that panel's name and title."""

    name: str
    title: str
    scale: int  # Turns a difference into a plotted value.
    number_format: str
    suffix: str = ""  # Follows a value.
    least_axis_limit: float = _MIN_AXIS_LIMIT  # Before scaling.


_NATS = _Unit(
    "kl",
    "The first side's gap less the second's, in nats. Below 0, the first predicts better",
    1,
    "+.3f",
    " nats",
)
_OVERLAP = _Unit(
    "overlap",
    "The first side's overlap less the second's, in percentage points",
    100,
    "+.1f",
    " points",
)
_POINTS = _Unit(
    "share",
    "The first side's share less the second's, in percentage points",
    100,
    "+.1f",
    " points",
)


def forest_panels(tables: Tables) -> list[ForestPanel]:
    """Return the panels of all the effects that findings do, or could, rest on."""
    return _panels(_effects_to_plot(tables).head(_MAX_LINES))


def finding_lines(findings: pl.DataFrame) -> list[ForestLine | None]:
    """Return each finding's effect, on an axis that those of one unit share, or None if it has none."""
    rows = findings.with_row_index("order").filter(pl.col("difference").is_finite())
    by_order = {line.effect["order"]: line for panel in _panels(rows) for line in panel.lines}
    return [by_order.get(order) for order in range(len(findings))]


def _panels(effects: pl.DataFrame) -> list[ForestPanel]:
    """Return a panel each for the effects on the overlap, on KL and on shares, if there are any.

    Any other measure, such as a mean, gets a panel for each scenario, whose units it is in.
    """
    has_own_units = pl.col("measure").is_in(NOT_SHARES) | pl.col("measure").str.starts_with(PAYOFF)
    by_unit = {
        _OVERLAP: effects.filter(measure="overlap"),
        _NATS: effects.filter(measure="kl"),
        _POINTS: effects.filter(~pl.col("measure").is_in(["overlap", "kl"]), ~has_own_units),
    }
    others = effects.filter(has_own_units).partition_by("measure", "scenario", as_dict=True)
    for number, ((measure, scenario), rows) in enumerate(others.items(), 1):
        title = f"The first side's {measure} less the second's"
        title += f", in {scenario}" if scenario else ""
        largest = max(map(abs, rows["difference"])) or 1.0
        decimals = max(0, 2 - math.floor(math.log10(largest)))  # For three significant digits.

        by_unit[_Unit(f"measure_{number}", title, 1, f"+,.{decimals}f", "", largest)] = rows
    return [_panel(unit, rows.to_dicts()) for unit, rows in by_unit.items() if len(rows)]


def _effects_to_plot(tables: Tables) -> pl.DataFrame:
    """Return each finding's effects, by every method and every measure that a finding can rest on.

    They are in the order of the findings. The effect that a finding does rest on comes first, and
    has `deciding` set. Only that effect can have `models_disagree` set.
    """
    findings = tables["findings"].with_row_index("order")
    is_model_pair = (pl.col("kind") == "model") & pl.col("claim").is_null()
    if findings.filter(is_model_pair).height > MAX_MODEL_PAIRS:  # The ranking stands for them.
        findings = findings.filter(~is_model_pair)
    cooperative_moves = tables["moves"].filter("is_cooperative")["move"].unique()
    # Besides the overlap and KL, these are how often the Mentalizer repeats an answer that it was
    # shown, how often a function fits its caller, and how often a game's cooperative move is played.
    measures = [
        "overlap",
        "kl",
        "match_rate",
        FIT,
        *(SHARE_OF + move for move in cooperative_moves),
    ]
    finding_bases = findings.select(
        *_COMPARISON_KEY,
        "order",
        "models_disagree",
        finding_method="method",
        finding_measure="measure",
        finding_scenario="scenario",
    )
    same_method = pl.col("method") == pl.col("finding_method")
    same_measure = pl.col("measure") == pl.col("finding_measure")
    same_measure &= pl.col("scenario").eq_missing(pl.col("finding_scenario"))
    shown = shown_measures(tables)
    is_shown_measure = pl.col("measure").is_in(shown["measure"].to_list()) & (
        pl.col("scenario").is_null()
        | pl.struct("scenario", "measure").is_in(
            shown.select("scenario", "measure").to_struct().implode()
        )
    )
    # Sampled guesses are judged on their overlap, and scores from token probabilities on their KL.
    sampled_methods = [name for name, method in METHODS_BY_NAME.items() if method.from_samples]
    is_sampled = pl.col("method").is_in(sampled_methods)
    unused_measure = pl.when(is_sampled).then(pl.lit("kl")).otherwise(pl.lit("overlap"))
    is_usual_measure = pl.col("measure").is_in(measures) & (pl.col("measure") != unused_measure)
    effects = (
        tables["effects"]
        .filter(model=ALL_MODELS)
        .join(finding_bases, _COMPARISON_KEY, maintain_order="left")
        .with_columns(deciding=same_method & same_measure)
        .filter(is_usual_measure | is_shown_measure | pl.col("deciding"))
        .with_columns(pl.col("models_disagree") & pl.col("deciding"))
    )
    # A study may claim that scores form a U-curve, with the weakest and strongest models above
    # those between. Such a claim has no row in `effects`, so its finding is plotted itself.
    u_curves = findings.filter(kind=U_CURVE).with_columns(
        first=pl.format("the lower end of the U-curve in {}", "first"),
        second=pl.lit("its middle"),
        deciding=True,
    )
    rows = pl.concat([effects, u_curves], how="diagonal").filter(pl.col("difference").is_finite())
    return rows.sort("order", ~pl.col("deciding"), maintain_order=True)


def _panel(unit: _Unit, effects: list[Row]) -> ForestPanel:
    """Choose an axis for these effects, of which there is at least one, and place them on it."""
    scale = unit.scale
    largest_effect = max(scale * abs(effect["difference"]) for effect in effects)
    furthest_bound = max(scale * max(-effect["low"], effect["high"]) for effect in effects)
    axis_limit = min(furthest_bound, _MAX_AXIS_TO_EFFECT * largest_effect)
    axis_limit = _round_up_to_one_digit(max(axis_limit, scale * unit.least_axis_limit))
    lines = [_line(effect, unit, axis_limit) for effect in effects]
    return ForestPanel(unit.name, unit.title, f"{axis_limit:,.12g}", lines)


def _line(effect: Row, unit: _Unit, axis_limit: float) -> ForestLine:
    """Place one effect on an axis from -axis_limit to axis_limit. What lies beyond is clipped."""

    def percent_along_axis(amount: float) -> float:
        clipped = max(-1, min(1, amount / axis_limit))
        return 50 + 50 * clipped

    def bar(*ends: float) -> ForestBar:
        low, high = (unit.scale * end for end in ends)
        return ForestBar(low, high, percent_along_axis(low), percent_along_axis(high))

    value = unit.scale * effect["difference"]
    fixed = bar(effect["low_fixed"], effect["high_fixed"])
    general = bar(effect["low"], effect["high"]) if effect["scope"] == LIKE_THESE else None
    interval_texts = [
        f"[{interval.low:{unit.number_format}}, {interval.high:{unit.number_format}}] {scope}"
        for interval, scope in ((fixed, "on these prompts"), (general, "on others like them"))
        if interval and interval.high > interval.low
    ]
    # A value that rounds to 0 gets no minus sign. A bound keeps its own, which decides a verdict.
    value_text = format(value, unit.number_format.replace("+", "+z"))
    main = general or fixed
    size_text = f"{_measure_name(effect['measure'])} {value_text}{unit.suffix}"
    if main.high - main.low > _ROUNDING_ERROR:
        size_text += f" [{main.low:{unit.number_format}}, {main.high:{unit.number_format}}]"
    return ForestLine(
        effect=effect,
        value=value,
        value_percent=percent_along_axis(value),
        fixed=fixed,
        general=general,
        value_text=value_text,
        size_text=size_text,
        interval_texts=interval_texts,
    )


def _measure_name(measure: str) -> str:
    """Return what the page calls a measure of the `effects` table."""
    if measure.startswith(PAYOFF):  # Its name may go on with its unit.
        return PAYOFF
    if measure.startswith(SHARE_OF):
        return f'"{measure.removeprefix(SHARE_OF)}"'
    return _MEASURE_NAMES.get(measure, measure)


def _round_up_to_one_digit(value: float) -> float:
    """Round a positive number up to one significant digit, so that 0.23 becomes 0.3."""
    power_of_ten = 10.0 ** math.floor(math.log10(value))
    # The 1e-9 stops a floating-point error from pushing a round number, such as 0.3, up a step.
    return math.ceil(value / power_of_ten - 1e-9) * power_of_ten
