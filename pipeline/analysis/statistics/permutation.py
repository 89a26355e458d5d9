"""Permutation tests of whether two roles draw their answers from one distribution.

A permutation deals the pooled answers of the Actor and the Mentalizer out again, so its scores show
what sampling noise alone would give. The test statistic is G. Where the answers are numbers, the
Wasserstein distance is tested too, and the smaller p-value is doubled (Bonferroni). The same
permutations also show the noise in the smoothed KL divergence, which is the project's score.

The tests are sequential: they start with a few permutations, and draw more only where a smaller
p-value could matter. An exceedance is a permutation that scores at least as high as the observed
data. A design holds one prompt's counts, and says how they are permuted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.designs import Draws, IndependentDesign
from pipeline.analysis.statistics.divergence import Counts, Floats
from pipeline.analysis.statistics.draws import JoinedDraws, draw_null
from pipeline.analysis.statistics.ordered import rank_wasserstein_terms
from pipeline.analysis.statistics.segments import prompt_batches

PERMUTATIONS = 999
# Once this many permutations reach the score, further ones would change no verdict.
_ENOUGH_EXCEEDANCES = 10
# A family of n tests needs up to n times this many permutations in a test, for its p-value to reach
# Benjamini-Hochberg's strictest threshold of 0.05 / n. It is over 1 / 0.05, for room to spare.
_PERMUTATIONS_PER_TEST = 25
_MAX_GROWTH_PER_STEP = 4  # Growing in steps lets a test drop out once it has enough exceedances.
TIE_TOLERANCE = 1e-9

# Takes a number of permutations, draws them, and returns how many exceed on each statistic.
CountExceedances = Callable[[int], list[int]]


class PermutationTest:
    """A one-sided permutation test to which more permutations can be added.

    Attributes:
        permutations: How many permutations have been drawn so far.
        exceedances: For each statistic, how many of those scored at least as high as the data.
    """

    def __init__(
        self,
        permutations: int,
        exceedances: list[int],
        count_more: CountExceedances,
        is_provisional: bool = False,
    ) -> None:
        """The first permutations of a provisional test are discarded when more are drawn."""
        self.permutations = permutations
        self.exceedances = exceedances
        self._count_more = count_more
        self._is_provisional = is_provisional

    @property
    def p_value(self) -> float:
        """The share of permutations that reach the score, counting the observed data as one."""
        smallest = (1 + min(self.exceedances)) / (1 + self.permutations)
        return min(1.0, len(self.exceedances) * smallest)

    def extend_to(self, permutations: int) -> None:
        """Draw more permutations, until there are this many in all."""
        if self._is_provisional:
            self.exceedances = self._count_more(permutations)
        else:
            added = self._count_more(permutations - self.permutations)
            self.exceedances = np.add(self.exceedances, added).tolist()
        self.permutations = permutations
        self._is_provisional = False


class KLNoise(NamedTuple):
    """How the smoothed KL is distributed under permutation. Each field is by prompt, or for their mean."""

    mean: Floats
    ceiling: Floats  # The score to pass for a p-value of 0.05.
    variance: Floats

    @classmethod
    def of(cls, permuted_kls: Floats) -> "KLNoise":
        """Summarise permuted scores, which have a row for each permutation."""
        # The p-value is at most 0.05 only if fewer than this many permutations reach the score.
        top_twentieth = (1 + len(permuted_kls)) // 20
        ceiling = np.partition(permuted_kls, -top_twentieth, axis=0)[-top_twentieth]
        mean = permuted_kls.mean(axis=0)
        return cls(np.maximum(mean, 0), np.maximum(ceiling, 0), permuted_kls.var(axis=0))


class PermutedPrompts:
    """Permutes some prompts' answers, to test each prompt and the sum over those that count.

    One permutation of the sum permutes every prompt. It is made by picking one of each prompt's own
    permutations, so a few for each prompt are enough. The observed data can be picked too, which
    keeps that test exact.

    Attributes:
        tests: One for each prompt.
        kl_noise: By prompt.
        summed_kls: The summed KL of the prompts that count, in each permutation of their sum.
    """

    def __init__(
        self,
        designs: Sequence[IndependentDesign],
        is_counted: Sequence[bool],
        *,
        permutations: int,
        smoothing_weight: float,
        rng: Generator,
        observed_orders: Sequence[float] | None = None,
    ) -> None:
        """Draw so many permutations of each prompt. There must be at least one prompt.

        `observed_orders` replaces each prompt's observed Wasserstein statistic.
        """
        self._rng = rng
        self._counted = [
            design for design, counts in zip(designs, is_counted, strict=True) if counts
        ]
        self.tests: list[PermutationTest] = []
        self.summed_kls = np.zeros(PERMUTATIONS)
        statistic_count = 1 + designs[0].is_ordered
        self._observed_sum = np.zeros(statistic_count)
        self._permuted_sums = np.zeros((statistic_count, PERMUTATIONS))

        noise = []
        for batch in prompt_batches(len(designs)):
            observed = _observed_statistics(designs[batch])
            if observed_orders is not None:
                observed[1] = observed_orders[batch]
            statistics, kls = [], []
            for draws in draw_null(designs[batch], permutations, rng):
                statistics.append(_test_statistics(draws, designs[0].is_ordered))
                kls.append(draws.kl(smoothing_weight))
            permuted, permuted_kls = np.concatenate(statistics, axis=1), np.concatenate(kls)
            self._add_tests(designs[batch], observed, permuted)
            counts = np.array(is_counted[batch])
            self._add_to_sums(observed[..., counts], permuted[..., counts], permuted_kls[:, counts])
            noise.append(KLNoise.of(permuted_kls))
        self.kl_noise = KLNoise(*np.concatenate(noise, axis=1))

    @staticmethod
    def test_of_sum(parts: Sequence["PermutedPrompts"]) -> PermutationTest:
        """Return the test of whether the roles differ on any prompt that counts in these parts."""
        observed = np.sum([part._observed_sum for part in parts], axis=0)
        permuted = np.sum([part._permuted_sums for part in parts], axis=0)
        designs = [design for part in parts for design in part._counted]
        exceedances = count_exceedances(observed[:, None], permuted).tolist()
        count_more = partial(_count_new_exceedances, designs, observed, parts[0]._rng)
        # Where one prompt alone differs, picking its observed data keeps the p-value from being very
        # small. A test that needs more permutations therefore starts again with new ones.
        return PermutationTest(PERMUTATIONS, exceedances, count_more, is_provisional=True)

    def _add_tests(
        self, designs: Sequence[IndependentDesign], observed: Floats, permuted: Floats
    ) -> None:
        """Add each prompt's test. The arrays are indexed by statistic, permutation and prompt."""
        exceedances = count_exceedances(observed, permuted).T.tolist()
        for design, scores, counts in zip(designs, observed[:, 0].T, exceedances, strict=True):
            count_more = partial(_count_new_exceedances, [design], scores, self._rng)
            self.tests.append(PermutationTest(permuted.shape[1], counts, count_more))

    def _add_to_sums(self, observed: Floats, permuted: Floats, permuted_kls: Floats) -> None:
        """Add some prompts to the sums. The first two arrays are by statistic, permutation and prompt."""
        permutations, prompts = permuted_kls.shape
        picks = self._rng.integers(permutations + 1, size=(PERMUTATIONS, prompts))
        positions = picks * prompts + np.arange(prompts)
        self._observed_sum += observed.sum(axis=(1, 2))
        for sums, choices in zip(self._permuted_sums, np.hstack([permuted, observed]), strict=True):
            sums += choices.take(positions).sum(axis=1)
        # The KL's noise must not include the observed score, so that pick wraps round to the first.
        self.summed_kls += permuted_kls.take(positions, mode="wrap").sum(axis=1)


