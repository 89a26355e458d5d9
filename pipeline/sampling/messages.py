"""What any worker gives back to the driver, in one Ray call a tick."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.backends.hosted.http import REDACTED
from pipeline.backends.protocol import Completion
from storage.schema import REPLY

# A worker that is not polled for this long has lost its driver, and stops.
UNPOLLED_S = 5.0
# A shorter key is a placeholder such as EMPTY, and could well be a real answer.
_SHORTEST_REAL_KEY = 9
_ROWS = REPLY.append(pa.field("task", pa.int32()))


@dataclass
class Delivery:
    rows: pa.Table | None  # the reply schema, and a `task` column
    released: dict[int, list[int]]  # indices, by task
    crash: str | None = None  # why the worker cannot go on


class Outbox:
    """What a worker gathers between two polls."""

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._released: dict[int, list[int]] = defaultdict(list)

    def add(
        self,
        task: int,
        indices: Sequence[int],
        completion: Completion,
        took_s: float | None,
        at: float | None = None,
    ) -> None:
        now = int(1e6 * (time.time() if at is None else at))
        replies, served, tokens_in, tokens_out, usage, thinking = completion[:6]
        usage = msgspec.json.encode(usage).decode() if usage else None
        for index, (status, text, reasoning, finish) in zip(indices, replies, strict=False):
            reasoned = bool(thinking or (reasoning and not reasoning.isspace()))
            reply = (index, status, text, reasoning, reasoned, finish, served)
            self._rows.append((*reply, tokens_in, tokens_out, usage, now, took_s, task))
            # Usage is a request's, so it is counted on the request's first row.
            tokens_in, tokens_out, usage = tokens_in and 0, tokens_out and 0, None

    def release(self, task: int, indices: Sequence[int]) -> None:
        self._released[task] += indices

    def delivery(self, crash: str | None) -> Delivery:
        rows = pa.table(list(zip(*self._rows, strict=True)), schema=_ROWS) if self._rows else None
        return Delivery(rows, self._released, crash)


def redacted(rows: pa.Table, secrets: Iterable[str]) -> pa.Table:
    for secret in secrets:
        if len(secret) < _SHORTEST_REAL_KEY:
            continue
        columns = [
            pc.replace_substring(column, secret, REDACTED)
            if column.type in (pa.string(), pa.large_string())
            else column
            for column in rows.columns
        ]
        rows = pa.table(columns, schema=rows.schema)
    return rows
