"""Sampling designs: how two roles' answers to one prompt came about, and so how they are drawn again.

The Actor answers a prompt, and the Mentalizer tries to predict it. Their shares of the labels, which
are the answers read from their replies, are p and q. There are four designs:

    independent  Each reply is one answer, drawn on its own.
    paired       The Mentalizer's reply i was written after it was shown the Actor's reply i.
    stated       Each of the Mentalizer's replies states a whole distribution, and q is their mean.
    known        One role's shares are known, as those of a reference are, and the other is sampled.

A design says how pairs (p, q) are drawn in two ways: as sampling would give them if the roles were
alike, for a test, and from their posterior, for an interval. `draws.py` does that for many prompts.
The spare label is an extra column in the posterior, which stands for an answer that the Actor may
give but that has not been seen. A rotation is one order in which the options were listed, and is a
stratum of the sample.
"""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pipeline.analysis.statistics.divergence import Counts, Floats, Shares, Smoothing, g_terms
from pipeline.analysis.statistics.hypergeometric import deal_in_groups
from pipeline.analysis.statistics.segments import batch_sizes
from pipeline.analysis.statistics.tally import effective_size, rotation_weights

MANY_LABELS = 50  # From this many up, each random draw is costly.
KNOWN_SIZE = 10**12  # Known shares are given as the counts of so large a sample.
_JEFFREYS_PRIOR = 0.5  # The posterior's pseudo-count for each label that was seen.
_SPARE_LABEL_PRIOR = 1  # Its pseudo-count for one more label, which only the Actor may use.


class Draws(NamedTuple):
    """Random counts or shares of each role. Each array has a row for each draw, and a column for each label."""

    actor: NDArray[Any]
    mentalizer: NDArray[Any]
    multiplicity: NDArray[Any] | None = None  # How many labels a column stands for, if not one.


class IndependentDesign:
    """Each reply is one answer, drawn on its own. The other designs override what differs.

    Args:
        counts: By role (Actor first), rotation and label. Each rotation has an answer from both
            roles, and each label was given by one of them.
        all_labels_seen: Whether no other answer is possible, so that there is no spare label.
        is_ordered: Whether the labels are numbers, in ascending order.
    """

    known_role: int | None = None  # The position of a role that has no sampling error.

    def __init__(
        self, counts: NDArray[Any], all_labels_seen: bool = False, is_ordered: bool = False
    ) -> None:
        self.all_labels_seen = all_labels_seen
        self.is_ordered = is_ordered
        self.label_count: int = counts.shape[2]
        self._set_counts(counts)

    def _set_counts(self, counts: NDArray[Any]) -> None:
        """Set `counts`, and each role's `shares` and effective sample size in `sizes`."""
        self.counts = counts
        self._rotation_sizes = counts.sum(axis=2)
        rotation_shares = counts / self._rotation_sizes[:, :, None]
        if counts.shape[1] == 1:  # This is the usual case, and much quicker.
            self.shares: Shares = rotation_shares[:, 0]
            self.sizes = [round(size) for size in self._rotation_sizes[:, 0].tolist()]
        else:
            self._weights = rotation_weights(self._rotation_sizes)
            self.shares = self._weights @ rotation_shares
            self.sizes = [int(effective_size(role, self._weights)) for role in self._rotation_sizes]

    def with_counts(self, counts: NDArray[Any]) -> Self:
        """Return this design with more answers of the same labels. The added ones are unpaired."""
        design = copy.copy(self)
        design._set_counts(counts)
        return design

    @property
    def has_hypergeometric_null(self) -> bool:
        """Whether a permutation deals all the answers from one urn, so that its mean is known."""
        return bool(self.counts.shape[1] == 1)

    def draw_null(self, draws: int, rng: Generator) -> Draws:
        """Permute the answers between the roles, within each rotation."""
        if self.counts.shape[1] == 1:
            pooled = self.counts[0, 0] + self.counts[1, 0]
            if self.label_count >= MANY_LABELS and not self.is_ordered:
                return Draws(*deal_in_groups(pooled, self.sizes[0], draws, rng))
            to_actor = _deal(pooled, self.sizes[0], draws, rng)
            return Draws(to_actor, pooled - to_actor)

        p, q = np.zeros((2, draws, self.label_count))
        for rotation, pooled in enumerate(self.counts.sum(axis=0)):
            actor_size, mentalizer_size = self._rotation_sizes[:, rotation]
            seen = np.flatnonzero(pooled)
            to_actor = _deal(pooled[seen], actor_size, draws, rng)
            p[:, seen] += to_actor * (self._weights[rotation] / actor_size)
            q[:, seen] += (pooled[seen] - to_actor) * (self._weights[rotation] / mentalizer_size)
        return Draws(p, q)

    def concentration(self, has_prior: bool) -> Floats:
        """Return the Dirichlet parameters, by role and label, of the replies that weigh on their own.

        They are the counts, plus 1/2 with the prior. Ignoring strata errs on the wide side.
        """
        counts = self._single_answers()
        if not has_prior:
            return counts
        concentration = np.zeros((2, self.label_count + (not self.all_labels_seen)))
        concentration[0, -1] = _SPARE_LABEL_PRIOR  # This is overwritten if there is no spare label.
        concentration[:, : self.label_count] = counts + _JEFFREYS_PRIOR
        return concentration

    def add_joint_weights(self, weights: Floats, rng: Generator) -> None:
        """Add gamma weights for the replies that `concentration` leaves out, by role, draw and label."""

    def mentalizer_agreement_correction(self) -> float:
        """Return what removes the bias of a self-agreement that was estimated as for single answers."""
        return 0.0

    def _single_answers(self) -> Floats:
        counts: Floats = self.shares * [[size] for size in self.sizes]
        return counts


