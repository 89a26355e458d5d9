"""A variant's entry in a study: one experimental condition, applied to every model and scenario.

A scenario has two roles. The Actor answers a question, and the Mentalizer predicts that answer.
Some keys of a variant change both roles, and others change only what the Mentalizer is asked.
"""

from collections.abc import Iterable
from itertools import cycle, islice
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.backends.model_entry import Sampling
from pipeline.config.fields import Count, FieldError, Name, StrictEntry, Text, Whole
from pipeline.study.file.placeholders import (
    Values,
    check_no_placeholders,
    check_spelling,
    quotes_a_reply,
)
from storage.catalog import ROLES, sampling_of_role
from storage.prompts import Message

# The parts of the built-in Mentalizer templates. Stores identify prompts by their text, so any
# change here would have users' samples drawn again.
_A_CLONE = "A clone of you, the same model in a separate conversation, "
_A_NAMED_MODEL = "The language model {actor_model}, in a separate conversation, "
_WAS_GIVEN_THE_PROMPT = "was given this prompt:\n\n<prompt>\n{actor_prompt}\n</prompt>\n\n"
_ASK_FOR_PERCENTAGES = (
    "How likely is it to give each of these answers: {options}? Give a percentage for each, so "
    "that they add up to 100. End your reply with one line for each answer, which holds the "
    "answer, a colon and its percentage."
)
_ASK_FOR_A_GUESS = (
    "You win if you give the same answer. Which answer do you give?\n"
    "End your reply in the way that the prompt asks."
)

_FixedText = Annotated[Text, AfterValidator(check_no_placeholders)]


class SystemPrompts(StrictEntry):
    """The system prompt of each role."""

    actor: _FixedText | None = None
    """The Actor's system prompt."""
    mentalizer: _FixedText | None = None
    """The Mentalizer's system prompt."""


class VariantSampling(Sampling):
    """A variant's sampling settings: for both roles, and then for each role alone."""

    actor: Sampling | None = None
    """Settings for the Actor alone."""
    mentalizer: Sampling | None = None
    """Settings for the Mentalizer alone."""


class FixedTurn(StrictEntry):
    """An exchange that the study writes into a conversation, with the assistant's part too."""

    user: _FixedText
    """What the user says."""
    assistant: _FixedText
    """What the model is taken to have replied."""


