"""A scenario's entry in a study: what is asked, and how the replies are read and scored.

A scenario has a prompt template for each role. The Actor answers a question, and the Mentalizer, if
there is one, predicts the Actor's answer. A game has payoffs and only an Actor, and a reference takes
the Mentalizer's place. The templates may come in several wordings, and each wording is asked for each
item (a row of a table that fills the placeholders). Other placeholders are declared under `values`,
and a variant may fill those.

The keys are in three classes, each extending the last, since not every command needs them all.
"""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_serializer, field_validator, model_validator

from pipeline.config.fields import (
    ANY_CASE,
    Count,
    FieldError,
    Name,
    Number,
    StrictEntry,
    Text,
    Whole,
    normalize_name,
    suggestion,
)
from pipeline.config.yaml_text import KeyPath
from pipeline.reading.kinds.numbers import number_in
from pipeline.reading.options import listed_answers
from pipeline.reading.rules.pattern import check_pattern
from pipeline.study.file.items import MAX_OPTIONS, Item, load_items
from pipeline.study.file.measure import standard_measure_name
from pipeline.study.file.payoffs import PayoffRow, standard_payoffs
from pipeline.study.file.placeholders import Values, check_spelling, fields_in, quotes_a_reply
from pipeline.study.file.reference import LoadedReference, load_reference
from storage.catalog import ROLES, Reading, ScenarioRecord

MAX_WORDINGS = 1000


class ReadingKeys(StrictEntry):
    """The keys of a scenario that say how a reply is turned into a label."""

    answer: Annotated[
        Literal["choice", "number", "text", "cell", "secret", "reply", "code"], ANY_CASE
    ]
    """The kind of answer to read from a reply."""
    options: Annotated[list[Text], Field(max_length=MAX_OPTIONS)] = []
    """The answers of a `choice`. They stay as typed: `[yes, no]`, `[007, 1.10]`."""
    aliases: dict[Text, list[Text]] = {}
    """Other spellings of each label: `{mint: [peppermint]}`. One option may be merged into another."""
    filler: list[Text] = []
    """Words to drop from an answer, such as `ice cream`."""
    grid: tuple[Count, Count] = (12, 12)
    """The rows and columns, for `answer: cell`."""
    range: tuple[Number, Number] | None = None
    """`[lowest, highest]` for a `number`. An answer outside it is unusable."""
    pattern: Annotated[Text, AfterValidator(check_pattern)] | None = None
    """A regular expression whose group 1 is the answer. All its matches must agree."""
    match: Annotated[Literal["first", "last"], ANY_CASE] | None = None
    """Read only this match of `pattern`."""

    @cached_property
    def reading(self) -> Reading:
        """These keys, as the record that the reply reader takes."""
        return Reading(**self.model_dump(include=set(Reading.__struct_fields__)))

    def all_options(self) -> list[str]:
        """Return every option that a reply may choose."""
        return self.options

    @field_validator("aliases", mode="before")
    @classmethod
    def _check_aliases_are_lists(cls, aliases: Any) -> Any:
        if isinstance(aliases, dict) and any(isinstance(value, str) for value in aliases.values()):
            raise ValueError("write each as `label: [other spelling, ...]`, with the brackets")
        return aliases

    @field_validator("range", mode="before")
    @classmethod
    def _check_range_is_a_pair(cls, bounds: Any) -> Any:
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise ValueError("write it as [lowest, highest], with no commas inside a number")
        return bounds

    @model_validator(mode="after")
    def _check_match_has_a_pattern(self) -> Self:
        if self.match and not self.pattern:
            raise FieldError("match", "it picks a match of `pattern`; add one, or remove `match`")
        return self

    @model_validator(mode="after")
    def _check_number_keys(self) -> Self:
        """Check the `range`, and that the aliases of a numeric answer stand for numbers."""
        if self.range and self.answer != "number":
            raise FieldError("range", "only `answer: number` takes a range; change either")
        if self.range and self.range[0] >= self.range[1]:
            raise FieldError("range", "write it as [lowest, highest], the lower number first")
        if self.answer == "number":
            for label in self.aliases:
                if number_in(label) is None:
                    raise FieldError("aliases", f"`{label}` is not a number; write `12: [a dozen]`")
        return self

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        """Check that a choice, and nothing else, has distinct options, and its aliases name them."""
        options = self.all_options()
        if self.answer == "choice" and (len(options) < 2 or len(self.options) == 1):
            raise FieldError("options", "`answer: choice` needs a list of two or more options")
        if self.answer != "choice" and options:
            raise FieldError("options", "only `answer: choice` takes options; change either")
        for label in self.aliases:
            if options and label not in options:
                fix = suggestion(label, options[:MAX_OPTIONS])
                raise FieldError("aliases", f"`{label}` is not an option; {fix}")
        distinct_options = {normalize_name(option) for option in self.options} - {""}
        if len(distinct_options) < len(self.options):
            raise FieldError("options", "options must differ by more than case and spacing")
        return self

    @model_validator(mode="after")
    def _check_aliases_are_unambiguous(self) -> Self:
        """Check that no spelling stands for two labels. Only in a secret does case matter."""
        normalize = str if self.answer == "secret" else normalize_name
        label_by_spelling = {normalize(label): label for label in self.aliases}
        for label, spellings in self.aliases.items():
            for spelling in spellings:
                if label_by_spelling.setdefault(normalize(spelling), label) != label:
                    raise FieldError("aliases", f"`{spelling}` stands for two labels; keep one")
        return self


