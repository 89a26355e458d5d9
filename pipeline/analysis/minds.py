"""The `minds` table: a model's score on another, beside its own and the other's on themselves."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.analysis.cells import CellResult
from pipeline.analysis.contrasts import difference_rows
from storage.layout import CellKey

OWN_CLONE, THE_TARGET = "its own clone", "the target itself"


def mind_rows(results: Sequence[CellResult]) -> Iterator[dict[str, Any]]:
    by_place = {(cell.key, cell.method): cell for cell in results if not cell.record.experiment}
    # A model that is its own target is asked in the same words, so that is the fairest baseline.
    by_own_name = {
        (cell.record.actor_from, cell.method, _words(cell)): cell
        for cell in results
        if cell.record.actor_from and cell.record.actor_from.model == cell.key.model
    }
    for cell in results:
        if (actor := cell.record.actor_from) is None or not cell.predicts_another_model:
            continue
        for against, model in ((OWN_CLONE, cell.key.model), (THE_TARGET, actor.model)):
            plain = CellKey(model, *actor[1:])
            baseline = by_own_name.get((plain, cell.method, _words(cell))) or by_place.get(
                (plain, cell.method)
            )
            for row in difference_rows(cell, baseline) if baseline else ():
                yield row | {"target": actor.model, "against": against}


def _words(cell: CellResult) -> str | None:
    template: str | None = cell.record.experiment.get("mentalizer")
    return template
