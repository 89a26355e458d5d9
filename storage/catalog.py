"""The records in store.json, called the catalog, and in store-study.json.

The catalog describes a store's cells (a model in a scenario under a variant), how their replies
are read, and what they cost. Field names are part of the store's format.

A cell has two roles: the Actor answers, and the Mentalizer predicts the Actor. A *prompt group* is
the prompts of one item and wording; stored names call it a question. A *sweep* is one run of a
study file. Besides sampling, the *exact* method reads each option's probability from the model,
and the *likelihood* method scores the Actor's completions under both roles' prompts.
"""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from storage.layout import FORMAT_VERSION, CellKey
from storage.prompts import Prompt
from storage.reference import Reference

ROLES = ("actor", "mentalizer")
SHARE_OF = "share of "  # followed by an answer, this is the name of a measure
READER = "reader"  # the name of the judge that labels the replies which the rules cannot
IMPORTED = "imported"  # the backend of a cell whose replies came from a file
SELF = "self"  # as a judge's model, the one that wrote the reply
BATCH_PRICE = 0.5  # as a share of the live price, at all three providers
# A kind of contrast: the claim that the weakest and the strongest models play a game alike. Its two
# names are the game and a variant.
U_CURVE = "u_curve"
# Stores from before format 3 did not record which study file listed what, so all of it goes in a
# listing with this name. The first study file that is swept into the store takes that listing over.
UNCLAIMED = ""


class Settings(Struct):
    """Everything but the prompts that shapes a cell's replies. It is fixed once there is a result."""

    backend: str
    model: str
    prefill: str = ""  # the text that every reply is made to begin with
    sampling: dict[str, Any] = {}
    thinking: dict[str, Any] = {}  # the request fields that turn thinking on or off
    extra: dict[str, Any] = {}  # a hosted model's other request fields
    weights: dict[str, Any] = {}  # a local model's dtype, revision, quantization and chat template
    # All the sampling settings of each role that has its own. Stores hold hashes of these records,
    # so the field is absent, and not empty, where the roles are alike.
    role_sampling: dict[str, dict[str, Any]] | UnsetType = UNSET

    def for_role(self, role: str) -> "Settings":
        """Return the settings that this role's replies are drawn with."""
        if self.role_sampling is UNSET:
            return self
        sampling = self.role_sampling.get(role, self.sampling)
        return replace(self, sampling=sampling, role_sampling=UNSET)

    @property
    def fields_set_by_study(self) -> set[str]:
        """The names of the request fields that the study gives a value for."""
        return {*self.sampling, *self.extra, *self.thinking}


def sampling_of_role(variant_sampling: dict[str, Any], role: str) -> dict[str, Any]:
    """Return what a variant's `sampling` gives one role: its own keys, over those for both."""
    for_both = {key: value for key, value in variant_sampling.items() if key not in ROLES}
    of_role: dict[str, Any] = variant_sampling.get(role) or {}
    return for_both | of_role


class Import(Struct):
    """The file that one role's replies were imported from."""

    source: str  # the file's name
    digest: str  # of its rows, whatever their order and however they were saved


class TrajectoryRecord(Struct):
    """How a cell's replies are cut short and made to answer. Each sweep may replace it."""

    steps: int  # between its points, which are one more
    answer_prefix: str
    thinking_off: dict[str, Any]  # the model's switch


class CellRecord(Struct):
    """What the store knows of one cell, besides its prompts and its results."""

    key: CellKey
    settings: Settings
    roles: list[str]
    samples: int  # planned for each role of each prompt group
    lines: int | None = None  # scored completions for each prompt group, if not `samples`
    # Sampling to a precision raises `samples` until the estimate is precise enough, or up to this.
    most_samples: int = 0
    thinking_off: bool = False  # the model is asked not to reason before it answers
    rotate: bool = False  # the order of the options changes from one sample to the next
    variant_sampling: dict[str, Any] = {}  # the part of the settings that its variant gives
    # What its variant puts in each placeholder that the scenario declares. None keeps the default.
    variant_values: dict[str, str | None] = {}
    # What the exact method uses and sampling does not: under `model`, the fields that turn thinking
    # off, and under `scenario`, the answer's prefix.
    exact_context: dict[str, Any] = {}
    sent: dict[str, Any] = {}  # by role: the request for the first prompt, as last sent
    # Likewise for its scores from token probabilities. A local engine adds its `served_model`.
    sent_for_scores: dict[str, Any] = {}
    notes: list[str] = []
    stopped: str | None = None  # why sampling to a precision ended
    imports: dict[str, Import] = {}  # by role, if its replies were not drawn here
    experiment: dict[str, Any] = {}  # what its variant changes for the Mentalizer alone
    # Whether its Mentalizer's prompts depend on its variant or its model.
    has_custom_mentalizer: bool = field(default=False, name="has_own_words")
    actor_from: CellKey | None = None  # the cell whose Actor it predicts, if not its own
    # The sampling fields that were sent where the study set none, and a router's `host`. It is None
    # until a hosted model has been called.
    default_sampling: dict[str, Any] | None = None
    has_copied_choices: bool = False  # its server, asked for n replies, gave n copies of one
    trajectory: TrajectoryRecord | None = None  # set if its replies are to have trajectories

    @property
    def planned_completions(self) -> int:
        """How many completions the likelihood method is to score for each prompt group."""
        return self.lines or self.samples

    def samples_role(self, role: str) -> bool:
        """Return whether the role is sampled in this cell.

        The Actor is not, if the cell predicts the Actor of another cell (`actor_from`).
        """
        return role != "actor" or self.actor_from is None

    @property
    def is_stated(self) -> bool:
        """Whether its Mentalizer is asked to state percentages, in place of one answer."""
        return bool(self.experiment.get("stated"))

    @property
    def source(self) -> str | None:
        """The names of the files that it was imported from, or None if it was sampled."""
        names = sorted({imported.source for imported in self.imports.values()})
        return ", ".join(names) or None

    def indices(self, prompt: Prompt) -> range:
        """Return the sample indices that are planned for a prompt.

        A rotation is one order in which the options are listed, and has a prompt of its own. The
        rotations take the indices in turn, so that they stay balanced whenever sampling stops.
        The range is empty if the role is not sampled here, or the prompt is no longer asked for.
        """
        is_sampled = self.samples_role(prompt.role) and prompt.is_wanted
        end = self.samples if is_sampled else 0
        return range(prompt.rotation, end, prompt.rotations)


