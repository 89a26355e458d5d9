"""One role's answers to a cell's prompts, and what every statistic that describes them has to do.

A cell is one model, scenario and variant. A prompt is one wording of the scenario, with one item
if the scenario has a table of them. A label is the answer that was read from a reply.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.analysis.statistics.clustered_mean import cell_mean
from pipeline.analysis.statistics.divergence import Booleans, Counts, Floats
from pipeline.analysis.statistics.intervals import (
    Bounds,
    ConfidenceInterval,
    estimate_columns,
    share_errors,
)
from pipeline.analysis.statistics.segments import Segments
from pipeline.analysis.statistics.stratum import Stratum

_MAX_SAMPLE_SIZE_RATIO = 1.25  # between cells whose numbers of replies count as equal


@dataclass(frozen=True)
class Answers:
    """One role's answers to some prompts, as a sparse table.

    It has an entry for each prompt and label that was seen, and is sorted by prompt.
    """

    prompts: Counts  # Each entry's prompt, as an index of `wordings`. A prompt may have no entry.
    labels: Counts  # Each entry's label, as an id that is the same in every prompt.
    weights: Floats  # Each entry's count, or its probability if `is_exact`. It is above 0.
    wordings: Counts  # For each prompt, as in `Stratum`.
    items: Counts
    is_exact: bool = False
    numbers: Floats | None = None  # Each label id's value, if the answers are numbers.
    bounds: Bounds | None = None  # The scenario's `range`.
    possible_labels: int | None = None  # How many labels there can be, if that is limited.
    # The counts by rotation (order of the options) and entry, if there are several rotations.
    by_rotation: Floats | None = None
    # The least and greatest of these and any related answers, such as the other role's.
    furthest: Bounds | None = None

    def select(self, prompts: Counts) -> "Answers":
        """Return the answers to these prompts only. They are renumbered in the order given."""
        new_numbers = np.full(len(self.wordings), -1)
        new_numbers[prompts] = np.arange(len(prompts))
        renumbered = new_numbers[self.prompts]
        kept = np.flatnonzero(renumbered >= 0)
        kept = kept[np.argsort(renumbered[kept], kind="stable")]
        return replace(
            self,
            prompts=renumbered[kept],
            labels=self.labels[kept],
            weights=self.weights[kept],
            wordings=self.wordings[prompts],
            items=self.items[prompts],
            by_rotation=None if self.by_rotation is None else self.by_rotation[:, kept],
        )

    @cached_property
    def answered(self) -> Counts:
        """The prompts that have an entry."""
        return np.flatnonzero(np.bincount(self.prompts))

    @cached_property
    def segments(self) -> Segments:
        """Which entries belong to each answered prompt."""
        return Segments(np.bincount(self.prompts)[self.answered])

    @cached_property
    def sizes(self) -> Floats:
        """Each answered prompt's number of replies, or 1 if the weights are exact."""
        return self.segments.sum(self.weights)

    @cached_property
    def shares(self) -> Floats:
        """Each entry's share of its prompt's answers."""
        shares: Floats = self.weights / self.segments.repeat(self.sizes)
        return shares

    @cached_property
    def values(self) -> Floats:
        """Each entry's number."""
        if self.numbers is None:
            raise ValueError("These answers are not numbers.")
        return self.numbers[self.labels]

    @cached_property
    def extremes(self) -> Bounds:
        """How far an unseen answer is taken to lie: the range, or else the furthest answers."""
        return self.bounds or self.furthest or (float(self.values.min()), float(self.values.max()))

    def for_all_prompts(self, estimates: Floats) -> Floats:
        """Add rows with no value to the estimates of the answered prompts, so that each has one."""
        rows = estimate_columns(np.full(len(self.wordings), math.nan))
        rows[self.answered] = estimates
        return rows

    def share_estimates(self, is_counted: Booleans) -> Floats:
        """Return the estimate of each answered prompt's share of the entries that are marked."""
        shares = self.segments.sum(self.weights * is_counted) / self.sizes
        if self.is_exact:
            return estimate_columns(shares)
        variances, steps = share_errors(shares, self.sizes)
        return estimate_columns(shares, first_order=variances, step=steps)

    def stratum(self, estimates: Floats) -> Stratum:
        """Return the stratum of those estimates that have a value, given one for each answered prompt."""
        has_value = ~np.isnan(estimates[:, 0])
        prompts = self.answered[has_value]
        return Stratum.from_arrays(
            self.wordings[prompts], self.items[prompts], estimates[has_value]
        )


