"""What the store holds: the Parquet schemas and the records."""

from typing import Any, Literal, NamedTuple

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
    names = [pa.repeat(name, len(samples)) for name in cell]
    nulls = pa.nulls(len(samples))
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

    @property
    def pair(self) -> tuple[str, ...]:
        """The same in either order. Each has one finding."""
        return self.kind, *sorted([self.first, self.second])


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
