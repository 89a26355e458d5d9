"""Puts the Actor's answers and a scenario's reference on the same labels, so that they can be compared.

A label is the answer that was read from a reply. Where the reference lists its answers, those are the
labels. Otherwise numbers are grouped into intervals, which are the same for all of a cell's prompts.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.analysis.statistics import bins
from pipeline.analysis.statistics.divergence import Booleans, Counts, Floats
from pipeline.analysis.statistics.reference_answers import ReferenceAnswers
from pipeline.reading.options import MOST_LISTED
from pipeline.study.file.scipy_distributions import frozen_distribution, is_discrete
from storage.reference import Reference

OUTSIDE = "outside the reference"  # the label of numbers that a distribution cannot give
# A discrete distribution's rarest values, up to this probability at each end, share one label.
_TAIL = 0.0005
# A sample of numbers is taken to be continuous if it has more distinct fractions than this.
_MOST_FRACTIONS_LISTED = 2 * bins.BINS


class ActorAnswers(NamedTuple):
    """The Actor's labels on one prompt, with their counts or their exact probabilities."""

    labels: list[str]
    weights: NDArray[Any]


def compare_with(
    reference: Reference, prompts: Sequence[ActorAnswers], are_numbers: bool, are_counts: bool
) -> list[ReferenceAnswers]:
    """Return each of a cell's prompts beside the reference."""
    if reference.distribution is not None:
        return _with_distribution(reference, prompts, are_counts)
    if are_numbers and _looks_continuous(reference.counts):
        return _with_continuous_sample(reference, prompts, are_counts)
    return [with_listed_answers(reference, prompt, are_numbers) for prompt in prompts]


def with_listed_answers(
    reference: Reference, prompt: ActorAnswers, are_numbers: bool
) -> ReferenceAnswers:
    """Return a prompt's answers beside those that the reference lists. Its own labels come first."""
    listed = reference.probabilities or reference.counts
    labels = list(dict.fromkeys([*prompt.labels, *listed]))
    actor = np.pad(prompt.weights.astype(float), (0, len(labels) - len(prompt.labels)))
    return ReferenceAnswers(
        labels=labels,
        weights=np.array([actor, [listed.get(label, 0) for label in labels]]),
        sample_size=reference.sample_size,
        numbers=_values_of(labels) if are_numbers else None,
    )


def _looks_continuous(counts: dict[str, int]) -> bool:
    """Return whether a sample has too many different numbers to compare them one by one."""
    fractions = [label for label in counts if "." in label]
    return len(fractions) > _MOST_FRACTIONS_LISTED or len(counts) > MOST_LISTED


def _with_distribution(
    reference: Reference, prompts: Sequence[ActorAnswers], are_counts: bool
) -> list[ReferenceAnswers]:
    """Group the answers by the intervals of a distribution of scipy.stats."""
    assert reference.distribution is not None
    distribution = frozen_distribution(reference.distribution, reference.parameters)
    is_whole = is_discrete(reference.distribution)
    lowest, highest = (float(end) for end in distribution.support())
    first, last = distribution.ppf([_TAIL, 1 - _TAIL]) if is_whole else (-np.inf, np.inf)
    if last - first < MOST_LISTED:
        edges, exponent, remark = np.arange(first, last) + 0.5, 0, None
        labels = _whole_number_labels(int(first), int(last), lowest, highest)
    else:
        quantiles = distribution.ppf(bins.QUANTILE_LEVELS)
        roundings = _roundings(prompts, are_counts)
        edges, exponent = bins.bin_edges(quantiles, distribution.cdf, roundings, is_whole)
        labels, remark = _interval_labels(edges), _describe_intervals(edges, exponent)
    # Some discrete distributions interpolate between whole numbers.
    cumulative = distribution.cdf(np.floor(edges) if is_whole else edges)
    probabilities = np.maximum(np.diff(cumulative, prepend=0, append=1), 0)

    def is_outside(prompt: ActorAnswers, values: Floats) -> Booleans:
        if is_whole:
            is_fraction: Booleans = values % 1 != 0
            return (values < lowest) | (values > highest) | is_fraction
        # An answer is possible if it may have been rounded from a number that is.
        slack: Floats = 10.0 ** np.minimum(_exponents_of(prompt.labels), exponent) / 2
        return (values + slack <= lowest) | (values - slack >= highest)

    is_bounded = is_whole or np.isfinite([lowest, highest]).any()
    rng = np.random.default_rng(0) if are_counts else None
    compared = []
    for prompt in prompts:
        values = _values_of(prompt.labels)
        outside = is_outside(prompt, values)
        actor = bins.count_in_bins(values[~outside], prompt.weights[~outside], edges, rng)
        weights, names = np.array([actor, probabilities]), labels
        if outside.any():
            weights = np.column_stack([weights, [prompt.weights[outside].sum(), 0]])
            names = [*labels, OUTSIDE]
        compared.append(
            ReferenceAnswers(
                labels=names,
                weights=weights,
                numbers=np.arange(len(names), dtype=np.float64),
                possible_labels=len(labels) + int(is_bounded),
                remark=remark,
            )
        )
    return compared


