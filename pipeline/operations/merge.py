"""Merging stores. An import and a restore are merges too, of a store that holds just their cells."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from pipeline.errors import InputError
from pipeline.operations.returning import returning_replies
from pipeline.operations.union import Union
from pipeline.reading.corrections import text_key
from pipeline.study.study_record import moved_study
from storage import layout, schema
from storage.change import Change
from storage.contents import Contents, Numbers
from storage.corrections import Correction, read_corrections, write_corrections
from storage.joining import Source, join_cell
from storage.layout import CellKey
from storage.lock import left_alone
from storage.reader import Store
from storage.runs import RunRecord, open_batches
from storage.schema import Catalog
from storage.writer import Writer


@dataclass
class Added:
    """What a merge, an import or a restore did."""

    cells: list[CellKey] = field(default_factory=list)  # that it had replies for
    added: int = 0
    already_there: int = 0
    notes: list[str] = field(default_factory=list)


class Merger:
    """It refuses unlike stores as it is made, before anything is written."""

    def __init__(self, sources: Mapping[str, Store], out: Store, is_restore: bool = False) -> None:
        """`sources` go by their names in messages."""
        self._out, self._sources = out, sources
        theirs = {name: Contents.of(store) for name, store in sources.items()}
        self._changes = {name: contents.catalog.changes for name, contents in theirs.items()}
        name = out.files.location if out.exists() else next(iter(sources))
        held = Contents.of(out) if out.exists() else _empty_like(theirs[name])
        self.union = Union(held, name)
        self._numbers: dict[str, Numbers] = {}
        for name, contents in theirs.items():
            refuse_open_batches(name, contents.runs, None)
            refuse_open_batches(out.files.location, held.runs, set(contents.prompts))
            if is_restore:  # the store has gone on following its study files since the drop
                listings = contents.catalog.listings
                contents.catalog.listings = {
                    file: listings[file] for file in listings if file not in held.catalog.listings
                }
            elif contents.study:
                contents.study = moved_study(contents.study, sources[name].files, out.files)
            self._numbers[name] = self.union.add(contents, name)
        if held.catalog.budget_usd is None and not is_restore:
            budgets = (contents.catalog.budget_usd for contents in theirs.values())
            held.catalog.budget_usd = max((one for one in budgets if one is not None), default=None)
        self._corrections = [] if is_restore else _added_corrections(out, sources)

    def stage(self, writer: Writer, change: Change) -> Added:
        contents, staged = self.union.contents, writer.within(change.staging)
        held = self._out.samples(schema.SAMPLE.names) if self._out.exists() else None
        samples = {
            name: store.samples(schema.SAMPLE.names) for name, store in self._sources.items()
        }
        done = Added(notes=self.union.notes)
        for cell, prompts in contents.prompts.items():
            sources = [
                Source(samples[name], numbers[cell])
                for name, numbers in self._numbers.items()
                if cell in numbers
            ]
            if sources and any(joined := join_cell(staged, cell, prompts, sources, held)):
                done.cells.append(cell)
                done.added += joined.added
                done.already_there += joined.shared
                if joined.set_aside:
                    done.notes.append(
                        f"{cell}: {joined.set_aside:,} replies went to {layout.ASIDE}/, as their Actor has "
                        "another Mentalizer here."
                    )
        for name, store in self._sources.items():
            store.refuse_if_changed(self._changes[name])
        self._stage_corrections(writer, staged, done)
        contents.replace_those_of(writer, change)
        return done

    def _stage_corrections(self, writer: Writer, staged: Writer, done: Added) -> None:
        if not self._corrections:
            return
        files = self._out.files
        if files.exists(layout.CORRECTIONS):  # it may have columns of the user's own
            kept = f"corrections-before-{writer.run_id}.csv"
            staged.store.files.write(kept, files.read(layout.CORRECTIONS))
            done.notes.append(f"{layout.CORRECTIONS} has new rows. The old one is kept as {kept}.")
        write_corrections(staged.store.files, [*read_corrections(files), *self._corrections])


def merge_stores(stores: Sequence[Store], out: Store) -> Added:
    """Into a new store, or into one that is there, whose samples keep their indices."""
    sources: dict[str, Store] = {}
    for store in stores:
        store.require()
        if out.files.lies_in(store.files, layout.OWN_FOLDERS):
            raise InputError(f"--out lies within {store.files.location}. Give a folder of its own.")
        if not any(store.files.is_same(other.files) for other in (out, *sources.values())):
            sources[store.files.location] = store
    if not sources:
        raise InputError("Name at least one store to merge, besides --out.")
    with ExitStack() as locks:
        for store in sources.values():
            locks.enter_context(left_alone(store.files))
        if not out.exists():
            Merger(sources, out)  # so that a refusal leaves no folder behind
        writer = locks.enter_context(Writer(out))
        merger = Merger(sources, out)
        compared = {out.files.location: out, **sources} if out.exists() else sources
        returning = [
            f"{found} Drop the cell from the merged store if it should stay out."
            for found in returning_replies(compared)
        ]
        with writer.changing() as change:
            added = merger.stage(writer, change)
        added.notes += returning
        return added


def refuse_open_batches(name: str, runs: list[RunRecord], cells: set[CellKey] | None) -> None:
    """They hold indices and prompts' numbers. With no `cells`, any batch is refused."""
    for _, batch in open_batches(runs):
        if cells is None or any(order.asked[:3] in cells for order in batch.orders):
            raise InputError(
                f"{name} has a running batch of {batch.model}. First collect it with `mindread "
                "sweep`, or stop it with `mindread cancel`."
            )


def _empty_like(contents: Contents) -> Contents:
    catalog = Catalog(name=contents.catalog.name, created=contents.catalog.created)
    return Contents(catalog, {}, [], contents.exact.clear(), contents.lines.clear(), None)


def _added_corrections(out: Store, sources: Mapping[str, Store]) -> list[Correction]:
    known: dict[tuple[str, str], tuple[Store, Correction]] = {}
    for store in (out, *sources.values()):
        for row in read_corrections(store.files):
            other, first = known.setdefault((row.scenario, text_key(row.text)), (store, row))
            if first.label.casefold() != row.label.casefold():
                raise InputError(
                    f"{store.files.show(layout.CORRECTIONS)}, row {row.number}, and "
                    f"{other.files.show(layout.CORRECTIONS)}, row {first.number}, give one reply "
                    "two labels. Change either."
                )
    return [row for store, row in known.values() if store is not out]
