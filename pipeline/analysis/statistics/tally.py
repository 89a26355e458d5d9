"""One role's answers to one prompt, as a stratified sample.

The strata are the prompt's rotations: the orders in which it lists its options. The number of
replies in each is fixed by the study, not drawn at random. Most prompts have only one rotation.

A role is the Actor, which answers, or the Mentalizer, which guesses that answer. A label is the
answer that was read from a reply.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.analysis.statistics.divergence import Counts, Floats, Shares

# A rotation adds to the variance in proportion to its squared weight. Rotations with a single reply
# are tolerated while their squared weights sum to no more than this.
_NEGLIGIBLE_SQUARED_WEIGHT = 0.005


class Tally:
    """A role's label counts, with the shares and sampling variances that follow from them.

    Attributes:
        counts: A row for each rotation, and a column for each label. No row is empty.
        weights: Each rotation's weight. They sum to 1.
        rotation_sizes: The number of replies in each rotation.
        rotation_shares: The labels' shares within each rotation.
        shares: The labels' shares, as the weighted mean over rotations.
        size: The effective sample size, which is that of an equally precise unstratified sample.
        covariance_shares, covariance_scales: The covariance matrix of `shares` is the sum, over
            rotations, of the scale times the covariance of one multinomial draw from these shares.
    """

    def __init__(self, counts: Counts, weights: Shares) -> None:
        self.counts = counts
        self.weights = weights
        self.rotation_sizes = counts.sum(axis=1)
        self.rotation_shares: Shares = counts / self.rotation_sizes[:, None]
        self.shares: Shares = weights @ self.rotation_shares
        if len(counts) == 1:
            self.size = round(float(self.rotation_sizes[0]))
            self.covariance_shares = self.rotation_shares
            self.covariance_scales = 1.0 / self.rotation_sizes
        else:
            self.size = round(1 / float(weights**2 @ (1 / self.rotation_sizes)))
            # A rotation's only reply says nothing of its spread, so the overall shares stand in.
            has_several = self.rotation_sizes[:, None] > 1
            self.covariance_shares = np.where(has_several, self.rotation_shares, self.shares)
            self.covariance_scales = weights**2 / np.maximum(self.rotation_sizes - 1, 1)

    @property
    def totals(self) -> Counts:
        """Each label's count, summed over the rotations."""
        totals: Counts = self.counts.sum(axis=0)
        return totals

    @property
    def has_estimable_variance(self) -> bool:
        """Whether every rotation that carries much weight has the two replies that a variance needs."""
        single_reply_weights = self.weights[self.rotation_sizes < 2]
        is_negligible = float(np.sum(single_reply_weights**2)) <= _NEGLIGIBLE_SQUARED_WEIGHT
        return self.size > 1 and is_negligible

    def variance_of_mean(self, label_values: Floats) -> float:
        """Return the sampling variance of `shares @ label_values`, given a value for each label."""
        mean_squares = self.covariance_shares @ label_values**2
        means = self.covariance_shares @ label_values
        return max(0.0, float(self.covariance_scales @ (mean_squares - means**2)))

    def squared_share_bias(self) -> Floats:
        """Return what sampling error adds to the sum of squared shares in each rotation.

        That is (1 - sum of p^2) / (n - 1) for n replies, and NaN where there is only one.
        """
        disagreement = 1 - (self.rotation_shares**2).sum(axis=1)
        degrees_of_freedom = np.where(self.rotation_sizes > 1, self.rotation_sizes - 1, np.nan)
        bias: Floats = disagreement / degrees_of_freedom
        return bias


def tallies(counts: Sequence[Counts]) -> list[Tally]:
    """Return a tally for each role's counts (rotation by label), all with the same weights.

    Shared weights keep a different mix of rotations from being taken for a difference in answers.
    They are Mantel and Haenszel's: 1 / (1/n + 1/m) for a rotation with n and m replies. Only
    rotations with an answer from every role are kept, and the list is empty if there is none.
    """
    sizes = np.array([role_counts.sum(axis=1) for role_counts in counts])
    answered_by_all = sizes.all(axis=0)
    if not answered_by_all.any():
        return []
    weights = 1 / (1 / sizes[:, answered_by_all]).sum(axis=0)
    weights = weights / weights.sum()
    return [Tally(role_counts[answered_by_all], weights) for role_counts in counts]
