"""The study that a store holds: recording it, joining two, and reading it back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.study.contrasts import as_entry
from pipeline.study.model import LocalModel, Model
from pipeline.study.scenario import MAX_WORDINGS, Scenario
from pipeline.study.spec import Study
from storage.layout import STUDY, CellKey
from storage.reader import Store
from storage.schema import Entries, Prompts, Question, StudyRecord

_DROPPED = "dropped_wordings"  # in a scenario's entry
_HUB_KEYS = ("token", "hf_token", "use_auth_token")


@dataclass(frozen=True)
class Stored:
    """A study that came from a store. It is run on what that store has, and no more unless asked."""

    location: str
    folder: str
    content: dict[str, Any]  # as a study file's
    questions: dict[CellKey, set[Question]]  # of each cell that was sampled there
    samples: dict[CellKey, int]  # likewise
    dropped_wordings: dict[str, list[int]]  # by scenario; its entry still has them


def read_stored(store: Store, wordings: int | None) -> Stored:
    """With `wordings`, each item is asked in so many."""
    catalog, prompts, location = store.catalog(), store.prompts(), store.files.location
    if (record := store.study()) is None or not all(map(record.entries.get, CellKey._fields)):
        raise InputError(
            f"{location} holds no study, as its cells were imported, dropped or drawn by an "
            "earlier release. Give the study's file, with this store as --out."
        )
    questions = {
        cell.key: {prompt.question for prompt in prompts.get(cell.key, []) if not prompt.retired}
        for cell in catalog.cells
        if not cell.imports
    }
    samples = {c.key: (record.precision and c.most_samples) or c.samples for c in catalog.cells}
    dropped = {name: entry.pop(_DROPPED, []) for name, entry in record.entries["scenario"].items()}
    used: dict[str, int] = {}
    for cell, own in questions.items():
        used[cell.scenario] = max([used.get(cell.scenario, 0), *(one.wording for one in own)])
        if wordings is not None:
            wanted = set(range(min(wordings, 1 + MAX_WORDINGS))) - set(
                dropped.get(cell.scenario, [])
            )
            questions[cell] = {
                Question(item, n) for item in {one.item for one in own} for n in wanted
            }
    content: dict[str, Any] = {"name": catalog.name, "samples": record.samples}
    content |= {
        "precision": record.precision,
        "budget_usd": record.budget_usd,
        "lines": record.lines,
    }
    content |= {f"{kind}s": list(record.entries[kind].values()) for kind in CellKey._fields}
    models = record.entries["model"]  # a variant's target may have been dropped
    content["variants"] = [
        one for one in content["variants"] if one.get("target") in (None, *models)
    ]
    names = {kind: {entry.get("name") for entry in content[f"{kind}s"]} for kind in CellKey._fields}
    for entry in content["scenarios"]:
        if not isinstance(entry.get("items", []), list):  # a path would read the user's own files
            raise InputError(
                f"{store.files.show(STUDY)} was not written by mindread. Do not use it."
            )
        if wordings is None and isinstance(entry.get("wordings"), list):
            entry["wordings"] = entry["wordings"][: used.get(str(entry.get("name")), 0)]
    content["contrasts"] = list(filter(None, (as_entry(one, names) for one in catalog.contrasts)))
    return Stored(
        location,
        record.folder,
        content,
        questions,
        {cell: int(n) for cell, n in samples.items()},
        dropped,
    )


def study_record(study: Study, folder: str, spare_wordings: dict[str, list[Any]]) -> StudyRecord:
    """`spare_wordings` are those of bundled scenarios that the study did not ask for."""
    entries: dict[str, Entries] = {
        "model": {model.name: _model_entry(model, study) for model in study.models},
        "scenario": {s.name: _scenario_entry(s, spare_wordings) for s in study.scenarios},
        "variant": {v.name: v.model_dump(mode="json", exclude_unset=True) for v in study.variants},
    }
    return StudyRecord(
        study.samples, study.precision, study.budget_usd, folder, entries, study.lines
    )


def updated_study(
    held: StudyRecord | None,
    new: StudyRecord,
    swept: Collection[CellKey],
    cells: Collection[CellKey],
) -> StudyRecord:
    """An entry that was not swept has not been checked against the store's `cells`."""
    entries = {}
    for kind in CellKey._fields:
        in_use, checked = _names(cells, kind), _names(swept, kind)
        old = {n: e for n, e in (held.entries.get(kind, {}) if held else {}).items() if n in in_use}
        fitting = {n: e for n, e in new.entries[kind].items() if n in checked or n not in in_use}
        entries[kind] = old | fitting
    for name, entry in held.entries.get("scenario", {}).items() if held else ():
        if name in entries["scenario"]:  # cells that were not swept may still ask the rest
            entries["scenario"][name] = _joined_scenario(entries["scenario"][name], entry)
    # A sweep of other models does not lift the cap that the paid ones were given.
    unswept = entries["model"].keys() - _names(swept, "model")
    keeps_cap = (
        held
        and new.budget_usd is None
        and any(entries["model"][name].get("price") for name in unswept)
    )
    return replace(
        new, entries=entries, budget_usd=held.budget_usd if held and keeps_cap else new.budget_usd
    )


