"""Which study files list what a store holds, and so what is retired.

A store keeps a `Listing` for each study file that was swept into it: the cells, prompt groups and
contrasts that the file had at the time. A prompt group is the prompts of one item and wording, and
a listing has their ids under `questions`. What no file lists is retired: it stays in the store, but
is left out of the tables.

A cell is a model in a scenario under a variant, and a contrast compares two such names.
The listing named UNCLAIMED has what belongs to no file yet, such as all that an older store held.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from pipeline.study.judge_prompt import question_digest
from pipeline.study.min_effect_records import merged_min_effect
from storage.catalog import SELF, UNCLAIMED, Catalog, Contrast, JudgeRecord, Listing, Tombstones
from storage.layout import CellKey
from storage.prompts import Prompts, by_group_id


def listed_prompts(catalog: Catalog, prompts: Prompts, listings: Iterable[Listing]) -> Prompts:
    """Return the prompts that these listings have, and the imported ones, which need no listing."""
    id_sets_by_cell: dict[CellKey, list[set[str]]] = defaultdict(list)  # a set for each listing
    for listing in listings:
        ids_by_scenario = {scenario: set(ids) for scenario, ids in listing.questions.items()}
        for cell in listing.cells:
            id_sets_by_cell[cell].append(ids_by_scenario.get(cell.scenario, set()))

    listed: Prompts = {}
    for record in catalog.cells:
        for group_id, group in by_group_id(prompts[record.key]).items():
            # A whole group has a prompt for each role in each rotation (order of the options). What
            # is left of one after a role's text was edited cannot be scored.
            is_complete = len(group) == len(record.roles) * group[0].rotations
            is_listed = any(group_id in ids for ids in id_sets_by_cell[record.key])
            if record.imports or (is_complete and is_listed):
                listed.setdefault(record.key, []).extend(group)
    return listed


def mark_retired(catalog: Catalog, prompts: Prompts, listings: Iterable[Listing]) -> None:
    """Set each prompt's `retired`, in place, by whether any of these listings has it."""
    listed = listed_prompts(catalog, prompts, listings)
    for cell, cell_prompts in prompts.items():
        listed_keys = {prompt.key for prompt in listed.get(cell, [])}
        for prompt in cell_prompts:
            prompt.retired = prompt.key not in listed_keys


def distinct_contrasts(contrasts: Iterable[Contrast]) -> list[Contrast]:
    """Return one contrast for each pair of names: the last that is given."""
    return list({contrast.pair: contrast for contrast in contrasts}.values())


def listed_contrasts(listings: Iterable[Listing]) -> list[Contrast]:
    """Return the contrasts that these listings have, one for each pair of names.

    Where two files list one pair, the file that was swept last prevails.
    """
    oldest_first = sorted(listings, key=lambda listing: listing.swept_at)
    return distinct_contrasts(
        contrast for listing in oldest_first for contrast in listing.contrasts
    )


def distinct_judges(judges: Iterable[JudgeRecord]) -> list[JudgeRecord]:
    """Return one judge for each name: the last that is given.

    A judge whose model is `self` keeps the models of the earlier ones that ask the same question.
    """
    by_name: dict[str, JudgeRecord] = {}
    for judge in judges:
        earlier = by_name.get(judge.name)
        by_name[judge.name] = judge
        if earlier is None or not earlier.model == judge.model == SELF:
            continue
        if question_digest(earlier) == question_digest(judge):
            by_name[judge.name] = replace(judge, settings=earlier.settings | judge.settings)
    return list(by_name.values())


def listed_judges(listings: Iterable[Listing]) -> list[JudgeRecord]:
    """Return the judges that these listings have. Of two of one name, the later swept prevails."""
    oldest_first = sorted(listings, key=lambda listing: listing.swept_at)
    return distinct_judges(judge for listing in oldest_first for judge in listing.judges)


def with_additions(
    listing: Listing,
    *,
    cells: Iterable[CellKey] = (),
    questions: Mapping[str, Iterable[str]] | None = None,
    contrasts: Iterable[Contrast] = (),
) -> Listing:
    """Return a copy of the listing that also has these cells, group ids and contrasts."""
    ids_by_scenario = dict(listing.questions)
    for scenario, new_ids in (questions or {}).items():
        old_ids = ids_by_scenario.get(scenario, [])
        ids_by_scenario[scenario] = list(dict.fromkeys([*old_ids, *new_ids]))
    return replace(
        listing,
        cells=list(dict.fromkeys([*listing.cells, *cells])),
        questions=ids_by_scenario,
        contrasts=distinct_contrasts([*listing.contrasts, *contrasts]),
    )


