"""A scenario's and a variant's entries in a study."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from pipeline.reading.numbers import number_in
from pipeline.reading.pattern import check_pattern
from pipeline.study.fields import (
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

MAX_OPTIONS = 1000
_PLACEHOLDERS = ("options", "actor_prompt")


class ReadingKeys(Spec):
    answer: Annotated[Literal["choice", "number", "text", "cell", "secret"], ANY_CASE]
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

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.answer == "choice" and len(self.options) < 2:
            raise FieldError("options", "`answer: choice` needs a list of two or more options")
        if self.answer != "choice" and self.options:
            raise FieldError("options", "only `answer: choice` takes options; change either")
        for label in self.aliases if self.options else ():
            if label not in self.options:
                raise FieldError(
                    "aliases", f"`{label}` is not an option; {suggestion(label, self.options)}"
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


class Scenario(ReadingKeys):
    name: Name
    actor: Text
    mentalizer: Text | None = None
    answer_prefix: str | None = None
    payoffs: dict[str, dict[str, Number]] | None = None
    better: Annotated[Literal["higher", "lower"], ANY_CASE] | None = None
    unit: Text | None = None

    @property
    def roles(self) -> dict[str, str]:
        """Each role's template. Nothing between here and the scorers knows a role by name."""
        return {"actor": self.actor} | ({"mentalizer": self.mentalizer} if self.mentalizer else {})

    @property
    def prefill(self) -> str:
        # Tokenisers join a space to the word after it, so a trailing one would distort that word.
        return (self.answer_prefix or "").rstrip(" ")

    @field_validator("actor", "mentalizer")
    @classmethod
    def _placeholders_are_spelt_right(cls, prompt: str | None, info: ValidationInfo) -> str | None:
        for inner in re.findall(r"\{(\s*[\w -]{3,20}\s*)\}", prompt or ""):
            close = get_close_matches(inner.strip().lower(), _PLACEHOLDERS, n=1, cutoff=0.8)
            close = close or ["actor_prompt"] * (inner.strip().lower() in ("actor", "prompt"))
            if close and inner not in _PLACEHOLDERS:
                raise ValueError(f"{{{inner}}} is not a placeholder; write {{{close[0]}}}")
        if info.field_name == "actor" and "{actor_prompt}" in (prompt or ""):
            raise ValueError("{actor_prompt} belongs in `mentalizer`; remove it here")
        return prompt

    @model_validator(mode="after")
    def _is_game_or_has_mentalizer(self) -> Self:
        if not self.options and "{options}" in "".join(self.roles.values()):
            raise FieldError("options", "a prompt uses {options}; list them, as `answer: choice`")
        if self.payoffs is None:
            if self.mentalizer is None:
                raise FieldError("mentalizer", "missing; add its prompt, or `payoffs` for a game")
            return self
        if self.mentalizer is not None:
            raise FieldError("mentalizer", "a game has only an actor; remove this or `payoffs`")
        moves = set(self.options)
        rows = [set(self.payoffs), *map(set, self.payoffs.values())]
        if not moves or any(row != moves for row in rows):
            raise FieldError("payoffs", "give a payoff for each option against each option")
        if self.better is None:
            raise FieldError("better", "missing; say whether `higher` or `lower` payoffs are")
        return self


class Variant(Spec):
    name: Name
    system: Text | None = None
    thinking: bool = True
    rotate: bool = False
    prefill: bool = False
