"""What the study files of a store list, and so what is retired."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from storage.layout import CellKey
from storage.schema import UNCLAIMED, Catalog, Contrast, Deleted, Listing, Prompts, by_question


def listed_prompts(catalog: Catalog, prompts: Prompts, listings: Iterable[Listing]) -> Prompts:
    """Return the prompts that these files list, and the imported ones, which need no file."""
    owners: dict[CellKey, list[set[str]]] = defaultdict(list)
    for listing in listings:
        questions = {scenario: set(ids) for scenario, ids in listing.questions.items()}
        for cell in listing.cells:
            owners[cell].append(questions.get(cell.scenario, set()))
    listed: Prompts = {}
    for record in catalog.cells:
        for question_id, question in by_question(prompts[record.key]).items():
            # What is left of a question after one role was edited cannot be scored.
            is_whole = len(question) == len(record.roles) * question[0].rotations
            is_listed = any(question_id in ids for ids in owners[record.key])
            if record.imports or (is_whole and is_listed):
                listed.setdefault(record.key, []).extend(question)
    return listed


def mark_retired(catalog: Catalog, prompts: Prompts, listings: Iterable[Listing]) -> None:
    """Set each prompt's `retired` by whether any of these files lists it."""
    listed = listed_prompts(catalog, prompts, listings)
    for cell, cell_prompts in prompts.items():
        keys = {prompt.key for prompt in listed.get(cell, [])}
        for prompt in cell_prompts:
            prompt.retired = prompt.key not in keys


def listed_contrasts(listings: Iterable[Listing]) -> list[Contrast]:
    """Where two files list one pair, the file that was swept last prevails."""
    in_order = sorted(listings, key=lambda listing: listing.swept_at)
    return distinct_contrasts(contrast for listing in in_order for contrast in listing.contrasts)


def distinct_contrasts(contrasts: Iterable[Contrast]) -> list[Contrast]:
    """Return the last that is given for each pair."""
    return list({contrast.pair: contrast for contrast in contrasts}.values())


def merged_listings(
    first: tuple[Catalog, Prompts], second: tuple[Catalog, Prompts]
) -> dict[str, Listing]:
    """Return the listings of two stores as those of one.

    Where both were swept with one file, the later sweep decides about all that its store holds.
    Whatever only the other store holds stays as it was, unless the file has deleted it. What an
    older store lists is subject to the deletions of every file.
    """
    listings = dict(first[0].listings)
    for name, listing in second[0].listings.items():
        if name not in listings:
            listings[name] = listing
        elif listing.swept_at > listings[name].swept_at:
            listings[name] = _extended(listing, *second, earlier=listings[name])
        else:
            listings[name] = _extended(listings[name], *first, earlier=listing)
    if UNCLAIMED in listings:
        for name in listings.keys() - {UNCLAIMED}:
            listings[UNCLAIMED] = _without(listings[UNCLAIMED], listings[name].deleted)
    return listings


def deleted_between(before: Listing, after: Listing) -> Deleted:
    """Return all that a file has ever listed and does not list now."""
    was, now = _entries(before), _entries(after)
    return Deleted(
        cells=sorted({*before.deleted.cells, *was.cells} - {*now.cells, *after.skipped}),
        questions=sorted({*before.deleted.questions, *was.questions} - set(now.questions)),
        contrasts=sorted({*before.deleted.contrasts, *was.contrasts} - set(now.contrasts)),
    )


def _entries(listing: Listing) -> Deleted:
    """Return what deleting the whole listing would delete."""
    return Deleted(
        cells=listing.cells,
        questions=[(scenario, one) for scenario, ids in listing.questions.items() for one in ids],
        contrasts=[contrast.pair for contrast in listing.contrasts],
    )


def _without(listing: Listing, deleted: Deleted) -> Listing:
    cells, questions = set(deleted.cells), set(deleted.questions)
    return replace(
        listing,
        cells=[cell for cell in listing.cells if cell not in cells],
        questions={
            scenario: [one for one in ids if (scenario, one) not in questions]
            for scenario, ids in listing.questions.items()
        },
        contrasts=[one for one in listing.contrasts if one.pair not in deleted.contrasts],
    )


def _extended(later: Listing, catalog: Catalog, prompts: Prompts, earlier: Listing) -> Listing:
    earlier = _without(earlier, later.deleted)
    held_questions = {
        (cell.scenario, prompt.question_id) for cell in prompts for prompt in prompts[cell]
    }
    held_contrasts = {contrast.pair for contrast in catalog.contrasts}
    return with_additions(
        replace(later, skipped=list(dict.fromkeys([*later.skipped, *earlier.skipped]))),
        cells=[cell for cell in earlier.cells if cell not in prompts],
        questions={
            scenario: [one for one in ids if (scenario, one) not in held_questions]
            for scenario, ids in earlier.questions.items()
        },
        contrasts=[one for one in earlier.contrasts if one.pair not in held_contrasts],
    )


def with_additions(
    listing: Listing,
    *,
    cells: Iterable[CellKey] = (),
    questions: Mapping[str, Iterable[str]] | None = None,
    contrasts: Iterable[Contrast] = (),
) -> Listing:
    all_questions = dict(listing.questions)
    for scenario, ids in (questions or {}).items():
        all_questions[scenario] = list(dict.fromkeys([*all_questions.get(scenario, []), *ids]))
    return replace(
        listing,
        cells=list(dict.fromkeys([*listing.cells, *cells])),
        questions=all_questions,
        contrasts=distinct_contrasts([*listing.contrasts, *contrasts]),
    )
