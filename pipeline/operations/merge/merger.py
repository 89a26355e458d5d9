"""Merges source stores into a destination store, in one transaction.

An import and a restore are merges too, from a store that holds only their cells. A cell is one
model, scenario and variant. A store's `Contents` are all that it holds except the samples. A
listing records what one study file asks for. A correction is a label that the user has given to a
reply. To stage a file is to write it into a transaction, where it waits until that commits.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from pipeline.errors import InputError, store_faults_as
from pipeline.operations import Location
from pipeline.operations.merge.contents import MergedContents
from pipeline.operations.merge.dropped_replies import describe_returning_replies
from pipeline.reading.corrections import text_key
from pipeline.study.reconcile.study_record import moved_study
from storage import layout, schema
from storage.catalog import Catalog
from storage.contents import Contents, Renumbering
from storage.corrections import Correction, read_corrections, write_corrections
from storage.judgements import judgements_not_in
from storage.layout import CellKey
from storage.lock import read_lock
from storage.merging import MergeSource, merge_cell
from storage.reader import Store
from storage.runs import RunRecord, open_batches
from storage.trajectories import points_not_in
from storage.transaction import Transaction
from storage.writer import Writer


@dataclass(frozen=True, kw_only=True)
class MergeOptions:
    """The options of `merge_stores`."""

    stores: Sequence[Location]  # These are only read.
    out: Location  # A new store, or an existing one, whose samples keep their indices.


@dataclass
class Added:
    """What a merge, an import or a restore added to a store.

    Attributes:
        cells: Each model, scenario and variant for which there were incoming replies.
        added: How many of those replies were new to the store.
        already_there: How many of them the store had already.
        notes: Sentences on anything else that the user should know.
    """

    cells: list[CellKey] = field(default_factory=list)
    added: int = 0
    already_there: int = 0
    notes: list[str] = field(default_factory=list)


@store_faults_as(InputError)
def merge_stores(options: MergeOptions) -> Added:
    """Merge the stores into `out`. Raise InputError, and change nothing, if they do not fit."""
    stores = [Store(location) for location in options.stores]
    destination = Store(options.out)
    sources = _distinct_sources(stores, destination)
    with ExitStack() as locks:
        for source in sources.values():
            locks.enter_context(read_lock(source.files))
        if not destination.exists():
            # Check the merge before the lock makes the folder, so that a refusal leaves none.
            Merger(sources, destination)
        writer = locks.enter_context(Writer(destination))
        merger = Merger(sources, destination)

        all_stores = sources
        if destination.exists():
            all_stores = {destination.files.location: destination, **sources}
        returning_notes = describe_returning_replies(all_stores)

        with writer.transaction() as transaction:
            added = merger.stage(writer, transaction)
    added.notes += returning_notes
    return added


def _distinct_sources(stores: Sequence[Store], destination: Store) -> dict[str, Store]:
    """Return the stores by location, leaving out repeats and the destination itself."""
    sources: dict[str, Store] = {}
    for store in stores:
        store.require()
        if destination.files.lies_in(store.files, layout.OWN_FOLDERS):
            raise InputError(f"--out lies within {store.files.location}. Give a folder of its own.")
        if not any(store.files.is_same(seen.files) for seen in (destination, *sources.values())):
            sources[store.files.location] = store
    if not sources:
        raise InputError("Name at least one store to merge, besides --out.")
    return sources


class Merger:
    """One merge in two steps: the constructor works it out in memory, and `stage` writes it.

    The constructor raises InputError if the stores do not fit together. `sources` are keyed by
    their names in messages. A restore leaves the destination's budget and corrections as they are.
    """

    def __init__(
        self, sources: Mapping[str, Store], destination: Store, *, is_restore: bool = False
    ) -> None:
        self._sources = sources
        self._destination = destination
        incoming = {name: Contents.of(store) for name, store in sources.items()}
        # Each source's count of changes tells later whether it was changed while it was being read.
        self._change_counts = {name: source.catalog.changes for name, source in incoming.items()}

        if destination.exists():
            self.merged = MergedContents(Contents.of(destination), destination.files.location)
        else:
            first_name = next(iter(sources))
            self.merged = MergedContents(_empty_like(incoming[first_name]), first_name)
        merged = self.merged.contents

        # For each source, the number that each of its prompts has in the merged store.
        self._prompt_numbers: dict[str, Renumbering] = {}
        for name, source in incoming.items():
            refuse_open_batches(name, source.runs)
            refuse_open_batches(destination.files.location, merged.runs, cells=set(source.prompts))
            if is_restore:
                _forget_known_listings(source.catalog, merged.catalog)
            elif source.study:
                # The source's copy of its study has a relative path, which must work from here.
                source.study = moved_study(source.study, sources[name].files, destination.files)
            self._prompt_numbers[name] = self.merged.add(source, name)

        self._new_corrections: list[Correction] = []
        if not is_restore:
            self._new_corrections = _new_corrections(destination, sources)
            if merged.catalog.budget_usd is None:
                merged.catalog.budget_usd = _largest_budget(incoming)

    def stage(self, writer: Writer, transaction: Transaction) -> Added:
        """Write the merged samples, judgements, corrections and contents into the transaction.

        Return the counts of what is added. Raise if a source has changed since it was first read.
        """
        staging = writer.within(transaction.staging)
        added = Added(notes=self.merged.notes)
        self._stage_samples(staging, added)
        source_files = [store.files for store in self._sources.values()]
        staging.save_judgements(judgements_not_in(self._destination.files, source_files))
        staging.save_trajectory_points(points_not_in(self._destination.files, source_files))
        for name, store in self._sources.items():
            store.refuse_if_changed(self._change_counts[name])
        if self._new_corrections:
            self._stage_corrections(staging, writer.run_id, added)
        self.merged.contents.replace_in_store(writer, transaction)
        return added

    def _stage_samples(self, staging: Writer, added: Added) -> None:
        """Stage the samples that the destination lacks, cell by cell, and count them in `added`."""
        columns = schema.SAMPLE.names
        existing = self._destination.samples(columns) if self._destination.exists() else None
        incoming = {name: store.samples(columns) for name, store in self._sources.items()}
        for cell, prompts in self.merged.contents.prompts.items():
            sources = [
                MergeSource(incoming[name], numbers[cell])
                for name, numbers in self._prompt_numbers.items()
                if cell in numbers
            ]
            if not sources:
                continue
            joined = merge_cell(staging, cell, prompts, sources, existing)
            if joined.added or joined.shared or joined.set_aside:
                added.cells.append(cell)
            added.added += joined.added
            added.already_there += joined.shared
            # A Mentalizer's sample may quote one reply of the Actor. It is set aside if that reply
            # is missing, or if a stored sample quotes it already.
            if joined.set_aside:
                added.notes.append(
                    f"{cell}: {joined.set_aside:,} replies went to {layout.ASIDE}/, as their Actor "
                    "has another Mentalizer here."
                )

    def _stage_corrections(self, staging: Writer, run_id: str, added: Added) -> None:
        """Stage the destination's file of label corrections with the sources' rows appended."""
        files = self._destination.files
        if files.exists(layout.CORRECTIONS):
            # Rewriting the file loses any columns that the user added, so a copy is kept.
            backup = f"corrections-before-{run_id}.csv"
            staging.store.files.write(backup, files.read(layout.CORRECTIONS))
            added.notes.append(
                f"{layout.CORRECTIONS} has new rows. The old one is kept as {backup}."
            )
        write_corrections(staging.store.files, [*read_corrections(files), *self._new_corrections])


def refuse_open_batches(
    store_name: str, runs: list[RunRecord], *, cells: set[CellKey] | None = None
) -> None:
    """Raise InputError if a running batch has samples of these cells, or by default of any cell.

    A batch refers to its samples by prompt number and index, which a merge or a drop may change.
    """
    for _, batch in open_batches(runs):
        # An order is a batch's samples of one prompt. Its key begins with the cell's three names.
        if cells is None or any(order.prompt_key[:3] in cells for order in batch.orders):
            raise InputError(
                f"{store_name} has a running batch of {batch.model}. First collect it with "
                "`mindread sweep`, or stop it with `mindread cancel`."
            )


def _empty_like(source: Contents) -> Contents:
    """Return the contents of an empty store that has the source's name and date of creation."""
    return Contents(
        catalog=Catalog(name=source.catalog.name, created=source.catalog.created),
        prompts={},
        runs=[],
        exact=source.exact.clear(),
        completions=source.completions.clear(),
        study=None,
    )


