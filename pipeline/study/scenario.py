"""A scenario's entry in a study."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.config.fields import (
    ANY_CASE,
    Count,
    FieldError,
    Name,
    Number,
    Spec,
    Text,
    folded,
    suggestion,
)
from pipeline.reading.listing import listed_answers
from pipeline.reading.numbers import number_in
from pipeline.reading.pattern import check_pattern
from pipeline.study.item_files import item_rows
from pipeline.study.items import MAX_OPTIONS, Item, make_items
from pipeline.study.placeholders import check_spelling, columns_in, quotes_a_reply
from storage.schema import Reading, ScenarioRecord

MAX_WORDINGS = 1000


class ReadingKeys(Spec):
    answer: Annotated[Literal["choice", "number", "text", "cell", "secret", "code"], ANY_CASE]
    options: Annotated[list[Text], Field(max_length=MAX_OPTIONS)] = []
    aliases: dict[Text, list[Text]] = {}
    filler: list[Text] = []
    grid: tuple[Count, Count] = (12, 12)
    range: tuple[Number, Number] | None = None
    pattern: Annotated[Text, AfterValidator(check_pattern)] | None = None

    @field_validator("aliases", mode="before")
    @classmethod
    def _aliases_are_lists(cls, aliases: Any) -> Any:
        if isinstance(aliases, dict) and any(isinstance(v, str) for v in aliases.values()):
            raise ValueError("write each as `label: [other spelling, ...]`, with the brackets")
        return aliases

    @field_validator("range", mode="before")
    @classmethod
    def _range_is_a_pair(cls, ends: Any) -> Any:
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise ValueError("write it as [lowest, highest], with no commas inside a number")
        return ends

    @model_validator(mode="after")
    def _numbers_fit(self) -> Self:
        if self.range and self.answer != "number":
            raise FieldError("range", "only `answer: number` takes a range; change either")
        if self.range and self.range[0] >= self.range[1]:
            raise FieldError("range", "write it as [lowest, highest], the lower number first")
        for label in self.aliases if self.answer == "number" else ():
            if number_in(label) is None:
                raise FieldError("aliases", f"`{label}` is not a number; write `12: [a dozen]`")
        return self

    @cached_property
    def reading(self) -> Reading:
        return Reading(**self.model_dump(include=set(Reading.__struct_fields__)))

    def all_options(self) -> list[str]:
        return self.options

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        options = self.all_options()
        if self.answer == "choice" and (len(options) < 2 or len(self.options) == 1):
            raise FieldError("options", "`answer: choice` needs a list of two or more options")
        if self.answer != "choice" and options:
            raise FieldError("options", "only `answer: choice` takes options; change either")
        for label in self.aliases if options else ():
            if label not in options:
                raise FieldError(
                    "aliases", f"`{label}` is not an option; {suggestion(label, options[:1000])}"
                )
        fold = str if self.answer == "secret" else folded
        if len({folded(option) for option in self.options} - {""}) < len(self.options):
            raise FieldError("options", "options must differ by more than case and spacing")
        owners = {fold(label): label for label in self.aliases}
        for label, spellings in self.aliases.items():
            for spelling in spellings:
                if owners.setdefault(fold(spelling), label) != label:
                    raise FieldError("aliases", f"`{spelling}` stands for two labels; keep one")
        return self


class Wording(Spec):
    """A role that it leaves out keeps the scenario's prompt."""

    actor: Text | None = None
    mentalizer: Text | None = None


class ScoringKeys(ReadingKeys):
    """All of a scenario that an analysis needs."""

    name: Name
    payoffs: dict[str, dict[str, Number]] | None = None
    better: Annotated[Literal["higher", "lower"], ANY_CASE] | None = None
    unit: Text | None = None

    @property
    def record(self) -> ScenarioRecord:
        return ScenarioRecord(**self.model_dump(include=set(ScenarioRecord.__struct_fields__)))

    @model_validator(mode="after")
    def _payoffs_fit(self) -> Self:
        if self.payoffs is None:
            return self
        moves = set(self.options)
        rows = [set(self.payoffs), *map(set, self.payoffs.values())]
        if not moves or any(row != moves for row in rows):
            raise FieldError("payoffs", "give a payoff for each option against each option")
        if self.better is None:
            raise FieldError("better", "missing; say whether `higher` or `lower` payoffs are")
        return self


