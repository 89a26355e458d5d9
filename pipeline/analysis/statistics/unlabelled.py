"""The most that attempts with no label could hide."""

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Counts, Shares


def brought_closest(
    a: Counts, b: Counts, unlabelled_a: Counts, unlabelled_b: Counts, rng: Generator
) -> tuple[Counts, Counts]:
    """The counts, with the unlabelled attempts given the labels that leave the least gap.

    Counts have a row for each rotation, and the unlabelled ones a number for each.
    """
    total_a, total_b = a.sum() + unlabelled_a.sum(), b.sum() + unlabelled_b.sum()
    least_p, least_q = a.sum(axis=0) / total_a, b.sum(axis=0) / total_b
    # Each role fills up towards the other, its largest shortfalls first (Huber's least favourable
    # pair). With attempts to spare, both reach the same shares.
    towards = np.maximum(least_p, least_q)
    p, q = _filled(least_p, towards), _filled(least_q, towards)
    return (
        _with_extra(a, (p - least_p) * total_a, unlabelled_a, rng),
        _with_extra(b, (q - least_q) * total_b, unlabelled_b, rng),
    )


def _filled(least: Shares, towards: Shares) -> Shares:
    """The greater of `least` and a multiple of `towards`, the multiple making the sum 1."""
    order = np.argsort(least / towards)
    left_as_they_are = least.sum() - np.cumsum(least[order])
    multiple = np.min((1 - left_as_they_are) / np.cumsum(towards[order]))
    filled: Shares = np.maximum(least, multiple * towards)
    return filled


def _with_extra(counts: Counts, extra: Shares, by_rotation: Counts, rng: Generator) -> Counts:
    whole = np.floor(extra + 1e-9).astype(np.int64)
    whole[np.argsort(whole - extra, kind="stable")[: by_rotation.sum() - whole.sum()]] += 1
    counts = counts.copy()
    for rotation, attempts in enumerate(by_rotation):
        dealt = rng.multivariate_hypergeometric(whole, attempts)
        counts[rotation] += dealt
        whole -= dealt
    return counts
