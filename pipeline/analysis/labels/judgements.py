"""Each reply's judgements: the labels that the study's judges gave it.

A judge is a model that answers a listed question about a stored reply. Its own reply is read as a
choice among its options. A cell is one model, scenario and variant, and a role is its Actor or its
Mentalizer.

Equal replies share one call, so after a sweep that stopped short, the replies that happen to have a
judgement are the common ones. To keep the judged replies a fair sample, they count only in the order
of judging, up to the first that still waits for its call.
"""

import threading
from collections.abc import Iterator

import polars as pl

from pipeline.analysis.labels.judge_requests import JUDGED_COLUMNS, CellRequests
from pipeline.analysis.labels.table import LabelsTable
from pipeline.reading.answers import read_replies
from pipeline.study.judge_prompt import question_digest
from pipeline.study.model_reader import NOT_YET_READ
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord, JudgeRecord
from storage.files import Files
from storage.judgements import read_judgements

__all__ = ["CALL_REFUSED", "JUDGED_COLUMNS", "NOT_YET_JUDGED", "Judgements", "read_verdicts"]

NOT_YET_JUDGED = "not yet judged"
CALL_REFUSED = "the judge's call was refused"  # as when the reply is too long for its model

_SCHEMA = pl.Schema(
    {
        "role": pl.String,
        "prompt": pl.Int32,
        "index": pl.Int64,
        "judge": pl.String,
        "label": pl.String,
        "reason": pl.String,
    }
)
_VERDICT_SCHEMA = pl.Schema({"request": pl.Int64, "label": pl.String, "reason": pl.String})
# If at most this share of a role's replies wait for their calls, all the others count.
_NEGLIGIBLE_SHARE = 0.01


class Judgements:
    """The judgements of a store's replies. Its methods may be called from several threads."""

    def __init__(self, view: StoreView, labels: LabelsTable | None = None) -> None:
        """The view must have been opened for JUDGED_COLUMNS.

        `labels` is not read. A judge's {answer} is always the built-in reader's, as in the sweep.
        """
        self._view = view
        self._lock = threading.Lock()
        self._verdicts_by_judge: dict[str, pl.DataFrame] = {}

    def of_cell(self, record: CellRecord) -> pl.DataFrame:
        """Return a row for each of the cell's replies and each judge that applies to it.

        A row has the reply's `role`, `prompt` and `index`, the `judge`, and either the `label` that
        it gave or the `reason` why there is none.
        """
        tables = [_SCHEMA.to_frame()]
        for judge in self._view.catalog.judges:
            if judge.applies_to_cell(record) and not judge.is_reader:
                tables.append(self.by_judge(record, judge).select(_SCHEMA.names()))
        return pl.concat(tables)

    def by_judge(self, record: CellRecord, judge: JudgeRecord) -> pl.DataFrame:
        """Return one judge's rows of `of_cell`, with the digest of each reply's `request`, if any."""
        requests = CellRequests(self._view, record).read(judge)
        pieces = [rows.drop("judge_prompt") for rows in requests]
        if not pieces:
            return _SCHEMA.to_frame().with_columns(request=pl.lit(None, pl.Int64))
        if judge.is_reader:  # its replies were read as they were matched with their requests
            reason = pl.col("reason").replace(NOT_YET_READ.reason, NOT_YET_JUDGED)
            rows = pl.concat(pieces).with_columns(reason, judge=pl.lit(judge.name))
            return rows.select(*_SCHEMA.names(), "request").sort("role", "prompt", "index")
        rows = pl.concat(pieces).join(self._verdicts(judge), "request", "left", suffix="_read")
        rows = rows.with_columns(
            label=pl.coalesce("label", "label_read"), reason=pl.coalesce("reason", "reason_read")
        )

        is_waiting = pl.col("label").is_null() & pl.col("reason").is_null()
        first_waiting = pl.col("position").filter(is_waiting).min().over("role")
        is_out_of_turn = (
            (is_waiting.mean().over("role") > _NEGLIGIBLE_SHARE)
            & (pl.col("position") > first_waiting)
            & (pl.col("request").is_not_null() | pl.col("label").is_not_null())
        )
        is_pending = is_waiting | is_out_of_turn.fill_null(False)
        rows = rows.with_columns(
            judge=pl.lit(judge.name),
            label=pl.when(~is_pending).then("label"),
            reason=pl.when(is_pending).then(pl.lit(NOT_YET_JUDGED)).otherwise("reason"),
        )
        return rows.select(*_SCHEMA.names(), "request").sort("role", "prompt", "index")

    def _verdicts(self, judge: JudgeRecord) -> pl.DataFrame:
        """Return the `label` or the `reason` of each `request` that the judge has been sent."""
        with self._lock:
            if judge.name not in self._verdicts_by_judge:
                store = self._view.store
                tables = [_VERDICT_SCHEMA.to_frame()]
                for verdicts in read_verdicts(store.files, judge):
                    tables.append(verdicts.select(_VERDICT_SCHEMA.names()))
                # These come last, since a later sweep may have got a reply after all.
                refused = [
                    (request, None, CALL_REFUSED)
                    for run in store.runs()
                    for request in run.refused_judgements
                ]
                tables.append(pl.DataFrame(refused, _VERDICT_SCHEMA, orient="row"))
                self._verdicts_by_judge[judge.name] = pl.concat(tables).unique(
                    "request", keep="first"
                )
            return self._verdicts_by_judge[judge.name]


def read_verdicts(
    files: Files, judge: JudgeRecord, columns: tuple[str, ...] = ()
) -> Iterator[pl.DataFrame]:
    """Yield the replies to a judge's question: each one's `request`, `text`, `label` and `reason`.

    They also have any other stored `columns`. A request may come more than once.
    """
    question = question_digest(judge)
    for stored in read_judgements(files, ["status", "text", *columns]):
        rows = pl.DataFrame(stored).filter(question=question)
        distinct = rows.select("text", "status").unique()
        results = read_replies(
            distinct["text"].to_list(), distinct["status"].to_list(), judge.reading
        )
        distinct = distinct.with_columns(
            label=pl.Series([result.label for result in results], dtype=pl.String),
            reason=pl.Series([result.reason for result in results], dtype=pl.String),
        )
        yield rows.join(distinct, ["text", "status"], maintain_order="left")
