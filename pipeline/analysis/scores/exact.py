"""The exact method: it scores a cell from the probability that the model gives each listed option.

The store has those probabilities for each role and each rotation (order) of the options. Nothing is
sampled, so one prompt's score has no error.

A cell is one model, scenario and variant. The Actor answers a prompt, and the Mentalizer guesses
that answer. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. A fingerprint identifies the settings that a prompt was scored under. A shared Actor is
another cell's Actor, which this cell's Mentalizer predicts. A score that is "left out" is too
unreliable to count in a mean.
"""

from collections import defaultdict

import numpy as np
import polars as pl
from msgspec.structs import replace

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.results import CellResult, MethodProperties
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.scores.interface import CellData, ScoringMethod, pool_prompts
from pipeline.analysis.trust import LOW_OPTION_MASS, has_too_many_doubtful, option_mass_exclusion
from pipeline.analysis.verdict import NOT_YET_SCORED
from pipeline.reading.options import listed_answers
from storage.catalog import ROLES
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey
from storage.reader import Store

# One prompt's stored probabilities: by role and rotation, and then by option.
_Probabilities = dict[tuple[str, int], dict[str, float]]


class ExactMethod(ScoringMethod):
    """Scores the prompts that have current probabilities for every role and rotation."""

    properties = MethodProperties(
        name="exact",
        description="by exact probabilities",
        explanation="exact, from the model's own probability of each option",
        family="exact",
        noise_rank=1,
        from_samples=False,
        has_sampling_error=False,
        has_distributions=True,
        has_counts=False,
    )

    def __init__(self, store: Store) -> None:
        stored = pl.DataFrame(store.exact_scores())
        self._stored_by_cell = stored.partition_by(CellKey._fields, as_dict=True)

    def score(self, cell: CellData) -> CellResult | None:
        """Return the cell's result, or None if none of its prompts has all its probabilities.

        The cell is left out if the options hold too little probability on most of its prompts.
        """
        if cell.key not in self._stored_by_cell:
            return None
        probabilities = _current_probabilities(*self._prompts_and_stored_rows(cell))
        prompts = {}
        unscored = 0  # prompts that the study asks for, and that lack probabilities
        for counts in cell.counts.prompts:
            prompt = _score_prompt(cell, counts, probabilities.get(counts.group_key, {}))
            if prompt is not None:
                prompts[counts.group_key] = prompt
            elif counts.is_wanted:
                unscored += 1
        if not prompts:
            return None

        result = pool_prompts(cell, self.properties, prompts)
        left_out = [prompt for prompt in prompts.values() if prompt.score.left_out]
        if 2 * len(left_out) > len(prompts):
            result.score.left_out = LOW_OPTION_MASS
        if unscored:
            total = unscored + len(prompts)
            result.score.add_note(f"{unscored:,} of {total:,} prompts are not yet scored")
            if has_too_many_doubtful(unscored, total):
                # With this set, `verdict.py` does not call the cell `close`.
                result.evidence.partial_reason = NOT_YET_SCORED
        return result

    def _prompts_and_stored_rows(self, cell: CellData) -> tuple[list[Prompt], pl.DataFrame]:
        """Return a cell's prompts and stored probabilities, with those of an Actor that it shares."""
        prompts = [prompt for prompt in cell.prompts if cell.record.samples_role(prompt.role)]
        rows = self._stored_by_cell[cell.key]
        shared_actor = cell.actor_source
        if shared_actor is not None and shared_actor.source.key in self._stored_by_cell:
            for prompt, source_prompt in shared_actor.prompts:
                # The source's number finds the stored rows, and this cell's item and wording group
                # them.
                prompts.append(replace(source_prompt, item=prompt.item, wording=prompt.wording))
            actor_rows = self._stored_by_cell[shared_actor.source.key].filter(role="actor")
            rows = pl.concat([rows, actor_rows])
        return prompts, rows


def _current_probabilities(
    prompts: list[Prompt], rows: pl.DataFrame
) -> dict[PromptGroupKey, _Probabilities]:
    """Group the stored probabilities by item and wording.

    A row whose fingerprint is not its prompt's was scored under other settings, and is dropped.
    """
    stored: dict[tuple[str, int, str], dict[str, float]] = defaultdict(dict)
    columns = rows.select("role", "prompt", "fingerprint", "option", "probability")
    for role, number, fingerprint, option, probability in columns.iter_rows():
        stored[role, number, fingerprint][option] = probability

    current: dict[PromptGroupKey, _Probabilities] = defaultdict(dict)
    for prompt in prompts:
        by_option = stored.get((prompt.role, prompt.number, prompt.exact_fingerprint or ""))
        if by_option:
            current[prompt.group_key].setdefault((prompt.role, prompt.rotation), by_option)
    return current


def _score_prompt(
    cell: CellData, counts: PromptCounts, stored: _Probabilities
) -> PromptResult | None:
    """Score one prompt, or return None unless every role and rotation has all its options' scores."""
    if not stored:
        return None
    # Several options may have one label, and their probabilities are then added.
    label_by_option = listed_answers(cell.scorer.scenario.for_item(counts.options))
    labels = list(dict.fromkeys(label_by_option.values()))
    column_by_label = {label: column for column, label in enumerate(labels)}
    probabilities = np.zeros((len(ROLES), counts.rotations, len(labels)))
    for role in cell.record.roles:
        for rotation in range(counts.rotations):
            by_option = stored.get((role, rotation), {})
            if by_option.keys() != label_by_option.keys() or not any(by_option.values()):
                return None
            for option, probability in by_option.items():
                column = column_by_label[label_by_option[option]]
                probabilities[ROLES.index(role), rotation, column] += probability

    # Each rotation is scaled to sum to 1, and then they are averaged. A game has only an Actor,
    # so its Mentalizer's row stays 0 and is skipped in finding the smallest mass.
    masses = probabilities.sum(axis=2, keepdims=True)
    shares = (probabilities / np.where(masses > 0, masses, 1)).mean(axis=1)
    smallest_role_mass = float(masses[: len(cell.record.roles)].mean(axis=1).min())
    score, evidence = cell.scorer.score_probabilities(labels, shares, smallest_role_mass)
    score.left_out = option_mass_exclusion(smallest_role_mass)
    return PromptResult(score, evidence, pl.Series(labels, dtype=pl.String), shares[:, None])
