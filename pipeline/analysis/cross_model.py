"""Scores each model's Mentalizer against every other model's Actor, from replies already drawn.

Guesses give the `cross_model` table. Programs, where the Actor writes a function and the Mentalizer
calls it, give the rows for mixed pairs in the `programs` tables. These are new scores, made from
two cells' answers to each prompt, and so are not in the table of estimates.

A cell is one model, scenario and variant. A rotation is one order in which the options were listed.
A prompt's weights are its counts of each label, or its exact probabilities.

The Actor answers a prompt, and the Mentalizer guesses that answer. To cross two models is to score
each one's Mentalizer against the other's Actor. A "prompt" here is a prompt group: the prompts of
one item and wording, which get one score. Smoothing mixes a little of the uniform distribution into
sampled shares, to keep their KL divergence finite. A score that is "left out" is too unreliable to
count in a mean.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, permutations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.analysis.columns import TableRow
from pipeline.analysis.labels.counts import ROLES
from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.score_rows import ProgramScore, PromptResult, interval_columns
from pipeline.analysis.scores.interface import add_up_counts, count_scored
from pipeline.analysis.scores.programs import CodeReplies, pool_fits, score_fit
from pipeline.analysis.statistics.agreement import hit_rate_interval, self_advantage_interval
from pipeline.analysis.statistics.clustered_mean import Stratum, clustered_mean
from pipeline.analysis.statistics.divergence import Counts, Shares, Smoothing, exact_kl
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.kl_bounds import is_undersampled
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.trust import MOSTLY_UNLABELLED, has_too_many_doubtful
from storage.prompts import PromptGroupKey

# A model against its own Actor takes these columns from its row of the `kl` table.
_COPIED_COLUMNS = (
    "kl",
    "hit_rate",
    "hit_rate_low",
    "hit_rate_high",
    "universe_size",
    "undersampled",
    "prompts",
)


class _CrossScore(NamedTuple):
    """One model's Mentalizer against another's Actor, on one prompt."""

    kl: float
    hit_rate: ConfidenceInterval
    universe_size: int | None = None  # how many labels the smoothing covered
    undersampled: bool = False  # too few samples for so many labels


class _CrossedPrompt(NamedTuple):
    """Two models scored against each other on one prompt. A part is None if a role has no answer."""

    of_first_actor: _CrossScore | None  # as the second model guesses it
    of_second_actor: _CrossScore | None  # as the first model guesses it
    # How much more often the two models hit their own Actor's answer than each other's.
    self_advantage: ConfidenceInterval | None


def cross_model_rows(
    results: Sequence[CellResult], smoothing_weight: float
) -> Iterator[dict[str, Any]]:
    """Yield the rows of the `cross_model` table: one for each model's Actor and each Mentalizer."""
    # The likelihood method has no distributions to cross: it scores only a model's own completions.
    comparisons = [
        cell for cell in results if cell.is_comparison and cell.scored_by.has_distributions
    ]
    for cells in _crossable_groups(comparisons):
        for cell in cells:
            copied = {column: getattr(cell.score, column) for column in _COPIED_COLUMNS}
            yield _pair_columns(cell, cell) | copied
        for first, second in combinations(cells, 2):
            yield from _crossed_rows(first, second, smoothing_weight)


def mixed_program_rows(results: Sequence[CellResult]) -> Iterator[TableRow]:
    """Yield the rows of the three `programs` tables for each author with another model's caller."""
    programs = [cell for cell in results if isinstance(cell.score, ProgramScore)]
    for cells in _crossable_groups(programs):
        for author, caller in permutations(cells, 2):
            yield from _mixed_pair_rows(author, caller)


def _crossable_groups(results: Sequence[CellResult]) -> Iterable[list[CellResult]]:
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