def deletions_so_far(before: Listing, after: Listing) -> Tombstones:
    """Return all that a file has ever listed and does not list now, given its last two listings.

    They are kept so that a merge with an older copy of the store does not list them again.
    """
    cells = {*before.deleted.cells, *before.cells} - {*after.cells, *after.skipped}
    groups = {*before.deleted.questions, *_listed_groups(before)} - _listed_groups(after)
    contrasts = {*before.deleted.contrasts, *_listed_pairs(before)} - _listed_pairs(after)
    return Tombstones(cells=sorted(cells), questions=sorted(groups), contrasts=sorted(contrasts))


def merged_listings(
    first: tuple[Catalog, Prompts], second: tuple[Catalog, Prompts]
) -> dict[str, Listing]:
    """Return the listings of two stores as those of one, by the study file's name.

    Where both were swept with one file, the later sweep decides about all that its store holds.
    Whatever only the other store holds stays as it was, unless the file has deleted it. What is
    unclaimed is subject to the deletions of every file.
    """
    first_catalog, first_prompts = first
    second_catalog, second_prompts = second
    listings = dict(first_catalog.listings)
    for name, in_second in second_catalog.listings.items():
        in_first = listings.get(name)
        if in_first is None:
            listings[name] = in_second
        elif in_second.swept_at > in_first.swept_at:
            listings[name] = _merge_two(in_first, in_second, second_catalog, second_prompts)
        else:
            listings[name] = _merge_two(in_second, in_first, first_catalog, first_prompts)
    if UNCLAIMED in listings:
        for name in listings.keys() - {UNCLAIMED}:
            listings[UNCLAIMED] = _without_deleted(listings[UNCLAIMED], listings[name].deleted)
    return listings


def _merge_two(
    earlier: Listing, later: Listing, later_catalog: Catalog, later_prompts: Prompts
) -> Listing:
    """Return a file's later listing, plus whatever in its earlier one the later store never saw."""
    earlier = _without_deleted(earlier, later.deleted)
    known_groups = {
        (cell.scenario, prompt.question_id)
        for cell, cell_prompts in later_prompts.items()
        for prompt in cell_prompts
    }
    known_pairs = {contrast.pair for contrast in later_catalog.contrasts}
    skipped = list(dict.fromkeys([*later.skipped, *earlier.skipped]))
    return with_additions(
        replace(later, skipped=skipped, min_effect=merged_min_effect(later, earlier)),
        # `later_prompts` has a key for each cell that the later store holds.
        cells=[cell for cell in earlier.cells if cell not in later_prompts],
        questions=_group_ids_except(earlier, known_groups),
        contrasts=[contrast for contrast in earlier.contrasts if contrast.pair not in known_pairs],
    )


def _without_deleted(listing: Listing, deleted: Tombstones) -> Listing:
    """Return a copy of the listing without these deleted cells, groups and contrasts."""
    deleted_cells = set(deleted.cells)
    return replace(
        listing,
        cells=[cell for cell in listing.cells if cell not in deleted_cells],
        questions=_group_ids_except(listing, set(deleted.questions)),
        contrasts=[
            contrast for contrast in listing.contrasts if contrast.pair not in deleted.contrasts
        ],
    )


def _group_ids_except(
    listing: Listing, excluded: Container[tuple[str, str]]
) -> dict[str, list[str]]:
    """Return the listing's group ids by scenario, less the excluded pairs of scenario and id."""
    return {
        scenario: [group_id for group_id in ids if (scenario, group_id) not in excluded]
        for scenario, ids in listing.questions.items()
    }


def _listed_groups(listing: Listing) -> set[tuple[str, str]]:
    """Return the scenario and the id of each group in the listing."""
    return {(scenario, group_id) for scenario, ids in listing.questions.items() for group_id in ids}


def _listed_pairs(listing: Listing) -> set[tuple[str, ...]]:
    """Return what identifies each contrast in the listing: its kind and its two names."""
    return {contrast.pair for contrast in listing.contrasts}
