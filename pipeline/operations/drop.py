"""Taking cells out of a store, and putting them back. They wait in a store of their own inside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipeline.config.fields import suggestion
from pipeline.errors import InputError
from pipeline.operations.merge import Added, Merger, refuse_open_batches
from pipeline.operations.selection import Selection
from pipeline.reading.corrections import lists_the_label
from pipeline.study.listings import listed_prompts
from pipeline.study.study_record import without_unlisted
from storage import layout, schema
from storage.change import Change
from storage.contents import Contents
from storage.corrections import Correction, read_corrections, write_corrections
from storage.joining import Source
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import RunRecord
from storage.samples import Samples
from storage.schema import Listing, Prompt, PromptKey, Prompts
from storage.writer import Writer


@dataclass
class Dropped:
    name: str  # by which it is restored
    cells: list[CellKey]
    replies: int


def drop_cells(store: Store, selection: Selection, study_file: str | None = None) -> Dropped:
    """Drop what fits the selection, or else all that only this study file lists."""
    if selection.is_everything == (study_file is None):
        raise InputError(
            "Say what to drop, with --models, --scenarios, --variants, --items or --wording, or "
            "else with --study alone."
        )
    store.require()  # before a lock is made in it
    with Writer(store) as writer:
        contents = Contents.of(store)
        listings = dict(contents.catalog.listings)
        if study_file is None:
            chosen = selection.of_store(contents.prompts)
        else:
            chosen = _take_out_study_file(contents, study_file)
        gone = {cell: _with_children(chosen[cell], contents.prompts[cell]) for cell in chosen}
        kept = {
            cell: {p.key: p.number for p in prompts if p.key not in gone.get(cell, ())}
            for cell, prompts in contents.prompts.items()
        }
        kept = {cell: numbers for cell, numbers in kept.items() if numbers}
        refuse_open_batches(store.files.location, contents.runs, set(gone))
        folder = f"{layout.DROPPED}/{writer.run_id}"
        with writer.changing() as change:
            moved = _moved_out(contents.renumbered(gone), listings)
            left = contents.renumbered(kept)
            samples = store.samples(schema.SAMPLE.names)
            replies = sum(
                _stage_samples(writer, change, folder, cell, gone[cell], kept.get(cell), samples)
                for cell in gone
            )
            moved.save(staged := writer.within(f"{change.staging}/{folder}"))
            if corrections := _corrections_of(store, moved, left):
                write_corrections(staged.store.files, corrections)
            left.study = without_unlisted(left.study, left.prompts, dropped=moved.prompts)
            freed = set(gone) - set(kept) if study_file is None else set()
            left.catalog.skipped = [
                (cell, reason)
                for cell, reason in left.catalog.skipped
                if not (freed and selection.has(cell))
            ]
            left.replace_those_of(writer, change)
    return Dropped(writer.run_id, list(gone), replies)


def restore_cells(store: Store, name: str | None) -> Added:
    """With no `name`, the store must have only one drop."""
    store.require()
    with Writer(store) as writer:
        drops, where = store.drops(), store.files.location
        if not drops:
            raise InputError(f"Nothing has been dropped from {where}.")
        if name is None and len(drops) > 1:
            raise InputError(
                f"Name one of the drops of {where}:\n" + "\n".join(describe_drops(store))
            )
        if (name := name or next(iter(drops))) not in drops:
            raise InputError(f"{where} has no drop `{name}`; {suggestion(name, list(drops))}")
        merger = Merger({f"the drop {name}": drops[name]}, store, is_restore=True)
        with writer.changing() as change:
            added = merger.stage(writer, change)
            # Files that the user put there stay.
            folder = f"{layout.DROPPED}/{name}"
            for path in (
                layout.CATALOG,
                layout.PROMPTS,
                layout.EXACT,
                layout.STUDY,
                layout.CORRECTIONS,
            ):
                change.delete(f"{folder}/{path}")
            for part, suffix in (
                (layout.SAMPLES, ".parquet"),
                (layout.LINES, ".parquet"),
                (layout.RUNS, ".json"),
            ):
                for path in store.files.list(f"{folder}/{part}", suffix):
                    change.delete(path)
        if not store.files.list(folder):
            store.files.delete_folder(folder)
    return added


def describe_drops(store: Store) -> list[str]:
    lines = []
    for name, dropped in store.drops().items():
        cells = [str(record.key) for record in dropped.catalog().cells] or ["no cell"]
        others = f" and {len(cells) - 1:,} more" if len(cells) > 1 else ""
        lines.append(f"  {name}: {cells[0]}{others}")
    return lines


def _take_out_study_file(contents: Contents, study_file: str) -> Prompts:
    """Remove the file's listing, and return the prompts that no other file lists."""
    listings = contents.catalog.listings
    name = study_file if study_file in listings else Path(study_file).name
    if not name or name not in listings:
        known = list(filter(None, listings))
        advice = suggestion(name, known) if known else "sweep a study into it first"
        raise InputError(f"--study: the store was not swept with `{name}`; {advice}")
    del listings[name]
    listed = listed_prompts(contents.catalog, contents.prompts, listings.values())
    chosen = {}
    for cell, prompts in contents.prompts.items():
        staying = {prompt.key for prompt in listed.get(cell, [])}
        if going := [p for p in prompts if not p.retired and p.key not in staying]:
            chosen[cell] = going
    return chosen


