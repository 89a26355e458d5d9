"""Says what would settle a finding or a cell's verdict: which study keys to change, and the price.

The advice assumes that a difference is as large as it now seems. Its price is that of live calls,
at the prices and the numbers of tokens that the store records. What has no price is counted.

A cell is one model, scenario and variant, and a result is its scores by one method. An effect is
the mean difference between two models, scenarios or variants, and a finding is a verdict on it. A
draw is a sample of each role, or a "line": one completion that is scored by its likelihood.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from pipeline.analysis.decisions import Finding
from pipeline.analysis.effects import FIX_UNLABELLED, Effect
from pipeline.analysis.planning.choices import Choice, Question, Sizes
from pipeline.analysis.planning.costs import CostGrid, draws_key, written_wordings
from pipeline.analysis.planning.defaults import default_spread
from pipeline.analysis.planning.stored_costs import (
    TOKEN_COLUMNS,
    StoredCosts,
    StudyHoldings,
    planned_draws,
)
from pipeline.analysis.planning.variance import STORE, NoiseEstimates, draws_in
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import Score
from pipeline.analysis.sizes import LINES, SAMPLES, WORDINGS, in_plain_words, round_up
from pipeline.analysis.statistics.comparison import Shortage
from pipeline.analysis.statistics.power import WANTED_POWER, Size, fit_spread
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.study.reconcile.view import StoreView
from pipeline.text import counted

__all__ = ["TOKEN_COLUMNS", "Advisor"]

_FINISH = "finish the sweep, as the study already asks for enough"


class Advisor:
    """Gives advice on the results of one store. It reads prices only once it needs them."""

    def __init__(self, view: StoreView, results: Sequence[CellResult]) -> None:
        self._view = view
        self._results = results
        self._noise = NoiseEstimates([(STORE, results)], view.catalog.scenarios)
        self._costs = StoredCosts(view)
        self._asked_sizes: dict[CellResult, Size] = {}

    def on_finding(self, finding: Finding, effect: Effect) -> str | None:
        """Say what would give a verdict on an effect, or show whether its verdict generalises.

        Return None if the finding has a verdict, and no size of study would generalise it.
        """
        assert effect.mean is not None
        is_open = finding.verdict == CANNOT_TELL
        if not math.isfinite(effect.mean.estimate.value):
            return "a score is infinite; compare another measure in `effects`" if is_open else None

        cells = list(dict.fromkeys(cell for term in effect.terms for cell in term.cells))
        key = draws_key(cells[0].scored_by)
        # A stratum has the wordings that all of its cells have.
        shared = [min(map(self._noise.size, term.cells)).wordings for term in effect.terms]
        now = Size(max(shared), min(self._noise.size(cell).draws for cell in cells))
        question = self._question(effect)
        if is_open and self._is_enough_planned(question, effect, now):
            return _FINISH
        least_wordings = now.wordings
        if not any(cell.record.imports for cell in cells):
            least_wordings = max(least_wordings, self._study_wordings)
        sizes = Sizes(
            self._grid,
            [question],
            [cell.key for cell in cells],
            key=key,
            # `samples` may fall, since the stored prompts keep theirs. `wordings` may not, since
            # that would take other scenarios' prompts out of the tables.
            least=Size(least_wordings),
            rotations=self._rotations,
            more_than=now,
        )
        choice = sizes.cheapest()
        only_scope_is_open = finding.verdict_fixed != CANNOT_TELL
        if choice is None or choice.generalises or only_scope_is_open:
            choice = sizes.cheapest_with_writing() or choice
        if choice is None or (only_scope_is_open and not choice.generalises):
            return _explain_no_choice(effect) if is_open else None

        text = self._describe_choice(choice, cells, now, sizes.most_written)
        if is_open and only_scope_is_open and choice.wordings > least_wordings:
            return f"about {choice.wordings:,} wordings would show whether it generalises; {text}"
        return text

    def on_cell(self, result: CellResult, shortage: Shortage) -> str:
        """Say which key would give a cell what it is short of, and what that cell would cost."""
        if shortage.needs not in (WORDINGS, SAMPLES, LINES) or result.record.imports:
            return in_plain_words(shortage)
        now, written = self._noise.size(result), self._written[result.key.scenario]
        asked = self._asked_size(result)
        if shortage.needs == WORDINGS:
            wanted = now._replace(wordings=round_up(shortage.growth * now.wordings, WORDINGS))
            if shortage.growth * now.wordings <= written < wanted.wordings:
                wanted = wanted._replace(wordings=written)
            changes = {WORDINGS: (wanted.wordings, asked.wordings)}
        else:
            wanted = now._replace(draws=round_up(shortage.growth * now.draws, shortage.needs))
            changes = {shortage.needs: (wanted.draws, asked.draws)}
        planned = self._planned_size(result)
        if wanted.wordings <= planned.wordings and wanted.draws <= planned.draws:
            return f"{shortage.problem}; {_FINISH}"

        text = _try_keys(changes) + _writing_clause(wanted.wordings, written)
        holding = self._costs.holding(result)
        if holding is not None:
            text += f", about {holding.cost_at(wanted)} more for this cell"
        return f"{shortage.problem}; {text}{_precision_clause([result], changes)}"

    def on_prompt(self, result: CellResult, score: Score, shortage: Shortage) -> str:
        """Say which key would give one prompt of a cell what it is short of. It has no price."""
        if result.record.imports:
            return in_plain_words(shortage)
        now = draws_in(score)
        wanted = round_up(shortage.growth * now, shortage.needs)
        asked = now if result.record.stopped else planned_draws(result)
        if wanted <= asked:
            return f"{shortage.problem}; {_FINISH}"
        return f"{shortage.problem}; {_try_keys({shortage.needs: (wanted, asked)})}"

    def _question(self, effect: Effect) -> Question:
        """Return the question of whether an effect is there, if it is as large as it seems."""
        assert effect.mean is not None
        size = abs(effect.mean.estimate.value)
        layout = self._noise.layout(effect.terms, effect.measure)
        default = default_spread(effect.measure, size)
        spread = fit_spread(layout.model(default), layout.wordings, effect.mean) or default
        # A game's interval is widened by what its unlabelled attempts could hide.
        hidden = max(effect.unlabelled_margins)
        return Question(
            layout,
            layout.model(spread),
            effect=max(0.0, size - hidden),
            level=effect.level,
            min_effect=effect.min_effect - hidden,
            accepts_no=True,
        )

    def _is_enough_planned(self, question: Question, effect: Effect, now: Size) -> bool:
        """Return whether the sweep is unfinished, and would have the power wanted once it is."""
        planned = {cell: self._planned_size(cell) for term in effect.terms for cell in term.cells}
        draws = min(size.draws for size in planned.values())
        by_scenario = {cell.key.scenario: size.wordings for cell, size in planned.items()}
        wordings = [min(by_scenario[name] for name in names) for names in question.layout.scenarios]
        if draws <= now.draws and max(wordings) <= now.wordings:
            return False
        power, _ = question.power(wordings, max(1, draws))
        return bool(power >= WANTED_POWER)

    def _describe_choice(
        self, choice: Choice, cells: Sequence[CellResult], now: Size, written: int
    ) -> str:
        if any(cell.record.imports for cell in cells):  # no key draws more of those
            return (
                f"collect {choice.wordings:,} wordings with {choice.draws:,} replies of each role "
                f"(now {now.wordings:,} and {now.draws:,}), and import them"
            )
        asked = [self._asked_size(cell) for cell in cells]
        changes = {WORDINGS: (choice.wordings, self._study_wordings)}
        key = draws_key(cells[0].scored_by)
        if key is not None and choice.draws is not None:
            changes[key] = (choice.draws, min(size.draws for size in asked))
        changes = {key: values for key, values in changes.items() if values[0] != values[1]}
        text = _try_keys(changes) if changes else _FINISH
        if choice.needs_writing:
            text += _writing_clause(choice.wordings, written)
        text += self._price_clause(choice)
        return text + _precision_clause(cells, changes)

    def _price_clause(self, choice: Choice) -> str:
        """Say what a choice costs, and for which cells unless that is plain."""
        if not any(choice.cost):
            return ""
        holdings, unswept, is_whole = self._study
        covered = "the whole study"
        if not is_whole:
            cells = counted(len({holding.cell for holding in holdings}) - unswept, "cell")
            covered = f"the {cells} in the store"
        if unswept:
            joiner = ", including" if is_whole else " and"
            covered += f"{joiner} {counted(unswept, 'cell')} not yet swept"
        if not is_whole:
            covered += ", without any others that the study has"

        if str(choice.own_cost) != str(choice.cost) and any(choice.own_cost):
            return f", about {choice.own_cost} more for the cells compared, or {choice.cost} for {covered}"
        if is_whole and not unswept:
            return f", about {choice.cost} more"
        return f", about {choice.cost} more for {covered}"

    def _asked_size(self, result: CellResult) -> Size:
        """Return the size that a cell's last sweep asked for. The store may have more, or less."""
        if result not in self._asked_sizes:
            size = self._noise.size(result)
            if not (result.record.imports or result.record.stopped):
                wanted = {p.wording for p in self._view.prompts[result.key] if p.is_wanted}
                size = Size(
                    len(wanted), planned_draws(result) if draws_key(result.scored_by) else 0
                )
            self._asked_sizes[result] = size
        return self._asked_sizes[result]

    def _planned_size(self, result: CellResult) -> Size:
        """Return the size that a finished sweep would leave a cell with."""
        return Size(*map(max, self._noise.size(result), self._asked_size(result)))

    @cached_property
    def _study_wordings(self) -> int:
        """The study's `wordings` key, as far as any scenario has that many."""
        drawn = [result for result in self._results if not result.record.imports]
        return max((self._asked_size(result).wordings for result in drawn), default=0)

    @cached_property
    def _written(self) -> dict[str, int]:
        return written_wordings(self._view.store.study(), self._view.prompts)

    @cached_property
    def _rotations(self) -> int:
        rotated = [record.key for record in self._view.catalog.cells if record.rotate]
        counts = (prompt.rotations for key in rotated for prompt in self._view.prompts[key])
        return max(counts, default=1)

    @cached_property
    def _study(self) -> StudyHoldings:
        return self._costs.of_study(self._results)

    @cached_property
    def _grid(self) -> CostGrid:
        return CostGrid(self._study.holdings, self._written)


def _try_keys(changes: Mapping[str, tuple[int, int]]) -> str:
    """Return a clause such as "try `samples: 70` (now 35)", given each key's new and old value."""
    keys = " and ".join(f"`{key}: {new}`" for key, (new, _) in changes.items())
    return f"try {keys} (now {' and '.join(str(old) for _, old in changes.values())})"


def _writing_clause(wordings: int, written: int) -> str:
    return f" after writing more wordings (it has {written:,})" if wordings > written else ""


def _precision_clause(results: Sequence[CellResult], changes: Mapping[str, object]) -> str:
    """Warn that a cell which stopped at its `precision` may not draw more samples."""
    is_stopped = SAMPLES in changes and any(result.record.stopped for result in results)
    return "; `precision` may stop it sooner" if is_stopped else ""


def _explain_no_choice(effect: Effect) -> str:
    """Say why no number of wordings and draws would settle an effect."""
    if max(effect.unlabelled_margins) > effect.min_effect / 2:
        return FIX_UNLABELLED
    if effect.items > 1:
        return (
            f"add items, as no number of wordings or samples is enough with these {effect.items:,}"
        )
    return "raise `min_effect`, as no likely study could settle so small a difference"
