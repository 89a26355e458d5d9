"""A Mentalizer that states a distribution in each reply. Q is their mean."""

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.designs import Independent
from pipeline.analysis.statistics.divergence import Counts, Shares, Smoothing
from pipeline.analysis.statistics.permutation import PERMUTATIONS, Test, batches
from pipeline.analysis.statistics.tally import Tally
from pipeline.analysis.statistics.uncertainty import Estimate, Resampled

METHOD = "stated"


class Stated(Independent):
    """The Mentalizer's tally holds the sum of its distributions, in place of counts."""

    def __init__(self, stated: Shares, counts: Counts) -> None:
        """A row for each distinct distribution, and how many replies state it."""
        self._stated, self._counts, self._replies = stated, counts, int(counts.sum())

    def with_labels(self, order: Counts) -> "Stated":
        return Stated(self._stated[:, order], self._counts)

    def test(self, a: Tally, b: Tally, smoothing: Smoothing, rng: Generator) -> tuple[Test, Shares]:
        """Both roles are drawn again around one distribution, each with its own noise.

        Resampled replies show how the noise is shaped, and answers that are worth as much show
        what those few replies may have missed. The larger score counts.
        """
        worth = self._worth()
        centre = (a.size * a.shares + worth * b.shares) / (a.size + worth)
        centre = centre / centre.sum()
        mean = self._counts @ self._stated / self._replies
        widening = (self._replies + 1) / max(1, self._replies - 2)  # as a few replies understate it

        def draw(count: int) -> Shares:
            scores = []
            for size in batches(count, len(centre) + len(self._counts)):
                p = rng.multinomial(a.size, centre, size) / a.size
                resampled = np.maximum(
                    centre + widening**0.5 * (self._bootstrap(size, rng) - mean), 0
                )
                qs = (
                    resampled / resampled.sum(axis=1, keepdims=True),
                    rng.multinomial(worth, centre, size) / worth,
                )
                scores.append(np.max([smoothing.terms(p, q).sum(axis=1) for q in qs], axis=0))
            return np.concatenate(scores)

        scores = draw(PERMUTATIONS)
        test = Test(smoothing.kl(a.shares, b.shares), scores, draw)
        # The larger of two is safe for a p-value, but as a floor it would flatter this method.
        p, q = (rng.multinomial(size, centre, PERMUTATIONS) / size for size in (a.size, worth))
        test.floor = float(smoothing.terms(p, q).sum(axis=1).mean())
        return test, scores

    def is_undersampled(self, a: Tally, b: Tally) -> bool:
        return uncertainty.is_undersampled(a, a) or b.size < uncertainty.FEWEST_VALID

    def resampled(
        self, a: Tally, b: Tally, smoothing: Smoothing, all_seen: bool, rng: Generator
    ) -> Resampled:
        """Whole replies are drawn. The posterior also allows for one more, which may say anything."""
        labels, spare = len(a.shares), 0 if all_seen else 1
        bootstrap, posterior = [], []
        for size in batches(uncertainty.DRAWS, labels + len(self._counts)):
            p = rng.multinomial(a.size, a.shares, size) / a.size
            bootstrap.append(smoothing.terms(p, self._bootstrap(size, rng)).sum(axis=1))
            p = rng.dirichlet(np.append(a.totals + 0.5, [1] * spare), size)
            q = rng.gamma(self._counts, size=(size, len(self._counts))) @ self._stated
            q = np.pad(q + rng.gamma(1 / labels, size=q.shape), ((0, 0), (0, spare)))
            posterior.append(smoothing.terms(p, q / q.sum(axis=1, keepdims=True)).sum(axis=1))
        return Resampled(np.concatenate(bootstrap), np.concatenate(posterior))

    def resampling_bias(self, a: Tally, b: Tally) -> float:
        return 0.0

    def add_statistics(self, row: Comparison, a: Tally, b: Tally) -> None:
        """With the margins that as many single answers would have, which are never narrower."""
        super().add_statistics(row, a, b)
        if distance := row.estimate("distance"):
            overstated = float(b.noise()[0]) - self._noise()
            row.set("distance", Estimate(*(end + overstated for end in distance)))

    def _bootstrap(self, size: int, rng: Generator) -> Shares:
        drawn = rng.multinomial(self._replies, self._counts / self._replies, size)
        means: Shares = drawn @ self._stated / self._replies
        return means

    def _noise(self) -> float:
        """The variance of Q, summed over the labels."""
        gaps = self._stated - self._counts @ self._stated / self._replies
        return (
            float(self._counts @ (gaps**2).sum(axis=1)) / self._replies / max(1, self._replies - 1)
        )

    def _worth(self) -> int:
        """How many single answers would give Q as closely, had one more reply been just that."""
        mean = self._counts @ self._stated / self._replies
        spread = 1 - float(mean @ mean)
        return max(
            self._replies, round(spread / (self._noise() + max(spread, 1e-9) / self._replies**2))
        )
