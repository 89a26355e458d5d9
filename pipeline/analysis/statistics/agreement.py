"""The statistics that count agreeing pairs of answers, for many prompts at once.

With p for the Actor's shares and q for those of the Mentalizer, which tries to predict it:

    hit rate        p . q
    self-agreement  p . p
    distance        p . p + q . q - 2 p . q
    overlap         2 p . q / (p . p + q . q), the Morisita-Horn index

Each is a weighted sum of dot products, or a ratio of two such sums. Its variance has a first-order
part, which is linear in one role's sampling error, and a second-order part, which comes from the
product of two such errors. Its interval is that of a padded mean, in which a reply's value is the
statistic's derivative by the share of that reply's label.

A tally holds one role's counts and shares of the labels, which are the answers read from its replies.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeline.analysis.statistics.divergence import Booleans, Counts, Floats
from pipeline.analysis.statistics.intervals import FEWEST_REPEATS, UNSEEN_REPLIES, padded_margin
from pipeline.analysis.statistics.segments import Segments
from pipeline.analysis.statistics.tally import Tally, tallies

_MAX_DISTANCE = 2.0  # Between two roles that each always give one answer, and not the same one.
_ROUNDING = 1e-12  # A squared distance below this is 0, but for floating-point error.


@dataclass
class DotProduct:
    """An unbiased estimate, for each prompt, of the dot product of two tallies' true shares."""

    first: Tally
    second: Tally
    values: Floats
    second_order: Floats

    @classmethod
    def of(cls, first: Tally, second: Tally, correction: Any = 0.0) -> "DotProduct":
        """Return the estimate for two independent tallies, or for one tally with itself.

        `correction` is added to the values, where the replies are not single independent answers.
        """
        if first is second:
            values = first.self_agreement
        else:
            values = first.segments.sum(first.shares * second.shares)
        return cls(
            first,
            second,
            np.maximum(values + correction, 0),
            first.variance_of_error_product(second),
        )


class Statistic(NamedTuple):
    """A weighted sum of dot products, with its sampling error. Each field has an entry for each prompt."""

    values: Floats
    # The variance that the sample's own gradient gives. That gradient is noisy too, so on average
    # this is the first-order variance plus twice the second-order one, as a jackknife's is.
    plug_in_variance: Floats
    second_order: Floats
    # How far one unseen reply could move the value down, and up.
    step_down: Floats
    step_up: Floats

    def estimates(
        self, values: Floats | None = None, denominators: Any = 1.0, repeats: Any = np.inf
    ) -> Floats:
        """Return a row for each prompt with the fields of an `Estimate`. A ratio gives its own terms."""
        columns = np.broadcast_arrays(
            self.values if values is None else values,
            self.plug_in_variance - 2 * self.second_order,
            self.second_order,
            np.maximum(self.step_down, self.step_up),
            denominators,
            repeats,
        )
        return np.column_stack(columns)

    def margins(self, growth_down: Any = 0.0, growth_up: Any = 0.0) -> tuple[Floats, Floats]:
        """Return each prompt's margins down and up. `padded_margin` explains the growths."""
        # One prompt's unbiased variance is too noisy to use alone, so this errs on the high side.
        variance = np.maximum(self.plug_in_variance, self.second_order)
        return (
            padded_margin(variance, self.step_down, growth_down),
            padded_margin(variance, self.step_up, growth_up),
        )

    def intervals(self, lowest: float, highest: float, growth_up: Any = 0.0) -> Floats:
        """Return a row for each prompt: its value, and its 95% interval within these bounds."""
        down, up = self.margins(growth_up=growth_up)
        low = np.minimum(self.values, np.maximum(self.values - down, lowest))
        high = np.maximum(self.values, np.minimum(self.values + up, highest))
        return np.column_stack([self.values, low, high])

    def variance_growth(self, squared_distances: Floats) -> Floats:
        """Return how fast the variance grows, for a statistic that is a squared distance.

        The first-order variance is proportional to that distance, as seen in the sample. The bound
        that this gives is wide where the roles seem alike, but with less it misses rare answers.
        """
        slope = self.plug_in_variance / np.maximum(squared_distances, _ROUNDING)
        # At a distance of 0 the slope is 0 / 0, and the second-order variance bounds it.
        return np.where(squared_distances > _ROUNDING, slope, 2 * np.sqrt(2 * self.second_order))


