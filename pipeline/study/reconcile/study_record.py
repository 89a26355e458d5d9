"""The copy of its study that a store keeps, so that the store can be swept with no study file.

The copy has each model, scenario and variant as a study file would, with presets and items filled
in. A store may hold several studies, so copies can be joined, and trimmed to what is still in use.

A prompt group is the prompts of one item and wording. It is retired if no study file lists it.
An item is a row of a scenario's table, and a wording is one phrasing of its prompts. A cell is a
model in a scenario under a variant.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from pipeline.backends.model_entry import Model
from pipeline.study.file.load import LoadedStudy
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.stored import names_a_file
from pipeline.study.file.study import Study
from pipeline.study.prompts.build import group_templates
from storage.catalog import CellRecord, Entries, StudyRecord, templates_in
from storage.files import Files
from storage.layout import CellKey
from storage.prompts import PromptGroupKey, Prompts
from storage.secrets import without_secrets

_Entry = dict[str, Any]  # a model, a scenario, a variant or an item, as a study file has it


def make_study_record(source: LoadedStudy, files: Files) -> StudyRecord:
    """Return the copy of a study to keep in the store that has these files."""
    study = source.written
    scenarios = source.scenarios_with_all_wordings
    entries: dict[str, Entries] = {
        "model": {model.name: _model_entry(model, study) for model in study.models},
        "scenario": {name: _scenario_entry(scenario) for name, scenario in scenarios.items()},
        "variant": {
            variant.name: variant.model_dump(mode="json", exclude_unset=True)
            for variant in study.variants
        },
    }
    model_paths = (model.model for model in study.all_models())
    return StudyRecord(
        samples=study.samples,
        precision=study.precision,
        # This is empty unless a model's path is relative to the study's folder.
        folder=files.path_from_store(str(source.folder), model_paths),
        entries=entries,
        lines=study.lines,
    )


def moved_study(study: StudyRecord, source: Files, target: Files) -> StudyRecord:
    """Return one store's copy as it must be written in another, whose relative paths differ."""
    folder = study.folder
    if folder:
        model_paths = (str(entry.get("model")) for entry in study.entries.get("model", {}).values())
        folder = target.path_from_store(source.full_path(folder), model_paths)
    return replace(study, folder=folder)


def joined_study(
    first: StudyRecord | None,
    first_cells: Collection[CellKey],
    second: StudyRecord | None,
    second_cells: Collection[CellKey],
) -> StudyRecord | None:
    """Return a copy with the entries of both studies, given the cells that each has swept.

    Under a name that both have, the first's entry prevails, unless only the second has swept that
    name. A scenario that both have swept gets the items and wordings of both.
    """
    if first is None or second is None:
        return first or second
    entries = {}
    for kind in CellKey._fields:
        joined = dict(first.entries.get(kind, {}))
        swept_by_first = _names_in(first_cells, kind)
        swept_by_second = _names_in(second_cells, kind)
        for name, entry in second.entries.get(kind, {}).items():
            is_swept_only_by_second = name in swept_by_second and name not in swept_by_first
            if name not in joined or is_swept_only_by_second:
                joined[name] = entry
            elif kind == "scenario" and name in swept_by_second:
                joined[name] = _joined_scenario(joined[name], entry)
        entries[kind] = joined
    return replace(first, entries=entries, folder=first.folder or second.folder)


def with_entries_of(study: StudyRecord | None, cells: Collection[CellKey]) -> StudyRecord | None:
    """Return the copy with only the entries that these cells use."""
    if study is None:
        return None
    entries = {}
    for kind in CellKey._fields:
        used = _names_in(cells, kind)
        of_kind = study.entries.get(kind, {})
        entries[kind] = {name: entry for name, entry in of_kind.items() if name in used}
    return replace(study, entries=entries)


def with_trajectories_of(
    study: StudyRecord | None, records: Iterable[CellRecord]
) -> StudyRecord | None:
    """Return the copy with `trajectory` on each variant that lacks it though one of its cells has it.

    After a merge, a sweep of the store then scores the other store's replies too.
    """
    if study is None:
        return None
    variants = dict(study.entries.get("variant", {}))
    for record in records:
        name = record.key.variant
        if record.trajectory is not None and name in variants:
            variants[name] = {"trajectory": record.trajectory.steps} | variants[name]
    return replace(study, entries=study.entries | {"variant": variants})


