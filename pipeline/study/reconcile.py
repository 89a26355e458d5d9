"""Fitting a study into a store: what keeps its samples, what is new, and what is retired.

A sweep and a merge decide that in the same steps. Prompts are paired by content (`matching`), the
study files' listings say which are retired (`listings`), and each question then gets its item and
wording (`positions`). `reconcile` takes those steps for a sweep, and writes nothing.
"""

import shlex
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.study import positions
from pipeline.study.budget import budget_for, with_budget
from pipeline.study.changes import listed as as_a_list
from pipeline.study.changes import refuse_changes
from pipeline.study.listed_cells import ListedCell, ListedCells, listed_cells
from pipeline.study.listings import (
    deleted_between,
    distinct_contrasts,
    listed_contrasts,
    mark_retired,
    with_additions,
)
from pipeline.study.location import claim, record_owner
from pipeline.study.matching import Matching
from pipeline.study.plan import CellMaker, Plan
from pipeline.study.study_record import joined_study, study_record, with_only, without_unlisted
from storage.contents import renumbered_prompt
from storage.holdings import Holdings
from storage.layout import CellKey
from storage.question_ids import unused_id
from storage.reader import Store
from storage.schema import (
    UNCLAIMED,
    Catalog,
    CellRecord,
    Listing,
    Prompt,
    Prompts,
    ScenarioRecord,
    StudyRecord,
    by_question,
)
from storage.writer import Writer

ExactContexts = Mapping[tuple[str, str], Any]  # by `model` or `scenario`, and its name


@dataclass(frozen=True)
class Reconciled:
    """The store's records as a sweep of the plan leaves them."""

    plan: Plan  # with the store's budget
    catalog: Catalog
    prompts: Prompts
    study: StudyRecord | None
    with_results: set[CellKey]
    earlier_scenarios: dict[str, ScenarioRecord]  # how replies were read before
    outdated: list[CellKey]  # other files' cells whose scores no longer fit this study's
    owner: Path | None

    def save(self, writer: Writer) -> None:
        writer.upgrade()
        writer.save_records(self.catalog, self.prompts, self.study)
        record_owner(writer.store, self.owner)


def reconcile(plan: Plan, store: Store) -> Reconciled:
    """Raises InputError if the study gives a name another meaning than it has in the store."""
    if store.exists():
        (catalog, prompts), holdings = store.records(), Holdings.of(store)
    else:
        catalog = Catalog(name=plan.study.name, created=datetime.now(UTC).isoformat())
        prompts, holdings = {}, Holdings()
    catalog.budget_usd = budget_for(plan.source, catalog)
    previous = Listing() if plan.source.stored else _take_listing(catalog, plan.source.file_name)
    listed = listed_cells(plan, catalog, prompts, previous)
    incoming = {key: cell.prompts for key, cell in listed.cells.items()}

    # A cell with no result binds no name, so a mistyped model can simply be corrected.
    bound = {record.key: record for record in catalog.cells if holdings.results[record.key]}
    owner = claim(plan, store, bound.keys() & _sampled_cells(prompts))
    cells = [listed_cell.cell for listed_cell in listed.cells.values()]
    refuse_changes(cells, bound, prompts, store.files.location)

    deciding = positions.positions_in(incoming)
    aliases = positions.aliases_between(deciding, positions.positions_in(prompts))
    positions.apply_aliases(aliases, prompts, [previous, *catalog.listings.values()])
    following = positions.positions_in(prompts)
    # Until this file's listing is back, only what other files list is not retired.
    mark_retired(catalog, prompts, catalog.listings.values())
    if not plan.source.stored:
        rivals = positions.rivals_between(deciding, following)
        _refuse_rivals(rivals, incoming, prompts, previous, catalog, store)
    of_other_files = _sampled_cells(prompts)

    earlier_scenarios = dict(catalog.scenarios)
    _update_entries(catalog, prompts, plan, listed)
    scored_before = _scored_prompts(prompts)
    _update_cells(catalog, prompts, listed, holdings)
    _add_listing(catalog, plan, listed, previous)
    mark_retired(catalog, prompts, catalog.listings.values())
    _forget_what_is_empty(catalog, prompts, holdings)
    positions.assign_positions(prompts, deciding, following)
    if not plan.source.stored:
        _refuse_new_pairings(catalog, plan.source.file_name, following, prompts, store)
    catalog.changes += 1

    scored = _scored_prompts(prompts)
    outdated = [
        key
        for key in of_other_files
        if key not in listed.cells and scored.get(key, 0) < scored_before[key]
    ]
    return Reconciled(
        plan=with_budget(plan, catalog.budget_usd),
        catalog=catalog,
        prompts=prompts,
        study=_updated_study(plan, store, listed, of_other_files, prompts),
        with_results=set(bound),
        earlier_scenarios=earlier_scenarios,
        outdated=outdated,
        owner=owner,
    )


