"""Making a cell's prompts from a scenario's templates and items, under a variant.

A prompt is what one role (the Actor or the Mentalizer) is sent. A prompt group is all the prompts
of one item and wording: one for each role and, if the variant rotates the options, each rotation.

Some Mentalizer prompts show a reply of the Actor, which is not known yet. They are built with a
`Slot` that marks where the reply goes, and `parents` fills it in during the sweep.
"""

from collections.abc import Container, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from pipeline.study.file.items import Item
from pipeline.study.file.placeholders import REPLY_PLACEHOLDERS, quotes_a_reply, split_template
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.variant import Variant
from storage.prompts import Message, Prompt, PromptGroupIds, PromptGroupKey, Slot, text_digest


class GroupTemplate(NamedTuple):
    """One item in one wording: what a prompt group is made from, before a variant is applied."""

    id: str  # a hash of its texts, which its prompts have as their `question_id`
    item: Item
    wording: int
    templates: dict[str, str]  # by role

    @property
    def position(self) -> PromptGroupKey:
        """Its item's id and its wording's number."""
        return PromptGroupKey(self.item.id, self.wording)


def group_templates(
    scenario: Scenario, wordings: int | None = None, actor_digests: Container[str] | None = None
) -> list[GroupTemplate]:
    """Return each item of the scenario in each of its first `wordings` (all of them, if None).

    An item is a row of the scenario's table, and a wording is one phrasing of its templates. With
    `actor_digests`, return only the groups whose Actor's text has one of these hashes.
    """
    groups = []
    ids = PromptGroupIds()
    for wording, templates in enumerate(scenario.templates[:wordings]):
        actor_parts, *other_roles = (
            split_template(text, scenario.has_fields) for text in templates.values()
        )
        for item in scenario.loaded_items:
            values = {**scenario.values, **item.values}
            values["options"] = ", ".join(item.options or scenario.options)
            actor_text, _ = _fill(actor_parts, values)
            if actor_digests is not None and text_digest(actor_text) not in actor_digests:
                continue
            # The id must be the same for every model, so the model's name stays a placeholder.
            values |= {"actor_prompt": actor_text, "actor_model": "{actor_model}"}
            texts = [actor_text, *(_fill(parts, values)[0] for parts in other_roles)]
            groups.append(GroupTemplate(ids.next(texts), item, wording, templates))
    return groups


def make_prompts(
    scenario: Scenario, variant: Variant, groups: Iterable[GroupTemplate], actor_model: str
) -> list[Prompt]:
    """Return the prompts of these groups, numbered from 0. `actor_model` fills {actor_model}.

    The roles of one group and rotation share a number. Each role may quote the prompts of the
    roles before it, and leave slots for their replies.
    """

    @cache
    def template_parts(role: str, template: str) -> list[str]:
        return _split_under_variant(scenario, variant, role, template)

    messages_between = variant.messages_between
    variant_values = values_under(scenario, variant)
    prompts: list[Prompt] = []
    number = 0
    for group in groups:
        options = group.item.options or scenario.options
        rotations = _count_rotations(scenario, variant, group.item)
        for rotation in range(rotations):
            values = {**variant_values, **group.item.values, "actor_model": actor_model}
            values["options"] = ", ".join(options[rotation:] + options[:rotation])
            previous_role: Prompt | None = None
            for role, template in group.templates.items():
                # With `memory`, the Mentalizer continues the Actor's conversation.
                if variant.memory and previous_role:
                    history, slots = _conversation_after(previous_role, messages_between)
                else:
                    history, slots = _system_messages(variant.system_prompt_for(role)), []
                text, text_slots = _fill(template_parts(role, template), values, len(history))
                slots += text_slots
                prompt = Prompt(
                    role,
                    number,
                    [*history, {"role": "user", "content": text}],
                    item=group.item.id,
                    wording=group.wording,
                    rotation=rotation,
                    rotations=rotations,
                    options=group.item.options,
                    slots=slots,
                    question_id=group.id,
                    # The parent, whose reply fills the slots, is the Actor's prompt of this number.
                    parent_prompt=number if slots else None,
                )
                prompts.append(prompt)
                # This is what the next role's {actor_prompt} is filled with.
                values[f"{role}_prompt"] = text
                previous_role = prompt
            number += 1
    return prompts


