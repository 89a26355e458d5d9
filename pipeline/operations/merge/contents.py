"""Combines, in memory, all that several stores hold except their samples. Nothing is written.

A cell is one model, scenario and variant. A prompt group is the prompts of one item and wording. It
has an id (`question_id`), made from its text, and a position, which is its item and wording. A
listing records what one study file asks for, and a prompt that no listing has is retired: it is
kept, but does not count in the tables. The others are current.

Besides samples, a local model may have two kinds of score from token probabilities. Exact scores
are each option's probability. Scored completions are the Actor's replies, with their likelihood
under each role's prompt.
"""

from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from pipeline.operations.merge.conflicts import ConflictCheck, shared_scenarios
from pipeline.operations.merge.run_records import merge_runs, merge_settlements
from pipeline.study.listings import (
    distinct_contrasts,
    distinct_judges,
    mark_retired,
    merged_listings,
)
from pipeline.study.reconcile.matching import PromptMatcher
from pipeline.study.reconcile.positions import (
    Positions,
    apply_aliases,
    assign_positions,
    find_aliases,
    find_conflicts,
    positions_in,
)
from pipeline.study.reconcile.records import forget_outdated_scores, with_unused_ids
from pipeline.study.reconcile.study_record import (
    joined_study,
    with_trajectories_of,
    without_unlisted,
)
from storage.catalog import CellRecord
from storage.contents import Contents, Renumbering
from storage.layout import CellKey
from storage.prompts import Prompt, Prompts

# These columns identify the scores of one prompt. The fingerprint says how they were computed.
_SCORED_PROMPT = [*CellKey._fields, "prompt", "fingerprint"]


