"""A sensitivity check, which asks what two roles' counts would show if no answer were hidden.

It gives the attempts that may have hidden an answer, such as unreadable replies, the labels that
bring the roles closest. A label is the answer that was read from a reply.

The roles are the Actor and the Mentalizer, which tries to predict it. A rotation is one order of
the prompt's options, and is a stratum of the sample.
"""

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Counts, Floats, Shares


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

    The counts have a row for each rotation and a column for each label that either role gave. The
    unlabelled attempts, which leave out refusals, are a number for each rotation.
    The result is the Actor's and the Mentalizer's completed counts.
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


def least_favourable_actor_counts(
    counts: Counts, q: Shares, unlabelled: Counts, rng: Generator
) -> Counts:
    """Return the Actor's completed counts, where the other side has shares q and hides no answer."""
    attempts = counts.sum() + unlabelled.sum()
    known_p = counts.sum(axis=0) / attempts
    extra = (_fill_towards(known_p, np.maximum(known_p, q)) - known_p) * attempts
    return _add_across_rotations(counts, extra, unlabelled, rng)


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
