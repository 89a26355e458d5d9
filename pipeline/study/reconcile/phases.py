"""Fitting a plan into a store: what keeps its samples, what is new, and what is retired.

Terms:
- A cell is a model in a scenario under a variant. The catalog is the store's record of its cells.
- A prompt group is the prompts of one item and wording. Its id is a hash of its text, and its
  position is that item and wording.
- A listing is what one study file had when it was last swept. A store may have those of several.
- A prompt is retired if no listing has it. It keeps its samples, but the tables leave it out.
"""

import math
import shlex
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.errors import InputError
from pipeline.study.file.import_keys import JudgingKeys
from pipeline.study.file.load import LoadedStudy
from pipeline.study.listings import mark_retired
from pipeline.study.plan.planner import Plan
from pipeline.study.reconcile.judging_only import record_judging_study
from pipeline.study.reconcile.listed_cells import (
    extend_listings,
    list_study,
    new_listing,
    pop_listing,
)
from pipeline.study.reconcile.location import check_owner, record_owner
from pipeline.study.reconcile.name_settings import format_differences, refuse_changed_settings
from pipeline.study.reconcile.positions import (
    Positions,
    apply_aliases,
    assign_positions,
    find_aliases,
    find_conflicts,
    paired_groups,
    positions_in,
)
from pipeline.study.reconcile.records import remove_empty, update_cells, update_free_settings
from pipeline.study.reconcile.study_record import (
    joined_study,
    make_study_record,
    with_entries_of,
    without_unlisted,
)
from storage.catalog import UNCLAIMED, Catalog, Listing, ScenarioRecord, StudyRecord
from storage.inventory import Inventory
from storage.layout import CellKey
from storage.prompts import Prompts
from storage.reader import Store
from storage.writer import Writer


@dataclass(frozen=True)
class Reconciled:
    """The store's records as a sweep of the plan is to leave them."""

    plan: Plan  # with the store's budget
    catalog: Catalog
    prompts: Prompts
    study: StudyRecord | None  # the store's copy of its study
    cells_with_results: set[CellKey]  # the cells that already hold a sample or a score
    earlier_scenarios: dict[str, ScenarioRecord]  # by which replies were labelled before
    outdated_cells: list[CellKey]  # other files' cells whose scores no longer fit this study's
    owner: Path | None  # the study file that a store in the default folder belongs to

    def save(self, writer: Writer) -> None:
        """Write the records, after upgrading the store if it has an older format."""
        writer.upgrade()
        writer.save_records(self.catalog, self.prompts, self.study)
        record_owner(writer.store, self.owner)


def reconcile(plan: Plan, store: Store) -> Reconciled:
    """Return the store's records with the plan fitted into them. Nothing is written.

    Raise InputError if the study would give a name or a position another meaning than the store's
    results have. Each phase changes the records in memory, so their order matters.
    """
    if plan.source.judging_only:
        return _reconcile_judging_only(plan, plan.source.judging_only, store)
    reconciler = _Reconciler(plan, store)
    # 1. Compare the study with the records while they are still as the last sweep left them.
    owner = reconciler.check_owner_and_names()
    # 2. Work out what other files list, so that phase 3 takes no prompt out of their groups. Also
    #    note the positions and scores as they are, since phase 3 overwrites them.
    before = reconciler.separate_from_other_files()
    # 3. Put in the study's cells, prompts and listing. Only then is it known what is retired.
    reconciler.apply_study()
    # 4. Assign positions last, so that no group which was removed as empty takes one up.
    reconciler.settle_positions(before.positions)
    return reconciler.result(before, owner)


def _reconcile_judging_only(plan: Plan, keys: JudgingKeys, store: Store) -> Reconciled:
    """Return the store's records with the judges of a study that has no models. No cell changes."""
    if not store.exists():
        raise plan.source.document.error(
            ("models",),
            f"missing, and {store.files.location} has no replies to judge; add models, or give the "
            "store that you imported into as --out",
        )
    catalog, prompts = store.records()
    owner = check_owner(plan, store, set(_current_unimported_cells(prompts)))
    earlier_scenarios = dict(catalog.scenarios)
    catalog.budget_usd = _choose_budget(plan.source, catalog)
    record_judging_study(catalog, plan.source, keys)
    catalog.changes += 1
    return Reconciled(
        plan=_with_budget(plan, catalog.budget_usd),
        catalog=catalog,
        prompts=prompts,
        study=store.study(),
        cells_with_results=store.samples().cells(),
        earlier_scenarios=earlier_scenarios,
        outdated_cells=[],
        owner=owner,
    )


class _StateBefore(NamedTuple):
    """What is remembered of a store from before the study was applied to it."""

    positions: Positions
    scenarios: dict[str, ScenarioRecord]
    other_files_cells: list[CellKey]  # the sampled cells that another file lists
    scored_counts: dict[CellKey, int]  # how many of each cell's prompts have scores that count