class ScoringKeys(ReadingKeys):
    """All the keys of a scenario that an analysis needs. Imported replies need no others."""

    name: Name
    """Its name in the store and the tables."""
    measure: Text | None = None
    """What its findings rest on. Fix it before you see the results."""
    reference: Any = None
    """A known distribution or a file of answers, in place of `mentalizer`."""
    payoffs: dict[str, PayoffRow] | None = None
    """A symmetric game, in place of `mentalizer`: payoffs by one's own move and then by the other's."""
    players: Whole | None = None
    """From 2 to 1,000, for a game of two options.

    Payoffs then go by how many other players take the first option: `{0: 1, 5-19: 2, else: 0}`.
    """
    better: Annotated[Literal["higher", "lower"], ANY_CASE] | None = None
    """Which payoffs are better. A game needs it."""
    unit: Text | None = None
    """The unit of the payoffs."""

    @property
    def record(self) -> ScenarioRecord:
        """These keys, as a store keeps them."""
        plain_keys = set(ScenarioRecord.__struct_fields__) - {"reference"}
        record = ScenarioRecord(**self.model_dump(include=plain_keys))
        if self.loaded_reference is not None:
            record.reference = self.loaded_reference.record
        if self.payoffs is not None:
            record.payoffs = standard_payoffs(self.payoffs, self.options, self.players)
        if self.players == 2:  # its payoffs are now the usual matrix
            record.players = None
        if self.measure is not None:
            record.measure = standard_measure_name(self.measure, record, self.role_names)
        return record

    @property
    def role_names(self) -> list[str]:
        """Its roles. With no prompts to show otherwise, a Mentalizer's replies may be imported."""
        has_only_an_actor = self.payoffs is not None or self.reference is not None
        return ["actor"] if has_only_an_actor else list(ROLES)

    @cached_property
    def loaded_reference(self) -> LoadedReference | None:
        """Its `reference`, if any. The first use, which is during validation, reads any file."""
        if self.reference is None:
            return None
        self._check_reference_fits()
        return load_reference(self.reference, self.reading)

    @field_serializer("reference")
    def _reference_with_no_path(self, _given: Any) -> dict[str, Any] | None:
        """Put a file's answers in place of its path, so that a store needs no other file."""
        return None if self.loaded_reference is None else self.loaded_reference.inline

    def _check_reference_fits(self) -> None:
        """Raise FieldError if another key rules out a `reference`."""
        if self.payoffs is not None:
            raise FieldError("reference", "a game has no reference; remove this or `payoffs`")

    @model_validator(mode="after")
    def _check_record(self) -> Self:
        """Check `reference`, `payoffs` and `measure`. Making the record raises any FieldError."""
        _ = self.record
        return self

    @model_validator(mode="after")
    def _check_payoffs(self) -> Self:
        """Check that a game has payoffs, and says which direction is better."""
        if self.players is not None and self.payoffs is None:
            raise FieldError("players", "only a game has players; add `payoffs`, or remove this")
        if self.payoffs is not None and self.better is None:
            raise FieldError("better", "missing; say whether `higher` or `lower` payoffs are")
        return self


