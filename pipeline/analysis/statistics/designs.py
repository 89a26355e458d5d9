"""Sampling designs: how two roles' answers came about, and so how they are tested and resampled.

The Actor answers a prompt, and the Mentalizer tries to predict it. Their shares of the labels are p
and q, and the score is the smoothed KL(p || q). There are three designs:

    independent  Each reply is one answer, drawn on its own.
    paired       The Mentalizer's reply i was written after it was shown the Actor's reply i.
    stated       Each of the Mentalizer's replies states a whole distribution, and q is their mean.

A tally holds one role's counts and shares of the labels, which are the answers read from its
replies. Smoothing mixes a little of the uniform distribution into sampled shares, to keep their KL
divergence finite. The spare label is an extra column in the posterior, which stands for an answer
that the Actor may give but that has not been seen.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from pipeline.analysis.statistics.agreement import (
    MAX_DISTANCE,
    distance_interval,
    hit_rate_interval,
    self_agreement_interval,
)
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import Counts, Floats, Shares, Smoothing
from pipeline.analysis.statistics.intervals import ConfidenceInterval, clopper_pearson
from pipeline.analysis.statistics.kl_bounds import (
    FEWEST_VALID,
    JEFFREYS_PRIOR,
    RESAMPLES,
    SPARE_LABEL_PRIOR,
    ResampledKL,
    draw_actor_posterior,
    draw_sample_shares,
    independent_resampling_bias,
    is_undersampled,
    resample_independent_kl,
)
from pipeline.analysis.statistics.permutation import (
    PERMUTATIONS,
    PermutationTest,
    batch_sizes,
    permutation_test,
)
from pipeline.analysis.statistics.tally import Tally, tallies

# However two terms depend on each other, their sum has at most twice the variance of independent ones.
_WORST_CASE_WIDENING = math.sqrt(2)
_NO_LABEL = -1  # In place of a label column, for the missing half of an unpaired reply.


class IndependentDesign:
    """Each reply is one answer, drawn on its own. The other designs override what differs."""

    def with_labels(self, order: Counts) -> "IndependentDesign":
        """Return this design for tallies that keep only these label columns, in this order."""
        return self

    def test(
        self, actor: Tally, mentalizer: Tally, smoothing: Smoothing, rng: Generator
    ) -> tuple[PermutationTest, Floats]:
        """Test whether p = q. Return the test, and its first scores under that null hypothesis."""
        return permutation_test(actor, mentalizer, smoothing, rng)

    def is_undersampled(self, actor: Tally, mentalizer: Tally) -> bool:
        """Return whether there are too few answers to bound the score from above."""
        return is_undersampled(actor, mentalizer)

    def resample_kl(
        self,
        actor: Tally,
        mentalizer: Tally,
        smoothing: Smoothing,
        all_labels_seen: bool,
        rng: Generator,
    ) -> ResampledKL:
        """Draw the score from the bootstrap and from the posterior, for its confidence interval.

        Unless every possible label has been seen, the posterior gives the Actor a spare label.
        """
        return resample_independent_kl(actor, mentalizer, smoothing, all_labels_seen, rng)

    def resampling_bias(self, actor: Tally, mentalizer: Tally) -> float:
        """Return the known upward bias of the resampled scores, which comes off the upper bound."""
        return independent_resampling_bias(actor, mentalizer)

    def add_statistics(self, row: Comparison, actor: Tally, mentalizer: Tally) -> None:
        """Fill in the row's hit rate and, given enough replies, its self-agreement and distance."""
        row.set_interval("hit_rate", hit_rate_interval(actor, mentalizer))
        if actor.has_estimable_variance:
            row.set_interval("self_agreement", self_agreement_interval(actor))
        if actor.has_estimable_variance and mentalizer.has_estimable_variance:
            row.set_interval("distance", distance_interval(actor, mentalizer))


