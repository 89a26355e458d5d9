"""Picks, among the sizes that a study could be given, those worth offering for one finding.

A size is a value of `wordings`, and one of `samples` or `lines` (the draws). A finding generalises
if it speaks for other prompts like the study's. One that does not is easier to reach and says less,
so it is offered only where the scenario has too few wordings for the other kind, or the budget too
little money. A rotation is one order in which the options are listed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipeline.analysis.planning.costs import Cost, CostGrid
from pipeline.analysis.planning.variance import Layout
from pipeline.analysis.sizes import LINES, SAMPLES, WORDINGS
from pipeline.analysis.statistics.divergence import Booleans, Floats
from pipeline.analysis.statistics.power import (
    WANTED_POWER,
    EffectModel,
    Precision,
    Size,
    precision_at,
    verdict_chances,
)
from storage.layout import CellKey

# With fewer lines, the allowance for those that were not seen is large and hard to predict.
_FEWEST_DRAWS = {SAMPLES: 4, LINES: 30}
_SAMPLES_PER_ROTATION = 2  # with fewer, a rotation shows no repeated answer
# Writing wordings is work, so it is preferred only if it costs at most this share of the other way.
_WORTH_WRITING_BELOW = 0.5
_LEAST_GROWTH = 1.25  # in wordings or in draws; a smaller step would seldom change a verdict
_AS_GOOD_AS_THE_BEST = 0.97  # a cheaper size with this share of the best power is preferred


class Question(NamedTuple):
    """One effect that a finding must settle."""

    layout: Layout
    model: EffectModel
    effect: float  # its true size
    level: float  # the p-value that it must reach
    min_effect: float
    accepts_no: bool = False  # showing that it is under `min_effect` settles it too

    def power(self, wordings: Sequence[Any], draws: Any) -> tuple[Floats, Precision]:
        """Return the chance of settling it, given each block's wordings, and its precision."""
        precision = precision_at(self.model, wordings, draws)
        detected, negligible = verdict_chances(precision, self.effect, self.level, self.min_effect)
        return detected + negligible * self.accepts_no, precision


@dataclass(frozen=True)
class Choice:
    """A size of study, with its power for one finding and its cost."""

    wordings: int
    draws: int | None  # None if the finding's method draws nothing
    power: float
    generalises: bool
    needs_writing: bool  # its scenarios have fewer wordings
    cost: Cost  # of the whole study
    own_cost: Cost  # of the cells that the finding compares


@dataclass(frozen=True)
class JointSize:
    """One size of the whole study at which several findings all have the power wanted."""

    keys: dict[str, int]  # `wordings`, and whichever of `samples` and `lines` the findings need
    needs_writing: bool
    cost: Cost


