"""The `contrasts` table: each cell less its baseline. `effects` has their means."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from pipeline.analysis.cells import CellResult, marks_of
from pipeline.analysis.effects import comparisons, differences, paired_cells
from pipeline.analysis.pooling import mean_over, scope_of
from pipeline.analysis.statistics.uncertainty import Estimate
from storage.schema import Contrast

_Found = tuple[str, float, float, Estimate]  # a measure, the two values, and their difference


def contrast_rows(
    results: Sequence[CellResult], listed: Sequence[Contrast]
) -> Iterator[dict[str, Any]]:
    wanted = [one for one in comparisons(results, listed) if one.kind != "model" or one in listed]
    for contrast, pairs in paired_cells(results, wanted):
        for cell, baseline in pairs:
            yield from (row | {"kind": contrast.kind} for row in difference_rows(cell, baseline))


def difference_rows(cell: CellResult, baseline: CellResult) -> Iterator[dict[str, Any]]:
    is_one = len(cell.prompts) == len(baseline.prompts) == 1
    place = cell.place | {f"baseline_{k}": name for k, name in baseline.key._asdict().items()}
    for measure, own, other, difference in (_single if is_one else _paired)(cell, baseline):
        yield place | {
            **marks_of([cell, baseline]),
            "measure": measure,
            "value": own,
            "baseline_value": other,
            "difference": difference.value,
            "low": difference.low,
            "high": difference.high,
            "left_out": cell.score.left_out or baseline.score.left_out,
        }


def _single(cell: CellResult, baseline: CellResult) -> Iterator[_Found]:
    if cell.prompts.keys() != baseline.prompts.keys():
        return
    theirs = baseline.score.estimates()
    for (measure, scale), own in cell.score.estimates().items():
        if (other := theirs.get((measure, scale))) is not None:
            yield measure, own.value, other.value, own.minus(other)


def _paired(cell: CellResult, baseline: CellResult) -> Iterator[_Found]:
    for measure, own in cell.measures.items():
        if measure == ("kl" if cell.is_counted else "kl_excess"):
            continue  # over many prompts, a difference in noise would be as sure as a real one
        if paired := differences(cell, baseline, measure):
            difference = mean_over([paired], scope_of([paired])).estimate
            value = fmean(own[question].value for question in paired)
            yield measure, value, value - difference.value, difference