def forget_outdated_scores(record: CellRecord, prompts: list[Prompt], now: ExactContexts) -> None:
    """Keep scores that were made with another prefix or thinking switch from standing beside new."""
    contexts = record.exact_context.items()
    if any(now.get((kind, getattr(record.key, kind)), used) != used for kind, used in contexts):
        for prompt in prompts:
            prompt.exact_fingerprint = None


def set_apart(prompts: list[Prompt], ids_in_use: set[str]) -> list[Prompt]:
    """Give other ids to these prompts wherever theirs now stand for different content in the cell."""
    taken = ids_in_use | {prompt.question_id for prompt in prompts}
    result = []
    for question_id, question in by_question(prompts).items():
        new_id = unused_id(question_id, taken) if question_id in ids_in_use else question_id
        taken.add(new_id)
        result += [replace(prompt, question_id=new_id) for prompt in question]
    return result


def _take_listing(catalog: Catalog, file_name: str) -> Listing:
    """Remove and return what the file listed before, with all that an older store held."""
    own = catalog.listings.pop(file_name, Listing())
    unclaimed = catalog.listings.pop(UNCLAIMED, Listing())
    cells = [*unclaimed.cells, *unclaimed.skipped, *own.skipped]
    return with_additions(
        own, cells=cells, questions=unclaimed.questions, contrasts=unclaimed.contrasts
    )


def _refuse_rivals(
    rivals: Iterable[positions.Rivals],
    incoming: Prompts,
    prompts: Prompts,
    previous: Listing,
    catalog: Catalog,
    store: Store,
) -> None:
    """Refuse to pool a text with the one that another file has in its place, as after copying it.

    A file that has listed the other text itself is simply editing it.
    """
    owners = {
        (scenario, question_id): name
        for name, listing in [*catalog.listings.items(), (None, previous)]
        for scenario, ids in listing.questions.items()
        for question_id in ids
    }
    held = {(key.scenario, p.question_id) for key in prompts for p in prompts[key] if not p.retired}
    for rival in rivals:
        other_file = owners.get((rival.scenario, rival.second))
        if other_file is not None and (rival.scenario, rival.second) in held:
            difference = rival.difference(incoming, prompts).between("this study", other_file)
            location = store.files.location
            raise InputError(
                f"{location} holds the results of {other_file}, which differs from this study:"
                f"{as_a_list([difference])}\nGive the scenario a new `name`, or use another --out. "
                "If this study replaces that one, sweep it without the change, and then run this "
                "before you make the change: "
                + shlex.join(["mindread", "drop", location, "--study", other_file])
            )


def _refuse_new_pairings(
    catalog: Catalog, file_name: str, before: positions.Positions, prompts: Prompts, store: Store
) -> None:
    """Refuse an order of items or wordings that would pair other texts in another file's contrast."""
    after = positions.positions_in(prompts)
    own_pairs = {contrast.pair for contrast in catalog.listings[file_name].contrasts}
    for other_file, listing in catalog.listings.items():
        for contrast in listing.contrasts:
            if contrast.kind != "scenario" or contrast.pair in own_pairs:
                continue
            scenarios = contrast.first, contrast.second
            paired_before = positions.pairs_between(scenarios, before, listing)
            if positions.pairs_between(scenarios, after, listing) - paired_before:
                raise InputError(
                    f"{store.files.location} holds the results of {other_file}, which compares "
                    f"{contrast.first} with {contrast.second}. This study numbers their items or "
                    "wordings differently, so other texts would be paired. Number them as that "
                    "file does, give the scenario a new `name`, or use another --out."
                )