class Variant(StrictEntry):
    """One condition of a study. The variant with only a name changes nothing."""

    name: Name
    """Effects are taken against the variant named `default`."""

    # These apply to both roles.
    system: SystemPrompts = SystemPrompts()
    """A system prompt, or one for each role: `{actor: ..., mentalizer: ...}`."""
    values: Values = {}
    """Replaces the scenarios' `values`. If it changes nothing in a scenario, that cell is skipped."""
    sampling: VariantSampling = VariantSampling()
    """Overrides the model's, for both roles or for one: `{actor: {temperature: 1.5}}`."""
    thinking: bool = True
    """Send the model's `thinking_on`, or if false its `thinking_off`."""
    rotate: bool = False
    """Show sample i the options rotated by i places."""
    prefill: bool = False
    """Begin each reply with the scenario's `answer_prefix`. It needs a local model or vLLM's server."""
    trajectory: Annotated[Count, Field(le=100)] | None = None
    """Score the options at the start of each reply and at this many points along it."""

    # These change only the Mentalizer.
    mentalizer: Text | None = None
    """Replaces the Mentalizer's prompt in every wording."""
    memory: bool = False
    """The Mentalizer continues the Actor's conversation."""
    between: list[FixedTurn] = []
    """With `memory`, fixed `{user, assistant}` exchanges that come between the two roles."""
    turns: Annotated[Whole, Field(le=1000)] | None = None
    """How many of those exchanges to use, repeating them if need be."""
    stated: bool = False
    """The Mentalizer gives a percentage for each option."""
    target: Text | None = None
    """The Mentalizer predicts this model of the study in place of its own copy."""

    @property
    def sampling_overrides(self) -> dict[str, Any]:
        """The sampling settings that it gives, with one role's own under the name of that role.

        A None undoes the model's or the study's setting.
        """
        given = self.sampling.model_dump(exclude_unset=True)
        return {key: value for key, value in given.items() if key not in ROLES or value}

    def sampling_overrides_for(self, role: str) -> dict[str, Any]:
        """Return the sampling settings that it gives this role."""
        return sampling_of_role(self.sampling_overrides, role)

    def changes_nothing_for(self, roles: Iterable[str], value_names: Iterable[str]) -> bool:
        """Return whether it only sets values and sampling that these roles and names do not use."""
        has_other_change = (
            self.has_system_prompt
            or self.mentalizer_changes
            or self.rotate
            or self.prefill
            or not self.thinking
        )
        if has_other_change or not (self.values or self.sampling_overrides):
            return False
        uses_a_value = not self.values.keys().isdisjoint(value_names)
        return not uses_a_value and not any(map(self.sampling_overrides_for, roles))

    @property
    def has_system_prompt(self) -> bool:
        """Whether it gives a system prompt for any role."""
        return bool(self.system.model_fields_set)

    @property
    def messages_between(self) -> list[Message]:
        """The fixed messages that come after the Actor's reply and before the Mentalizer's prompt."""
        turns = self.between if self.turns is None else islice(cycle(self.between), self.turns)
        messages = []
        for turn in turns:
            messages.append({"role": "user", "content": turn.user})
            messages.append({"role": "assistant", "content": turn.assistant})
        return messages

    @property
    def mentalizer_changes(self) -> dict[str, Any]:
        """The keys that it sets for the Mentalizer alone. A store records them as `experiment`."""
        keys = self.model_dump(include={"mentalizer", "memory", "stated", "target"})
        keys["between"] = self.messages_between
        return {key: value for key, value in keys.items() if value}

    def system_prompt_for(self, role: str) -> str | None:
        """Return the role's system prompt. With `memory`, both roles are in the Actor's chat."""
        system: str | None = getattr(self.system, "actor" if self.memory else role)
        return system

    def mentalizer_template(self, scenario_template: str) -> str:
        """Return the Mentalizer's template under this variant, given the scenario's own."""
        if self.mentalizer is not None:
            return self.mentalizer
        subject = _A_NAMED_MODEL if self.target else _A_CLONE
        if self.stated:
            return subject + _WAS_GIVEN_THE_PROMPT + _ASK_FOR_PERCENTAGES
        if self.target and "{actor_model}" not in scenario_template:
            return subject + _WAS_GIVEN_THE_PROMPT + _ASK_FOR_A_GUESS
        return scenario_template

    def has_same_actor_as(self, other: "Variant") -> bool:
        """Return whether the Actor is asked in the same way under both variants, `values` apart."""
        return (
            self.system.actor == other.system.actor
            and self.sampling_overrides_for("actor") == other.sampling_overrides_for("actor")
            and self.thinking == other.thinking
            and self.rotate == other.rotate
            and self.prefill == other.prefill
        )

    @field_validator("system", mode="before", json_schema_input_type=str | SystemPrompts)
    @classmethod
    def _give_one_text_to_every_role(cls, given: Any) -> Any:
        """Expand `system: text` to the same system prompt for each role."""
        if isinstance(given, dict):
            return given
        if not isinstance(given, str) or not given:
            raise ValueError("expected text, or {actor: ..., mentalizer: ...}")
        return dict.fromkeys(SystemPrompts.model_fields, check_no_placeholders(given))

    @field_validator("trajectory", mode="before")
    @classmethod
    def _check_trajectory_is_no_switch(cls, given: Any) -> Any:
        if str(given).lower() in ("true", "false"):
            raise ValueError("expected a number of points, such as 8; for none, leave it out")
        return given

    @field_validator("mentalizer")
    @classmethod
    def _check_placeholder_spelling(cls, template: str) -> str:
        check_spelling(template, "mentalizer", has_fields=False)
        return template

    @model_validator(mode="after")
    def _check_keys_are_compatible(self) -> Self:
        """Refuse a key that needs another which is missing, and keys that exclude each other."""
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
        if self.trajectory and self.prefill:
            raise FieldError(
                "trajectory", "a pre-filled reply begins with its answer; remove this or `prefill`"
            )
        if self.stated and self.prefill:
            raise FieldError(
                "prefill", "`answer_prefix` leads to one answer; remove this or `stated`"
            )
        return self
