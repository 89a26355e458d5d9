"""Filling a work queue with the judges' calls that a store lacks.

A judge is a model that answers a listed question about each stored reply. A request is one distinct
filled-in prompt with the judge's settings, and is asked once however many replies share it. This
module knows nothing of how a prompt is made or its reply is read.

Requests go in the order of their first reply's `position`, which does not depend on what it says. A
task is the work that one prompt lacks, and a round draws one queue of tasks.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.labels.judge_requests import CellRequests
from pipeline.sampling.queue import TaskKind, WorkQueue
from pipeline.study.judge_prompt import question_digest
from pipeline.study.plan.judge_cell import JudgeCell
from pipeline.study.reconcile.view import StoreView
from storage.judgements import RequestKey, stored_requests
from storage.prompts import Prompt, first_turn
from storage.runs import RunRecord, open_batches
from storage.schema import JUDGE_ROLE

# Each request makes a task. A round takes only so many tasks and so much text, and leaves the rest
# to the next round.
_MOST_TASKS = 20_000
_MOST_CHARACTERS = 64 << 20
_MOST_IN_BATCHES = 200_000  # their records are held in memory until they are collected
_PROMPT_NUMBER_MASK = (1 << 31) - 1
_REQUEST_SCHEMA = pl.Schema(
    {"request": pl.Int64, "position": pl.Float64, "judge_prompt": pl.String}
)


class UnansweredRequests:
    """The requests that a store has no reply to. The view must be opened for JUDGED_COLUMNS."""

    def __init__(self, view: StoreView, runs: Iterable[RunRecord]) -> None:
        self._view = view
        self._answered = stored_requests(view.store.files)
        orders = (
            order
            for _, batch in open_batches(runs)
            if batch.is_for_judges
            for order in batch.orders
        )
        in_batches = [RequestKey.parse(order.parent_label or "").request for order in orders]
        self.in_batches = np.unique(np.array(in_batches, np.int64))

    def read(self, cell: JudgeCell) -> Iterator[pl.DataFrame]:
        """Yield each `request` with its `position` and `judge_prompt`. One may come several times."""
        for record in self._view.catalog.cells:
            if not cell.judges(record):
                continue
            for rows in CellRequests(self._view, record).read(cell.judge):
                rows = rows.select(_REQUEST_SCHEMA.names()).drop_nulls("request")
                rows = rows.filter(~is_among(rows["request"].to_numpy(), self._answered))
                yield rows.sort("position").unique("request", keep="first", maintain_order=True)


def add_judge_tasks(
    queue: WorkQueue,
    cells: Sequence[JudgeCell],
    unanswered: UnansweredRequests,
    given_up: Sequence[int] = (),
) -> None:
    """Add a task for each of the cells' first requests, except those that were `given_up`.

    Each cell also gets one task that is never leased. It counts the cell's other requests as
    `awaited`, and those that are in open batches.
    """
    excluded = np.union1d(unanswered.in_batches, np.array(given_up, np.int64))
    has_room = len(unanswered.in_batches) < _MOST_IN_BATCHES
    for cell in cells:
        first = _REQUEST_SCHEMA.to_frame()
        all_requests = [np.zeros(0, np.int64)]
        for rows in unanswered.read(cell):
            requests = rows["request"].to_numpy()
            all_requests.append(requests)
            if has_room:
                candidates = pl.concat([first, rows.filter(~is_among(requests, excluded))])
                first = _first_requests(candidates, share=1 / len(cells))
        requests = np.unique(np.concatenate(all_requests))

        remainder = queue.add(cell, Prompt(JUDGE_ROLE, 0, []), range(0), kind=TaskKind.JUDGE)
        remainder.in_batches = int(is_among(requests, unanswered.in_batches).sum())
        remainder.awaited = len(requests) - remainder.in_batches - len(first)
        remainder.missing = remainder.planned = remainder.awaited

        question = question_digest(cell.judge)
        for request, position, text in first.iter_rows():
            # Its number only has to tell it from the others if its call is refused.
            prompt = Prompt(JUDGE_ROLE, request & _PROMPT_NUMBER_MASK, first_turn(None, text))
            # The queue and the budget take the lowest index first, as they do for samples.
            index = int(position)
            task = queue.add(cell, prompt, range(index, index + 1), kind=TaskKind.JUDGE)
            task.request_key = RequestKey(question, request)
        # Two judges may differ only in their names, or in the scenarios that they apply to.
        excluded = np.union1d(excluded, first["request"].to_numpy())


def is_among(values: NDArray[np.int64], ascending: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return a mask of the values that a sorted array has. Unlike `np.isin`, it sorts nothing."""
    mask: NDArray[np.bool_] = np.searchsorted(ascending, values, "right") > np.searchsorted(
        ascending, values
    )
    return mask


def _first_requests(requests: pl.DataFrame, share: float) -> pl.DataFrame:
    """Return the distinct requests that come first, up to this share of what a round may take."""
    ordered = requests.sort("position").unique("request", keep="first", maintain_order=True)
    lengths = pl.col("judge_prompt").str.len_bytes().cast(pl.Int64)
    characters_before = lengths.cum_sum() - lengths
    first = ordered.head(max(1, int(share * _MOST_TASKS)))
    first = first.filter(characters_before < share * _MOST_CHARACTERS)
    # This copies the texts. Each would otherwise keep the whole table that it came from in memory.
    return pl.DataFrame(first.to_arrow())