def joined_study(
    ours: StudyRecord | None,
    our_cells: Collection[CellKey],
    theirs: StudyRecord | None,
    their_cells: Collection[CellKey],
) -> StudyRecord | None:
    if ours is None or theirs is None:
        return ours or theirs
    entries = {}
    for kind in CellKey._fields:
        own, other = ours.entries.get(kind, {}), theirs.entries.get(kind, {})
        in_ours, in_theirs = _names(our_cells, kind), _names(their_cells, kind)
        entries[kind] = dict(own)
        for name, entry in other.items():
            if name not in own or name in in_theirs - in_ours:
                entries[kind][name] = entry
            elif kind == "scenario" and name in in_theirs:
                entries[kind][name] = _joined_scenario(own[name], entry)
    budgets = [one.budget_usd for one in (ours, theirs) if one.budget_usd is not None]
    samples = max(ours.samples, theirs.samples)
    return replace(ours, samples=samples, budget_usd=max(budgets, default=None), entries=entries)


def without_dropped(study: StudyRecord | None, gone: Prompts, kept: Prompts) -> StudyRecord | None:
    """Less the names and the items that no cell has any more. Wordings keep their numbers."""
    if study is None:
        return None
    entries = {}
    for kind in CellKey._fields:
        freed = _names(gone, kind) - _names(kept, kind)
        entries[kind] = {
            n: dict(e) for n, e in study.entries.get(kind, {}).items() if n not in freed
        }
    for name, entry in entries["scenario"].items():
        went, stays = (
            {p.question for c, own in side.items() if c.scenario == name for p in own}
            for side in (gone, kept)
        )
        if items := {one.item for one in went} - {one.item for one in stays}:
            entry["items"] = [
                item for item in entry.get("items", []) if item.get("id") not in items
            ]
        if wordings := {one.wording for one in went} - {one.wording for one in stays}:
            entry[_DROPPED] = sorted({*wordings, *entry.get(_DROPPED, [])})
    return replace(study, entries=entries)


def _names(cells: Iterable[CellKey], kind: str) -> set[str]:
    return {getattr(cell, kind) for cell in cells}


def _model_entry(model: Model, study: Study) -> dict[str, Any]:
    """With the study's sampling as its own, since a store may hold several studies."""
    entry = model.model_dump(mode="json", exclude_unset=True)
    entry["sampling"] = study.sampling.model_dump(exclude_none=True) | entry.get("sampling", {})
    if isinstance(model, LocalModel):
        entry["engine"] = {
            key: value for key, value in model.engine.items() if key not in _HUB_KEYS
        }
    return entry


def _scenario_entry(scenario: Scenario, spare_wordings: dict[str, list[Any]]) -> dict[str, Any]:
    entry = scenario.model_dump(mode="json", exclude_unset=True, exclude={"items"})
    entry["wordings"] = scenario.templates[1:] or spare_wordings.get(scenario.name, [])
    if scenario.items is not None:
        entry["items"] = [
            {**item.values, "id": item.id} | ({"options": item.options} if item.options else {})
            for item in scenario.table
        ]
    return entry


def _joined_scenario(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """With the items and the later wordings that only the other has, if they fit."""

    def asks(item: dict[str, Any]) -> str:
        return repr(sorted(cell for cell in item.items() if cell[0] != "id"))

    items, theirs = own.get("items", []), other.get("items", [])
    if _columns(items) != _columns(theirs):
        return own
    templates, others = _templates(own), _templates(other)
    lacking = set(own.get(_DROPPED, []))
    for number in lacking - set(other.get(_DROPPED, [])):
        if number < min(len(templates), len(others)):
            templates[number], lacking = others[number], lacking - {number}
    if templates[0] != others[0] and 0 not in other.get(_DROPPED, []):
        return own
    lacking |= {number for number in other.get(_DROPPED, []) if number >= len(templates)}
    templates += (one for one in others[len(templates) :] if one not in templates)
    joined = own | templates[0] | {"wordings": templates[1:], _DROPPED: sorted(lacking)}
    ids, asked = {item.get("id") for item in items}, set(map(asks, items))
    if new := [item for item in theirs if item.get("id") not in ids and asks(item) not in asked]:
        joined["items"] = items + new
    return joined


def _templates(entry: dict[str, Any]) -> list[dict[str, str]]:
    first: dict[str, str] = {role: entry[role] for role in ("actor", "mentalizer") if role in entry}
    return [first, *entry.get("wordings", [])]


def _columns(items: list[dict[str, Any]]) -> set[str]:
    return set(items[0]) - {"options"} if items else set()
