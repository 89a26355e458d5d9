"""Fitting a plan into a store's catalog, without ever mixing unlike samples under one name."""

from datetime import UTC, datetime
from os.path import commonprefix
from typing import Any

import msgspec

from pipeline.errors import InputError
from pipeline.study.fields import folded
from pipeline.study.plan import Cell, Plan
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Catalog, CellRecord, Definition, ScenarioRecord

_MAX_LISTED_CHANGES = 5


def catalog_for(plan: Plan, store: Store) -> Catalog:
    """The store's catalog with the plan's cells in it. Nothing is written."""
    if store.exists():
        catalog = store.catalog()
        sampled = store.samples([]).cells()
    else:
        catalog = Catalog(name=plan.study.name, created=datetime.now(UTC).isoformat())
        sampled = set()
    _refuse_changes(plan, [r for r in catalog.cells if r.key in sampled], store.files.location)

    # A cell with no sample is not binding, so a mistyped model can simply be corrected.
    records = {r.key: r for r in catalog.cells if r.key in sampled or _still_planned(plan, r.key)}
    for cell in plan.cells:
        if cell.key not in sampled or cell.key not in records:
            records[cell.key] = CellRecord(cell.key, cell.definition, plan.study.samples)
        record = records[cell.key]
        record.samples, record.stopped = plan.study.samples, None
        record.thinking_off = not cell.variant.thinking
        record.exact_fingerprint = cell.exact_fingerprint
        catalog.metadata[cell.model.name] = cell.model.metadata
        reading = cell.scenario.model_dump(include=set(ScenarioRecord.__struct_fields__))
        catalog.scenarios[cell.scenario.name] = ScenarioRecord(**reading)
    catalog.cells = list(records.values())
    skipped = dict([*catalog.skipped, *plan.skipped])
    catalog.skipped = [(key, reason) for key, reason in skipped.items() if key not in records]
    catalog.contrasts = list(dict.fromkeys([*catalog.contrasts, *plan.study.contrasts]))
    return catalog


def _still_planned(plan: Plan, key: CellKey) -> bool:
    study = plan.study
    lists: tuple[list[Any], ...] = (study.models, study.scenarios, study.variants)
    return all(
        any(entry.name == name for entry in entries)
        for name, entries in zip(key, lists, strict=True)
    )


def _refuse_changes(plan: Plan, stored: list[CellRecord], location: str) -> None:
    by_key = {record.key: record for record in stored}
    by_name = {(kind, folded(name)): r for r in stored for kind, name in r.key._asdict().items()}
    changes = [change for cell in plan.cells for change in _changes(cell, by_key, by_name)]
    if changes := list(dict.fromkeys(changes)):
        listed = "".join(f"\n  {change}" for change in changes[:_MAX_LISTED_CHANGES])
        more = len(changes) - _MAX_LISTED_CHANGES
        raise InputError(
            f"The study differs from the samples in {location}:{listed}"
            + (f"\n  and {more} more" if more > 0 else "")
            + "\nUndo the change, give the changed model, scenario or variant a new `name`, or "
            "use another --out."
        )


def _changes(
    cell: Cell, by_key: dict[CellKey, CellRecord], by_name: dict[tuple[str, str], CellRecord]
) -> list[str]:
    wanted = _settings(cell.definition)
    if cell.key in by_key:
        return _differences(str(cell.key), _settings(by_key[cell.key].definition), wanted)
    # The tables compare cells by name, so a name must mean the same in a new cell.
    meaning = {
        "model": ("model",),
        "scenario": ("actor prompt", "mentalizer prompt"),
        "variant": ("system prompt",),
    }
    changes = []
    for kind, name in cell.key._asdict().items():
        if (record := by_name.get((kind, folded(name)))) is None:
            continue
        if (stored_name := getattr(record.key, kind)) != name:
            changes.append(f"{kind} `{name}` differs only by case from `{stored_name}`")
        stored = _settings(record.definition)
        before, after = ({k: side.get(k) for k in meaning[kind]} for side in (stored, wanted))
        changes += _differences(f"{kind} {name}", before, after)
    return changes


def _settings(definition: Definition) -> dict[str, Any]:
    settings = msgspec.structs.asdict(definition)
    settings["system prompt"] = settings.pop("system")
    for role, prompts in settings.pop("prompts").items():
        settings[f"{role} prompt"] = prompts[0]
        settings[f"rotated {role} prompts"] = prompts[1:]
    sampling, weights = settings.pop("sampling"), settings.pop("weights")
    return settings | {f"sampling.{key}": value for key, value in sampling.items()} | dict(weights)


def _differences(subject: str, stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    differences = []
    for setting in stored | wanted:
        before, after = stored.get(setting), wanted.get(setting)
        if before != after:
            was, now = ("unset" if value is None else repr(value) for value in (before, after))
            start = max(0, len(commonprefix([was, now])) - 30)  # noqa: RUF071 (not paths)
            differences.append(
                f"{subject}: {setting} was {was[start : start + 80]}, "
                f"and is now {now[start : start + 80]}"
            )
    return differences
