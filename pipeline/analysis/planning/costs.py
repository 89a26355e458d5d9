"""What it would cost to bring a study to other numbers of wordings and draws, given what it has.

`wordings`, `samples` and `lines` are keys of the whole study, so changing one adds to every cell (a
model, scenario and variant), and not only to those that a question is about. A draw is a sample, or
a "line": one completion that is scored by its likelihood. A slot is one role of one prompt, and is
to get the same number of draws as every other.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from pipeline.analysis.results import MethodProperties
from pipeline.analysis.sizes import LINES, ROUND_WORDINGS, SAMPLES, round_draws
from pipeline.analysis.statistics.divergence import Counts, Floats
from pipeline.analysis.statistics.power import Size
from pipeline.text import counted, usd
from storage.catalog import StudyRecord, templates_in
from storage.layout import CellKey
from storage.prompts import Prompts

_MOST_DRAWS_OFFERED = 10_000  # or, if that is more, the present number times the following
_MOST_GROWTH_OFFERED = 30


class Cost(NamedTuple):
    """What is still to be drawn."""

    usd: float = 0.0  # for the models that have a price
    samples: float = 0.0  # of all models
    unpriced_samples: float = 0.0  # those of them that `usd` does not cover
    lines: float = 0.0

    def __str__(self) -> str:
        """Return the price, and the count of what has none, as in "$3.20 and 800 completions"."""
        parts = [dollars(self.usd)] if self.usd else []
        unpriced = self.unpriced_samples if self.usd else self.samples
        if unpriced:
            parts.append(counted(round(unpriced), "unpriced sample" if self.usd else "sample"))
        if self.lines:
            parts.append(counted(round(self.lines), "completion"))
        return " and ".join(parts) or "no samples"


@dataclass(frozen=True)
class Holding:
    """One cell's samples, or its lines: how many it has, and what another would cost."""

    cell: CellKey
    kind: str  # SAMPLES or LINES
    keys: tuple[str, ...]  # the study keys that set its draws; `lines` is by default `samples`
    planned: Size  # as the study now stands
    slots: float  # in each wording
    stored: tuple[tuple[int, int, int], ...]  # each is a wording, some draws, and how many slots
    usd: float | None = None  # for one more draw

    def missing(self, wordings: Counts, draws: Counts) -> Floats:
        """Return the draws that it lacks, for each of these wordings (rows) and draws (columns)."""
        wording, stored_draws, slots = np.array(self.stored).reshape(-1, 3).T
        slots_in_use = (wording < wordings[:, None]) * slots
        kept = slots_in_use @ np.minimum(stored_draws[:, None], draws)
        missing: Floats = np.maximum(self.slots * np.outer(wordings, draws) - kept, 0)
        return missing

    def cost_at(self, size: Size) -> Cost:
        """Return the cost of bringing it to one size."""
        missing = self.missing(np.array([size.wordings]), np.array([size.draws]))
        return Cost(*self.cost_of(missing.item()).tolist())

    def cost_of(self, missing: Any) -> Floats:
        """Return the fields of a `Cost` along the first axis, for so many more draws."""
        is_samples = self.kind == SAMPLES
        per_draw = [self.usd or 0.0, is_samples, is_samples and self.usd is None, not is_samples]
        costs: Floats = np.multiply.outer(np.array(per_draw, float), missing)
        return costs


def tally_slots(slots: Iterable[tuple[int, int]]) -> tuple[tuple[int, int, int], ...]:
    """Return a holding's `stored`, given the wording and the stored draws of each slot."""
    return tuple((*slot, number) for slot, number in sorted(Counter(slots).items()))


def draws_key(method: MethodProperties) -> str | None:
    """Return the study key that sets how much a method draws, or None if it draws nothing."""
    if not method.has_sampling_error:
        return None
    return SAMPLES if method.from_samples else LINES


def written_wordings(study: StudyRecord | None, prompts: Prompts) -> dict[str, int]:
    """Return how many wordings each scenario has, including bundled ones that were not asked for.

    A scenario that was imported is not in the store's `study`, and has those of its `prompts`.
    """
    scenarios = study.entries.get("scenario", {}) if study else {}
    written = {name: len(templates_in(entry)) for name, entry in scenarios.items()}
    for cell, cell_prompts in prompts.items():
        used = len({prompt.wording for prompt in cell_prompts})
        written[cell.scenario] = max(written.get(cell.scenario, 1), used)
    return written


