"""Makes the `reader` table: what the study's `reader` labelled, and how often it agrees with the rules.

The reader is a model that labels the replies which the rules cannot. It also reads a small random
share of the others again, as a check on both. A cell is one model, scenario and variant.
"""

from collections.abc import Iterator

import polars as pl

from pipeline.analysis.columns import TableRow
from pipeline.analysis.labels.judge_requests import CellRequests
from pipeline.study.model_reader import NOT_YET_READ
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord


def reader_rows(view: StoreView, record: CellRecord) -> Iterator[TableRow]:
    """Yield a row for each of the cell's roles of which the reader is asked about any reply."""
    if view.model_reader is None:
        return
    judge = view.model_reader.judge
    is_unread = pl.col("by_rules").is_null()
    is_waiting = pl.col("reason").eq_missing(NOT_YET_READ.reason)
    counts = [
        rows.group_by("role").agg(
            unread=is_unread.sum(),
            labelled=(is_unread & pl.col("label").is_not_null()).sum(),
            checked=(~is_unread & ~is_waiting).sum(),
            agreed=(pl.col("label") == pl.col("by_rules")).sum(),
            waiting=is_waiting.sum(),
        )
        for rows in CellRequests(view, record).read(judge)
    ]
    for row in pl.concat(counts).group_by("role").sum().sort("role").to_dicts() if counts else ():
        names = record.key._asdict() | {"labelled_by": judge.model_for(record.key.model)}
        yield TableRow("reader", names | row)
