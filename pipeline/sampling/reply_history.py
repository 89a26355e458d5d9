"""Average the length and the duration of past replies, for forecasting the cost of new ones.

The replies come from a store and from its pilots, which are small trial runs kept beside it. A cell
is one model, scenario and variant. Two cells are "similar" if they have the same model and the same
settings, whatever their scenarios.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import polars as pl

from pipeline.backends.model_entry import LocalModel
from pipeline.study.judge_prompt import question_digest
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.judge_cell import JudgeCell
from storage.catalog import Settings
from storage.judgements import read_judgements
from storage.layout import CellKey
from storage.reader import Store
from storage.samples import Samples

_COLUMNS = ["output_tokens", "duration_s", "created_at"]
_ENOUGH_JUDGEMENTS = 10_000  # for an average


class ReplyAverages(NamedTuple):
    """The means over some replies. A field is None if no reply recorded it."""

    output_tokens: float | None
    seconds: float | None  # a hosted call's duration, or a local engine's time for each sample


class ReplyHistory:
    """The averages of the stored replies that bear on some cells."""

    def __init__(self, store: Store, cells: Iterable[Cell]) -> None:
        """Read the replies of `cells`, and of similar cells, from the store and its pilots."""
        cells = list(cells)
        is_local_by_key = {
            _similarity_key(cell.key, cell.settings): isinstance(cell.model, LocalModel)
            for cell in cells
            if not isinstance(cell, JudgeCell)
        }
        self._by_cell: dict[CellKey, ReplyAverages] = {}
        frames_by_key: dict[bytes, list[pl.DataFrame]] = defaultdict(list)
        for source in (store, *store.pilots()):
            if not source.exists():
                continue
            samples = source.samples(_COLUMNS)
            for record in source.catalog().cells:
                key = _similarity_key(record.key, record.settings)
                if key not in is_local_by_key:
                    continue
                is_local = is_local_by_key[key]
                # The samples of a local batch share its time, so none of them may be left out.
                frames = _read_replies(samples, record.key, read_all=is_local)
                if not frames:
                    continue
                frames_by_key[key] += frames
                # For the same reason, a local cell has no average of its own: a batch mixes cells.
                if source is store and not is_local:
                    self._by_cell[record.key] = _average(pl.concat(frames), is_local=False)
        for cell in cells:
            frames = _read_judgements(store, cell) if isinstance(cell, JudgeCell) else []
            if frames:
                is_local = isinstance(cell.model, LocalModel)
                self._by_cell[cell.key] = _average(pl.concat(frames), is_local)
        self._by_similarity_key = {
            key: _average(pl.concat(frames), is_local=is_local_by_key[key])
            for key, frames in frames_by_key.items()
        }

    def averages_for(self, cell: Cell) -> ReplyAverages | None:
        """Return the averages of the cell's own replies, or else of similar cells', or None."""
        if cell.key in self._by_cell:
            return self._by_cell[cell.key]
        return self._by_similarity_key.get(_similarity_key(cell.key, cell.settings))


def _similarity_key(cell: CellKey, settings: Settings) -> bytes:
    """Return a key that similar cells share. It says whether there is a pre-fill, not its words."""
    prefill = "pre-filled" if settings.prefill else ""
    general_settings = msgspec.structs.replace(settings, prefill=prefill)
    return msgspec.json.encode([cell.model, general_settings], order="sorted")


def _read_replies(samples: Samples, cell: CellKey, read_all: bool) -> list[pl.DataFrame]:
    """Return a cell's rows: all of them, or only the first few of each of its files."""
    frames = []
    for part in samples.parts(cell):
        for rows in part.read(_COLUMNS, head=not read_all):
            frames.append(pl.DataFrame(rows).select(_COLUMNS))
    return frames


def _read_judgements(store: Store, cell: JudgeCell) -> list[pl.DataFrame]:
    """Return some of a model's replies to a judge's question, from the store and its pilots."""
    question = question_digest(cell.judge)
    frames = []
    for source in (store, *store.pilots()):
        for rows in read_judgements(source.files, ["model", *_COLUMNS]):
            frame = pl.DataFrame(rows).filter(question=question, model=cell.model.name)
            if len(frame):
                frames.append(frame.select(_COLUMNS))
            if sum(map(len, frames)) >= _ENOUGH_JUDGEMENTS:
                return frames
    return frames


def _average(replies: pl.DataFrame, is_local: bool) -> ReplyAverages:
    """Return the mean length of the replies, and the mean time that each took."""
    output_tokens = replies.select(pl.mean("output_tokens")).item()
    timed = replies.drop_nulls(["duration_s", "created_at"])
    if timed.is_empty():
        return ReplyAverages(output_tokens, seconds=None)
    if is_local:
        return ReplyAverages(output_tokens, seconds=_busy_seconds(timed) / len(timed))
    return ReplyAverages(output_tokens, seconds=timed.select(pl.mean("duration_s")).item())


def _busy_seconds(replies: pl.DataFrame) -> float:
    """Return for how long at least one of the replies was being generated.

    A local engine generates many at once, so the sum of their durations would be far too much.
    """
    # A reply's `created_at` is when it was finished.
    end = pl.col("created_at").dt.epoch("us") / 1e6
    intervals = replies.select(start=end - pl.col("duration_s"), end=end).sort("start")
    latest_earlier_end = pl.col("end").cum_max().shift()
    not_yet_counted = pl.col("end") - pl.max_horizontal("start", latest_earlier_end)
    return float(intervals.select(not_yet_counted.clip(0).sum()).item())