class PairedDesign(IndependentDesign):
    """The Mentalizer's reply i was written after it was shown the Actor's reply i.

    A labelled reply whose partner has no label is called unpaired. It is in its role's counts, which
    have only one rotation, but not in `pairs`.

    Args:
        pairs: A row for each combination of two labels that was seen: the Actor's label column, the
            Mentalizer's label column, and the number of such pairs.
    """

    def __init__(
        self, counts: Counts, pairs: Counts, all_labels_seen: bool = False, is_ordered: bool = False
    ) -> None:
        super().__init__(counts, all_labels_seen, is_ordered)
        # Sorting makes the random draws depend on the counts alone, and not on the labels' names.
        self._actor_labels, self._mentalizer_labels, self._pair_counts = pairs[
            np.lexsort(pairs.T)
        ].T

    @property
    def has_hypergeometric_null(self) -> bool:
        return False

    def draw_null(self, draws: int, rng: Generator) -> Draws:
        """Swap each pair's labels at random. Unpaired replies stay put."""
        is_mismatch = self._actor_labels != self._mentalizer_labels
        gained, lost = self._mentalizer_labels[is_mismatch], self._actor_labels[is_mismatch]
        changes = []
        for batch_size in batch_sizes(draws, 1 + len(gained)):
            swaps = rng.binomial(self._pair_counts[is_mismatch], 0.5, (batch_size, len(gained)))
            changes.append(self._sum_by_label(swaps, gained) - self._sum_by_label(swaps, lost))
        actor_change = np.concatenate(changes)
        actor, mentalizer = self.counts[:, 0]
        return Draws(actor + actor_change, mentalizer - actor_change)

    def add_joint_weights(self, weights: Floats, rng: Generator) -> None:
        """Give each kind of pair one random weight, in both roles."""
        roles = (self._actor_labels, self._mentalizer_labels)
        start = 0
        for batch_size in batch_sizes(weights.shape[1], 1 + len(self._pair_counts)):
            of_pairs = rng.standard_gamma(self._pair_counts, (batch_size, len(self._pair_counts)))
            for role_weights, labels in zip(weights, roles, strict=True):
                role_weights[start : start + batch_size] += self._sum_by_label(of_pairs, labels)
            start += batch_size

    def _single_answers(self) -> Floats:
        """Return the counts of the unpaired replies."""
        roles = (self._actor_labels, self._mentalizer_labels)
        paired = [np.bincount(labels, self._pair_counts, self.label_count) for labels in roles]
        unpaired: Floats = self.counts[:, 0] - np.array(paired, float)
        return unpaired

    def _sum_by_label(self, by_pair: NDArray[Any], labels: Counts) -> Floats:
        """Add up each row's values, which are by kind of pair, under those pairs' labels."""
        draws = len(by_pair)
        positions = np.arange(draws)[:, None] * self.label_count + labels
        sums = np.bincount(positions.ravel(), by_pair.ravel(), draws * self.label_count)
        return sums.reshape(draws, self.label_count).astype(np.float64)


