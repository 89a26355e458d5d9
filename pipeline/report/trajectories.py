"""Preparing the data of the charts of trajectories, which have a panel for each cell and role.

A reply's trajectory is the options' probabilities at points along it, where it was cut short and the
model was made to answer. A cell is one model, scenario and variant.
"""

import polars as pl

from pipeline.analysis.verdict import LEAST_OPTION_MASS
from storage.layout import CellKey

MAX_PANELS = 24
_MAX_LABELS = 5  # in a panel
_MAX_REPLIES = 30  # in a panel
_MAX_POINTS = 17  # of one curve
_PANEL = [*CellKey._fields, "role"]
_TITLE = pl.format("{} · {} | {} · {}", *_PANEL)  # the bar divides its two lines


def count_panels(summary: pl.DataFrame) -> int:
    return summary.n_unique(_PANEL)


def mean_curves(summary: pl.DataFrame) -> pl.DataFrame:
    """Return the summary's rows for the first panels' likeliest labels, each with its `panel`.

    A label's `rank` is by its mean probability, from 1.
    """
    panels = summary.select(_PANEL).unique(maintain_order=True).head(MAX_PANELS)
    ranks = (
        summary.group_by(*_PANEL, "label", maintain_order=True)
        .agg(pl.mean("probability"))
        .with_columns(rank=pl.col("probability").rank("ordinal", descending=True).over(_PANEL))
        .filter(pl.col("rank") <= _MAX_LABELS)
        .drop("probability")
    )
    rows = summary.join(panels, _PANEL, "semi", maintain_order="left")
    rows = rows.join(ranks, [*_PANEL, "label"], maintain_order="left")
    # Of many points, every so many are drawn, and the last.
    point = pl.col("fraction").rank("dense").over(_PANEL) - 1
    last = point.max().over(_PANEL)
    is_drawn = (point % (last / (_MAX_POINTS - 1)).ceil() == 0) | (point == last)
    return rows.filter(is_drawn).with_columns(panel=_TITLE)


def reply_curves(trajectory: pl.DataFrame, means: pl.DataFrame) -> pl.DataFrame:
    """Return the first replies' curves for each panel's likeliest label, at the points of `means`."""
    keys = [*_PANEL, "fraction", "label"]
    drawn = means.filter(rank=1).select(*keys, "panel")
    rows = trajectory.join(drawn, keys, maintain_order="left").with_columns(
        reply=pl.struct("index", "prompt").rank("dense").over(_PANEL)
    )
    return rows.filter(pl.col("reply") <= _MAX_REPLIES).select(
        "reply",
        "fraction",
        pl.col("probability").round(4),
        pl.col("answer").fill_null("(none read)"),
        panel=pl.format("{} | probability of {}", "panel", "label"),
    )


def trajectory_caveats(summary: pl.DataFrame) -> list[str]:
    """Return a sentence for each reason to doubt some of the curves."""
    caveats = []
    unscored = summary.unique(_PANEL)["unscored"].sum()
    if unscored:
        caveats.append(
            f"Left out, as some of their points are not scored: {unscored:,} of the replies. Sweep "
            "again to score them."
        )
    off_the_options = summary.filter(pl.col("option_mass") < LEAST_OPTION_MASS)
    if len(off_the_options):
        caveats.append(
            f"In some cells, such as {CellKey.of(off_the_options.row(0, named=True))}, the options "
            "get under half of the probability at some points, so their shares of it say little. "
            "Try an `answer_prefix` that leads more directly to an option."
        )
    return caveats