def weighted_sum(terms: Sequence[tuple[Any, DotProduct]], variance_factor: float = 1) -> Statistic:
    """Return the sum of some dot products, each with a weight that is a number or one for each prompt.

    `variance_factor` multiplies the variances, for roles whose replies are not independent.
    """
    segments = terms[0][1].first.segments
    values, second_order, least_step = np.zeros((3, len(segments.lengths)))
    gradients: dict[Tally, Any] = defaultdict(float)
    for weight, product in terms:
        first, second = product.first, product.second
        values += weight * product.values
        second_order += weight**2 * product.second_order
        # Where the gradient is 0, unseen replies still move the sum by agreeing with each other.
        largest_share = segments.max(np.maximum(first.shares, second.shares))
        least_step += np.abs(weight) * UNSEEN_REPLIES * largest_share / (first.size * second.size)
        if first is second:  # A reply is not paired with itself, which this factor makes up for.
            weight = weight * first.size / np.maximum(first.size - 2, 1)
        label_weights = segments.repeat(np.broadcast_to(weight, values.shape))
        gradients[first] += label_weights * second.shares
        gradients[second] += label_weights * first.shares

    variance, step_down, step_up = np.zeros_like(values), least_step, least_step
    for role, gradient in gradients.items():
        # An answer that neither role has given has a gradient of 0.
        lowest = np.minimum(segments.min(gradient), 0)
        highest = np.maximum(segments.max(gradient), 0)
        mean = segments.sum(role.shares * gradient)
        step_down = np.maximum(step_down, (mean - lowest) / role.size)
        step_up = np.maximum(step_up, (highest - mean) / role.size)
        # One or two replies say nothing of this spread, so they get the largest that is possible.
        largest_variance = (highest - lowest) ** 2 / (4 * role.size)
        variance += np.where(role.size > 2, role.variance_of_mean(gradient), largest_variance)
    return Statistic(
        values=values,
        plug_in_variance=variance_factor * variance,
        second_order=variance_factor * second_order,
        step_down=variance_factor**0.5 * step_down,
        step_up=variance_factor**0.5 * step_up,
    )