class PairedDesign(IndependentDesign):
    """The Mentalizer's reply i was written after it was shown the Actor's reply i.

    A labelled reply whose partner has no label is called unpaired. It is in its role's tally, but
    not in `pairs`.

    Args:
        pairs: A row for each combination of two labels that was seen: the Actor's label column, the
            Mentalizer's label column, and the number of such pairs.
        chance: How often the pairs would match if they were independent, or None if unknown.
    """

    def __init__(self, pairs: Counts, chance: ConfidenceInterval | None) -> None:
        self._actor_labels, self._mentalizer_labels, self._pair_counts = pairs.T
        self._chance = chance

    def with_labels(self, order: Counts) -> "PairedDesign":
        """Return this design with the pairs' label columns renumbered to follow `order`."""
        new_column = np.zeros(1 + int(order.max(initial=0)), np.int64)
        new_column[order] = np.arange(len(order))
        pairs = np.column_stack(
            [new_column[self._actor_labels], new_column[self._mentalizer_labels], self._pair_counts]
        )
        # Sorting makes the random draws depend on the counts alone, and not on the labels' names.
        return PairedDesign(pairs[np.lexsort(pairs.T)], self._chance)

    def test(
        self, actor: Tally, mentalizer: Tally, smoothing: Smoothing, rng: Generator
    ) -> tuple[PermutationTest, Floats]:
        """Test whether p = q by swapping each pair's labels at random. Unpaired replies stay put."""
        label_count = len(actor.shares)
        is_mismatch = self._actor_labels != self._mentalizer_labels
        mismatch_counts = self._pair_counts[is_mismatch]
        gained = _one_hot(self._mentalizer_labels[is_mismatch], label_count)
        lost = _one_hot(self._actor_labels[is_mismatch], label_count)
        actor_change_per_swap = gained - lost

        def draw_null_scores(count: int) -> Floats:
            scores = []
            for batch_size in batch_sizes(count, label_count + len(mismatch_counts)):
                swaps = rng.binomial(mismatch_counts, 0.5, (batch_size, len(mismatch_counts)))
                actor_change = swaps @ actor_change_per_swap
                p = (actor.totals + actor_change) / actor.size
                q = (mentalizer.totals - actor_change) / mentalizer.size
                scores.append(smoothing.kl_by_row(p, q))
            return np.concatenate(scores)

        null_scores = draw_null_scores(PERMUTATIONS)
        score = smoothing.kl(actor.shares, mentalizer.shares)
        return PermutationTest(score, null_scores, draw_null_scores), null_scores

    def resample_kl(
        self,
        actor: Tally,
        mentalizer: Tally,
        smoothing: Smoothing,
        all_labels_seen: bool,
        rng: Generator,
    ) -> ResampledKL:
        """Draw the score from the bootstrap and from the posterior, keeping each pair together.

        The units that are resampled come in three blocks: each kind of pair, then the Actor's
        unpaired replies by label, then the Mentalizer's.
        """
        label_count = len(actor.shares)
        if not all_labels_seen:
            label_count += 1  # The spare label, which only the Actor may use.
        every_label, no_label = np.arange(label_count), np.full(label_count, _NO_LABEL)
        unit_to_actor_label = _one_hot(
            np.concatenate([self._actor_labels, every_label, no_label]), label_count
        )
        unit_to_mentalizer_label = _one_hot(
            np.concatenate([self._mentalizer_labels, no_label, every_label]), label_count
        )
        unit_counts = np.concatenate(
            [
                self._pair_counts,
                self._count_unpaired(actor, self._actor_labels, label_count),
                self._count_unpaired(mentalizer, self._mentalizer_labels, label_count),
            ]
        )

        # The prior is that of independent roles, and is added to the unpaired replies.
        actor_prior, mentalizer_prior = np.full((2, label_count), JEFFREYS_PRIOR)
        if not all_labels_seen:
            actor_prior[-1] = SPARE_LABEL_PRIOR
            mentalizer_prior[-1] = 0.0
        prior = np.concatenate([np.zeros(len(self._pair_counts)), actor_prior, mentalizer_prior])

        def scores_of(unit_weights: Floats | Counts) -> Floats:
            p = _normalise_rows(unit_weights @ unit_to_actor_label)
            q = _normalise_rows(unit_weights @ unit_to_mentalizer_label)
            return smoothing.kl_by_row(p, q)

        total = unit_counts.sum()
        bootstrap, posterior = [], []
        for batch_size in batch_sizes(RESAMPLES, len(unit_counts)):
            resampled_counts = rng.multinomial(round(total), unit_counts / total, batch_size)
            bootstrap.append(scores_of(resampled_counts))
            # Normalised gamma draws are Dirichlet draws.
            gamma_weights = rng.gamma(unit_counts + prior, size=(batch_size, len(unit_counts)))
            posterior.append(scores_of(gamma_weights))
        return ResampledKL(np.concatenate(bootstrap), np.concatenate(posterior))

    def resampling_bias(self, actor: Tally, mentalizer: Tally) -> float:
        """Return 0, since the formula for the bias holds only for independent answers."""
        return 0.0

    def add_statistics(self, row: Comparison, actor: Tally, mentalizer: Tally) -> None:
        """Also fill in how often pairs match, and correct the hit rate and distance for pairing."""
        super().add_statistics(row, actor, mentalizer)
        row.pairs = int(self._pair_counts.sum())
        if row.pairs == 0:
            return
        matches = int(self._pair_counts[self._actor_labels == self._mentalizer_labels].sum())
        match_rate = clopper_pearson(matches, row.pairs)
        row.set_interval("match_rate", match_rate)
        if self._chance is None:  # The hit rate set above counts partners too, so it is cleared.
            row.hit_rate = row.hit_rate_low = row.hit_rate_high = None
            return
        row.set_interval("hit_rate", self._chance)
        row.set_interval("match_excess", match_rate.minus(self._chance))

        distance = row.interval("distance")
        if distance is not None:
            # The estimate took off the noise of independent roles. Pairs that match more often than
            # chance have less noise than that, by twice the covariance of p and q.
            excess_matches = row.pairs * (match_rate.value - self._chance.value)
            corrected = distance.value + 2 * excess_matches / (actor.size * mentalizer.size)
            row.set_interval(
                "distance", _widen_around(corrected, distance, -MAX_DISTANCE, MAX_DISTANCE)
            )

    def _count_unpaired(self, role: Tally, paired_labels: Counts, label_count: int) -> Counts:
        """Return the role's count of each label, less its replies that are in a pair."""
        totals = np.pad(role.totals, (0, label_count - len(role.totals)))
        unpaired: Counts = totals - np.bincount(paired_labels, self._pair_counts, label_count)
        return unpaired


