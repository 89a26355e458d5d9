"""The table of estimates, and the contrasts that are computed from it.

The table has a row for each result (a cell by one method), prompt and measure. It holds the value,
its sampling error, and the reason if it must not be used. Whatever compares cells does so through
this table, so that prompts are paired and excluded by one rule.

A contrast is a weighted sum of cells, taken prompt by prompt. Weights of 1 and -1 give a paired
difference. A stratum holds one value and its error for each of several prompts.

A cell is one model, scenario and variant. A method is a source of data, such as sampled replies or
token probabilities. A "prompt" here is a prompt group: the prompts of one item and wording, which
get one score.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pipeline.analysis.measures import Measure
from pipeline.analysis.results import CellResult
from pipeline.analysis.role_answers import RoleAnswers, estimates_to_compare
from pipeline.analysis.statistics.divergence import Counts
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.stratum import (
    Stratum,
    difference_at_equal_weights,
    estimate_rows,
    number_prompts,
    weighted_sum_of_strata,
)
from storage.prompts import PromptGroupKey

NO_ESTIMATE = "no estimate"  # a reason for exclusion, besides those of the `left_out` column

_KEY_SCHEMA: dict[str, Any] = {
    "result": pl.Int32,  # a number for the cell and method
    "measure": pl.String,
}
_TERM_SCHEMA: dict[str, Any] = {
    "group": pl.Int32,  # a number for the group of cells that are compared
    "terms": pl.Int32,  # how many cells that group has
    "result": pl.Int32,
    "measure": pl.String,
}
# Many contrasts share one query, which is much faster than one each. This bounds its memory.
_ROWS_PER_QUERY = 200_000
_MAX_SAMPLE_SIZE_RATIO = 1.25  # between cells, for a measure whose bias depends on that size
_IS_USABLE = pl.col("excluded").is_null()


class Weights(NamedTuple):
    """Defines one contrast: a measure, the cells, and the weight of each."""

    measure: Measure
    cells: Sequence[CellResult]
    weights: Sequence[float]

    @classmethod
    def difference(cls, measure: Measure, first: CellResult, *others: CellResult) -> "Weights":
        """Return the weights of the first cell less the mean of the others."""
        return cls(measure, (first, *others), [1.0] + [-1 / len(others)] * len(others))


class PromptDifferences(NamedTuple):
    """The value of one contrast on each prompt that is usable in all of its cells."""

    measure: Measure
    cells: Sequence[CellResult]
    differences: Stratum
    shared_prompts: int  # how many prompts all the cells have, usable or not
    first_mean: float | None  # the first cell's own mean over the usable prompts, if there are any
    # For the difference of two ratios: what it would be if each prompt weighed the same in both.
    at_equal_weights: float | None = None


class EstimateTable:
    """Every prompt's estimate of every measure, for all of a store's cells and methods."""

    def __init__(self, results: Sequence[CellResult]) -> None:
        self.results = results
        self._result_numbers = {result: number for number, result in enumerate(results)}
        self._prompts = list(dict.fromkeys(key for result in results for key in result.prompts))
        self._wordings, self._items = number_prompts(self._prompts)
        self._frame = self._make_frame()

    def usable_prompts(self, cell: CellResult, measure: Measure) -> list[PromptGroupKey]:
        """Return the cell's prompts whose estimate of this measure is not excluded."""
        numbers = self._usable_prompt_numbers.get((self._result_numbers[cell], measure.name), [])
        return [self._prompts[number] for number in numbers]

    def has_usable_estimate(self, cell: CellResult) -> bool:
        """Return whether the cell has any estimate, of any measure, that is not excluded."""
        return any(self.usable_prompts(cell, measure) for measure in cell.measures)

    def contrast(self, contrasts: Iterable[Weights]) -> Iterator[PromptDifferences]:
        """Yield each contrast's values by prompt, in the order given. Ask for many in one call.

        The cells are taken to be independent, so their weighted variances add up.
        """
        for batch in _in_batches(contrasts):
            by_cell = self.on_shared_prompts([(measure, cells) for measure, cells, _ in batch])
            for (measure, cells, weights), strata in zip(batch, by_cell, strict=True):
                differences, first_mean, at_equal_weights = Stratum.of({}), None, None
                if all(strata) and _can_compare(measure, cells):
                    differences = weighted_sum_of_strata(strata, weights)
                    first_mean = strata[0].mean
                    if measure.is_ratio and len(strata) == 2:
                        at_equal_weights = difference_at_equal_weights(*strata)
                first, *others = cells
                shared = set(first.prompts).intersection(*(cell.prompts for cell in others))
                yield PromptDifferences(
                    measure, cells, differences, len(shared), first_mean, at_equal_weights
                )

    def on_shared_prompts(
        self, groups: Sequence[tuple[Measure, Sequence[CellResult]]]
    ) -> list[list[Stratum]]:
        """For each measure and group of cells, return each cell's values on their common prompts.

        Those are the prompts that are usable in every cell of the group, and they are in the same
        order in each stratum. If there are none, the strata are empty.
        """
        terms = [
            (number, len(cells), self._result_numbers[cell], measure.name)
            for number, (measure, cells) in enumerate(groups)
            for cell in cells
        ]
        rows = (
            pl.DataFrame(terms, _TERM_SCHEMA, orient="row")
            .with_row_index("term")
            .join(self._usable, ["result", "measure"])
            .filter(pl.len().over("group", "prompt") == pl.col("terms"))
            .sort("term", "prompt")
        )
        prompts, estimates = rows["prompt"].to_numpy(), rows.select(Estimate._fields).to_numpy()
        bounds = rows["term"].to_numpy().searchsorted(range(len(terms) + 1)).tolist()
        slices = (slice(start, stop) for start, stop in pairwise(bounds))
        strata = []
        for measure, cells in groups:
            parts = list(islice(slices, len(cells)))
            shared, by_cell = prompts[parts[0]], [estimates[part] for part in parts]
            # A share's estimate on a prompt depends on nothing else, so the table's own will do.
            if len(shared) and measure.statistic not in (None, "share"):
                sides = [self._side(cell, measure, shared) for cell in cells]
                has_values, by_cell = estimates_to_compare(measure, sides)
                shared = shared[has_values]
            wordings, items = self._wordings[shared], self._items[shared]
            strata.append([Stratum.from_arrays(wordings, items, rows) for rows in by_cell])
        return strata

    def _side(
        self, cell: CellResult, measure: Measure, prompts: Counts
    ) -> tuple[RoleAnswers, Counts]:
        """Return the answers behind a cell's measure, and where it has the prompts of these numbers."""
        answers = cell.answers_behind(measure)
        assert answers is not None
        position_by_key = {key: position for position, key in enumerate(cell.prompts)}
        return answers, np.array([position_by_key[self._prompts[number]] for number in prompts])

    def _make_frame(self) -> pl.DataFrame:
        """Return the table. Each prompt has a row for each measure, even with no value."""
        numbers_by_key = {key: number for number, key in enumerate(self._prompts)}
        keys, lengths = [], []
        prompt_numbers: list[int] = []
        estimates = [estimate_rows([])]
        left_out: list[str | None] = []
        for result_number, result in enumerate(self.results):
            numbers = [numbers_by_key[key] for key in result.prompts]
            for measure in result.measures:
                keys.append((result_number, measure.name))
                lengths.append(len(numbers))
                prompt_numbers += numbers
                estimates.append(result.estimates(measure))
                left_out += result.exclusions(measure)

        key_of_row = np.repeat(np.arange(len(keys)), lengths)
        frame = pl.DataFrame(keys, _KEY_SCHEMA, orient="row")[key_of_row]
        frame = frame.with_columns(
            prompt=pl.Series(prompt_numbers, dtype=pl.Int32),
            **dict(zip(Estimate._fields, np.concatenate(estimates).T, strict=True)),
            excluded=pl.Series(left_out, dtype=pl.String),
        )
        if_missing = pl.when(pl.col("value").is_nan()).then(pl.lit(NO_ESTIMATE))
        return frame.with_columns(pl.col("excluded").fill_null(if_missing))

    @cached_property
    def _usable(self) -> pl.DataFrame:
        return self._frame.filter(_IS_USABLE).drop("excluded")

    @cached_property
    def _usable_prompt_numbers(self) -> dict[tuple[int, str], list[int]]:
        """The numbers of the usable prompts, by the result's number and the measure's name."""
        usable = self._usable.group_by("result", "measure").agg("prompt")
        return {(result, measure): prompts for result, measure, prompts in usable.iter_rows()}


def _can_compare(measure: Measure, cells: Sequence[CellResult]) -> bool:
    """Return False if the measure's bias depends on the number of samples, and the cells' differ.

    A rare answer inflates kl_excess, and the more so the fewer the samples. Between such cells, its
    difference would show which has more of them.
    """
    if not (measure.needs_equal_samples and all(cell.scored_by.has_counts for cell in cells)):
        return True
    for role in cells[0].record.roles:
        sizes = [getattr(cell.score, f"valid_{role}") / len(cell.prompts) for cell in cells]
        if max(sizes) > _MAX_SAMPLE_SIZE_RATIO * min(sizes):
            return False
    return True


def _in_batches(contrasts: Iterable[Weights]) -> Iterator[list[Weights]]:
    """Group contrasts so that each group's query has about _ROWS_PER_QUERY rows."""
    batch: list[Weights] = []
    rows = 0
    for weights in contrasts:
        batch.append(weights)
        rows += sum(len(cell.prompts) for cell in weights.cells)
        if rows >= _ROWS_PER_QUERY:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch
