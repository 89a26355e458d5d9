"""Working out all that the study being swept lists, and recording that as its file's listing.

An option such as --models, or a lower `wordings`, narrows a plan but must retire nothing. So a study
lists more than its plan has: also the cells and prompt groups of its file that the store knows. A
prompt group is the prompts of one item and wording. A listing has their ids under `questions`.

A listing is the store's record of what one study file had at its last sweep. What no listing has is
retired: it stays in the store, but the tables leave it out. The listing named UNCLAIMED has what
belongs to no file yet. A cell is a model in a scenario under a variant.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from pipeline.study.file.study import Study
from pipeline.study.listings import (
    deletions_so_far,
    listed_contrasts,
    listed_judges,
    with_additions,
)
from pipeline.study.min_effect_records import (
    add_unclaimed_min_effect,
    merged_min_effect,
    updated_min_effect,
)
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.planner import CellFactory, Plan
from pipeline.study.prompts.build import GroupTemplate, group_templates
from storage.catalog import UNCLAIMED, Catalog, JudgeRecord, Listing
from storage.layout import CellKey
from storage.prompts import Prompt, Prompts, actor_digest


@dataclass(frozen=True)
class ListedCell:
    """A cell that the study lists, whether or not this sweep runs it."""

    cell: Cell
    is_planned: bool  # whether this sweep runs it
    unplanned: list[Prompt]  # the prompts that the study lists, and this sweep does not ask

    @property
    def planned(self) -> list[Prompt]:
        """The prompts that this sweep asks."""
        return self.cell.prompts if self.is_planned else []

    @property
    def prompts(self) -> list[Prompt]:
        """All the prompts that the study lists for the cell."""
        return [*self.planned, *self.unplanned]


@dataclass(frozen=True)
class ListedStudy:
    """All that a study lists, among what its plan or the store has."""

    cells: dict[CellKey, ListedCell]  # in the study's order
    inapplicable: dict[CellKey, str]  # the store's cells that the study now skips, with the reason
    group_ids: dict[str, list[str]]  # by scenario

    def prompts(self) -> Prompts:
        """Return the prompts that it lists for each cell."""
        return {key: listed_cell.prompts for key, listed_cell in self.cells.items()}


def list_study(plan: Plan, catalog: Catalog, prompts: Prompts, previous: Listing) -> ListedStudy:
    """Return the plan's cells and prompts, and the others of its file that the store knows.

    `catalog` and `prompts` are the store's. `previous` is what the file listed at its last sweep.
    """
    planned_cells = {cell.key: cell for cell in plan.cells}
    group_ids = _planned_group_ids(plan)
    if plan.source.stored:  # there is no file, so there is nothing more to list
        cells = {
            key: ListedCell(cell, is_planned=True, unplanned=[])
            for key, cell in planned_cells.items()
        }
        return ListedStudy(cells, inapplicable={}, group_ids=group_ids)

    factory = CellFactory(plan.source)
    known_groups = _groups_known_to_store(plan, prompts, previous, group_ids)
    sampled_keys = (record.key for record in catalog.cells if not record.imports)
    keys = {*planned_cells, *filter(factory.is_in_study, sampled_keys)}
    cells = {}
    inapplicable = {}
    for key in _in_study_order(keys, plan.study):
        reason = factory.skip_reason(key)
        if reason:
            inapplicable[key] = reason
        else:
            # A cell that is new to the store has no earlier prompts to keep listed.
            groups = known_groups.get(key.scenario, []) if key in prompts else []
            cells[key] = _list_cell(key, planned_cells.get(key), groups, factory)
    for scenario, groups in known_groups.items():
        ids = [*group_ids.get(scenario, []), *(group.id for group in groups)]
        group_ids[scenario] = list(dict.fromkeys(ids))
    return ListedStudy(cells, inapplicable, group_ids)


def pop_listing(catalog: Catalog, file_name: str) -> Listing:
    """Remove the file's listing from the catalog and return it, with all that no file has claimed.

    Its `cells` also have those that were skipped, as the study may now be able to run them.
    """
    listing = catalog.listings.pop(file_name, Listing())
    unclaimed = catalog.listings.pop(UNCLAIMED, Listing())
    return with_additions(
        replace(listing, min_effect=merged_min_effect(listing, unclaimed)),
        cells=[*unclaimed.cells, *unclaimed.skipped, *listing.skipped],
        questions=unclaimed.questions,
        contrasts=unclaimed.contrasts,
    )


def new_listing(plan: Plan, listed: ListedStudy, previous: Listing) -> Listing:
    """Return the listing that takes the place of the study file's `previous` one."""
    factory = CellFactory(plan.source)
    # A cell that `mindread drop` took out of the store stays listed while the file names it, so
    # that it is not retired if it is restored.
    still_named = filter(factory.is_in_study, previous.cells)
    skipped = (key for key, _reason in plan.skipped)
    keys = list(dict.fromkeys([*listed.cells, *still_named, *skipped, *listed.inapplicable]))
    listing = Listing(
        swept_at=time.time(),
        cells=[key for key in keys if not factory.skip_reason(key)],
        skipped=[key for key in keys if factory.skip_reason(key)],
        questions=listed.group_ids,
        contrasts=plan.study.comparisons(),
        judges=plan.source.written.judge_records(),
        min_effect=updated_min_effect(previous, plan.study.min_effect),
        budget_usd=plan.source.written.budget_usd,
    )
    # What the file no longer lists is recorded, so that a merge does not list it again.
    listing.deleted = deletions_so_far(previous, listing)
    return listing


def extend_listings(listings: dict[str, Listing], plan: Plan) -> None:
    """Add to the listings, in place, whatever is new in a plan that was made from a store's study.

    Such a sweep has no file, and retires nothing. What it adds goes to the file that it most likely
    came from: one that lists the cell, or else one that lists the scenario, or else any. Of several,
    it is the one that was swept last.
    """
    # Which file lists what is looked up as it was before any of these additions.
    cells_by_file = {name: set(listing.cells) for name, listing in listings.items()}
    ids_by_file = {
        name: {scenario: set(ids) for scenario, ids in listing.questions.items()}
        for name, listing in listings.items()
    }
    for cell in plan.cells:
        key = cell.key
        files_with_cell = [name for name, cells in cells_by_file.items() if key in cells]
        new_ids = list(dict.fromkeys(prompt.question_id for prompt in cell.base_prompts))
        for name in files_with_cell:
            listed_ids = ids_by_file[name].get(key.scenario, set())
            new_ids = [group_id for group_id in new_ids if group_id not in listed_ids]
        if not new_ids:
            continue
        files_with_scenario = [name for name, ids in ids_by_file.items() if key.scenario in ids]
        candidates = files_with_cell or files_with_scenario or list(cells_by_file)
        file_name = max(candidates, key=lambda name: listings[name].swept_at, default=UNCLAIMED)
        listings[file_name] = with_additions(
            listings.get(file_name, Listing()), cells=[key], questions={key.scenario: new_ids}
        )

    # The study of another store brings its judges, its `min_effect` and its contrasts with it.
    update_stored_judges(listings, plan.source.written.judge_records())
    add_unclaimed_min_effect(listings, plan.study.min_effect)
    listed_pairs = {contrast.pair for contrast in listed_contrasts(listings.values())}
    new_contrasts = [
        contrast for contrast in plan.study.comparisons() if contrast.pair not in listed_pairs
    ]
    if new_contrasts:
        unclaimed = listings.get(UNCLAIMED, Listing())
        listings[UNCLAIMED] = with_additions(unclaimed, contrasts=new_contrasts)


