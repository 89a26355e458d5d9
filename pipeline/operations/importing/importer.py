"""Imports a file by writing its rows to a temporary store, and merging that into the user's store.

A scenario's reading rules say what a valid answer is, and which items and options it has. They come
from the store if it has sampled the scenario, and otherwise from the study that the user gives.
An item is one case of a scenario, and a cell is one model, scenario and variant. A contrast is a
comparison between cells that a study asks for. A listing records what one study file asks for.
"""

import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pipeline.errors import InputError, store_faults_as
from pipeline.operations.importing.replies import ImportOptions, ReplyFile
from pipeline.operations.importing.temporary_store import TemporaryStoreBuilder
from pipeline.operations.merge.contents import MergedContents
from pipeline.operations.merge.merger import Added, Merger
from pipeline.study.file.for_import import ImportRules, StudyForImport, load_study_for_import
from pipeline.study.listings import with_additions
from pipeline.study.min_effect_records import add_unclaimed_min_effect, updated_min_effect
from storage.catalog import Catalog, Listing
from storage.contents import Contents
from storage.reader import Store
from storage.writer import Writer

# Each item's own options, or None if it has none. A scenario without items has the one item None.
_OptionsByItem = dict[str | None, list[str] | None]


@dataclass
class _ChosenRules:
    """The reading rules of an import, and the notes on them. Both are by scenario."""

    rules: dict[str, ImportRules]
    # A note for each scenario that the study and the store read differently.
    notes: dict[str, str] = field(default_factory=dict)


@store_faults_as(InputError)
def import_replies(options: ImportOptions) -> Added:
    """Add the file's replies to the store. A bad row raises InputError, and nothing is changed."""
    destination = Store(options.out)
    path = Path(options.file).expanduser()
    study = None if options.study is None else load_study_for_import(options.study)
    existing = Contents.of(destination) if destination.exists() else None
    chosen = _choose_rules(existing, study)
    builder = TemporaryStoreBuilder(
        path,
        chosen.rules,
        stated_variants=_stated_variants(existing, study),
        allows_unknown_scenarios=study is None,
    )

    with tempfile.TemporaryDirectory(prefix="mindread-import-") as folder:
        source = Store(folder)
        with Writer(source) as source_writer:
            try:
                builder.write_replies(ReplyFile(path, options), source_writer)
            except ValueError as error:
                raise InputError(f"{str(error).rstrip('.')}. Nothing was imported.") from None
            catalog = builder.catalog()
            if study is not None:
                cells = [record.key for record in catalog.cells]
                if existing is not None:
                    cells += existing.prompts.keys()
                catalog.contrasts = study.contrasts_among(cells)
            source_writer.save_prompts(builder.prompts())
            source_writer.save_catalog(catalog)

        with Writer(destination) as writer:
            # This works the merge out in memory. Nothing is written until `stage`.
            merger = Merger({path.name: source}, destination)
            if study is not None:
                _apply_study(merger.merged, catalog, study.file_name)
                _record_min_effect(merger.merged.contents.catalog.listings, study)
            with writer.transaction() as transaction:
                added = merger.stage(writer, transaction)

    added.notes += [chosen.notes[name] for name in catalog.scenarios if name in chosen.notes]
    added.notes += builder.notes
    return added


def _apply_study(merged: MergedContents, imported: Catalog, study_file_name: str) -> None:
    """Apply the user's study to the merged store, as a sweep of it would.

    The study's aliases (other spellings of a label) and filler (words to ignore in an answer)
    replace the store's, and its contrasts are recorded. `imported` is the temporary store's catalog.
    """
    catalog = merged.contents.catalog
    catalog.scenarios |= imported.scenarios
    merged.notes.clear()  # The merge's notes would say that the store's own were kept.
    if imported.contrasts:
        listing = catalog.listings.get(study_file_name, Listing())
        catalog.listings[study_file_name] = with_additions(listing, contrasts=imported.contrasts)


def _record_min_effect(listings: dict[str, Listing], study: StudyForImport) -> None:
    """Record the study's `min_effect` in the store's listings, in place."""
    if not study.has_file:
        add_unclaimed_min_effect(listings, study.min_effect)
        return
    listing = listings.get(study.file_name, Listing())
    # An import may be given only part of a study, so a missing key does not undo a sweep's values.
    was_swept = listing.swept_at > 0
    if was_swept and not study.min_effect:
        return
    records = updated_min_effect(listing, study.min_effect)
    if records:
        listings[study.file_name] = replace(listing, min_effect=records)


def _stated_variants(store: Contents | None, study: StudyForImport | None) -> set[str]:
    """Return the variants in which the Mentalizer states a percentage for each option."""
    variants: set[str] = set()
    if store is not None:
        variants.update(record.key.variant for record in store.catalog.cells if record.is_stated)
    if study is not None:
        variants.update(study.stated_variants)
    return variants


def _choose_rules(store: Contents | None, study: StudyForImport | None) -> _ChosenRules:
    """Return how to read each scenario that the store or the study has.

    A scenario that the store has sampled is read by the store's rules. A scenario that the store
    has only from imports is read by the study's rules, or by the store's if the study lacks it.
    """
    chosen = _ChosenRules(rules={} if study is None else dict(study.rules))
    if store is None:
        return chosen
    # A cell with no `imports` was drawn by a sweep.
    sampled = {record.key.scenario for record in store.catalog.cells if not record.imports}
    roles = {record.key.scenario: record.roles for record in store.catalog.cells}
    for name, stored_items in _items_by_scenario(store).items():
        stored_scenario = store.catalog.scenarios[name]
        study_rules = chosen.rules.get(name)
        study_scenario = stored_scenario if study_rules is None else study_rules.scenario
        study_items = None if study_rules is None else study_rules.items

        if name in sampled:
            items = (study_items or {}) | stored_items
            chosen.rules[name] = ImportRules(stored_scenario, items, roles[name])
        elif study_items is None:
            # Another file may well bring new items, so any item is allowed (None). Items with
            # options of their own are the exception, since a new item's would not be known.
            items_have_options = any(stored_items.values())
            chosen.rules[name] = ImportRules(
                study_scenario, stored_items if items_have_options else None, roles[name]
            )

        if study_scenario != stored_scenario:
            keys_used = "the study's keys"
            if name in sampled:
                keys_used = "the store's keys, which only a sweep changes"
            chosen.notes[name] = (
                f"The study and the store read {name} differently. All its cells use {keys_used}."
            )
    return chosen


def _items_by_scenario(store: Contents) -> dict[str, _OptionsByItem]:
    """Return each stored scenario's items.

    Items that the study no longer lists (retired ones) are left out, unless all of them are.
    """
    has_current_prompts = {
        cell.scenario
        for cell, prompts in store.prompts.items()
        if any(not prompt.retired for prompt in prompts)
    }
    items: dict[str, _OptionsByItem] = defaultdict(dict)
    for cell, prompts in store.prompts.items():
        for prompt in prompts:
            if not prompt.retired or cell.scenario not in has_current_prompts:
                items[cell.scenario][prompt.item] = prompt.options
    return items
