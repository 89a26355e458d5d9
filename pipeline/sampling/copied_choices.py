"""Dealing with servers that answer a request for n choices with one choice n times.

Such copies would count as independent samples, and so make a difference out of noise. One call
cannot show this, since a model may always give the same answer. The sign is calls that differ from
each other, though never within themselves. The copies are then moved to the store's `aside/`, where
they do not count, and the model is asked for one choice a call from then on.

A "choice" is one of the replies to a call that asks for several. A task is the samples that one
prompt lacks. A cell is one model, scenario and variant.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

import polars as pl
import pyarrow as pa

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.protocol import Reply
from pipeline.sampling.queue import Task
from pipeline.sampling.rewriting import replacing_samples, to_stored_table
from storage import schema
from storage.catalog import CellRecord
from storage.layout import CellKey
from storage.writer import Writer

COPIED_CHOICES_PROBLEM = "its server gives copies of one choice when asked for several"
_SIGNIFICANCE_LEVEL = 0.001
_SAMPLE_KEY = ["prompt", "index"]
_CALL_KEY = ["prompt", "created_at", "duration_s"]  # the rows of one call share their times


def hash_if_identical(replies: Sequence[Reply]) -> int | None:
    """Return a hash of a call's choices if they are all the same, or None if any differs."""
    first = replies[0]
    if any(reply != first for reply in replies):
        return None
    return zlib.crc32(repr(first).encode())


class CopyDetector:
    """An exact permutation test of whether a model's choices depend on the call that they came in.

    The p-value is the chance that independent choices would have fallen into calls as they did,
    with no call holding two different texts.
    """

    def __init__(self) -> None:
        self._decided_models: set[str] = set()
        # For each task, how many calls and how many choices had each text, by the text's hash.
        self._calls: dict[Task, Counter[int]] = defaultdict(Counter)
        self._choices: dict[Task, Counter[int]] = defaultdict(Counter)
        self._log_p_by_task: dict[Task, float] = defaultdict(float)
        self._log_p_by_model: dict[str, float] = defaultdict(float)  # the sum over its tasks

    def has_decided(self, model: str) -> bool:
        """Return whether the model's server has been shown to copy, or shown not to."""
        return model in self._decided_models

    def finds_copies(self, task: Task, calls: Iterable[tuple[int, int | None]]) -> bool:
        """Add some calls, and return whether they prove that the server copies.

        Each call is given as its number of choices and their `hash_if_identical`. Once a model is
        decided, either way, the result is always False.
        """
        model = task.cell.key.model
        if model in self._decided_models:
            return False
        for choices, text_hash in calls:
            if text_hash is None:  # one call with two different choices clears the server
                self._decided_models.add(model)
                return False
            self._calls[task][text_hash] += 1
            self._choices[task][text_hash] += choices
        # This is the share of all orderings of the choices in which no call holds two texts.
        log_p = _log_multinomial(self._calls[task]) - _log_multinomial(self._choices[task])
        self._log_p_by_model[model] += log_p - self._log_p_by_task[task]
        self._log_p_by_task[task] = log_p
        if self._log_p_by_model[model] > math.log(_SIGNIFICANCE_LEVEL):
            return False
        self._decided_models.add(model)
        return True


def _log_multinomial(counts: Counter[int]) -> float:
    """Return the log of the number of distinct orderings of items with these counts."""
    return math.lgamma(counts.total() + 1) - sum(math.lgamma(n + 1) for n in counts.values())


def ask_for_single_choices(
    endpoints: Mapping[str, Endpoint], records: Iterable[CellRecord]
) -> list[str]:
    """Limit to one choice a call each model that an earlier sweep found to copy them.

    Return a notice for each model that this changes.
    """
    notices = []
    for name in sorted({record.key.model for record in records if record.has_copied_choices}):
        if name in endpoints and endpoints[name].max_count > 1:
            endpoints[name].max_count = 1
            notices.append(f"{name}: {COPIED_CHOICES_PROBLEM}, so each call asks for one.")
    return notices


def set_copies_aside(writer: Writer, records: Iterable[CellRecord]) -> int:
    """In the cells marked as having copies, move all but the first choice of each call to `aside/`.

    `Recorder.mark_copied_choices` marks the cells. Calls up to the last one whose choices differed
    are left alone. Return how many samples were moved.
    """
    marked = [record for record in records if record.has_copied_choices]
    if not marked:
        return 0
    writer.compact()  # rewriting a cell's files needs them to hold all of its samples
    moved = 0
    for record in marked:
        for role in record.roles:
            moved += _set_role_copies_aside(writer, record.key, role)
    return moved


def _set_role_copies_aside(writer: Writer, cell: CellKey, role: str) -> int:
    """Move one role's copies to `aside/`, and return how many there were."""
    columns = schema.SAMPLE.names
    samples = writer.store.samples(columns)
    copies = _find_copies(samples.read_role(cell, role, columns))
    if copies.is_empty():
        return 0

    def join_with_copies(how: Literal["semi", "anti"]) -> Iterator[pa.Table]:
        for table in samples.read_role(cell, role, columns):
            rows = pl.DataFrame(table).join(copies, _SAMPLE_KEY, how=how)
            yield to_stored_table(rows, schema.SAMPLE)

    with replacing_samples(writer, cell, role) as (staged, _):
        staged.save_samples(cell, role, 0, join_with_copies("anti"))
        staged.save_aside(cell, join_with_copies("semi"))
    return len(copies)


def _find_copies(tables: Iterable[pa.Table]) -> pl.DataFrame:
    """Return the prompt and index of each sample that is a copy of its call's first choice."""
    content = pl.struct("text", "reasoning").hash()
    pieces = [pl.DataFrame(table).select("index", *_CALL_KEY, content=content) for table in tables]
    if not pieces:
        return pl.DataFrame()
    # The rows from batches have no duration, and never had several choices.
    rows = pl.concat(pieces).drop_nulls("duration_s")
    # The server was not yet copying when it last gave different choices in one call.
    in_varied_calls = rows.filter(pl.col("content").n_unique().over(_CALL_KEY) > 1)
    honest_until = in_varied_calls["created_at"].max()
    if honest_until is not None:
        rows = rows.filter(pl.col("created_at") > honest_until)
    is_first_choice = pl.col("index") == pl.col("index").min().over(_CALL_KEY)
    return rows.filter(~is_first_choice).select(_SAMPLE_KEY)
