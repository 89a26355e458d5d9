"""What a permutation does to label counts, without shuffling any replies.

A permutation pools the Actor's and the Mentalizer's answers and deals them out again. The Actor's
count of each label is then hypergeometric. A label is the answer that was read from a reply.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from pipeline.analysis.statistics.divergence import Counts, Floats, Smoothing
from pipeline.analysis.statistics.segments import Segments

_STANDARD_DEVIATIONS_COVERED = 8  # A count further than this from its mean is never drawn.


def mean_permuted_kl(
    pooled_counts: Counts, segments: Segments, sizes: Counts, smoothing_weight: float
) -> Floats:
    """Return each prompt's mean smoothed KL over all permutations of its answers, in closed form.

    The KL is a sum over labels, and a label's mean term depends only on its pooled count and on the
    prompt's sizes. It is therefore computed once for each such case, and then looked up.

    Args:
        pooled_counts: Both roles' count of each label, with the prompts end to end.
        segments: Which labels belong to which prompt.
        sizes: A row for each prompt, with the Actor's and the Mentalizer's number of answers.
        smoothing_weight: The weight of the uniform distribution in the smoothed shares.
    """
    shapes, shape_numbers = np.unique(
        np.column_stack([sizes, Smoothing.over(segments.lengths, smoothing_weight).universe]),
        axis=0,
        return_inverse=True,
    )
    radix = int(pooled_counts.max()) + 1
    keys = segments.repeat(shape_numbers) * radix + pooled_counts
    cases, case_of_label = np.unique(keys, return_inverse=True)
    n, m, universe = shapes[cases // radix].T
    pooled = cases % radix

    # Each case gets a run of columns: one for each count that the Actor may be dealt.
    mean = pooled * (n / (n + m))
    reach = _STANDARD_DEVIATIONS_COVERED * (1 + np.sqrt(mean * (m / (n + m))))
    least = np.maximum(mean - reach, np.maximum(pooled - m, 0)).astype(np.int64)
    most = np.minimum(mean + reach, np.minimum(pooled, n)).astype(np.int64)
    outcomes = Segments(most - least + 1)
    to_actor = np.arange(outcomes.lengths.sum()) + outcomes.repeat(least - outcomes.starts)
    n, m, universe, pooled = outcomes.repeat(np.array([n, m, universe, pooled]))
    to_mentalizer = pooled - to_actor

    table_cells = np.array([to_actor, to_mentalizer, n - to_actor, m - to_mentalizer])
    log_chances = -gammaln(table_cells + 1).sum(axis=0)
    chances = np.exp(log_chances - outcomes.repeat(outcomes.max(log_chances)))
    terms = Smoothing(smoothing_weight, universe).kl_terms(to_actor / n, to_mentalizer / m)
    mean_terms = outcomes.sum(chances * terms) / outcomes.sum(chances)
    return segments.sum(mean_terms[case_of_label])


def deal_in_groups(
    pooled_counts: Counts, actor_size: int, draws: int, rng: Generator
) -> tuple[Counts, Counts, Counts]:
    """Permute a prompt that has many labels, for a statistic that ignores which label is which.

    Labels with the same pooled count are interchangeable. Where many share a count, they are dealt
    as a group: all that is drawn is how many of them give the Actor 0, 1, 2... answers. A million
    labels that were each seen once then cost no more than one label.

    Returns:
        Three arrays with a row for each draw: a column's count for the Actor, its count for the
        Mentalizer, and how many labels have those two counts.
    """
    distinct_counts, labels_per_count = np.unique(pooled_counts, return_counts=True)
    # A group of labels with a count of c takes c(c + 1) / 2 draws, against one for each label.
    is_grouped = distinct_counts * (distinct_counts + 1.0) / 2 < labels_per_count
    group_counts, group_sizes = distinct_counts[is_grouped], labels_per_count[is_grouped]
    ungrouped_counts = np.repeat(distinct_counts[~is_grouped], labels_per_count[~is_grouped])
    # The urn holds the pooled answers, as a count of each kind. There is one kind for each
    # ungrouped label, then c for each group: its labels' first answers, their second, and so on.
    urn = np.concatenate([ungrouped_counts, np.repeat(group_sizes, group_counts)])
    dealt = rng.multivariate_hypergeometric(urn, actor_size, draws)

    start = len(ungrouped_counts)
    to_actor, totals = [dealt[:, :start]], [ungrouped_counts]
    multiplicities = [np.ones((draws, start), np.int64)]
    for pooled_count, group_size in zip(group_counts, group_sizes, strict=True):
        histogram = _draw_histogram(dealt[:, start : start + pooled_count], group_size, rng)
        to_actor.append(np.tile(np.arange(pooled_count + 1), (draws, 1)))
        totals.append(np.full(pooled_count + 1, pooled_count))
        multiplicities.append(histogram.T)
        start += pooled_count
    actor_counts = np.hstack(to_actor)
    return actor_counts, np.concatenate(totals) - actor_counts, np.hstack(multiplicities)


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
