"""The table of estimates, and the contrasts that are computed from it.

The table has a row for each result (a cell by one method), prompt and measure. It holds the value,
its standard error, and the reason if it must not be used. Whatever compares cells does so through
this table, so that prompts are paired and excluded by one rule.

A contrast is a weighted sum of cells, taken prompt by prompt. Weights of 1 and -1 give a paired
difference. A stratum holds one value and standard error for each of several prompts.

A cell is one model, scenario and variant. A method is a source of data, such as sampled replies or
token probabilities. A "prompt" here is a prompt group: the prompts of one item and wording, which
get one score. `kl_excess` is the KL divergence less the part that sampling noise alone would give.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.measures import Measure
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.statistics.clustered_mean import Stratum
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.intervals import ValueWithError
from pipeline.analysis.statistics.sensitivity import needs_thinning, thinned_kl_excess
from storage.prompts import PromptGroupKey

NO_ESTIMATE = "no estimate"  # a reason for exclusion, besides those of the `left_out` column

_SCHEMA: dict[str, Any] = {
    "result": pl.Int32,  # a number for the cell and method
    "prompt": pl.Int32,  # a number for the item and wording
    "measure": pl.String,
    "role": pl.String,  # null for a measure that compares the two roles
    "value": pl.Float64,
    "standard_error": pl.Float64,
    "excluded": pl.String,  # null if the value may be used
}
_TERM_SCHEMA: dict[str, Any] = {
    "sum": pl.Int32,  # a number for the weighted sum that this term is in
    "terms": pl.Int32,  # how many terms that sum has
    "result": pl.Int32,
    "measure": pl.String,
    "weight": pl.Float64,
}
# Many contrasts share one query, which is much faster than one each. This bounds its memory.
_ROWS_PER_QUERY = 200_000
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


class EstimateTable:
    """Every prompt's estimate of every measure, for all of a store's cells and methods."""

    def __init__(self, results: Sequence[CellResult]) -> None:
        self.results = results
        self._result_numbers = {result: number for number, result in enumerate(results)}
        self._prompts = list(dict.fromkeys(key for result in results for key in result.prompts))
        self._frame = pl.DataFrame(list(self._rows()), _SCHEMA, orient="row")

    def to_frame(self) -> pl.DataFrame:
        """Return the table, with each cell, method and prompt named and not numbered."""
        cells = pl.DataFrame(
            [(*result.key, result.method) for result in self.results],
            dict.fromkeys(("model", "scenario", "variant", "method"), pl.String),
            orient="row",
        )
        prompts = pl.DataFrame(self._prompts, {"item": str, "wording": int}, orient="row")
        named = cells[self._frame["result"]].hstack(prompts[self._frame["prompt"]])
        return named.hstack(self._frame.drop("result", "prompt"))

    def usable_prompts(self, cell: CellResult, measure: Measure) -> list[PromptGroupKey]:
        """Return the cell's prompts whose estimate of this measure is not excluded."""
        numbers = self._usable_prompt_numbers.get((self._result_numbers[cell], measure.name), [])
        return [self._prompts[number] for number in numbers]

    def has_usable_estimate(self, cell: CellResult) -> bool:
        """Return whether the cell has any estimate, of any measure, that is not excluded."""
        return any(self.usable_prompts(cell, measure) for measure in cell.measures)

    def contrast(self, contrasts: Iterable[Weights]) -> Iterator[PromptDifferences]:
        """Yield each contrast's values by prompt, in the order given. Ask for many in one call.

        The cells are taken to be independent, so their weighted variances add up. In a difference
        of kl_excess, the cell with more replies is first subsampled: see `_equalise_samples`.
        """
        for batch in _in_batches(contrasts):
            for weights, differences in zip(batch, self._contrast_batch(batch), strict=True):
                if _must_equalise_samples(weights):
                    _equalise_samples(differences)
                yield differences

    def on_shared_prompts(
        self, groups: Sequence[tuple[Measure, Sequence[CellResult]]]
    ) -> list[list[Stratum]]:
        """For each measure and group of cells, return each cell's values on their common prompts.

        Those are the prompts that are usable in every cell of the group. If there are none, the
        strata are empty.
        """
        if not groups:
            return []
        # Only the join is needed here, so the weights do not matter.
        sums = [Weights(measure, cells, [1.0] * len(cells)) for measure, cells in groups]
        is_usable_in_all = _IS_USABLE.sum().over("sum", "prompt") == pl.col("terms")
        rows = self._join_terms(sums).filter(is_usable_in_all)
        strata = iter(self._split_strata(rows, "term", sum(len(cells) for _, cells in groups)))
        return [[next(strata) for _ in cells] for _, cells in groups]

    def _rows(self) -> Iterator[tuple[object, ...]]:
        """Yield the table's rows. Each prompt has one for each measure, even with no value."""
        prompt_numbers = {key: number for number, key in enumerate(self._prompts)}
        for result_number, result in enumerate(self.results):
            for key, prompt in result.prompts.items():
                numbers = (result_number, prompt_numbers[key])
                left_out = result.score.left_out or prompt.score.left_out
                for measure in result.measures:
                    estimate = measure.of_prompt(prompt)
                    if estimate is None:
                        values: tuple[object, ...] = (None, None, left_out or NO_ESTIMATE)
                    else:
                        values = (float(estimate.value), float(estimate.error), left_out)
                    yield *numbers, measure.name, measure.role, *values

    @cached_property
    def _usable_prompt_numbers(self) -> dict[tuple[int, str], list[int]]:
        """The numbers of the usable prompts, by the result's number and the measure's name."""
        usable = self._frame.filter(_IS_USABLE).group_by("result", "measure").agg("prompt")
        return {(result, measure): prompts for result, measure, prompts in usable.iter_rows()}

    def _join_terms(self, sums: Sequence[Weights]) -> pl.DataFrame:
        """Return the estimates of each term (one cell of one sum), in order of term and prompt.

        Column `sum` numbers the sums, `term` numbers all their terms, and `terms` says how many
        terms the row's sum has.
        """
        terms = []
        for number, (measure, cells, weights) in enumerate(sums):
            for cell, weight in zip(cells, weights, strict=True):
                terms.append((number, len(cells), self._result_numbers[cell], measure.name, weight))
        numbered_terms = pl.DataFrame(terms, _TERM_SCHEMA, orient="row").with_row_index("term")
        return numbered_terms.join(self._frame, ["result", "measure"], maintain_order="left_right")

    def _contrast_batch(self, contrasts: Sequence[Weights]) -> Iterator[PromptDifferences]:
        """Compute several contrasts together. Each keeps the order of its first cell's prompts."""
        weight = pl.col("weight")
        shared = (
            self._join_terms(contrasts)
            .with_columns(
                weighted=weight * pl.col("value"),
                variance=(weight * pl.col("standard_error")) ** 2,
                is_usable=_IS_USABLE,
            )
            .group_by("sum", "prompt", maintain_order=True)
            .agg(
                pl.first("terms"),
                pl.all("is_usable"),
                cells_with_prompt=pl.len(),
                first_value=pl.first("value"),
                value=pl.sum("weighted"),
                variance=pl.sum("variance"),
            )
            .filter(pl.col("cells_with_prompt") == pl.col("terms"))
        )
        usable = shared.filter("is_usable").with_columns(standard_error=pl.col("variance").sqrt())
        shared_counts = dict(shared.group_by("sum").len().iter_rows())
        first_means = dict(usable.group_by("sum").agg(pl.mean("first_value")).iter_rows())
        for number, stratum in enumerate(self._split_strata(usable, "sum", len(contrasts))):
            yield PromptDifferences(
                measure=contrasts[number].measure,
                cells=contrasts[number].cells,
                differences=stratum,
                shared_prompts=shared_counts.get(number, 0),
                first_mean=first_means.get(number),
            )

    def _split_strata(self, rows: pl.DataFrame, column: str, count: int) -> list[Stratum]:
        """Split rows that are sorted by a column into one stratum for each number below `count`."""
        prompts = [self._prompts[number] for number in rows["prompt"].to_list()]
        values = rows["value"].to_numpy(writable=True)
        errors = rows["standard_error"].to_numpy(writable=True)
        bounds = rows[column].to_numpy().searchsorted(range(count + 1)).tolist()
        return [
            Stratum(prompts[start:stop], values[start:stop], errors[start:stop])
            for start, stop in pairwise(bounds)
        ]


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