class _Reconciler:
    """A store's records in memory, with a method for each phase of `reconcile`."""

    def __init__(self, plan: Plan, store: Store) -> None:
        """Load the store's records, choose its budget, and work out what the study lists.

        In memory, this also takes the study file's old listing out of the catalog.
        """
        self._plan = plan
        self._store = store
        self._file_name = plan.source.file_name
        self._has_file = plan.source.stored is None  # false if the study was read from a store

        self._prompts: Prompts
        if store.exists():
            self._catalog, self._prompts = store.records()
            self._holdings = Inventory.of(store)  # how many results each prompt has
        else:
            self._catalog = Catalog(name=plan.study.name, created=datetime.now(UTC).isoformat())
            self._prompts = {}
            self._holdings = Inventory()
        self._records_with_results = {
            record.key: record
            for record in self._catalog.cells
            if self._holdings.results[record.key]
        }

        # The budget depends on the file's old listing, so it is chosen before that is taken out.
        # From then until `apply_study`, the catalog has only the listings of other files.
        self._catalog.budget_usd = _choose_budget(plan.source, self._catalog)
        self._old_listing = Listing()
        if self._has_file:
            # It includes whatever no file has claimed yet, such as all that an older store held.
            self._old_listing = pop_listing(self._catalog, self._file_name)
        # This is the plan's cells and prompts, plus those that the file and the store both have but
        # this sweep leaves out (as with --models). Those must not be retired.
        self._listed = list_study(plan, self._catalog, self._prompts, self._old_listing)
        self._study_positions = positions_in(self._listed.prompts())

    def check_owner_and_names(self) -> Path | None:
        """Refuse another study's store, and changed settings. Return the file that owns the store.

        Only cells with results count, so that a mistyped model can simply be corrected.
        """
        with_results = self._records_with_results
        sampled = with_results.keys() & _current_unimported_cells(self._prompts)
        owner = check_owner(self._plan, self._store, sampled)
        cells = [listed_cell.cell for listed_cell in self._listed.cells.values()]
        refuse_changed_settings(cells, with_results, self._prompts, self._store.files.location)
        return owner

    def separate_from_other_files(self) -> _StateBefore:
        """Mark all that no other file lists as retired for now, and return the store's state.

        Refuse a text that the study has in the position of another file's text.
        """
        catalog, prompts = self._catalog, self._prompts
        # A group that was imported, or stored by an older release, has an id made from only part of
        # its text. It takes the study's id for that position first, as all that follows goes by id.
        aliases = find_aliases(self._study_positions, positions_in(prompts))
        apply_aliases(aliases, prompts, [self._old_listing, *catalog.listings.values()])
        # Read this before `retired` changes. `positions_in` puts the groups in use first, and they
        # then have the first claim on a position in `assign_positions`.
        store_positions = positions_in(prompts)
        mark_retired(catalog, prompts, catalog.listings.values())
        if self._has_file:
            self._refuse_position_conflicts(store_positions)
        return _StateBefore(
            positions=store_positions,
            scenarios=dict(catalog.scenarios),
            other_files_cells=_current_unimported_cells(prompts),
            scored_counts=_count_scored_prompts(prompts),
        )

    def apply_study(self) -> None:
        """Put the study into the records, retire what no file lists, and remove what is empty."""
        catalog, prompts = self._catalog, self._prompts
        # This comes first, as it must see the stored prompts without the study's new ones.
        update_free_settings(catalog, prompts, self._plan, self._listed)
        update_cells(catalog, prompts, self._listed, self._holdings)
        if self._has_file:
            listing = new_listing(self._plan, self._listed, self._old_listing)
            catalog.listings[self._file_name] = listing
        else:
            extend_listings(catalog.listings, self._plan)
        mark_retired(catalog, prompts, catalog.listings.values())
        remove_empty(catalog, prompts, self._holdings)
        # A reader compares this count before and after it reads, to notice a change meanwhile.
        catalog.changes += 1

    def settle_positions(self, positions_before: Positions) -> None:
        """Give the study's groups the positions that it has them in, and fit the others around."""
        assign_positions(self._prompts, fixed=self._study_positions, previous=positions_before)
        if self._has_file:
            self._refuse_new_pairings(positions_before)

    def result(self, before: _StateBefore, owner: Path | None) -> Reconciled:
        """Return the records as they now are, with what the sweep has to know of the change."""
        scored_counts = _count_scored_prompts(self._prompts)
        # `update_cells` clears the fingerprints of scores that were made with another answer prefix
        # or thinking switch than this study's. The user is told which other files' cells lost some.
        outdated = [
            key
            for key in before.other_files_cells
            if key not in self._listed.cells
            and scored_counts.get(key, 0) < before.scored_counts[key]
        ]
        return Reconciled(
            plan=_with_budget(self._plan, self._catalog.budget_usd),
            catalog=self._catalog,
            prompts=self._prompts,
            study=self._updated_study_record(before.other_files_cells),
            cells_with_results=set(self._records_with_results),
            earlier_scenarios=before.scenarios,
            outdated_cells=outdated,
            owner=owner,
        )

    def _refuse_position_conflicts(self, store_positions: Positions) -> None:
        """Refuse to pool a text with the one that another file has in its position.

        That happens when a file is copied and then edited. If this file has listed the other text
        itself, it is simply editing that text, which is allowed.
        """
        other_file_by_group = {}  # by scenario and group id
        for name, listing in self._catalog.listings.items():
            for scenario, ids in listing.questions.items():
                other_file_by_group.update({(scenario, group_id): name for group_id in ids})
        for scenario, ids in self._old_listing.questions.items():
            for group_id in ids:
                other_file_by_group.pop((scenario, group_id), None)
        groups_in_use = {
            (key.scenario, prompt.question_id)
            for key, cell_prompts in self._prompts.items()
            for prompt in cell_prompts
            if not prompt.retired
        }

        for conflict in find_conflicts(self._study_positions, store_positions):
            stored_group = (conflict.scenario, conflict.second)
            if stored_group not in other_file_by_group or stored_group not in groups_in_use:
                continue
            other_file, location = other_file_by_group[stored_group], self._store.files.location
            difference = conflict.difference(self._listed.prompts(), self._prompts)
            description = difference.between("this study", other_file)
            drop_command = shlex.join(["mindread", "drop", location, "--study", other_file])
            raise InputError(
                f"{location} holds the results of {other_file}, which differs from this study:"
                f"{format_differences([description])}\nGive the scenario a new `name`, or use "
                "another --out. If this study replaces that one, sweep it without the change, and "
                f"then run this before you make the change: {drop_command}"
            )

    def _refuse_new_pairings(self, positions_before: Positions) -> None:
        """Refuse an order of items or wordings that would pair other texts in another file's contrast.

        A contrast of two scenarios compares the groups that have the same position in both.
        """
        positions_now = positions_in(self._prompts)
        listings = self._catalog.listings
        study_pairs = {contrast.pair for contrast in listings[self._file_name].contrasts}
        for other_file, listing in listings.items():
            for contrast in listing.contrasts:
                if contrast.kind != "scenario" or contrast.pair in study_pairs:
                    continue
                scenarios = (contrast.first, contrast.second)
                paired_before = paired_groups(scenarios, positions_before, listing)
                paired_now = paired_groups(scenarios, positions_now, listing)
                if not paired_now <= paired_before:
                    raise InputError(
                        f"{self._store.files.location} holds the results of {other_file}, which "
                        f"compares {contrast.first} with {contrast.second}. This study numbers "
                        "their items or wordings differently, so other texts would be paired. "
                        "Number them as that file does, give the scenario a new `name`, or use "
                        "another --out."
                    )

    def _updated_study_record(self, other_files_cells: list[CellKey]) -> StudyRecord | None:
        """Return the store's new copy of its study: this one, with the entries of other files.

        If the study was itself read from the store's copy, only `samples`, `precision` and `lines`
        are updated.
        """
        study = self._plan.study
        stored_record = self._store.study() if self._store.exists() else None
        if stored_record and not self._has_file:
            return msgspec.structs.replace(
                stored_record, samples=study.samples, precision=study.precision, lines=study.lines
            )
        record = make_study_record(self._plan.source, self._store.files)
        if not other_files_cells:
            return record
        other_files_record = with_entries_of(stored_record, other_files_cells)
        joined = joined_study(record, self._listed.cells, other_files_record, other_files_cells)
        return without_unlisted(joined, self._prompts)


