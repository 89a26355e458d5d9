"""Why a variant cannot apply to a scenario, or to a model."""

from pipeline.backends.model_entry import Model
from pipeline.study.placeholders import columns_in, quotes_a_reply
from pipeline.study.scenario import Scenario
from pipeline.study.spec import Study
from pipeline.study.variant import Variant


def why_not_for_scenario(study: Study, scenario: Scenario, variant: Variant) -> str | None:
    if variant.prefill and not scenario.prefill:
        return "the scenario has no answer_prefix to pre-fill"
    if variant.rotate and any(
        "{options}" not in t["actor"] for t in scenario.templates[: study.wordings]
    ):
        return "the scenario lists no options to rotate"
    if variant.system.model_fields_set and not any(map(variant.system_of, scenario.roles)):
        return "the scenario has no role that the system prompt is for"
    if variant.experiment and scenario.mentalizer is None:
        return "a game has no Mentalizer"
    if (
        variant.stated or "{options}" in (variant.mentalizer or "")
    ) and scenario.answer != "choice":
        return "the scenario has no options"
    if scenario.answer == "code" and variant.target and not _names_its_target(scenario, variant):
        return "its caller's prompt has no {actor_model} to name the target by"
    mentalizers = (roles.get("mentalizer", "") for roles in scenario.templates)
    if variant.target and any(quotes_a_reply(variant.mentalizer_for(one)) for one in mentalizers):
        return "the scenario shows its Mentalizer a reply, which a `target` cannot supply"
    # With no items, braces are text, unless they are plainly another scenario's column.
    known = {column for other in study.scenarios for column in other.table[0].values}
    for column in columns_in(variant.mentalizer or ""):
        if column not in scenario.table[0].values and (
            scenario.items is not None or column in known
        ):
            return f"the scenario's prompts use no column `{column}`"
    return None


def why_not_for_model(model: Model, variant: Variant) -> str | None:
    if variant.prefill and not model.can_prefill:
        return "a reply cannot be pre-filled through an API, except with `server: vllm`"
    nothing_to_switch = variant.prefill and not model.thinking_on
    if not variant.thinking and not model.thinking_off and not nothing_to_switch:
        return "the model has no thinking_off switch"
    if not variant.thinking and not variant.prefill and model.thinking_off == model.thinking_on:
        return "the model's thinking_off is the same as its thinking_on"
    return None


def why_no_actor(study: Study, variant: Variant) -> str | None:
    """For a variant with a `target`."""
    if (lender := study.actor_variant(variant)) is None:
        return "no variant draws its target's Actor; add one with the same settings and no `target`"
    target = next(model for model in study.models if model.name == variant.target)
    reason = why_not_for_model(target, lender)
    return reason and f"for its target, {reason}"


def _names_its_target(scenario: Scenario, variant: Variant) -> bool:
    return variant.mentalizer is not None or all(
        "{actor_model}" in t["mentalizer"] for t in scenario.templates
    )
