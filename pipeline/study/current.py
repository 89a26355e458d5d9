"""The part of a store that the tables describe: the study as it stands."""

import shlex
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from pipeline.reading.corrections import Corrections, load_corrections
from pipeline.study import parents
from pipeline.study.listings import distinct_contrasts, listed_contrasts, listed_prompts
from pipeline.text import counted
from storage.journal import RoleKey
from storage.layout import CellKey
from storage.reader import Store
from storage.samples import RowFilter, Samples
from storage.schema import UNCLAIMED, Catalog, Contrast, Prompts


@dataclass(frozen=True)
class View:
    """A store's records and samples, less what is retired and less stale children.

    A child is stale if the label that it was shown is no longer its parent's.
    """

    store: Store
    whole_catalog: Catalog
    whole_prompts: Prompts
    whole_samples: Samples
    include_retired: bool = False

    @classmethod
    def of(
        cls,
        store: Store,
        columns: Sequence[str] = (),
        *,
        coded: bool = False,
        include_retired: bool = False,
    ) -> "View":
        """Read a store. Its samples can then be read for these columns."""
        changes = store.changes()
        # The records come after the samples, since a sweep lists a cell before it stores any.
        samples = store.samples(list(dict.fromkeys([*columns, *parents.COLUMNS])), coded)
        catalog, prompts = store.records()
        store.refuse_if_changed(changes)
        return cls(store, catalog, prompts, samples, include_retired)

    @cached_property
    def prompts(self) -> Prompts:
        if self.include_retired:
            return self.whole_prompts
        current = {
            cell: [prompt for prompt in prompts if not prompt.retired]
            for cell, prompts in self.whole_prompts.items()
        }
        return {cell: prompts for cell, prompts in current.items() if prompts}

    @cached_property
    def catalog(self) -> Catalog:
        whole, listings = self.whole_catalog, self.whole_catalog.listings.values()
        contrasts = listed_contrasts(listings)
        if self.include_retired:
            contrasts = distinct_contrasts([*whole.contrasts, *contrasts])
        named = {cell for listing in listings for cell in (*listing.cells, *listing.skipped)}
        return replace(
            whole,
            cells=[record for record in whole.cells if record.key in self.prompts],
            contrasts=contrasts,
            skipped=[
                (cell, reason)
                for cell, reason in whole.skipped
                if cell not in self.prompts and (cell in named or self.include_retired)
            ],
        )

    @cached_property
    def samples(self) -> Samples:
        filters: dict[RoleKey, RowFilter] = {}
        for record in self.catalog.cells:
            cell, prompts = record.key, self.prompts[record.key]
            for role in record.roles:
                stale = self.stale_children.get((cell, role), np.zeros(0, np.int64))
                if len(stale) or len(prompts) < len(self.whole_prompts[cell]):
                    numbers = sorted(prompt.number for prompt in prompts if prompt.role == role)
                    filters[cell, role] = RowFilter(np.array(numbers, np.int64), stale)
        return self.whole_samples.filtered(filters)

    @cached_property
    def corrections(self) -> dict[str, Corrections]:
        """The user's corrections by scenario. Those of a retired scenario or item stay valid."""
        return load_corrections(self.store.files, self.whole_catalog.scenarios, self.whole_prompts)

    @cached_property
    def stale_children(self) -> dict[RoleKey, np.ndarray]:
        """The identities of the stale children, for each role that has any."""
        found = {}
        for record in self.catalog.cells:
            numbers = [prompt.number for prompt in self.prompts[record.key] if prompt.shows_a_label]
            if not numbers:
                continue
            reader = parents.Parents(
                self.whole_samples,
                record,
                self.whole_prompts[record.key],
                self.catalog.scenarios[record.key.scenario],
                self.corrections.get(record.key.scenario, Corrections()),
            )
            stale = reader.stored_children().filter(parents.is_stale())
            if len(stale := stale.filter(stale["prompt"].is_in(numbers))):
                found[record.key, reader.child_role] = np.sort(parents.identities_of(stale))
        return found

    def describe_retired(self) -> list[str]:
        """Return one line that says what the store holds and no study file lists, if anything."""
        catalog = self.whole_catalog
        retired = {
            cell: [prompt for prompt in prompts if prompt.retired]
            for cell, prompts in self.whole_prompts.items()
        }
        listings = catalog.listings.values()
        listed_pairs = {contrast.pair for contrast in listed_contrasts(listings)}
        contrasts = sum(
            contrast.pair not in listed_pairs and _has_cells(contrast, self.whole_prompts)
            for contrast in catalog.contrasts
        )
        listed_cells = {cell for listing in listings for cell in listing.cells}
        if not (what := _amounts(retired, self.whole_prompts, contrasts, listed_cells)):
            return []
        samples = 0
        for cell in (cell for cell in retired if retired[cell]):
            counts = self.whole_samples.counts(cell)
            samples += sum(counts[prompt.key] for prompt in retired[cell])
        if self.include_retired:
            return [f"These tables also count what the study no longer lists: {what}."]
        kept = f"Their {counted(samples, 'sample')} stay" if samples > 1 else "Their results stay"
        return [
            f"Retired, and left out of the tables, as the study no longer lists them: {what}. "
            f"{kept} in the store: list them again, or count them with `mindread analyze --all`."
        ]

    def describe_stale(self) -> list[str]:
        """Return one line about the stale children, if there are any."""
        if not (count := sum(map(len, self.stale_children.values()))):
            return []
        return [
            f"Left out of the tables: {counted(count, 'sample')} whose prompt showed an Actor's label "
            "that has changed since. A sweep replaces them."
        ]

    def describe_other_files(self, file_name: str) -> list[str]:
        """Return a line for each other study file that adds anything to this one's tables."""
        catalog, lines = self.whole_catalog, []
        own = catalog.listings[file_name]
        listed = listed_prompts(catalog, self.whole_prompts, [own])
        own_keys = {(cell, prompt.key) for cell in listed for prompt in listed[cell]}
        own_pairs = {contrast.pair for contrast in own.contrasts}
        for name, listing in catalog.listings.items():
            if name in (file_name, UNCLAIMED):
                continue
            added = {
                cell: [prompt for prompt in prompts if (cell, prompt.key) not in own_keys]
                for cell, prompts in listed_prompts(catalog, self.whole_prompts, [listing]).items()
            }
            contrasts = sum(contrast.pair not in own_pairs for contrast in listing.contrasts)
            if what := _amounts(added, self.prompts, contrasts):
                command = ["mindread", "drop", self.store.files.location, "--study", name]
                lines.append(
                    f"The tables also hold what another study file, {name}, lists: {what}. "
                    f"To drop that: {shlex.join(command)}"
                )
        return lines


def _has_cells(contrast: Contrast, prompts: Prompts) -> bool:
    names = {name for cell in prompts for name in cell}
    return contrast.first in names and contrast.second in names


def _amounts(
    part: Prompts, whole: Prompts, contrasts: int, staying: Container[CellKey] = ()
) -> str:
    """Say how many whole cells, prompts of other cells and contrasts there are in this part.

    A cell that is `staying` is not counted as a whole, even if all its prompts are in the part.
    """
    cells = [cell for cell in part if len(part[cell]) == len(whole[cell]) and cell not in staying]
    questions = {
        (cell, prompt.question_id)
        for cell, prompts in part.items()
        if len(prompts) < len(whole[cell]) or cell in staying
        for prompt in prompts
    }
    amounts = []
    if cells:
        amounts.append(f"{counted(len(cells), 'cell')} ({'such as ' * (len(cells) > 1)}{cells[0]})")
    if questions:
        in_cells = len({cell for cell, _ in questions})
        amounts.append(f"{counted(len(questions), 'prompt')} in {counted(in_cells, 'cell')}")
    if contrasts:
        amounts.append(counted(contrasts, "contrast"))
    return ", ".join(amounts)
