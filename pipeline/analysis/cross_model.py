"""Makes the `cross_model` table: each model's Mentalizer against every other model's Actor.

These are new scores, made from two cells' answers to each prompt, and so are not in the table of
estimates. They need no new replies.

The Actor answers a prompt, and the Mentalizer guesses that answer. A cell is one model, scenario
and variant. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. Its weights are its counts of each label, or its exact probabilities, in each rotation (order
of the options). Smoothing mixes a little of the uniform distribution into sampled shares, to keep
their KL divergence finite.
"""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import rel_entr

from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.score_rows import interval_columns
from pipeline.analysis.statistics.agreement import Agreement, self_advantage
from pipeline.analysis.statistics.clustered_mean import cell_mean, cell_overlap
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
from pipeline.analysis.statistics.tally import Tally, tallies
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

_LABELS_PER_BATCH = 30_000  # Many pairs of models are scored at once, in arrays that stay in cache.

_Columns = dict[str, Any]


class _CellAnswers(NamedTuple):
    """The weights of all the prompts in a cell's mean, with their labels end to end."""

    result: CellResult
    weights: NDArray[Any]  # by role, rotation and label
    label_ids: Counts  # equal in two cells where both the prompt and the label are
    has_prompt: Booleans  # by a prompt's number: whether the cell has a label for it


class _AlignedPair(NamedTuple):
    """Two cells' answers to the prompts that they share, in the same columns."""

    first: CellResult
    second: CellResult
    weights: NDArray[Any]  # by role (the first cell's two, then the second's), rotation and label
    prompt_numbers: Counts
    labels_per_prompt: Counts


class _PairBatch:
    """Several pairs of cells, with their prompts end to end. Each has at least one prompt."""

    def __init__(self, pairs: Sequence[_AlignedPair], wordings: Counts, items: Counts) -> None:
        """`wordings` and `items` are indexed by a prompt's number."""
        self.weights, _ = stack_prompts([pair.weights for pair in pairs])
        self.prompts = Segments(np.concatenate([pair.labels_per_prompt for pair in pairs]))
        self.pairs = Segments([len(pair.prompt_numbers) for pair in pairs])
        prompt_numbers = np.concatenate([pair.prompt_numbers for pair in pairs])
        self._wordings, self._items = wordings[prompt_numbers], items[prompt_numbers]

    def mean_columns(
        self,
        measure: str,
        estimates: Floats,
        is_usable: Booleans,
        own_intervals: Callable[[], Floats] | None = None,
    ) -> list[_Columns]:
        """Return each pair's three columns for a measure: its mean over the usable prompts.

        `estimates` has a row of an `Estimate`'s fields for each prompt. A pair with only one usable
        prompt keeps that prompt's own interval, if `own_intervals` can give them all.
        """
        columns: list[_Columns] = []
        intervals = None
        for prompts in self.pairs.slices():
            usable = prompts.start + np.flatnonzero(is_usable[prompts])
            if len(usable) == 0:
                columns.append({})
                continue
            if len(usable) == 1 and own_intervals is not None:
                intervals = own_intervals() if intervals is None else intervals
                mean = ConfidenceInterval(*intervals[usable[0]])
            else:
                stratum = Stratum.from_arrays(
                    self._wordings[usable], self._items[usable], estimates[usable]
                )
                if measure == "overlap":
                    mean = cell_overlap(stratum)
                else:
                    mean = cell_mean(stratum, is_share=measure == "hit_rate").estimate
            columns.append(interval_columns(measure, mean))
        return columns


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
    states percentages, or if a reference takes its place.
    """
    groups: dict[tuple[str, str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        if result.can_cross_models and result.evidence.reference is None:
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
    for pairs in _aligned_batches(_gather_answers(cells, keys)):
        with_prompts = [pair for pair in pairs if len(pair.prompt_numbers)]
        scores: Iterator[tuple[_Columns, _Columns]] = iter(())
        if with_prompts:
            batch = _PairBatch(with_prompts, wordings, items)
            if cells[0].scored_by.from_samples:
                scores = _cross_counts(batch, smoothing_weight)
            else:
                scores = _cross_probabilities(batch)
        for pair in pairs:
            of_first_actor = of_second_actor = {"prompts": 0}
            if len(pair.prompt_numbers):
                of_first_actor, of_second_actor = next(scores)
            yield _pair_columns(pair.first, pair.second) | of_first_actor
            yield _pair_columns(pair.second, pair.first) | of_second_actor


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
        label_ids = (prompt_numbers << _LABEL_BITS) + text_numbers[start:stop]
        has_prompt = np.bincount(prompt_numbers, minlength=len(keys)) > 0
        answers.append(_CellAnswers(cell, weights, label_ids, has_prompt))
        start = stop
    return answers


def _aligned_batches(answers: Sequence[_CellAnswers]) -> Iterator[list[_AlignedPair]]:
    """Yield every pair of these cells, in batches of about _LABELS_PER_BATCH labels."""
    batch: list[_AlignedPair] = []
    labels = 0
    for first, second in combinations(answers, 2):
        batch.append(_align(first, second))
        labels += batch[-1].weights[0].size
        if labels >= _LABELS_PER_BATCH:
            yield batch
            batch, labels = [], 0
    if batch:
        yield batch


def _align(first: _CellAnswers, second: _CellAnswers) -> _AlignedPair:
    """Put two cells' answers to the prompts that they share into the same columns."""
    both_ids = np.concatenate([first.label_ids, second.label_ids])
    ids, columns = np.unique(both_ids, return_inverse=True)
    first_columns, second_columns = np.split(columns, [len(first.label_ids)])
    rotations = [answers.weights.shape[1] for answers in (first, second)]
    aligned = []
    for answers, own_columns in ((first, first_columns), (second, second_columns)):
        weights = np.zeros((*answers.weights.shape[:2], len(ids)), answers.weights.dtype)
        weights[..., own_columns] = answers.weights
        if min(rotations) == 1:  # an imported cell's rotations are not known
            aligned.append(weights.sum(axis=1, keepdims=True))
        else:
            aligned.append(with_rotations(weights, max(rotations)))

    prompt_of_label = ids >> _LABEL_BITS
    is_shared = first.has_prompt & second.has_prompt
    labels_per_prompt = np.bincount(prompt_of_label, minlength=len(is_shared))
    return _AlignedPair(
        first=first.result,
        second=second.result,
        weights=np.concatenate(aligned).compress(is_shared[prompt_of_label], axis=2),
        prompt_numbers=np.flatnonzero(is_shared),
        labels_per_prompt=labels_per_prompt[is_shared],
    )


