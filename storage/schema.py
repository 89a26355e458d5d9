"""What the store holds: the Parquet schemas and the records."""

from collections.abc import Hashable, Iterable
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
# The label that a prompt with {actor_answer} was filled in with. It is empty if the parent had none.
PARENT_LABEL = "parent_label"
SAMPLE = pa.schema(
    [*_ASKED, *REPLY, (PARENT_LABEL, pa.string())], {"mindread_format": str(FORMAT_VERSION)}
)
SUPERSEDED = SAMPLE.append(pa.field("request_digest", pa.string()))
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
        ("planned", pa.bool_()),
        ("question_id", pa.string()),
        ("parent_prompt", pa.int32()),
        ("imported_as", pa.string()),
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
    """What one role of a cell is asked.

    Within its cell and role, a prompt keeps its number for as long as its content is the same. Its
    `item` and `wording` only say where the study now has it.
    """

    role: str
    number: int = field(name="prompt")
    messages: list[Message]
    item: str | None = None
    wording: int = 0
    rotation: int = 0
    rotations: int = 1
    options: list[str] | None = None  # its item's own
    exact_fingerprint: str | None = None  # of the exact scores or the lines that hold for it
    retired: bool = False  # no study file lists it, so the tables leave it out
    planned: bool = True  # the last sweep of its cell asked for it; a lower `wordings` does not
    slots: list[Slot] = []
    question_id: str = ""  # the same in every cell of the scenario that asks this question
    parent_prompt: int | None = None  # the number of the prompt whose replies fill its slots
    imported_as: str | None = None  # stands for the content of an imported prompt

    @property
    def key(self) -> "PromptKey":
        return self.role, self.number

    @property
    def parent_key(self) -> "PromptKey | None":
        if self.parent is None or self.parent_prompt is None:
            return None
        return self.parent, self.parent_prompt

    @property
    def content(self) -> Hashable:
        """What identifies it within its cell. Its rotation decides which indices it is given."""
        if self.imported_as is not None:
            return self.role, self.imported_as
        messages = tuple((message["role"], message["content"]) for message in self.messages)
        return self.role, self.rotation, self.rotations, messages, tuple(self.slots)

    @property
    def is_wanted(self) -> bool:
        """Whether a sweep should bring it to its cell's number of samples."""
        return self.planned and not self.retired

    @property
    def shows_a_label(self) -> bool:
        return any(slot.part == "answer" for slot in self.slots)

    @property
    def parent(self) -> str | None:
        """The role whose replies it is made from."""
        return self.slots[0].role if self.slots else None

    @property
    def question(self) -> Question:
        return Question(self.item, self.wording)


PromptKey = tuple[str, int]  # a role and a number, which identify a prompt within its cell
Prompts = dict[CellKey, list[Prompt]]


def by_question(prompts: Iterable[Prompt]) -> dict[str, list[Prompt]]:
    """Group a cell's prompts by the id of their question."""
    groups: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault(prompt.question_id, []).append(prompt)
    return groups


def opening(system: str | None, user: str) -> list[Message]:
    before = [{"role": "system", "content": system}] if system else []
    return [*before, {"role": "user", "content": user}]


def system_prompt(messages: list[Message]) -> str | None:
    return messages[0]["content"] if messages[0]["role"] == "system" else None


class Settings(Struct):
    """All but its prompts that shapes a cell's replies. It is fixed once the cell has a result."""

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
    # The sampling fields that were sent where the study set none, and a router's `host`.
    default_sampling: dict[str, Any] | None = None
    has_copied_choices: bool = False  # its server was found to give one choice n times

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
        is_drawn = self.draws(prompt.role) and prompt.is_wanted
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


class LongPromptPrice(Struct):
    above: int  # prompt tokens
    input: float
    output: float


class Price(Struct):
    """In USD per million tokens, at the standard tier."""

    input: float
    output: float
    long_prompts: LongPromptPrice | None = None
    rate: float = 1.0  # the multiple of that price which its service tier, or a batch, pays

    def usd(self, input_tokens: float, output_tokens: float) -> float:
        """Return the cost of any number of calls whose prompts are not long."""
        return self.rate * (self.input * input_tokens + self.output * output_tokens) / 1e6

    def for_prompt(self, tokens: float) -> "Price":
        """Return the price of a call whose prompt has so many tokens."""
        if (long := self.long_prompts) is None or tokens <= long.above:
            return self
        return Price(long.input, long.output, rate=self.rate)

    def at_rate(self, rate: float) -> "Price":
        return Price(self.input, self.output, self.long_prompts, rate)

    def in_a_batch(self) -> "Price":
        return self.at_rate(BATCH_PRICE)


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


class Deleted(Struct, kw_only=True):
    """What a study file once listed and no longer does. A merge or a restore must not list it again."""

    cells: list[CellKey] = []
    questions: list[tuple[str, str]] = []  # each with its scenario
    contrasts: list[tuple[str, ...]] = []  # their pairs


class Listing(Struct, kw_only=True):
    """What one study file listed when it was last swept. What no file lists is retired."""

    swept_at: float = 0.0
    cells: list[CellKey] = []
    skipped: list[CellKey] = []  # it names these too, but they cannot apply
    questions: dict[str, list[str]] = {}  # their ids, by scenario
    contrasts: list[Contrast] = []
    budget_usd: float | None = None  # as the file had it, so that an edit shows
    deleted: Deleted = field(default_factory=Deleted)


# The name of the listing of a store from before format 3. The first file that is swept takes it over.
UNCLAIMED = ""


class Catalog(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    name: str
    created: str
    budget_usd: float | None = None
    listings: dict[str, Listing] = {}  # by the name of the study file
    cells: list[CellRecord] = []
    scenarios: dict[str, ScenarioRecord] = {}
    metadata: dict[str, dict[str, float]] = {}
    prices: dict[str, Price] = {}  # each model's, as last given
    settlement: Settlement | None = None
    skipped: list[tuple[CellKey, str]] = []
    contrasts: list[Contrast] = []  # retired ones too
    changes: int = 0  # how many sweeps, imports, merges and drops it has had


Entries = dict[str, dict[str, Any]]  # by name, as a study file has them, with presets filled in


def templates_in(entry: dict[str, Any]) -> list[dict[str, str]]:
    """Return each role's template in each wording of a stored scenario."""
    first: dict[str, str] = {role: entry[role] for role in ("actor", "mentalizer") if role in entry}
    return [first, *(first | wording for wording in entry.get("wordings", []))]


class StudyRecord(Struct):
    """The studies that were swept into a store, as one. Items are listed in their scenarios."""

    samples: int
    precision: float | None
    folder: str  # where a model's relative path starts, itself relative to the store
    entries: dict[str, Entries]  # by kind: model, scenario and variant
    lines: int | None = None
