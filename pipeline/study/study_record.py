"""The copy of its study that a store keeps: recording it, and joining two."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from pipeline.backends.model_entry import Model
from pipeline.study.load import StudySource
from pipeline.study.prompts import questions_of
from pipeline.study.scenario import Scenario
from pipeline.study.spec import Study
from storage.files import Files
from storage.layout import CellKey
from storage.schema import Entries, Prompts, Question, StudyRecord, templates_in
from storage.secrets import without_secrets

Entry = dict[str, Any]


def study_record(source: StudySource, files: Files) -> StudyRecord:
    """Return the study as its file has it, with presets and items filled in."""
    study = source.written
    entries: dict[str, Entries] = {
        "model": {model.name: _model_entry(model, study) for model in study.models},
        "scenario": {name: _scenario_entry(one) for name, one in source.whole_scenarios.items()},
        "variant": {v.name: v.model_dump(mode="json", exclude_unset=True) for v in study.variants},
    }
    folder = files.path_from_store(str(source.folder), (model.model for model in study.models))
    return StudyRecord(study.samples, study.precision, folder, entries, study.lines)


def moved_study(study: StudyRecord, source: Files, target: Files) -> StudyRecord:
    """Return the record of one store as it must be written in another."""
    models = (str(entry.get("model")) for entry in study.entries.get("model", {}).values())
    folder = study.folder and target.path_from_store(source.show(study.folder), models)
    return replace(study, folder=folder)


def joined_study(
    first: StudyRecord | None,
    first_cells: Collection[CellKey],
    second: StudyRecord | None,
    second_cells: Collection[CellKey],
) -> StudyRecord | None:
    """Return the entries of both. The first prevails, unless only the second has used a name."""
    if first is None or second is None:
        return first or second
    entries = {}
    for kind in CellKey._fields:
        entries[kind] = dict(first.entries.get(kind, {}))
        used_by_first, used_by_second = _names(first_cells, kind), _names(second_cells, kind)
        for name, entry in second.entries.get(kind, {}).items():
            if name not in entries[kind] or (name in used_by_second and name not in used_by_first):
                entries[kind][name] = entry
            elif kind == "scenario" and name in used_by_second:
                entries[kind][name] = _joined_scenario(entries[kind][name], entry)
    return replace(first, entries=entries, folder=first.folder or second.folder)


def with_only(study: StudyRecord | None, cells: Collection[CellKey]) -> StudyRecord | None:
    """Return the study with only the entries that these cells use."""
    if study is None:
        return None
    entries = {}
    for kind in CellKey._fields:
        used = _names(cells, kind)
        entries[kind] = {n: entry for n, entry in study.entries.get(kind, {}).items() if n in used}
    return replace(study, entries=entries)


def without_unlisted(
    study: StudyRecord | None, prompts: Prompts, dropped: Prompts | None = None
) -> StudyRecord | None:
    """Remove the entries, items and wordings of which the store has only retired or dropped prompts.

    Those that were never swept stay, for a later sweep of the store to ask for.
    """
    if study is None:
        return None
    current: dict[CellKey, dict[str, Question]] = {}
    gone = {cell: {p.question_id for p in own} for cell, own in (dropped or {}).items()}
    for cell, cell_prompts in prompts.items():
        for prompt in cell_prompts:
            if prompt.retired:
                gone.setdefault(cell, set()).add(prompt.question_id)
            elif prompt.imported_as is None:
                current.setdefault(cell, {})[prompt.question_id] = prompt.question
    entries = {}
    for kind in CellKey._fields:
        freed = _names(gone, kind) - _names(current, kind)
        entries[kind] = {n: e for n, e in study.entries.get(kind, {}).items() if n not in freed}
    for name, entry in entries["scenario"].items():
        positions = {i: p for c in current if c.scenario == name for i, p in current[c].items()}
        gone_ids = {one for cell in gone if cell.scenario == name for one in gone[cell]}
        entries["scenario"][name] = _as_in_the_store(entry, positions, gone_ids - positions.keys())
    return replace(study, entries=entries)


def _as_in_the_store(entry: Entry, positions: dict[str, Question], gone: set[str]) -> Entry:
    """Return a scenario less its items and wordings that are gone, in the store's order."""
    if not isinstance(entry.get("items", []), list):  # a path would read the user's own files
        return entry
    try:
        questions = questions_of(Scenario.model_validate(entry))
    except ValidationError:  # a sweep of the store will say what is wrong with it
        return entry
    current = [question for question in questions if question.id in positions]
    removed = [question for question in questions if question.id in gone]
    numbers = {question.wording: positions[question.id].wording for question in current}
    removed_wordings = {question.wording for question in removed} - numbers.keys()
    removed_items = {one.item.id for one in removed} - {one.item.id for one in current}
    if not current:
        return entry
    templates = templates_in(entry)
    kept = [wording for wording in range(len(templates)) if wording not in removed_wordings]
    kept.sort(key=lambda wording: (wording not in numbers, numbers.get(wording, wording)))
    entry = entry | templates[kept[0]] | {"wordings": [templates[n] for n in kept[1:]]}
    if "items" in entry:
        entry["items"] = [item for item in entry["items"] if item.get("id") not in removed_items]
    return entry


def _names(cells: Iterable[CellKey], kind: str) -> set[str]:
    return {getattr(cell, kind) for cell in cells}


def _model_entry(model: Model, study: Study) -> Entry:
    """The study's sampling becomes the model's own, since a store may hold several studies."""
    entry: Entry = without_secrets(model.model_dump(mode="json", exclude_unset=True))
    entry["sampling"] = study.sampling.model_dump(exclude_none=True) | entry.get("sampling", {})
    return entry


def _scenario_entry(scenario: Scenario) -> Entry:
    entry = scenario.model_dump(mode="json", exclude_unset=True, exclude={"items"})
    entry["wordings"] = scenario.templates[1:]
    if scenario.items is not None:
        entry["items"] = [
            {**item.values, "id": item.id} | ({"options": item.options} if item.options else {})
            for item in scenario.table
        ]
    return entry


def _joined_scenario(first: Entry, second: Entry) -> Entry:
    """Add the items and wordings that only the second has, if its items have the same columns."""

    def values(item: Entry) -> str:
        return repr(sorted(cell for cell in item.items() if cell[0] != "id"))

    items, more_items = first.get("items", []), second.get("items", [])
    if _columns(items) != _columns(more_items):
        return first
    templates = templates_in(first)
    templates += [template for template in templates_in(second) if template not in templates]
    joined = first | {"wordings": templates[1:]}
    ids, asked = {item.get("id") for item in items}, set(map(values, items))
    if new := [one for one in more_items if one.get("id") not in ids and values(one) not in asked]:
        joined["items"] = items + new
    return joined


def _columns(items: list[Entry]) -> set[str]:
    return set(items[0]) - {"options"} if items else set()
