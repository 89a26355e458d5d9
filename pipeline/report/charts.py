"""Describing each kind of chart in Vega-Lite. Each function returns a specification.

Names from a study or a reply reach a chart only as data, and never as part of a Vega expression.

The KL score is the gap between the answers of the Actor and those of the Mentalizer, which tries to
predict them. Its verdict is "close", "differs" or "cannot tell". A method is one way of computing
it: the likelihood method compares whole replies token by token, and so needs a caveat of its own.
Smoothing is the weight of the uniform distribution that is mixed in to keep the score finite. The
hit rate is the chance that the Mentalizer gives the Actor's answer.
"""

from collections.abc import Iterable

import polars as pl

from pipeline.report.formatting import VERDICT_MARKS, Row, flag_signs, format_number
from pipeline.report.svg import ChartSpec
from pipeline.text import printable

MAX_CHART_ROWS = 800  # Further rows are not drawn.
# A larger matrix is shrunk to fit the page, where any text in its tiles would be too small to read.
MAX_MODELS_WITH_TILE_TEXT = 16
MAX_MATRIX_MODELS = 64

_KEPT_AT_EACH_END = 80  # This many characters of a long name are drawn from each end.
_DATA_ORDER = None  # As a sort order, this keeps the categories in the order of the rows.
DARKEST_KL = 3  # In nats. Any larger score has the same colour.
_LARGEST_KL = 1000.0  # It stands for an infinite one, which JSON cannot hold.
_LOG_AXIS_RATIO = 10  # An axis is logarithmic if its values span more than this factor.

_BLUES = ["#e3eefa", "#3d8bd6"]
_GREENS = ["#e8f5ec", "#56b576"]
_PALE_GREY = "#ececec"

_STYLE = {
    "aria": False,  # Vega-Lite would paste axis titles into the expressions that make ARIA labels.
    # To limit a label's width Vega measures it again, which doubles the time that a chart takes.
    # `_chart_text` has already shortened the long ones.
    "axis": {"labelLimit": 0, "labelFontSize": 11},
    "legend": {"orient": "bottom", "columns": 3, "labelLimit": 200},
    "view": {"stroke": None},
}
_SLANTED_AT_TOP = {"orient": "top", "labelAngle": -30}  # The axis of a matrix's columns.
_KEY_STYLE = {"fontSize": 11, "fontWeight": "normal", "subtitleFontSize": 11}
_TWO_INTERVALS_KEY = _KEY_STYLE | {
    "text": "95% intervals: thick for the prompts that were asked, thin for others like them"
}
_TWO_BANDS_KEY = _KEY_STYLE | {
    "text": "95% intervals: dark on these prompts, pale on others like them. Dashes: R-squared"
}


def kl_shade(kl: float | None) -> float:
    """Return the strength of a KL's colour, from 0 to 1, on one scale for every report."""
    if kl is None:
        return 0.0
    return min(1.0, (kl / DARKEST_KL) ** 0.5)


def kl_heat_map(kl: pl.DataFrame) -> ChartSpec:
    """Draw the `kl` table as tiles that are coloured by their value and marked with their verdict."""
    position = {
        "x": _nominal("scenario", sort=_DATA_ORDER, title=None, axis=_SLANTED_AT_TOP),
        "y": _nominal("line", sort=_DATA_ORDER, title=None),
    }
    scale = {"type": "sqrt", "domain": [0, DARKEST_KL], "range": _BLUES, "clamp": True}
    blues = _quantitative("kl", title="gap, nats", scale=scale)
    colour = {"condition": {"test": "datum.is_reliable", **blues}, "value": _PALE_GREY}
    tiles = _marks("rect", position | {"color": colour}, stroke="white")
    scores = _marks("text", position | {"text": _nominal("text")})
    marks = "; ".join(f"{mark} {verdict}" for verdict, mark in VERDICT_MARKS.items())
    return _draw(
        data=_inline_data(_heat_map_tile(row) for row in kl.head(MAX_CHART_ROWS).to_dicts()),
        layer=[tiles, scores],
        title={"text": "The gap (KL), in nats", "subtitle": [f"{marks}; grey is unreliable"]},
        width={"step": 96},
        height={"step": 26},
    )


def _heat_map_tile(row: Row) -> Row:
    """Return the data of the tile for one row of the `kl` table."""
    return {
        "line": f"{row['model']} · {row['variant']} · {row['method']}",
        "scenario": row["scenario"],
        "kl": min(row["kl"] or 0.0, _LARGEST_KL),
        "text": f"{format_number(row['kl'])} {VERDICT_MARKS[row['verdict']]} {flag_signs(row)}",
        "is_reliable": row["kl"] is not None and not row["left_out"],
    }