@dataclass
class MergedContents:
    """The contents of a destination store, to which those of other stores are added in place.

    Where stores disagree on something that may change freely, such as a label's other spellings, the
    store that came first wins.
    """

    contents: Contents
    name: str  # The destination's name in messages.
    notes: list[str] = field(default_factory=list)  # Sentences for the user.

    def add(self, source: Contents, source_name: str) -> Renumbering:
        """Add another store's contents, and return the number that each of its prompts now has.

        Raise InputError if the two conflict. `source` is changed along the way.
        """
        merged = self.contents
        checker = ConflictCheck(self.name, source_name)
        checker.check_settings(merged, source)

        _share_ids_and_listings(merged, source)
        existing_positions = positions_in(merged.prompts)
        incoming_positions = positions_in(source.prompts)
        position_conflicts = list(find_conflicts(existing_positions, incoming_positions))

        prompt_numbers = {
            cell: _match_prompts(merged.prompts.get(cell, []), prompts).numbers()
            for cell, prompts in source.prompts.items()
        }
        source = source.renumbered(prompt_numbers)

        # Each store keeps a copy of its study. `without_unlisted` removes from a copy the entries
        # whose prompts are all retired.
        merged.study = joined_study(
            without_unlisted(merged.study, merged.prompts),
            merged.prompts,
            without_unlisted(source.study, source.prompts),
            source.prompts,
        )
        # Scenarios come before cells, so that only the destination's count as already in use.
        self._add_scenarios(source, source_name)
        self._add_cells(source)
        merged.study = with_trajectories_of(merged.study, merged.catalog.cells)
        mark_retired(merged.catalog, merged.prompts, merged.catalog.listings.values())
        checker.check_texts(merged.prompts, position_conflicts)
        _reassign_positions(merged.prompts, existing_positions, incoming_positions)
        merged.study = without_unlisted(merged.study, merged.prompts)

        self._add_exact_scores(source)
        self._add_scored_completions(source)
        self._add_runs_and_catalog(source)
        return prompt_numbers

    def _add_scenarios(self, source: Contents, source_name: str) -> None:
        """Add the source's scenarios, which are the rules by which replies are read.

        One that already has cells here keeps its rules, and gets a note if the source's differ.
        """
        scenarios = self.contents.catalog.scenarios
        for scenario in shared_scenarios(self.contents, source):
            existing = scenarios[scenario]
            incoming = source.catalog.scenarios[scenario]
            differing_keys = [
                key
                for key in existing.__struct_fields__
                if getattr(existing, key) != getattr(incoming, key)
            ]
            if differing_keys:
                self.notes.append(
                    f"{source_name} gives {scenario} other {', '.join(differing_keys)}; those of "
                    f"{self.name} are used."
                )
        in_use = {cell.scenario: scenarios[cell.scenario] for cell in self.contents.prompts}
        scenarios.update(source.catalog.scenarios | in_use)

    def _add_cells(self, source: Contents) -> None:
        """Add the source's cells and their prompts, which must already be renumbered."""
        merged = self.contents
        records = {record.key: record for record in merged.catalog.cells}
        # Exact scores depend on such things as a scenario's answer prefix. These are the values in
        # use here, by kind and name, as in ("scenario", "password").
        exact_contexts = {}
        for record in merged.catalog.cells:
            for kind, context in record.exact_context.items():
                exact_contexts[kind, getattr(record.key, kind)] = context

        for record in source.catalog.cells:
            cell = record.key
            # If the source's values differ, this clears its prompts' `exact_fingerprint`, so that
            # `_add_exact_scores` leaves those scores out.
            forget_outdated_scores(record, source.prompts[cell], exact_contexts)
            if cell in records:
                records[cell] = _merge_cell_records(records[cell], record)
            else:
                records[cell] = record
            merged.prompts[cell] = _merge_prompts(
                merged.prompts.get(cell, []), source.prompts[cell]
            )
        merged.catalog.cells = list(records.values())

    def _add_exact_scores(self, source: Contents) -> None:
        """Add the exact option scores that are missing here, and remove any that are outdated."""
        merged = self.contents
        key_columns = [*_SCORED_PROMPT, "role"]
        missing = source.exact.join(merged.exact, key_columns, how="anti")
        scores = pl.concat([merged.exact, missing])
        current_keys = {
            (*cell, prompt.number, prompt.exact_fingerprint, prompt.role)
            for cell, prompts in merged.prompts.items()
            for prompt in prompts
        }
        is_current = [key in current_keys for key in scores.select(key_columns).iter_rows()]
        merged.exact = scores.filter(pl.Series(is_current, dtype=pl.Boolean))

    def _add_scored_completions(self, source: Contents) -> None:
        """Keep, for each prompt, the scored completions of the store that has more.

        Two draws may give the same completion, so copies cannot be recognised and the two sets
        cannot be joined. They cost no money to draw again. In a tie, the destination's stay.
        """
        merged = self.contents
        # The column `store` is 0 for the destination, and 1 for the source.
        both = pl.concat(
            [merged.completions.with_columns(store=0), source.completions.with_columns(store=1)]
        )
        sizes = both.group_by(*_SCORED_PROMPT, "store").len()
        largest_first = sizes.sort("len", "store", descending=[True, False])
        larger_sets = largest_first.unique(_SCORED_PROMPT, keep="first")
        merged.completions = both.join(larger_sets, [*_SCORED_PROMPT, "store"], how="semi").drop(
            "store"
        )

    def _add_runs_and_catalog(self, source: Contents) -> None:
        """Add the source's runs with their spend, and the parts of its catalog not yet added."""
        merged = self.contents
        catalog = merged.catalog
        merged.runs = merge_runs(merged.runs, source.runs)
        catalog.prices = source.catalog.prices | catalog.prices
        catalog.settlement = merge_settlements(catalog, source.catalog.settlement, merged.runs)
        catalog.metadata = source.catalog.metadata | catalog.metadata
        catalog.contrasts = distinct_contrasts([*source.catalog.contrasts, *catalog.contrasts])
        catalog.judges = distinct_judges([*source.catalog.judges, *catalog.judges])
        reasons_by_skipped_cell = dict(catalog.skipped) | dict(source.catalog.skipped)
        catalog.skipped = list(reasons_by_skipped_cell.items())


def _share_ids_and_listings(merged: Contents, source: Contents) -> None:
    """Make both stores agree, in place, on the ids of their prompt groups and on what is retired.

    A group whose text is not fully known, such as an imported one, takes the id of the group that
    has its position in the other store.
    """
    id_aliases = find_aliases(positions_in(merged.prompts), positions_in(source.prompts))
    for contents in (merged, source):
        apply_aliases(id_aliases, contents.prompts, contents.catalog.listings.values())
    merged.catalog.listings = merged_listings(
        (merged.catalog, merged.prompts), (source.catalog, source.prompts)
    )
    for contents in (merged, source):
        mark_retired(contents.catalog, contents.prompts, merged.catalog.listings.values())


