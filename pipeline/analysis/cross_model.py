"""Makes the `cross_model` table: each model's Mentalizer against every other model's Actor.

These are new scores, made from two cells' answers to each prompt, and so are not in the table of
estimates. They need no new replies.

The Actor answers a prompt, and the Mentalizer guesses that answer. A cell is one model, scenario
and variant. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. Its weights are its counts of each label, or its exact probabilities, in each rotation (order
of the options). Smoothing mixes a little of the uniform distribution into sampled shares, to keep
their KL divergence finite.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import rel_entr

from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.score_rows import interval_columns
from pipeline.analysis.statistics.agreement import Agreement, self_advantage
from pipeline.analysis.statistics.clustered_mean import cell_mean, mean_overlap
from pipeline.analysis.statistics.divergence import (
    Booleans,
    Counts,
    Floats,
    Smoothing,
    universe_size,
)
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.kl_bounds import is_undersampled
from pipeline.analysis.statistics.segments import Segments, stack_prompts, with_rotations
from pipeline.analysis.statistics.stratum import Stratum, number_prompts
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.trust import has_too_many_doubtful
from storage.prompts import PromptGroupKey

# A model against its own Actor takes these columns from its row of the `kl` table.
_COPIED_COLUMNS = (
    "kl",
    "overlap",
    "overlap_low",
    "overlap_high",
    "hit_rate",
    "hit_rate_low",
    "hit_rate_high",
    "universe_size",
    "undersampled",
    "prompts",
)
_LABEL_BITS = 32  # A label's id has its prompt's number above so many bits for its text's.

_Columns = dict[str, Any]


class _CellAnswers(NamedTuple):
    """The weights of all the prompts in a cell's mean, with their labels end to end."""

    result: CellResult
    weights: NDArray[Any]  # by role, rotation and label
    label_ids: Counts  # equal in two cells where both the prompt and the label are


class _SharedPrompts(NamedTuple):
    """The prompts that two cells share. `segments` says which columns of their weights each has."""

    segments: Segments
    wordings: Counts
    items: Counts

    def stratum(self, estimates: Floats, where: Booleans) -> Stratum:
        """Return the stratum of some prompts, given a row of an `Estimate`'s fields for each."""
        return Stratum.from_arrays(self.wordings[where], self.items[where], estimates[where])

    def exact_stratum(self, values: Floats, denominators: Any = 1.0) -> Stratum:
        """Return the stratum of these values, which have no sampling error."""
        estimates = np.column_stack(np.broadcast_arrays(values, 0, 0, 0, denominators))
        return Stratum.from_arrays(self.wordings, self.items, estimates)


def cross_model_rows(results: Sequence[CellResult], smoothing_weight: float) -> Iterator[_Columns]:
    """Yield the table's rows: one for each model's Actor and each Mentalizer."""
    # The likelihood method has no distributions to cross: it scores only a model's own completions.
    comparisons = [
        cell for cell in results if cell.is_comparison and cell.scored_by.has_distributions
    ]
    for cells in crossable_groups(comparisons):
        for cell in cells:
            copied = {column: getattr(cell.score, column) for column in _COPIED_COLUMNS}
            yield _pair_columns(cell, cell) | copied
        if len(cells) > 1:
            yield from _crossed_rows(cells, smoothing_weight)


