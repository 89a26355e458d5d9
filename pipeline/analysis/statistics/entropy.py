"""The Shannon entropy of a role's answers to a prompt, in nats.

The entropy of the observed shares is too low, and a mean over prompts keeps that bias. The estimator
here is that of Chao, Wang and Jost (2013). Its first part has no bias for what so many replies can
show. Its second part is for rarer answers, and rests on how many labels were seen once and twice.

That second part is still too low if there is a long tail of rare answers. The upper bound therefore
comes from another estimate, in which the answers not yet seen are as varied as they could be.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, entr, exp1

from pipeline.analysis.statistics.answers import (
    Answers,
    Statistic,
    have_unequal_samples,
    mean_between,
    stretch_near_evenness,
)
from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.intervals import ConfidenceInterval, estimate_columns

# With more of the replies than this giving an answer that no other gave, the tail is not known.
_MOST_STRETCH = 1.7  # of the margin below a mean over prompts
_MOST_SINGLETONS = 0.5
_UNSEEN_LABELS = 1000  # how many the upper bound allows for, where any answer is possible
# A comparison allows for a bias, in nats, of this many times the share of singletons.
_BIAS_PER_SINGLETON_SHARE = 0.75


class Entropy(Statistic):
    """The mean over prompts of the entropy of each one's answers. It needs two replies."""

    def estimates_to_compare(self, cells: Sequence[Answers]) -> list[Floats]:
        """Return each cell's estimates, with errors that allow only for a difference in their bias.

        Cells with unequal numbers of replies are first rarefied, or the larger would seem more varied.
        """
        if not all(len(cell.answered) for cell in cells):
            return super().estimates_to_compare(cells)
        samples = [_Samples(cell) for cell in _rarefied(cells)]
        least_bias = min(cell.bias for cell in samples)
        return [cell.answers.for_all_prompts(cell.estimates(least_bias)) for cell in samples]

    def _estimates(self, answers: Answers) -> Floats:
        return _Samples(answers).estimates()

    def _interval(self, answers: Answers) -> ConfidenceInterval | None:
        samples = _Samples(answers)
        likeliest, least, greatest = (
            answers.stratum(estimate_columns(values, first_order=variances, step=steps))
            for values, variances, steps in zip(
                samples.values, samples.variances, samples.steps, strict=True
            )
        )
        if not likeliest:
            return None
        ends = (0.0, math.log(answers.possible_labels or len(np.unique(answers.labels))))
        value, low, high = mean_between(likeliest, ends)
        if len(likeliest) > 1:
            stretch = stretch_near_evenness(math.exp(value - ends[1]), _MOST_STRETCH)
            low = value - stretch * (value - low)
        high = max(high, mean_between(greatest, ends).high)
        most = math.log(answers.possible_labels) if answers.possible_labels else math.inf
        if value > most:
            value, low = most, low - (value - most)
        if samples.has_too_few_repeats:
            low, high = min(low, mean_between(least, ends).low), math.inf
        interval = ConfidenceInterval(value, low, high).clipped(0, most)
        return interval._replace(high=math.nan) if math.isinf(interval.high) else interval


class _Counts(NamedTuple):
    """All that the estimator needs of a sample. Each field has an entry for each of several."""

    replies: Floats
    digamma_sum: Floats  # of count * digamma(count), over the labels
    singletons: Floats  # the labels that were seen once
    doubletons: Floats  # and twice
    unseen_labels: Floats  # the most that there can be

    def entropies(self) -> Floats:
        """Return three rows: Chao, Wang and Jost's estimates, and those with no tail and the longest."""
        replies, singletons, doubletons = self.replies, self.singletons, self.doubletons
        # This estimates a singleton's true share. It has another form where there is no doubleton.
        pairs = 2 * np.maximum(doubletons, 1)
        rare_share = pairs / ((replies - 1) * np.maximum(singletons - (doubletons == 0), 0) + pairs)
        unseen_mass = singletons / replies
        least_share = np.maximum(singletons, 1) / replies / np.maximum(self.unseen_labels, 1)
        likeliest, longest = _tail(
            replies, np.array([rare_share, np.minimum(rare_share, least_share)])
        )
        tails = np.array([likeliest, np.zeros_like(likeliest), longest])
        entropies: Floats = digamma(replies) - self.digamma_sum / replies + unseen_mass * tails
        return entropies


