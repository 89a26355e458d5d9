"""Servers that answer a request for n choices with one choice n times.

Such copies would count as independent samples, and so make a difference out of noise. One call
cannot show this, since a model may always give the same answer. Calls that differ from each other,
though never within themselves, do.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl
import pyarrow as pa

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.protocol import Reply
from pipeline.sampling.queue import Task
from storage import layout, schema
from storage.schema import CellRecord
from storage.writer import Writer

COPIES = "its server gives copies of one choice when asked for several"
_MOST_CHANCE = 0.001  # that independent choices would have fallen into calls as they did
_SAMPLE = ["prompt", "index"]
_CALL = ["prompt", "created_at", "duration_s"]


def hash_if_identical(replies: Sequence[Reply]) -> int | None:
    first = replies[0]
    if any(reply != first for reply in replies):
        return None
    return zlib.crc32(repr(first).encode())


class CopyDetector:
    """An exact permutation test of whether a model's choices depend on the call that they came in."""

    def __init__(self) -> None:
        self._judged: set[str] = set()
        self._calls: dict[Task, Counter[int]] = defaultdict(Counter)  # by the hash of their text
        self._choices: dict[Task, Counter[int]] = defaultdict(Counter)
        self._log_chances: dict[Task, float] = defaultdict(float)
        self._totals: dict[str, float] = defaultdict(float)  # of those, by model

    def has_judged(self, model: str) -> bool:
        return model in self._judged

    def are_shown_by(self, task: Task, calls: Iterable[tuple[int, int | None]]) -> bool:
        """Take each call's number of choices and their common hash. This is true once at most."""
        if (model := task.cell.key.model) in self._judged:
            return False
        for count, text_hash in calls:
            if text_hash is None:  # one call with two different choices clears the server
                self._judged.add(model)
                return False
            self._calls[task][text_hash] += 1
            self._choices[task][text_hash] += count
        log_chance = _log_orders(self._calls[task]) - _log_orders(self._choices[task])
        self._totals[model] += log_chance - self._log_chances[task]
        self._log_chances[task] = log_chance
        if self._totals[model] > math.log(_MOST_CHANCE):
            return False
        self._judged.add(model)
        return True


def _log_orders(counts: Counter[int]) -> float:
    """Return the log of the multinomial coefficient."""
    return math.lgamma(counts.total() + 1) - sum(math.lgamma(n + 1) for n in counts.values())


def ask_for_single_choices(
    endpoints: Mapping[str, Endpoint], records: Iterable[CellRecord]
) -> list[str]:
    """Apply what earlier sweeps found, and return a line for each model that this changes."""
    lines = []
    for name in sorted({record.key.model for record in records if record.has_copied_choices}):
        if name in endpoints and endpoints[name].max_count > 1:
            endpoints[name].max_count = 1
            lines.append(f"{name}: {COPIES}, so each call asks for one.")
    return lines


def set_copies_aside(writer: Writer, records: Iterable[CellRecord]) -> int:
    """Keep the first choice of each copied call in the marked cells, and return how many left."""
    marked = [record for record in records if record.has_copied_choices]
    if not marked:
        return 0
    writer.fold()  # rewriting a cell's files needs them to hold all of its samples
    return sum(_set_aside(writer, record.key, role) for record in marked for role in record.roles)


def _set_aside(writer: Writer, cell: layout.CellKey, role: str) -> int:
    samples, files = writer.store.samples(schema.SAMPLE.names), writer.store.files
    copies = _copies(samples.read_role(cell, role, schema.SAMPLE.names))
    if copies.is_empty():
        return 0

    def rows(are_copies: bool) -> Iterator[pa.Table]:
        for table in samples.read_role(cell, role, schema.SAMPLE.names):
            chosen = pl.DataFrame(table).join(copies, _SAMPLE, how="semi" if are_copies else "anti")
            yield chosen.select(schema.SAMPLE.names).to_arrow().cast(schema.SAMPLE)

    with writer.changing() as change:
        staged = writer.within(change.staging)
        staged.save_samples(cell, role, 0, rows(are_copies=False))
        staged.save_aside(cell, rows(are_copies=True))
        for path in files.list(cell.folder, ".parquet"):
            if (file := layout.SampleFile.from_path(path)) and file.role == role:
                change.delete(path)
    return len(copies)


def _copies(tables: Iterable[pa.Table]) -> pl.DataFrame:
    """Return the prompt and index of each copy. The rows of one call share their times."""
    content = pl.struct("text", "reasoning").hash()
    pieces = [pl.DataFrame(table).select("index", *_CALL, content=content) for table in tables]
    if not pieces:
        return pl.DataFrame()
    rows = pl.concat(pieces).drop_nulls("duration_s")  # a batch's rows have none, and no choices
    # Up to its last call with different choices, the server was still honest.
    honest_until = rows.filter(pl.col("content").n_unique().over(_CALL) > 1)["created_at"].max()
    if honest_until is not None:
        rows = rows.filter(pl.col("created_at") > honest_until)
    return rows.filter(pl.col("index") != pl.col("index").min().over(_CALL)).select(_SAMPLE)
