"""What the score would be if both roles drew from one distribution."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipeline.analysis.divergence import Counts, Shares, Smoothing

FIRST_PERMUTATIONS = 999
# With more permutations than this at or above the score, further ones would change nothing.
_CLEARLY_NOT_RARE = 10
_TIE = 1e-9
_VALUES_AT_ONCE = 1 << 20


def permutations_for(cells: int) -> int:
    """Enough that one cell alone can pass the correction for `cells` tests, with room to spare."""
    return max(FIRST_PERMUTATIONS, 25 * cells)


class Noise(NamedTuple):
    floor: float  # the mean score
    ceiling: float  # the score to pass for a p-value of 0.05
    p_value: float


def permutation_test(
    a: Counts, b: Counts, kl: float, smoothing: Smoothing, most: int, rng: Generator
) -> Noise:
    """`a` and `b` have a row for each rotation, and labels are shuffled within rows."""
    scores = permuted_scores(a, b, smoothing, FIRST_PERMUTATIONS, rng)
    floor = max(0.0, float(scores.mean()))
    if most > len(scores) and np.count_nonzero(scores >= kl - _TIE) < _CLEARLY_NOT_RARE:
        scores = np.append(scores, permuted_scores(a, b, smoothing, most - len(scores), rng))
    ceiling = max(0.0, float(np.sort(scores)[-((1 + len(scores)) // 20)]))
    return Noise(
        floor, ceiling, (1 + int(np.count_nonzero(scores >= kl - _TIE))) / (1 + len(scores))
    )


def permuted_scores(
    a: Counts, b: Counts, smoothing: Smoothing, count: int, rng: Generator
) -> Shares:
    n, m, pooled = int(a.sum()), int(b.sum()), (a + b).sum(axis=0)

    def terms(to_actor: Counts, total: Counts | int) -> Shares:
        return smoothing.terms(to_actor / n, (total - to_actor) / m)

    scores = []
    if len(a) > 1:
        for size in batches(count, len(pooled)):
            drawn = np.zeros((size, len(pooled)), dtype=np.int64)
            for row_a, row_b in zip(a, b, strict=True):
                drawn += rng.multivariate_hypergeometric(row_a + row_b, row_a.sum(), size)
            scores.append(terms(drawn, pooled).sum(axis=1))
        return np.concatenate(scores)

    # Labels with the same pooled count are interchangeable. Where there are many, only how many
    # of them give the Actor 0, 1, 2... replies is drawn, so a million rare labels cost as one.
    totals, alike = np.unique(pooled, return_counts=True)
    grouped = totals * (totals + 1.0) / 2 < alike
    single = pooled[~np.isin(pooled, totals[grouped])]
    urn = np.concatenate([single, np.repeat(alike[grouped], totals[grouped])])
    for size in batches(count, len(urn)):
        drawn = rng.multivariate_hypergeometric(urn, n, size)
        score, start = terms(drawn[:, : len(single)], single).sum(axis=1), len(single)
        for total, labels in zip(totals[grouped], alike[grouped], strict=True):
            histogram = _histogram(drawn[:, start : start + total], labels, rng)
            score += terms(np.arange(total + 1), total) @ histogram
            start += total
        scores.append(score)
    return np.concatenate(scores)


def batches(count: int, width: int) -> Iterator[int]:
    size = max(1, _VALUES_AT_ONCE // width)
    return (min(size, count - start) for start in range(0, count, size))


def _histogram(taken: Counts, labels: int, rng: Generator) -> Counts:
    """Column j of `taken` says how many labels' j-th reply went to the Actor."""
    histogram = np.zeros((taken.shape[1] + 1, len(taken)), dtype=np.int64)
    histogram[0] = labels
    for column, to_place in enumerate(taken.T.copy()):
        others = np.full(len(taken), labels)
        for so_far in range(column, -1, -1):
            others = others - histogram[so_far]
            moved = rng.hypergeometric(histogram[so_far], others, to_place) if so_far else to_place
            histogram[so_far] -= moved
            histogram[so_far + 1] += moved
            to_place = to_place - moved
    return histogram