def dollars(amount: float) -> str:
    """Return an estimated price, with no more digits than it deserves."""
    if amount >= 100:
        return f"${amount:,.0f}"
    return f"${amount:.2f}" if amount >= 0.01 else usd(amount)


class CostGrid:
    """The sizes that a study could be given, and what each would cost.

    Attributes:
        wordings: The values of `wordings` to consider. They are the rows of every grid.
        draws: The values of `samples` or `lines` to consider. They are the columns.
        written: How many wordings each scenario has.
    """

    def __init__(self, holdings: Sequence[Holding], written: Mapping[str, int]) -> None:
        self.written = written
        self._holdings: dict[CellKey, list[Holding]] = defaultdict(list)
        for holding in holdings:
            self._holdings[holding.cell].append(holding)
        self._missing: dict[tuple[object, ...], Floats] = {}
        self._by_scenario: dict[str | None, dict[str, Floats]] = {}

        present_wordings = {holding.planned.wordings for holding in holdings}
        self.wordings = np.array(sorted({*ROUND_WORDINGS, *written.values(), *present_wordings}))
        present_draws = {holding.planned.draws for holding in holdings} - {0}
        most = max(_MOST_DRAWS_OFFERED, _MOST_GROWTH_OFFERED * max(present_draws, default=0))
        offered = takewhile(lambda draws: draws <= most, round_draws())
        self.draws = np.array(sorted({*offered, *present_draws}))

    def rows_used(self, scenario: str, is_extended: Any) -> Counts:
        """Return, for each row, the row of the wordings that a scenario would then have.

        That is no more than are written, except in the rows for which `is_extended` is true.
        """
        rows = np.arange(len(self.wordings))
        last_written = self.wordings.searchsorted(self.written[scenario])
        return np.where(is_extended, rows, np.minimum(rows, last_written))

    def of_study(self, key: str | None, scenarios: Collection[str], needs_writing: Any) -> Floats:
        """Return the whole study's cost by field, row and column, where `key` takes the draws.

        In the rows that `needs_writing` marks, these scenarios are given all the wordings.
        """
        if key not in self._by_scenario:
            self._by_scenario[key] = self._sum_by_scenario(key)
        total = np.zeros((len(Cost._fields), len(self.wordings), len(self.draws)))
        for scenario, costs in self._by_scenario[key].items():
            total += costs[:, self.rows_used(scenario, needs_writing & (scenario in scenarios))]
        return total

    def of_cells(
        self, cells: Iterable[CellKey], key: str | None, rows: Mapping[str, int], column: int
    ) -> Cost:
        """Return the cost of some cells alone, given the row of each of their scenarios."""
        total = np.zeros(len(Cost._fields))
        for cell in cells:
            for holding in self._holdings.get(cell, []):
                total += holding.cost_of(
                    self._missing_in(holding, key)[rows[cell.scenario], column]
                )
        return Cost(*total.tolist())

    def as_planned(self, cells: Iterable[CellKey] | None = None) -> Cost:
        """Return what these cells lack as the study now stands, or else what all of them lack."""
        if cells is None:
            return self._whole_as_planned
        costs = [self._cells_as_planned[cell] for cell in cells]
        return Cost(*np.sum(costs, axis=0).tolist())

    @cached_property
    def _whole_as_planned(self) -> Cost:
        return self.as_planned(self._holdings)

    @cached_property
    def _cells_as_planned(self) -> dict[CellKey, Floats]:
        return {
            cell: np.sum([holding.cost_at(holding.planned) for holding in holdings], axis=0)
            for cell, holdings in self._holdings.items()
        }

    def _sum_by_scenario(self, key: str | None) -> dict[str, Floats]:
        totals: dict[str, Any] = defaultdict(float)
        for cell, holdings in self._holdings.items():
            for holding in holdings:
                totals[cell.scenario] += holding.cost_of(self._missing_in(holding, key))
        return totals

    def _missing_in(self, holding: Holding, key: str | None) -> Floats:
        """Return a holding's grid of missing draws. Most cells hold alike, and so share one."""
        planned = None if key in holding.keys else holding.planned.draws
        signature = (holding.slots, holding.stored, planned)
        if signature not in self._missing:
            draws = self.draws if planned is None else np.full_like(self.draws, planned)
            self._missing[signature] = holding.missing(self.wordings, draws)
        return self._missing[signature]
