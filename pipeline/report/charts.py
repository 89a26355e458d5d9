"""Drawing each kind of chart with Altair, as the text of an SVG file.

Names from a study or a reply reach a chart only as data, and never as part of a Vega expression.

The KL score is the gap between the answers of the Actor and those of the Mentalizer, which tries to
predict them. Its verdict is "close", "differs" or "cannot tell". A method is one way of computing
it: the likelihood method compares whole replies token by token, and so needs a caveat of its own.
Smoothing is the weight of the uniform distribution that is mixed in to keep the score finite. The
hit rate is the chance that the Mentalizer gives the Actor's answer.
"""

from collections.abc import Iterable
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from pipeline.analysis.verdict import CLOSE, DIFFERS
from pipeline.report.formatting import METHOD_DESCRIPTIONS, Row, format_score
from pipeline.text import printable

MAX_CHART_ROWS = 800  # Further rows are not drawn.

_KEPT_AT_EACH_END = 80  # This many characters of a long name are drawn from each end.
_DATA_ORDER = None  # As a sort order, this keeps the categories in the order of the rows.
_DARKEST_KL = 3  # In nats. Any larger score has the same colour.
_LOG_AXIS_RATIO = 10  # An axis is logarithmic if its values span more than this factor.

_BLUES = ["#e3eefa", "#3d8bd6"]
_GREENS = ["#e8f5ec", "#56b576"]
_PALE_GREEN = "#cdebd6"
_PALE_GREY = "#ececec"


def start_engine() -> None:
    """Draw a trivial chart ahead of time, since the first chart is slow whatever it shows."""
    _to_svg(_chart([{"x": 0}]).mark_text().encode(text="x:Q"))


def kl_shade(kl: float | None) -> float:
    """Return the strength of a KL's colour, from 0 to 1, on one scale for every report."""
    if kl is None:
        return 0.0
    return min(1.0, (kl / _DARKEST_KL) ** 0.5)


def kl_heat_map(kl: pl.DataFrame) -> str:
    """Draw the `kl` table as tiles that are coloured by their verdict, with scenarios across."""
    base = _chart(_heat_map_tile(row) for row in kl.to_dicts()).encode(
        x=alt.X("scenario:N", sort=_DATA_ORDER, title=None).axis(orient="top", labelAngle=-30),
        y=alt.Y("line:N", sort=_DATA_ORDER, title=None),
    )
    blues = alt.Color("shade:Q", legend=None).scale(domain=[0, 1], range=_BLUES)
    tiles = base.mark_rect(stroke="white").encode(
        color=alt.condition("datum.differs", blues, alt.value(_PALE_GREY))
    )
    close_tiles = base.transform_filter("datum.close").mark_rect(stroke="white", color=_PALE_GREEN)
    scores = base.mark_text(dy=-6).encode(text="text:N")
    ranges = base.mark_text(dy=8, fontSize=9).encode(text="spread:N")

    subtitle = [
        "Blue differs, and green is close. Below are its lowest and highest prompt.",
        "! many unlabelled, = one fixed answer, ? undersampled",
    ]
    if "likelihood" in kl["method"]:
        subtitle.append(METHOD_DESCRIPTIONS["likelihood"])
    title = alt.Title("KL(Actor || Mentalizer), nats", subtitle=subtitle)
    chart = tiles + close_tiles + scores + ranges
    return _to_svg(chart.properties(width=alt.Step(164), height=alt.Step(32), title=title))


def _heat_map_tile(row: Row) -> Row:
    """Return the data of the tile for one row of the `kl` table."""
    range_over_prompts = ""
    if row["kl_least"] is not None:  # The lowest and highest scores of the tile's separate prompts.
        range_over_prompts = f"{row['kl_least']:.2f} to {row['kl_most']:.2f}"
    return {
        "line": f"{row['model']} · {row['variant']} · {row['method']}",
        "scenario": row["scenario"],
        "shade": kl_shade(row["kl"]),
        "text": format_score(row),
        "spread": range_over_prompts,
        "differs": row["verdict"] == DIFFERS,
        "close": row["verdict"] == CLOSE,
    }


