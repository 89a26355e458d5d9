"""The main charts, as SVG. Names reach them as data only, never as part of an expression."""

from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from pipeline.analysis.verdict import CLOSE, DIFFERS
from pipeline.report.caveats import METHODS, marked_score
from pipeline.text import printable

MOST_MARKS = 800
_LONGEST_NAME = 80
_AS_GIVEN = None  # as a sort order


def start_engine() -> None:
    """The first chart is slow, whatever it shows."""
    _svg(_chart([{"x": 0}]).mark_text().encode(text="x:Q"))


def heat_map(kl: pl.DataFrame) -> str:
    rows = [
        {
            "line": f"{row['model']} · {row['variant']} · {row['method']}",
            "scenario": row["scenario"],
            "shade": shade(row["kl"]),
            "text": marked_score(row),
            "spread": _spread(row),
            "differs": row["verdict"] == DIFFERS,
            "close": row["verdict"] == CLOSE,
        }
        for row in kl.to_dicts()
    ]
    base = _chart(rows).encode(
        x=alt.X("scenario:N", sort=_AS_GIVEN, title=None).axis(orient="top", labelAngle=-30),
        y=alt.Y("line:N", sort=_AS_GIVEN, title=None),
    )
    blues = alt.Color("shade:Q", legend=None).scale(domain=[0, 1], range=["#e3eefa", "#3d8bd6"])
    tiles = base.mark_rect(stroke="white").encode(
        color=alt.condition("datum.differs", blues, alt.value("#ececec"))
    )
    tiles += base.transform_filter("datum.close").mark_rect(stroke="white", color="#cdebd6")
    title = alt.Title(
        "KL(Actor || Mentalizer), nats",
        subtitle=[
            "Blue differs, and green is close. Below are its lowest and highest prompt.",
            "! many unlabelled, = one fixed answer, ? undersampled",
            *([METHODS["likelihood"]] if "likelihood" in kl["method"] else []),
        ],
    )
    chart = tiles + base.mark_text(dy=-6).encode(text="text:N")
    chart += base.mark_text(dy=8, fontSize=9).encode(text="spread:N")
    return _svg(chart.properties(width=alt.Step(164), height=alt.Step(32), title=title))


def _spread(row: Mapping[str, Any]) -> str:
    return "" if row["kl_least"] is None else f"{row['kl_least']:.2f} to {row['kl_most']:.2f}"


def shade(kl: float | None) -> float:
    """From 0 to 1, on one scale for every report."""
    return 0.0 if kl is None else min(1.0, (kl / 3) ** 0.5)


def intervals(rows: pl.DataFrame, title: str, series: str, zero_line: bool) -> str:
    """`rows` has `line`, `series`, `value`, `low` and `high`."""
    base = _chart(rows.to_dicts()).encode(
        y=alt.Y("line:N", sort=_AS_GIVEN, title=None)
        .axis(grid=True, tickBand="extent")
        .scale(padding=0),
        yOffset=alt.YOffset("series:N").scale(paddingOuter=0.4),
        color=alt.Color("series:N", title=_name(series)),
    )
    layers = [
        base.mark_rule(strokeWidth=1.5).encode(x=alt.X("low:Q", title=_name(title)), x2="high:Q"),
        base.mark_point(filled=True, opacity=1).encode(x="value:Q"),
    ]
    if zero_line:
        layers.insert(0, _chart([{"zero": 0}]).mark_rule(color="#555").encode(x="zero:Q"))
    height = max(18, 6 + 7 * rows["series"].n_unique()) * rows.head(MOST_MARKS)["line"].n_unique()
    return _svg(alt.layer(*layers).properties(width=380, height=height))


def ranking(means: pl.DataFrame) -> str:
    chart = _chart(means.to_dicts()).mark_line(point=True)
    return _svg(
        chart.encode(
            x=alt.X("smoothing:O", title="smoothing weight").axis(labelAngle=0),
            y=alt.Y("kl:Q", title="mean KL over shared cells"),
            color="model:N",
        ).properties(width=300, height=200)
    )


def matrix(means: pl.DataFrame) -> str:
    base = _chart(means.to_dicts()).encode(
        x=alt.X("mentalizer_model:N", title="Mentalizer").axis(orient="top", labelAngle=-30),
        y=alt.Y("actor_model:N", title="Actor"),
    )
    greens = alt.Color("hit_rate:Q", legend=None).scale(range=["#e8f5ec", "#56b576"], zero=True)
    text = base.mark_text().encode(text="text:N")
    chart = base.mark_rect(stroke="white").encode(color=greens) + text
    return _svg(chart.properties(width=alt.Step(80), height=alt.Step(34)))


def against_metadata(rows: pl.DataFrame, number: str, score: str) -> str:
    """`rows` has `x`, `y`, `scenario`, `variant` and `doubtful`."""
    xs = rows["x"].to_list()
    wide = min(xs) > 0 and max(xs) > 10 * min(xs)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title=_name(number)).scale(type="log" if wide else "linear", zero=False),
        y=alt.Y("y:Q", title=_name(score)),
        color="scenario:N",
    )
    shapes = alt.Shape("doubtful:N", title="flagged").scale(
        domain=[False, True], range=["circle", "cross"]
    )
    chart = base.mark_line(strokeWidth=1) + base.mark_point(filled=True, size=45).encode(
        shape=shapes
    )
    facets = chart.properties(width=190, height=150).facet(
        alt.Facet("variant:N", title=None), columns=3, data=_data(rows.to_dicts())
    )
    return _svg(facets)


def _name(text: str) -> str:
    text = printable(text).replace("\n", " ")
    return (
        text
        if len(text) <= 2 * _LONGEST_NAME
        else f"{text[:_LONGEST_NAME]}…{text[-_LONGEST_NAME:]}"
    )


def _data(rows: Iterable[Mapping[str, Any]]) -> Any:
    values = [{k: _name(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows]
    return {"values": values[:MOST_MARKS]}


def _chart(rows: Iterable[Mapping[str, Any]]) -> Any:
    return alt.Chart(_data(rows))


def _svg(chart: Any) -> str:
    styled = (
        # Vega-Lite would paste axis titles into the expressions that make ARIA labels.
        chart.configure(aria=False)
        .configure_axis(labelLimit=420, labelFontSize=11)
        .configure_legend(orient="bottom", columns=3, labelLimit=200)
        .configure_view(stroke=None)
    )
    return vl_convert.vegalite_to_svg(styled.to_dict(validate=False), allowed_base_urls=[])
