"""Which cells and prompts to run when the study was read from a store, and not from a file.

Such a sweep tops up what the store has, and runs more only where an option asks for it. The store's
study may join several files, so most combinations of its entries may never have been wanted.

A prompt group is the prompts of one item and wording, and that pair is the group's position.
A cell is a model in a scenario under a variant. `stored.prompts` has only the cells that were swept
and are still listed by a study file.
"""

from collections.abc import Collection
from functools import cached_property

from pipeline.study.file.stored import StoredStudy
from pipeline.study.prompts.build import GroupTemplate
from storage.layout import CellKey
from storage.prompts import PromptGroupKey


class StoreScope:
    """Narrows a store's study to the part that one command is to run."""

    def __init__(self, stored: StoredStudy, selection_options: Collection[str]) -> None:
        """`selection_options` are those of "models", "scenarios" and "variants" that were given."""
        self._stored = stored
        self._selected_kinds = {kind for kind in CellKey._fields if f"{kind}s" in selection_options}
        self._swept_names: set[tuple[str, str]] = set()  # each with its kind, such as "model"
        for cell in stored.prompts:
            self._swept_names.update(cell._asdict().items())

    def includes(self, cell: CellKey) -> bool:
        """Return whether to run a cell whose names the command's options do not exclude.

        A cell that the store lacks runs only if the options give all three of its names, or if it
        has names that were never swept and the options give each of those.
        """
        if cell in self._stored.prompts or self._selected_kinds == set(CellKey._fields):
            return True
        new_kinds = {
            kind for kind, name in cell._asdict().items() if (kind, name) not in self._swept_names
        }
        return bool(new_kinds) and new_kinds <= self._selected_kinds

    def groups_to_run(
        self, cell: CellKey, groups: list[GroupTemplate], wordings: int | None
    ) -> list[GroupTemplate]:
        """Return those of a scenario's groups that the cell is to run, numbered as in the store.

        They are the groups that it ran before. A new cell takes those that any cell of its scenario
        ran, or all if none did. With --wordings, they are the same items in that many wordings.
        """
        numbers = self._wording_numbers(cell.scenario, groups)
        groups = [group._replace(wording=numbers[group.wording]) for group in groups]
        swept = {prompt.group_key for prompt in self._stored.prompts.get(cell, [])}
        if not swept:
            swept = self._swept_positions.get(cell.scenario, set())
        if not swept:
            return groups
        if wordings is None:
            return [group for group in groups if group.position in swept]
        items = {position.item for position in swept}
        return [group for group in groups if group.item.id in items and group.wording < wordings]

    @cached_property
    def _swept_positions(self) -> dict[str, set[PromptGroupKey]]:
        """The positions that any cell of a scenario was last asked, by scenario."""
        positions: dict[str, set[PromptGroupKey]] = {}
        for cell, prompts in self._stored.prompts.items():
            positions.setdefault(cell.scenario, set()).update(
                prompt.group_key for prompt in prompts
            )
        return positions

    def _wording_numbers(self, scenario: str, groups: list[GroupTemplate]) -> dict[int, int]:
        """Map the number of each wording in the rebuilt study to its number in the store.

        They differ where a dropped wording has left a gap. A wording that was never swept gets the
        first free number after that of the wording before it.
        """
        positions = self._stored.positions.get(scenario, {})
        numbers = {
            group.wording: positions[group.id].wording for group in groups if group.id in positions
        }
        taken = set(numbers.values())
        previous_number = -1
        for wording in sorted({group.wording for group in groups}):
            if wording not in numbers:
                number = previous_number + 1
                while number in taken:
                    number += 1
                numbers[wording] = number
                taken.add(number)
            previous_number = numbers[wording]
        return numbers
