"""Giving each prompt group of a scenario the same position in all of a store's cells.

A prompt group is the prompts of one item and wording. Its id (`question_id`) is a hash of its text.
Its position is the item's id and the wording's number, and changes when the study is reordered. The
tables pair cells by position, so one position must never stand for two different texts.

The functions here compare two sides: a study and a store, or two stores that are being merged.
A cell is a model in a scenario under a variant. A listing has the groups of one study file, and a
group that no listing has is retired.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.study.reconcile.name_settings import SettingDifference
from storage.catalog import Listing
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey, Prompts, could_be_same_group

Positions = dict[str, dict[str, PromptGroupKey]]  # by scenario, and then by group id
IdAliases = dict[tuple[str, str], str]  # the id to use in place of another, by scenario and that id


class PositionConflict(NamedTuple):
    """Two groups in one position, each of which only one of the two sides has."""

    scenario: str
    position: PromptGroupKey
    first: str  # the id of the first side's group
    second: str  # the id of the second side's group

    def difference(self, first_side: Prompts, second_side: Prompts) -> SettingDifference:
        """Return it as a difference in the text of the first role whose prompts are not the same."""
        first_texts = self._texts_by_role(first_side, self.first)
        second_texts = self._texts_by_role(second_side, self.second)
        differing = (role for role in first_texts if first_texts[role] != second_texts.get(role))
        role = next(differing, "mentalizer")
        return SettingDifference(
            kind="scenario",
            name=self.scenario,
            setting=f"the {role} prompt of {self.position}",
            before=first_texts.get(role),
            after=second_texts.get(role),
        )

    def _texts_by_role(self, prompts: Prompts, group_id: str) -> dict[str, str]:
        """Return each role's last message in the group, under the default variant if possible."""
        cells = [cell for cell in prompts if cell.scenario == self.scenario]
        cells.sort(key=lambda cell: cell.variant != "default")
        texts: dict[str, str] = {}
        for cell in cells:
            for prompt in prompts[cell]:
                if prompt.question_id == group_id and prompt.messages:
                    texts.setdefault(prompt.role, prompt.messages[-1]["content"])
        return texts


def positions_in(prompts: Mapping[CellKey, Iterable[Prompt]]) -> Positions:
    """Return the position of each group. The groups that a study still lists come first.

    That order matters to `_place_groups`, where an earlier group has the first claim on a position.
    """
    positions: Positions = defaultdict(dict)
    for retired in (False, True):
        for cell, cell_prompts in prompts.items():
            for prompt in cell_prompts:
                if prompt.retired == retired and prompt.question_id not in positions[cell.scenario]:
                    positions[cell.scenario][prompt.question_id] = prompt.group_key
    return dict(positions)


def find_conflicts(first: Positions, second: Positions) -> Iterator[PositionConflict]:
    """Yield each position in which each side has a group that the other side lacks altogether."""
    for scenario in sorted(first.keys() & second.keys()):
        only_in_first = {
            position: group_id
            for group_id, position in first[scenario].items()
            if group_id not in second[scenario]
        }
        for group_id, position in second[scenario].items():
            if group_id not in first[scenario] and position in only_in_first:
                yield PositionConflict(scenario, position, only_in_first[position], group_id)


def find_aliases(first: Positions, second: Positions) -> IdAliases:
    """Return the ids to replace because their group is really the other side's in that position.

    That is assumed where a group's text is not fully known, as in an import or an older store, and
    the part that is known agrees.
    """
    aliases = {}
    for conflict in find_conflicts(first, second):
        if could_be_same_group(conflict.second, conflict.first):
            aliases[conflict.scenario, conflict.second] = conflict.first
        elif could_be_same_group(conflict.first, conflict.second):
            aliases[conflict.scenario, conflict.first] = conflict.second
    return aliases


def apply_aliases(aliases: IdAliases, prompts: Prompts, listings: Iterable[Listing]) -> None:
    """Replace those ids in these prompts and in these study files' listings, in place."""
    if not aliases:
        return
    for cell, cell_prompts in prompts.items():
        for prompt in cell_prompts:
            group_id = prompt.question_id
            prompt.question_id = aliases.get((cell.scenario, group_id), group_id)
    for listing in listings:
        for scenario, ids in listing.questions.items():
            listing.questions[scenario] = [
                aliases.get((scenario, group_id), group_id) for group_id in ids
            ]