def _cross_probabilities(batch: _PairBatch) -> Iterator[tuple[_Columns, _Columns]]:
    """Yield each pair's columns for its first model's Actor and its second's, from exact shares."""
    # Exact weights are already averaged over the rotations, so they have only one.
    first_actor, first_guesses, second_actor, second_guesses = batch.weights[:, 0]
    total = batch.prompts.sum

    def mean_columns(measure: str, values: Floats, denominators: Any = 1.0) -> list[_Columns]:
        estimates = np.column_stack(np.broadcast_arrays(values, 0, 0, 0, denominators, np.inf))
        return batch.mean_columns(measure, estimates, np.ones(len(values), bool))

    advantages = total((first_actor - second_actor) * (first_guesses - second_guesses)) / 2
    advantage_columns = mean_columns("self_advantage", advantages)

    def score(p: Floats, q: Floats) -> list[_Columns]:
        prompts = batch.pairs.lengths
        kls = batch.pairs.sum(np.maximum(0, total(rel_entr(p, q)))) / prompts
        plain_columns = [
            {"prompts": count, "kl": kl, "undersampled": False}
            for count, kl in zip(prompts.tolist(), kls.tolist(), strict=True)
        ]
        return _merged(
            plain_columns,
            mean_columns("overlap", 2 * total(p * q), total(p**2 + q**2)),
            mean_columns("hit_rate", total(p * q)),
            advantage_columns,
        )

    return zip(score(first_actor, second_guesses), score(second_actor, first_guesses), strict=True)


def _cross_counts(
    batch: _PairBatch, smoothing_weight: float
) -> Iterator[tuple[_Columns, _Columns]]:
    """Yield each pair's columns for its first model's Actor and its second's, from sampled counts."""
    all_roles = tallies(batch.weights, batch.prompts)
    advantages = self_advantage(*all_roles)
    advantage_columns = batch.mean_columns(
        "self_advantage",
        advantages.estimates(),
        all_roles[0].has_answers,
        lambda: advantages.intervals(-1, 1),
    )

    def score(actor_counts: Counts, guess_counts: Counts) -> list[_Columns]:
        actor, mentalizer = tallies(np.array([actor_counts, guess_counts]), batch.prompts)
        agreement = Agreement(actor, mentalizer)
        hit_rate, for_overlap = agreement.hit_rate, agreement.without_single_replies()
        overlaps, has_overlap = for_overlap.overlap_estimates(actor.has_answers, batch.pairs)
        return _merged(
            _kl_columns(actor, mentalizer, batch.pairs, smoothing_weight),
            batch.mean_columns("overlap", overlaps, has_overlap, for_overlap.overlap_intervals),
            batch.mean_columns(
                "hit_rate",
                hit_rate.estimates(),
                actor.has_answers,
                agreement.hit_rate_intervals,
            ),
            advantage_columns,
        )

    first_actor, first_guesses, second_actor, second_guesses = batch.weights
    return zip(score(first_actor, second_guesses), score(second_actor, first_guesses), strict=True)


def _kl_columns(
    actor: Tally, mentalizer: Tally, pairs: Segments, smoothing_weight: float
) -> list[_Columns]:
    """Return each pair's mean smoothed KL, over its prompts that have an answer from both roles."""
    prompts, is_scored = actor.segments, actor.has_answers
    universes = universe_size(prompts.sum(actor.shares + mentalizer.shares > 0))
    smoothing = Smoothing(smoothing_weight, prompts.repeat(universes))
    kls = np.maximum(0, prompts.sum(smoothing.kl_terms(actor.shares, mentalizer.shares)))
    sums = pairs.sum(is_scored * np.array([is_scored, kls, is_undersampled(actor, mentalizer)]))
    columns: list[_Columns] = []
    for (scored, kl_sum, undersampled), universe in zip(
        sums.T.tolist(), pairs.max(universes).tolist(), strict=True
    ):
        columns.append({"prompts": int(scored)})
        if scored:
            columns[-1] |= {
                "kl": kl_sum / scored,
                "universe_size": universe,
                "undersampled": has_too_many_doubtful(undersampled, scored),
            }
    return columns


def _merged(*parts: list[_Columns]) -> list[_Columns]:
    """Join several lists that each have some of the columns of every pair."""
    return [dict(ChainMap(*of_pair)) for of_pair in zip(*parts, strict=True)]