def values_under(scenario: Scenario, variant: Variant) -> dict[str, str]:
    """Return the text of each of the scenario's `values`: the variant's, or else the default."""
    return {name: variant.values.get(name, default) for name, default in scenario.values.items()}


def shows_actor_replies(scenario: Scenario, variant: Variant) -> bool:
    """Return whether the Mentalizer's prompts are made from the Actor's replies."""
    if scenario.mentalizer is None:
        return False
    return variant.memory or quotes_a_reply(variant.mentalizer_template(scenario.mentalizer))


def names_actor_model(templates: Iterable[Mapping[str, str]], variant: Variant) -> bool:
    """Return whether, under the variant, a Mentalizer of these templates uses {actor_model}.

    `templates` gives each role's template for some wordings.
    """
    mentalizers = {roles["mentalizer"] for roles in templates if "mentalizer" in roles}
    return any("{actor_model}" in variant.mentalizer_template(text) for text in mentalizers)


def count_prompts(scenario: Scenario, variant: Variant, wordings: int | None) -> int:
    """Return how many prompts each role would have, without making them."""
    per_wording = sum(_count_rotations(scenario, variant, item) for item in scenario.loaded_items)
    return per_wording * len(scenario.templates[:wordings])


def estimate_characters(scenario: Scenario, variant: Variant, wordings: int | None) -> int:
    """Return about how long all of a cell's prompts would be together, without making them."""
    between_length = sum(len(message["content"]) for message in variant.messages_between)
    total = 0
    for templates in scenario.templates[:wordings]:
        parts_by_role = {
            role: _split_under_variant(scenario, variant, role, template)
            for role, template in templates.items()
        }
        for item in scenario.loaded_items:
            options = item.options or scenario.options
            values = {**values_under(scenario, variant), **item.values}
            value_lengths = {name: len(value) for name, value in values.items()}
            value_lengths["options"] = sum(len(option) + len(", ") for option in options)
            one_rotation = 0
            for role, parts in parts_by_role.items():
                texts, names = parts[::2], parts[1::2]
                length = sum(map(len, texts)) + sum(value_lengths.get(name, 0) for name in names)
                value_lengths[f"{role}_prompt"] = length
                one_rotation += length + len(variant.system_prompt_for(role) or "")
            if variant.memory:
                one_rotation += value_lengths["actor_prompt"] + between_length
            total += one_rotation * _count_rotations(scenario, variant, item)
    return total


def _split_under_variant(
    scenario: Scenario, variant: Variant, role: str, template: str
) -> list[str]:
    """Return the role's template under the variant, as text and placeholders' names in turn."""
    if role == "mentalizer":
        template = variant.mentalizer_template(template)
    return split_template(template, scenario.has_fields)


def _fill(
    parts: list[str], values: Mapping[str, str], message_index: int = 0
) -> tuple[str, list[Slot]]:
    """Fill in a template, given as text and placeholders' names in turn.

    Return the text, and a slot for each placeholder that has to wait for the Actor's reply.
    `message_index` is where the text will be among its prompt's messages. There is one pass, so
    braces inside a value stay text.
    """
    text = parts[0]
    slots = []
    for name, text_after in zip(parts[1::2], parts[2::2], strict=True):
        if name in REPLY_PLACEHOLDERS:
            slot = Slot(
                message_index, len(text), "actor", "reply" if name == "actor_reply" else "answer"
            )
            slots.append(slot)
            text += slot.placeholder + text_after
        else:
            text += values[name] + text_after
    return text, slots


def _system_messages(system_prompt: str | None) -> list[Message]:
    """Return the messages that come before the user's first: the system prompt, if there is one."""
    return [{"role": "system", "content": system_prompt}] if system_prompt else []


def _conversation_after(
    prompt: Prompt, messages_between: list[Message]
) -> tuple[list[Message], list[Slot]]:
    """Return the prompt's messages, then its reply, then the fixed turns; and the reply's slot."""
    slot = Slot(len(prompt.messages), 0, prompt.role, "reply")
    reply = {"role": "assistant", "content": slot.placeholder}
    return [*prompt.messages, reply, *messages_between], [slot]


def _count_rotations(scenario: Scenario, variant: Variant, item: Item) -> int:
    """Return in how many orders the item's options are shown."""
    if not variant.rotate:
        return 1
    return max(1, len(item.options or scenario.options))