def ranking_chart(rows: pl.DataFrame, *, title: str, axis_title: str, is_share: bool) -> ChartSpec:
    """Draw each row's `value` as a dot on a bar from `low` to `high`, beside its `name`, in order."""
    names = {"y": _nominal("name", sort=_DATA_ORDER, title=None)}
    axis = {"title": _chart_text(axis_title), "scale": {"zero": False}}
    if is_share:
        axis["axis"] = {"format": "%"}
    bars = _marks("rule", names | {"x": _quantitative("low", **axis), "x2": {"field": "high"}})
    dots = _marks(
        "point", names | {"x": _quantitative("value", **axis)}, filled=True, opacity=1, size=50
    )
    return _draw(
        data=_inline_data(rows.to_dicts()),
        layer=[bars, dots],
        title={"text": _chart_text(title), "subtitle": ["Bars are 95% intervals"]},
        width=380,
        height={"step": 18},
    )


def interval_chart(
    rows: pl.DataFrame, *, axis_title: str, series_title: str, zero_line: bool = False
) -> ChartSpec:
    """Draw each row as a dot at `value` on a horizontal bar from `low` to `high`.

    The rows that share a `line` are drawn close together under that name, each in the colour of its
    `series`. `zero_line` adds a vertical rule at 0. If the rows have `low_fixed` and `high_fixed`,
    which is the interval on the study's own prompts, that is drawn as a thick bar, with a key.
    """
    grid_between_lines = {"grid": True, "tickBand": "extent"}
    line_and_series = {
        "y": _nominal(
            "line", sort=_DATA_ORDER, title=None, axis=grid_between_lines, scale={"padding": 0}
        ),
        "yOffset": _nominal("series", scale={"paddingOuter": 0.4}),
        "color": _nominal("series", title=_chart_text(series_title)),
    }
    layers = []
    if zero_line:
        rule = _marks("rule", {"x": _quantitative("zero")}, color="#555")
        layers.append(rule | {"data": _inline_data([{"zero": 0}])})
    ends = {"x": _quantitative("low", title=_chart_text(axis_title)), "x2": {"field": "high"}}
    bars = _marks("rule", line_and_series | ends, strokeWidth=1.5)
    dots = _marks(
        "point", line_and_series | {"x": _quantitative("value")}, filled=True, opacity=1, size=50
    )
    layers.append(bars)
    key = {"title": _KEY_STYLE | {"text": "Bars are 95% intervals"}}
    if "low_fixed" in rows:
        fixed_ends = {
            "x": ends["x"] | {"field": "low_fixed"},
            "x2": {"field": "high_fixed"},
        }
        layers.append(_marks("rule", line_and_series | fixed_ends, strokeWidth=4))
        key = {"title": _TWO_INTERVALS_KEY}
    layers.append(dots)

    pixels_per_line = max(18, 6 + 7 * rows["series"].n_unique())
    height = pixels_per_line * rows.head(MAX_CHART_ROWS)["line"].n_unique()
    return _draw(data=_inline_data(rows.to_dicts()), layer=layers, width=380, height=height, **key)


def smoothing_chart(means: pl.DataFrame) -> ChartSpec:
    """Draw a line for each `model`, of its mean `kl` at each `smoothing` weight."""
    encoding = {
        "x": _ordinal("smoothing", title="smoothing weight", axis={"labelAngle": 0}),
        "y": _quantitative("kl", title="mean gap over shared cells"),
        "color": _nominal("model"),
    }
    lines = _marks("line", encoding, point=True)
    return _draw(data=_inline_data(means.to_dicts()), **lines, width=300, height=200)


def hit_rate_matrix(means: pl.DataFrame, *, with_text: bool) -> ChartSpec:
    """Draw a tile for each `actor_model` and `mentalizer_model`, coloured by its `hit_rate`.

    Either each tile holds its `text`, or the tiles are small.
    """
    position = {
        "x": _nominal("mentalizer_model", title="Mentalizer", axis=_SLANTED_AT_TOP),
        "y": _nominal("actor_model", title="Actor"),
    }
    key = {"title": "hit rate", "format": ".0%"}
    greens = _quantitative("hit_rate", legend=key, scale={"range": _GREENS, "zero": True})
    tiles = _marks("rect", position | {"color": greens}, stroke="white")
    data = _inline_data(means.to_dicts(), max_rows=MAX_MATRIX_MODELS**2)
    if not with_text:
        return _draw(data=data, **tiles, width={"step": 22}, height={"step": 18})
    texts = _marks("text", position | {"text": _nominal("text")})
    return _draw(data=data, layer=[tiles, texts], width={"step": 80}, height={"step": 34})


def metadata_chart(rows: pl.DataFrame, *, x_title: str, y_title: str) -> ChartSpec:
    """Draw `y`, a KL or a game's payoff, against a number `x` that describes each model.

    `x` may be its size, for example. There is a line for each `scenario` and a panel for each
    `variant`. A point whose score has a caveat is `flagged`, and is a cross. The x axis is
    logarithmic if its values are positive and span over a factor of ten.
    """
    xs = rows["x"].to_list()
    use_log_axis = min(xs) > 0 and max(xs) > _LOG_AXIS_RATIO * min(xs)
    x_scale = {"type": "log" if use_log_axis else "linear", "zero": False}
    encoding = {
        "x": _quantitative("x", title=_chart_text(x_title), scale=x_scale),
        "y": _quantitative("y", title=_chart_text(y_title)),
        "color": _nominal("scenario"),
    }
    shape_scale = {"domain": [False, True], "range": ["circle", "cross"]}
    shapes = _nominal("flagged", title="has a warning", scale=shape_scale)
    lines = _marks("line", encoding, strokeWidth=1)
    points = _marks("point", encoding | {"shape": shapes}, filled=True, size=45)
    return _draw(
        data=_inline_data(rows.to_dicts()),
        facet=_nominal("variant", title=None),
        columns=3,
        spec={"layer": [lines, points], "width": 190, "height": 150},
    )


