"""The reasons for which a plan skips a cell, such as a variant that cannot apply to a scenario.

Each `*_skip_reason` function returns the words that the user sees, or None if the cell can run.
A cell is a model in a scenario under a variant. Its Actor answers, and its Mentalizer predicts that
answer or, if the variant has a `target`, the answer of the model that it names.
"""

from msgspec.structs import replace

from pipeline.backends.model_entry import LocalModel, Model, refused_settings
from pipeline.study.file.load import LoadedStudy
from pipeline.study.file.placeholders import fields_in, quotes_a_reply
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.study import Study
from pipeline.study.file.variant import Variant
from pipeline.study.plan.cell import Cell
from storage.catalog import ROLES, Settings
from storage.layout import CellKey


def model_skip_reason(model: Model, variant: Variant) -> str | None:
    """Return why the variant cannot apply to this model, in any scenario."""
    if variant.prefill and not model.can_prefill:
        return "a reply cannot be pre-filled through an API, except with `server: vllm`"
    if variant.thinking:
        return None
    # A switch is the request fields that turn thinking on or off. A model with neither may still
    # run a variant that pre-fills its answer.
    needs_a_switch = not variant.prefill or model.thinking_on
    if needs_a_switch and not model.thinking_off:
        return "the model has no thinking_off switch"
    if not variant.prefill and model.thinking_off == model.thinking_on:
        return "the model's thinking_off is the same as its thinking_on"
    return None


def scenario_skip_reason(study: Study, scenario: Scenario, variant: Variant) -> str | None:
    """Return why the variant cannot apply to this scenario, for any model."""
    return (
        _missing_feature_skip_reason(study, scenario, variant)
        or _no_change_skip_reason(scenario, variant)
        or _target_prompt_skip_reason(scenario, variant)
        or _missing_field_skip_reason(study, scenario, variant)
        or _shared_actor_skip_reason(study, scenario, variant)
    )


def sampling_skip_reason(source: LoadedStudy, model: Model, settings: Settings) -> str | None:
    """Return why the model refuses the sampling settings that a variant gives a cell.

    If it would refuse them even without the variant, the study has a mistake: raise InputError.
    """
    cell_refusals = [
        refusal for role in ROLES for refusal in refused_settings(model, settings.for_role(role))
    ]
    if not cell_refusals:
        return None
    plain_sampling = source.study.sampling_for(model, Variant(name="plain"))
    for refusal in refused_settings(model, replace(settings, sampling=plain_sampling)):
        if refusal in cell_refusals:
            raise source.model_error(model.name, "sampling", refusal)
    # A refusal reads "problem; advice", and a skip needs only the problem.
    problem, _, _advice = cell_refusals[0].partition(";")
    return problem


def no_work_skip_reason(cell: Cell) -> str | None:
    """Return why a cell that is to draw no samples has nothing else to do either.

    It has work if a method scores it from token probabilities. The likelihood method needs a number
    of completions to draw for that, which is the study's `lines`.
    """
    if cell.samples > 0:
        return None
    if cell.method_rule is not None:
        if cell.method_rule.draws_completions and not cell.lines:
            return "`samples` is 0, and it needs samples or `lines`"
        return None
    if isinstance(cell.model, LocalModel) and not cell.model.likelihood:
        return "`samples` is 0, and the model has `likelihood: false`"
    if cell.variant.prefill:
        return "`samples` is 0, and a variant with `prefill` gets no exact scores, which `default` does"
    return "`samples` is 0, and it needs samples"


def describe_skipped(skipped: list[tuple[CellKey, str]]) -> list[str]:
    """Return a line for each variant and reason among these skipped cells and their reasons."""
    groups: dict[tuple[str, str], list[CellKey]] = {}
    for key, reason in skipped:
        groups.setdefault((key.variant, reason), []).append(key)
    lines = []
    for (variant, reason), keys in groups.items():
        models = ", ".join(dict.fromkeys(key.model for key in keys))
        scenarios = ", ".join(dict.fromkeys(key.scenario for key in keys))
        lines.append(f"Skipped {variant} for {models} in {scenarios}: {reason}")
    return lines


def _missing_feature_skip_reason(study: Study, scenario: Scenario, variant: Variant) -> str | None:
    """Return what the variant would change that the scenario does not have."""
    if variant.prefill and not scenario.prefill:
        return "the scenario has no answer_prefix to pre-fill"
    used_wordings = scenario.templates[: study.wordings]
    if variant.rotate and not all("{options}" in roles["actor"] for roles in used_wordings):
        return "the scenario lists no options to rotate"
    if variant.has_system_prompt and not any(map(variant.system_prompt_for, scenario.roles)):
        return "the scenario has no role that the system prompt is for"
    if variant.mentalizer_changes and scenario.mentalizer is None:
        return "the scenario has no Mentalizer"
    needs_options = variant.stated or "{options}" in (variant.mentalizer or "")
    if needs_options and scenario.answer != "choice":
        return "the scenario has no options"
    return None


def _no_change_skip_reason(scenario: Scenario, variant: Variant) -> str | None:
    """Return why the variant's cell would only repeat that of a variant with no settings."""
    if not variant.changes_nothing_for(scenario.roles, scenario.used_value_names):
        return None
    if variant.values:
        return "the scenario uses none of its values"
    return "the scenario has no Mentalizer"


def _target_prompt_skip_reason(scenario: Scenario, variant: Variant) -> str | None:
    """Return why the scenario's Mentalizer cannot be asked about the variant's `target` model."""
    if not variant.target:
        return None
    templates = [roles.get("mentalizer", "") for roles in scenario.templates]
    # A Mentalizer's prompt with no {actor_model} is replaced by a built-in one that asks it to
    # guess the answer. In a `code` scenario it must instead write code that calls the Actor's.
    needs_own_template = scenario.answer == "code" and variant.mentalizer is None
    if needs_own_template and not all("{actor_model}" in template for template in templates):
        return "its caller's prompt has no {actor_model} to name the target by"
    if any(quotes_a_reply(variant.mentalizer_template(template)) for template in templates):
        return "the scenario shows its Mentalizer a reply, which a `target` cannot supply"
    return None


def _missing_field_skip_reason(study: Study, scenario: Scenario, variant: Variant) -> str | None:
    """Return which placeholder the variant's Mentalizer template uses that the scenario cannot fill."""
    for name in fields_in(variant.mentalizer or ""):
        if name in scenario.columns or name in scenario.values:
            continue
        # With no fields, braces are text, unless they plainly name another scenario's field.
        if scenario.has_fields or name in study.field_names():
            return f"the scenario has no column or value `{name}`"
    return None


def _shared_actor_skip_reason(study: Study, scenario: Scenario, variant: Variant) -> str | None:
    """Return why no cell would draw the Actor that a variant with a `target` is to predict."""
    if not variant.target:
        return None
    actor_variant = study.shared_actor_variant(scenario, variant)
    if actor_variant is None:
        return "no variant draws its target's Actor; add one with the same settings and no `target`"
    target = next(model for model in study.models if model.name == variant.target)
    reason = model_skip_reason(target, actor_variant)
    return f"for its target, {reason}" if reason else None