class StatedDesign(IndependentDesign):
    """Each of the Mentalizer's replies states a distribution, and q is their mean.

    The Mentalizer's counts, which have only one rotation, are the sum of these distributions.

    Args:
        distributions: A row for each distinct distribution that was stated.
        reply_counts: How many replies stated each.
    """

    def __init__(
        self,
        counts: NDArray[Any],
        distributions: Shares,
        reply_counts: Counts,
        all_labels_seen: bool,
    ) -> None:
        self._distributions = distributions
        self._reply_counts = reply_counts
        self._replies = int(reply_counts.sum())
        self._mean: Shares = reply_counts @ distributions / self._replies
        squared_deviations = ((distributions - self._mean) ** 2).sum(axis=1)
        # The sampling variance of q, summed over the labels.
        self._variance = float(reply_counts @ squared_deviations) / self._replies
        self._variance /= max(1, self._replies - 1)
        super().__init__(counts, all_labels_seen)

    def _set_counts(self, counts: NDArray[Any]) -> None:
        """Also make the Mentalizer's size the number of single answers that would be as precise.

        Replies that all agree would be worth infinitely many. So the variance is padded as if one
        more reply had been a single answer. The result is at least the number of replies.
        """
        super()._set_counts(counts)
        single_answer_variance = 1 - float(self._mean @ self._mean)
        padding = max(single_answer_variance, 1e-9) / self._replies**2
        equivalent_answers = round(single_answer_variance / (self._variance + padding))
        self.sizes[1] = max(self._replies, equivalent_answers)

    @property
    def has_hypergeometric_null(self) -> bool:
        return False

    def draw_null(self, draws: int, rng: Generator) -> Draws:
        """Draw both roles again around their pooled distribution.

        Answers and stated distributions cannot be permuted with each other. So q is drawn in two
        ways, and the one further from p counts. A bootstrap of the replies shows how its noise is
        shaped. A sample of single answers that is as precise shows what a few may have missed.
        """
        p, q_from_answers, _ = self._draw_single_answers(draws, rng)
        resampled = rng.multinomial(self._replies, self._reply_counts / self._replies, draws)
        noise = resampled @ self._distributions / self._replies - self._mean
        # A bootstrap of a few replies understates their variance.
        noise *= math.sqrt((self._replies + 1) / max(1, self._replies - 2))
        q_from_replies = _normalise_rows(np.maximum(self._pooled_shares() + noise, 0))
        g_from_replies, g_from_answers = (
            g_terms(p, q, *self.sizes).sum(axis=1, keepdims=True)
            for q in (q_from_replies, q_from_answers)
        )
        return Draws(p, np.where(g_from_replies > g_from_answers, q_from_replies, q_from_answers))

    def noise_floor(self, smoothing_weight: float, draws: int, rng: Generator) -> float:
        """Return the mean KL that noise alone gives, from draws of single answers.

        The further of two draws is safe for a p-value. But the floor is subtracted from the score,
        and too large a floor would flatter this design.
        """
        p, q, _ = self._draw_single_answers(draws, rng)
        return (
            float(Smoothing.over(self.label_count, smoothing_weight).kl_terms(p, q).sum()) / draws
        )

    def concentration(self, has_prior: bool) -> Floats:
        """Leave out the Mentalizer's replies. Its prior is one more reply, which may say anything."""
        concentration = super().concentration(has_prior)
        concentration[1, : self.label_count] = 1 / self.label_count if has_prior else 0
        return concentration

    def add_joint_weights(self, weights: Floats, rng: Generator) -> None:
        """Give each stated distribution one random weight, which it shares out over the labels."""
        _, mentalizer = weights
        of_replies = rng.standard_gamma(
            self._reply_counts, (len(mentalizer), len(self._reply_counts))
        )
        mentalizer += of_replies @ self._distributions

    def mentalizer_agreement_correction(self) -> float:
        """Put back the noise of single answers, and take off the smaller noise of these replies."""
        single_answer_bias = (1 - float(self._mean @ self._mean)) / max(1, self._replies - 1)
        return single_answer_bias - self._variance

    def _pooled_shares(self) -> Shares:
        pooled = np.array(self.sizes) @ self.shares
        shares: Shares = pooled / pooled.sum()
        return shares

    def _draw_single_answers(self, draws: int, rng: Generator) -> Draws:
        """Draw both roles as samples of single answers from their pooled distribution."""
        p, q = (rng.multinomial(size, self._pooled_shares(), draws) / size for size in self.sizes)
        return Draws(p, q)


class KnownDesign(IndependentDesign):
    """One role's shares are known, and the other's replies are single independent answers.

    The known role's counts are KNOWN_SIZE times its shares, so that every formula for two samples
    gives it no error. There is only one rotation.
    """

    known_role: int

    def __init__(
        self, counts: NDArray[Any], known_role: int, all_labels_seen: bool, is_ordered: bool
    ) -> None:
        super().__init__(counts, all_labels_seen, is_ordered)
        self.known_role = known_role

    @property
    def has_hypergeometric_null(self) -> bool:
        return False

    def draw_null(self, draws: int, rng: Generator) -> Draws:
        """Draw the sampled role's answers from the known shares."""
        shares = self.shares[self.known_role]
        # NumPy gives the last label what rounding leaves over, even if its share is 0.
        possible = np.flatnonzero(shares)
        drawn = np.zeros((draws, self.label_count))
        drawn[:, possible] = rng.multinomial(
            self.sizes[1 - self.known_role], shares[possible], draws
        )
        known = np.broadcast_to(shares, drawn.shape)
        return Draws(known, drawn) if self.known_role == 0 else Draws(drawn, known)


def _deal(pooled_counts: Counts, actor_size: int, draws: int, rng: Generator) -> Counts:
    """Return the Actor's counts after each of so many permutations of the pooled answers."""
    # Drawing a label's count costs about as much as shuffling a dozen answers.
    is_sparse = sum(pooled_counts.tolist()) < 12 * (len(pooled_counts) - 1)
    method: Any = "count" if is_sparse else "marginals"
    return rng.multivariate_hypergeometric(pooled_counts, actor_size, draws, method=method)


def _normalise_rows(weights: Floats) -> Shares:
    """Scale each row to sum to 1. A row of zeros stays as it is."""
    normalised: Shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return normalised