def _must_equalise_samples(weights: Weights) -> bool:
    """Return whether a contrast's bias depends on sample sizes that subsampling can make equal.

    Subsampling is done only for a plain difference of two cells of counted, independent replies. In
    a paired cell they are not independent, since each guess was shown one of the Actor's replies.
    """
    if not weights.measure.needs_equal_samples or tuple(weights.weights) != (1, -1):
        return False
    return all(cell.scored_by.has_counts and not cell.is_paired for cell in weights.cells)


def _equalise_samples(contrast: PromptDifferences) -> None:
    """Recompute, in place, the differences in kl_excess on prompts where one side has more replies.

    A rare answer inflates that measure, and the more so the fewer the samples. The larger side is
    therefore thinned: it is scored on random subsets of its replies, as large as the other side.
    """
    first_cell, second_cell = contrast.cells
    stratum = contrast.differences
    for index, (item, wording) in enumerate(stratum.prompts):
        key = PromptGroupKey(item, wording)
        first, second = first_cell.prompts[key], second_cell.prompts[key]
        if first.role_totals == second.role_totals:
            continue
        first_estimate = _thinned_to_match(first, second, contrast.measure, seed=index)
        second_estimate = _thinned_to_match(second, first, contrast.measure, seed=index)
        stratum.values[index] = first_estimate.value - second_estimate.value
        stratum.errors[index] = math.hypot(first_estimate.error, second_estimate.error)


def _thinned_to_match(
    prompt: PromptResult, other: PromptResult, measure: Measure, seed: int
) -> ValueWithError:
    """Return a prompt's kl_excess as it would be with no more replies than `other` has."""
    estimate = prompt.evidence.measures[measure.name]
    if not needs_thinning(prompt.weights, other.weights):
        return estimate
    assert isinstance(prompt.score, Comparison) and prompt.score.smoothing is not None
    value = thinned_kl_excess(prompt.weights, other.weights, prompt.score.smoothing, seed)
    if value is None:  # no order of the options has answers from both roles in both prompts
        return estimate
    return ValueWithError(value, max(estimate.error, other.evidence.measures[measure.name].error))