class Sizes:
    """Every size that the study could be given, with its power for one finding and its cost."""

    def __init__(
        self,
        grid: CostGrid,
        questions: Sequence[Question],
        cells: Sequence[CellKey],
        *,
        key: str | None,
        least: Size,
        rotations: int,
        more_than: Size | None = None,
    ) -> None:
        """The finding needs all of `questions` settled, and compares `cells`.

        `key` is the study key for its draws, and `rotations` is the most that any cell of the study
        has. No size has fewer wordings or draws than `least`. With `more_than`, each has clearly
        more of one of the two than that.
        """
        self._grid, self._cells, self._key = grid, cells, key
        blocks = [names for question in questions for names in question.layout.scenarios]
        self.most_written = max(min(grid.written[name] for name in names) for names in blocks)
        # If the study already asks for more wordings than these scenarios have, they keep just those.
        needs_writing = grid.wordings > max(self.most_written, least.wordings)
        self._rows = {
            name: grid.rows_used(name, needs_writing) for names in blocks for name in names
        }
        self._costs = grid.of_study(key, self._rows, needs_writing)
        shape = self._costs.shape[1:]
        self._needs_writing = np.broadcast_to(needs_writing[:, None], shape)

        self._power, general_blocks = np.ones(shape), np.zeros(shape, int)
        for question in questions:
            wordings = [
                grid.wordings[np.min([self._rows[name] for name in names], axis=0), None]
                for names in question.layout.scenarios
            ]
            power, precision = question.power(wordings, grid.draws)
            self._power *= power
            general_blocks += precision.general_blocks
        self._generalises = general_blocks > 0

        self._is_allowed = self._allowed_sizes(least, rotations)
        if more_than is not None:
            used = np.where(
                needs_writing, grid.wordings, np.minimum(grid.wordings, self.most_written)
            )
            has_more_wordings = used[:, None] >= _LEAST_GROWTH * more_than.wordings
            has_more_draws = grid.draws >= _LEAST_GROWTH * more_than.draws
            self._is_allowed &= has_more_wordings | (has_more_draws & (key is not None))
        usd, samples, _, lines = self._costs
        # Lines cost only time, which nothing else here measures.
        self._ranks_by_price = bool(usd.any()) and key != LINES
        self._expense = usd if self._ranks_by_price else samples + lines
        # Among equal expenses, the sort keeps the fewest wordings and draws first.
        self._order = np.lexsort(((samples + lines).ravel(), self._expense.ravel()))

        self._is_written = self._is_allowed & ~self._needs_writing
        most_general = general_blocks[self._is_written].max(initial=0)
        self._is_preferred = self._is_written & (general_blocks == most_general)
        self._is_new = self._is_allowed & self._needs_writing & (general_blocks == len(blocks))

    def cheapest(self, power: float = WANTED_POWER) -> Choice | None:
        """Return the cheapest size that has this power with the wordings that are written."""
        return self._choice(self._cheapest(self._is_preferred, power))

    def cheapest_with_writing(self) -> Choice | None:
        """Return the cheapest size that needs new wordings, if it does what the others cannot."""
        position = self._cheapest(self._is_new)
        rival = self._cheapest(self._is_preferred & self._generalises)
        if position is None or rival is None:
            return self._choice(position)
        is_worth_it = self._expense[position] < _WORTH_WRITING_BELOW * self._expense[rival]
        return self._choice(position) if is_worth_it else None

    def enough(self) -> Choice | None:
        """Return the size to recommend if money is no limit, or None if none has the power."""
        choices = filter(None, (self.cheapest(), self.cheapest_with_writing()))
        return min(choices, key=self.expense_of, default=None)

    @staticmethod
    def cheapest_for_all(findings: Sequence["Sizes"]) -> JointSize | None:
        """Return the cheapest size that serves all of these findings which some size serves."""
        enough = {sizes: choice for sizes in findings if (choice := sizes.enough())}
        if not enough:
            return None
        offers = []
        if any(choice.needs_writing for choice in enough.values()):
            offers = Sizes._joint_sizes(list(enough), may_write=True)
        offers = offers or Sizes._joint_sizes(list(enough), may_write=False)
        return min(offers, key=lambda offer: offer.cost, default=None)

    @staticmethod
    def _joint_sizes(findings: Sequence["Sizes"], may_write: bool) -> list[JointSize]:
        """Return, for each number of wordings that can serve all findings, the fewest draws that do."""
        grid = findings[0]._grid
        serves: dict[str | None, Booleans] = {}
        for sizes in findings:
            serves[sizes._key] = serves.get(sizes._key, True) & sizes._serves(may_write)
        scenarios = {name for sizes in findings for name in sizes._rows}
        needs_writing = may_write & (grid.wordings > min(sizes.most_written for sizes in findings))
        # Samples and lines are separate fields of a cost, so each key decides its own.
        by_samples = grid.of_study(SAMPLES if SAMPLES in serves else None, scenarios, needs_writing)
        by_lines = grid.of_study(LINES, scenarios, needs_writing)

        offers = []
        for row, wordings in enumerate(grid.wordings.tolist()):
            if not all(mask[row].any() for mask in serves.values()):
                continue
            columns = {
                key: int(serves[key][row].argmax()) for key in (SAMPLES, LINES) if key in serves
            }
            cost = Cost(*by_samples[:, row, columns.get(SAMPLES, 0)].tolist())
            if LINES in columns:
                cost = cost._replace(lines=Cost(*by_lines[:, row, columns[LINES]].tolist()).lines)
            draws = {key: int(grid.draws[column]) for key, column in columns.items()}
            offers.append(JointSize({WORDINGS: wordings, **draws}, bool(needs_writing[row]), cost))
        return offers

    def _serves(self, may_write: bool) -> Booleans:
        """Return which sizes of the whole study give this finding the power wanted."""
        is_enough: Booleans = self._power >= WANTED_POWER
        if may_write:
            is_enough &= self._is_new | (self._is_preferred & self._generalises)
            return is_enough
        # If `wordings` is more than are written, a scenario has just those.
        last_written = self._grid.wordings.searchsorted(self.most_written)
        rows = np.minimum(np.arange(len(self._grid.wordings)), last_written)
        is_enough &= self._is_preferred
        return is_enough.take(rows, axis=0)

    def best_within(self, budget_usd: float) -> Choice | None:
        """Return the most powerful size that the money buys, with the wordings that are written."""
        is_affordable = self._costs[0] <= budget_usd
        for candidates in (self._is_preferred & is_affordable, self._is_written & is_affordable):
            if candidates.any():
                best = self._power[candidates].max()
                wanted = min(WANTED_POWER, _AS_GOOD_AS_THE_BEST * best)
                return self._choice(self._cheapest(candidates, wanted))
        return None

    def expense_of(self, choice: Choice) -> float:
        """Return what choices are ranked by: the price, or the draws if there is none."""
        return choice.cost.usd if self._ranks_by_price else choice.cost.samples + choice.cost.lines

    def _allowed_sizes(self, least: Size, rotations: int) -> Booleans:
        wordings, draws = self._grid.wordings[:, None], self._grid.draws
        if self._key is None:  # all columns are alike
            has_enough_draws = draws == draws[0]
        else:
            for_rotations = _SAMPLES_PER_ROTATION * rotations if self._key == SAMPLES else 0
            has_enough_draws = draws >= max(_FEWEST_DRAWS[self._key], for_rotations, least.draws)
        is_allowed: Booleans = has_enough_draws & (wordings >= least.wordings)
        return is_allowed

    def _cheapest(
        self, candidates: Booleans, power: float = WANTED_POWER
    ) -> tuple[int, int] | None:
        is_enough = (candidates & (self._power >= power)).ravel()[self._order]
        if not is_enough.any():
            return None
        return divmod(int(self._order[is_enough.argmax()]), len(self._grid.draws))

    def _choice(self, position: tuple[int, int] | None) -> Choice | None:
        if position is None:
            return None
        row, column = position
        rows = {name: int(used[row]) for name, used in self._rows.items()}
        return Choice(
            wordings=int(self._grid.wordings[row]),
            draws=int(self._grid.draws[column]) if self._key else None,
            power=float(self._power[position]),
            generalises=bool(self._generalises[position]),
            needs_writing=bool(self._needs_writing[position]),
            cost=Cost(*self._costs[:, row, column].tolist()),
            own_cost=self._grid.of_cells(self._cells, self._key, rows, column),
        )
