"""What the cells of a store's study have drawn, and what another sample of each would cost.

A cell is one model, scenario and variant, and a result is its scores by one method. A holding is one
cell's samples, or its "lines" (completions that are scored by their likelihood). A cell that is not
yet swept, or has no tokens stored, is priced from the most similar cell at its own model's price.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import product
from statistics import fmean
from typing import NamedTuple

import polars as pl

from pipeline.analysis.planning.costs import Holding, draws_key, tally_slots
from pipeline.analysis.results import CellResult
from pipeline.analysis.sizes import SAMPLES
from pipeline.analysis.statistics.power import Size
from pipeline.study.reconcile.view import StoreView
from storage.catalog import UNCLAIMED
from storage.layout import CellKey

TOKEN_COLUMNS = ("input_tokens", "output_tokens")  # the view's samples must have these


class StudyHoldings(NamedTuple):
    """The holdings of all the cells of a study that can be priced."""

    holdings: list[Holding]
    unswept: int  # how many of those cells the store does not have yet
    is_whole: bool  # the study has no other cell


class _SimilarCells:
    """Finds the cell that shares most with another: first its scenario, then variant, then model."""

    def __init__(self, cells: Iterable[CellKey]) -> None:
        self._by_pattern: dict[tuple[str | None, ...], CellKey] = {}
        for cell in cells:
            for pattern in self._patterns(cell):
                self._by_pattern.setdefault(pattern, cell)

    def closest_to(self, cell: CellKey) -> CellKey | None:
        return next(filter(None, map(self._by_pattern.get, self._patterns(cell))), None)

    @staticmethod
    def _patterns(cell: CellKey) -> Iterator[tuple[str | None, ...]]:
        return product((cell.scenario, None), (cell.variant, None), (cell.model, None))


class StoredCosts:
    """Makes the holdings of one store. It reads a cell's tokens only once it needs them."""

    def __init__(self, view: StoreView) -> None:
        self._view = view
        self._tokens = cache(partial(_mean_tokens, view))

    def holding(self, result: CellResult) -> Holding | None:
        """Return what a result has drawn, or None if no sweep would draw more of it."""
        record, kind = result.record, draws_key(result.scored_by)
        if kind is None or record.imports:
            return None
        roles = list(filter(record.samples_role, record.roles)) if kind == SAMPLES else ["actor"]
        # A dropped wording leaves a gap in their numbers, which `wordings` does not count.
        numbers = sorted({key.wording for key in result.prompts})
        positions = {number: position for position, number in enumerate(numbers)}
        slots = [
            (positions[key.wording], getattr(prompt.score, f"n_{role}") or 0)
            for key, prompt in result.prompts.items()
            for role in roles
        ]
        return Holding(
            cell=result.key,
            kind=kind,
            keys=(kind,) if record.lines else (kind, SAMPLES),
            planned=Size(len(numbers), planned_draws(result)),
            slots=len(slots) / len(numbers),
            stored=tally_slots(slots),
            usd=self._sample_price(result.key) if kind == SAMPLES else None,
        )

    def of_study(self, results: Sequence[CellResult]) -> StudyHoldings:
        """Return the holdings of these results, and those of the study's cells that are not swept."""
        by_cell = defaultdict(list)
        for holding in filter(None, map(self.holding, results)):
            by_cell[holding.cell].append(holding)
        holdings = [holding for of_cell in by_cell.values() for holding in of_cell]

        study, catalog = self._view.store.study(), self._view.catalog
        if study is None:  # nothing says what else its study has
            return StudyHoldings(holdings, unswept=0, is_whole=False)
        names = (study.entries.get(kind, {}) for kind in CellKey._fields)
        known = {*self._view.prompts, *(cell for cell, _ in catalog.skipped)}
        unswept = [cell for cell in map(CellKey._make, product(*names)) if cell not in known]
        if len(catalog.listings.keys() - {UNCLAIMED}) > 1:
            # The store's study joins several files, and has combinations that none of them lists.
            return StudyHoldings(holdings, unswept=0, is_whole=not unswept)

        similar = _SimilarCells(by_cell)
        skipped = {(cell.scenario, cell.variant) for cell, _ in catalog.skipped}
        backends = {
            name: entry.get("backend") for name, entry in study.entries.get("model", {}).items()
        }
        added = 0
        for cell in unswept:
            twin = similar.closest_to(cell)
            if twin is None or twin.scenario != cell.scenario:  # its prompts are not known
                continue
            if twin.variant != cell.variant and (cell.scenario, cell.variant) in skipped:
                continue  # it may be skipped too
            added += 1
            for holding in by_cell[twin]:
                if holding.kind == SAMPLES:
                    price = self._sample_price(cell)
                    holdings.append(replace(holding, cell=cell, stored=(), usd=price))
                elif backends[cell.model] == backends.get(twin.model):
                    holdings.append(replace(holding, cell=cell, stored=()))
        return StudyHoldings(holdings, added, is_whole=added == len(unswept))

    def _sample_price(self, cell: CellKey) -> float | None:
        """Return the mean price of a cell's samples, over its roles."""
        price = self._view.catalog.prices.get(cell.model)
        if price is None:
            return None
        has_tokens = cell in self._view.prompts and self._tokens(cell)
        source = cell if has_tokens else self._cells_with_tokens.closest_to(cell)
        if source is None:
            return None
        return fmean(
            price.for_prompt(inputs).usd(inputs, outputs)
            for inputs, outputs in self._tokens(source)
        )

    @cached_property
    def _cells_with_tokens(self) -> _SimilarCells:
        return _SimilarCells(filter(self._tokens, self._view.prompts))


def planned_draws(result: CellResult) -> int:
    """Return the draws that the study asks for, for each of a result's prompts."""
    record = result.record
    return record.samples if result.scored_by.from_samples else record.planned_completions


def _mean_tokens(view: StoreView, cell: CellKey) -> list[tuple[float, float]]:
    """Return the mean input and output tokens of the first few samples of each role that has any."""
    by_role = {}
    for part in view.whole_samples.parts(cell):
        if part.role in by_role:
            continue
        for rows in part.read(TOKEN_COLUMNS, head=True):
            inputs, outputs = pl.DataFrame(rows).select(pl.mean(*TOKEN_COLUMNS)).row(0)
            if inputs is not None and outputs is not None:
                by_role[part.role] = (inputs, outputs)
    return list(by_role.values())
