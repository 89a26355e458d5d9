"""Taking cells out of a store, and putting them back. They wait in a store of their own inside it."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from pipeline.curation.merge import Added, Merger, refuse_open_batches
from pipeline.errors import InputError
from pipeline.reading.corrections import lists_the_label
from pipeline.selection import Selection
from pipeline.study.fields import suggestion
from pipeline.study.stored import without_dropped
from storage import layout, schema
from storage.change import Change
from storage.contents import Contents, Numbers
from storage.corrections import Correction, read_corrections, write_corrections
from storage.joining import Source, join_cell
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import RunRecord
from storage.samples import Samples
from storage.schema import Prompt
from storage.writer import Writer


@dataclass
class Dropped:
    name: str  # by which it is restored
    cells: list[CellKey]
    replies: int


def drop_cells(store: Store, selection: Selection) -> Dropped:
    if selection.is_everything:
        raise InputError(
            "Say what to drop, with --models, --scenarios, --variants, --items or --wording."
        )
    store.catalog()  # refuses what is no store, before a lock is made in it
    with Writer(store) as writer:
        contents = Contents.of(store)
        chosen = selection.of_store(contents.prompts)
        gone = {cell: _in_turn(prompts) for cell, prompts in chosen.items()}
        kept = {cell: _left(prompts, gone.get(cell)) for cell, prompts in contents.prompts.items()}
        kept = {cell: numbers for cell, numbers in kept.items() if numbers}
        refuse_open_batches(store.files.location, contents.runs, set(gone))
        folder = f"{layout.DROPPED}/{writer.run_id}"
        with writer.changing() as change:
            moved = _moved_out(contents.renumbered(gone))
            left = contents.renumbered(kept)
            samples = store.samples(schema.SAMPLE.names)
            replies = sum(
                _stage_samples(writer, change, folder, cell, (moved, gone), (left, kept), samples)
                for cell in gone
            )
            moved.save(staged := writer.within(f"{change.staging}/{folder}"))
            if corrections := _corrections_of(store, moved, left):
                write_corrections(staged.store.files, corrections)
            left.study = without_dropped(left.study, moved.prompts, left.prompts)
            freed = set(gone) - set(kept)
            left.catalog.skipped = [
                (cell, reason)
                for cell, reason in left.catalog.skipped
                if not (freed and selection.has(cell))
            ]
            left.replace_those_of(writer, change)
    return Dropped(writer.run_id, list(gone), replies)


def restore_cells(store: Store, name: str | None) -> Added:
    """With no `name`, the store must have only one drop."""
    store.catalog()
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
        merger = Merger({f"the drop {name}": drops[name]}, store, takes_corrections=False)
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
        first, *others = (record.key for record in dropped.catalog().cells)
        lines.append(f"  {name}: {first}" + f" and {len(others):,} more" * bool(others))
    return lines


def _in_turn(prompts: Iterable[Prompt]) -> dict[int, int]:
    """A cell's prompts are numbered with no gap."""
    return {old: new for new, old in enumerate(sorted({prompt.number for prompt in prompts}))}


def _left(prompts: list[Prompt], gone: dict[int, int] | None) -> dict[int, int]:
    return _in_turn(prompt for prompt in prompts if prompt.number not in (gone or ()))


def _moved_out(contents: Contents) -> Contents:
    """What was spent stays in the store's own ledger."""
    contents.catalog = replace(contents.catalog, settlement=None, skipped=[])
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
    moved: tuple[Contents, Numbers],
    left: tuple[Contents, Numbers],
    samples: Samples,
) -> int:
    """Gives how many go. Only a cell that keeps some of its prompts has to be rewritten."""
    paths = writer.store.files.list(cell.folder, ".parquet")
    if cell not in left[1]:
        for path in paths:
            change.move(path, f"{folder}/{path}")
        return sum(map(len, samples.read(cell)))
    for path in paths:
        change.delete(path)

    def rewrite(staging: str, contents: Contents, numbers: Numbers) -> int:
        sources = [Source(samples, numbers[cell])]
        return join_cell(writer.within(staging), cell, contents.prompts[cell], sources, None).added

    rewrite(change.staging, *left)
    return rewrite(f"{change.staging}/{folder}", *moved)
