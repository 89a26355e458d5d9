"""What the store holds: the Parquet schemas and the records."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from storage.layout import FORMAT_VERSION, CellKey

REPLY = pa.schema(
    [
        ("index", pa.int64()),
        ("status", pa.string()),
        ("text", pa.large_string()),
        ("reasoning", pa.large_string()),
        ("reasoned", pa.bool_()),
        ("finish_reason", pa.string()),
        ("served_model", pa.string()),
        ("input_tokens", pa.int64()),
        ("output_tokens", pa.int64()),
        ("usage", pa.string()),
        ("created_at", pa.timestamp("us", "UTC")),
        ("duration_s", pa.float32()),
    ]
)
CELL = [(column, pa.string()) for column in CellKey._fields]
_ASKED = [("role", pa.string()), ("prompt", pa.int32())]
SAMPLE = pa.schema([*_ASKED, *REPLY], {"mindread_format": str(FORMAT_VERSION)})
JOURNAL = pa.schema([*CELL, *SAMPLE, ("run", pa.string()), ("turn", pa.int64())])
PROMPTS = pa.schema(
    [
        *CELL,
        *_ASKED,
        ("item", pa.string()),
        ("wording", pa.int32()),
        ("rotation", pa.int32()),
        ("rotations", pa.int32()),
        ("options", pa.list_(pa.string())),
        ("messages", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))),
        ("exact_fingerprint", pa.string()),
        ("retired", pa.bool_()),
        (
            "slots",
            pa.list_(
                pa.struct(
                    {
                        "message": pa.int32(),
                        "start": pa.int32(),
                        "role": pa.string(),
                        "part": pa.string(),
                    }
                )
            ),
        ),
    ]
)
EXACT = pa.schema(
    [
        *CELL,
        *_ASKED,
        ("rotation", pa.int64()),
        ("option", pa.string()),
        ("probability", pa.float64()),
        ("fingerprint", pa.string()),
    ]
)
LINES = pa.schema(
    [
        *CELL,
        ("prompt", pa.int32()),
        ("fingerprint", pa.string()),
        ("index", pa.int64()),
        *((column, pa.string()) for column in ("text", "status", "served_model")),
        *((column, pa.float64()) for column in ("kl", "log_p", "log_q")),
    ]
)

Message = dict[str, str]  # `role` (system, user or assistant) and `content`


def as_journalled(cell: CellKey, samples: pa.Table) -> pa.Table:
    """With no run and no turn."""
    names, nulls = [pa.repeat(name, len(samples)) for name in cell], pa.nulls(len(samples))
    return pa.table([*names, *samples.select(SAMPLE.names).columns, nulls, nulls], schema=JOURNAL)


class Question(NamedTuple):
    """What is scored alone, and what the tables call a prompt: all its roles and rotations."""

    item: str | None
    wording: int

    def __str__(self) -> str:
        item = "" if self.item is None else f"item {self.item}, "
        return f"{item}wording {self.wording}"


class Slot(Struct, frozen=True, gc=False):
    """Where in a prompt's messages another role's sample of the same index goes."""

    message: int
    start: int  # of its mark
    role: str
    part: Literal["reply", "answer"]

    @property
    def mark(self) -> str:
        return f"{{{self.role}_{self.part}}}"


class Prompt(Struct, gc=False):
    """What one role of a cell is asked. The roles' prompts that belong together share a number."""

    role: str
    number: int = field(name="prompt")
    messages: list[Message]
    item: str | None = None
    wording: int = 0
    rotation: int = 0
    rotations: int = 1
    options: list[str] | None = None  # its item's own
    exact_fingerprint: str | None = None  # of the exact scores or the lines that hold for it
    retired: bool = False  # no longer in the study: its samples count, and no more are drawn
    slots: list[Slot] = []

    @property
    def parent(self) -> str | None:
        """The role whose replies it is made from."""
        return self.slots[0].role if self.slots else None

    @property
    def question(self) -> Question:
        return Question(self.item, self.wording)


Prompts = dict[CellKey, list[Prompt]]


def opening(system: str | None, user: str) -> list[Message]:
    before = [{"role": "system", "content": system}] if system else []
    return [*before, {"role": "user", "content": user}]


def system_prompt(messages: list[Message]) -> str | None:
    return messages[0]["content"] if messages[0]["role"] == "system" else None


class Settings(Struct):
    """All but its prompts that shapes a cell's replies. It is fixed once the cell has a sample."""

    backend: str
    model: str
    prefill: str = ""
    sampling: dict[str, Any] = {}
    thinking: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    weights: dict[str, Any] = {}


IMPORTED = "imported"  # as a backend
READY_LABEL = "labelled"  # the status of an imported row whose text is its label


