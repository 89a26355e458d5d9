"""Puts the Actor's answers and a scenario's reference on the same labels, so that they can be compared.

A label is the answer that was read from a reply. Where the reference lists its answers, those are the
labels. Otherwise numbers are grouped into intervals. How they are grouped depends on the reference
alone, so the scores of all of a scenario's prompts and cells are on one scale.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_HALF_DOWN, ROUND_HALF_UP, Decimal
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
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
# A distribution that is compared in intervals has one more for this much probability at each end.
_FAR_TAIL = 0.001
# A sample of numbers is compared value by value if they lie on a scale of no more steps than this,
_SHORT_SCALE = 20
# or if it has this many answers for each value. Its own noise is then under about 0.05 nats.
_LEAST_ANSWERS_PER_VALUE = 10
# Over more equally likely values than this, an Actor's usual number of answers would be too sparse.
_MOST_EFFECTIVE_VALUES = 200
_LEAST_SHARE_OF_WHOLE_NUMBERS = 0.9  # for a sample to be taken as one of whole numbers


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
    if are_numbers and reference.counts:
        return _with_sample_of_numbers(reference, prompts, are_counts)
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
        edges, exponent, remark, are_too_few = np.arange(first, last) + 0.5, 0, None, False
        labels = _whole_number_labels(int(first), int(last), lowest, highest)
    else:
        tails = distribution.ppf([_FAR_TAIL, 1 - _FAR_TAIL])
        edges, exponent, are_too_few = bins.intervals_of(
            distribution.ppf, distribution.cdf, tails, own_exponent=0 if is_whole else None
        )
        edges = edges[(edges > lowest) & (edges < highest)]
        labels, remark = _interval_labels(edges), _describe_intervals(edges, exponent)
    if is_whole:
        # Some interpolate between whole numbers. One that is on an edge is shared, as answers are.
        cumulative = (distribution.cdf(np.floor(edges)) + distribution.cdf(np.ceil(edges) - 1)) / 2
    else:
        cumulative = distribution.cdf(edges)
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
                has_too_few_intervals=are_too_few,
            )
        )
    return compared


def _with_sample_of_numbers(
    reference: Reference, prompts: Sequence[ActorAnswers], are_counts: bool
) -> list[ReferenceAnswers]:
    """Compare the answers with a sample value by value if it allows that, and else in intervals."""
    sample = ActorAnswers(list(reference.counts), np.array(list(reference.counts.values())))
    exponent = _rounding_of(sample)
    rng = np.random.default_rng(0)
    actor_rng = rng if are_counts else None
    rounded = _rounded(sample, exponent, rng)
    if not _can_be_listed(rounded, exponent):
        return _with_sample_in_intervals(sample, exponent, prompts, are_counts)
    if len(rounded.labels) < bins.FEWEST_INTERVALS:
        # So few values are no rounded scale: 30 is not a way of saying 0 in a choice of 0 or 100.
        return [with_listed_answers(reference, prompt, are_numbers=True) for prompt in prompts]

    listed = Reference(counts=dict(zip(rounded.labels, map(int, rounded.weights), strict=True)))
    compared = [
        with_listed_answers(listed, _rounded(prompt, exponent, actor_rng), are_numbers=True)
        for prompt in prompts
    ]
    if any((_exponents_of(answers.labels) < exponent).any() for answers in (sample, *prompts)):
        remark = f"numbers are rounded to {_step_of(exponent)}, as the reference's are"
        compared = [replace(prompt, remark=remark) for prompt in compared]
    return compared


def _rounding_of(sample: ActorAnswers) -> int:
    """Return the exponent that a sample is rounded to. A few fractions among whole numbers are ignored."""
    if sample.labels == ["0"]:
        return 0
    exponents = _exponents_of(sample.labels)
    share_whole = sample.weights[exponents >= 0].sum() / sample.weights.sum()
    common = int(exponents.min())
    return max(common, 0) if share_whole >= _LEAST_SHARE_OF_WHOLE_NUMBERS else common


def _rounded(answers: ActorAnswers, exponent: int, rng: Generator | None) -> ActorAnswers:
    """Round answers to a power of ten. One that is halfway is shared between its two neighbours."""
    if not (_exponents_of(answers.labels) < exponent).any():
        return answers
    halves = bins.half_of(answers.weights, rng)
    totals: dict[str, float] = defaultdict(float)
    for label, weight, half in zip(answers.labels, answers.weights, halves, strict=True):
        steps = Decimal(label).scaleb(-exponent)
        for rounding, part in ((ROUND_HALF_DOWN, half), (ROUND_HALF_UP, weight - half)):
            if part:
                nearest = Decimal(int(steps.to_integral_value(rounding))).scaleb(exponent)
                totals[f"{nearest.normalize():f}"] += part
    return ActorAnswers(list(totals), np.array(list(totals.values())))


def _can_be_listed(sample: ActorAnswers, exponent: int) -> bool:
    """Return whether a sample that is rounded to this exponent can be compared value by value."""
    if np.ptp(_values_of(sample.labels)) <= _SHORT_SCALE * float(f"1e{exponent}"):
        return True
    # Many fractions are measurements, which an Actor may round however many of them there are.
    most_values = MOST_LISTED if exponent >= 0 else _SHORT_SCALE
    size = sample.weights.sum()
    effective_values = 1 / np.sum((sample.weights / size) ** 2)
    return bool(
        len(sample.labels) <= min(most_values, size / _LEAST_ANSWERS_PER_VALUE)
        and effective_values <= _MOST_EFFECTIVE_VALUES
    )


def _with_sample_in_intervals(
    sample: ActorAnswers, own_exponent: int, prompts: Sequence[ActorAnswers], are_counts: bool
) -> list[ReferenceAnswers]:
    """Group the answers and a sample of numbers by the sample's intervals."""
    values = _values_of(sample.labels)
    quantile = partial(np.quantile, np.repeat(values, sample.weights))

    def cdf(edges: Floats) -> Floats:
        totals = np.cumsum(bins.count_in_bins(values, sample.weights, edges, None))
        return np.asarray(totals[:-1] / totals[-1])

    # A sample says little of its tails, so they begin well beyond nearly all of it. For a normal
    # distribution that is at 3.6 standard deviations.
    first, low, median, high, last = quantile([0.01, 0.1, 0.5, 0.9, 0.99])
    # An edge goes above a number that is on its grid, so the lower one is set just below.
    below_first = first - float(f"1e{own_exponent}") / 2
    tails = np.array([below_first - (median - low), last + (high - median)])
    edges, exponent, are_too_few = bins.intervals_of(quantile, cdf, tails, own_exponent)
    labels = np.array(_interval_labels(edges))

    rng = np.random.default_rng(0)
    in_sample = bins.count_in_bins(values, sample.weights, edges, rng)
    compared = []
    for prompt in prompts:
        actor = bins.count_in_bins(
            _values_of(prompt.labels), prompt.weights, edges, rng if are_counts else None
        )
        seen = np.flatnonzero(actor + in_sample)
        compared.append(
            ReferenceAnswers(
                labels=labels[seen].tolist(),
                weights=np.array([actor[seen], in_sample[seen]]),
                sample_size=int(sample.weights.sum()),
                numbers=seen.astype(np.float64),
                possible_labels=len(labels),
                remark=_describe_intervals(edges, exponent),
                has_too_few_intervals=are_too_few,
            )
        )
    return compared


def _values_of(labels: list[str]) -> Floats:
    return np.array([float(label) for label in labels])


def _exponents_of(labels: list[str]) -> Counts:
    return np.array([bins.exponent_of(label) for label in labels], np.int64)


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
    step = _step_of(exponent)
    return f"numbers are compared in {len(edges) + 1} intervals, which allow for rounding to {step}"


def _step_of(exponent: int) -> str:
    return _in_digits(float(f"1e{exponent}"))


def _in_digits(number: float) -> str:
    return np.format_float_positional(number, trim="-")
