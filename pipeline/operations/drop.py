"""The drop operation takes prompts and their replies out of a store, and restore puts them back.

What is dropped moves to `dropped/<name>/`, which is a whole store of its own inside the main one.
A restore is therefore a merge. Both stage their files in a transaction, and commit them together.

A cell is one model, scenario and variant. A store's `Contents` are all that it holds except the
samples. A listing records which cells and prompts one study file asks for, and a prompt that no
listing has is retired. A prompt's key is its role and its number in the cell. A child is a prompt
that quotes the replies to another prompt, its parent.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pipeline.config.fields import suggestion
from pipeline.errors import InputError, store_faults_as
from pipeline.operations import Location
from pipeline.operations.merge.merger import Added, Merger, refuse_open_batches
from pipeline.operations.selection import Selection
from pipeline.reading.corrections import lists_the_label
from pipeline.report.status import describe_drops
from pipeline.study.listings import listed_prompts
from pipeline.study.reconcile.study_record import without_unlisted
from storage import layout, schema
from storage.catalog import Listing
from storage.contents import Contents
from storage.corrections import Correction, read_corrections, write_corrections
from storage.layout import CellKey
from storage.merging import MergeSource
from storage.prompts import Prompt, PromptKey, Prompts
from storage.reader import Store
from storage.runs import RunRecord
from storage.samples import Samples
from storage.transaction import Transaction
from storage.writer import Writer

# Some prompts of one cell, as each one's number by its key.
_PromptNumbers = Mapping[PromptKey, int]

# A restore deletes these from the drop's folder. Files that the user put there stay.
_DROP_FILES = (layout.CATALOG, layout.PROMPTS, layout.EXACT, layout.STUDY, layout.CORRECTIONS)
_DROP_SUFFIX_BY_FOLDER = {
    layout.SAMPLES: ".parquet",
    layout.LINES: ".parquet",
    layout.RUNS: ".json",
}


@dataclass(frozen=True, kw_only=True)
class DropOptions:
    """The options of `drop_cells`. Give either a selection or a study file."""

    store: Location
    # Drop the prompts that match these filters.
    selection: Selection = field(default_factory=Selection)
    study_file: Location | None = None  # Drop everything that only this file lists.


@dataclass(frozen=True, kw_only=True)
class RestoreOptions:
    """The options of `restore_cells`."""

    store: Location
    name: str | None = None  # The drop's name. It may be left out if there is only one drop.


@dataclass
class Dropped:
    """What a drop took out of a store.

    Attributes:
        name: The name of the drop, which `restore` takes.
        cells: Each model, scenario and variant that lost some or all of its prompts.
        replies: How many replies were taken out.
    """

    name: str
    cells: list[CellKey]
    replies: int


@store_faults_as(InputError)
def drop_cells(options: DropOptions) -> Dropped:
    """Drop whatever matches the selection, or else everything that only the study file lists."""
    store = Store(options.store)
    has_selection = not options.selection.is_everything
    has_study_file = options.study_file is not None
    if has_selection == has_study_file:
        raise InputError(
            "Say what to drop, with --models, --scenarios, --variants, --items or --wording, or "
            "else with --study alone."
        )
    store.require()  # This comes before a lock is made in the folder.
    with Writer(store) as writer:
        contents = Contents.of(store)
        listings_before = dict(contents.catalog.listings)
        if options.study_file is None:
            selected = options.selection.select(contents.prompts)
        else:
            selected = _unlist_study_file(contents, os.fspath(options.study_file))
        dropped, kept = _split_prompts(contents.prompts, selected)
        refuse_open_batches(store.files.location, contents.runs, cells=set(dropped))

        # `renumbered` returns only the given prompts, which here keep their numbers.
        dropped_contents = _as_separate_store(contents.renumbered(dropped), listings_before)
        kept_contents = contents.renumbered(kept)
        # The store's copy of its study loses the entries whose prompts are all dropped or retired.
        kept_contents.study = without_unlisted(
            kept_contents.study, kept_contents.prompts, dropped=dropped_contents.prompts
        )
        removes_a_whole_cell = any(cell not in kept for cell in dropped)
        if has_selection and removes_a_whole_cell:
            # The selected names may now be given other settings, so the catalog also forgets why
            # earlier sweeps skipped any cells with those names.
            prompt_filter = options.selection.resolve(contents.prompts)
            kept_contents.catalog.skipped = [
                (cell, reason)
                for cell, reason in kept_contents.catalog.skipped
                if not prompt_filter.matches_cell(cell)
            ]

        with writer.transaction() as transaction:
            staging = _DropStaging(writer, transaction)
            replies = sum(
                staging.move_samples(cell, dropped=dropped[cell], kept=kept.get(cell))
                for cell in dropped
            )
            staging.save_contents(dropped=dropped_contents, kept=kept_contents)
    return Dropped(name=writer.run_id, cells=list(dropped), replies=replies)


@store_faults_as(InputError)
def restore_cells(options: RestoreOptions) -> Added:
    """Merge a drop back into its store, and delete the drop."""
    store = Store(options.store)
    store.require()
    with Writer(store) as writer:
        name, drop = _find_drop(store, options.name)
        folder = f"{layout.DROPPED}/{name}"
        merger = Merger({f"the drop {name}": drop}, store, is_restore=True)
        with writer.transaction() as transaction:
            added = merger.stage(writer, transaction)
            for file in _DROP_FILES:
                transaction.delete(f"{folder}/{file}")
            for subfolder, suffix in _DROP_SUFFIX_BY_FOLDER.items():
                for path in store.files.list(f"{folder}/{subfolder}", suffix):
                    transaction.delete(path)
        if not store.files.list(folder):
            store.files.delete_folder(folder)
    return added


def _find_drop(store: Store, name: str | None) -> tuple[str, Store]:
    """Return the name and the store of the named drop, or of the only drop if there is no name."""
    drops = store.drops()
    location = store.files.location
    if not drops:
        raise InputError(f"Nothing has been dropped from {location}.")
    if name is None and len(drops) > 1:
        lines = [f"Name one of the drops of {location}:", *describe_drops(store)]
        raise InputError("\n".join(lines))
    name = name or next(iter(drops))
    if name not in drops:
        raise InputError(f"{location} has no drop `{name}`; {suggestion(name, list(drops))}")
    return name, drops[name]


def _unlist_study_file(contents: Contents, study_file: str) -> Prompts:
    """Remove the file's listing from `contents`, and return the prompts that only it had listed."""
    listings = contents.catalog.listings
    name = study_file if study_file in listings else Path(study_file).name
    if not name or name not in listings:
        # The listing named "" holds what no study file has claimed.
        known_names = [known for known in listings if known]
        advice = suggestion(name, known_names) if known_names else "sweep a study into it first"
        raise InputError(f"--study: the store was not swept with `{name}`; {advice}")
    del listings[name]

    still_listed = listed_prompts(contents.catalog, contents.prompts, listings.values())
    unlisted = {}
    for cell, prompts in contents.prompts.items():
        listed_keys = {prompt.key for prompt in still_listed.get(cell, [])}
        newly_unlisted = [
            prompt for prompt in prompts if not prompt.retired and prompt.key not in listed_keys
        ]
        if newly_unlisted:
            unlisted[cell] = newly_unlisted
    return unlisted