def extend_sequentially(
    tests: Sequence[PermutationTest], retests: Sequence[PermutationTest]
) -> None:
    """Add permutations to each test that may yet pass a Benjamini-Hochberg correction.

    A p-value cannot be below 1 / (1 + permutations), so the strictest threshold of a large family
    needs more than the first permutations. The more tests pass, the laxer their threshold is, so
    the total work grows only in proportion to the number of tests.

    Args:
        tests: The family over which the correction is made.
        retests: The same tests, repeated with the answers that could not be read given the labels
            that bring the roles closest. They must pass its threshold, but are not in the family.
    """
    candidates = list(dict.fromkeys([*tests, *retests]))  # A retest may be the test itself.
    while True:
        # A test with no exceedance is expected to pass. If k of n tests pass, the threshold is
        # 0.05 k / n, which takes k times fewer permutations to reach.
        never_exceeded = sum(0 in test.exceedances for test in tests)
        per_statistic = _PERMUTATIONS_PER_TEST * len(tests) // max(1, never_exceeded)
        candidates = [test for test in candidates if min(test.exceedances) < _ENOUGH_EXCEEDANCES]
        has_extended = False
        for test in candidates:
            needed = per_statistic * len(test.exceedances)
            if test.permutations < needed:
                test.extend_to(min(needed, _MAX_GROWTH_PER_STEP * test.permutations))
                has_extended = True
        if not has_extended:
            return


def _test_statistics(draws: JoinedDraws, is_ordered: bool) -> Floats:
    """Return G, and for numbers also the Wasserstein statistic, by statistic, draw and prompt."""
    statistics = [draws.g()]
    if is_ordered:
        statistics.append(draws.total(rank_wasserstein_terms(draws.p, draws.q, *draws.sizes)))
    return np.array(statistics)


def _observed_statistics(designs: Sequence[IndependentDesign]) -> Floats:
    """Return the test statistics of the data themselves, as if they were one draw."""
    as_draws = [Draws(design.shares[:1], design.shares[1:]) for design in designs]
    return _test_statistics(JoinedDraws.of(designs, as_draws), designs[0].is_ordered)


def count_exceedances(observed: Floats, permuted: Floats) -> Counts:
    """Count along the permutations' axis, which is the second. A tie counts, despite rounding."""
    counts: Counts = np.sum(permuted >= observed - TIE_TOLERANCE * (1 + observed), axis=1)
    return counts


def _count_new_exceedances(
    designs: Sequence[IndependentDesign], observed: Floats, rng: Generator, permutations: int
) -> list[int]:
    """Permute all these prompts anew, and count the sums of each statistic that reach `observed`."""
    sums = np.zeros((len(observed), permutations))
    for batch in prompt_batches(len(designs)):
        parts = [
            _test_statistics(draws, designs[0].is_ordered).sum(axis=2)
            for draws in draw_null(designs[batch], permutations, rng)
        ]
        sums += np.concatenate(parts, axis=1)
    exceedances: list[int] = count_exceedances(observed[:, None], sums).tolist()
    return exceedances
