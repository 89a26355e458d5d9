"""The part of a store that the tables describe: the study as it now stands.

A store also holds two things that the tables leave out:
- Retired prompts, which no study file lists any longer.
- Stale children. A child is a Mentalizer's sample whose prompt showed the label of an Actor's reply.
  It is stale if that label has changed since, as by a correction.

A label is the answer that was read from a reply. A cell is a model in a scenario under a variant,
and a contrast compares two such names. A listing is what one study file had at its last sweep.
"""

import shlex
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from msgspec.structs import replace

from pipeline.reading.corrections import Corrections, load_corrections
from pipeline.study.judge_prompt import question_digest
from pipeline.study.listings import (
    distinct_contrasts,
    distinct_judges,
    listed_contrasts,
    listed_judges,
    listed_prompts,
)
from pipeline.study.min_effect_records import listed_min_effect
from pipeline.study.model_reader import CellReader, ModelReader
from pipeline.study.prompts.parents import PARENT_COLUMNS, ParentReader, is_stale_child, sample_ids
from pipeline.text import counted
from storage.catalog import UNCLAIMED, Catalog, CellRecord
from storage.journal import RoleKey
from storage.layout import CellKey
from storage.prompts import Prompts
from storage.reader import Store
from storage.samples import RowFilter, Samples