@dataclass
class Agreement:
    """An Actor's and a Mentalizer's answers to some prompts, and how often they agree.

    Each `_intervals` method returns a row for each prompt, with the value and its two bounds.
    """

    actor: Tally
    mentalizer: Tally
    # For stated percentages: what removes the bias from the Mentalizer's self-agreement.
    mentalizer_agreement_correction: Any = 0.0
    # Where each guess was shown one of the Actor's replies: the number of such pairs, and then how
    # many of them match, by rotation (order of the options) and prompt.
    pairs: Counts | None = None

    @property
    def variance_factor(self) -> float:
        """However paired replies depend on each other, a sum has at most twice the variance."""
        return 1 if self.pairs is None else 2

    @property
    def has_hit_rate(self) -> Booleans:
        """Whether each prompt has two independent replies to compare."""
        return self.actor.has_answers & np.isfinite(self._hits.values)

    @property
    def has_distance(self) -> Booleans:
        """Whether each prompt has enough replies for a distance, and for its part in an overlap."""
        has_both = self.actor.has_estimable_variance & self.mentalizer.has_estimable_variance
        return has_both & self.has_hit_rate

    @cached_property
    def hit_rate(self) -> Statistic:
        """The chance that an answer of the Actor's equals an answer of the Mentalizer's."""
        return weighted_sum([(1, self._hits)], self.variance_factor)

    @cached_property
    def self_agreement(self) -> Statistic:
        """The chance that two independent answers of the Actor's are equal."""
        return weighted_sum([(1, self._actor_repeats)])

    @cached_property
    def distance(self) -> Statistic:
        """The unbiased estimate of the sum of (p - q)^2, which may be below 0."""
        terms = [(1, self._actor_repeats), (1, self._mentalizer_repeats), (-2, self._hits)]
        return weighted_sum(terms, self.variance_factor)

    @cached_property
    def repeats(self) -> Floats:
        """Each prompt's number of pairs of equal answers, within a role or between the two.

        Counting only the first kind would pick out the samples whose overlap is too low by chance.
        """
        n, m = self.actor.size, self.mentalizer.size
        within = self._actor_repeats.values * n * (n - 1) / 2
        within += self._mentalizer_repeats.values * m * (m - 1) / 2
        total = within + self._hits.values * n * m
        return np.where(self.has_distance, total.round(6), 0.0)

    @property
    def has_overlap(self) -> Booleans:
        """Whether each prompt has enough repeats for an overlap of its own."""
        _, denominators = self._overlap_terms
        return (self.repeats >= FEWEST_REPEATS) & (denominators > 0)

    def without_single_replies(self) -> "Agreement":
        """Return the same prompts without the rotations that keep them from having a distance.

        A rotation is one order of the options. One in which a role has a single answer shows no
        self-agreement. A prompt that would lose most of its rotations is left as it is.
        """
        actor, mentalizer = self.actor, self.mentalizer
        is_single = np.minimum(actor.rotation_sizes, mentalizer.rotation_sizes) == 1
        is_mendable = ~self.has_distance & (
            2 * is_single.sum(axis=0) < (actor.weights > 0).sum(axis=0)
        )
        if not is_mendable.any():
            return self
        is_kept = actor.segments.repeat(~(is_single & is_mendable))
        actor, mentalizer = tallies(
            np.array([actor.counts, mentalizer.counts]) * is_kept, actor.segments
        )
        return replace(self, actor=actor, mentalizer=mentalizer)

    def hit_rate_intervals(self) -> Floats:
        # A Mentalizer that repeats what it was shown has the Actor's self-agreement as its hit rate.
        growth = 0.0 if self.pairs is None else self._self_agreement_growth
        return self.hit_rate.intervals(0, 1, growth_up=growth)

    def self_agreement_intervals(self) -> Floats:
        return self.self_agreement.intervals(0, 1, growth_up=self._self_agreement_growth)

    def distance_intervals(self) -> Floats:
        # The lower bound is not clipped at 0: the estimate is not, and contrasts need its margin.
        rows = self.distance.intervals(-np.inf, _MAX_DISTANCE, growth_up=self._distance_growth)
        rows[:, 2] = np.maximum(rows[:, 2], 0)
        return rows

    def overlap_intervals(self) -> Floats:
        """Return each prompt's own overlap. It means something only where `has_overlap` is true.

        The value and the upper bound may be above 1, since contrasts need their whole margin.
        """
        numerators, denominators = self._overlap_terms
        denominators = np.maximum(denominators, _ROUNDING)
        overlaps = numerators / denominators
        # The overlap falls as the distance rises, so its lower bound has the distance's growth.
        down, up = self._overlap_residual(overlaps).margins(growth_down=self._distance_growth)
        low = np.clip(overlaps - down / denominators, 0, 1)
        return np.column_stack([overlaps, low, overlaps + up / denominators])

    def overlap_estimates(self, is_in_mean: Booleans, cells: Segments) -> tuple[Floats, Booleans]:
        """Return each prompt's part in its cell's overlap, as rows with the fields of an `Estimate`.

        `cells` says which prompts form a cell. Also return whether each row may be used, which it
        may not if too few answers repeat in those of the cell's prompts that count.
        """
        is_counted = is_in_mean & self.has_distance
        numerators, denominators = self._overlap_terms
        numerator, denominator, repeats = cells.sum(
            np.where(is_counted, [numerators, denominators, self.repeats], 0)
        )
        overlaps = cells.repeat(numerator / np.maximum(denominator, _ROUNDING))
        has_overlap = cells.repeat((repeats >= FEWEST_REPEATS) & (denominator > 0))
        estimates = self._overlap_residual(overlaps).estimates(
            numerators, denominators, self.repeats
        )
        return estimates, has_overlap & self.has_distance

    @property
    def _overlap_terms(self) -> tuple[Floats, Floats]:
        """Each prompt's numerator and denominator of the overlap."""
        return 2 * self._hits.values, self._actor_repeats.values + self._mentalizer_repeats.values

    def _overlap_residual(self, overlap: Any) -> Statistic:
        """Return the numerator less `overlap` times the denominator, which has the ratio's error."""
        weight = -np.minimum(overlap, 1)
        terms = [(2, self._hits), (weight, self._actor_repeats), (weight, self._mentalizer_repeats)]
        return weighted_sum(terms, self.variance_factor)

    @cached_property
    def _self_agreement_growth(self) -> Floats:
        # Self-agreement is that of the uniform distribution, plus the squared distance from it.
        total, p = self.actor.segments.sum, self.actor.shares
        from_uniform = total(p**2) - 1 / np.maximum(total(p > 0), 1)
        return self.self_agreement.variance_growth(from_uniform)

    @cached_property
    def _distance_growth(self) -> Floats:
        gaps = self.actor.shares - self.mentalizer.shares
        return self.distance.variance_growth(self.actor.segments.sum(gaps**2))

    @cached_property
    def _hits(self) -> DotProduct:
        return DotProduct.of(self.actor, self.mentalizer, self._correction_for_pairs())

    def _correction_for_pairs(self) -> Any:
        """Return what takes each reply's own partner out of the hit rate, or NaN if it has no other."""
        if self.pairs is None:
            return 0.0
        actor, mentalizer = self.actor, self.mentalizer
        pairs, matches = self.pairs
        combinations = actor.rotation_sizes * mentalizer.rotation_sizes
        hits = actor.segments.sum(actor.counts * mentalizer.counts)
        with_partners = hits / np.maximum(combinations, 1)
        others = np.where(combinations > pairs, combinations - pairs, np.nan)
        by_rotation = np.where(actor.weights > 0, (hits - matches) / others - with_partners, 0)
        return np.sum(actor.weights**2 * by_rotation, axis=0)

    @cached_property
    def _actor_repeats(self) -> DotProduct:
        return DotProduct.of(self.actor, self.actor)

    @cached_property
    def _mentalizer_repeats(self) -> DotProduct:
        return DotProduct.of(self.mentalizer, self.mentalizer, self.mentalizer_agreement_correction)


def self_advantage(
    actor_a: Tally, mentalizer_a: Tally, actor_b: Tally, mentalizer_b: Tally
) -> Statistic:
    """Return how much better models A and B predict themselves than each other.

    That is (h_AA + h_BB - h_AB - h_BA) / 2, where h_XY is the hit rate between X's Actor and Y's
    Mentalizer.
    """
    return weighted_sum(
        [
            (0.5, DotProduct.of(actor_a, mentalizer_a)),
            (0.5, DotProduct.of(actor_b, mentalizer_b)),
            (-0.5, DotProduct.of(actor_a, mentalizer_b)),
            (-0.5, DotProduct.of(actor_b, mentalizer_a)),
        ]
    )