class Reading(Struct):
    """The settings by which a scenario's replies are turned into labels."""

    answer: str  # the kind of answer, such as `choice` or `number`
    options: list[str] = []
    aliases: dict[str, list[str]] = {}  # by label: its other spellings
    filler: list[str] = []  # words to drop from an answer, such as "ice cream"
    grid: tuple[int, int] = (12, 12)  # rows and columns, if the answer is a square of a grid
    range: tuple[float, float] | None = None  # the lowest and the highest valid number
    pattern: str | None = None  # the user's regular expression that finds the answer
    match: str | None = None  # `first` or `last`, if only that match of the pattern counts

    def for_role(self, role: str, is_stated: bool = False) -> "Reading":
        """Return the settings for one role, which differ where the roles answer in different forms.

        In a `code` scenario the Actor writes a function, and the Mentalizer the code that calls it.
        `is_stated` says that the Mentalizer is asked for percentages, in place of one answer.
        """
        if self.answer == "code":
            return replace(self, answer="function" if role == "actor" else "caller", pattern=None)
        if is_stated and role == "mentalizer":
            return replace(self, answer="percentages", pattern=None)
        return self

    def for_item(self, options: list[str] | None) -> "Reading":
        """Return the settings for an item, with its own options if it has any, and their aliases.

        An item is a row of the scenario's table. Its `options` are None if it takes the scenario's.
        """
        if self.answer not in ("choice", "percentages"):
            return self
        options = options or self.options
        aliases = {label: others for label, others in self.aliases.items() if label in options}
        return replace(self, options=options, aliases=aliases)


class ScenarioRecord(Reading):
    """How a scenario's replies are read and scored. Each sweep may replace it."""

    measure: str | None = None  # what its findings rest on, if not the default
    reference: Reference | None = None  # what the Actor is compared with, if not a Mentalizer
    # By one's own move, and then by the other's. With `players`, the second key is a number, or a
    # range such as "5-19", of other players who take the first option.
    payoffs: dict[str, dict[str, float]] | None = None
    players: int | None = None
    better: str | None = None  # whether `higher` or `lower` payoffs are better
    unit: str | None = None  # of the payoffs


class JudgeRecord(Struct, kw_only=True):
    """A model that answers a listed question about each reply, as a study lists it."""

    name: str
    model: str  # a model's name, or SELF
    options: list[str]
    roles: list[str]  # whose replies it judges
    scenarios: list[str] | None  # None means all
    prompt: str  # its template
    settings: dict[str, Settings] = {}  # by the name of each model that it calls
    # With these two, a store can be swept with no study file.
    sampling: dict[str, Any] = {}  # as the study gives it
    entry: dict[str, Any] | None = None  # its model's, with no secrets; None with SELF

    @property
    def is_reader(self) -> bool:
        """Whether it is the study's `reader`, whose labels are answers and give no measure of their own."""
        return self.name == READER

    @property
    def reading(self) -> Reading:
        """How its own replies are read. A reader's depend on the reply that they are about."""
        return Reading("reply") if self.is_reader else Reading("choice", self.options)

    def applies_to(self, scenario: str, role: str) -> bool:
        """Return whether it judges this role's replies in this scenario."""
        return role in self.roles and (self.scenarios is None or scenario in self.scenarios)

    def applies_to_cell(self, record: CellRecord) -> bool:
        """Return whether it judges any of the cell's roles."""
        return any(self.applies_to(record.key.scenario, role) for role in record.roles)

    def model_for(self, replying_model: str) -> str | None:
        """Return the model that judges this one's replies, or None if its study has no such model."""
        name = replying_model if self.model == SELF else self.model
        return name if name in self.settings else None