def interval_chart(
    rows: pl.DataFrame, *, axis_title: str, series_title: str, zero_line: bool = False
) -> str:
    """Draw each row as a dot at `value` on a horizontal bar from `low` to `high`.

    The rows that share a `line` are drawn close together under that name, each in the colour of its
    `series`. `zero_line` adds a vertical rule at 0.
    """
    base = _chart(rows.to_dicts()).encode(
        y=alt.Y("line:N", sort=_DATA_ORDER, title=None)
        .axis(grid=True, tickBand="extent")
        .scale(padding=0),
        yOffset=alt.YOffset("series:N").scale(paddingOuter=0.4),
        color=alt.Color("series:N", title=_chart_text(series_title)),
    )
    layers = []
    if zero_line:
        layers.append(_chart([{"zero": 0}]).mark_rule(color="#555").encode(x="zero:Q"))
    bars = base.mark_rule(strokeWidth=1.5).encode(
        x=alt.X("low:Q", title=_chart_text(axis_title)), x2="high:Q"
    )
    dots = base.mark_point(filled=True, opacity=1).encode(x="value:Q")
    layers += [bars, dots]

    pixels_per_line = max(18, 6 + 7 * rows["series"].n_unique())
    height = pixels_per_line * rows.head(MAX_CHART_ROWS)["line"].n_unique()
    return _to_svg(alt.layer(*layers).properties(width=380, height=height))


def smoothing_chart(means: pl.DataFrame) -> str:
    """Draw a line for each `model`, of its mean `kl` at each `smoothing` weight."""
    lines = _chart(means.to_dicts()).mark_line(point=True)
    chart = lines.encode(
        x=alt.X("smoothing:O", title="smoothing weight").axis(labelAngle=0),
        y=alt.Y("kl:Q", title="mean KL over shared cells"),
        color="model:N",
    )
    return _to_svg(chart.properties(width=300, height=200))


def hit_rate_matrix(means: pl.DataFrame) -> str:
    """Draw a tile for each `actor_model` and `mentalizer_model`, with its `hit_rate` and `text`."""
    base = _chart(means.to_dicts()).encode(
        x=alt.X("mentalizer_model:N", title="Mentalizer").axis(orient="top", labelAngle=-30),
        y=alt.Y("actor_model:N", title="Actor"),
    )
    greens = alt.Color("hit_rate:Q", legend=None).scale(range=_GREENS, zero=True)
    tiles = base.mark_rect(stroke="white").encode(color=greens)
    chart = tiles + base.mark_text().encode(text="text:N")
    return _to_svg(chart.properties(width=alt.Step(80), height=alt.Step(34)))


def metadata_chart(rows: pl.DataFrame, *, x_title: str, y_title: str) -> str:
    """Draw the scores `y` against a number `x` that describes each model, such as its size.

    There is a line for each `scenario` and a panel for each `variant`. A point whose score has a
    caveat is `flagged`, and is a cross. The x axis is logarithmic if its values are positive and
    span over a factor of ten.
    """
    xs = rows["x"].to_list()
    use_log_axis = min(xs) > 0 and max(xs) > _LOG_AXIS_RATIO * min(xs)
    x_axis = alt.X("x:Q", title=_chart_text(x_title))
    base = alt.Chart().encode(
        x=x_axis.scale(type="log" if use_log_axis else "linear", zero=False),
        y=alt.Y("y:Q", title=_chart_text(y_title)),
        color="scenario:N",
    )
    shapes = alt.Shape("flagged:N", title="flagged").scale(
        domain=[False, True], range=["circle", "cross"]
    )
    points = base.mark_point(filled=True, size=45).encode(shape=shapes)
    panel = (base.mark_line(strokeWidth=1) + points).properties(width=190, height=150)
    panels = panel.facet(
        alt.Facet("variant:N", title=None), columns=3, data=_inline_data(rows.to_dicts())
    )
    return _to_svg(panels)


def _chart_text(text: str) -> str:
    """Return the text on one line, with control codes spelt out and a long middle cut away."""
    text = printable(text).replace("\n", " ")
    if len(text) <= 2 * _KEPT_AT_EACH_END:
        return text
    return f"{text[:_KEPT_AT_EACH_END]}…{text[-_KEPT_AT_EACH_END:]}"


def _inline_data(rows: Iterable[Row]) -> Any:
    """Return the first MAX_CHART_ROWS rows as Vega-Lite data, with strings made fit to draw."""
    values = []
    for row in list(rows)[:MAX_CHART_ROWS]:
        texts = {name: _chart_text(value) for name, value in row.items() if isinstance(value, str)}
        values.append(row | texts)
    return {"values": values}


def _chart(rows: Iterable[Row]) -> Any:
    """Return an Altair chart of these rows, with no marks yet."""
    return alt.Chart(_inline_data(rows))


def _to_svg(chart: Any) -> str:
    """Give an Altair chart the common style, and render it with no access to the network."""
    styled = (
        # Vega-Lite would paste axis titles into the expressions that make ARIA labels.
        chart.configure(aria=False)
        .configure_axis(labelLimit=420, labelFontSize=11)
        .configure_legend(orient="bottom", columns=3, labelLimit=200)
        .configure_view(stroke=None)
    )
    return vl_convert.vegalite_to_svg(styled.to_dict(validate=False), allowed_base_urls=[])
