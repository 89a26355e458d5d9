"""Bringing a store's catalog and prompts up to date with what a study lists.

The public functions change the records that they are given, in memory. A prompt group is the prompts
of one item and wording, and they share a `question_id`. A prompt is retired if no study file lists
it. A prompt's `exact_fingerprint` says which stored exact or likelihood scores count for it, so
clearing it takes those scores out of the tables. A cell is a model in a scenario under a variant.
The `holdings` say which prompts have results or failed calls.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from pipeline.study.listings import distinct_contrasts, distinct_judges
from pipeline.study.plan.planner import Plan
from pipeline.study.reconcile.listed_cells import ListedCell, ListedStudy
from pipeline.study.reconcile.matching import PromptMatcher
from storage.catalog import Catalog, CellRecord, ScenarioRecord
from storage.contents import renumbered_prompt
from storage.inventory import Inventory
from storage.prompts import Prompt, Prompts, by_group_id, unused_id

# What scores are made with: a model's `thinking_off` under ("model", its name), and a scenario's
# prefix under ("scenario", its name).
ExactContexts = Mapping[tuple[str, str], Any]


def update_free_settings(
    catalog: Catalog, prompts: Prompts, plan: Plan, listed: ListedStudy
) -> None:
    """Record what a study may change freely: reading rules, prices, contrasts, judges and so on.

    If a scenario's options have changed, its stored prompts are given the old ones as their own.
    """
    cells = [listed_cell.cell for listed_cell in listed.cells.values()]
    scenarios = {cell.key.scenario: cell.scenario for cell in cells}
    for name, scenario in scenarios.items():
        record = scenario.record
        if name in catalog.scenarios:
            _pin_earlier_options(prompts, name, earlier=catalog.scenarios[name], now=record)
        catalog.scenarios[name] = record
    catalog.metadata |= {cell.model.name: cell.model.metadata for cell in cells}
    catalog.prices |= plan.study.prices()
    catalog.contrasts = distinct_contrasts([*catalog.contrasts, *plan.study.comparisons()])
    catalog.judges = distinct_judges([*catalog.judges, *plan.source.written.judge_records()])
    skipped = dict(catalog.skipped) | listed.inapplicable | dict(plan.skipped)
    catalog.skipped = [(key, reason) for key, reason in skipped.items() if key not in listed.cells]


def update_cells(
    catalog: Catalog, prompts: Prompts, listed: ListedStudy, holdings: Inventory
) -> None:
    """Give each listed cell its new record and prompts, keeping the samples that still fit.

    The caller must first mark as retired exactly the prompts that no other study file lists, since
    only those may be taken out of their groups. This also clears outdated fingerprints, in every
    cell of the store.
    """
    contexts = {}
    for key, listed_cell in listed.cells.items():
        for kind, context in listed_cell.cell.exact_context.items():
            contexts[kind, getattr(key, kind)] = context
    records = {record.key: record for record in catalog.cells}
    for key, record in records.items():
        forget_outdated_scores(record, prompts[key], contexts)

    for key, listed_cell in listed.cells.items():
        result_counts = holdings.results[key]
        # Among stored prompts of equal content, the one with most results is to be kept in use.
        stored = sorted(prompts.get(key, []), key=lambda prompt: -result_counts[prompt.key])
        records[key] = _updated_record(listed_cell, records.get(key), bool(result_counts))
        prompts[key] = _updated_prompts(listed_cell, stored)

    # The study's cells take its order, in the places that they already have among the others.
    in_study_order = iter(listed.cells)
    keys = [next(in_study_order) if key in listed.cells else key for key in records]
    catalog.cells = [records[key] for key in keys]


def remove_empty(catalog: Catalog, prompts: Prompts, holdings: Inventory) -> None:
    """Remove the groups that are not asked for and hold nothing, and then the cells with no group.

    A prompt also stays if one that stays is made from its replies.
    """
    for key, cell_prompts in prompts.items():
        kept_ids = {
            prompt.question_id
            for prompt in cell_prompts
            if prompt.is_wanted or holdings.has_any(key, prompt.key)
        }
        parents = {prompt.parent_key for prompt in cell_prompts if prompt.question_id in kept_ids}
        prompts[key] = [
            prompt
            for prompt in cell_prompts
            if prompt.question_id in kept_ids or prompt.key in parents
        ]
    catalog.cells = [record for record in catalog.cells if prompts[record.key]]
    for key in list(prompts):
        if not prompts[key]:
            del prompts[key]


def forget_outdated_scores(record: CellRecord, prompts: list[Prompt], now: ExactContexts) -> None:
    """Clear a cell's fingerprints if its scores were made with another prefix or thinking switch.

    Otherwise the tables would set them beside scores that are made with those in use `now`.
    """
    for kind, used in record.exact_context.items():
        name = getattr(record.key, kind)
        if (kind, name) in now and now[kind, name] != used:
            for prompt in prompts:
                prompt.exact_fingerprint = None


def with_unused_ids(prompts: list[Prompt], ids_in_use: set[str]) -> list[Prompt]:
    """Return copies of the prompts, in which each group whose id is in use has a new id.

    `ids_in_use` are those that now stand for other prompts of the same cell.
    """
    taken = ids_in_use | {prompt.question_id for prompt in prompts}
    copies = []
    for group_id, group in by_group_id(prompts).items():
        new_id = unused_id(group_id, taken) if group_id in ids_in_use else group_id
        taken.add(new_id)
        copies += [replace(prompt, question_id=new_id) for prompt in group]
    return copies


def _pin_earlier_options(
    prompts: Prompts, scenario: str, earlier: ScenarioRecord, now: ScenarioRecord
) -> None:
    """If a scenario's options have changed, write the old ones into its stored prompts.

    A prompt that the study no longer lists is then still read by the options that it offered.
    """
    has_other_options = earlier.options and now.options and earlier.options != now.options
    if not has_other_options or now.payoffs:  # a game's moves must be those of its payoffs
        return
    for cell, cell_prompts in prompts.items():
        if cell.scenario != scenario:
            continue
        for prompt in cell_prompts:
            if prompt.options is None and prompt.imported_as is None:
                prompt.options = earlier.options


def _updated_record(listed: ListedCell, stored: CellRecord | None, has_results: bool) -> CellRecord:
    """Return the cell's record as the study gives it, with what only the stored record knows."""
    record = listed.cell.record()
    if stored is None:
        return record
    if has_results:  # keep what earlier sweeps sent, and found out about the server
        record.sent = stored.sent
        record.sent_for_scores = stored.sent_for_scores
        record.notes = stored.notes
        record.default_sampling = stored.default_sampling
        record.has_copied_choices = stored.has_copied_choices
    if not listed.is_planned:  # keep the targets of the last sweep that ran it
        record.samples = stored.samples
        record.most_samples = stored.most_samples
        record.lines = stored.lines
        record.stopped = stored.stopped
    return record