def _crossed_rows(
    first: CellResult, second: CellResult, smoothing_weight: float
) -> Iterator[dict[str, Any]]:
    """Yield two rows: the first model's Actor against the second's Mentalizer, and the reverse."""
    of_first_actor, of_second_actor, advantages = {}, {}, {}
    for key, first_prompt in first.prompts_in_mean.items():
        if key not in second.prompts_in_mean:
            continue
        first_weights, second_weights = _on_common_labels(first_prompt, second.prompts_in_mean[key])
        if first.scored_by.from_samples:
            crossed = _cross_counts(first_weights, second_weights, smoothing_weight)
        else:
            # Exact weights are already averaged over the rotations, so they have only one.
            crossed = _cross_probabilities(first_weights[:, 0], second_weights[:, 0])
        if crossed.of_first_actor is not None:
            of_first_actor[key] = crossed.of_first_actor
        if crossed.of_second_actor is not None:
            of_second_actor[key] = crossed.of_second_actor
        if crossed.self_advantage is not None:
            advantages[key] = crossed.self_advantage

    advantage_columns = {}
    if advantages:
        advantage_columns = interval_columns("self_advantage", _mean(advantages, is_share=False))
    yield _pair_columns(first, second) | _mean_score_columns(of_first_actor) | advantage_columns
    yield _pair_columns(second, first) | _mean_score_columns(of_second_actor) | advantage_columns


def _on_common_labels(first: PromptResult, second: PromptResult) -> list[NDArray[Any]]:
    """Return both prompts' weights by role, rotation and label, over the labels that either has."""
    hashes = np.concatenate([first.label_hashes, second.label_hashes])
    distinct_labels, columns = np.unique(hashes, return_inverse=True)
    split = len(first.labels)
    aligned = []
    for prompt, prompt_columns in ((first, columns[:split]), (second, columns[split:])):
        roles, rotations, _ = prompt.weights.shape
        weights = np.zeros((roles, rotations, len(distinct_labels)), prompt.weights.dtype)
        weights[..., prompt_columns] = prompt.weights
        aligned.append(weights)
    if aligned[0].shape != aligned[1].shape:  # an imported cell's rotations are not known
        return [weights.sum(axis=1, keepdims=True) for weights in aligned]
    return aligned


def _cross_probabilities(first: Shares, second: Shares) -> _CrossedPrompt:
    """Cross two models' exact shares, which are given by role and label."""
    first_actor, first_guesses = first
    second_actor, second_guesses = second

    def score(actor: Shares, guesses: Shares) -> _CrossScore:
        return _CrossScore(
            exact_kl(actor, guesses), ConfidenceInterval.exactly(float(actor @ guesses))
        )

    advantage = float((first_actor - second_actor) @ (first_guesses - second_guesses)) / 2
    return _CrossedPrompt(
        of_first_actor=score(first_actor, second_guesses),
        of_second_actor=score(second_actor, first_guesses),
        self_advantage=ConfidenceInterval.exactly(advantage),
    )


def _cross_counts(first: Counts, second: Counts, smoothing_weight: float) -> _CrossedPrompt:
    """Cross two models' counts, which are given by role, rotation and label."""
    first_actor, first_guesses = first
    second_actor, second_guesses = second
    all_roles = tallies([first_actor, first_guesses, second_actor, second_guesses])
    return _CrossedPrompt(
        of_first_actor=_score_counts(first_actor, second_guesses, smoothing_weight),
        of_second_actor=_score_counts(second_actor, first_guesses, smoothing_weight),
        self_advantage=self_advantage_interval(*all_roles) if all_roles else None,
    )


def _score_counts(actor: Counts, guesses: Counts, smoothing_weight: float) -> _CrossScore | None:
    """Score guesses against an Actor, or return None if no rotation has an answer from both."""
    role_tallies = tallies([actor, guesses])
    if not role_tallies:
        return None
    p, q = role_tallies
    smoothing = Smoothing.over(int(np.count_nonzero(p.shares + q.shares)), smoothing_weight)
    return _CrossScore(
        kl=smoothing.kl(p.shares, q.shares),
        hit_rate=hit_rate_interval(p, q),
        universe_size=smoothing.universe,
        undersampled=is_undersampled(p, q),
    )


