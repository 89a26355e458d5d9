"""Groups numbers into intervals of about equal probability, which rounding does not disturb.

The intervals depend on the reference alone. So no answer can make them coarser, and every cell that
is compared with one reference is scored on the same ones.

A number's exponent is that of the largest power of ten that divides it: -2 for 0.25, and 1 for 170.
Every edge lies halfway between two multiples of one such power. Rounding a number to that power, or
to a finer one, then never moves it into another interval, though it may move it onto an edge.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.divergence import Floats

FEWEST_INTERVALS = 5  # Fewer can show that two distributions differ, but not that they are close.
_DECILES = np.arange(1, 10) / 10
_EXPONENT_OF_ZERO = 400  # Every power of ten divides 0.
# Rounding is allowed for if it leaves this share of the cuts at the deciles apart.
_LEAST_SHARE_OF_CUTS = 2 / 3
# Whole numbers are so common an answer that they are allowed for even if they merge more cuts. Two
# more cuts then make up for some of those.
_LEVELS_FOR_WHOLE_NUMBERS = np.array([0.05, *_DECILES, 0.95])
_MOST_IN_ONE_INTERVAL = 0.45


class Intervals(NamedTuple):
    """The intervals below, between and above some edges."""

    edges: Floats
    exponent: int  # They allow for rounding to this power of ten.
    are_too_few: bool  # Without those of the tails, there are under FEWEST_INTERVALS.


def exponent_of(label: str) -> int:
    """Return the exponent of a number that is written in digits, with no zeros after its decimals."""
    whole, _, decimals = label.partition(".")
    if decimals:
        return -len(decimals)
    return _EXPONENT_OF_ZERO if whole == "0" else len(whole) - len(whole.rstrip("0"))


def intervals_of(
    quantile: Callable[[Floats], Floats],
    cdf: Callable[[Floats], Floats],
    tails: Floats,
    own_exponent: int | None,
) -> Intervals:
    """Return a distribution's intervals, which allow for the coarsest rounding that hides little.

    `tails` are the two numbers beyond which an answer is far out, and gets an interval of its own.
    `own_exponent` is that of the distribution's own values, if they are rounded.
    """

    def inner_edges(numbers: Floats, exponent: int) -> Floats:
        edges = _edges_near(numbers, exponent)
        cumulative = cdf(edges)
        return edges[(cumulative > 0) & (cumulative < 1)]

    deciles = np.unique(quantile(_DECILES))
    largest = float(np.abs(deciles).max()) or 1.0
    finest = math.floor(math.log10(np.diff(deciles).min(initial=largest))) - 1
    if own_exponent is not None:
        finest = max(finest, own_exponent)
    cuts_wanted = max(_LEAST_SHARE_OF_CUTS * len(deciles), FEWEST_INTERVALS - 1)
    for exponent in range(max(math.ceil(math.log10(largest)), finest), finest - 1, -1):
        edges = inner_edges(deciles, exponent)
        if len(edges) >= cuts_wanted:
            break
        if exponent == 0:
            whole = inner_edges(quantile(_LEVELS_FOR_WHOLE_NUMBERS), exponent)
            fullest = np.diff(cdf(whole), prepend=0, append=1).max()
            if len(whole) + 1 >= FEWEST_INTERVALS and fullest <= _MOST_IN_ONE_INTERVAL:
                edges = whole
                break
    tail_edges = _edges_near(tails[np.isfinite(tails)], exponent)
    return Intervals(np.union1d(edges, tail_edges), exponent, len(edges) + 1 < FEWEST_INTERVALS)


def _edges_near(numbers: Floats, exponent: int) -> Floats:
    """Return the distinct points halfway between multiples of a power of ten that are nearest these."""
    below = np.unique(np.floor(numbers / 10.0**exponent + 1e-9))
    # By way of decimals, so that an answer on an edge is exactly equal to it.
    return np.unique([float(Decimal(10 * int(k) + 5).scaleb(exponent - 1)) for k in below])


def count_in_bins(values: Floats, counts: Floats, edges: Floats, rng: Generator | None) -> Floats:
    """Return the total count in each interval, given each distinct value's count.

    A value on an edge was rounded from either side of it, and is shared between the two.
    """
    lower_half = half_of(counts, rng)
    totals = np.zeros(len(edges) + 1)
    np.add.at(totals, np.searchsorted(edges, values, side="left"), lower_half)
    np.add.at(totals, np.searchsorted(edges, values, side="right"), counts - lower_half)
    return totals


def half_of(counts: Floats, rng: Generator | None) -> Floats:
    """Return half of each count. With `rng` they stay whole, and an odd one is rounded at random."""
    if rng is None:
        return counts / 2
    halves: Floats = np.floor(counts / 2) + (counts % 2) * rng.integers(2, size=len(counts))
    return halves