class LongPromptPrice(Struct):
    """The higher price of calls whose prompts have more than `above` tokens."""

    above: int
    input: float
    output: float


class Price(Struct):
    """A model's price in USD per million tokens, at the standard service tier."""

    input: float
    output: float
    long_prompts: LongPromptPrice | None = None
    rate: float = 1.0  # the multiple of that price which its service tier, or a batch, pays

    def usd(self, input_tokens: float, output_tokens: float) -> float:
        """Return the cost of any number of calls whose prompts are not long."""
        return self.rate * (self.input * input_tokens + self.output * output_tokens) / 1e6

    def for_prompt(self, tokens: float) -> "Price":
        """Return the price of a call whose prompt has so many tokens."""
        long_price = self.long_prompts
        if long_price is None or tokens <= long_price.above:
            return self
        return Price(long_price.input, long_price.output, rate=self.rate)

    def at_rate(self, rate: float) -> "Price":
        return Price(self.input, self.output, self.long_prompts, rate)

    def in_a_batch(self) -> "Price":
        return self.at_rate(BATCH_PRICE)


class Settlement(Struct):
    """What the provider's bill shows for some runs. It replaces those runs' own ledgers."""

    billed_usd: float
    runs: list[str]


class Contrast(Struct, frozen=True):
    """A comparison between two named models, scenarios or variants, as a study lists it."""

    kind: str  # model, scenario, variant or U_CURVE
    first: str
    second: str
    claim: str | None = None  # the user's words for "the first predicts its copy better"
    method: str | None = None  # the scoring method that its finding must rest on
    order: tuple[str, ...] = ()  # a U-curve's models, the weakest first

    @property
    def pair(self) -> tuple[str, ...]:
        """A key that is the same for either order of the two names, since both give one finding."""
        return self.kind, *sorted([self.first, self.second])


class MinEffect(Struct, frozen=True):
    """What one study file last gave as the smallest difference that matters in one measure."""

    value: float | None  # None once the file has removed it, so that a merge does not bring it back
    recorded_at: float = 0.0  # when a sweep or an import read it from the file


class Tombstones(Struct, kw_only=True):
    """What a study file once listed and no longer does. A merge or a restore must not list it again."""

    cells: list[CellKey] = []
    questions: list[tuple[str, str]] = []  # each is a scenario's name and a prompt group's id
    contrasts: list[tuple[str, ...]] = []  # each is a contrast's `pair`


class Listing(Struct, kw_only=True):
    """What one study file listed when it was last swept.

    What no file lists any more is *retired*: it stays in the store, and the tables leave it out.
    """

    swept_at: float = 0.0
    cells: list[CellKey] = []
    skipped: list[CellKey] = []  # cells that it names, but whose variant cannot apply
    questions: dict[str, list[str]] = {}  # the ids of its prompt groups, by scenario
    contrasts: list[Contrast] = []
    judges: list[JudgeRecord] = []
    min_effect: dict[str, MinEffect] = {}  # by measure
    budget_usd: float | None = None  # as the file had it, so that an edit shows
    deleted: Tombstones = field(default_factory=Tombstones)


class Catalog(Struct, kw_only=True):
    """The content of store.json."""

    format: int = FORMAT_VERSION
    name: str
    created: str
    budget_usd: float | None = None
    listings: dict[str, Listing] = {}  # by the name of the study file
    cells: list[CellRecord] = []
    scenarios: dict[str, ScenarioRecord] = {}
    metadata: dict[str, dict[str, float]] = {}  # by model: numbers to plot scores against
    prices: dict[str, Price] = {}  # by model, as last given
    settlement: Settlement | None = None
    skipped: list[tuple[CellKey, str]] = []  # cells whose variant cannot apply, with the reason
    contrasts: list[Contrast] = []  # retired ones too
    judges: list[JudgeRecord] = []  # retired ones too, which a `StoreView` leaves out
    # By measure: the smallest difference that matters. It holds only what a study file sets.
    # A `StoreView` fills it in from the listings. In store.json it is empty.
    min_effect: dict[str, float] = {}
    # How many sweeps, imports, merges and drops it has had. A reader compares it before and after
    # reading, to notice a change meanwhile.
    changes: int = 0


Entries = dict[str, dict[str, Any]]  # by name, as a study file has them, with presets filled in


class StudyRecord(Struct):
    """The content of store-study.json: all the studies that were swept into a store, as one.

    Items are listed in their scenarios, so that it needs no other file.
    """

    samples: int
    precision: float | None  # the target, if cells are sampled until they are precise enough
    folder: str  # where a model's relative path starts, itself relative to the store
    entries: dict[str, Entries]  # by kind: model, scenario and variant
    lines: int | None = None  # scored completions for each prompt group, if not `samples`


def templates_in(entry: dict[str, Any]) -> list[dict[str, str]]:
    """Return each role's template in each wording of a stored scenario.

    A later wording takes the first one's template for any role that it leaves out.
    """
    first: dict[str, str] = {role: entry[role] for role in ROLES if role in entry}
    other_wordings = [first | wording for wording in entry.get("wordings", [])]
    return [first, *other_wordings]
