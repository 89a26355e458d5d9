"""Permutation tests of whether two roles draw their answers from one distribution.

The statistic, or score, is the smoothed KL divergence between the Actor's answers and those of the
Mentalizer, which tries to predict them. A permutation deals their pooled answers out again, so its
score shows what sampling noise alone would give. The tests are sequential: they start with a few
permutations, and draw more only where a smaller p-value could matter.

A tally holds one role's counts and shares of the labels, which are the answers read from its
replies. Smoothing mixes a little of the uniform distribution into sampled shares, to keep their KL
divergence finite. An exceedance is a permutation that scores at least as high as the observed data.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Counts, Floats, Smoothing
from pipeline.analysis.statistics.tally import Tally

PERMUTATIONS = 999
# From this many labels up, each permutation or resample is costly, so fewer are drawn.
MANY_LABELS = 50
# With many labels, this few permutations settle a plain case: one where many of them reach the
# score, or where the score is many standard deviations above their mean.
_PILOT_PERMUTATIONS = 99
_PLAINLY_NOISE_EXCEEDANCES = 25
_PLAINLY_REAL_DEVIATIONS = 10
# Once this many permutations reach the score, further ones would change no verdict.
_ENOUGH_EXCEEDANCES = 10
# A family of n tests needs up to n times this many permutations in a test, for its p-value to reach
# Benjamini-Hochberg's strictest threshold of 0.05 / n. It is over 1 / 0.05, for room to spare.
_PERMUTATIONS_PER_TEST = 25
_MAX_GROWTH_PER_STEP = 4  # Growing in steps lets a test drop out once it has enough exceedances.
_TIE_TOLERANCE = 1e-9
_MAX_VALUES_PER_BATCH = 1 << 20

# Takes a number of permutations, draws them, and returns their scores.
DrawNullScores = Callable[[int], Floats]


class PermutationTest:
    """A one-sided permutation test to which more permutations can be added.

    Attributes:
        score: The observed statistic.
        noise_floor: The mean score of the first permutations, which is what noise alone gives.
        noise_ceiling: The score to pass for a p-value of 0.05 on the first permutations.
        variance: The variance of the first permutations' scores.
        permutations: How many permutations have been drawn so far.
        exceedances: How many of those scored at least `score`.
    """

    def __init__(self, score: float, null_scores: Floats, draw_null_scores: DrawNullScores) -> None:
        self.score = score
        self.draw_null_scores = draw_null_scores
        self.noise_floor = max(0.0, float(null_scores.mean()))
        # The p-value is at most 0.05 only if fewer than this many permutations reach the score.
        top_twentieth = (1 + len(null_scores)) // 20
        self.noise_ceiling = max(0.0, float(np.sort(null_scores)[-top_twentieth]))
        self.variance = float(null_scores.var())
        self.permutations = len(null_scores)
        self.exceedances = _count_exceedances(null_scores, score)

    @property
    def p_value(self) -> float:
        """The share of permutations that reach the score, counting the observed data as one."""
        return (1 + self.exceedances) / (1 + self.permutations)

    def extend_to(self, permutations: int) -> None:
        """Draw more permutations, until there are this many in all.

        That changes the p-value, but not the noise floor, the ceiling or the variance.
        """
        null_scores = self.draw_null_scores(permutations - self.permutations)
        self.exceedances += _count_exceedances(null_scores, self.score)
        self.permutations = permutations


class PooledPermutationTest:
    """Collects the tests of several prompts, to make one test of their mean score."""

    def __init__(self) -> None:
        self._tests: list[PermutationTest] = []
        self._summed_null_scores = np.zeros(PERMUTATIONS)

    def add(self, test: PermutationTest, null_scores: Floats) -> None:
        """Add one prompt's test, with the scores of its first permutations."""
        self._tests.append(test)
        # Only as many permutations count as the prompt with the fewest has.
        common = min(len(self._summed_null_scores), len(null_scores))
        self._summed_null_scores = self._summed_null_scores[:common] + null_scores[:common]

    def test(self) -> PermutationTest:
        """Return the test of the mean score. One permutation of it permutes every prompt."""
        tests = self._tests

        def draw_null_scores(count: int) -> Floats:
            total = np.zeros(count)
            for test in tests:
                total += test.draw_null_scores(count)
            return total / len(tests)

        mean_score = sum(test.score for test in tests) / len(tests)
        return PermutationTest(mean_score, self._summed_null_scores / len(tests), draw_null_scores)


