"""A cell's prompts, as records."""

import re

from pipeline.study.scenario import Scenario, Variant
from storage.schema import Prompt, opening

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def rotations(scenario: Scenario, variant: Variant) -> int:
    return max(1, len(scenario.options)) if variant.rotate else 1


def make_prompts(scenario: Scenario, variant: Variant) -> list[Prompt]:
    """Each role may quote the prompts of the roles before it, as `{actor_prompt}` does."""
    options, prompts = scenario.options, []
    for number in range(rotations(scenario, variant)):
        values = {"options": ", ".join(options[number:] + options[:number])}
        for role, template in scenario.roles.items():
            text = values[f"{role}_prompt"] = _filled(template, values)
            prompts.append(Prompt(role, number, opening(variant.system, text), rotation=number))
    return prompts


def characters(scenario: Scenario, variant: Variant) -> int:
    """How long the prompts would be in all, without making them."""
    lengths, total = {"options": sum(len(option) + 2 for option in scenario.options)}, 0
    for role, template in scenario.roles.items():
        quoted = sum(template.count(f"{{{name}}}") * length for name, length in lengths.items())
        lengths[f"{role}_prompt"] = len(template) + quoted
        total += len(template) + quoted + len(variant.system or "")
    return total * rotations(scenario, variant)


def _filled(template: str, values: dict[str, str]) -> str:
    # One pass, so that braces inside an option or a quoted prompt stay text.
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)
