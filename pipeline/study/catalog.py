"""Fitting a plan into a store's catalog. Nothing is written."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from pipeline.study.changes import refuse_changes
from pipeline.study.location import claim
from pipeline.study.plan import Cell, Plan
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import Asked, held_in_batches
from storage.samples import Samples
from storage.schema import Catalog, CellRecord, Contrast, Prompt, Prompts


def catalog_for(plan: Plan, store: Store) -> tuple[Catalog, Prompts]:
    """The store's catalog and prompts, with the plan's cells in them."""
    catalog = Catalog(name=plan.study.name, created=datetime.now(UTC).isoformat())
    prompts: Prompts = {}
    sampled: Prompts = {}
    if store.exists():
        planned = {cell.key: cell.asked for cell in plan.cells}
        catalog, prompts = store.catalog(), with_new_ids(store.prompts(), planned)
        sampled = _sampled(prompts, store.samples(), held_in_batches(store.runs()))
    # What has no sample is not binding, so a mistyped model or item can simply be corrected.
    binding = {record.key: record for record in catalog.cells if record.key in sampled}
    claim(catalog, plan, binding.keys(), store.files.location)
    refuse_changes(plan, binding, sampled, store.files.location)

    in_study = plan.study.cell_keys()
    records = {r.key: r for r in catalog.cells if r.key in sampled or r.key in in_study}
    for key in _with_outdated_scores(plan, records, prompts):
        prompts[key] = [replace(prompt, exact_fingerprint=None) for prompt in prompts[key]]
    for cell in plan.cells:
        record = records[cell.key] = cell.record()
        if stored := binding.get(cell.key):
            record.sent, record.notes = stored.sent, stored.notes
        prompts[cell.key] = _fitted(cell, prompts.get(cell.key, []) if stored else [])
        catalog.metadata[cell.model.name] = cell.model.metadata
    for scenario in {cell.key.scenario: cell.scenario for cell in plan.cells}.values():
        catalog.scenarios[scenario.name] = scenario.record
    catalog.cells = list(records.values())
    catalog.prices |= plan.study.prices()
    skipped = dict([*catalog.skipped, *plan.skipped])
    catalog.skipped = [(key, reason) for key, reason in skipped.items() if key not in records]
    catalog.contrasts = distinct_contrasts([*catalog.contrasts, *plan.study.comparisons()])
    return catalog, {key: prompts[key] for key in records}


def distinct_contrasts(contrasts: list[Contrast]) -> list[Contrast]:
    """The last that is given for each pair."""
    return list({contrast.pair: contrast for contrast in contrasts}.values())


def with_new_ids(stored: Prompts, wanted: Prompts) -> Prompts:
    """An item that has only been given another id keeps its samples, in all its scenario's cells."""
    planned: dict[str, dict[str, tuple[str, ...]]] = {}
    for key, prompts in wanted.items():
        if not planned.get(key.scenario):
            planned[key.scenario] = _first_texts(prompts)
    known: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for key, prompts in stored.items():
        known[key.scenario] |= _first_texts(prompts)
    renamed = {}
    for scenario, items in planned.items():
        gone = {texts: item for item, texts in known[scenario].items() if item not in items}
        for item, texts in items.items():
            if item not in known[scenario] and texts in gone:
                renamed[scenario, gone.pop(texts)] = item
    for key, prompts in stored.items() if renamed else ():
        for prompt in (prompt for prompt in prompts if prompt.item is not None):
            prompt.item = renamed.get((key.scenario, prompt.item or ""), prompt.item)
    return stored


def _first_texts(prompts: list[Prompt]) -> dict[str, tuple[str, ...]]:
    """By item, what its roles are asked in the first wording."""
    texts: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for prompt in prompts:
        if prompt.item is not None and prompt.wording == prompt.rotation == 0 and prompt.messages:
            texts[prompt.item] += (prompt.messages[-1]["content"],)
    return dict(texts)


def _sampled(prompts: Prompts, samples: Samples, batched: Iterable[Asked]) -> Prompts:
    """By cell, the prompts of each question that has a sample, or will have from an open batch."""
    awaited: dict[CellKey, set[int]] = defaultdict(set)
    for model, scenario, variant, _, number in batched:
        awaited[CellKey(model, scenario, variant)].add(number)
    sampled = {}
    for cell in samples.cells() | awaited.keys():
        its_prompts = prompts.get(cell, [])
        if len({prompt.question for prompt in its_prompts}) > 1:
            numbers = samples.prompt_numbers(cell) | awaited[cell]
            asked = {prompt.question for prompt in its_prompts if prompt.number in numbers}
            its_prompts = [prompt for prompt in its_prompts if prompt.question in asked]
        sampled[cell] = its_prompts
    return sampled


def _fitted(cell: Cell, stored: list[Prompt]) -> list[Prompt]:
    """The cell's prompts, each under the number that the store knows it by, then the store's rest."""
    if not stored:
        return cell.prompts
    numbers = {(prompt.question, prompt.rotation): prompt.number for prompt in stored}
    fitted = []
    for prompt in cell.prompts:
        number = numbers.setdefault((prompt.question, prompt.rotation), len(numbers))
        fitted.append(prompt if number == prompt.number else replace(prompt, number=number))
    planned = {prompt.number for prompt in fitted}
    retired = [replace(old, retired=True) for old in stored if old.number not in planned]
    return fitted + [
        old if cell.method else replace(old, exact_fingerprint=None) for old in retired
    ]


def _with_outdated_scores(
    plan: Plan, records: dict[CellKey, CellRecord], prompts: Prompts
) -> list[CellKey]:
    """Exact scores cost no sample, so their context may change. Old ones then must not be shown."""
    current = {
        (kind, getattr(cell.key, kind)): value
        for cell in plan.cells
        for kind, value in cell.exact_context.items()
    }
    # Format 1 did not record the context, so there a change shows only in the cells planned.
    changed = {
        (kind, getattr(cell.key, kind))
        for cell in plan.cells
        if cell.key in records and not records[cell.key].exact_context
        if prompts[cell.key][0].exact_fingerprint not in (None, cell.prompts[0].exact_fingerprint)
        for kind in cell.exact_context
    }

    def is_outdated(record: CellRecord) -> bool:
        if not record.exact_context:
            return bool(changed & set(record.key._asdict().items()))
        return any(
            current.get((kind, getattr(record.key, kind)), value) != value
            for kind, value in record.exact_context.items()
        )

    return [key for key, record in records.items() if is_outdated(record)]