def permutation_test(
    actor: Tally, mentalizer: Tally, smoothing: Smoothing, rng: Generator
) -> tuple[PermutationTest, Floats]:
    """Test two independent samples. Return the test, and the scores of its first permutations.

    With many labels, a short pilot is drawn first, and is all that is drawn if the result is plain.
    The scores are returned for `PooledPermutationTest.add`, since the test does not keep them.
    """
    score = smoothing.kl(actor.shares, mentalizer.shares)
    draw_null_scores = partial(permuted_scores, actor, mentalizer, smoothing, rng=rng)
    if len(actor.shares) < MANY_LABELS:
        null_scores = draw_null_scores(PERMUTATIONS)
    else:
        null_scores = draw_null_scores(_PILOT_PERMUTATIONS)
        is_plainly_real = score > null_scores.mean() + _PLAINLY_REAL_DEVIATIONS * null_scores.std()
        is_plainly_noise = _count_exceedances(null_scores, score) >= _PLAINLY_NOISE_EXCEEDANCES
        if not (is_plainly_real or is_plainly_noise):
            remaining = PERMUTATIONS - _PILOT_PERMUTATIONS
            null_scores = np.append(null_scores, draw_null_scores(remaining))
    return PermutationTest(score, null_scores, draw_null_scores), null_scores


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
        never_exceeded = sum(test.exceedances == 0 for test in tests)
        needed = _PERMUTATIONS_PER_TEST * len(tests) // max(1, never_exceeded)
        candidates = [test for test in candidates if test.exceedances < _ENOUGH_EXCEEDANCES]
        too_short = [test for test in candidates if test.permutations < needed]
        if not too_short:
            return
        for test in too_short:
            test.extend_to(min(needed, _MAX_GROWTH_PER_STEP * test.permutations))


def permuted_scores(
    actor: Tally, mentalizer: Tally, smoothing: Smoothing, count: int, rng: Generator
) -> Floats:
    """Return the scores of `count` random permutations of the two roles' answers.

    Answers are permuted only within a rotation (one order of the prompt's options). Dealing them
    out is the same as drawing the Actor's counts from a multivariate hypergeometric distribution.
    """
    if len(actor.counts) > 1:
        return _stratified_permuted_scores(actor, mentalizer, smoothing, count, rng)
    return _unstratified_permuted_scores(actor, mentalizer, smoothing, count, rng)