def without_unlisted(
    study: StudyRecord | None, prompts: Prompts, dropped: Prompts | None = None
) -> StudyRecord | None:
    """Return the copy less the entries, items and wordings whose prompts are all retired or dropped.

    Those that were never swept stay, for a later sweep of the store to ask for. `prompts` are the
    store's, and `dropped` are any that have just been moved out of it.
    """
    if study is None:
        return None
    current_cells: set[CellKey] = set()
    gone_cells = set(dropped or {})  # those with any prompt that is retired or dropped
    # By scenario, and then by group id.
    current_positions: dict[str, dict[str, PromptGroupKey]] = defaultdict(dict)
    gone_ids: dict[str, set[str]] = defaultdict(set)  # by scenario
    for cell, cell_prompts in (dropped or {}).items():
        gone_ids[cell.scenario].update(prompt.question_id for prompt in cell_prompts)
    for cell, cell_prompts in prompts.items():
        for prompt in cell_prompts:
            if prompt.retired:
                gone_cells.add(cell)
                gone_ids[cell.scenario].add(prompt.question_id)
            elif prompt.imported_as is None:
                current_cells.add(cell)
                current_positions[cell.scenario][prompt.question_id] = prompt.group_key

    entries = {}
    for kind in CellKey._fields:
        gone_names = _names_in(gone_cells, kind) - _names_in(current_cells, kind)
        of_kind = study.entries.get(kind, {})
        entries[kind] = {name: entry for name, entry in of_kind.items() if name not in gone_names}
    entries["scenario"] = {
        name: _trimmed_scenario(entry, current_positions[name], gone_ids[name])
        for name, entry in entries["scenario"].items()
    }
    return replace(study, entries=entries)


def _trimmed_scenario(
    entry: _Entry, positions: dict[str, PromptGroupKey], gone_ids: set[str]
) -> _Entry:
    """Return a scenario less its items and wordings that are gone, with its wordings in store order.

    `positions` has the item and wording of each current group by its id. An item or a wording is
    gone if it is in a group of `gone_ids`, and in no current group.
    """
    if names_a_file(entry):
        return entry
    try:
        groups = group_templates(Scenario.model_validate(entry))
    except ValidationError:  # a sweep of the store will say what is wrong with it
        return entry
    current = [group for group in groups if group.id in positions]
    if not current:
        return entry
    gone = [group for group in groups if group.id in gone_ids]
    number_in_store = {group.wording: positions[group.id].wording for group in current}
    gone_wordings = {group.wording for group in gone} - number_in_store.keys()
    gone_items = {group.item.id for group in gone} - {group.item.id for group in current}

    templates = templates_in(entry)
    kept = [wording for wording in range(len(templates)) if wording not in gone_wordings]
    swept = [wording for wording in kept if wording in number_in_store]
    swept.sort(key=lambda wording: number_in_store[wording])
    never_swept = [wording for wording in kept if wording not in number_in_store]
    # An entry has its first wording as its own `actor` and `mentalizer`, and the rest in a list.
    first, *others = (templates[wording] for wording in swept + never_swept)
    trimmed = entry | first | {"wordings": others}
    if "items" in entry:
        trimmed["items"] = [item for item in entry["items"] if item.get("id") not in gone_items]
    return trimmed


def _joined_scenario(first: _Entry, second: _Entry) -> _Entry:
    """Return the first scenario with the items and wordings that only the second has.

    If their items have different columns they cannot be mixed, and the first is returned as it is.
    """
    first_items, second_items = first.get("items", []), second.get("items", [])
    if _item_columns(first_items) != _item_columns(second_items):
        return first
    templates = templates_in(first)
    templates += [template for template in templates_in(second) if template not in templates]
    joined = first | {"wordings": templates[1:]}

    known_ids = {item.get("id") for item in first_items}
    known_contents = {_item_content(item) for item in first_items}
    new_items = [
        item
        for item in second_items
        if item.get("id") not in known_ids and _item_content(item) not in known_contents
    ]
    if new_items:
        joined["items"] = first_items + new_items
    return joined


def _item_columns(items: list[_Entry]) -> set[str]:
    """Return the columns that all these items have. Only `options` may be missing from some."""
    return set(items[0]) - {"options"} if items else set()


def _item_content(item: _Entry) -> str:
    """Return a text that is equal for items which differ only in their id."""
    return repr(sorted((column, value) for column, value in item.items() if column != "id"))


def _model_entry(model: Model, study: Study) -> _Entry:
    """Return a model's entry as it is stored, with no secrets.

    The study's `sampling` becomes the model's own, since a store may hold several studies.
    """
    entry: _Entry = without_secrets(model.model_dump(mode="json", exclude_unset=True))
    entry["sampling"] = study.sampling.model_dump(exclude_none=True) | entry.get("sampling", {})
    return entry


def _scenario_entry(scenario: Scenario) -> _Entry:
    """Return a scenario's entry as it is stored: with whole wordings, and its items in a list."""
    entry = scenario.model_dump(mode="json", exclude_unset=True, exclude={"items"})
    entry["wordings"] = scenario.templates[1:]
    if scenario.items is None:
        return entry
    entry["items"] = []
    for item in scenario.loaded_items:
        row: _Entry = {**item.values, "id": item.id}
        if item.options:
            row["options"] = item.options
        entry["items"].append(row)
    return entry


def _names_in(cells: Iterable[CellKey], kind: str) -> set[str]:
    """Return the names of this kind ("model", "scenario" or "variant") that the cells have."""
    return {getattr(cell, kind) for cell in cells}