def _reassign_positions(prompts: Prompts, existing: Positions, incoming: Positions) -> None:
    """Give each merged prompt group a position, in place.

    A current group keeps the position that it had in the destination. The incoming groups and
    the retired ones are fitted in around those.
    """
    not_retired = {
        cell: [prompt for prompt in cell_prompts if not prompt.retired]
        for cell, cell_prompts in prompts.items()
    }
    current_positions = positions_in(not_retired)
    fixed: Positions = {}
    movable: Positions = {scenario: dict(by_id) for scenario, by_id in incoming.items()}
    for scenario, positions_by_id in existing.items():
        fixed[scenario] = {}
        movable.setdefault(scenario, {})
        for group_id, position in positions_by_id.items():
            if group_id in current_positions.get(scenario, {}):
                fixed[scenario][group_id] = position
            else:
                movable[scenario][group_id] = position
    assign_positions(prompts, fixed, movable)


def _match_prompts(existing: list[Prompt], incoming: list[Prompt]) -> PromptMatcher:
    """Pair a cell's incoming prompts with the existing ones that have the same content.

    Whole groups are paired first. A single prompt is then paired across groups only if one of the
    two is retired, so two different current groups never share a prompt's samples.
    """
    existing_current, existing_retired = _split_retired(existing)
    incoming_current, incoming_retired = _split_retired(incoming)
    matcher = PromptMatcher(  # The constructor pairs the whole groups.
        existing_current + existing_retired, incoming_current + incoming_retired
    )
    matcher.pair_singly(existing_retired, incoming_current)
    matcher.pair_singly(existing_current + existing_retired, incoming_retired)
    return matcher


def _split_retired(prompts: list[Prompt]) -> tuple[list[Prompt], list[Prompt]]:
    """Return the current prompts, and those that are retired."""
    current = [prompt for prompt in prompts if not prompt.retired]
    retired = [prompt for prompt in prompts if prompt.retired]
    return current, retired


def _merge_cell_records(existing: CellRecord, incoming: CellRecord) -> CellRecord:
    """Return the record of a cell that both stores have, with the larger of each target."""
    # The targets are `samples`, its cap `most_samples`, and `lines`, the completions to score.
    default_sampling = existing.default_sampling
    if default_sampling is None:
        default_sampling = incoming.default_sampling
    return replace(
        existing,
        samples=max(existing.samples, incoming.samples),
        lines=max(existing.lines or 0, incoming.lines or 0) or None,
        most_samples=max(existing.most_samples, incoming.most_samples),
        exact_context=existing.exact_context or incoming.exact_context,
        sent=incoming.sent | existing.sent,
        sent_for_scores=incoming.sent_for_scores | existing.sent_for_scores,
        notes=list(dict.fromkeys([*existing.notes, *incoming.notes])),
        # `stopped` says why sampling to a precision ended. It is kept only if both agree.
        stopped=existing.stopped if existing.stopped == incoming.stopped else None,
        trajectory=existing.trajectory or incoming.trajectory,
        imports=incoming.imports | existing.imports,
        has_copied_choices=existing.has_copied_choices or incoming.has_copied_choices,
        default_sampling=default_sampling,
    )


def _merge_prompts(existing: list[Prompt], incoming: list[Prompt]) -> list[Prompt]:
    """Return one cell's prompts from both stores. A prompt that both have has the same key in each.

    Such a prompt keeps the destination's record, unless only the incoming record is current.
    """
    kept = {prompt.key: prompt for prompt in existing}
    added = []
    for prompt in incoming:
        existing_copy = kept.get(prompt.key)
        if existing_copy is None:
            added.append(prompt)
        elif existing_copy.retired and not prompt.retired:
            del kept[prompt.key]
            added.append(prompt)
        else:
            _fill_gaps(existing_copy, prompt)

    # If two groups have one id but different content, the later group gets a new id. Current
    # groups come before retired ones, and the destination's come before the incoming ones.
    kept_current, kept_retired = _split_retired(list(kept.values()))
    added_current, added_retired = _split_retired(added)
    merged = kept_current
    for prompts in (added_current, kept_retired, added_retired):
        ids_in_use = {prompt.question_id for prompt in merged}
        merged += with_unused_ids(prompts, ids_in_use)
    return merged


def _fill_gaps(existing: Prompt, incoming: Prompt) -> None:
    """Copy into a prompt's existing record, in place, whatever only its incoming record has."""
    existing.messages = existing.messages or incoming.messages
    if not incoming.retired:
        # `planned` says that the cell's last sweep asked for the prompt.
        existing.planned = existing.planned or incoming.planned
    if existing.question_id == incoming.question_id:
        existing.exact_fingerprint = existing.exact_fingerprint or incoming.exact_fingerprint