@dataclass(frozen=True)
class StoreView:
    """A store's records and samples, less what is retired and less stale children.

    The `whole_` fields have everything. `catalog`, `prompts` and `samples` are the filtered forms.
    """

    store: Store
    whole_catalog: Catalog
    whole_prompts: Prompts
    whole_samples: Samples
    include_retired: bool = False  # as for `analyze --all`

    @classmethod
    def of(
        cls,
        store: Store,
        columns: Sequence[str] = (),
        *,
        dictionary_encoded: bool = False,
        include_retired: bool = False,
    ) -> Self:
        """Read a store, whose samples can then be read for these columns.

        With `dictionary_encoded`, text columns may come dictionary-encoded. Raise StoreChanged if a
        sweep, an import, a merge or a drop rewrote the records meanwhile.
        """
        change_count = store.changes()
        # The records come after the samples, since a sweep lists a cell before it stores any.
        samples = store.samples(
            list(dict.fromkeys([*columns, *PARENT_COLUMNS])), dictionary_encoded
        )
        catalog, prompts = store.records()
        store.refuse_if_changed(change_count)
        return cls(store, catalog, prompts, samples, include_retired)

    @cached_property
    def prompts(self) -> Prompts:
        """The prompts that count, for each cell that has any."""
        if self.include_retired:
            return self.whole_prompts
        current: Prompts = {}
        for cell, prompts in self.whole_prompts.items():
            not_retired = [prompt for prompt in prompts if not prompt.retired]
            if not_retired:
                current[cell] = not_retired
        return current

    @cached_property
    def catalog(self) -> Catalog:
        """The catalog with only the cells, contrasts, judges, skips and `min_effect` that count."""
        whole = self.whole_catalog
        listings = whole.listings.values()
        contrasts = listed_contrasts(listings)
        judges = listed_judges(listings)
        skipped = [(cell, reason) for cell, reason in whole.skipped if cell not in self.prompts]
        if self.include_retired:
            contrasts = distinct_contrasts([*whole.contrasts, *contrasts])
            judges = distinct_judges([*whole.judges, *judges])
        else:
            listed = {cell for listing in listings for cell in (*listing.cells, *listing.skipped)}
            skipped = [(cell, reason) for cell, reason in skipped if cell in listed]
        cells = [record for record in whole.cells if record.key in self.prompts]
        min_effect = listed_min_effect(whole.listings)
        return replace(
            whole,
            cells=cells,
            contrasts=contrasts,
            judges=judges,
            skipped=skipped,
            min_effect=min_effect,
        )

    @cached_property
    def samples(self) -> Samples:
        """The samples that count. Only a role that has something to leave out is filtered."""
        filters: dict[RoleKey, RowFilter] = {}
        for record in self.catalog.cells:
            cell, prompts = record.key, self.prompts[record.key]
            has_retired_prompts = len(prompts) < len(self.whole_prompts[cell])
            for role in record.roles:
                stale_ids = self.stale_children.get((cell, role), np.zeros(0, np.int64))
                if has_retired_prompts or len(stale_ids) > 0:
                    numbers = sorted(prompt.number for prompt in prompts if prompt.role == role)
                    # It shows the samples of these prompts, except for the stale ones.
                    filters[cell, role] = RowFilter(np.array(numbers, np.int64), stale_ids)
        return self.whole_samples.filtered(filters)

    @cached_property
    def corrections(self) -> dict[str, Corrections]:
        """The user's corrections by scenario. Those of a retired scenario or item stay valid."""
        whole = self.whole_catalog
        judges = distinct_judges([*whole.judges, *self.catalog.judges])
        corrections = load_corrections(
            self.store.files, whole.scenarios, self.whole_prompts, judges
        )
        # A judge that was renamed asks the same question, and keeps its corrections.
        current = {judge.name: question_digest(judge) for judge in self.catalog.judges}
        for former in (judge for judge in judges if judge.name not in current):
            for name, question in current.items():
                if question == question_digest(former):
                    for of_scenario in corrections.values():
                        of_scenario.rename_judge(former.name, name)
        return corrections

    @cached_property
    def model_reader(self) -> ModelReader | None:
        """The study's `reader`, if it has one."""
        return ModelReader.among(self.catalog.judges, self.store)

    @cached_property
    def _cells_without_reader(self) -> set[CellKey]:
        """The cells that are listed only by study files that name no `reader`."""
        with_reader: set[CellKey] = set()
        without: set[CellKey] = set()
        for name, listing in self.whole_catalog.listings.items():
            if any(judge.is_reader for judge in listing.judges):
                with_reader.update(listing.cells)
            elif name != UNCLAIMED:
                without.update(listing.cells)
        return without - with_reader

    def cell_reader(self, record: CellRecord) -> CellReader | None:
        """Return the study's `reader` as it applies to one cell, if it does."""
        if self.model_reader is None or record.key in self._cells_without_reader:
            return None
        scenario = self.whole_catalog.scenarios[record.key.scenario]
        return self.model_reader.for_cell(record, self.whole_prompts[record.key], scenario)

    def parent_reader(self, record: CellRecord) -> ParentReader:
        """Return the reader of the replies that a cell's prompts quote. It must have such prompts."""
        scenario = record.key.scenario
        return ParentReader(
            self.whole_samples,
            record,
            self.whole_prompts[record.key],
            self.whole_catalog.scenarios[scenario],
            self.corrections.get(scenario, Corrections()),
            self.cell_reader(record),
        )

    @cached_property
    def stale_children(self) -> dict[RoleKey, np.ndarray]:
        """The sorted sample ids of the stale children, for each cell and role that has any."""
        stale_ids = {}
        for record in self.catalog.cells:
            cell = record.key
            numbers = [prompt.number for prompt in self.prompts[cell] if prompt.shows_a_label]
            if not numbers:
                continue
            reader = self.parent_reader(record)
            children = reader.stored_children()
            stale = children.filter(is_stale_child() & pl.col("prompt").is_in(numbers))
            if len(stale) > 0:
                stale_ids[cell, reader.child_role] = np.sort(sample_ids(stale))
        return stale_ids

    def describe_retired(self) -> list[str]:
        """Return one line that says what the store holds and no study file lists, if anything."""
        retired = {
            cell: [prompt for prompt in prompts if prompt.retired]
            for cell, prompts in self.whole_prompts.items()
        }
        listings = self.whole_catalog.listings.values()
        listed_cells = {cell for listing in listings for cell in listing.cells}
        amounts = _describe_amounts(
            retired, self.whole_prompts, self._count_retired_contrasts(), listed_cells
        )
        if not amounts:
            return []
        if self.include_retired:
            return [f"These tables also count what the study no longer lists: {amounts}."]

        sample_count = 0
        for cell, prompts in retired.items():
            if prompts:
                counts = self.whole_samples.counts(cell)
                sample_count += sum(counts[prompt.key] for prompt in prompts)
        kept = counted(sample_count, "sample") if sample_count > 1 else "results"
        return [
            f"Retired, and left out of the tables, as the study no longer lists them: {amounts}. "
            f"Their {kept} stay in the store: list them again, or count them with "
            "`mindread analyze --all`."
        ]

    def describe_stale(self) -> list[str]:
        """Return one line about the stale children, if there are any."""
        count = sum(len(ids) for ids in self.stale_children.values())
        if count == 0:
            return []
        return [
            f"Left out of the tables: {counted(count, 'sample')} whose prompt showed an Actor's label "
            "that has changed since. A sweep replaces them."
        ]

    def describe_other_files(self, file_name: str) -> list[str]:
        """Return a line for each other study file that adds anything to this file's tables."""
        catalog = self.whole_catalog
        this_listing = catalog.listings[file_name]
        this_file_pairs = {contrast.pair for contrast in this_listing.contrasts}
        this_file_measures = listed_min_effect({file_name: this_listing}).keys()
        this_file_keys = {
            (cell, prompt.key)
            for cell, prompts in listed_prompts(catalog, self.whole_prompts, [this_listing]).items()
            for prompt in prompts
        }
        lines = []
        for name, listing in catalog.listings.items():
            # UNCLAIMED is the listing of what belongs to no file yet.
            if name in (file_name, UNCLAIMED):
                continue
            added_prompts = {
                cell: [prompt for prompt in prompts if (cell, prompt.key) not in this_file_keys]
                for cell, prompts in listed_prompts(catalog, self.whole_prompts, [listing]).items()
            }
            added_contrasts = [
                contrast for contrast in listing.contrasts if contrast.pair not in this_file_pairs
            ]
            amounts = _describe_amounts(added_prompts, self.prompts, len(added_contrasts))
            added_values = [
                f"a `min_effect` of {value:g} for {measure}"
                for measure, value in listed_min_effect({name: listing}).items()
                if measure not in this_file_measures and value == self.catalog.min_effect[measure]
            ]
            added_judges = [
                f"the judge {judge.name}"
                for judge in listing.judges
                if judge in self.catalog.judges and judge not in this_listing.judges
            ]
            amounts = ", ".join(filter(None, [amounts, *added_values, *added_judges]))
            if amounts:
                command = ["mindread", "drop", self.store.files.location, "--study", name]
                lines.append(
                    f"The tables also hold what another study file, {name}, lists: {amounts}. "
                    f"To drop that: {shlex.join(command)}"
                )
        return lines

    def _count_retired_contrasts(self) -> int:
        """Return how many contrasts no file lists, among those whose names the store still has."""
        catalog = self.whole_catalog
        listed_pairs = {contrast.pair for contrast in listed_contrasts(catalog.listings.values())}
        stored_names = {name for cell in self.whole_prompts for name in cell}
        return sum(
            1
            for contrast in catalog.contrasts
            if contrast.pair not in listed_pairs
            and {contrast.first, contrast.second} <= stored_names
        )


def _describe_amounts(
    part: Prompts, whole: Prompts, contrast_count: int, listed_cells: Container[CellKey] = ()
) -> str:
    """Say how much a part of a store is, as in "2 cells (such as ...), 3 prompts in 1 cell".

    A cell counts as a whole if all its prompts are in the part, unless it is among `listed_cells`.
    In other cells, what is counted as a prompt is one item in one wording. The text is empty if
    there is nothing to count.
    """
    whole_cells = []
    groups: set[tuple[CellKey, str]] = set()
    for cell, prompts in part.items():
        if len(prompts) < len(whole[cell]) or cell in listed_cells:
            groups.update((cell, prompt.question_id) for prompt in prompts)
        else:
            whole_cells.append(cell)

    amounts = []
    if whole_cells:
        example = f"such as {whole_cells[0]}" if len(whole_cells) > 1 else str(whole_cells[0])
        amounts.append(f"{counted(len(whole_cells), 'cell')} ({example})")
    if groups:
        cell_count = len({cell for cell, _ in groups})
        amounts.append(f"{counted(len(groups), 'prompt')} in {counted(cell_count, 'cell')}")
    if contrast_count:
        amounts.append(counted(contrast_count, "contrast"))
    return ", ".join(amounts)
