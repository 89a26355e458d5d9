"""Which method, if any, scores a cell from its model's token probabilities.

A cell is a model in a scenario under a variant. Its Actor answers, and its Mentalizer predicts.
Every cell can be sampled. Some can also be scored without sampling noise, by starting the reply at
the scenario's `answer_prefix` and reading the probabilities of what follows:

- `exact` gives the probability of each answer, where the answers can be listed.
- `likelihood` draws completions of the Actor's prompt, and scores each under both roles' prompts.

To add a method, add a rule to METHOD_RULES. For a contrast to name it, add it in `file.contrasts`.
"""

from collections.abc import Callable
from typing import NamedTuple

from pipeline.backends.model_entry import LocalModel, Model
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.variant import Variant
from pipeline.study.prompts.build import shows_actor_replies


class MethodRule(NamedTuple):
    """When one method applies, and what it needs."""

    name: str
    applies: Callable[[Model, Scenario], bool]
    # If so, it has nothing to do unless the study gives a number of `samples` or of `lines`.
    draws_completions: bool


def _exact_applies(model: Model, scenario: Scenario) -> bool:
    """Return whether the model can give the probability of each of the scenario's answers."""
    if scenario.answer == "choice":
        return model.gives_probabilities
    # The squares of a grid and the numbers in a range are scored only in a local engine.
    # `answers` is empty if they are too many to list.
    return isinstance(model, LocalModel) and bool(scenario.answers)


def _likelihood_applies(model: Model, scenario: Scenario) -> bool:
    """Return whether there are two prompts to compare, and the model can score any completion."""
    return scenario.mentalizer is not None and isinstance(model, LocalModel) and model.likelihood


EXACT = MethodRule("exact", _exact_applies, draws_completions=False)
LIKELIHOOD = MethodRule("likelihood", _likelihood_applies, draws_completions=True)
METHOD_RULES = (EXACT, LIKELIHOOD)  # a cell takes the first that applies


def choose_method(model: Model, scenario: Scenario, variant: Variant) -> MethodRule | None:
    """Return the method that scores this cell, or None if the cell is only sampled."""
    if not _asks_fixed_prompts_for_one_answer(scenario, variant):
        return None
    if _changes_how_replies_are_drawn(scenario, variant):
        return None
    if _changes_only_the_token_cap(scenario, variant):
        return None
    return next((rule for rule in METHOD_RULES if rule.applies(model, scenario)), None)


def trajectory_skip_reason(model: Model, scenario: Scenario) -> str | None:
    """Return why the options cannot be scored at points along a cell's replies, if they cannot."""
    if not isinstance(model, LocalModel):
        return "only a local engine can answer from part of a reply; use `vllm` or `transformers`"
    if not _exact_applies(model, scenario):
        return "the scenario has no options to score; use `answer: choice`"
    if not scenario.prefill.strip():
        return "the scenario has no `answer_prefix` to force an answer with; add one"
    return None


def _asks_fixed_prompts_for_one_answer(scenario: Scenario, variant: Variant) -> bool:
    """Return whether each role's prompt is known in advance, and its reply is one short answer."""
    asks_for_percentages = variant.stated
    asks_for_long_text = scenario.answer in ("code", "reply")
    return not (
        asks_for_percentages or asks_for_long_text or shows_actor_replies(scenario, variant)
    )


def _changes_how_replies_are_drawn(scenario: Scenario, variant: Variant) -> bool:
    """Return whether the variant pre-fills, turns thinking off, or reshapes the distribution.

    The methods always pre-fill and turn thinking off, and read the model's raw probabilities. Their
    scores would not show such a variant's effect, and would only repeat another variant's.
    """
    reshapes_distribution = bool(_overridden_settings(scenario, variant) - {"max_tokens"})
    return variant.prefill or not variant.thinking or reshapes_distribution


def _changes_only_the_token_cap(scenario: Scenario, variant: Variant) -> bool:
    """Return whether the variant sets `max_tokens` and keeps the prompts, so its scores repeat."""
    changes_prompts = (
        variant.rotate
        or variant.has_system_prompt
        or variant.mentalizer_changes
        or variant.values.keys() & scenario.used_value_names
    )
    return "max_tokens" in _overridden_settings(scenario, variant) and not changes_prompts


def _overridden_settings(scenario: Scenario, variant: Variant) -> set[str]:
    """Return the names of the sampling settings that the variant gives any of the roles."""
    return {name for role in scenario.roles for name in variant.sampling_overrides_for(role)}