def update_stored_judges(listings: dict[str, Listing], judges: list[JudgeRecord]) -> None:
    """Record, in place, the judges of a study that was read from a store.

    Each takes the place of the listed judge of its name, since `self` may now cover more models.
    """
    listed = {judge.name: judge for judge in listed_judges(listings.values())}
    for judge in judges:
        if judge.name not in listed:
            listings.setdefault(UNCLAIMED, Listing()).judges.append(judge)
            continue
        for listing in listings.values():
            listing.judges = [
                judge if other is listed[judge.name] else other for other in listing.judges
            ]


def _planned_group_ids(plan: Plan) -> dict[str, list[str]]:
    """Return the ids of the groups that any cell of the plan asks, by scenario and in order."""
    ids: dict[str, dict[str, None]] = {}  # dicts, as ordered sets
    for cell in plan.cells:
        scenario_ids = ids.setdefault(cell.key.scenario, {})
        scenario_ids.update(dict.fromkeys(prompt.question_id for prompt in cell.base_prompts))
    return {scenario: list(scenario_ids) for scenario, scenario_ids in ids.items()}


def _groups_known_to_store(
    plan: Plan, prompts: Prompts, previous: Listing, planned_ids: dict[str, list[str]]
) -> dict[str, list[GroupTemplate]]:
    """Return the study's groups whose Actor's text the store holds, or held before a drop.

    They are by scenario, and include groups in wordings that the plan leaves out.
    """
    known_ids = {scenario: set(ids) for scenario, ids in previous.questions.items()}
    for cell, cell_prompts in prompts.items():
        scenario_ids = known_ids.setdefault(cell.scenario, set())
        scenario_ids.update(prompt.question_id for prompt in cell_prompts)
    groups = {}
    for name, scenario in plan.source.scenarios_with_all_wordings.items():
        if name not in known_ids:
            continue
        # Every item in every wording could be far more than the store or the plan has. So the
        # further wordings are searched only if the store has something that the plan lacks.
        plan_has_all = known_ids[name].issubset(planned_ids.get(name, []))
        wordings = plan.study.wordings if plan_has_all else None
        # An id begins with a hash of the Actor's text. Matching only that also finds the groups
        # whose Mentalizer was edited.
        actor_digests = set(map(actor_digest, known_ids[name]))
        groups[name] = group_templates(scenario, wordings, actor_digests)
    return groups


def _list_cell(
    key: CellKey, planned_cell: Cell | None, groups: list[GroupTemplate], factory: CellFactory
) -> ListedCell:
    """Return a cell with its planned prompts, if any, and the prompts of the other `groups`."""
    planned_prompts = planned_cell.base_prompts if planned_cell else []
    planned_ids = {prompt.question_id for prompt in planned_prompts}
    other_groups = [group for group in groups if group.id not in planned_ids]
    unplanned_cell = factory.make_cell(key, factory.make_prompts(key, other_groups))
    # Both lists are numbered from 0, and must not share a number.
    offset = len(planned_prompts)
    unplanned = [_with_number_offset(prompt, offset) for prompt in unplanned_cell.prompts]
    if planned_cell is None:
        return ListedCell(unplanned_cell, is_planned=False, unplanned=unplanned)
    return ListedCell(planned_cell, is_planned=True, unplanned=unplanned)


def _with_number_offset(prompt: Prompt, offset: int) -> Prompt:
    """Return a copy of the prompt with its number, and any parent's number, raised by `offset`."""
    parent = None if prompt.parent_prompt is None else prompt.parent_prompt + offset
    return replace(prompt, number=prompt.number + offset, parent_prompt=parent)


def _in_study_order(keys: Iterable[CellKey], study: Study) -> list[CellKey]:
    """Sort cells by the places that the study gives their model, then scenario, then variant."""
    model_rank, scenario_rank, variant_rank = (
        {name: rank for rank, name in enumerate(names)} for names in study.names_by_kind().values()
    )

    def ranks(key: CellKey) -> tuple[int, int, int]:
        return model_rank[key.model], scenario_rank[key.scenario], variant_rank[key.variant]

    return sorted(keys, key=ranks)