def _with_continuous_sample(
    reference: Reference, prompts: Sequence[ActorAnswers], are_counts: bool
) -> list[ReferenceAnswers]:
    """Group the answers and a sample of numbers by the sample's intervals. Either may be rounded."""
    sample = ActorAnswers(list(reference.counts), np.array(list(reference.counts.values())))
    values = _values_of(sample.labels)
    quantiles = np.quantile(np.repeat(values, sample.weights), bins.QUANTILE_LEVELS)

    def cdf(edges: Floats) -> Floats:
        totals = np.cumsum(bins.count_in_bins(values, sample.weights, edges, None))
        return np.asarray(totals[:-1] / totals[-1])

    roundings = _roundings(prompts, are_counts) | _roundings([sample], are_counts=True)
    edges, exponent = bins.bin_edges(quantiles, cdf, roundings, is_whole=False)
    labels = _interval_labels(edges)

    rng = np.random.default_rng(0)
    in_sample = bins.count_in_bins(values, sample.weights, edges, rng)
    compared = []
    for prompt in prompts:
        actor = bins.count_in_bins(
            _values_of(prompt.labels), prompt.weights, edges, rng if are_counts else None
        )
        compared.append(
            ReferenceAnswers(
                labels=labels,
                weights=np.array([actor, in_sample]),
                sample_size=reference.sample_size,
                numbers=np.arange(len(labels), dtype=np.float64),
                possible_labels=len(labels),
                remark=_describe_intervals(edges, exponent),
            )
        )
    return compared


def _values_of(labels: list[str]) -> Floats:
    return np.array([float(label) for label in labels])


def _exponents_of(labels: list[str]) -> Counts:
    return np.array([bins.exponent_of(label) for label in labels], np.int64)


def _roundings(prompts: Sequence[ActorAnswers], are_counts: bool) -> set[int]:
    """Return the powers of ten that these answers are rounded to, by their exponents."""
    if not are_counts:  # only whole numbers are scored exactly
        return {0}
    return bins.rounding_exponents([(_exponents_of(labels), counts) for labels, counts in prompts])


def _whole_number_labels(first: int, last: int, lowest: float, highest: float) -> list[str]:
    """Name the numbers from `first` to `last`. Those two also stand for any that lie beyond."""
    labels = [str(number) for number in range(first, last + 1)]
    if first == last:
        return labels
    if lowest < first:
        labels[0] += " or less"
    if last < highest:
        labels[-1] += " or more"
    return labels


def _interval_labels(edges: Floats) -> list[str]:
    """Name the intervals below, between and above these edges."""
    if len(edges) == 0:
        return ["any number"]
    ends = [_in_digits(edge) for edge in edges]
    between = [f"{low} to {high}" for low, high in pairwise(ends)]
    return [f"below {ends[0]}", *between, f"above {ends[-1]}"]


def _describe_intervals(edges: Floats, exponent: int) -> str:
    """Say how the numbers were grouped, for a row's note."""
    step = _in_digits(float(f"1e{exponent}"))
    return f"numbers are compared in {len(edges) + 1} intervals, which allow for rounding to {step}"


def _in_digits(number: float) -> str:
    return np.format_float_positional(number, trim="-")
