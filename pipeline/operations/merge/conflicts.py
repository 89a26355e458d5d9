"""Finds the differences that stop two stores from being merged, and describes them.

Stores conflict where one name stands for two things, because the merged tables would then pool
samples that are not from one distribution. A cell is one model, scenario and variant. A prompt
group is the prompts of one item and wording: it has an id, made from its text, and a position,
which is its item and wording. A prompt is retired once no study file lists it, and it
"counts" in the tables until then. A group's id is stored as `question_id`, its position is its
`group_key`, and an imported prompt has an id in `imported_as` that stands for its text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.study.reconcile.name_settings import NameSettings, format_differences
from pipeline.study.reconcile.positions import PositionConflict
from storage.catalog import CellRecord
from storage.contents import Contents
from storage.prompts import Prompt, Prompts

# The keys of a scenario that say what an answer is. Others, such as aliases, may differ.
_DEFINING_KEYS = ("answer", "options", "grid", "payoffs")
_MAX_TEXTS_DESCRIBED = 5  # In the message about texts that share a position.


@dataclass(frozen=True)
class ConflictCheck:
    """The checks of merging one source into a destination. The two names are for messages."""

    destination_name: str
    source_name: str

    def check_settings(self, destination: Contents, source: Contents) -> None:
        """Raise InputError if a model, scenario, variant or import differs between the stores."""
        self._refuse(
            [
                *self._cell_conflicts(destination, source),
                *self._scenario_conflicts(destination, source),
            ]
        )

    def check_texts(
        self, merged_prompts: Prompts, position_conflicts: Iterable[PositionConflict]
    ) -> None:
        """Raise InputError if two different texts at one position would both count.

        Each position conflict is two prompt groups, one from each store, at the same position.
        It is allowed if either group is retired or imported, since that group can give way.
        """
        counting = set()
        for cell, prompts in merged_prompts.items():
            for prompt in prompts:
                if not prompt.retired and prompt.imported_as is None:
                    counting.add((cell.scenario, prompt.question_id))
        clashes = [
            pair
            for pair in position_conflicts
            if (pair.scenario, pair.first) in counting and (pair.scenario, pair.second) in counting
        ]
        differences = [
            # The texts of both groups are looked up in the merged prompts.
            pair.difference(merged_prompts, merged_prompts)
            for pair in clashes[:_MAX_TEXTS_DESCRIBED]
        ]
        self._refuse(
            difference.between(self.destination_name, self.source_name)
            for difference in differences
        )

    def _refuse(self, conflicts: Iterable[str]) -> None:
        """Raise InputError with a list of the conflicts, if there are any."""
        distinct = list(dict.fromkeys(conflicts))
        if distinct:
            raise InputError(
                f"{self.source_name} does not fit {self.destination_name}:"
                f"{format_differences(distinct)}\n"
                "Take the wrong one out with `mindread drop`, or give it another name."
            )

    def _cell_conflicts(self, destination: Contents, source: Contents) -> Iterator[str]:
        """Describe each source cell whose names mean something else in the destination."""
        existing_records = {record.key: record for record in destination.catalog.cells}
        existing_names = NameSettings(existing_records, destination.prompts)
        for record in source.catalog.cells:
            for difference in existing_names.differences(record, source.prompts[record.key]):
                yield difference.between(self.destination_name, self.source_name)
            if record.key in existing_records:
                yield from _import_conflicts(
                    existing_records[record.key],
                    record,
                    prompts=[*destination.prompts[record.key], *source.prompts[record.key]],
                )

    def _scenario_conflicts(self, destination: Contents, source: Contents) -> Iterator[str]:
        """Describe each scenario whose answers are of another kind in the two stores."""
        for scenario in shared_scenarios(destination, source):
            for key in _DEFINING_KEYS:
                existing = getattr(destination.catalog.scenarios[scenario], key)
                incoming = getattr(source.catalog.scenarios[scenario], key)
                if existing != incoming:
                    yield (
                        f"scenario {scenario}: {key} is {existing!r:.80} in "
                        f"{self.destination_name}, and {incoming!r:.80} in {self.source_name}"
                    )


def shared_scenarios(first: Contents, second: Contents) -> list[str]:
    """Return, in order, the names of the scenarios of which both stores have cells."""
    in_first = {cell.scenario for cell in first.prompts}
    in_second = {cell.scenario for cell in second.prompts}
    return sorted(in_first & in_second)


def _import_conflicts(
    existing: CellRecord, incoming: CellRecord, *, prompts: list[Prompt]
) -> Iterator[str]:
    """Describe how two stores' imports into one cell conflict. `prompts` are those of both."""
    for role, existing_import in existing.imports.items():
        if role in incoming.imports and incoming.imports[role].digest != existing_import.digest:
            yield (
                f"{incoming.key}: its {role} came from {existing_import.source}, and these replies "
                "are others. An imported role is never topped up: drop the cell, and import one "
                "whole file"
            )
    # Roles that are imported separately are paired by item and wording, so those must have the
    # same numbers in both imports.
    adds_a_role = any(role not in existing.imports for role in incoming.imports)
    if adds_a_role and not _have_consistent_positions(prompts):
        yield (
            f"{incoming.key}: its items or wordings were renumbered after its other role was "
            "imported. Drop the cell, and import both roles with today's numbers"
        )


def _have_consistent_positions(prompts: list[Prompt]) -> bool:
    """Return whether each imported id has one position, and each position one imported id."""
    pairs = {(prompt.imported_as, prompt.group_key) for prompt in prompts}
    ids = {imported_id for imported_id, _ in pairs}
    positions = {position for _, position in pairs}
    return len(ids) == len(positions) == len(pairs)