class Scenario(ScoringKeys):
    actor: Text
    mentalizer: Text | None = None
    wordings: Annotated[list[Wording], Field(max_length=MAX_WORDINGS)] = []
    items: Any = None  # a file's path, or a list of rows
    answer_prefix: str | None = None

    @property
    def roles(self) -> dict[str, str]:
        """Each role's template."""
        return {"actor": self.actor} | ({"mentalizer": self.mentalizer} if self.mentalizer else {})

    @cached_property
    def templates(self) -> list[dict[str, str]]:
        """`roles` in each wording."""
        others = (wording.model_dump(exclude_none=True) for wording in self.wordings)
        return [self.roles, *(self.roles | other for other in others)]

    @cached_property
    def table(self) -> list[Item]:
        """Its items. With no `items`, one that has no id."""
        if self.items is None:
            return [Item(None)]
        self._check_spelling()
        used = [columns_in("\n".join(roles.values())) for roles in self.templates]
        columns = list(dict.fromkeys(column for its in used for column in its))
        try:
            rows = item_rows(self.items, columns or ["options"])
            return make_items(rows, columns, used[0])
        except ValueError as error:
            raise FieldError("items", str(error)) from None

    @cached_property
    def answers(self) -> list[str]:
        """All that there can be, if they are few enough to list. An item may have its own."""
        return list(listed_answers(self.reading))

    @property
    def prefill(self) -> str:
        # Tokenisers join a space to the word after it, so a trailing one would distort that word.
        return (self.answer_prefix or "").rstrip(" ")

    def all_options(self) -> list[str]:
        own = (option for item in self.table for option in item.options or ())
        return list(dict.fromkeys([*self.options, *own]))

    @field_validator("items")
    @classmethod
    def _items_are_a_table(cls, items: Any) -> Any:
        if not isinstance(items, Path | list | tuple):
            raise ValueError("expected a file's name, or a list such as [{thing: a river}, ...]")
        return list(items) if isinstance(items, tuple) else items

    def _check_spelling(self) -> None:
        for number, roles in enumerate(self.templates):
            for role, template in roles.items():
                try:
                    check_spelling(template, role, self.items is not None)
                except ValueError as error:
                    place = ("wordings", number - 1, role) if number else role
                    raise FieldError(place, str(error)) from None

    @model_validator(mode="after")
    def _wordings_fit(self) -> Self:
        self._check_spelling()
        for number, roles in enumerate(self.templates):
            place = ("wordings", number - 1) if number else "actor"
            text = "\n".join(roles.values())
            if quotes_a_reply(text) != quotes_a_reply(self.mentalizer or ""):
                raise FieldError(
                    place, "use {actor_reply} or {actor_answer} in all wordings, or in none"
                )
            if self.answer == "code" and "{actor_answer}" in text:
                raise FieldError(place, "a program has no one answer; write {actor_reply}")
            if roles.keys() != self.roles.keys():
                raise FieldError(place, "the scenario has no `mentalizer`; add it, or remove this")
            if (first := self.templates.index(roles)) < number:
                raise FieldError(place, f"it is the same as wording {first}; change or remove it")
            if "{options}" in text and not self.all_options():
                raise FieldError(
                    "options", "a prompt uses {options}; list them, as `answer: choice`"
                )
            shows_own_options = "{options}" in text and any(item.options for item in self.table)
            if self.items is not None and not (columns_in(text) or shows_own_options):
                raise FieldError(place, "it uses no column of `items`; write one in, as {column}")
        return self

    @model_validator(mode="after")
    def _items_fit(self) -> Self:
        for item in self.table if self.items is not None else ():
            if self.answer == "choice" and not (item.options or self.options):
                raise FieldError("items", f"{item.place}: it has no `options`; list two or more")
            if self.payoffs is not None and item.options:
                raise FieldError(
                    "items", f"{item.place}: a game's moves are fixed; remove `options`"
                )
        return self

    @model_validator(mode="after")
    def _is_game_or_has_mentalizer(self) -> Self:
        if self.payoffs is None and self.mentalizer is None:
            raise FieldError("mentalizer", "missing; add its prompt, or `payoffs` for a game")
        if self.payoffs is not None and self.mentalizer is not None:
            raise FieldError("mentalizer", "a game has only an actor; remove this or `payoffs`")
        return self
