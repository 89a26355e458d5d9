"""Every effect with its interval, as positions for the page to draw. It then fits any screen."""

import math
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.effects import ALL_MODELS

_MOST_LINES = 150


class Panel(NamedTuple):
    """Effects in one unit. The first side is ahead to the right of the middle."""

    title: str
    reach: str  # of the axis, each way
    lines: list[dict[str, Any]]


def forest(effects: pl.DataFrame, findings: pl.DataFrame) -> list[Panel]:
    """Each finding's comparison, by every method that has its measure."""
    place = ["kind", "first", "second", "measure"]
    deciding = findings.select(*place, deciding="method").with_row_index("order")
    rows = effects.filter(pl.col("difference").is_finite(), model=ALL_MODELS).join(deciding, place)
    rows = rows.sort("order", pl.col("method") != pl.col("deciding")).head(_MOST_LINES)
    in_nats = rows.filter(measure="kl")
    in_points = rows.filter(pl.col("measure") != "kl")
    panels = [
        _panel("By how much the first has the smaller gap, in nats", in_nats, -1, "{:+.2f}"),
        _panel(
            "By how much the first does it more often, in percentage points",
            in_points,
            100,
            "{:+.1f}",
        ),
    ]
    return [panel for panel in panels if panel.lines]


def _panel(title: str, rows: pl.DataFrame, scale: int, form: str) -> Panel:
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
            50 + 50 * max(-1, min(1, line[name] / reach)) for name in ("low", "value", "high")
        ]
        low, value, high = (form.format(line[name] + 0.0) for name in ("low", "value", "high"))
        line["text"] = value + f" [{low}, {high}]" * (line["high"] > line["low"])
    return Panel(title, f"{reach:g}", lines)


def _rounded_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit - 1e-9) * unit
