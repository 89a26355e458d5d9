"""A cell's prompts, as records."""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from pipeline.study.items import Item
from pipeline.study.placeholders import FROM_A_REPLY, pieces
from pipeline.study.scenario import Scenario
from pipeline.study.variant import Variant
from storage.question_ids import QuestionIds, text_digest
from storage.schema import Message, Prompt, Question, Slot, opening

_Templates = dict[str, list[str]]  # each role's, in pieces


class ScenarioQuestion(NamedTuple):
    """One item in one wording, before a variant is applied."""

    id: str
    item: Item
    wording: int
    templates: dict[str, str]  # by role

    @property
    def position(self) -> Question:
        return Question(self.item.id, self.wording)


def questions_of(
    scenario: Scenario, wordings: int | None = None, actor_digests: Container[str] | None = None
) -> list[ScenarioQuestion]:
    """Return the scenario's questions, or only those whose Actor's text has one of these digests."""
    questions, ids = [], QuestionIds()
    for wording, templates in enumerate(scenario.templates[:wordings]):
        actor, *others = (pieces(text, scenario.items is not None) for text in templates.values())
        for item in scenario.table:
            values = {**item.values, "options": ", ".join(item.options or scenario.options)}
            actor_text = _filled(actor, values, 0)[0]
            if actor_digests is None or text_digest(actor_text) in actor_digests:
                values |= {"actor_prompt": actor_text, "actor_model": "{actor_model}"}
                texts = [actor_text, *(_filled(other, values, 0)[0] for other in others)]
                questions.append(ScenarioQuestion(ids.next(texts), item, wording, templates))
    return questions


def templates_of(
    scenario: Scenario, variant: Variant, wordings: int | None
) -> list[dict[str, str]]:
    """Each role's, in each wording."""
    return [
        {
            role: variant.mentalizer_for(text) if role == "mentalizer" else text
            for role, text in roles.items()
        }
        for roles in scenario.templates[:wordings]
    ]


def names_the_model(scenario: Scenario, variant: Variant) -> bool:
    return any(
        "{actor_model}" in roles.get("mentalizer", "")
        for roles in templates_of(scenario, variant, None)
    )


def make_prompts(
    scenario: Scenario, variant: Variant, questions: Iterable[ScenarioQuestion], actor_model: str
) -> list[Prompt]:
    """Each role may quote the prompts of the roles before it, and leave slots for their replies."""

    @cache
    def template_for(role: str, text: str) -> list[str]:
        text = variant.mentalizer_for(text) if role == "mentalizer" else text
        return pieces(text, scenario.items is not None)

    prompts, number, between = [], 0, variant.turns_between
    for question in questions:
        item = question.item
        options = item.options or scenario.options
        rotations = _rotations(scenario, variant, item)
        for rotation in range(rotations):
            values = {**item.values, "actor_model": actor_model}
            values["options"] = ", ".join(options[rotation:] + options[:rotation])
            before: Prompt | None = None
            for role, template in question.templates.items():
                if variant.memory and before:
                    earlier, slots = _continued(before, between)
                else:
                    earlier, slots = opening(variant.system_of(role), "")[:-1], []
                text, own_slots = _filled(template_for(role, template), values, len(earlier))
                values[f"{role}_prompt"] = text
                before = Prompt(
                    role,
                    number,
                    [*earlier, {"role": "user", "content": text}],
                    item=item.id,
                    wording=question.wording,
                    rotation=rotation,
                    rotations=rotations,
                    options=item.options,
                    slots=slots + own_slots,
                    question_id=question.id,
                    parent_prompt=number if slots or own_slots else None,
                )
                prompts.append(before)
            number += 1
    return prompts


def _continued(prompt: Prompt, between: list[Message]) -> tuple[list[Message], list[Slot]]:
    slot = Slot(len(prompt.messages), 0, prompt.role, "reply")
    return [*prompt.messages, {"role": "assistant", "content": slot.mark}, *between], [slot]


def _filled(template: list[str], values: Mapping[str, str], message: int) -> tuple[str, list[Slot]]:
    """In one pass, so that braces inside a value stay text."""
    text, slots = template[0], []
    for name, following in zip(template[1::2], template[2::2], strict=True):
        if name in FROM_A_REPLY:
            slots.append(
                Slot(message, len(text), "actor", "reply" if name == "actor_reply" else "answer")
            )
        text += (slots[-1].mark if name in FROM_A_REPLY else values[name]) + following
    return text, slots


def count_prompts(scenario: Scenario, variant: Variant, wordings: int | None) -> int:
    """With each rotation, and the roles of one counted once."""
    rotations = sum(_rotations(scenario, variant, item) for item in scenario.table)
    return rotations * len(scenario.templates[:wordings])


def count_characters(scenario: Scenario, variant: Variant, wordings: int | None) -> int:
    """About how long the prompts would be in all, without making them."""
    total = 0
    between = sum(len(message["content"]) for message in variant.turns_between)
    for item, _, templates in _questions(scenario, variant, wordings):
        lengths = {name: len(value) for name, value in item.values.items()}
        lengths["options"] = sum(len(option) + 2 for option in item.options or scenario.options)
        for role, template in templates.items():
            length = sum(map(len, template[::2])) + sum(
                lengths.get(name, 0) for name in template[1::2]
            )
            lengths[f"{role}_prompt"] = length
            length += len(variant.system_of(role) or "")
            total += length * _rotations(scenario, variant, item)
        total += (
            (lengths["actor_prompt"] + between)
            * variant.memory
            * _rotations(scenario, variant, item)
        )
    return total


def _questions(
    scenario: Scenario, variant: Variant, wordings: int | None
) -> Iterator[tuple[Item, int, _Templates]]:
    for wording, roles in enumerate(templates_of(scenario, variant, wordings)):
        templates = {role: pieces(text, scenario.items is not None) for role, text in roles.items()}
        for item in scenario.table:
            yield item, wording, templates


def _rotations(scenario: Scenario, variant: Variant, item: Item) -> int:
    return max(1, len(item.options or scenario.options)) if variant.rotate else 1
