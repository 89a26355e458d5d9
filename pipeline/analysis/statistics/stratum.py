"""A stratum: one measure's estimates on the prompts of one cell, ready to be averaged.

A cell is one model, scenario and variant. A prompt is one wording of the scenario, with one item
if the scenario has a table of them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from pipeline.analysis.statistics.divergence import Counts, Floats
from pipeline.analysis.statistics.intervals import FEWEST_REPEATS, Estimate


@dataclass(frozen=True)
class Stratum:
    """Each array has an entry for each prompt. `Estimate` explains the three parts of the error."""

    wordings: Counts
    items: Counts  # A number for the item. Strata that are averaged must number items alike.
    values: Floats
    first_order: Floats
    second_order: Floats
    steps: Floats
    weights: Floats  # How much each prompt counts in a ratio of sums. Their mean is 1.
    bias: float = 0.0  # About how much too high the mean of the values is, on average.

    @classmethod
    def of(cls, by_prompt: Mapping[Any, Estimate]) -> "Stratum":
        """Make a stratum from a mapping whose keys are (item, wording) tuples."""
        wordings, items = number_prompts(list(by_prompt))
        return cls.from_arrays(wordings, items, estimate_rows(by_prompt.values()))

    @classmethod
    def from_arrays(cls, wordings: Counts, items: Counts, estimates: Floats) -> "Stratum":
        """Make a stratum from a row for each prompt, which has the fields of an `Estimate`.

        A ratio of sums is linearised: with r the ratio, and N and D a prompt's two terms, the prompt
        gets the value r + (N - r D) / mean(D). Those values have the ratio's mean and variance. If
        the ratio rests on too few repeated answers, the stratum is empty.
        """
        values, first_order, second_order, steps, denominators, repeats = estimates.T
        if len(values) and (repeats.sum() < FEWEST_REPEATS or not denominators.any()):
            return cls.from_arrays(wordings[:0], items[:0], estimates[:0])
        if (denominators == 1).all():
            return cls(wordings, items, values, first_order, second_order, steps, denominators)
        scale = float(denominators.mean())
        ratio = float(values.mean()) / scale
        return cls(
            wordings=wordings,
            items=items,
            values=ratio + (values - ratio * denominators) / scale,
            first_order=first_order / scale**2,
            second_order=second_order / scale**2,
            steps=steps / scale,
            weights=denominators / scale,
            # A noisy denominator raises a ratio. Where answers are many, that noise is half of the
            # second-order variance; where they are few, the bias is slight.
            bias=float(second_order.sum() / denominators.sum() ** 2) / 2,
        )

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def mean(self) -> float:
        with np.errstate(invalid="ignore"):  # Infinite scores of both signs have no mean.
            return float(self.values.sum()) / len(self)

    @cached_property
    def effective_prompts(self) -> float:
        """How many prompts of equal weight would be as informative (Kish's effective size)."""
        return len(self) ** 2 / float(self.weights @ self.weights)

    def rescaled(self, offset: float, factor: float) -> "Stratum":
        """Return the stratum of `offset` plus `factor` times each value."""
        return replace(
            self,
            values=offset + factor * self.values,
            first_order=factor**2 * self.first_order,
            second_order=factor**2 * self.second_order,
            steps=abs(factor) * self.steps,
            bias=factor * self.bias,
        )


def weighted_sum_of_strata(strata: Sequence[Stratum], weights: Sequence[float]) -> Stratum:
    """Add up independent strata prompt by prompt. They must have the same prompts, in one order.

    The sum is no more evenly weighted than the least even of them, and takes that one's weights.
    """
    terms = [stratum.rescaled(0, weight) for stratum, weight in zip(strata, weights, strict=True)]
    with np.errstate(invalid="ignore"):  # The difference of two infinite scores is NaN.
        values = np.sum([term.values for term in terms], axis=0)
    return replace(
        min(strata, key=lambda stratum: stratum.effective_prompts),
        values=values,
        first_order=np.sum([term.first_order for term in terms], axis=0),
        second_order=np.sum([term.second_order for term in terms], axis=0),
        steps=np.max([term.steps for term in terms], axis=0),
        bias=sum(term.bias for term in terms),
    )


def difference_at_equal_weights(first: Stratum, second: Stratum) -> float:
    """Return the difference of two ratios, with each prompt weighing the same in both.

    A ratio of sums also moves if its prompts' weights do, though no prompt's own ratio has changed.
    Here a prompt has Mantel and Haenszel's weight, the harmonic mean of its two. The strata must
    have the same prompts, in one order.
    """
    # Each is the prompts' own ratios times their weights, which undoes the linearisation.
    first_terms, second_terms = (
        stratum.values + stratum.mean * (stratum.weights - 1) for stratum in (first, second)
    )
    summed_weights = np.maximum(first.weights + second.weights, 1e-300)
    total_weight = float(np.sum(first.weights * second.weights / summed_weights))
    if total_weight == 0:  # No prompt has a repeated answer on both sides.
        return 0.0
    gaps = (first_terms * second.weights - second_terms * first.weights) / summed_weights
    return float(gaps.sum()) / total_weight


def estimate_rows(estimates: Iterable[Estimate]) -> Floats:
    """Return an array with a row for each estimate, and a column for each of its fields."""
    return np.fromiter(chain.from_iterable(estimates), float).reshape(-1, len(Estimate._fields))


def number_prompts(prompts: Sequence[tuple[str | None, int]]) -> tuple[Counts, Counts]:
    """Return the wording and a number for the item of each (item, wording) tuple."""
    numbers: dict[str | None, int] = {}
    items = [numbers.setdefault(item, len(numbers)) for item, _ in prompts]
    return np.array([wording for _, wording in prompts], np.int64), np.array(items, np.int64)