def paired_groups(
    scenarios: tuple[str, str], positions: Positions, listing: Listing
) -> set[tuple[str, str]]:
    """Return the pairs of ids that a contrast of two scenarios compares, among one file's groups."""

    def listed_ids_by_position(scenario: str) -> dict[PromptGroupKey, str]:
        listed = set(listing.questions.get(scenario, []))
        return {
            position: group_id
            for group_id, position in positions.get(scenario, {}).items()
            if group_id in listed
        }

    first, second = map(listed_ids_by_position, scenarios)
    return {(first[position], second[position]) for position in first.keys() & second.keys()}


def assign_positions(prompts: Prompts, fixed: Positions, previous: Positions) -> None:
    """Put each group where `fixed` has it, and fit the other groups in around those, in place.

    `previous` is where the groups were on the side that has to give way.
    """
    assigned = {
        scenario: _place_groups(present, fixed.get(scenario, {}), previous.get(scenario, {}))
        for scenario, present in positions_in(prompts).items()
    }
    for cell, cell_prompts in prompts.items():
        for index, prompt in enumerate(cell_prompts):
            position = assigned[cell.scenario][prompt.question_id]
            if position != prompt.group_key:
                cell_prompts[index] = replace(prompt, item=position.item, wording=position.wording)


class _Moves:
    """Where a scenario's items and wordings went, as shown by the groups that both sides have."""

    def __init__(
        self, previous: dict[str, PromptGroupKey], fixed: dict[str, PromptGroupKey]
    ) -> None:
        self._items: dict[str | None, str | None] = {}
        self._wordings: dict[int, int] = {}
        for group_id, old in previous.items():
            if group_id in fixed:
                self._items.setdefault(old.item, fixed[group_id].item)
                self._wordings.setdefault(old.wording, fixed[group_id].wording)
        self._items_in_use = set(self._items.values())
        self._wordings_in_use = set(self._wordings.values())

    def new_item(self, item: str | None) -> str | None:
        """Return an item's id now. If its old id has gone to another item, it is marked as former."""
        if item in self._items:
            return self._items[item]
        # None is the one item of a scenario with no table, and has no id to mark.
        if item is not None and item in self._items_in_use:
            return f"{item} (former)"
        return item

    def new_wording(self, wording: int) -> int | None:
        """Return a wording's number now, or None if its old number has gone to another wording."""
        if wording in self._wordings:
            return self._wordings[wording]
        return None if wording in self._wordings_in_use else wording


def _place_groups(
    present: dict[str, PromptGroupKey],
    fixed: dict[str, PromptGroupKey],
    previous: dict[str, PromptGroupKey],
) -> dict[str, PromptGroupKey]:
    """Return a distinct position for each of one scenario's `present` groups. All are by group id.

    A group that has no fixed position moves along with its item and its wording. If that position
    is taken, or its wording has lost its number, it gets a wording number after all the others.
    """
    placed = {group_id: fixed[group_id] for group_id in present if group_id in fixed}
    taken = set(placed.values())
    moves = _Moves(previous, fixed)
    displaced: dict[str, PromptGroupKey] = {}  # each with its new item and its old wording
    for group_id, present_position in present.items():
        if group_id in fixed:
            continue
        old = previous.get(group_id, present_position)
        item, wording = moves.new_item(old.item), moves.new_wording(old.wording)
        if wording is None or PromptGroupKey(item, wording) in taken:
            displaced[group_id] = PromptGroupKey(item, old.wording)
        else:
            placed[group_id] = PromptGroupKey(item, wording)
            taken.add(placed[group_id])

    # Displaced groups that shared a wording go on sharing one, unless they have the same item.
    next_unused = 1 + max((position.wording for position in taken), default=-1)
    spare_wordings: dict[int, int] = {}  # by old wording
    for group_id, (item, old_wording) in displaced.items():
        spare = spare_wordings.get(old_wording)
        if spare is None or PromptGroupKey(item, spare) in taken:
            spare = spare_wordings[old_wording] = next_unused
            next_unused += 1
        placed[group_id] = PromptGroupKey(item, spare)
        taken.add(placed[group_id])
    return placed
