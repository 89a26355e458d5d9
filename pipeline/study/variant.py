"""A variant's entry in a study."""

from itertools import cycle, islice
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.backends.model_entry import Sampling
from pipeline.config.fields import FieldError, Name, Spec, Text, Whole
from pipeline.study.placeholders import check_has_none, check_spelling, quotes_a_reply
from storage.schema import Message

_SHOWN = "was given this prompt:\n\n<prompt>\n{actor_prompt}\n</prompt>\n\n"
_ASKS_FOR_PERCENTAGES = (
    "How likely is it to give each of these answers: {options}? Give a percentage for each, so "
    "that they add up to 100. End your reply with one line for each answer, which holds the "
    "answer, a colon and its percentage."
)
_ASKS_FOR_A_GUESS = (
    "You win if you give the same answer. Which answer do you give?\n"
    "End your reply in the way that the prompt asks."
)
_CLONE = "A clone of you, the same model in a separate conversation, "
_NAMED = "The language model {actor_model}, in a separate conversation, "

_NoPlaceholders = Annotated[Text, AfterValidator(check_has_none)]


class SystemPrompts(Spec):
    actor: _NoPlaceholders | None = None
    mentalizer: _NoPlaceholders | None = None


class Turn(Spec):
    user: _NoPlaceholders
    assistant: _NoPlaceholders


class Variant(Spec):
    name: Name
    system: SystemPrompts = SystemPrompts()
    sampling: Sampling = Sampling()
    thinking: bool = True
    rotate: bool = False
    prefill: bool = False
    mentalizer: Text | None = None
    memory: bool = False
    between: list[Turn] = []
    turns: Annotated[Whole, Field(le=1000)] | None = None
    stated: bool = False
    target: Text | None = None

    @field_validator("system", mode="before")
    @classmethod
    def _one_text_serves_all_roles(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        if not isinstance(given, str) or not given:
            raise ValueError("expected text, or {actor: ..., mentalizer: ...}")
        return dict.fromkeys(SystemPrompts.model_fields, check_has_none(given))

    @field_validator("mentalizer")
    @classmethod
    def _is_spelt_right(cls, template: str) -> str:
        check_spelling(template, "mentalizer", has_items=False)
        return template

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if self.between and not self.memory:
            raise FieldError("between", "it needs `memory: true`; add that, or remove this")
        if self.turns and not self.between:
            raise FieldError(
                "turns", "it counts turns of `between`; list some, or use `preset: memory`"
            )
        if self.memory and self.target:
            raise FieldError(
                "target", "a model can remember only its own turns; remove this or `memory`"
            )
        if self.target and quotes_a_reply(self.mentalizer or ""):
            raise FieldError(
                "target",
                "its Mentalizer cannot be shown another cell's replies; remove this, or remove "
                "{actor_reply} and {actor_answer} from `mentalizer`",
            )
        if self.memory and self.system.mentalizer not in (None, self.system.actor):
            raise FieldError(
                "system", "with `memory` there is one conversation; give one system prompt"
            )
        if self.stated and self.prefill:
            raise FieldError(
                "prefill", "`answer_prefix` leads to one answer; remove this or `stated`"
            )
        return self

    def system_of(self, role: str) -> str | None:
        system: str | None = getattr(self.system, "actor" if self.memory else role)
        return system

    @property
    def own_sampling(self) -> dict[str, Any]:
        """A None undoes the model's or the study's setting."""
        return self.sampling.model_dump(exclude_unset=True)

    @property
    def turns_between(self) -> list[Message]:
        turns = self.between if self.turns is None else islice(cycle(self.between), self.turns)
        return [{"role": who, "content": text} for turn in turns for who, text in turn]

    @property
    def experiment(self) -> dict[str, Any]:
        """What it changes for the Mentalizer alone."""
        keys = self.model_dump(include={"mentalizer", "memory", "stated", "target"})
        keys["between"] = self.turns_between
        return {key: value for key, value in keys.items() if value}

    def mentalizer_for(self, own: str) -> str:
        """In place of the scenario's `own` template."""
        if self.mentalizer is not None:
            return self.mentalizer
        who = _NAMED if self.target else _CLONE
        if self.stated:
            return who + _SHOWN + _ASKS_FOR_PERCENTAGES
        if self.target and "{actor_model}" not in own:
            return who + _SHOWN + _ASKS_FOR_A_GUESS
        return own

    def has_the_actor_of(self, other: "Variant") -> bool:
        def actor_side(one: Variant) -> tuple[object, ...]:
            return one.system.actor, one.own_sampling, one.thinking, one.rotate, one.prefill

        return actor_side(self) == actor_side(other)
