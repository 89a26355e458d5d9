"""Gathers the texts of a study's prompts for reading, with each text given once.

A cell is one model, scenario and variant. A prompt group is the prompts of one wording and one item,
which is a row of the scenario's table. Cells mostly share their prompts, so a text names its variants
only if the scenario's other variants have another.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.analysis.phrases import list_names
from pipeline.analysis.tables import Analysis
from pipeline.report.formatting import group_by
from storage.layout import CellKey
from storage.prompts import Message, PromptGroupKey

_MARKUP_CHARACTERS = 150  # About what the page adds to each text.


class TitledText(NamedTuple):
    title: str  # Who is sent it, such as "Actor, under tim".
    text: str


class PromptGroup(NamedTuple):
    key: PromptGroupKey
    texts: list[TitledText]


@dataclass(frozen=True, kw_only=True)
class ScenarioPrompts:
    """The prompts of one scenario. Options are in their first order."""

    name: str
    system_prompts: list[TitledText]
    groups: list[PromptGroup]  # Every wording of the first item, and of as many others as fit.
    item_count: int
    items_shown: int


# For each role and text, the cells that send it.
_Senders = dict[tuple[str, str], list[CellKey]]


def gather_prompts(analysis: Analysis, max_characters: int) -> list[ScenarioPrompts]:
    """Return the prompts of each scenario that has their texts. Imported replies may have none."""
    cells_by_scenario = group_by(analysis.prompts, lambda cell: cell.scenario)
    share = max_characters // max(1, len(cells_by_scenario))
    scenarios = (_of_scenario(analysis, cells, share) for cells in cells_by_scenario.values())
    return [scenario for scenario in scenarios if scenario.groups]


def _of_scenario(analysis: Analysis, cells: list[CellKey], max_characters: int) -> ScenarioPrompts:
    systems: _Senders = defaultdict(list)
    by_item: dict[str | None, dict[int, _Senders]] = defaultdict(dict)
    for cell in sorted(cells, key=lambda cell: cell.variant != "default"):
        cell_systems: dict[tuple[str, str], None] = {}
        for prompt in analysis.prompts[cell]:
            if prompt.rotation or not prompt.messages:
                continue
            first, *messages = prompt.messages
            if first["role"] == "system":
                cell_systems[prompt.role, first["content"]] = None
            else:
                messages = prompt.messages
            senders = by_item[prompt.item].setdefault(prompt.wording, defaultdict(list))
            senders[prompt.role, _as_text(messages)].append(cell)
        for role_and_text in cell_systems:
            systems[role_and_text].append(cell)

    groups: list[PromptGroup] = []
    items_shown = 0
    for item, by_wording in by_item.items():
        of_item = [
            PromptGroup(PromptGroupKey(item, wording), _titled(by_wording[wording]))
            for wording in sorted(by_wording)
        ]
        max_characters -= sum(
            len(text.text) + _MARKUP_CHARACTERS for group in of_item for text in group.texts
        )
        if groups and max_characters < 0:
            break
        groups += of_item
        items_shown += 1
    return ScenarioPrompts(
        name=cells[0].scenario,
        system_prompts=_titled_systems(systems),
        groups=groups,
        item_count=len(by_item),
        items_shown=items_shown,
    )


def _as_text(messages: list[Message]) -> str:
    """Return one message as it is, and a conversation with the speaker before each turn."""
    if len(messages) == 1:
        return messages[0]["content"]
    return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)


def _titled(senders: _Senders) -> list[TitledText]:
    """Title each text by its role, and by its variants or models if the role has several texts."""
    texts = []
    for role, keys in sorted(group_by(senders, lambda key: key[0]).items()):
        variants = [dict.fromkeys(cell.variant for cell in senders[key]) for key in keys]
        for key, own_variants in zip(keys, variants, strict=True):
            title = role.capitalize()
            if len(keys) > 1:
                title += f", under {list_names(list(own_variants))}"
            if sum(bool(own_variants.keys() & others) for others in variants) > 1:
                models = dict.fromkeys(cell.model for cell in senders[key])
                title += f", for {list_names(list(models))}"
            texts.append(TitledText(title, key[1]))
    return texts


def _titled_systems(systems: _Senders) -> list[TitledText]:
    texts = []
    for text, keys in group_by(systems, lambda key: key[1]).items():
        roles = " and ".join(sorted(role.capitalize() for role, _ in keys))
        variants = dict.fromkeys(cell.variant for key in keys for cell in systems[key])
        texts.append(
            TitledText(f"System prompt of the {roles}, under {list_names(list(variants))}", text)
        )
    return texts
