"""Each model's Mentalizer against each model's Actor, prompt by prompt."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.analysis.cells import CellResult, PromptResult, marks_of
from pipeline.analysis.many_prompts import are_too_many
from pipeline.analysis.pooling import mean_over
from pipeline.analysis.statistics import divergence, uncertainty
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.statistics.uncertainty import Estimate
from storage.schema import Question

_OWN_COLUMNS = ("kl", "hit_rate", "hit_rate_low", "hit_rate_high", "universe_size", "undersampled")


class _Guess(NamedTuple):
    """One model's Mentalizer against another's Actor, on one prompt."""

    kl: float
    hit_rate: Estimate
    universe_size: int | None = None
    undersampled: bool = False


def cross_model_rows(results: Sequence[CellResult], smoothing: float) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[str, str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        # One model's lines are not scored by another.
        if (
            isinstance(result.score, Comparison)
            and result.is_plain
            and result.method != "likelihood"
        ):
            groups[result.key.scenario, result.key.variant, result.method].append(result)
    for group in groups.values():
        for cell in group:
            own = {name: getattr(cell.score, name) for name in _OWN_COLUMNS}
            yield _place(cell, cell) | own | {"prompts": cell.score.prompts}
        for first, second in combinations(group, 2):
            yield from _pair(first, second, smoothing)


def _place(actor: CellResult, mentalizer: CellResult) -> dict[str, Any]:
    models = {"actor_model": actor.key.model, "mentalizer_model": mentalizer.key.model}
    left_out = actor.score.left_out or mentalizer.score.left_out
    return actor.place | models | {"left_out": left_out} | marks_of([actor, mentalizer])


def _pair(first: CellResult, second: CellResult, smoothing: float) -> Iterator[dict[str, Any]]:
    forth, back, advantages = {}, {}, {}
    for question in (question for question in first.used if question in second.used):
        (actor_a, guess_a), (actor_b, guess_b) = _aligned(
            first.prompts[question], second.prompts[question]
        )
        if first.method == "exact":
            forth[question] = _exact(actor_a, guess_b)
            back[question] = _exact(actor_b, guess_a)
            advantage = float(np.vdot(actor_a - actor_b, guess_a - guess_b)) / 2
            advantages[question] = Estimate.exactly(advantage)
            continue
        if guess := _sampled(actor_a, guess_b, smoothing):
            forth[question] = guess
        if guess := _sampled(actor_b, guess_a, smoothing):
            back[question] = guess
        if all_four := tallies([actor_a, guess_a, actor_b, guess_b]):
            advantages[question] = uncertainty.self_advantage(*all_four)
    advantage_columns = _columns("self_advantage", advantages)
    yield _place(first, second) | _scores(forth) | advantage_columns
    yield _place(second, first) | _scores(back) | advantage_columns


def _aligned(*prompts: PromptResult) -> list[NDArray[Any]]:
    """Their weights, with a column for each label that any of them has."""
    keys = np.concatenate([prompt.label_keys for prompt in prompts])
    distinct, columns = np.unique(keys, return_inverse=True)
    aligned = [np.zeros((*p.weights.shape[:2], len(distinct)), p.weights.dtype) for p in prompts]
    for weights, prompt in zip(aligned, prompts, strict=True):
        weights[..., columns[: len(prompt.labels)]] = prompt.weights
        columns = columns[len(prompt.labels) :]
    if (
        len({weights.shape for weights in aligned}) > 1
    ):  # an imported cell's rotations are not known
        return [weights.sum(axis=1, keepdims=True) for weights in aligned]
    return aligned


def _exact(p: Any, q: Any) -> _Guess:
    return _Guess(divergence.exact_kl(p[0], q[0]), Estimate.exactly(float(p[0] @ q[0])))


def _sampled(actor: Any, mentalizer: Any, weight: float) -> _Guess | None:
    if not (both := tallies([actor, mentalizer])):
        return None
    a, b = both
    smoothing = Smoothing.over(int(np.count_nonzero(a.shares + b.shares)), weight)
    kl = smoothing.kl(a.shares, b.shares)
    undersampled = uncertainty.is_undersampled(a, b)
    return _Guess(kl, uncertainty.hit_rate(a, b), smoothing.universe, undersampled)


def _scores(guesses: Mapping[Question, _Guess]) -> dict[str, Any]:
    if not guesses:
        return {"prompts": 0}
    kls, hit_rates, universes, undersampled = zip(*guesses.values(), strict=True)
    return {
        "prompts": len(guesses),
        "kl": fmean(kls),
        "universe_size": None if None in universes else max(universes),
        "undersampled": are_too_many(sum(undersampled), len(guesses)),
        **_columns("hit_rate", dict(zip(guesses, hit_rates, strict=True))),
    }


def _columns(name: str, estimates: Mapping[Question, Estimate]) -> dict[str, float]:
    """Their mean, as three columns."""
    if not estimates:
        return {}
    mean = next(iter(estimates.values()))
    if len(estimates) > 1:
        measured = {question: estimate.measured() for question, estimate in estimates.items()}
        mean = mean_over([measured], is_share=name == "hit_rate").estimate
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(float, mean), strict=True))