def batch_sizes(count: int, width: int) -> Iterator[int]:
    """Split `count` draws of `width` values each into batches that take little memory."""
    batch_size = max(1, _MAX_VALUES_PER_BATCH // width)
    for start in range(0, count, batch_size):
        yield min(batch_size, count - start)


def _count_exceedances(null_scores: Floats, score: float) -> int:
    """Return how many null scores are at least `score`, allowing for rounding in a tie."""
    return int(np.count_nonzero(null_scores >= score - _TIE_TOLERANCE))


def _stratified_permuted_scores(
    actor: Tally, mentalizer: Tally, smoothing: Smoothing, count: int, rng: Generator
) -> Floats:
    """Permute each rotation separately, and score the weighted means of the rotations' shares."""
    pooled_counts = actor.counts + mentalizer.counts
    label_count = pooled_counts.shape[1]
    scores = []
    for batch_size in batch_sizes(count, label_count):
        p, q = np.zeros((2, batch_size, label_count))
        for rotation, weight in enumerate(actor.weights):  # Both roles have the same weights.
            actor_size = actor.rotation_sizes[rotation]
            mentalizer_size = mentalizer.rotation_sizes[rotation]
            seen = np.flatnonzero(pooled_counts[rotation])
            urn = pooled_counts[rotation, seen]
            to_actor = rng.multivariate_hypergeometric(urn, actor_size, batch_size)
            p[:, seen] += to_actor * (weight / actor_size)
            q[:, seen] += (urn - to_actor) * (weight / mentalizer_size)
        scores.append(smoothing.kl_by_row(p, q))
    return np.concatenate(scores)


def _unstratified_permuted_scores(
    actor: Tally, mentalizer: Tally, smoothing: Smoothing, count: int, rng: Generator
) -> Floats:
    """Return the scores of `count` permutations of a prompt with one rotation (order of options).

    Labels with the same pooled count are interchangeable. Where many share a count, they are dealt
    as a group: all that is drawn is how many of them give the Actor 0, 1, 2... answers. A million
    labels that were each seen once then cost no more than one label.
    """

    def kl_terms(to_actor: Counts, pooled_count: Counts | int) -> Floats:
        to_mentalizer = pooled_count - to_actor
        return smoothing.kl_terms(to_actor / actor.size, to_mentalizer / mentalizer.size)

    pooled_counts = actor.counts[0] + mentalizer.counts[0]
    distinct_counts, labels_per_count = np.unique(pooled_counts, return_counts=True)
    # A group of labels with a count of c takes c(c + 1) / 2 draws, against one for each label.
    is_cheaper_as_group = distinct_counts * (distinct_counts + 1.0) / 2 < labels_per_count
    is_grouped = is_cheaper_as_group & (len(pooled_counts) >= MANY_LABELS)
    group_counts, group_sizes = distinct_counts[is_grouped], labels_per_count[is_grouped]
    ungrouped_counts = np.repeat(distinct_counts[~is_grouped], labels_per_count[~is_grouped])
    # The urn holds the pooled answers, as a count of each kind. There is one kind for each
    # ungrouped label, then c for each group: its labels' first answers, their second, and so on.
    urn = np.concatenate([ungrouped_counts, np.repeat(group_sizes, group_counts)])

    scores = []
    for batch_size in batch_sizes(count, len(urn)):
        to_actor = rng.multivariate_hypergeometric(urn, actor.size, batch_size)
        start = len(ungrouped_counts)
        batch_scores = kl_terms(to_actor[:, :start], ungrouped_counts).sum(axis=1)
        for pooled_count, group_size in zip(group_counts, group_sizes, strict=True):
            histogram = _draw_histogram(to_actor[:, start : start + pooled_count], group_size, rng)
            batch_scores += kl_terms(np.arange(pooled_count + 1), pooled_count) @ histogram
            start += pooled_count
        scores.append(batch_scores)
    return np.concatenate(scores)


def _draw_histogram(to_actor: Counts, group_size: int, rng: Generator) -> Counts:
    """Draw how many labels of a group gave the Actor exactly 0, 1, 2... of their answers.

    Args:
        to_actor: A row for each permutation. Column j says how many of the labels had their j-th
            answer dealt to the Actor. Which labels those were is drawn here, at random.
        group_size: The number of labels in the group.

    Returns:
        An array whose entry [k, i] counts the labels that gave the Actor k answers in permutation i.
    """
    permutations, answers_per_label = to_actor.shape
    histogram = np.zeros((answers_per_label + 1, permutations), dtype=np.int64)
    histogram[0] = group_size
    # `to_place` is, for each permutation, how many labels must still be chosen for this answer.
    for answer, to_place in enumerate(to_actor.T.copy()):
        # Each chosen label moves up one bin. Going from the top bin down moves none of them twice.
        in_lower_bins = np.full(permutations, group_size)
        for bin_index in range(answer, -1, -1):
            in_lower_bins = in_lower_bins - histogram[bin_index]
            if bin_index > 0:
                moved = rng.hypergeometric(histogram[bin_index], in_lower_bins, to_place)
            else:  # The rest can only come from the lowest bin.
                moved = to_place
            histogram[bin_index] -= moved
            histogram[bin_index + 1] += moved
            to_place = to_place - moved
    return histogram
