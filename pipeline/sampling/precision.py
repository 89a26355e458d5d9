"""Sampling to a precision: draw to 100, analyse, and double for the cells that need it."""

from collections.abc import Callable, Mapping

from pipeline.analysis.stopping import FIRST_LOOK, reason_to_stop
from pipeline.study.plan import Plan
from pipeline.terminal import say
from storage.layout import CellKey
from storage.reader import Samples
from storage.schema import Catalog
from storage.writer import Writer

Draw = Callable[[Mapping[CellKey, int]], set[CellKey]]


def draw_to_precision(plan: Plan, writer: Writer, catalog: Catalog, draw: Draw) -> bool:
    """`draw` fills cells to their targets, and gives those it could not. True if all stopped."""
    precision, most = plan.study.precision, plan.study.samples
    assert precision is not None
    records = {record.key: record for record in catalog.cells}
    stored = writer.store.samples([])
    targets = {cell.key: _look_reached(stored, cell.key, most) for cell in plan.cells}
    complete = True
    while targets:
        for key, target in targets.items():
            records[key].samples = target
        say(f"Drawing to at most {max(targets.values()):,} samples a role in {len(targets)} cells")
        short = draw(targets)
        complete = complete and not short
        for key, reason in reason_to_stop(writer.store, catalog, targets.keys() - short, precision):
            at_most = (
                f"reached the most samples allowed ({most:,})" if targets[key] >= most else None
            )
            records[key].stopped = reason or at_most
        targets = {
            key: min(2 * target, most)
            for key, target in targets.items()
            if key not in short and records[key].stopped is None
        }
        writer.save_catalog(catalog)
    return complete


def _look_reached(stored: Samples, cell: CellKey, most: int) -> int:
    """A resumed cell finishes the round that it was in, so it stops where it would have."""
    runs = [*stored.stored(cell, "actor"), *stored.stored(cell, "mentalizer")]
    highest, look = max((run.stop for run in runs), default=0), FIRST_LOOK
    while look < highest:
        look *= 2
    return min(look, most)