class Import(Struct):
    source: str  # the file's name
    digest: str  # of its rows, in any order and however they were saved


class CellRecord(Struct):
    key: CellKey
    settings: Settings
    roles: list[str]
    samples: int  # for each role of each question
    lines: int | None = None  # for each question by likelihood, if not as many as its samples
    most_samples: int = 0  # where `samples` is only as far as a precision has taken it
    thinking_off: bool = False
    rotate: bool = False
    variant_sampling: dict[str, Any] = {}  # the part of the settings that its variant gives
    # What only the exact method takes, by `model` and `scenario`.
    exact_context: dict[str, Any] = {}
    sent: dict[str, Any] = {}  # by role: the request for the first prompt, as last sent
    notes: list[str] = []
    stopped: str | None = None  # why sampling to a precision ended
    imports: dict[str, Import] = {}  # by role, if its replies were not drawn here
    experiment: dict[str, Any] = {}  # what its variant changes for the Mentalizer alone
    has_own_words: bool = False  # its Mentalizer's prompts depend on its variant or its model
    actor_from: CellKey | None = None  # the cell whose Actor it predicts, if not its own

    @property
    def planned_lines(self) -> int:
        return self.lines or self.samples

    def draws(self, role: str) -> bool:
        return role != "actor" or self.actor_from is None

    @property
    def is_stated(self) -> bool:
        return bool(self.experiment.get("stated"))

    @property
    def source(self) -> str | None:
        return ", ".join(sorted({one.source for one in self.imports.values()})) or None

    def indices(self, prompt: Prompt) -> range:
        """The samples that a prompt is to get. Rotations take turns, so they stay balanced."""
        is_drawn = self.draws(prompt.role) and not prompt.retired
        return range(prompt.rotation, self.samples if is_drawn else 0, prompt.rotations)


class Reading(Struct):
    """How a scenario's replies are read."""

    answer: str
    options: list[str] = []
    aliases: dict[str, list[str]] = {}
    filler: list[str] = []
    grid: tuple[int, int] = (12, 12)
    range: tuple[float, float] | None = None
    pattern: str | None = None

    def for_role(self, role: str, is_stated: bool = False) -> "Reading":
        """Where the roles are asked for different things, each has a kind of its own."""
        if self.answer == "code":
            return replace(self, answer="function" if role == "actor" else "caller", pattern=None)
        if is_stated and role == "mentalizer":
            return replace(self, answer="percentages", pattern=None)
        return self

    def for_item(self, options: list[str] | None) -> "Reading":
        """With an item's own options, if it has any, and with only its options' aliases."""
        if self.answer not in ("choice", "percentages"):
            return self
        options = options or self.options
        aliases = {label: others for label, others in self.aliases.items() if label in options}
        return replace(self, options=options, aliases=aliases)


class ScenarioRecord(Reading):
    """How they are read and scored. Each sweep may replace it."""

    payoffs: dict[str, dict[str, float]] | None = None
    better: str | None = None
    unit: str | None = None


BATCH_PRICE = 0.5  # of the live price, at all three providers


class Price(Struct):
    """In USD per million tokens."""

    input: float
    output: float

    def usd(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6

    def in_a_batch(self) -> "Price":
        return Price(self.input * BATCH_PRICE, self.output * BATCH_PRICE)


class Settlement(Struct):
    """What the provider's bill shows for these sweeps, in place of their own ledgers."""

    billed_usd: float
    runs: list[str]


U_CURVE = "u_curve"  # a kind of contrast, whose two names are a game and a variant


class Contrast(Struct, frozen=True):
    kind: str  # model, scenario or variant
    first: str
    second: str
    claim: str | None = None  # that the first is the closer
    method: str | None = None  # that its finding rests on
    order: tuple[str, ...] = ()  # a U-curve's models, the weakest first


class Catalog(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    name: str
    created: str
    study_file: str | None = None
    cells: list[CellRecord] = []
    scenarios: dict[str, ScenarioRecord] = {}
    metadata: dict[str, dict[str, float]] = {}
    prices: dict[str, Price] = {}  # each model's, as last given
    settlement: Settlement | None = None
    skipped: list[tuple[CellKey, str]] = []
    contrasts: list[Contrast] = []
    changes: int = 0  # how many imports, merges and drops it has had


Entries = dict[str, dict[str, Any]]  # by name, as a study file has them, with presets filled in


class StudyRecord(Struct):
    """The studies that were swept into a store, as one. Items are listed in their scenarios."""

    samples: int
    precision: float | None
    budget_usd: float | None
    folder: str  # that a model's relative path starts from
    entries: dict[str, Entries]  # by kind: model, scenario and variant
    lines: int | None = None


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
    queue_tokens: float | None = (
        None  # what the provider, on refusing it, said that its queue holds
    )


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
