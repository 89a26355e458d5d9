"""How the two roles' answers came about, which decides how they are tested and resampled."""

from numpy.random import Generator

from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import Counts, Shares, Smoothing
from pipeline.analysis.statistics.permutation import Test, permutation_test
from pipeline.analysis.statistics.tally import Tally
from pipeline.analysis.statistics.uncertainty import Resampled


class Independent:
    """Each reply is one answer, drawn on its own. The other designs change what they must."""

    def with_labels(self, order: Counts) -> "Independent":
        """For tallies that have only these columns, in this order."""
        return self

    def test(self, a: Tally, b: Tally, smoothing: Smoothing, rng: Generator) -> tuple[Test, Shares]:
        return permutation_test(a, b, smoothing, rng)

    def is_undersampled(self, a: Tally, b: Tally) -> bool:
        return uncertainty.is_undersampled(a, b)

    def resampled(
        self, a: Tally, b: Tally, smoothing: Smoothing, all_seen: bool, rng: Generator
    ) -> Resampled:
        return uncertainty.resampled_kl(a, b, smoothing, all_seen, rng)

    def resampling_bias(self, a: Tally, b: Tally) -> float:
        """What may come off kl's upper bound."""
        return uncertainty.resampling_bias(a, b)

    def add_statistics(self, row: Comparison, a: Tally, b: Tally) -> None:
        row.set("hit_rate", uncertainty.hit_rate(a, b))
        if a.shows_its_noise:
            row.set("self_agreement", uncertainty.agreement(a))
        if a.shows_its_noise and b.shows_its_noise:
            row.set("distance", uncertainty.distance(a, b))