def _mean_score_columns(scores: Mapping[PromptGroupKey, _CrossScore]) -> dict[str, Any]:
    """Return the columns of `cross_model` that hold the mean of these prompts' scores."""
    if not scores:
        return {"prompts": 0}
    sizes = [score.universe_size for score in scores.values() if score.universe_size is not None]
    undersampled = [score for score in scores.values() if score.undersampled]
    hit_rates = {key: score.hit_rate for key, score in scores.items()}
    return {
        "prompts": len(scores),
        "kl": fmean([score.kl for score in scores.values()]),
        "universe_size": max(sizes, default=None),
        "undersampled": has_too_many_doubtful(len(undersampled), len(scores)),
        **interval_columns("hit_rate", _mean(hit_rates, is_share=True)),
    }


def _mean(
    by_prompt: Mapping[PromptGroupKey, ConfidenceInterval], is_share: bool
) -> ConfidenceInterval:
    """Return the mean over prompts. A single prompt keeps its own interval.

    With `is_share`, the values and the interval lie between 0 and 1.
    """
    if len(by_prompt) == 1:
        (only_estimate,) = by_prompt.values()
        return only_estimate
    stratum = Stratum.of(
        {key: estimate.with_standard_error() for key, estimate in by_prompt.items()}
    )
    return clustered_mean([stratum], is_share=is_share).estimate


def _mixed_pair_rows(author: CellResult, caller: CellResult) -> Iterator[TableRow]:
    """Yield the rows for one model's functions with another model's calls.

    Prompts that are left out stay out of the mean, unless there are no others.
    """
    prompts = {
        key: _score_mixed_prompt(prompt, caller.prompts[key])
        for key, prompt in author.prompts.items()
        if key in caller.prompts
    }
    if not prompts:
        return
    columns = author.common_columns | source_and_flags([author, caller])
    columns |= {"author_model": author.key.model, "caller_model": caller.key.model}
    for key, prompt in prompts.items():
        yield TableRow(ProgramScore.prompt_table, columns | key._asdict() | vars(prompt.score))

    trusted = {key: prompt for key, prompt in prompts.items() if not prompt.score.left_out}
    used = trusted or prompts
    prompt_scores = [prompt.score for prompt in prompts.values()]
    score = prompt_scores[0]
    if len(prompts) > 1:
        score, _ = pool_fits(used)
    assert isinstance(score, ProgramScore)
    add_up_counts(score, prompt_scores)
    score.prompts = count_scored(used)
    score.left_out = _mixed_exclusion(score) or author.score.left_out or caller.score.left_out
    yield TableRow(ProgramScore.table, columns | vars(score))
    for row in score.point_rows():
        yield TableRow("program_points", columns | row)


def _score_mixed_prompt(author: PromptResult, caller: PromptResult) -> PromptResult:
    """Score one prompt's functions from one model against its calls from another."""
    score, evidence = score_fit(
        CodeReplies(author.labels, author.weights[ROLES.index("actor")].sum(axis=0)),
        CodeReplies(caller.labels, caller.weights[ROLES.index("mentalizer")].sum(axis=0)),
    )
    for count in ("n", "valid", "unlabelled"):
        setattr(score, f"{count}_actor", getattr(author.score, f"{count}_actor"))
        setattr(score, f"{count}_mentalizer", getattr(caller.score, f"{count}_mentalizer"))
    score.left_out = _mixed_exclusion(score)
    return PromptResult(score, evidence)


def _mixed_exclusion(score: ProgramScore) -> str | None:
    """Return the reason to leave a mixed pair out, if most of a role's attempts have no label."""
    for role in ROLES:
        if getattr(score, f"unlabelled_{role}") > getattr(score, f"valid_{role}"):
            return MOSTLY_UNLABELLED
    return None
