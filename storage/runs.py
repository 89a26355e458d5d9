"""The record of a sweep or a batch: its spend, its failures, and which of its replies count."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, field

from storage.layout import CellKey
from storage.schema import Price


class Account(Struct):
    """One model's line in a run's ledger."""

    confirmed_usd: float = 0.0
    unconfirmed_usd: float = 0.0
    reserved_usd: float = 0.0  # worst case of the calls handed out; a crash leaves it charged
    unpriced_input_tokens: int = 0
    unpriced_output_tokens: int = 0


class ErrorRecord(Struct):
    cell: CellKey
    kind: str
    status: int | None
    message: str
    count: int = 0
    last_at: float = 0.0


Asked = tuple[str, str, str, str, int]  # model, scenario, variant, role and prompt


class LeftWhole(Struct, array_like=True):
    asked: Asked
    lost: int


class Cut(Struct):
    """A model's replies with these turns do not count, but for those of the prompts left whole."""

    model: str
    first: int
    last: int
    whole: list[LeftWhole] = []


class FailedAttempts(Struct, array_like=True):
    """Samples of one prompt whose calls failed after about the same time."""

    asked: Asked
    timed_out: bool
    took_s: float | None  # None if it counts however soon it came, as when its worker was lost
    count: int = 0


def rounded_duration(seconds: Any) -> Any:
    """To steps of 9%, for a number or an array."""
    return np.round(2 ** (np.round(8 * np.log2(np.maximum(seconds, 0.001))) / 8), 5)


class BatchOrder(Struct, array_like=True):
    """Some samples of one prompt."""

    asked: Asked
    start: int
    stop: int
    step: int
    worst_usd: float  # for each
    parent_label: str | None = None  # that their prompt was filled in with
    max_tokens: int | None = None  # their cap, which was not recorded before format 3

    @property
    def indices(self) -> range:
        return range(self.start, self.stop, self.step)


class Batch(Struct, kw_only=True):
    """A batch at a provider. Its lines are its orders' samples, and a line's number is its turn."""

    nonce: str  # in each line's id, and in the batch's name where it can have one
    model: str
    address: str
    key_digest: str  # to tell whether the key has changed
    price: Price | None
    orders: list[BatchOrder]  # none once it is closed
    lines: int
    tokens: int  # of its prompts, roughly
    ends_by: float
    results_until: float
    id: str | None = None  # the provider's; None until it is known to exist
    is_checking: bool = False
    missed_at: float | None = None  # when it was first sought, and not found
    short_looks: int = 0  # downloads that lacked lines
    not_ours: list[str] = []  # batches like it that proved to be another's
    queue_tokens: float | None = None  # that its queue holds, as its refusal said


class RunRecord(Struct):
    """One sweep's or one batch's ledger, its error log, and which of its replies count."""

    id: str
    version: str
    started_at: float
    updated_at: float = 0.0
    state: str = "running"
    drawn: int = 0
    samples_per_s: float = 0.0
    spend: dict[str, Account] = field(default_factory=dict)
    errors: list[ErrorRecord] = []
    failed: list[FailedAttempts] = []
    cached_ids: list[str] = []  # of replies that a response cache was found to hold
    turns: int = 0  # how many samples had been dispatched when the journal was last written
    cuts: list[Cut] = []
    open_cuts: list[Cut] = []  # for the calls then in flight; they hold if the sweep never went on
    abandoned: list[tuple[CellKey, int]] = []  # calls that a sweep of format 1 lost, with no cut
    collected: int = 0  # replies that it took in from batches
    reasons: list[str] = []  # why it stopped short, each with its cure
    batch: Batch | None = None
    is_pilot: bool = False  # of another store within this one, and here only for its spend

    @property
    def is_a_sweep(self) -> bool:
        return self.batch is None and not self.is_pilot

    @property
    def is_open_batch(self) -> bool:
        return self.batch is not None and self.state == "running"


def last_sweep(runs: Sequence[RunRecord]) -> RunRecord | None:
    return next((run for run in reversed(runs) if run.is_a_sweep), None)


def open_batches(runs: Iterable[RunRecord]) -> list[tuple[RunRecord, Batch]]:
    return [(run, run.batch) for run in runs if run.batch and run.is_open_batch]


def held_in_batches(runs: Iterable[RunRecord]) -> dict[Asked, list[range]]:
    held: dict[Asked, list[range]] = {}
    for _, batch in open_batches(runs):
        for order in batch.orders:
            held.setdefault(order.asked, []).append(order.indices)
    return held