def _updated_prompts(listed: ListedCell, stored: list[Prompt]) -> list[Prompt]:
    """Return the study's prompts under their numbers in the store, and then the cell's others."""
    # This pairs the study's prompts with stored ones of equal content, whole groups first. A paired
    # prompt takes the stored one's number, and so keeps its samples.
    matcher = PromptMatcher(stored, listed.prompts)
    # A single prompt may be taken out of its group only if no other file lists that group.
    in_no_other_file = [prompt for prompt in stored if prompt.retired]
    matcher.pair_singly(in_no_other_file, listed.planned)
    matcher.pair_singly(in_no_other_file, listed.unplanned)

    # A group that is not planned gains no prompt, so it stays only if the store has all of it.
    kept_unplanned = []
    for group in by_group_id(listed.unplanned).values():
        if all(prompt.key in matcher.pairs for prompt in group):
            kept_unplanned += group
        else:
            matcher.unpair(group)

    # A prompt's `planned` says whether its cell's last sweep asked for it. If this sweep does not
    # run the cell, that stays as it was.
    numbers = matcher.numbers()
    updated = [renumbered_prompt(prompt, numbers) for prompt in listed.planned]
    for prompt in kept_unplanned:
        renumbered = renumbered_prompt(prompt, numbers)
        renumbered.planned = not listed.is_planned and matcher.pairs[prompt.key].planned
        updated.append(renumbered)

    # The other stored prompts stay, with their samples. If the study now uses their group's id for
    # other content, they get an id that no file lists, and so will be retired.
    listed_ids = {prompt.question_id for prompt in listed.prompts}
    unlisted = with_unused_ids(matcher.unpaired_stored(), listed_ids)
    for prompt in unlisted:
        if listed.is_planned:
            prompt.planned = False
        if listed.cell.method is None:
            prompt.exact_fingerprint = None
    return updated + unlisted