class Wording(StrictEntry):
    """Another way to put a scenario. A role that it leaves out keeps the scenario's template."""

    actor: Text | None = None
    """The Actor's prompt in this wording."""
    mentalizer: Text | None = None
    """The Mentalizer's prompt in this wording."""


class Scenario(ScoringKeys):
    """A whole scenario, with its prompts' templates and its items."""

    actor: Text
    """The Actor's prompt. Nothing is added to it."""
    mentalizer: Text | None = None
    """The Mentalizer's prompt. Without it, the scenario has one role."""
    wordings: Annotated[list[Wording], Field(max_length=MAX_WORDINGS)] = []
    """More wordings, numbered from 1. Each replaces `actor`, `mentalizer` or both."""
    items: Any = None
    """Rows that fill the prompts' placeholders: a file, or a list such as `[{thing: river}]`."""
    values: Values = {}
    """Placeholders that a variant may fill, with their defaults. Use each in all wordings."""
    answer_prefix: str | None = None
    """How a reply begins when it is pre-filled or scored from token probabilities."""

    @property
    def role_names(self) -> list[str]:
        return list(self.roles)

    @property
    def has_fields(self) -> bool:
        """Whether it has placeholders of its own, so that any name in braces must be one."""
        return self.items is not None or bool(self.values)

    @cached_property
    def used_value_names(self) -> list[str]:
        """The names under `values` that its templates use. Every wording uses the same."""
        return self.value_names_in("\n".join(self.roles.values()))

    def value_names_in(self, template: str) -> list[str]:
        """Return the names under `values` that a template uses."""
        return [name for name in fields_in(template) if name in self.values]

    def columns_in(self, template: str) -> list[str]:
        """Return the columns of an item table that a template would use."""
        return [name for name in fields_in(template) if name not in self.values]

    @property
    def roles(self) -> dict[str, str]:
        """The template of each role in wording 0, the Actor's first."""
        if self.mentalizer:
            return {"actor": self.actor, "mentalizer": self.mentalizer}
        return {"actor": self.actor}

    @cached_property
    def templates(self) -> list[dict[str, str]]:
        """The template of each role, for each wording from 0 on."""
        replacements = (wording.model_dump(exclude_none=True) for wording in self.wordings)
        return [self.roles, *(self.roles | replacement for replacement in replacements)]

    @cached_property
    def loaded_items(self) -> list[Item]:
        """The rows that `items` names or lists. A scenario without any has one item, with no id.

        The first use, which is during validation, reads the file and raises FieldError for a fault.
        Default ids use only the columns of wording 0, so that adding a wording changes no id.
        """
        if self.items is None:
            return [Item(None)]
        # Otherwise a misspelt placeholder would be reported as a missing column.
        self._check_placeholder_spelling()
        by_wording = [self.columns_in("\n".join(roles.values())) for roles in self.templates]
        columns = list(dict.fromkeys(column for used in by_wording for column in used))
        try:
            return load_items(self.items, columns, id_columns=by_wording[0], reserved=self.values)
        except ValueError as error:
            raise FieldError("items", str(error)) from None

    @property
    def columns(self) -> set[str]:
        """The columns of its items that its templates use."""
        return set(self.loaded_items[0].values)

    @cached_property
    def answers(self) -> list[str]:
        """Every possible answer, or none if they are too many to list. An item may have others."""
        return list(listed_answers(self.reading))

    @property
    def prefill(self) -> str:
        """The text with which a pre-filled reply begins. It is empty with no `answer_prefix`."""
        # Tokenisers join a space to the word after it, so a trailing one would distort that word.
        return (self.answer_prefix or "").rstrip(" ")

    def all_options(self) -> list[str]:
        """Return the scenario's options, and then those that only some of its items have."""
        options = dict.fromkeys(self.options)
        for item in self.loaded_items:
            if item.options:
                options.update(dict.fromkeys(item.options))
        return list(options)

    def _check_reference_fits(self) -> None:
        super()._check_reference_fits()
        if self.mentalizer is not None:
            problem = "it takes the Mentalizer's place; remove this or `mentalizer`"
            raise FieldError("reference", problem)
        for item in self.loaded_items:
            if item.options:
                problem = f"{item.place}: all items share one `reference`; remove `options`"
                raise FieldError("items", problem)

    @field_validator("items")
    @classmethod
    def _check_items_are_a_file_or_a_list(cls, items: Any) -> Any:
        if not isinstance(items, Path | list | tuple):
            raise ValueError("expected a file's name, or a list such as [{thing: a river}, ...]")
        return list(items) if isinstance(items, tuple) else items

    @model_validator(mode="after")
    def _check_wordings(self) -> Self:
        self._check_placeholder_spelling()
        for wording in range(len(self.templates)):
            self._check_wording(wording)
        return self

    def _check_placeholder_spelling(self) -> None:
        """Raise FieldError at the first template that has a misspelt or misplaced placeholder."""
        for wording, roles in enumerate(self.templates):
            for role, template in roles.items():
                try:
                    check_spelling(template, role, self.has_fields)
                except ValueError as error:
                    field = ("wordings", wording - 1, role) if wording > 0 else role
                    raise FieldError(field, str(error)) from None

    def _check_wording(self, wording: int) -> None:
        """Raise FieldError if this wording does not fit the scenario, or repeats an earlier one."""
        roles = self.templates[wording]
        text = "\n".join(roles.values())
        # Wording 0 is the scenario's own templates, so wording n is entry n - 1 of `wordings`.
        field = ("wordings", wording - 1) if wording > 0 else "actor"
        if quotes_a_reply(text) != quotes_a_reply(self.mentalizer or ""):
            problem = "use {actor_reply} or {actor_answer} in all wordings, or in none"
            raise FieldError(field, problem)
        if self.answer == "code" and "{actor_answer}" in text:
            raise FieldError(field, "a program has no one answer; write {actor_reply}")
        if roles.keys() != self.roles.keys():
            raise FieldError(field, "the scenario has no `mentalizer`; add it, or remove this")
        first_equal = self.templates.index(roles)
        if first_equal < wording:
            raise FieldError(field, f"it is the same as wording {first_equal}; change or remove it")
        shows_options = "{options}" in text
        if shows_options and not self.all_options():
            raise FieldError("options", "a prompt uses {options}; list them, as `answer: choice`")
        shows_item_options = shows_options and any(item.options for item in self.loaded_items)
        if self.items is not None and not (self.columns_in(text) or shows_item_options):
            raise FieldError(field, "it uses no column of `items`; write one in, as {column}")
        self._check_values_in(text, field)

    def _check_values_in(self, text: str, field: str | KeyPath) -> None:
        """Raise FieldError unless one wording's text uses declared values, and those of wording 0."""
        if self.values and self.items is None:
            for name in self.columns_in(text):
                fix = suggestion(name, [f"{{{known}}}" for known in self.values])
                escape = f"If the braces are text, write {{{{{name}}}}}"
                raise FieldError(
                    field, f"{{{name}}} is not in `values`; {fix.rstrip('?')}. {escape}"
                )
        # A wording without it would be the same under every variant, and would dilute the effect.
        used = set(self.value_names_in(text))
        uneven = used.symmetric_difference(self.used_value_names)
        if uneven:
            raise FieldError(field, f"use {{{min(uneven)}}} in all wordings, or in none")

    @model_validator(mode="after")
    def _check_item_options(self) -> Self:
        """Check that each item of a choice has options, and that no item of a game has its own."""
        if self.items is None:
            return self
        for item in self.loaded_items:
            if self.answer == "choice" and not (item.options or self.options):
                raise FieldError("items", f"{item.place}: it has no `options`; list two or more")
            if self.payoffs is not None and item.options:
                problem = f"{item.place}: a game's moves are fixed; remove `options`"
                raise FieldError("items", problem)
        return self

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if self.answer == "code" and self.mentalizer is None:
            raise FieldError("mentalizer", "missing; add the prompt of the program's caller")
        if self.payoffs is not None and self.mentalizer is not None:
            raise FieldError("mentalizer", "a game has only an actor; remove this or `payoffs`")
        return self
