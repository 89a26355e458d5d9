"""What the driver and a worker say to each other, in one Ray call a tick."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.backends.protocol import REDACTED, Completion, Failure
from storage.schema import REPLY

# A worker that is not polled for this long has lost its driver, and stops.
LEASE_S = 5.0


class Order(NamedTuple):
    stream: int
    indices: range


class Share(NamedTuple):
    """One worker's part of one lane's limits."""

    slots: int
    calls_per_s: float
    pause_s: float


@dataclass
class Instructions:
    streams: dict[int, Any] = field(default_factory=dict)  # how to draw each; sent when it changes
    orders: list[Order] = field(default_factory=list)
    recall: set[int] = field(default_factory=set)  # streams whose unsent work is wanted back
    shares: dict[int, Share] = field(default_factory=dict)
    scorings: list[Any] = field(default_factory=list)


@dataclass
class Outcome:
    """What became of one stream's samples since the last report."""

    stored: list[int] = field(default_factory=list)
    released: list[int] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    dearest: tuple[int, int] = (0, 0)  # the most input and output tokens that one sample took
    unmetered: int = 0  # samples that may have been billed, with no usage to settle them by
    abandoned: int = 0
    most_returned: int | None = None  # by a call that gave fewer than were asked for
    failures: list[tuple[int, Failure]] = field(default_factory=list)  # with the request's revision
    note: str | None = None
    sent: Any = None


@dataclass
class Traffic:
    """One lane's calls on one worker since the last report."""

    sent: int = 0
    accepted: int = 0
    throttled: int = 0
    timed_out: int = 0
    active: int = 0
    pause_s: float = 0.0
    tokens: tuple[int, int] = (0, 0)
    advertised: dict[str, float] = field(default_factory=dict)


@dataclass
class Report:
    rows: pa.Table | None = None  # the reply schema, and a `stream` column
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    in_flight: dict[int, int] = field(default_factory=dict)
    traffic: dict[int, Traffic] = field(default_factory=dict)
    scores: dict[int, list[float] | Failure] = field(default_factory=dict)
    unreleased: int = 0
    loaded: bool = False
    fatal: Failure | None = None


class Outbox:
    """What a worker gathers between two polls."""

    def __init__(self) -> None:
        self.outcomes: dict[int, Outcome] = defaultdict(Outcome)
        self._rows: list[tuple[Any, ...]] = []

    def add(self, stream: int, indices: Sequence[int], completion: Completion) -> None:
        outcome, now = self.outcomes[stream], time.time_ns() // 1000
        replies, served, tokens_in, tokens_out, usage, thinking, _ = completion
        usage = msgspec.json.encode(usage).decode() if usage else None
        for index, (status, text, reasoning, finish) in zip(indices, replies, strict=False):
            reasoned = bool(thinking or (reasoning and not reasoning.isspace()))
            reply = (index, status, text, reasoning, reasoned, finish, served)
            self._rows.append((*reply, tokens_in, tokens_out, usage, now, stream))
            outcome.stored.append(index)
            # Usage is a request's, so it is counted on the request's first row.
            tokens_in, tokens_out, usage = tokens_in and 0, tokens_out and 0, None

    def report(self, secrets: Iterable[str] = ()) -> Report:
        rows = None
        if self._rows:
            schema = REPLY.append(pa.field("stream", pa.int32()))
            rows = pa.table(list(zip(*self._rows, strict=True)), schema=schema)
            for secret in secrets:
                rows = pa.table(
                    [_redacted(column, secret) for column in rows.columns], schema=schema
                )
        report = Report(rows, dict(self.outcomes))
        self.outcomes, self._rows = defaultdict(Outcome), []
        return report


def _redacted(column: pa.ChunkedArray, secret: str) -> pa.ChunkedArray:
    is_text = column.type in (pa.string(), pa.large_string())
    return pc.replace_substring(column, secret, REDACTED) if is_text else column