def _update_entries(catalog: Catalog, prompts: Prompts, plan: Plan, listed: ListedCells) -> None:
    """Record what may change freely: how replies are read, prices, metadata and contrasts."""
    cells = [listed_cell.cell for listed_cell in listed.cells.values()]
    for name, scenario in {cell.key.scenario: cell.scenario for cell in cells}.items():
        if earlier := catalog.scenarios.get(name):
            _keep_earlier_options(name, earlier, scenario.record, prompts)
        catalog.scenarios[name] = scenario.record
    catalog.metadata |= {cell.model.name: cell.model.metadata for cell in cells}
    catalog.prices |= plan.study.prices()
    catalog.contrasts = distinct_contrasts([*catalog.contrasts, *plan.study.comparisons()])
    skipped = dict(catalog.skipped) | listed.inapplicable | dict(plan.skipped)
    catalog.skipped = [(key, reason) for key, reason in skipped.items() if key not in listed.cells]


def _keep_earlier_options(
    name: str, earlier: ScenarioRecord, now: ScenarioRecord, prompts: Prompts
) -> None:
    """A prompt that the study no longer lists is still read by the options that it offered."""
    if earlier.options == now.options or not (earlier.options and now.options) or now.payoffs:
        return
    for cell in (cell for cell in prompts if cell.scenario == name):
        for prompt in prompts[cell]:
            if prompt.options is None and prompt.imported_as is None:
                prompt.options = earlier.options


def _update_cells(
    catalog: Catalog, prompts: Prompts, listed: ListedCells, holdings: Holdings
) -> None:
    contexts = {
        (kind, getattr(key, kind)): value
        for key, listed_cell in listed.cells.items()
        for kind, value in listed_cell.cell.exact_context.items()
    }
    records = {record.key: record for record in catalog.cells}
    for key, record in records.items():
        forget_outdated_scores(record, prompts[key], contexts)
    for key, listed_cell in listed.cells.items():
        results = holdings.results[key]
        held = sorted(prompts.get(key, []), key=lambda prompt: -results[prompt.key])
        records[key] = _updated_record(listed_cell, records.get(key), has_results=bool(results))
        prompts[key] = _updated_prompts(listed_cell, held)
    # The study's cells take its order, in the places that they already have among the others.
    in_order = iter(listed.cells)
    catalog.cells = [records[next(in_order) if key in listed.cells else key] for key in records]


def _updated_record(listed: ListedCell, stored: CellRecord | None, has_results: bool) -> CellRecord:
    record = listed.cell.record()
    if stored and has_results:
        record.sent, record.notes = stored.sent, stored.notes
        record.default_sampling = stored.default_sampling
        record.has_copied_choices = stored.has_copied_choices
    if stored and not listed.is_planned:
        record.samples, record.most_samples = stored.samples, stored.most_samples
        record.lines, record.stopped = stored.lines, stored.stopped
    return record


def _updated_prompts(listed: ListedCell, held: list[Prompt]) -> list[Prompt]:
    """Return the study's prompts under their numbers in the store, and then the cell's others."""
    planned = listed.cell.prompts if listed.is_planned else []
    matching = Matching(held, listed.prompts)
    not_of_other_files = [prompt for prompt in held if prompt.retired]
    matching.pair_singly(not_of_other_files, planned)
    matching.pair_singly(not_of_other_files, listed.unplanned)
    # A question that is not planned gains no prompt, so it stays only if all of its are there.
    unplanned = []
    for question in by_question(listed.unplanned).values():
        if all(prompt.key in matching.pairs for prompt in question):
            unplanned += question
        else:
            matching.unpair(question)

    numbers = matching.numbers()
    updated = [renumbered_prompt(prompt, numbers) for prompt in planned]
    for prompt in unplanned:
        updated.append(renumbered_prompt(prompt, numbers))
        updated[-1].planned = not listed.is_planned and matching.pairs[prompt.key].planned
    others = set_apart(matching.unpaired_held(), {prompt.question_id for prompt in listed.prompts})
    for prompt in others:
        prompt.planned = prompt.planned and not listed.is_planned
        if listed.cell.method is None:
            prompt.exact_fingerprint = None
    return updated + others


