"""Rebuilding a study from a store, for commands that are given a store in place of a study file.

A store keeps a copy of the entries of the study files that were swept into it. Prompts that no file
lists any longer are retired, and are no part of the rebuilt study.

A cell is a model in a scenario under a variant. An item is a row of a scenario's table, and a
wording is one phrasing of its prompts. The prompts of one item and wording share a `question_id`.
"""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.study.file.contrasts import contrast_as_entry
from pipeline.study.file.judge import judges_as_keys
from pipeline.study.file.min_effect import has_measure
from pipeline.study.listings import listed_contrasts, listed_judges
from pipeline.study.min_effect_records import listed_min_effect
from storage.catalog import SELF, Catalog, ScenarioRecord, StudyRecord
from storage.layout import STUDY, CellKey
from storage.prompts import Prompt, PromptGroupKey, Prompts
from storage.reader import Store


@dataclass(frozen=True)
class StoredStudy:
    """A store's study, and what the store's cells were last asked."""

    location: str  # of the store
    folder: str  # from which the study's relative paths start
    content: dict[str, Any]  # as a study file would have it
    # The prompts that each cell's last sweep asked for. Retired and imported cells are absent.
    prompts: Prompts
    # The item and wording of the prompts that are not retired, by scenario and `question_id`.
    positions: dict[str, dict[str, PromptGroupKey]]
    samples: dict[CellKey, int]  # the number that each cell is to have


def read_stored_study(store: Store, wordings: int | None) -> StoredStudy:
    """Return the store's study, or raise InputError if it has none.

    Unless a number of `wordings` is given, scenarios have only the wordings that the store has used.
    """
    catalog, all_prompts = store.records()
    record = store.study()
    if record is None or not all(record.entries.get(kind) for kind in CellKey._fields):
        judges = listed_judges(catalog.listings.values())
        judges = [judge for judge in judges if judge.model != SELF]
        if judges and catalog.cells:  # its replies were imported, and can only be judged
            keys = {"name": catalog.name} | judges_as_keys(judges, models={})
            return StoredStudy(
                store.files.location, ".", keys, prompts={}, positions={}, samples={}
            )
        raise InputError(
            f"{store.files.location} holds no study, as its cells were imported, dropped or drawn "
            "by an earlier release. Give the study's file, with this store as --out."
        )

    prompts: Prompts = {}
    positions: dict[str, dict[str, PromptGroupKey]] = {}
    samples: dict[CellKey, int] = {}
    for cell in catalog.cells:
        # Sampling to a `precision` raises a cell's `samples` step by step, up to `most_samples`.
        # That limit is the number that the study asked for.
        has_upper_limit = record.precision and cell.most_samples
        samples[cell.key] = cell.most_samples if has_upper_limit else cell.samples
        if cell.imports:
            continue
        current = [prompt for prompt in all_prompts[cell.key] if not prompt.retired]
        if current:
            prompts[cell.key] = _as_planned(current)
            scenario_positions = positions.setdefault(cell.key.scenario, {})
            scenario_positions.update((prompt.question_id, prompt.group_key) for prompt in current)

    content = _study_content(catalog, record)
    for scenario in content["scenarios"]:
        if names_a_file(scenario):
            file = store.files.full_path(STUDY)
            raise InputError(f"{file} was not written by mindread. Do not use it.")
        if wordings is None:
            _remove_unused_wordings(scenario, positions.get(str(scenario.get("name")), {}))
    return StoredStudy(
        location=store.files.location,
        folder=store.files.full_path(record.folder) if record.folder else ".",
        content=content,
        prompts=prompts,
        positions=positions,
        samples=samples,
    )


def names_a_file(scenario: dict[str, Any]) -> bool:
    """Return whether validating a stored scenario's entry would read a file.

    A store keeps such files' contents. It may come from anyone, and a path would read the user's own.
    """
    has_items_inline = isinstance(scenario.get("items", []), list)
    has_reference_inline = isinstance(scenario.get("reference"), dict | None)
    return not (has_items_inline and has_reference_inline)


def _study_content(catalog: Catalog, record: StudyRecord) -> dict[str, Any]:
    """Return the keys of a study file, less whatever in them names a dropped entry or its options."""
    models = record.entries["model"]
    content: dict[str, Any] = {
        "name": catalog.name,
        "samples": record.samples,
        "precision": record.precision,
        "budget_usd": catalog.budget_usd,
        "lines": record.lines,
        "models": list(models.values()),
        "scenarios": list(record.entries["scenario"].values()),
        "variants": [
            variant
            for variant in record.entries["variant"].values()
            if variant.get("target") in (None, *models)
        ],
    }
    names = {kind: {entry.get("name") for entry in content[f"{kind}s"]} for kind in CellKey._fields}
    contrasts = listed_contrasts(catalog.listings.values())
    entries = (contrast_as_entry(contrast, names) for contrast in contrasts)
    content["contrasts"] = [entry for entry in entries if entry is not None]

    content |= judges_as_keys(listed_judges(catalog.listings.values()), models)

    scenarios = [record for name, record in catalog.scenarios.items() if name in names["scenario"]]
    # The catalog lacks a scenario that was never swept. Entries are not validated yet.
    for entry in content["scenarios"]:
        if isinstance(entry.get("options"), list):
            scenarios.append(ScenarioRecord("choice", [str(option) for option in entry["options"]]))
    content["min_effect"] = {
        measure: value
        for measure, value in listed_min_effect(catalog.listings).items()
        if has_measure(measure, scenarios)
    }
    return content


def _remove_unused_wordings(scenario: dict[str, Any], positions: dict[str, PromptGroupKey]) -> None:
    """Cut a scenario's entry down to as many wordings as the store has prompts for, in place."""
    if isinstance(scenario.get("wordings"), list):
        used = len({position.wording for position in positions.values()})
        # The first wording is the scenario's own, and is not in this list.
        scenario["wordings"] = scenario["wordings"][: max(0, used - 1)]


def _as_planned(prompts: list[Prompt]) -> list[Prompt]:
    """Return the prompts that the last sweep asked for, in order, and with no fingerprints.

    A fingerprint says which stored scores count. `Cell.prompts` works it out again for each plan.
    """
    planned = [replace(prompt, exact_fingerprint=None) for prompt in prompts if prompt.planned]
    return sorted(planned, key=lambda prompt: (prompt.wording, prompt.rotation, prompt.role))
