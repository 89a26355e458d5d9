"""The store's exact scores, as a sweep adds to them."""

import time
from typing import NamedTuple

import polars as pl

from pipeline.sampling.queue import Task
from storage import schema
from storage.writer import Writer

_ASKED = schema.EXACT.names[:5]
_COLUMNS = pl.DataFrame(schema.EXACT.empty_table()).schema


class _Scores(NamedTuple):
    """The rest of the table's columns, for one prompt."""

    rotation: int
    options: list[str]
    probabilities: list[float]
    fingerprint: str | None


class ExactScores:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        by_prompt = (
            pl.DataFrame(writer.store.exact_scores())
            .group_by(_ASKED, maintain_order=True)
            .agg(pl.first("rotation"), "option", "probability", pl.first("fingerprint"))
        )
        self._scores = {row[:5]: _Scores(*row[5:]) for row in by_prompt.iter_rows()}
        self._changed, self._due_at = False, 0.0

    def lacks(self, task: Task) -> bool:
        wanted, stored = task.prompt.exact_fingerprint, self._scores.get(task.asked)
        return task.cell.method == "exact" and (stored is None or stored.fingerprint != wanted)

    def add(self, task: Task, probabilities: list[float]) -> None:
        prompt = task.prompt
        scores = _Scores(prompt.rotation, task.options, probabilities, prompt.exact_fingerprint)
        self._scores[task.asked], self._changed = scores, True

    def save(self, at_once: bool) -> None:
        if not self._changed or not (at_once or time.monotonic() >= self._due_at):
            return
        began, listed = time.monotonic(), ["option", "probability"]
        columns = {n: pl.List(kind) if n in listed else kind for n, kind in _COLUMNS.items()}
        rows = [(*asked, *scores) for asked, scores in self._scores.items()]
        table = pl.DataFrame(rows, columns, orient="row").explode(listed)
        self._writer.save_exact(table.to_arrow().cast(schema.EXACT))
        # The file is written whole: hold that to a twentieth of the time.
        self._changed, self._due_at = False, began + 20 * (time.monotonic() - began)