def _choose_budget(source: LoadedStudy, catalog: Catalog) -> float | None:
    """Return the store's budget from now on, in USD, or None for no limit.

    A store keeps its budget until the user gives another. So it is --budget if that was given, else
    the study's `budget_usd` if that is new or was edited since its last sweep, and else the store's
    own. `--budget none` arrives as infinity.
    """
    if source.budget_option is not None:
        return None if source.budget_option == math.inf else source.budget_option
    in_study, in_store = source.written.budget_usd, catalog.budget_usd
    if in_study is None or (source.stored and catalog.cells):
        return in_store
    last_listing = catalog.listings.get(source.file_name)
    if last_listing is not None:
        was_edited = last_listing.budget_usd != in_study
        return in_study if was_edited else in_store
    if any(listing.budget_usd == in_study for listing in catalog.listings.values()):
        return in_store  # the file was renamed or copied
    if UNCLAIMED in catalog.listings and in_store is not None:
        return min(in_study, in_store)  # an older store does not show whether the file was edited
    return in_study


def _with_budget(plan: Plan, budget_usd: float | None) -> Plan:
    """Return a copy of the plan whose study has this budget."""
    study = plan.study.model_copy(update={"budget_usd": budget_usd})
    return replace(plan, source=replace(plan.source, study=study))


def _current_unimported_cells(prompts: Prompts) -> list[CellKey]:
    """Return the cells that have a prompt which is neither retired nor imported."""
    return [
        key
        for key, cell_prompts in prompts.items()
        if any(not prompt.retired and prompt.imported_as is None for prompt in cell_prompts)
    ]


def _count_scored_prompts(prompts: Prompts) -> dict[CellKey, int]:
    """Return how many prompts of each cell have a fingerprint, which makes their scores count."""
    return {
        key: sum(1 for prompt in cell_prompts if prompt.exact_fingerprint)
        for key, cell_prompts in prompts.items()
    }