def crossable_groups(results: Sequence[CellResult]) -> Iterable[list[CellResult]]:
    """Group the results that differ only in their model, and whose roles can be exchanged.

    They cannot be if the Mentalizer was shown the Actor's reply, predicts another cell's Actor, or
    states percentages.
    """
    groups: dict[tuple[str, str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        if result.can_cross_models:
            groups[result.key.scenario, result.key.variant, result.method].append(result)
    return groups.values()


def _pair_columns(actor: CellResult, mentalizer: CellResult) -> dict[str, Any]:
    """Return the columns of `cross_model` that say whose Actor and whose Mentalizer a row is about."""
    return {
        **actor.common_columns,
        **source_and_flags([actor, mentalizer]),
        "actor_model": actor.key.model,
        "mentalizer_model": mentalizer.key.model,
        "left_out": actor.score.left_out or mentalizer.score.left_out,
    }


def _crossed_rows(cells: Sequence[CellResult], smoothing_weight: float) -> Iterator[_Columns]:
    """Yield two rows for each pair of these cells: one for each model's Actor."""
    keys = list(dict.fromkeys(key for cell in cells for key in cell.prompts_in_mean))
    wordings, items = number_prompts(keys)
    for first, second in combinations(_gather_answers(cells, keys), 2):
        weights, prompt_numbers, segments = _on_common_labels(first, second)
        prompts = _SharedPrompts(segments, wordings[prompt_numbers], items[prompt_numbers])
        if len(prompt_numbers) == 0:
            of_first_actor = of_second_actor = {"prompts": 0}
        elif first.result.scored_by.from_samples:
            of_first_actor, of_second_actor = _cross_counts(weights, prompts, smoothing_weight)
        else:
            # Exact weights are already averaged over the rotations, so they have only one.
            of_first_actor, of_second_actor = _cross_probabilities(weights[:, 0], prompts)
        yield _pair_columns(first.result, second.result) | of_first_actor
        yield _pair_columns(second.result, first.result) | of_second_actor


def _gather_answers(cells: Sequence[CellResult], keys: list[PromptGroupKey]) -> list[_CellAnswers]:
    """Return each cell's answers. A prompt's number is its position in `keys`."""
    number_by_key = {key: number for number, key in enumerate(keys)}
    labels = [prompt.labels for cell in cells for prompt in cell.prompts_in_mean.values()]
    text_numbers = pl.concat(labels, rechunk=True).rank("dense").to_numpy().astype(np.int64)
    answers, start = [], 0
    for cell in cells:
        weights, segments = stack_prompts(
            [prompt.weights for prompt in cell.prompts_in_mean.values()]
        )
        prompt_numbers = segments.repeat(
            np.array([number_by_key[key] for key in cell.prompts_in_mean])
        )
        stop = start + len(prompt_numbers)
        answers.append(
            _CellAnswers(cell, weights, (prompt_numbers << _LABEL_BITS) + text_numbers[start:stop])
        )
        start = stop
    return answers


def _on_common_labels(
    first: _CellAnswers, second: _CellAnswers
) -> tuple[NDArray[Any], Counts, Segments]:
    """Put two cells' answers to the prompts that they share into the same columns.

    Returns:
        The weights by role, rotation and label, where the roles are the first cell's two and then
        the second's; the numbers of those prompts; and which columns each prompt has.
    """
    shared = np.intersect1d(first.label_ids >> _LABEL_BITS, second.label_ids >> _LABEL_BITS)
    ids, columns = np.unique(
        np.concatenate([first.label_ids, second.label_ids]), return_inverse=True
    )
    rotations = [answers.weights.shape[1] for answers in (first, second)]
    aligned = []
    for answers, own_columns in zip(
        (first, second), np.split(columns, [len(first.label_ids)]), strict=True
    ):
        weights = np.zeros((*answers.weights.shape[:2], len(ids)), answers.weights.dtype)
        weights[..., own_columns] = answers.weights
        if min(rotations) == 1:  # an imported cell's rotations are not known
            aligned.append(weights.sum(axis=1, keepdims=True))
        else:
            aligned.append(with_rotations(weights, max(rotations)))
    is_shared = np.isin(ids >> _LABEL_BITS, shared)
    _, lengths = np.unique(ids[is_shared] >> _LABEL_BITS, return_counts=True)
    return np.concatenate(aligned)[..., is_shared], shared, Segments(lengths)


def _cross_probabilities(shares: Floats, prompts: _SharedPrompts) -> tuple[_Columns, _Columns]:
    """Return the columns for the first model's Actor, and for the second's, given exact shares."""
    first_actor, first_guesses, second_actor, second_guesses = shares
    total = prompts.segments.sum
    advantages = total((first_actor - second_actor) * (first_guesses - second_guesses)) / 2
    advantage = cell_mean(prompts.exact_stratum(advantages)).estimate

    def score(p: Floats, q: Floats) -> _Columns:
        hit_rates = total(p * q)
        hit_rate = cell_mean(prompts.exact_stratum(hit_rates), is_share=True).estimate
        overlap = mean_overlap(prompts.exact_stratum(2 * hit_rates, total(p**2 + q**2)))
        return {
            "prompts": len(hit_rates),
            "kl": float(np.maximum(0, total(rel_entr(p, q))).mean()),
            "undersampled": False,
            **interval_columns("overlap", overlap),
            **interval_columns("hit_rate", hit_rate),
            **interval_columns("self_advantage", advantage),
        }

    return score(first_actor, second_guesses), score(second_actor, first_guesses)


def _cross_counts(
    counts: Counts, prompts: _SharedPrompts, smoothing_weight: float
) -> tuple[_Columns, _Columns]:
    """Return the columns for the first model's Actor, and for the second's, given sampled counts."""
    all_roles = tallies(counts, prompts.segments)
    is_scored = all_roles[0].has_answers
    advantage_columns = {}
    if is_scored.any():
        advantages = self_advantage(*all_roles)
        if is_scored.sum() == 1:  # a single prompt keeps its own interval
            advantage = ConfidenceInterval(*advantages.intervals(-1, 1)[is_scored][0])
        else:
            advantage = cell_mean(prompts.stratum(advantages.estimates(), is_scored)).estimate
        advantage_columns = interval_columns("self_advantage", advantage)
    first_actor, first_guesses, second_actor, second_guesses = counts
    return (
        _score_counts(first_actor, second_guesses, prompts, smoothing_weight) | advantage_columns,
        _score_counts(second_actor, first_guesses, prompts, smoothing_weight) | advantage_columns,
    )


def _score_counts(
    actor_counts: Counts, guess_counts: Counts, prompts: _SharedPrompts, smoothing_weight: float
) -> _Columns:
    """Return the mean scores of one model's guesses against another's Actor."""
    segments = prompts.segments
    actor, mentalizer = tallies(np.array([actor_counts, guess_counts]), segments)
    is_scored = actor.has_answers
    scored = int(is_scored.sum())
    if not scored:
        return {"prompts": 0}
    universes = universe_size(segments.sum(actor.shares + mentalizer.shares > 0))
    smoothing = Smoothing(smoothing_weight, segments.repeat(universes))
    kls = np.maximum(0, segments.sum(smoothing.kl_terms(actor.shares, mentalizer.shares)))
    undersampled = int(is_undersampled(actor, mentalizer)[is_scored].sum())
    columns = {
        "prompts": scored,
        "kl": float(kls[is_scored].mean()),
        "universe_size": int(universes.max()),
        "undersampled": has_too_many_doubtful(undersampled, scored),
    }

    agreement = Agreement(actor, mentalizer)
    if scored == 1:  # a single prompt keeps its own intervals
        hit_rate = ConfidenceInterval(*agreement.hit_rate.intervals(0, 1)[is_scored][0])
    else:
        hit_rates = prompts.stratum(agreement.hit_rate.estimates(), is_scored)
        hit_rate = cell_mean(hit_rates, is_share=True).estimate
    columns |= interval_columns("hit_rate", hit_rate)

    agreement = agreement.without_single_replies()
    overlaps = agreement.overlap_estimates(is_scored)
    if overlaps is not None:
        if scored == 1:
            overlap = ConfidenceInterval(*agreement.overlap_intervals()[is_scored][0])
        else:
            overlap = mean_overlap(prompts.stratum(overlaps, agreement.has_distance))
        columns |= interval_columns("overlap", overlap)
    return columns
