"""Every effect with its interval, as positions for the page to draw. It then fits any screen."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.games import SHARE_OF
from pipeline.analysis.programs import FIT
from storage.schema import U_CURVE

_MOST_LINES = 150
_PLACE = ["kind", "first", "second"]


class Panel(NamedTuple):
    """Effects in one unit. The first side is ahead to the right of the middle."""

    name: str
    title: str
    reach: str  # of the axis, each way
    lines: list[dict[str, Any]]


def forest(tables: Mapping[str, pl.DataFrame]) -> list[Panel]:
    rows = _rows(tables).head(_MOST_LINES)
    in_nats = "By how much the first has the smaller gap, in nats"
    in_points = "By how much the first does it more often, in percentage points"
    panels = [
        _panel("kl", in_nats, rows.filter(measure="kl"), -1, "{:+z.2f}"),
        _panel("share", in_points, rows.filter(pl.col("measure") != "kl"), 100, "{:+z.1f}"),
    ]
    return [panel for panel in panels if panel.lines]


def _rows(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Each finding's comparison, by every method and every measure that a finding can rest on."""
    findings = tables["findings"].with_row_index("order")
    cooperative = tables["moves"].filter("is_cooperative")["move"].unique()
    measures = ["kl", "match_rate", FIT, *(SHARE_OF + move for move in cooperative)]
    effects = (
        tables["effects"]
        .filter(pl.col("measure").is_in(measures), model=ALL_MODELS)
        .join(findings.select(*_PLACE, "order", "method", "measure"), _PLACE, suffix="_of_it")
        .with_columns(
            deciding=(pl.col("method") == pl.col("method_of_it"))
            & (pl.col("measure") == pl.col("measure_of_it"))
        )
    )
    curves = findings.filter(kind=U_CURVE).with_columns(
        first=pl.format("the lower end of the U-curve in {}", "first"),
        second=pl.lit("its middle"),
        deciding=True,
    )
    rows = pl.concat([effects, curves], how="diagonal").filter(pl.col("difference").is_finite())
    return rows.sort("order", ~pl.col("deciding"), maintain_order=True)


def _panel(name: str, title: str, rows: pl.DataFrame, scale: int, form: str) -> Panel:
    lines = rows.to_dicts()
    for line in lines:
        line["value"] = scale * line["difference"]
        line["low"], line["high"] = sorted((scale * line["low"], scale * line["high"]))
    # One wide interval must not squash the rest, so it may run off the end.
    sizes = [abs(line["value"]) for line in lines] or [0]
    ends = [max(-line["low"], line["high"]) for line in lines] or [0]
    reach = _rounded_up(max(min(max(ends), 3 * max(sizes)), abs(scale) / 10))
    for line in lines:
        line["at"] = [
            50 + 50 * max(-1, min(1, line[end] / reach)) for end in ("low", "value", "high")
        ]
        low, value, high = (form.format(line[end]) for end in ("low", "value", "high"))
        line["text"] = value + f" [{low}, {high}]" * (line["high"] > line["low"])
    return Panel(name, title, f"{reach:g}", lines)


def _rounded_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit - 1e-9) * unit
