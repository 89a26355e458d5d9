"""The results that a worker of any kind hands to the driver.

The driver polls each worker about ten times a second, and one Ray call carries all the results
since the last poll. A Ray call for each sample would cost over a millisecond.

The driver is the process that runs the sweep. A task is the work that one prompt lacks, and its
samples are numbered by index. It "leases" indices to a worker, which must do each or give it back.
A `Completion` is the response to one call. A scored completion is something else: a short answer,
with its likelihood after each role's prompt.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.backends.hosted.http import REDACTED
from pipeline.backends.local.likelihood import ScoredCompletion
from pipeline.backends.protocol import Completion
from storage.schema import REPLY

# A worker that is not polled for this long has lost its driver, and stops.
UNPOLLED_S = 5.0
# A shorter API key is a placeholder such as EMPTY. It is not redacted, since a reply may well hold
# the same word.
_SHORTEST_REAL_KEY = 9
_ROW_SCHEMA = REPLY.append(pa.field("task", pa.int32()))


@dataclass
class Delivery:
    """What became of a worker's leases since the last poll. Tasks are named by their ids."""

    rows: pa.Table | None  # the replies, in the store's reply schema with a last column `task`
    option_scores: dict[int, list[float]]  # each option's probability, by task
    scored_completions: list[tuple[ScoredCompletion, str]]  # each with the name of the served model
    released: dict[int, list[int]]  # the indices that it gives back undone, by task
    crash: str | None = None  # why the worker cannot go on


class Outbox:
    """Gathers a worker's results between two polls."""

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._option_scores: dict[int, list[float]] = {}
        self._scored_completions: list[tuple[ScoredCompletion, str]] = []
        self._released: dict[int, list[int]] = defaultdict(list)

    def add(
        self,
        task_id: int,
        indices: Sequence[int],
        completion: Completion,
        took_s: float | None,
        created_at: float | None = None,
    ) -> None:
        """Add a row for each reply of one call. `created_at` is a Unix time, by default now."""
        if created_at is None:
            created_at = time.time()
        created_at_us = int(1e6 * created_at)
        input_tokens = completion.input_tokens
        output_tokens = completion.output_tokens
        usage_json = msgspec.json.encode(completion.usage).decode() if completion.usage else None
        # A call may give fewer replies than were asked for.
        for index, reply in zip(indices, completion.replies, strict=False):
            status, text, reasoning, finish_reason = reply
            shows_reasoning = bool(reasoning and not reasoning.isspace())
            # The values are in the order of `_ROW_SCHEMA`.
            self._rows.append(
                (
                    index,
                    status,
                    text,
                    reasoning,
                    shows_reasoning or bool(completion.reasoning_tokens),
                    finish_reason,
                    completion.served_model,
                    input_tokens,
                    output_tokens,
                    usage_json,
                    created_at_us,
                    took_s,
                    task_id,
                )
            )
            # Usage belongs to the whole call, so it is counted on the call's first row only.
            input_tokens = None if input_tokens is None else 0
            output_tokens = None if output_tokens is None else 0
            usage_json = None

    def add_option_scores(self, task_id: int, probabilities: list[float]) -> None:
        self._option_scores[task_id] = probabilities

    def add_scored_completion(self, completion: ScoredCompletion, served_model: str) -> None:
        self._scored_completions.append((completion, served_model))

    def release(self, task_id: int, indices: Sequence[int]) -> None:
        """Give these leased indices back undone, so that the driver can lease them again."""
        self._released[task_id] += indices

    def delivery(self, crash: str | None = None) -> Delivery:
        """Return all that was gathered, with the replies as an Arrow table."""
        rows = None
        if self._rows:
            columns = list(zip(*self._rows, strict=True))
            rows = pa.table(columns, schema=_ROW_SCHEMA)
        return Delivery(rows, self._option_scores, self._scored_completions, self._released, crash)


def redact_secrets(rows: pa.Table, secrets: Iterable[str]) -> pa.Table:
    """Return the rows with any API key that a server echoed replaced in every text column."""
    for secret in secrets:
        if len(secret) < _SHORTEST_REAL_KEY:
            continue
        columns = []
        for column in rows.columns:
            if column.type in (pa.string(), pa.large_string()):
                column = pc.replace_substring(column, secret, REDACTED)
            columns.append(column)
        rows = pa.table(columns, schema=rows.schema)
    return rows
