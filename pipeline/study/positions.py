"""Giving each question of a scenario one item and wording in all the store's cells.

The tables pair cells by position, so a position must never stand for two different texts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.study.changes import Difference
from storage.layout import CellKey
from storage.question_ids import could_be
from storage.schema import Listing, Prompt, Prompts, Question

Positions = dict[str, dict[str, Question]]  # by scenario and question id
Aliases = dict[tuple[str, str], str]  # the id to use in place of another, by scenario and that id


class Rivals(NamedTuple):
    """Two questions in one position, each of which only one side has."""

    scenario: str
    position: Question
    first: str
    second: str

    def difference(self, first: Prompts, second: Prompts) -> Difference:
        """Describe it by the text of the first role in which they differ."""
        texts = [self._texts(first, self.first), self._texts(second, self.second)]
        roles = (role for role in texts[0] if texts[0][role] != texts[1].get(role))
        role = next(roles, "mentalizer")
        setting = f"the {role} prompt of {self.position}"
        return Difference("scenario", self.scenario, setting, *(side.get(role) for side in texts))

    def _texts(self, prompts: Prompts, question_id: str) -> dict[str, str]:
        texts: dict[str, str] = {}
        for cell in sorted(prompts, key=lambda cell: cell.variant != "default"):
            for prompt in prompts[cell] if cell.scenario == self.scenario else []:
                if prompt.question_id == question_id and prompt.messages:
                    texts.setdefault(prompt.role, prompt.messages[-1]["content"])
        return texts


def positions_in(prompts: Mapping[CellKey, Iterable[Prompt]]) -> Positions:
    """Return where each question stands. Those that are not retired come first."""
    positions: Positions = defaultdict(dict)
    for retired in (False, True):
        for cell, cell_prompts in prompts.items():
            for prompt in cell_prompts:
                if prompt.retired == retired and prompt.question_id not in positions[cell.scenario]:
                    positions[cell.scenario][prompt.question_id] = prompt.question
    return dict(positions)


def rivals_between(first: Positions, second: Positions) -> Iterator[Rivals]:
    for scenario in sorted(first.keys() & second.keys()):
        only_first = {
            position: question_id
            for question_id, position in first[scenario].items()
            if question_id not in second[scenario]
        }
        for question_id, position in second[scenario].items():
            if question_id not in first[scenario] and position in only_first:
                yield Rivals(scenario, position, only_first[position], question_id)


def pairs_between(
    scenarios: tuple[str, str], positions: Positions, listing: Listing
) -> set[tuple[str, str]]:
    """Return the ids of a file's questions that have one position in the two scenarios."""
    sides = []
    for scenario in scenarios:
        listed = set(listing.questions.get(scenario, []))
        placed = positions.get(scenario, {}).items()
        sides.append({place: question_id for question_id, place in placed if question_id in listed})
    first, second = sides
    return {(first[place], second[place]) for place in first.keys() & second.keys()}


def aliases_between(first: Positions, second: Positions) -> Aliases:
    """Take a question whose text is not fully known to be the one that has its position."""
    aliases = {}
    for rivals in rivals_between(first, second):
        if could_be(rivals.second, rivals.first):
            aliases[rivals.scenario, rivals.second] = rivals.first
        elif could_be(rivals.first, rivals.second):
            aliases[rivals.scenario, rivals.first] = rivals.second
    return aliases


def apply_aliases(aliases: Aliases, prompts: Prompts, listings: Iterable[Listing]) -> None:
    if not aliases:
        return
    for cell, cell_prompts in prompts.items():
        for prompt in cell_prompts:
            prompt.question_id = aliases.get(
                (cell.scenario, prompt.question_id), prompt.question_id
            )
    for listing in listings:
        for scenario, ids in listing.questions.items():
            listing.questions[scenario] = [aliases.get((scenario, one), one) for one in ids]


def assign_positions(prompts: Prompts, deciding: Positions, following: Positions) -> None:
    """Put each question where `deciding` has it, and fit the rest in around those, in place."""
    placed = {
        scenario: _placed(deciding.get(scenario, {}), following.get(scenario, {}), present)
        for scenario, present in positions_in(prompts).items()
    }
    for cell, cell_prompts in prompts.items():
        for index, prompt in enumerate(cell_prompts):
            position = placed[cell.scenario][prompt.question_id]
            if position != prompt.question:
                cell_prompts[index] = replace(prompt, item=position.item, wording=position.wording)


def _placed(
    deciding: dict[str, Question], following: dict[str, Question], present: dict[str, Question]
) -> dict[str, Question]:
    """Return a position for each question that is `present`.

    One that `deciding` lacks moves with its item and its wording, as far as the questions that both
    sides have show where those went. If that position is taken, it gets a wording after the rest.
    An item whose id has gone to another item gets a new id.
    """
    shared = [(following[one], deciding[one]) for one in following if one in deciding]
    new_items = {old.item: new.item for old, new in reversed(shared)}
    new_wordings = {old.wording: new.wording for old, new in reversed(shared)}
    reused_items, reused_wordings = set(new_items.values()), set(new_wordings.values())
    placed = {one: deciding[one] for one in present if one in deciding}
    taken, displaced = set(placed.values()), []
    for question_id in (one for one in present if one not in placed):
        old = following.get(question_id, present[question_id])
        item = new_items.get(old.item, old.item)
        if old.item is not None and old.item not in new_items and old.item in reused_items:
            item = f"{old.item} (former)"
        new = Question(item, new_wordings.get(old.wording, old.wording))
        lost_its_wording = old.wording not in new_wordings and old.wording in reused_wordings
        if new in taken or lost_its_wording:
            displaced.append((question_id, Question(new.item, old.wording)))
        else:
            placed[question_id] = new
            taken.add(new)
    next_wording = 1 + max((position.wording for position in taken), default=-1)
    spare_wordings: dict[int, int] = {}
    for question_id, (item, old_wording) in displaced:
        spare = spare_wordings.get(old_wording)
        if spare is None or Question(item, spare) in taken:
            spare = spare_wordings[old_wording] = next_wording
            next_wording += 1
        placed[question_id] = Question(item, spare)
        taken.add(placed[question_id])
    return placed