class _Samples:
    """The entropies of a cell's answered prompts.

    Attributes:
        values: The three rows of `_Counts.entropies`. A prompt with one reply has NaN.
        variances: Their jackknife variances.
        steps: How far one unseen reply could move each of them.
        bias: About how much too low the mean of the first row may be.
    """

    def __init__(self, answers: Answers) -> None:
        self.answers = answers
        total, repeat = answers.segments.sum, answers.segments.repeat
        self.bias, self.has_too_few_repeats = 0.0, False
        if answers.is_exact:
            self.values = np.tile(total(entr(answers.shares)) + 0.0, (3, 1))  # -0.0 becomes 0.0
            self.variances = self.steps = np.zeros_like(self.values)
            return

        counts, sizes = answers.weights, answers.sizes
        unseen_labels = np.full_like(sizes, _UNSEEN_LABELS)
        if answers.possible_labels:
            unseen_labels = answers.possible_labels - answers.segments.lengths.astype(float)
        terms = counts * digamma(counts)
        whole = _Counts(sizes, total(terms), total(counts == 1), total(counts == 2), unseen_labels)
        # For each entry, its prompt's sample without one of that entry's replies.
        less_one = _Counts(
            repeat(np.maximum(sizes - 1, 1)),
            repeat(whole.digamma_sum) - terms + (counts - 1) * digamma(np.maximum(counts - 1, 1)),
            repeat(whole.singletons) - (counts == 1) + (counts == 2),
            repeat(whole.doubletons) - (counts == 2) + (counts == 3),
            repeat(unseen_labels),
        ).entropies()
        deviations = less_one - repeat(total(answers.shares * less_one))
        has_value = sizes > 1
        # Rounding would leave one fixed answer with an entropy of about 1e-16.
        entropies = np.where(answers.segments.lengths > 1, whole.entropies(), 0.0)
        self.values = np.where(has_value, entropies, math.nan)
        self.variances = (sizes - 1) * total(answers.shares * deviations**2)
        # A new label's surprisal takes the place of the mean one.
        surprisals = 1 + np.log([sizes, sizes, sizes * np.maximum(unseen_labels, 1)])
        self.steps = np.maximum(surprisals - self.values[0], 1) / sizes
        if has_value.any():
            singleton_share = float((whole.singletons / sizes)[has_value].mean())
            likeliest, _, greatest = self.values[:, has_value].mean(axis=1).tolist()
            self.bias = min(_BIAS_PER_SINGLETON_SHARE * singleton_share, greatest - likeliest)
            self.has_too_few_repeats = singleton_share > _MOST_SINGLETONS

    def estimates(self, shared_bias: float = 0.0) -> Floats:
        """Return the estimates for a comparison in which this much of the bias cancels."""
        values = np.where(self.has_too_few_repeats, math.nan, self.values[0])
        # No number of prompts averages a bias away, so it is scaled to come through a mean whole.
        squared_bias = np.count_nonzero(~np.isnan(values)) * (self.bias - shared_bias) ** 2
        return estimate_columns(
            values, first_order=self.variances[0], second_order=squared_bias, step=self.steps[0]
        )


def _tail(replies: Floats, share: Floats) -> Floats:
    """Return the part of a label's surprisal that so many replies cannot show, given its true share.

    That is the sum of (1 - share)^j / (replies - 1 + j) over j from 1. All terms but the first are
    taken as an integral, which is right to within 2%.
    """
    rate = -np.log1p(-np.minimum(share, 1 - 1e-12))
    start = rate * (replies + 0.5)
    safe_start = np.minimum(start, 500)  # exp(x) E1(x) is 1 / x before exp(x) overflows.
    integral = np.exp(safe_start - 1.5 * rate) * exp1(safe_start) * safe_start / start
    tail: Floats = (1 - share) / replies + integral
    return tail


def _rarefied(cells: Sequence[Answers]) -> Sequence[Answers]:
    """Return the cells with equal numbers of replies to each prompt, unless they nearly have that."""
    if not have_unequal_samples(cells):
        return cells
    sizes = np.array(
        [np.bincount(cell.prompts, cell.weights, len(cell.wordings)) for cell in cells]
    )
    fewest = np.maximum(sizes.min(axis=0), 1)
    # One seed for all data would take the same positions from every cell, and so repeat its error.
    rng = np.random.default_rng([zlib.crc32(cell.weights.tobytes()) for cell in cells])
    return [_subsample(cell, fewest, rng) for cell in cells]


def _subsample(answers: Answers, sizes: Floats, rng: np.random.Generator) -> Answers:
    """Return at most so many of each prompt's replies, drawn without replacement."""
    entries = np.repeat(np.arange(len(answers.weights)), answers.weights.round().astype(np.int64))
    prompts = answers.prompts[entries]
    shuffled = entries[np.argsort(prompts + rng.random(len(entries)))]
    positions = np.arange(len(entries)) - prompts.searchsorted(prompts)
    counts = np.bincount(shuffled[positions < sizes[prompts]], minlength=len(answers.weights))
    is_kept = counts > 0
    return replace(
        answers,
        prompts=answers.prompts[is_kept],
        labels=answers.labels[is_kept],
        weights=counts[is_kept].astype(float),
        by_rotation=None,
    )
