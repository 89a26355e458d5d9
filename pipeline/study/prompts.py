"""A cell's prompts, as records."""

from collections.abc import Iterator

from pipeline.study.items import Item
from pipeline.study.placeholders import filled, pieces
from pipeline.study.scenario import Scenario, Variant
from storage.schema import Prompt, opening

_Templates = dict[str, list[str]]  # each role's, in pieces


def make_prompts(scenario: Scenario, variant: Variant, wordings: int | None) -> list[Prompt]:
    """Each role may quote the prompts of the roles before it, as `{actor_prompt}` does."""
    prompts, number = [], 0
    for item, wording, templates in _questions(scenario, wordings):
        options, rotations = item.options or scenario.options, _rotations(scenario, variant, item)
        for rotation in range(rotations):
            values = {**item.values, "options": ", ".join(options[rotation:] + options[:rotation])}
            for role, template in templates.items():
                text = values[f"{role}_prompt"] = filled(template, values)
                messages = opening(variant.system_of(role), text)
                place = (item.id, wording, rotation, rotations)
                prompts.append(Prompt(role, number, messages, *place, options=item.options))
            number += 1
    return prompts


def count_prompts(scenario: Scenario, variant: Variant, wordings: int | None) -> int:
    """With each rotation, and the roles of one counted once."""
    rotations = sum(_rotations(scenario, variant, item) for item in scenario.table)
    return rotations * len(scenario.templates[:wordings])


def count_characters(scenario: Scenario, variant: Variant, wordings: int | None) -> int:
    """How long the prompts would be in all, without making them."""
    total = 0
    for item, _, templates in _questions(scenario, wordings):
        lengths = {name: len(value) for name, value in item.values.items()}
        lengths["options"] = sum(len(option) + 2 for option in item.options or scenario.options)
        for role, template in templates.items():
            length = sum(map(len, template[::2])) + sum(lengths[name] for name in template[1::2])
            lengths[f"{role}_prompt"] = length
            length += len(variant.system_of(role) or "")
            total += length * _rotations(scenario, variant, item)
    return total


def _questions(scenario: Scenario, wordings: int | None) -> Iterator[tuple[Item, int, _Templates]]:
    for wording, roles in enumerate(scenario.templates[:wordings]):
        templates = {role: pieces(text, scenario.items is not None) for role, text in roles.items()}
        for item in scenario.table:
            yield item, wording, templates


def _rotations(scenario: Scenario, variant: Variant, item: Item) -> int:
    return max(1, len(item.options or scenario.options)) if variant.rotate else 1
