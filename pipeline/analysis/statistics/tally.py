"""One role's answers to each of several prompts, as stratified samples.

The strata are a prompt's rotations: the orders in which it lists its options. The number of
replies in each is fixed by the study, not drawn at random. Most prompts have only one rotation.

A role is the Actor, which answers, or the Mentalizer, which guesses that answer. A label is the
answer that was read from a reply. An array "by label" has all the prompts' labels end to end, and
`segments` says which belong to which prompt.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.analysis.statistics.divergence import Booleans, Floats, Shares
from pipeline.analysis.statistics.segments import Segments

# A rotation adds to the variance in proportion to its squared weight. Rotations with a single reply
# are tolerated while their squared weights sum to no more than this.
_NEGLIGIBLE_SQUARED_WEIGHT = 0.005


class Tally:
    """A role's label counts, with the shares and sampling variances that follow from them.

    Attributes:
        counts: By rotation and label.
        weights: By rotation and prompt. A prompt's sum to 1, or are all 0 if it cannot be scored.
        rotation_sizes: The number of replies, by rotation and prompt.
        rotation_shares: The labels' shares within each rotation.
        shares: The labels' shares, as the weighted mean over rotations.
        size: Each prompt's effective sample size: that of an equally precise unstratified sample.
    """

    def __init__(self, counts: NDArray[Any], weights: Shares, segments: Segments) -> None:
        self.counts = counts
        self.weights = weights
        self.segments = segments
        self.rotation_sizes = segments.sum(counts)
        self.rotation_shares: Shares = counts / segments.repeat(np.maximum(self.rotation_sizes, 1))
        self.shares: Shares = (segments.repeat(weights) * self.rotation_shares).sum(axis=0)
        self.size = effective_size(self.rotation_sizes, weights)

    @property
    def has_answers(self) -> Booleans:
        """Whether each prompt has a rotation in which every role that is compared gave an answer."""
        return np.asarray(self.weights.any(axis=0))

    @cached_property
    def has_estimable_variance(self) -> Booleans:
        """Whether every rotation that carries much weight has the two replies that a variance needs."""
        single_reply_weight = np.sum(self.weights**2 * ~self._has_several_replies, axis=0)
        return np.asarray((self.size > 1) & (single_reply_weight <= _NEGLIGIBLE_SQUARED_WEIGHT))

    @cached_property
    def self_agreement(self) -> Floats:
        """Each prompt's sum of squared shares, less what sampling error adds to it.

        With one rotation that is the sum of a(a - 1) / (n(n - 1)) over the counts a of n answers.
        """
        scales, shares = self._covariance
        bias = np.sum(scales * (1 - self.segments.sum(shares**2)), axis=0)
        agreement: Floats = self.segments.sum(self.shares**2) - bias
        return np.where(agreement > 1e-15, agreement, 0.0)  # Rounding must not look like a repeat.

    def variance_of_mean(self, label_values: Floats) -> Floats:
        """Return the sampling variance of each prompt's mean value, given a value for each label."""
        scales, shares = self._covariance
        means = self.segments.sum(shares * label_values)
        mean_squares = self.segments.sum(shares * label_values**2)
        variance: Floats = np.maximum(0.0, np.sum(scales * (mean_squares - means**2), axis=0))
        return variance

    def variance_of_error_product(self, other: "Tally") -> Floats:
        """Return the variance of the dot product of this tally's sampling error with another's.

        For two independent tallies, that is the trace of the product of their covariance matrices.
        """
        total, repeat = self.segments.sum, self.segments.repeat
        scales, shares = self._covariance
        other_scales, other_shares = other._covariance
        # The trace is expanded into four terms, so that no matrix of labels by labels is built.
        scaled, other_scaled = repeat(scales) * shares, repeat(other_scales) * other_shares
        diagonal, other_diagonal = scaled.sum(axis=0), other_scaled.sum(axis=0)
        trace = total(
            diagonal * other_diagonal
            - diagonal * (other_scaled * other_shares).sum(axis=0)
            - other_diagonal * (scaled * shares).sum(axis=0)
        )
        for scale, rotation_shares in zip(scales, shares, strict=True):
            trace += scale * np.sum(other_scales * total(rotation_shares * other_shares) ** 2, 0)

        if other is self:
            # Each reply was also paired with itself above, which matters where answers are many.
            # A pair of different replies comes in both orders, which doubles the variance.
            squared_deviations = 1 - 2 * shares + repeat(total(shares**2))
            own_pairs = scales**2 * total(shares * squared_deviations**2)
            trace = 2 * (trace - np.sum(own_pairs / np.maximum(self.rotation_sizes, 1), axis=0))
        variance: Floats = np.maximum(trace, 0.0)
        return variance

    @cached_property
    def _has_several_replies(self) -> Booleans:
        """By rotation and prompt. Stated percentages give sizes that are whole only to rounding."""
        return np.asarray(self.rotation_sizes > 1.5)

    @cached_property
    def _covariance(self) -> tuple[Floats, Shares]:
        """The covariance of `shares`, as scales by rotation and prompt and shares by rotation and label.

        It is the sum, over rotations, of the scale times the covariance of one multinomial draw.
        """
        scales = self.weights**2 / np.maximum(self.rotation_sizes - 1, 1)
        # A rotation's only reply says nothing of its spread, so the overall shares stand in.
        has_several = self.segments.repeat(self._has_several_replies)
        return scales, np.where(has_several, self.rotation_shares, self.shares)


def tallies(counts: NDArray[Any], segments: Segments) -> list[Tally]:
    """Return a tally for each role, given counts by role, rotation and label. They share weights."""
    weights = rotation_weights(segments.sum(counts))
    return [Tally(role_counts, weights, segments) for role_counts in counts]


def rotation_weights(sizes: NDArray[Any]) -> Shares:
    """Return the rotations' weights, given the number of answers by role and rotation (and prompt).

    Shared weights keep a different mix of rotations from being taken for a difference in answers.
    They are Mantel and Haenszel's: 1 / (1/n + 1/m) for a rotation with n and m replies. A rotation
    in which a role has no answer weighs nothing.
    """
    weights = sizes.all(axis=0) / (1 / np.maximum(sizes, 1)).sum(axis=0)
    normalised: Shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
    return normalised


def effective_size(rotation_sizes: NDArray[Any], weights: Shares) -> Floats:
    """Return the size of the unstratified sample that is as precise. With no answers it is 1."""
    variance = np.sum(weights**2 / np.maximum(rotation_sizes, 1), axis=0)
    size: Floats = np.round(1 / np.where(variance > 0, variance, 1))
    return size