def _with_children(chosen: list[Prompt], prompts: list[Prompt]) -> dict[PromptKey, int]:
    """Return the numbers of the chosen prompts, and of any retired ones that were made from them."""
    keys = {prompt.key for prompt in chosen}
    return {p.key: p.number for p in prompts if p.key in keys or p.parent_key in keys}


def _moved_out(contents: Contents, listings: dict[str, Listing]) -> Contents:
    """What was spent stays in the store's own ledger, and so does the budget."""
    narrowed = {
        name: replace(listing, cells=[cell for cell in listing.cells if cell in contents.prompts])
        for name, listing in listings.items()
        if name not in contents.catalog.listings
        or not contents.prompts.keys().isdisjoint(listing.cells)
    }
    contents.catalog = replace(
        contents.catalog, settlement=None, skipped=[], budget_usd=None, listings=narrowed
    )
    contents.runs = [
        RunRecord(
            run.id,
            run.version,
            run.started_at,
            state="dropped",
            errors=run.errors,
            failed=run.failed,
            abandoned=run.abandoned,
        )
        for run in contents.runs
        if run.failed or run.errors or run.abandoned
    ]
    return contents


def _corrections_of(store: Store, moved: Contents, left: Contents) -> list[Correction]:
    """A copy, so that the drop reads as it did. The user's own file stays whole."""
    scenarios = {cell.scenario for cell in moved.prompts}
    return [
        row
        for row in read_corrections(store.files)
        if row.scenario in scenarios
        and (lists_the_label(moved.prompts, row) or not lists_the_label(left.prompts, row))
    ]


def _stage_samples(
    writer: Writer,
    change: Change,
    folder: str,
    cell: CellKey,
    gone: Mapping[PromptKey, int],
    kept: Mapping[PromptKey, int] | None,
    samples: Samples,
) -> int:
    """Return how many go. Only a cell that keeps some of its prompts has to be rewritten."""
    counts = samples.counts(cell)
    for path in writer.store.files.list(cell.folder, ".parquet"):
        if kept is None:
            change.move(path, f"{folder}/{path}")
        else:
            change.delete(path)
    if kept is not None:
        for staging, numbers in ((change.staging, kept), (f"{change.staging}/{folder}", gone)):
            for role in {role for role, _ in counts}:
                rows = Source(samples, numbers).rows(cell, role, schema.SAMPLE.names)
                writer.within(staging).save_samples(cell, role, 0, rows)
    return sum(counts[key] for key in gone)