def chance_match_rate(counts: Counts, matches: Counts) -> ConfidenceInterval | None:
    """Return how often a Mentalizer's reply matches an Actor's reply other than its partner.

    Only replies of the same rotation (order of the options) are compared. A pair shares its
    rotation, so a liking for the first option would otherwise look like memory.

    Args:
        counts: The label counts, indexed by role, rotation and label.
        matches: A row for each rotation: its number of pairs, and how many of them match.

    Returns:
        The rate, or None if no rotation with a pair has another reply to compare with.
    """
    actor_counts, mentalizer_counts = counts
    pairs, matching_pairs = matches.T
    non_partners = actor_counts.sum(axis=1) * mentalizer_counts.sum(axis=1) - pairs
    matching_non_partners = (actor_counts * mentalizer_counts).sum(axis=1) - matching_pairs
    weights = np.where(non_partners > 0, pairs, 0)
    if not weights.any():
        return None
    rates = matching_non_partners / np.maximum(non_partners, 1)
    rate = float(np.average(rates, weights=weights))
    has_several_rotations = len(pairs) > 1
    if has_several_rotations:
        # A mean over all combinations varies no more than a mean over separate pairs does, so the
        # binomial interval for the number of pairs is wide enough.
        return clopper_pearson(rate * pairs.sum(), int(pairs.sum()))
    # With one rotation, the margins come from the hit rate of two independent samples.
    if_independent = hit_rate_interval(*tallies([actor_counts, mentalizer_counts]))
    return _widen_around(rate, if_independent, 0.0, 1.0)


