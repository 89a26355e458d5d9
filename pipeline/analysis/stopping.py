"""When a cell has been sampled to the precision asked for."""

from collections.abc import Collection, Iterator

from pipeline.analysis.cells import CellResult, sampled_result
from pipeline.analysis.comparison import Comparison
from pipeline.analysis.counts import COLUMNS, count_cell
from pipeline.analysis.divergence import DEFAULT_SMOOTHING
from pipeline.analysis.permutation import FIRST_PERMUTATIONS
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Catalog

FIRST_LOOK = 100
_CLOSE_ENOUGH = 0.1  # of kl
_NOTHING_VALID = "a role has no valid answer"


def is_precise(row: Comparison, precision: float) -> bool:
    kl = row.estimate("kl")
    return kl is not None and (kl.high - kl.low) / 2 <= max(precision, _CLOSE_ENOUGH * kl.value)


def reason_to_stop(
    store: Store, catalog: Catalog, cells: Collection[CellKey], precision: float
) -> Iterator[tuple[CellKey, str | None]]:
    samples = store.samples(COLUMNS)
    for record in catalog.cells:
        if record.key in cells:
            scenario = catalog.scenarios[record.key.scenario]
            counts = count_cell(samples, record, scenario)
            result = sampled_result(record, scenario, counts, DEFAULT_SMOOTHING, FIRST_PERMUTATIONS)
            yield record.key, _reason(result, precision)


def _reason(result: CellResult, precision: float) -> str | None:
    if result.game is not None:  # it has no kl, so its shares are held to the precision
        if not result.game.shares:
            return _NOTHING_VALID
        precise = all((s.high - s.low) / 2 <= precision for s in result.game.shares.values())
    else:
        assert result.comparison is not None
        if result.comparison.kl is None:
            return _NOTHING_VALID
        precise = is_precise(result.comparison, precision)
    return f"reached the precision of {precision:g}" if precise else None
