"""How long a model's replies have been, and how long they took, in a store or in its pilots."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import polars as pl

from pipeline.backends.model_entry import LocalModel
from pipeline.study.plan import Cell
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Settings

_COLUMNS = ["output_tokens", "duration_s", "created_at"]


class Measured(NamedTuple):
    output_tokens: float | None
    seconds: float | None  # a call's duration, or a local engine's time for each sample


class Measures:
    def __init__(self, store: Store, cells: Iterable[Cell]) -> None:
        wanted = {
            _likeness(cell.key, cell.settings): isinstance(cell.model, LocalModel) for cell in cells
        }
        self._of_cell: dict[CellKey, Measured] = {}
        pieces: dict[bytes, list[pl.DataFrame]] = defaultdict(list)
        for source in (one for one in (store, *store.pilots()) if one.exists()):
            samples = source.samples(_COLUMNS)
            for record in source.catalog().cells:
                if (likeness := _likeness(record.key, record.settings)) not in wanted:
                    continue
                # A local batch's time is shared by all its samples, so none may be left out.
                parts = (
                    part.read(_COLUMNS, head=not wanted[likeness])
                    for part in samples.parts(record.key)
                )
                own = [pl.DataFrame(rows).select(_COLUMNS) for part in parts for rows in part]
                pieces[likeness] += own
                if own and source is store and not wanted[likeness]:
                    self._of_cell[record.key] = _measured(pl.concat(own), is_local=False)
        self._of_alike = {
            likeness: _measured(pl.concat(own), wanted[likeness])
            for likeness, own in pieces.items()
            if own
        }

    def of(self, cell: Cell) -> Measured | None:
        """From its own replies, or else from the model's others with the same settings."""
        return self._of_cell.get(cell.key) or self._of_alike.get(_likeness(cell.key, cell.settings))


def _likeness(key: CellKey, settings: Settings) -> bytes:
    alike = msgspec.structs.replace(settings, prefill="pre-filled" * bool(settings.prefill))
    return msgspec.json.encode([key.model, alike], order="sorted")


def _measured(rows: pl.DataFrame, is_local: bool) -> Measured:
    output = rows.select(pl.mean("output_tokens")).item()
    timed = rows.drop_nulls(["duration_s", "created_at"])
    if timed.is_empty():
        return Measured(output, None)
    if not is_local:
        return Measured(output, timed.select(pl.mean("duration_s")).item())
    end = pl.col("created_at").dt.epoch("us") / 1e6
    spans = timed.select(start=end - pl.col("duration_s"), end=end).sort("start")
    uncovered = pl.col("end") - pl.max_horizontal("start", pl.col("end").cum_max().shift())
    return Measured(output, spans.select(uncovered.clip(0).sum()).item() / len(timed))