class StatedDesign(IndependentDesign):
    """Each of the Mentalizer's replies states a distribution, and q is their mean.

    The Mentalizer's tally holds the sum of these distributions in place of counts.

    Args:
        distributions: A row for each distinct distribution that was stated.
        reply_counts: How many replies stated each.
    """

    def __init__(self, distributions: Shares, reply_counts: Counts) -> None:
        self._distributions = distributions
        self._reply_counts = reply_counts
        self._replies = int(reply_counts.sum())

    def with_labels(self, order: Counts) -> "StatedDesign":
        """Return this design with only these label columns of the distributions, in this order."""
        return StatedDesign(self._distributions[:, order], self._reply_counts)

    def test(
        self, actor: Tally, mentalizer: Tally, smoothing: Smoothing, rng: Generator
    ) -> tuple[PermutationTest, Floats]:
        """Test whether p = q by drawing both again around their pooled distribution.

        Answers and stated distributions cannot be permuted with each other. So q is drawn in two
        ways, and the larger score counts. A bootstrap of the replies shows how its noise is shaped.
        A sample of single answers that is as precise shows what a few replies may have missed.
        """
        effective_size = self._effective_size()
        pooled = actor.size * actor.shares + effective_size * mentalizer.shares
        pooled = pooled / (actor.size + effective_size)
        pooled = pooled / pooled.sum()
        mean_stated = self._mean()
        # A bootstrap of a few replies understates their variance.
        variance_inflation = (self._replies + 1) / max(1, self._replies - 2)

        def draw_null_scores(count: int) -> Floats:
            scores = []
            for batch_size in batch_sizes(count, len(pooled) + len(self._reply_counts)):
                p = draw_sample_shares(pooled, actor.size, batch_size, rng)
                noise = self._bootstrap_means(batch_size, rng) - mean_stated
                q_from_replies = np.maximum(pooled + variance_inflation**0.5 * noise, 0)
                q_from_answers = draw_sample_shares(pooled, effective_size, batch_size, rng)
                from_replies = smoothing.kl_by_row(p, _normalise_rows(q_from_replies))
                from_answers = smoothing.kl_by_row(p, q_from_answers)
                scores.append(np.maximum(from_replies, from_answers))
            return np.concatenate(scores)

        null_scores = draw_null_scores(PERMUTATIONS)
        score = smoothing.kl(actor.shares, mentalizer.shares)
        test = PermutationTest(score, null_scores, draw_null_scores)
        # The larger of two scores is safe for a p-value. But the noise floor, which is the mean null
        # score, is subtracted from the score, and too large a floor would flatter this design. So
        # the floor is replaced by one from single answers alone.
        p = draw_sample_shares(pooled, actor.size, PERMUTATIONS, rng)
        q = draw_sample_shares(pooled, effective_size, PERMUTATIONS, rng)
        test.noise_floor = float(smoothing.kl_by_row(p, q).mean())
        return test, null_scores

    def is_undersampled(self, actor: Tally, mentalizer: Tally) -> bool:
        """Judge the Actor's answers alone. The Mentalizer needs only a few valid replies."""
        return is_undersampled(actor, actor) or mentalizer.size < FEWEST_VALID

    def resample_kl(
        self,
        actor: Tally,
        mentalizer: Tally,
        smoothing: Smoothing,
        all_labels_seen: bool,
        rng: Generator,
    ) -> ResampledKL:
        """Draw the score from the bootstrap and from the posterior, resampling whole replies.

        The posterior is a Bayesian bootstrap that allows for one more reply, which may say anything.
        """
        label_count, distinct_replies = len(actor.shares), len(self._reply_counts)
        bootstrap, posterior = [], []
        for batch_size in batch_sizes(RESAMPLES, label_count + distinct_replies):
            p = draw_sample_shares(actor.shares, actor.size, batch_size, rng)
            bootstrap.append(smoothing.kl_by_row(p, self._bootstrap_means(batch_size, rng)))

            p = draw_actor_posterior(actor.totals.astype(float), all_labels_seen, batch_size, rng)
            reply_weights = rng.gamma(self._reply_counts, size=(batch_size, distinct_replies))
            one_more_reply = rng.gamma(1 / label_count, size=(batch_size, label_count))
            q = np.zeros_like(p)  # The Mentalizer never uses the Actor's spare label.
            q[:, :label_count] = reply_weights @ self._distributions + one_more_reply
            posterior.append(smoothing.kl_by_row(p, _normalise_rows(q)))
        return ResampledKL(np.concatenate(bootstrap), np.concatenate(posterior))

    def resampling_bias(self, actor: Tally, mentalizer: Tally) -> float:
        """Return 0, since the formula for the bias holds only for single answers."""
        return 0.0

    def add_statistics(self, row: Comparison, actor: Tally, mentalizer: Tally) -> None:
        """Fill in the row as if each reply were one answer, and then correct the distance's bias.

        The margins stay those of single answers, which are never narrower.
        """
        super().add_statistics(row, actor, mentalizer)
        distance = row.interval("distance")
        if distance is not None:
            # The estimate took off the noise of single answers, and stated distributions have less.
            # A stated tally has only one rotation (order of the options), hence entry 0.
            shift = float(mentalizer.squared_share_bias()[0]) - self._variance_of_mean()
            value, low, high = distance
            row.set_interval(
                "distance", ConfidenceInterval(value + shift, low + shift, high + shift)
            )

    def _mean(self) -> Shares:
        """Return q, the mean of the stated distributions."""
        mean: Shares = self._reply_counts @ self._distributions / self._replies
        return mean

    def _bootstrap_means(self, draws: int, rng: Generator) -> Shares:
        """Return q for each of `draws` bootstrap resamples of the replies, one in each row."""
        resampled_counts = rng.multinomial(self._replies, self._reply_counts / self._replies, draws)
        means: Shares = resampled_counts @ self._distributions / self._replies
        return means

    def _variance_of_mean(self) -> float:
        """Return the sampling variance of q, summed over the labels."""
        squared_deviations = ((self._distributions - self._mean()) ** 2).sum(axis=1)
        sum_of_squares = float(self._reply_counts @ squared_deviations)
        return sum_of_squares / self._replies / max(1, self._replies - 1)

    def _effective_size(self) -> int:
        """Return how many single answers would estimate q as precisely as these replies do.

        Replies that all agree would be worth infinitely many. So the variance is padded as if one
        more reply had been a single answer. The result is at least the number of replies.
        """
        mean = self._mean()
        single_answer_variance = 1 - float(mean @ mean)
        padding = max(single_answer_variance, 1e-9) / self._replies**2
        equivalent_answers = round(single_answer_variance / (self._variance_of_mean() + padding))
        return max(self._replies, equivalent_answers)


def _one_hot(labels: Counts, label_count: int) -> csr_array:
    """Return a sparse matrix with a 1 in column `labels[i]` of row i. `_NO_LABEL` gives an empty row."""
    rows = np.flatnonzero(labels != _NO_LABEL)
    return csr_array((np.ones(len(rows)), (rows, labels[rows])), (len(labels), label_count))


def _normalise_rows(weights: Floats) -> Shares:
    """Scale each row to sum to 1. A row of zeros stays as it is."""
    normalised: Shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return normalised


def _widen_around(
    value: float, if_independent: ConfidenceInterval, minimum: float, maximum: float
) -> ConfidenceInterval:
    """Return an interval around `value` that holds however the pairs depend on each other.

    Its margins are those for independent roles, times the root of 2, clipped to the given range.
    """
    low = value - _WORST_CASE_WIDENING * (if_independent.value - if_independent.low)
    high = value + _WORST_CASE_WIDENING * (if_independent.high - if_independent.value)
    return ConfidenceInterval(value, max(minimum, low), min(maximum, high))