def _forget_known_listings(drop: Catalog, store: Catalog) -> None:
    """Remove the drop's record of what a study file lists, if the store has a record of that file.

    The store has gone on following its study files since the drop, so its record is the newer one.
    """
    drop.listings = {
        file: listing for file, listing in drop.listings.items() if file not in store.listings
    }


def _largest_budget(sources: Mapping[str, Contents]) -> float | None:
    budgets = [source.catalog.budget_usd for source in sources.values()]
    return max((budget for budget in budgets if budget is not None), default=None)


def _new_corrections(destination: Store, sources: Mapping[str, Store]) -> list[Correction]:
    """Return the sources' label corrections that the destination lacks.

    Raise InputError if two corrections give one reply different labels.
    """
    first_seen: dict[tuple[str, str, str], tuple[Store, Correction]] = {}
    for store in (destination, *sources.values()):
        for row in read_corrections(store.files):
            reply = (row.scenario, row.judge.lower(), text_key(row.text))
            if reply not in first_seen:
                first_seen[reply] = (store, row)
            first_store, first_row = first_seen[reply]
            if first_row.label.casefold() != row.label.casefold():
                raise InputError(
                    f"{store.files.full_path(layout.CORRECTIONS)}, row {row.number}, and "
                    f"{first_store.files.full_path(layout.CORRECTIONS)}, row {first_row.number}, give "
                    "one reply two labels. Change either."
                )
    return [row for store, row in first_seen.values() if store is not destination]
