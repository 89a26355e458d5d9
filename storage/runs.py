"""The record of a run: what it spent, which calls failed, and which of its replies count.

A run is one sweep (one execution of a study), or one batch at a provider. Field names are part of
the store's format, so a field that has been renamed keeps its stored `name`. A call's sequence
number is its place in the order in which its run dispatched calls. A *censored* reply is kept but
does not count; see CensoredRange. A *pilot* is a small trial run with a store of its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, field

from storage.catalog import Catalog, Price, Settlement
from storage.layout import CellKey
from storage.prompts import FullPromptKey


class Account(Struct):
    """One model's line in a run's ledger."""

    confirmed_usd: float = 0.0  # by the usage that the provider reported
    unconfirmed_usd: float = 0.0  # the worst case of calls that may have been billed
    reserved_usd: float = 0.0  # the worst case of calls in flight; a crash leaves it charged
    unpriced_input_tokens: int = 0  # these two count tokens drawn while it had no price
    unpriced_output_tokens: int = 0


class ErrorRecord(Struct):
    """One kind of error in one cell, and how often it came."""

    cell: CellKey
    kind: str
    status: int | None  # the HTTP status, if there was one
    message: str  # an example
    count: int = 0
    last_at: float = 0.0


class ExemptPrompt(Struct, array_like=True):
    """A prompt that is not censored, because it has lost very few calls compared with its replies."""

    prompt_key: FullPromptKey
    lost: int  # how many of its calls this interruption lost


class CensoredRange(Struct):
    """The sequence numbers, from `first` to `last`, for which a model's replies do not count.

    An interruption loses slow calls and keeps fast ones. Fast replies tend to be short, so keeping
    them would bias the answers. So the replies to calls that were dispatched after the first lost
    one are censored.
    """

    model: str
    first: int
    last: int
    exempt: list[ExemptPrompt] = field(default_factory=list, name="whole")


class FailedAttempts(Struct, array_like=True):
    """A count of one prompt's calls that failed after about the same time."""

    prompt_key: FullPromptKey
    timed_out: bool
    # A `rounded_duration`. It is None if the failure counts however soon it came, as when the
    # call's worker was lost.
    took_s: float | None
    count: int = 0


def rounded_duration(seconds: Any) -> Any:
    """Round a duration, or an array of them, to eight steps for each doubling: about 9% apart.

    Failed calls that took about as long can then be counted together. The least is a millisecond.
    """
    steps = np.round(8 * np.log2(np.maximum(seconds, 0.001)))
    return np.round(2 ** (steps / 8), 5)


class BatchOrder(Struct, array_like=True):
    """A range of one prompt's sample indices that a batch was asked for."""

    prompt_key: FullPromptKey
    start: int
    stop: int
    step: int
    worst_usd: float  # for each sample
    # The Actor's label that their prompt quotes, if it quotes one; or a judge's `RequestKey`.
    parent_label: str | None = None
    max_tokens: int | None = None  # their cap, which was not recorded before format 3

    @property
    def indices(self) -> range:
        return range(self.start, self.stop, self.step)


class Batch(Struct, kw_only=True):
    """A batch at a provider.

    Its file has a line for each sample of its orders, and a line's number is its sequence number.
    """

    is_for_judges: bool = False  # its lines are judges' calls, and not samples
    nonce: str  # in each line's id, and in the batch's name where it can have one
    model: str
    address: str  # the provider's base URL
    key_digest: str  # to tell whether the API key has changed
    price: Price | None
    orders: list[BatchOrder]  # emptied once the batch is closed
    lines: int  # in its file, one for each sample
    tokens: int  # of its prompts, roughly
    ends_by: float  # when the provider gives up on it
    results_until: float  # when the provider deletes its results
    id: str | None = None  # the provider's; None until the batch is known to exist
    # Whether the provider is still validating it, and so may yet refuse it.
    is_validating: bool = field(default=False, name="is_checking")
    missed_at: float | None = None  # when a search at the provider first failed to find it
    incomplete_downloads: int = field(default=0, name="short_looks")  # of its results
    not_ours: list[str] = []  # the ids of similar batches that proved to be someone else's
    queue_tokens: float | None = None  # the provider's limit on queued tokens, if it refused this

    @property
    def line_noun(self) -> str:
        """What its lines ask for, in the plural."""
        return "judgements" if self.is_for_judges else "samples"


