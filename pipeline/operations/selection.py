"""The filters with which `show` and `drop` select part of a store or a study.

A cell is one model, scenario and variant. `Prompts` maps each cell to its list of prompts. An item
is one case of a scenario, a wording is one way of phrasing its prompt, and a role is the Actor or
the Mentalizer.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.operations import NameList
from pipeline.study.file.load import parse_names
from storage.layout import CellKey
from storage.prompts import Prompt, Prompts


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The filters as the user gave them. All of them must match, and None matches everything."""

    models: NameList | None = None
    scenarios: NameList | None = None
    variants: NameList | None = None
    items: NameList | None = None
    wording: int | None = None  # Its number, counted from 0.
    role: str | None = None

    @property
    def is_everything(self) -> bool:
        """Return whether no filter was given."""
        return self == Selection()

    def resolve(self, prompts: Prompts, source_name: str = "the store") -> "PromptFilter":
        """Look the names up among these prompts. Raise InputError for one that is not there.

        `source_name` says in messages where the prompts are from.
        """

        def look_up(option: str, given: NameList | None, known: Iterable[str]) -> set[str] | None:
            if given is None:
                return None
            return parse_names(option, given, list(dict.fromkeys(known)), source_name)

        all_prompts = [prompt for cell_prompts in prompts.values() for prompt in cell_prompts]
        items = (prompt.item for prompt in all_prompts if prompt.item is not None)
        return PromptFilter(
            models=look_up("models", self.models, (cell.model for cell in prompts)),
            scenarios=look_up("scenarios", self.scenarios, (cell.scenario for cell in prompts)),
            variants=look_up("variants", self.variants, (cell.variant for cell in prompts)),
            items=look_up("items", self.items, items),
            roles=look_up("role", self.role, (prompt.role for prompt in all_prompts)),
            wording=self.wording,
        )

    def select(self, prompts: Prompts, source_name: str = "the store") -> Prompts:
        """Return the prompts that match, by cell. Raise InputError if there are none."""
        prompt_filter = self.resolve(prompts, source_name)
        selected = {}
        for cell, cell_prompts in prompts.items():
            if not prompt_filter.matches_cell(cell):
                continue
            matching = [prompt for prompt in cell_prompts if prompt_filter.matches_prompt(prompt)]
            if matching:
                selected[cell] = matching
        if not selected:
            raise InputError(f"Nothing in {source_name} fits all of those options. Leave one out.")
        return selected


@dataclass(frozen=True, kw_only=True)
class PromptFilter:
    """A selection whose names have been split at commas and checked. None matches everything."""

    models: set[str] | None
    scenarios: set[str] | None
    variants: set[str] | None
    items: set[str] | None
    roles: set[str] | None
    wording: int | None

    def matches_cell(self, cell: CellKey) -> bool:
        """Return whether the cell's model, scenario and variant are all selected."""
        return (
            _is_selected(cell.model, self.models)
            and _is_selected(cell.scenario, self.scenarios)
            and _is_selected(cell.variant, self.variants)
        )

    def matches_prompt(self, prompt: Prompt) -> bool:
        """Return whether the prompt's item, role and wording are all selected."""
        return (
            _is_selected(prompt.item, self.items)
            and _is_selected(prompt.role, self.roles)
            and self.wording in (None, prompt.wording)
        )


def _is_selected(name: str | None, selected: set[str] | None) -> bool:
    return selected is None or name in selected