def mean_trajectory_chart(rows: pl.DataFrame) -> ChartSpec:
    """Draw each `label`'s `probability` along the replies, in a band for each of its intervals.

    The `r_squared` of the label of `rank` 1 is a dashed line. There is a plot for each `panel`.
    """
    position = _trajectory_axes("probability, and R-squared")
    colour = {"color": _nominal("label", title="option")}
    bands = []
    for low, high in (("low", "high"), ("low_fixed", "high_fixed")):
        ends = {"y": position["y"] | {"field": low}, "y2": {"field": high}}
        bands.append(_marks("area", position | colour | ends, opacity=0.13))
    lines = _marks("line", position | colour, point=True)
    fit = {"y": position["y"] | {"field": "r_squared"}}
    dashes = _marks("line", position | fit, color="#333", strokeDash=[4, 3], strokeWidth=1.5)
    dashes["transform"] = [{"filter": "datum.rank == 1"}]
    return _draw_panels(rows, [*bands, lines, dashes], title=_TWO_BANDS_KEY)


def reply_trajectory_chart(rows: pl.DataFrame) -> ChartSpec:
    """Draw a line of `probability` for each `reply`, coloured by its `answer`, in each `panel`."""
    encoding = _trajectory_axes("probability") | {
        "color": _nominal("answer", title="final answer"),
        "detail": _nominal("reply"),
    }
    return _draw_panels(rows, [_marks("line", encoding, strokeWidth=1, opacity=0.6)])


def _trajectory_axes(y_title: str) -> dict[str, ChartSpec]:
    whole_range = {"domain": [0, 1]}
    return {
        "x": _quantitative("fraction", title="share of the reply kept", scale=whole_range),
        "y": _quantitative("probability", title=y_title, scale=whole_range, stack=None),
    }


def _draw_panels(rows: pl.DataFrame, layers: list[ChartSpec], **chart: object) -> ChartSpec:
    """Draw all the rows, with a plot for each `panel`. That is its title, with lines ended by " | "."""
    header = {"labelExpr": "split(datum.value, ' | ')", "labelLimit": 240}
    return _draw(
        data=_inline_data(rows.to_dicts(), max_rows=len(rows)),
        facet=_nominal("panel", title=None, header=header),
        columns=min(3, rows["panel"].n_unique()),
        spec={"layer": layers, "width": 220, "height": 150},
        resolve={"axis": {"x": "independent"}},  # a shared one is also drawn under empty places
        **chart,
    )


def _chart_text(text: str) -> str:
    """Return the text on one line, with control codes spelt out and a long middle cut away."""
    text = printable(text).replace("\n", " ")
    if len(text) <= 2 * _KEPT_AT_EACH_END:
        return text
    return f"{text[:_KEPT_AT_EACH_END]}…{text[-_KEPT_AT_EACH_END:]}"


def _inline_data(rows: Iterable[Row], max_rows: int = MAX_CHART_ROWS) -> ChartSpec:
    """Return the first `max_rows` rows as Vega-Lite data, with strings made fit to draw."""
    values = []
    for row in list(rows)[:max_rows]:
        texts = {name: _chart_text(value) for name, value in row.items() if isinstance(value, str)}
        values.append(row | texts)
    return {"values": values}


def _nominal(field: str, **properties: object) -> ChartSpec:
    return {"field": field, "type": "nominal", **properties}


def _ordinal(field: str, **properties: object) -> ChartSpec:
    return {"field": field, "type": "ordinal", **properties}


def _quantitative(field: str, **properties: object) -> ChartSpec:
    return {"field": field, "type": "quantitative", **properties}


def _marks(kind: str, encoding: ChartSpec, **style: object) -> ChartSpec:
    """Return a layer with a mark for each row. `encoding` says which field each channel shows."""
    return {"mark": {"type": kind, **style}, "encoding": encoding}


def _draw(**chart: object) -> ChartSpec:
    """Return the chart that has these top-level properties, in the common style."""
    return {"config": _STYLE, **chart}


def with_key(chart: ChartSpec, key: str) -> ChartSpec:
    """Return the chart with one more line of explanation under its title, unless `key` is empty."""
    if not key:
        return chart
    key = _chart_text(key)
    if "title" not in chart:
        return chart | {"title": _KEY_STYLE | {"text": key}}
    subtitle = [*chart["title"].get("subtitle", []), key]
    return chart | {"title": chart["title"] | {"subtitle": subtitle}}
