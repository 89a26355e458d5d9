"""The permutation test of several prompts' answers against one sample, which they all share.

The sample is a reference's file of answers. Its sampling error is the same in every prompt's
comparison, so the prompts cannot be permuted one by one. A permutation here pools the sample with
all their answers, and deals those out again. The statistics are those of `permutation.py`, summed.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Counts, Floats, Smoothing, g_terms
from pipeline.analysis.statistics.ordered import least_rank_wasserstein, rank_wasserstein_terms
from pipeline.analysis.statistics.permutation import (
    PERMUTATIONS,
    KLNoise,
    PermutationTest,
    count_exceedances,
)
from pipeline.analysis.statistics.segments import batch_sizes
from pipeline.analysis.statistics.sensitivity import least_favourable_actor_counts

_MANY_TERMS = (
    5000  # With more prompts times labels than this, fewer permutations are drawn at first.
)
_PERMUTATIONS_WITH_MANY_TERMS = 199


class SharedSample(NamedTuple):
    """The counts that are compared. If the labels are numbers, they are in ascending order."""

    prompts: Counts  # A row for each prompt, which has an answer, and a column for each label.
    sample: Counts
    is_ordered: bool

    def test(
        self, smoothing_weight: float, rng: Generator, order: float | None = None
    ) -> tuple[PermutationTest, float]:
        """Return the test, and the mean KL that one permutation in twenty reaches.

        `order` replaces the observed Wasserstein statistic.
        """
        observed = self._sums(self.prompts[:, None], self.sample[None], smoothing_weight)[:-1]
        if order is not None:
            observed[1] = order

        def count_more(permutations: int) -> list[int]:
            permuted = self._permuted_sums(permutations, smoothing_weight, rng)
            return list(count_exceedances(observed, permuted[:-1]).tolist())

        has_many_terms = self.prompts.size > _MANY_TERMS
        permutations = _PERMUTATIONS_WITH_MANY_TERMS if has_many_terms else PERMUTATIONS
        sums = self._permuted_sums(permutations, smoothing_weight, rng)
        exceedances = count_exceedances(observed, sums[:-1]).tolist()
        ceiling = float(KLNoise.of(sums[-1] / len(self.prompts)).ceiling)
        return PermutationTest(permutations, exceedances, count_more), ceiling

    def retest(self, hidden: Counts, smoothing_weight: float, rng: Generator) -> PermutationTest:
        """Return the test once each prompt's hidden answers have the labels that leave the least gap."""
        completed, order = self.prompts.copy(), 0.0
        for number, (counts, attempts) in enumerate(zip(self.prompts, hidden, strict=True)):
            seen = np.flatnonzero(counts + self.sample)
            completed[number, seen] = least_favourable_actor_counts(
                counts[None, seen], self.sample[seen] / self.sample.sum(), attempts[None], rng
            )[0]
            both = np.array([counts, self.sample])
            order += least_rank_wasserstein(both, np.array([attempts, 0]))
        closest = self._replace(prompts=completed)
        test, _ = closest.test(smoothing_weight, rng, order if self.is_ordered else None)
        return test

    def _permuted_sums(self, permutations: int, smoothing_weight: float, rng: Generator) -> Floats:
        """Return `_sums` for so many new permutations."""
        pooled = self.prompts.sum(axis=0) + self.sample
        batches = []
        for draws in batch_sizes(permutations, len(pooled)):
            samples = rng.multivariate_hypergeometric(pooled, int(self.sample.sum()), draws)
            prompts = _deal_in_turn(pooled - samples, self.prompts.sum(axis=1), rng)
            batches.append(self._sums(prompts, samples, smoothing_weight))
        return np.hstack(batches)

    def _sums(self, prompts: Iterable[Counts], samples: Counts, smoothing_weight: float) -> Floats:
        """Return the test statistics and then the KL, summed over the prompts, with a column a draw.

        Each prompt's counts, and the sample's, have a row for each draw.
        """
        statistics = [g_terms, rank_wasserstein_terms] if self.is_ordered else [g_terms]
        sums = np.zeros((len(statistics) + 1, len(samples)))
        sample_size = int(self.sample.sum())
        q = samples / sample_size
        for counts in prompts:
            size = int(counts[0].sum())
            p = counts / size
            for row, terms in enumerate(statistics):
                sums[row] += terms(p, q, size, sample_size).sum(axis=1)
            labels_seen = np.count_nonzero(counts + samples, axis=1)[:, None]
            sums[-1] += Smoothing.over(labels_seen, smoothing_weight).kl_terms(p, q).sum(axis=1)
        return sums


def _deal_in_turn(urns: Counts, sizes: Counts, rng: Generator) -> Iterator[Counts]:
    """Yield a hand of each size from every urn, without replacement. An urn is a row of counts.

    NumPy deals from only one urn at a time. So a hand is split between two halves of the labels, and
    then between the halves of those, in all urns at once.
    """
    draws, labels = urns.shape
    width = 1 << (labels - 1).bit_length()
    urns = np.pad(urns, ((0, 0), (0, width - labels)))
    for size in sizes.tolist():
        hand = np.full((draws, 1), size)
        while hand.shape[1] < width:
            halves = urns.reshape(draws, hand.shape[1], 2, -1).sum(axis=3)
            first = rng.hypergeometric(halves[..., 0], halves[..., 1], hand)
            hand = np.stack([first, hand - first], axis=2).reshape(draws, -1)
        urns = urns - hand
        yield hand[:, :labels]