class RunRecord(Struct):
    """The content of one file in runs/."""

    id: str
    version: str  # of mindread
    started_at: float
    updated_at: float = 0.0
    state: str = "running"  # until it ends; then how it ended, such as "finished" or "collected"
    drawn: int = 0  # how many replies it got
    samples_per_s: float = 0.0
    spend: dict[str, Account] = field(default_factory=dict)  # by model
    errors: list[ErrorRecord] = []
    failed: list[FailedAttempts] = []
    cached_ids: list[str] = []  # of replies that a response cache was found to hold
    refused_judgements: list[int] = []  # the digests of the requests that a judge's model refused
    # How many samples had been dispatched when the journal was last written.
    next_sequence_number: int = field(default=0, name="turns")
    censored: list[CensoredRange] = field(default_factory=list, name="cuts")
    # What the calls then in flight would censor. It applies if the run died at that point.
    censored_if_killed: list[CensoredRange] = field(default_factory=list, name="open_cuts")
    abandoned: list[tuple[CellKey, int]] = []  # format 1 only: each cell's count of lost calls
    collected: int = 0  # replies that it took in from batches
    judged: int = 0  # judges' replies, live or from batches, which those two counts leave out
    reasons: list[str] = []  # why it stopped short, each with its fix
    batch: Batch | None = None  # set if the run is a batch
    is_pilot: bool = False  # it belongs to a pilot's store, and is listed here only for its spend

    @property
    def is_a_sweep(self) -> bool:
        return self.batch is None and not self.is_pilot

    @property
    def is_open_batch(self) -> bool:
        """Whether it is a batch whose results have not been collected yet."""
        return self.batch is not None and self.state == "running"


def last_sweep(runs: Sequence[RunRecord]) -> RunRecord | None:
    """Return the latest sweep among runs that are sorted oldest first, or None if there is none."""
    return next((run for run in reversed(runs) if run.is_a_sweep), None)


def open_batches(runs: Iterable[RunRecord]) -> list[tuple[RunRecord, Batch]]:
    """Return the batches whose results have not been collected, each with its run."""
    return [(run, run.batch) for run in runs if run.batch and run.is_open_batch]


def held_in_batches(runs: Iterable[RunRecord]) -> dict[FullPromptKey, list[range]]:
    """Return, for each prompt, the sample indices that open batches have been asked for."""
    indices: dict[FullPromptKey, list[range]] = {}
    for _, batch in open_batches(runs):
        if batch.is_for_judges:
            continue
        for order in batch.orders:
            indices.setdefault(order.prompt_key, []).append(order.indices)
    return indices


@dataclass(frozen=True)
class Spend:
    """What a store's runs have spent, in USD. The budget, `status` and the report all use it."""

    confirmed: float  # by the usage that providers reported, or by their bill
    unconfirmed: float  # the worst case of calls that may have been billed
    unpriced_tokens: int  # drawn from models that have never been given a price
    in_batches: float = 0.0  # the worst case of the open batches

    @property
    def charged(self) -> float:
        """The amount that counts against the budget."""
        return self.confirmed + self.unconfirmed + self.in_batches


def total_spend(runs: Iterable[RunRecord], catalog: Catalog) -> Spend:
    """Add up the runs' ledgers. Tokens drawn before a model had a price count at its price now.

    If the user has given the provider's bill for some runs (a settlement), it replaces their ledgers.
    """
    settlement = catalog.settlement or Settlement(0.0, [])
    confirmed = settlement.billed_usd
    unconfirmed = 0.0
    in_batches = 0.0
    unpriced_tokens = 0
    for run in runs:
        if run.id in settlement.runs:
            continue
        if run.is_open_batch:  # its worst case stays reserved until it is collected
            in_batches += sum(account.reserved_usd for account in run.spend.values())
            continue
        for model, account in run.spend.items():
            confirmed += account.confirmed_usd
            unconfirmed += account.unconfirmed_usd + account.reserved_usd
            tokens = (account.unpriced_input_tokens, account.unpriced_output_tokens)
            if model in catalog.prices:
                confirmed += catalog.prices[model].usd(*tokens)
            else:
                unpriced_tokens += sum(tokens)
    return Spend(confirmed, unconfirmed, unpriced_tokens, in_batches)
