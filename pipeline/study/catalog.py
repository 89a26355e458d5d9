"""Fitting a plan into a store's catalog. Nothing is written."""

from datetime import UTC, datetime

from pipeline.study.changes import refuse_changes
from pipeline.study.location import claim
from pipeline.study.plan import Plan
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Catalog, CellRecord, Prompt, ScenarioRecord


def catalog_for(plan: Plan, store: Store) -> tuple[Catalog, dict[CellKey, list[Prompt]]]:
    """The store's catalog and prompts, with the plan's cells in them."""
    catalog = Catalog(name=plan.study.name, created=datetime.now(UTC).isoformat())
    prompts, sampled = {}, set()
    if store.exists():
        catalog, prompts, sampled = store.catalog(), store.prompts(), store.samples().cells()
    # A cell with no sample is not binding, so a mistyped model can simply be corrected.
    binding = {record.key: record for record in catalog.cells if record.key in sampled}
    claim(catalog, plan, binding.keys(), store.files.location)
    refuse_changes(plan, binding, prompts, store.files.location)

    in_study = plan.study.cell_keys()
    records = {r.key: r for r in catalog.cells if r.key in sampled or r.key in in_study}
    rescored = [
        c.key
        for c in plan.cells
        if c.key in records and records[c.key].exact_fingerprint not in (None, c.exact_fingerprint)
    ]
    for cell in plan.cells:
        record = records[cell.key] = cell.record(plan.study.samples)
        if stored := binding.get(cell.key):
            record.sent, record.notes = stored.sent, stored.notes
        prompts[cell.key] = cell.prompts
        catalog.metadata[cell.model.name] = cell.model.metadata
        scoring = cell.scenario.model_dump(include=set(ScenarioRecord.__struct_fields__))
        catalog.scenarios[cell.scenario.name] = ScenarioRecord(**scoring)
    catalog.cells = list(records.values())
    _withdraw_outdated_scores(plan, catalog.cells, rescored)
    catalog.prices |= plan.study.prices()
    skipped = dict([*catalog.skipped, *plan.skipped])
    catalog.skipped = [(key, reason) for key, reason in skipped.items() if key not in records]
    catalog.contrasts = list(dict.fromkeys([*catalog.contrasts, *plan.study.contrasts]))
    return catalog, {key: prompts[key] for key in records}


def _withdraw_outdated_scores(
    plan: Plan, records: list[CellRecord], rescored: list[CellKey]
) -> None:
    """Exact scores cost no sample, so their context may change. Old ones then must not be shown."""
    current = {
        (kind, getattr(cell.key, kind)): value
        for cell in plan.cells
        for kind, value in cell.exact_context.items()
    }
    changed = {(kind, getattr(key, kind)) for key in rescored for kind in ("model", "scenario")}
    for record in records:
        # Format 1 did not record the context, so there a change shows only in the cells planned.
        if not record.exact_context and changed & set(record.key._asdict().items()):
            record.exact_fingerprint = None
        for kind, value in record.exact_context.items():
            if current.get((kind, getattr(record.key, kind)), value) != value:
                record.exact_fingerprint = None