def _split_prompts(
    prompts: Prompts, selected: Prompts
) -> tuple[dict[CellKey, _PromptNumbers], dict[CellKey, _PromptNumbers]]:
    """Return the prompts to drop and those to keep, by cell. Neither lists a cell with none."""
    dropped = {cell: _with_children(selected[cell], prompts[cell]) for cell in selected}
    kept: dict[CellKey, _PromptNumbers] = {}
    for cell, cell_prompts in prompts.items():
        dropped_keys = dropped.get(cell, {})
        numbers = {
            prompt.key: prompt.number for prompt in cell_prompts if prompt.key not in dropped_keys
        }
        if numbers:
            kept[cell] = numbers
    return dropped, kept


def _with_children(selected: list[Prompt], cell_prompts: list[Prompt]) -> _PromptNumbers:
    """Return the selected prompts, and any (even retired) prompts that quote their replies."""
    selected_keys = {prompt.key for prompt in selected}
    return {
        prompt.key: prompt.number
        for prompt in cell_prompts
        if prompt.key in selected_keys or prompt.parent_key in selected_keys
    }


def _as_separate_store(dropped: Contents, listings_before: dict[str, Listing]) -> Contents:
    """Reduce the dropped contents, in place, to what the drop's own store holds, and return them.

    The spend and the budget stay with the main store, so the drop's records of runs (sweeps and
    batches) keep only their failed calls. `listings_before` are the main store's before the drop.
    """
    listings = {}
    for name, listing in listings_before.items():
        dropped_cells = [cell for cell in listing.cells if cell in dropped.prompts]
        # `_unlist_study_file` has removed this listing. The drop keeps it for a restore.
        is_being_unlisted = name not in dropped.catalog.listings
        if dropped_cells or is_being_unlisted:
            listings[name] = replace(listing, cells=dropped_cells)
    dropped.catalog = replace(
        dropped.catalog, settlement=None, skipped=[], budget_usd=None, listings=listings
    )
    dropped.runs = [
        RunRecord(
            run.id,
            run.version,
            run.started_at,
            state="dropped",
            errors=run.errors,
            failed=run.failed,
            abandoned=run.abandoned,
        )
        for run in dropped.runs
        if run.failed or run.errors or run.abandoned
    ]
    return dropped