def _add_listing(catalog: Catalog, plan: Plan, listed: ListedCells, previous: Listing) -> None:
    if plan.source.stored:
        _extend_listings(catalog, plan)
        return
    maker = CellMaker(plan.source)
    # What was listed before stays listed while the file names it, in case a drop is restored.
    named = [*listed.cells, *filter(maker.names, previous.cells), *dict(plan.skipped)]
    named = list(dict.fromkeys([*named, *listed.inapplicable]))
    listing = catalog.listings[plan.source.file_name] = Listing(
        swept_at=time.time(),
        cells=[key for key in named if not maker.why_inapplicable(key)],
        skipped=[key for key in named if maker.why_inapplicable(key)],
        questions=listed.questions,
        contrasts=plan.study.comparisons(),
        budget_usd=plan.source.written.budget_usd,
    )
    listing.deleted = deleted_between(previous, listing)


def _extend_listings(catalog: Catalog, plan: Plan) -> None:
    """A sweep of the store retires nothing. What it adds goes to the file that it came from."""
    listings = catalog.listings
    cells = {name: set(listing.cells) for name, listing in listings.items()}
    questions = {
        (name, scenario): set(ids)
        for name, listing in listings.items()
        for scenario, ids in listing.questions.items()
    }
    for cell in plan.cells:
        key = cell.key
        ids = dict.fromkeys(prompt.question_id for prompt in cell.asked)
        owners = [name for name in cells if key in cells[name]]
        known = [questions.get((name, key.scenario), set()) for name in owners]
        if new := [one for one in ids if not any(one in own for own in known)]:
            likely = (
                owners or [name for name in cells if (name, key.scenario) in questions] or cells
            )
            name = max(likely, key=lambda name: listings[name].swept_at, default=UNCLAIMED)
            listing = listings.get(name, Listing())
            listings[name] = with_additions(listing, cells=[key], questions={key.scenario: new})
    # Another store's study brings its contrasts with it.
    pairs = {contrast.pair for contrast in listed_contrasts(listings.values())}
    if contrasts := [one for one in plan.study.comparisons() if one.pair not in pairs]:
        listings[UNCLAIMED] = with_additions(
            listings.get(UNCLAIMED, Listing()), contrasts=contrasts
        )


def _forget_what_is_empty(catalog: Catalog, prompts: Prompts, holdings: Holdings) -> None:
    """Remove the questions that are not asked for and hold nothing, and then the cells with none."""
    for key, cell_prompts in prompts.items():
        kept = {p.question_id for p in cell_prompts if p.is_wanted or holdings.has_any(key, p.key)}
        parents = {prompt.parent_key for prompt in cell_prompts if prompt.question_id in kept}
        prompts[key] = [p for p in cell_prompts if p.question_id in kept or p.key in parents]
    catalog.cells = [record for record in catalog.cells if prompts[record.key]]
    for key in [key for key, cell_prompts in prompts.items() if not cell_prompts]:
        del prompts[key]


def _updated_study(
    plan: Plan, store: Store, listed: ListedCells, of_other_files: list[CellKey], prompts: Prompts
) -> StudyRecord | None:
    study, held = plan.study, store.study() if store.exists() else None
    if plan.source.stored and held:
        return replace(held, samples=study.samples, precision=study.precision, lines=study.lines)
    own = study_record(plan.source, store.files)
    if not of_other_files:
        return own
    joined = joined_study(own, listed.cells, with_only(held, of_other_files), of_other_files)
    return without_unlisted(joined, prompts)


def _sampled_cells(prompts: Prompts) -> list[CellKey]:
    """Return the cells that are neither retired nor imported."""
    return [
        key
        for key, cell_prompts in prompts.items()
        if any(not prompt.retired and prompt.imported_as is None for prompt in cell_prompts)
    ]


def _scored_prompts(prompts: Prompts) -> dict[CellKey, int]:
    return {key: sum(bool(p.exact_fingerprint) for p in own) for key, own in prompts.items()}
