"""What the score would be if both roles drew from one distribution."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Counts, Shares, Smoothing
from pipeline.analysis.statistics.tally import Tally

PERMUTATIONS = 999
# With many labels each permutation is dear, and a plain case is settled by this few.
_FIRST_LOOK, MANY_LABELS = 99, 50
_PLAINLY_COMMON, _PLAINLY_BEYOND = 25, 10  # permutations that reach it; standard deviations
# With more permutations than this at or above the score, further ones would change nothing.
_CLEARLY_NOT_RARE = 10
_PER_TEST = 25  # a little over 1 / 0.05, for room to spare
_TIE = 1e-9
_VALUES_AT_ONCE = 1 << 20

Draw = Callable[[int], Shares]  # the scores of so many more permutations


class Test:
    """A permutation test that can be carried further."""

    __test__ = False  # for pytest, which goes by the name

    def __init__(self, score: float, first: Shares, draw: Draw) -> None:
        self.score, self.draw = score, draw
        self.floor, self.variance = max(0.0, float(first.mean())), float(first.var())
        self.ceiling = max(0.0, float(np.sort(first)[-((1 + len(first)) // 20)]))  # for p = 0.05
        self.drawn, self.reached = len(first), _reaching(first, score)

    @property
    def p_value(self) -> float:
        return (1 + self.reached) / (1 + self.drawn)

    def extend_to(self, permutations: int) -> None:
        self.reached += _reaching(self.draw(permutations - self.drawn), self.score)
        self.drawn = permutations


def permutation_test(
    a: Tally, b: Tally, smoothing: Smoothing, rng: Generator
) -> tuple[Test, Shares]:
    """The test, and its first permutations' scores. Labels are shuffled within rotations."""
    score = smoothing.kl(a.shares, b.shares)
    draw = partial(permuted_scores, a, b, smoothing, rng=rng)
    if len(a.shares) < MANY_LABELS:
        scores = draw(PERMUTATIONS)
    else:
        scores = draw(_FIRST_LOOK)
        is_beyond = score > scores.mean() + _PLAINLY_BEYOND * scores.std()
        if not is_beyond and _reaching(scores, score) < _PLAINLY_COMMON:
            scores = np.append(scores, draw(PERMUTATIONS - _FIRST_LOOK))
    return Test(score, scores, draw), scores


class MeanTest:
    """Gathers several prompts' tests into one of their mean score."""

    def __init__(self) -> None:
        self._tests: list[Test] = []
        self._total = np.zeros(PERMUTATIONS)

    def add(self, test: Test, first: Shares) -> None:
        self._tests.append(test)
        self._total = self._total[: len(first)] + first[: len(self._total)]

    def test(self) -> Test:
        tests = self._tests
        score = sum(test.score for test in tests) / len(tests)

        def draw(count: int) -> Shares:
            return sum((test.draw(count) for test in tests), np.zeros(count)) / len(tests)

        return Test(score, self._total / len(tests), draw)


def sharpen(tests: Sequence[Test], retests: Sequence[Test]) -> None:
    """Go on with those that may yet pass the correction for `tests`, for as long as that needs.

    The more that pass, the lower their bar, so the work grows only as the number of tests does.
    """
    rare = list(dict.fromkeys([*tests, *retests]))
    while True:
        unreached = sum(test.reached == 0 for test in tests)
        wanted = _PER_TEST * len(tests) // max(1, unreached)
        rare = [test for test in rare if test.reached < _CLEARLY_NOT_RARE]
        if not (short := [test for test in rare if test.drawn < wanted]):
            return
        for test in short:
            test.extend_to(min(wanted, 4 * test.drawn))


def _reaching(scores: Shares, score: float) -> int:
    return int(np.count_nonzero(scores >= score - _TIE))


def permuted_scores(a: Tally, b: Tally, smoothing: Smoothing, count: int, rng: Generator) -> Shares:
    scores, pooled = [], a.counts + b.counts
    if len(pooled) > 1:
        for size in batches(count, pooled.shape[1]):
            p, q = np.zeros((2, size, pooled.shape[1]))
            for urn, n, m, weight in zip(pooled, a.sizes, b.sizes, a.weights, strict=True):
                seen = np.flatnonzero(urn)
                drawn = rng.multivariate_hypergeometric(urn[seen], n, size)
                p[:, seen] += drawn * (weight / n)
                q[:, seen] += (urn[seen] - drawn) * (weight / m)
            scores.append(smoothing.terms(p, q).sum(axis=1))
        return np.concatenate(scores)

    def terms(to_actor: Counts, total: Counts | int) -> Shares:
        return smoothing.terms(to_actor / a.size, (total - to_actor) / b.size)

    # Labels with the same pooled count are interchangeable. Where there are many, only how many
    # of them give the Actor 0, 1, 2... replies is drawn, so a million rare labels cost as one.
    totals, alike = np.unique(pooled[0], return_counts=True)
    grouped = (totals * (totals + 1.0) / 2 < alike) & (len(pooled[0]) >= MANY_LABELS)
    single = np.repeat(totals[~grouped], alike[~grouped])
    urn = np.concatenate([single, np.repeat(alike[grouped], totals[grouped])])
    for size in batches(count, len(urn)):
        drawn = rng.multivariate_hypergeometric(urn, a.size, size)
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
