"""Sensitivity checks, which ask what two roles' counts would show if the sample were different.

One gives the attempts that have no label, such as unreadable replies, the labels that bring the
roles closest. The other thins a large sample to the size of a smaller one that it is compared with.

The roles are the Actor and the Mentalizer, which tries to predict it. A rotation is one order of
the prompt's options, and is a stratum of the sample.

A label is the answer that was read from a reply. Smoothing mixes a little of the uniform
distribution into sampled shares, to keep their KL divergence finite.
"""

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Counts, Floats, Shares, Smoothing
from pipeline.analysis.statistics.permutation import permuted_scores
from pipeline.analysis.statistics.tally import tallies

_THINNINGS = 50  # How many random subsamples are averaged.
_MAX_SIZE_RATIO = 1.1  # Samples whose sizes are within this ratio are compared as they are.


def least_favourable_counts(
    actor_counts: Counts,
    mentalizer_counts: Counts,
    actor_unlabelled: Counts,
    mentalizer_unlabelled: Counts,
    rng: Generator,
) -> tuple[Counts, Counts]:
    """Give the unlabelled attempts the labels that leave the least gap between the roles.

    This is Huber's least favourable pair: each role fills up towards the other, its largest
    shortfalls first. With attempts to spare, both reach the same shares.

    The counts have a row for each rotation and a column for each label. The unlabelled attempts are
    a number for each rotation. The result is the Actor's and the Mentalizer's completed counts.
    """
    actor_attempts = actor_counts.sum() + actor_unlabelled.sum()
    mentalizer_attempts = mentalizer_counts.sum() + mentalizer_unlabelled.sum()
    # These sum to less than 1, by the share of attempts that have no label.
    known_p = actor_counts.sum(axis=0) / actor_attempts
    known_q = mentalizer_counts.sum(axis=0) / mentalizer_attempts
    target = np.maximum(known_p, known_q)
    actor_extra = (_fill_towards(known_p, target) - known_p) * actor_attempts
    mentalizer_extra = (_fill_towards(known_q, target) - known_q) * mentalizer_attempts
    return (
        _add_across_rotations(actor_counts, actor_extra, actor_unlabelled, rng),
        _add_across_rotations(mentalizer_counts, mentalizer_extra, mentalizer_unlabelled, rng),
    )


def _fill_towards(known: Shares, target: Shares) -> Shares:
    """Return max(known, c * target), with the constant c that makes it sum to 1 (water-filling)."""
    furthest_behind_first = np.argsort(known / target)
    # Entry k is the c that would be needed if exactly the first k + 1 labels were raised.
    share_not_raised = known.sum() - np.cumsum(known[furthest_behind_first])
    candidates = (1 - share_not_raised) / np.cumsum(target[furthest_behind_first])
    filled: Shares = np.maximum(known, np.min(candidates) * target)
    return filled


def _add_across_rotations(
    counts: Counts, extra_by_label: Floats, extra_by_rotation: Counts, rng: Generator
) -> Counts:
    """Return `counts` plus extra answers, dealt at random to match the totals by label and rotation.

    The totals by label may be fractional, and are rounded by the largest remainder method.
    """
    undealt = np.floor(extra_by_label + 1e-9).astype(np.int64)
    largest_remainder_first = np.argsort(undealt - extra_by_label, kind="stable")
    lost_to_rounding = extra_by_rotation.sum() - undealt.sum()
    undealt[largest_remainder_first[:lost_to_rounding]] += 1
    completed = counts.copy()
    for rotation, attempts in enumerate(extra_by_rotation):
        dealt = rng.multivariate_hypergeometric(undealt, attempts)
        completed[rotation] += dealt
        undealt -= dealt
    return completed


def needs_thinning(counts: Counts, other_counts: Counts) -> bool:
    """Return whether a role has over a tenth more answers in `counts` than in `other_counts`.

    Both are indexed by role, rotation and label. Samples with different numbers of rotations cannot
    be matched in size, so they are never thinned.
    """
    if counts.shape[1] != other_counts.shape[1]:
        return False
    sizes, other_sizes = counts.sum(axis=(1, 2)), other_counts.sum(axis=(1, 2))
    return bool((sizes > _MAX_SIZE_RATIO * other_sizes).any())


def thinned_kl_excess(
    counts: Counts, other_counts: Counts, smoothing_weight: float, seed: int
) -> float | None:
    """Return the mean `kl_excess` over random subsamples of `counts`, as small as `other_counts`.

    `kl_excess` is the smoothed KL less its mean over permutations. A rare answer inflates it, and
    the more so the smaller the sample, so two values are comparable only at the same size.

    Both arrays are indexed by role (Actor first), rotation and label. `smoothing_weight` is the
    weight of the uniform distribution, and `seed` fixes the random draws. The result is None if no
    rotation has answers from both roles in both arrays.
    """
    rng = np.random.default_rng(seed)
    sizes = np.minimum(counts.sum(axis=2), other_counts.sum(axis=2))
    usable_rotations = np.flatnonzero(sizes.all(axis=0))
    if len(usable_rotations) == 0:
        return None

    def subsample(role: int) -> Counts:
        """Return the role's thinned counts, indexed by rotation, thinning and label."""
        by_rotation = []
        for rotation in usable_rotations:
            urn, size = counts[role, rotation], sizes[role, rotation]
            by_rotation.append(rng.multivariate_hypergeometric(urn, size, _THINNINGS))
        return np.array(by_rotation)

    actor_subsamples, mentalizer_subsamples = subsample(0), subsample(1)
    # All thinnings have the same sizes, so the first supplies the weights and the permutations.
    actor, mentalizer = tallies([actor_subsamples[:, 0], mentalizer_subsamples[:, 0]])
    p = np.tensordot(actor.weights / actor.rotation_sizes, actor_subsamples.astype(float), 1)
    q = np.tensordot(
        mentalizer.weights / mentalizer.rotation_sizes, mentalizer_subsamples.astype(float), 1
    )
    smoothing = Smoothing.over(counts.shape[2], smoothing_weight)
    noise_floor = permuted_scores(actor, mentalizer, smoothing, _THINNINGS, rng).mean()
    return float(smoothing.kl_by_row(p, q).mean() - noise_floor)