class _DropStaging:
    """Stages the files of one drop, both in the main store and in the drop's folder."""

    def __init__(self, writer: Writer, transaction: Transaction) -> None:
        self._writer = writer
        self._transaction = transaction
        self._samples: Samples = writer.store.samples(schema.SAMPLE.names)
        self._drop_folder = f"{layout.DROPPED}/{writer.run_id}"
        self._staged_drop_folder = f"{transaction.staging}/{self._drop_folder}"

    def move_samples(
        self, cell: CellKey, *, dropped: _PromptNumbers, kept: _PromptNumbers | None
    ) -> int:
        """Stage the move of a cell's dropped samples, and return how many they are.

        `kept` is None if the cell keeps no prompt, and its files then simply move. Otherwise they
        are split by rewriting.
        """
        counts = self._samples.counts(cell)
        paths = self._writer.store.files.list(cell.folder, ".parquet")
        if kept is None:
            for path in paths:
                self._transaction.move(path, f"{self._drop_folder}/{path}")
        else:
            for path in paths:
                self._transaction.delete(path)
            for role in {role for role, _ in counts}:
                self._copy_samples(cell, role, kept, folder=self._transaction.staging)
                self._copy_samples(cell, role, dropped, folder=self._staged_drop_folder)
        return sum(counts[key] for key in dropped)

    def save_contents(self, *, dropped: Contents, kept: Contents) -> None:
        """Stage the drop's contents and corrections, and the main store's new contents."""
        drop_writer = self._writer.within(self._staged_drop_folder)
        dropped.save(drop_writer)
        corrections = _corrections_for_drop(self._writer.store, dropped=dropped, kept=kept)
        if corrections:
            write_corrections(drop_writer.store.files, corrections)
        kept.replace_in_store(self._writer, self._transaction)

    def _copy_samples(
        self, cell: CellKey, role: str, prompts: _PromptNumbers, *, folder: str
    ) -> None:
        """Write the role's samples of these prompts to new files in a staging folder."""
        rows = MergeSource(self._samples, prompts).rows(cell, role, schema.SAMPLE.names)
        # The staging folder has no files of this role yet, so their numbers start at 0.
        self._writer.within(folder).save_samples(cell, role, number=0, rows=rows)


def _corrections_for_drop(store: Store, *, dropped: Contents, kept: Contents) -> list[Correction]:
    """Return the user's label corrections that the drop needs for its replies to keep their labels.

    They are copied, and the user's own file stays whole. A correction is left out if its label is
    an option only of prompts that are kept.
    """
    dropped_scenarios = {cell.scenario for cell in dropped.prompts}
    corrections = []
    for row in read_corrections(store.files):
        if row.scenario not in dropped_scenarios:
            continue
        if (
            row.judge
            or lists_the_label(dropped.prompts, row)
            or not lists_the_label(kept.prompts, row)
        ):
            corrections.append(row)
    return corrections
