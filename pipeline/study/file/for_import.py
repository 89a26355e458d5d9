"""Loading only what an import of outside replies needs from a study: how each scenario is read.

Such a study needs no model, and its scenarios need no prompts. An item is a row of a scenario's
table. A contrast is a comparison of two named models, scenarios or variants, and a cell is one
combination of the three.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.study.file.chat_templates import read_chat_templates
from pipeline.study.file.contrasts import ContrastEntry
from pipeline.study.file.import_keys import ImportKeys, contrasts_among
from pipeline.study.file.load import StudyArgument, read_study, study_file_name, validate_entry
from pipeline.study.file.presets import expand_entries
from pipeline.study.file.scenario import Scenario, ScoringKeys
from storage.catalog import Contrast, ScenarioRecord
from storage.layout import CellKey


class ImportRules(NamedTuple):
    """How one scenario's imported replies are read, and which items they may be for."""

    scenario: ScenarioRecord
    # Each item's own options, if it has any, by its id. A scenario with no table has one item,
    # whose id is None. None in place of the whole dict means that any item is accepted.
    items: dict[str | None, list[str] | None] | None
    roles: list[str]


@dataclass(frozen=True)
class StudyForImport:
    """The parts of a study that an import uses."""

    rules: dict[str, ImportRules]  # by scenario
    stated_variants: set[str]  # the variants under which the Mentalizer states percentages
    contrasts: list[ContrastEntry]
    min_effect: dict[str, float]  # by measure: the smallest difference that matters
    file_name: str  # by which a store knows the study
    has_file: bool  # false if the study was read from a store

    def contrasts_among(self, cells: Iterable[CellKey]) -> list[Contrast]:
        """Return those of the study's contrasts whose names are all among these cells' names."""
        return contrasts_among(self.contrasts, cells)


def load_study_for_import(source: StudyArgument) -> StudyForImport:
    """Read the keys of a study that an import uses. Raise InputError if they are not valid."""
    document, folder, stored = read_study(source)
    # This fills in the bundled entries that the study names, and the paths of its item files.
    content = expand_entries(document, document.content, folder)
    used_content = {key: content.get(key) for key in ImportKeys.model_fields}
    if not stored:  # a judge's model may name a template's file
        used_content = read_chat_templates(document, used_content, folder)
    study = validate_entry(ImportKeys, used_content, document)
    return StudyForImport(
        rules={scenario.name: _rules_of(scenario) for scenario in study.scenarios},
        stated_variants={variant.name for variant in study.variants if variant.stated},
        contrasts=study.contrasts,
        min_effect=study.min_effect,
        file_name=study_file_name(document),
        has_file=stored is None,
    )


def _rules_of(scenario: ScoringKeys) -> ImportRules:
    """Return a scenario's rules. Only one that has prompts limits which items may be imported."""
    if isinstance(scenario, Scenario):
        options_by_item = {item.id: item.options for item in scenario.loaded_items}
        return ImportRules(scenario.record, options_by_item, scenario.role_names)
    return ImportRules(scenario.record, items=None, roles=scenario.role_names)
