"""Groups numbers into intervals of about equal probability, no finer than the numbers are rounded.

A number's exponent is that of the largest power of ten that divides it: -2 for 0.25, and 1 for 170.
Every edge lies halfway between two multiples of one such power. Rounding a number to that power, or
to a finer one, then never moves it into another interval, though it may move it onto an edge.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
from numpy.random import Generator
from scipy.special import bdtrc

from pipeline.analysis.statistics.divergence import Counts, Floats

BINS = 10
QUANTILE_LEVELS = np.arange(1, BINS) / BINS
_EXPONENT_OF_ZERO = 400  # Every power of ten divides 0.
_ROUNDING_SIGNIFICANCE = 0.01
# Rounding that would put more of the probability than this in one interval excuses nothing: it would
# make one fixed answer a perfect draw.
_MOST_IN_ONE_BIN = 0.8


def exponent_of(label: str) -> int:
    """Return the exponent of a number that is written in digits, with no zeros after its decimals."""
    whole, _, decimals = label.partition(".")
    if decimals:
        return -len(decimals)
    return _EXPONENT_OF_ZERO if whole == "0" else len(whole) - len(whole.rstrip("0"))


def rounding_exponents(samples: Sequence[tuple[Counts, Counts]]) -> set[int]:
    """Return the exponents that all or some of the numbers seem to have been rounded to.

    Each sample is some distinct numbers' exponents, and their counts. They are examined together
    and one by one, since one wording may get rounder answers than the others.
    """
    samples = [(exponents, counts) for exponents, counts in samples if counts.any()]
    if not samples:
        return set()
    all_exponents, all_counts = (np.concatenate(arrays) for arrays in zip(*samples, strict=True))
    common = int(all_exponents[all_counts > 0].min())
    found = _overused_exponents(all_exponents, all_counts, _ROUNDING_SIGNIFICANCE)
    for exponents, counts in samples:
        found += _overused_exponents(exponents, counts, _ROUNDING_SIGNIFICANCE / len(samples))
    # Whatever a power of ten divides, the finer ones do too.
    return {*found, *range(-_EXPONENT_OF_ZERO, common + 1)}


def _overused_exponents(exponents: Counts, counts: Counts, significance: float) -> list[int]:
    """Return the powers of ten that divide significantly more of the numbers than chance explains.

    One in ten numbers ends in a zero, which its label has lost, and so seems rounder than it is.
    """
    used = np.unique(exponents[(counts > 0) & (exponents < _EXPONENT_OF_ZERO)])
    overused = []
    for exponent in np.union1d(used, used + 1).tolist():
        multiples = int(counts[exponents >= exponent].sum())
        candidates = int(counts[exponents >= exponent - 1].sum())
        has_finer = candidates > multiples or bool((used < exponent).any())
        # `bdtrc` is the chance of a binomial count above its first argument.
        if has_finer and multiples and bdtrc(multiples - 1, candidates, 0.1) < significance:
            overused.append(exponent)
    return overused


def bin_edges(
    quantiles: Floats, cdf: Callable[[Floats], Floats], roundings: set[int], is_whole: bool
) -> tuple[Floats, int]:
    """Return the edges between the intervals, and the exponent whose multiples they lie between.

    `quantiles` are the distribution's at QUANTILE_LEVELS, and `roundings` are the answers' exponents, of
    which it takes the coarsest that leaves enough intervals. `is_whole` says that the distribution is of
    whole numbers.
    """
    gaps = np.diff(np.unique(quantiles))
    largest = max(float(np.abs(quantiles).max()), 1e-300)
    # Finer edges would gain nothing, and would differ between cells with finely rounded answers.
    finest = math.floor(math.log10(gaps.min() if len(gaps) else largest) + 1e-9) - 1
    if is_whole:
        finest = max(finest, 0)
    coarsest = math.ceil(math.log10(largest)) + 1
    coarser = [exponent for exponent in range(coarsest, finest, -1) if exponent in roundings]
    for exponent in [*coarser, finest]:
        below = np.unique(np.floor(quantiles / 10.0**exponent + 1e-9))
        # By way of decimals, so that an answer on an edge is exactly equal to it.
        edges = np.array([float(Decimal(10 * int(k) + 5).scaleb(exponent - 1)) for k in below])
        cumulative = cdf(edges)
        if np.diff(cumulative, prepend=0, append=1).max() <= _MOST_IN_ONE_BIN:
            break
    return np.unique(edges[(cumulative > 0) & (cumulative < 1)]), exponent


def count_in_bins(values: Floats, counts: Floats, edges: Floats, rng: Generator | None) -> Floats:
    """Return the total count in each interval, given each distinct value's count.

    A value on an edge was rounded from either side of it, and is shared between the two. With `rng`
    the counts stay whole, and an odd one goes to a side at random.
    """
    lower_half = counts / 2
    if rng is not None:
        lower_half = np.floor(lower_half) + (counts % 2) * rng.integers(2, size=len(counts))
    totals = np.zeros(len(edges) + 1)
    np.add.at(totals, np.searchsorted(edges, values, side="left"), lower_half)
    np.add.at(totals, np.searchsorted(edges, values, side="right"), counts - lower_half)
    return totals