class Statistic(ABC):
    """A number that describes a role's answers. Each prompt that has answers weighs the same in it."""

    def estimates(self, answers: Answers) -> Floats:
        """Return a row for each prompt with the fields of an `Estimate`.

        The value is NaN if the prompt has none, or none whose error is known.
        """
        if len(answers.answered) == 0:
            return answers.for_all_prompts(estimate_columns(np.zeros(0)))
        return answers.for_all_prompts(self._estimates(answers))

    def estimates_to_compare(self, cells: Sequence[Answers]) -> list[Floats]:
        """Return the estimates of cells that are compared. They have the same prompts, in one order."""
        return [self.estimates(cell) for cell in cells]

    def interval(self, answers: Answers) -> ConfidenceInterval | None:
        """Return the cell's value and its 95% interval, or None if no prompt has a value.

        With several prompts the interval allows for other wordings and items. A bound that is not
        known is NaN.
        """
        return self._interval(answers) if len(answers.answered) else None

    @abstractmethod
    def _estimates(self, answers: Answers) -> Floats:
        """Return the estimate of each answered prompt. There is at least one."""

    @abstractmethod
    def _interval(self, answers: Answers) -> ConfidenceInterval | None:
        """Return the cell's value and interval. At least one prompt has answers."""


class NumberStatistic(Statistic):
    """A statistic of answers that are numbers, whose error depends on how far an answer may lie."""

    def estimates_to_compare(self, cells: Sequence[Answers]) -> list[Floats]:
        """Return each cell's estimates, given that any cell's answers may be unseen in the others.

        A small sample often lacks the rare far answers that a large one has.
        """
        ends = [end for cell in cells if len(cell.answered) for end in cell.extremes]
        furthest = (min(ends), max(ends)) if ends else None
        return [self.estimates(replace(cell, furthest=furthest)) for cell in cells]


def have_unequal_samples(cells: Sequence[Answers]) -> bool:
    """Return whether all the cells were sampled, and some have many more replies to a prompt."""
    if any(cell.is_exact or len(cell.answered) == 0 for cell in cells):
        return False
    mean_sizes = [float(cell.sizes.mean()) for cell in cells]
    return max(mean_sizes) > _MAX_SAMPLE_SIZE_RATIO * min(mean_sizes)


def mean_between(stratum: Stratum, ends: Bounds) -> ConfidenceInterval:
    """Return a cell's mean of values between two ends. Their long tail is away from the nearer end."""
    lowest, highest = ends
    end, sign = (lowest, 1) if stratum.mean <= (lowest + highest) / 2 else (highest, -1)
    distance, *bounds = cell_mean(stratum.rescaled(-sign * end, sign)).estimate
    low, high = sorted(stratum.mean + sign * (bound - distance) for bound in bounds)
    return ConfidenceInterval(stratum.mean, low, high)


def stretch_near_evenness(evenness: float, most: float) -> float:
    """Return the factor, from 1 to `most`, for a diversity's margin on the side of less even answers.

    `evenness` is the effective number of labels over the possible number. Near 1, a prompt's distance
    from even answers is a sum of squares, so a few rare prompts hold much of the mean, and a cell that
    lacks those also understates its spread. The constants are calibrated by benchmarks/measures.py.
    """
    return 1 + (most - 1) * min(1.0, evenness) ** 3
