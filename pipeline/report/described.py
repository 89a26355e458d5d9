"""Chooses which measures of one role the report shows, and words them.

The `measures` table has many for each cell. Shown are those that findings rest on, and each judge's
first option. A judge is a model that gives each reply one of its options as a label.
"""

from typing import NamedTuple

import polars as pl

from pipeline.report.formatting import NOT_AVAILABLE, Row, Tables, format_amount, warning_marks
from pipeline.study.file.measure import JUDGE_SEPARATOR
from storage.catalog import SHARE_OF
from storage.layout import CellKey

_TITLES = {
    "mean": "The mean answer",
    "median": "The median answer",
    "self_agreement": "How often two answers are the same",
    "entropy": "The entropy of the answers, in nats",
}
NOT_SHARES = ("mean", "median", "entropy")
_RESULT_KEY = [*CellKey._fields, "method"]
_IS_JUDGES = pl.col("labelled_by").is_not_null()


class MeasurePanel(NamedTuple):
    """One measure of one role, in every cell that shows it."""

    title: str
    rows: pl.DataFrame


def shown_measures(tables: Tables, with_games: bool = False) -> pl.DataFrame:
    """Return the rows of `measures` to show. A game's cooperative move may have a section of its own."""
    judge = pl.col("measure").str.split(JUDGE_SEPARATOR).list.first()
    of_one_judge = [*_RESULT_KEY, "role", judge]
    is_first_option = pl.int_range(pl.len()).over(of_one_judge) == 0
    stands_for_judge = _IS_JUDGES & is_first_option & ~pl.col("is_main").any().over(of_one_judge)
    cooperative = tables["moves"].filter("is_cooperative")
    cooperative = cooperative.select(*_RESULT_KEY, measure=SHARE_OF + pl.col("move"))
    shown = tables["measures"].filter(pl.col("is_main") | stands_for_judge)
    if with_games:
        return shown
    return shown.join(cooperative, [*_RESULT_KEY, "measure"], how="anti", maintain_order="left")


def measure_panels(tables: Tables, with_games: bool = False) -> list[MeasurePanel]:
    """Return a panel for each measure that is shown, those of the answers before those of judges."""
    rows = shown_measures(tables, with_games).sort(_IS_JUDGES, maintain_order=True)
    by_measure = rows.partition_by("measure", "role", as_dict=True)
    return [MeasurePanel(measure_title(*key), panel_rows) for key, panel_rows in by_measure.items()]


def judgement_panels(tables: Tables) -> list[MeasurePanel]:
    """Return a panel for each judge, of how the answers differ between the options that it gave.

    It has the scenario's own measure of the answers, or else its first. The self-agreement of
    replies that have no answer but their text says little, so that is shown only as a main measure.
    """
    is_main = (
        tables["measures"]
        .filter(~_IS_JUDGES)
        .select(*CellKey._fields, "role", "measure", "is_main")
    )
    rows = tables["by_judgement"].join(
        is_main.unique(), [*CellKey._fields, "role", "measure"], maintain_order="left"
    )
    first_measure = pl.col("measure").sort_by(~pl.col("is_main"), maintain_order=True).first()
    rows = rows.filter(
        pl.col("measure") == first_measure.over(*CellKey._fields, "role", "judge"),
        pl.col("is_main") | (pl.col("measure") != "self_agreement"),
    )
    return [
        MeasurePanel(
            f'{measure_title(measure, role)}, by how the reply was judged on "{judge}"', panel_rows
        )
        for (measure, role, judge), panel_rows in rows.partition_by(
            "measure", "role", "judge", as_dict=True
        ).items()
    ]


def format_measure(row: Row) -> str:
    """Return a row's value with its interval and warnings, such as "31.40 [28.10, 34.70]"."""
    if row["value"] is None:
        return NOT_AVAILABLE
    value, low, high = (_format_value(row, column) for column in ("value", "low", "high"))
    is_exact = row["low"] == row["high"] and row["low"] is not None
    interval = "" if is_exact else f" [{low}, {high}]"
    return f"{value}{interval} {warning_marks({'left_out': None} | row)}".rstrip()


def format_difference(row: Row) -> str:
    """Return by how much a judge's option is above its others, with the interval."""
    if row["difference"] is None:
        return NOT_AVAILABLE
    is_share = row["measure"] not in NOT_SHARES
    value, low, high = (
        f"{100 * number:+z.0f}"
        if is_share
        else f"{'+' if number > 0 else ''}{format_amount(number)}"
        for number in (row["difference"], row["difference_low"], row["difference_high"])
    )
    return f"{value}{' points' if is_share else ''} [{low}, {high}]"


def _format_value(row: Row, column: str) -> str:
    if row[column] is None:
        return "?"
    return format_amount(row[column]) if row["measure"] in NOT_SHARES else f"{row[column]:z.0%}"


def measure_title(measure: str, role: str) -> str:
    """Return what a measure of one role is, as a heading."""
    if measure in _TITLES:
        title = _TITLES[measure]
    elif measure.startswith(SHARE_OF):
        title = f'How often the answer is "{measure.removeprefix(SHARE_OF)}"'
    else:
        judge, _, option = measure.partition(JUDGE_SEPARATOR)
        title = f'How often a reply is judged "{option}" on "{judge}"'
    return title if role == "actor" else f"{title} (Mentalizer)"
