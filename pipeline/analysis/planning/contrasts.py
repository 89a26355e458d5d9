"""Gives each contrast of a planned study its power, and a few other sizes to choose from.

A contrast compares two models, scenarios or variants, and its finding is the verdict on it. A cell
is one model, scenario and variant, and a result is its scores by one method. The cells that are
planned stand in as results with no scores, so that they are paired, and a finding's measure and
method chosen, by the analysis's own rules. A source is the store or a pilot, with the results that
it has so far. A draw is a sample of each role, or one completion that is scored by its likelihood.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from pipeline.analysis.conditions import sampled_condition
from pipeline.analysis.contrasts import PairedContrast, pair_cells
from pipeline.analysis.effects import Term, suggest_for_missing_scores
from pipeline.analysis.estimates import EstimateTable, Weights
from pipeline.analysis.findings import Basis, bases_of
from pipeline.analysis.measures import OVERLAP, Measure
from pipeline.analysis.planning.choices import Choice, JointSize, Question, Sizes
from pipeline.analysis.planning.costs import CostGrid, draws_key
from pipeline.analysis.planning.defaults import default_spread
from pipeline.analysis.planning.variance import DEFAULTS, STORE, NoiseEstimates, pairs_of_replies
from pipeline.analysis.results import CellResult
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.scoring import scorer_and_measures
from pipeline.analysis.sizes import LINES
from pipeline.analysis.statistics.clustered_mean import (
    FEWEST_TO_GENERALISE,
    ClusteredMean,
    can_generalise,
    clustered_mean,
)
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.power import (
    Size,
    fit_spread,
    significance_level,
)
from pipeline.analysis.verdict import SIGNIFICANCE, benjamini_hochberg
from pipeline.study.plan.cell import Cell
from storage.catalog import U_CURVE, Catalog, Contrast
from storage.layout import CellKey

# Besides the recommended size, the cheapest sizes with these powers are offered.
_OTHER_POWERS = (0.95, 0.6)
_MOST_ALTERNATIVES = 3
# One side's own spread is only a guide to that of a difference, so it counts as a few wordings.
_MOST_FREEDOM_OF_ONE_SIDE = 4
# A cell in which no answer has repeated in this many pairs is not expected to get an overlap.
_PAIRS_THAT_SHOW_NO_REPEATS = 1000


class Source(NamedTuple):
    """What the store, or one pilot, has scored so far."""

    name: str  # STORE or PILOT
    results: Sequence[CellResult]


@dataclass(frozen=True)
class ContrastPower:
    """What a study can detect in one contrast."""

    contrast: Contrast
    is_listed: bool  # the study asked for it
    measure: Measure
    method: str
    min_effect: float
    problem: str | None = None  # why no size would give a finding; it then has no choices
    rests_on: str = DEFAULTS  # such as "store and defaults"
    is_rough: bool = True  # it rests mostly on defaults
    cells: int = 0  # that it compares
    left_out: int = 0  # pairs of cells that the store shows to be of no use
    written: int = 0  # the most wordings that its scenarios have
    planned: Choice | None = None  # the study as it stands
    alternatives: list[Choice] = field(default_factory=list)
    recommended: Choice | None = None  # one of the above, if any is enough or the budget's best
    enough: Choice | None = None  # the one that would be recommended if there were no budget
    joint: JointSize | None = None  # it serves this contrast, and all others that have `enough`

    @property
    def choices(self) -> list[Choice]:
        """The study as it stands, and then the other sizes."""
        return [self.planned, *self.alternatives] if self.planned else []


class _Observed(NamedTuple):
    """The mean that one source has of an effect, or of one side of it."""

    source: str
    terms: list[Term]
    mean: ClusteredMean
    draws: int  # in the strata that have enough prompts to show their spread

    @property
    def is_paired(self) -> bool:
        return len(self.terms[0].cells) > 1


class _SourceTable:
    """One source's estimates, from which the means of planned cells can be read."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.results = {(result.key, result.method): result for result in source.results}
        self._estimates = EstimateTable(source.results)

    def observe(
        self, measure: Measure, strata: Sequence[Sequence[CellResult]], noise: NoiseEstimates
    ) -> _Observed | None:
        """Return the mean over those of the strata that it has, or None if it has none."""
        contrasts = []
        for cells in strata:
            keys = [(cell.key, cell.method) for cell in cells]
            if not all(key in self.results for key in keys):
                continue
            first, *others = (self.results[key] for key in keys)
            if others:
                contrasts.append(Weights.difference(measure, first, *others))
            else:
                contrasts.append(Weights(measure, [first], [1.0]))
        usable = [entry for entry in self._estimates.contrast(contrasts) if entry.differences]
        if not usable:
            return None
        return _Observed(
            source=self.name,
            terms=[Term.of(entry.cells, entry.differences) for entry in usable],
            mean=clustered_mean([entry.differences for entry in usable], measure.counts_replies),
            draws=sum(
                len(entry.differences) * max(1, noise.size(entry.cells[0]).draws)
                for entry in usable
                if can_generalise(entry.differences)
            ),
        )


class PowerPlanner:
    """Works out the power of each contrast among some planned cells."""

    def __init__(
        self,
        cells: Sequence[Cell],
        catalog: Catalog,
        sources: Sequence[Source],
    ) -> None:
        """`catalog` is the store's, as a sweep of these cells would leave it."""
        self._catalog = catalog
        self._cells = {cell.key: cell for cell in cells}
        self._noise = NoiseEstimates(sources, catalog.scenarios)
        self._tables = [_SourceTable(source) for source in sources if source.results]
        self._stored: Mapping[tuple[CellKey, str], CellResult] = next(
            (table.results for table in self._tables if table.name == STORE), {}
        )
        self._prompts = {cell.key: wordings_and_items(cell) for cell in cells}
        rotated = [cell for cell in cells if cell.variant.rotate]
        rotations = (prompt.rotations for cell in rotated for prompt in cell.base_prompts)
        self._rotations = max(rotations, default=1)

        self._results = [result for cell in cells for result in self._planned_results(cell)]
        self._paired = pair_cells(self._results, catalog.contrasts)
        self._bases = [bases_of(paired, self._results) for paired in self._paired]
        # The store's other cells are tested in the same families, whether or not they are run now.
        others = [result for result in self._stored.values() if result.key not in self._cells]
        self._all_paired = self._paired
        if others:
            self._all_paired = pair_cells([*self._results, *others], catalog.contrasts)

    @property
    def measures(self) -> set[Measure]:
        """The measures that the findings would rest on."""
        return {basis.measure for bases in self._bases for basis in bases}

    def plan(self, effect: float, grid: CostGrid, budget_usd: float) -> list[ContrastPower]:
        """Return each contrast's power to detect this effect, given the money that is left."""
        usable = [[self._without_useless(basis) for basis in bases] for bases in self._bases]
        observed = [[self._observe(basis) for basis in bases] for bases in usable]
        levels = self._levels(observed)
        plans = []
        all_sizes = []
        for number, paired in enumerate(self._paired):
            if not usable[number]:
                continue
            asked = [
                self._question(basis, seen, effect, levels[number], grid.written)
                for basis, seen in zip(usable[number], observed[number], strict=True)
                if basis.strata
            ]
            plan, sizes = self._plan_contrast(paired, self._bases[number], asked, grid, budget_usd)
            plans.append(plan)
            if sizes is not None:
                all_sizes.append(sizes)
        joint = Sizes.cheapest_for_all(all_sizes)
        return [replace(plan, joint=joint) if plan.enough else plan for plan in plans]

    def _plan_contrast(
        self,
        paired: PairedContrast,
        bases: list[Basis],
        asked: list[tuple[Question, float]],
        grid: CostGrid,
        budget_usd: float,
    ) -> tuple[ContrastPower, Sizes | None]:
        questions = [question for question, _ in asked]
        measure, method, _ = bases[0]
        min_effect = self._min_effect(measure)
        named = (paired.contrast, paired.is_listed, measure, method, min_effect)
        if len(questions) < len(bases):
            keys = [(cell.key, cell.method) for basis in bases for cell in basis.strata[0]]
            stored = [self._stored[key] for key in keys if key in self._stored]
            useless = [cell for cell in stored if _is_useless(cell, measure)]
            return ContrastPower(*named, problem=suggest_for_missing_scores(useless, measure)), None

        strata = [cells for basis in bases for cells in self._without_useless(basis).strata]
        results = list(dict.fromkeys(cell for cells in strata for cell in cells))
        key = draws_key(METHODS_BY_NAME[method])
        stored_sizes = [self._noise.size(result) for result in results]
        sizes = Sizes(
            grid,
            questions,
            [result.key for result in results],
            key=key,
            least=Size(*map(max, zip(*stored_sizes, strict=True))),
            rotations=self._rotations,
        )
        planned = self._as_planned(questions, results, key, grid)
        recommended, alternatives = _choose(sizes, planned, budget_usd)
        sources = {source for question in questions for source in question.layout.sources}
        is_rough = fmean(measured for _, measured in asked) <= 0.5
        if is_rough:
            sources.add(DEFAULTS)
        plan = ContrastPower(
            *named,
            rests_on=" and ".join(sorted(sources, reverse=True)),
            is_rough=is_rough,
            cells=len(results),
            left_out=sum(len(basis.strata) for basis in bases) - len(strata),
            written=sizes.most_written,
            planned=planned,
            alternatives=alternatives,
            recommended=recommended,
            enough=sizes.enough(),
        )
        return plan, sizes

    def _as_planned(
        self, questions: list[Question], results: list[CellResult], key: str | None, grid: CostGrid
    ) -> Choice:
        """Return the size that a sweep would leave, in which each scenario may have other wordings."""
        draws = min(self._draws_after_sweep(result, key) for result in results)
        power, generalises = 1.0, True
        for question in questions:
            chance, precision = question.power(question.layout.wordings, max(draws, 1))
            power *= float(chance)
            generalises &= bool(precision.general_blocks)
        has_draws = draws or any(self._noise.size(result).draws for result in results)
        return Choice(
            wordings=max(count for question in questions for count in question.layout.wordings),
            draws=draws if key else None,
            power=power if has_draws or not key else 0.0,
            generalises=generalises,
            needs_writing=False,
            cost=grid.as_planned(),
            own_cost=grid.as_planned(result.key for result in results),
        )

    def _draws_after_sweep(self, result: CellResult, key: str | None) -> int:
        """Return the draws that are planned, or those stored if every wording already has more."""
        planned = result.record.planned_completions if key == LINES else result.record.samples
        stored = self._noise.size(result)
        has_all_wordings = stored.wordings >= self._prompts[result.key][0]
        return max(planned, stored.draws) if has_all_wordings else planned

    def _question(
        self,
        basis: Basis,
        observed: _Observed | None,
        effect: float,
        level: float,
        written: Mapping[str, int],
    ) -> tuple[Question, float]:
        """Return the question of whether an effect of this size is there, and its measured share.

        That is how much was measured of what could be: the sampling noise, and the prompts' spread.
        """
        measure = basis.measure
        spread, spread_source = default_spread(measure, effect), DEFAULTS
        if observed is not None:
            seen = self._noise.layout(observed.terms, measure)
            fitted = fit_spread(
                seen.model(spread),
                seen.wordings,
                observed.mean,
                most_freedom=None if observed.is_paired else _MOST_FREEDOM_OF_ONE_SIDE,
            )
            if fitted is not None:
                spread, spread_source = fitted, observed.source

        layout = self._noise.layout([self._term(cells) for cells in basis.strata], measure)
        layout.sources.add(spread_source)
        model = layout.model(spread)
        # A finding calls an effect under `min_effect` a `no`, so that is taken to be lowered.
        question = Question(layout, model, effect, level, min(effect, self._min_effect(measure)))

        shares = []
        if layout.draws is not None:
            compared = [cell for cells in basis.strata for cell in cells]
            shares.append(self._noise.measured_share(compared, measure))
        most_prompts = max(
            block.items * min(written[name] for name in names)
            for block, names in zip(layout.blocks, layout.scenarios, strict=True)
        )
        if most_prompts >= FEWEST_TO_GENERALISE or not shares:
            shares.append(float(spread_source != DEFAULTS))
        return question, fmean(shares)

    def _term(self, cells: Sequence[CellResult]) -> Term:
        """Return the prompts that some cells would share, once the study as it stands is swept."""
        wordings = min(
            max(self._prompts[cell.key][0], self._noise.size(cell).wordings) for cell in cells
        )
        items = frozenset.intersection(*(self._prompts[cell.key][1] for cell in cells))
        return Term(cells, wordings, max(1, len(items)))

    def _min_effect(self, measure: Measure) -> float:
        return self._catalog.min_effect.get(measure.effect_name or "", measure.default_min_effect)

    def _planned_results(self, cell: Cell) -> list[CellResult]:
        """Return a result with no scores for each method by which a cell would be scored."""
        record = cell.record()
        sampled_method = "stated" if record.is_stated else "sampled"
        stored = self._stored.get((cell.key, sampled_method))
        is_sampled = cell.samples > 0 or (stored is not None and stored.score.has_score())
        condition = stored.condition if stored else sampled_condition(record, 0, 0)
        scenario = self._catalog.scenarios[cell.key.scenario]
        _, measures = scorer_and_measures(record, scenario, self._catalog.judges)

        methods = [sampled_method] if is_sampled else []
        if cell.method is not None:
            methods.append(cell.method)
        results = []
        for method in methods:
            result = CellResult(
                record=record,
                scored_by=METHODS_BY_NAME[method],
                prompts={},
                prompts_in_mean={},
                score=Comparison(),
                evidence=Evidence(),
                cell_measures=measures,
                sampled_under=condition if is_sampled else None,
            )
            if method == sampled_method:
                result.condition, result.is_paired = condition, cell.is_chained
            if (cell.key, method) in self._stored:  # its size is that of what is stored
                result.prompts = self._stored[cell.key, method].prompts
            results.append(result)
        return results

    def _without_useless(self, basis: Basis) -> Basis:
        """Drop the strata that the store's finding leaves out, and that more data would not mend."""

        def is_useless(cell: CellResult) -> bool:
            stored = self._stored.get((cell.key, cell.method))
            return stored is not None and _is_useless(stored, basis.measure)

        return basis._replace(
            strata=[cells for cells in basis.strata if not any(map(is_useless, cells))]
        )

    def _observe(self, basis: Basis) -> _Observed | None:
        """Return the mean that best shows how an effect varies between prompts, if any source has one.

        That is the effect itself, on as many prompts as possible, or else its cells' own scores.
        """
        paired = self._observe_best(basis.measure, basis.strata)
        if paired is not None and paired.draws:
            return paired
        single_cells = [[cell] for cells in basis.strata for cell in cells]
        one_side = self._observe_best(basis.measure, single_cells)
        return one_side if one_side is not None and one_side.draws else paired

    def _observe_best(
        self, measure: Measure, strata: Sequence[Sequence[CellResult]]
    ) -> _Observed | None:
        means = [table.observe(measure, strata, self._noise) for table in self._tables]
        return max(filter(None, means), key=lambda observed: observed.draws, default=None)

    def _levels(self, observed: list[list[_Observed | None]]) -> list[float]:
        """Return the p-value that each contrast must reach, among the effects of its family.

        A family has one method and measure. Only those of its effects that the store already shows
        are taken to be real. A U-curve is in no family.
        """
        members: dict[tuple[str, Measure], list[int]] = defaultdict(list)
        for number, bases in enumerate(self._bases):
            if bases and self._paired[number].contrast.kind != U_CURVE:
                members[bases[0].method, bases[0].measure].append(number)

        levels = [SIGNIFICANCE] * len(self._paired)
        for (method, measure), numbers in members.items():
            tests = sum(_has_effect(paired, method, measure) for paired in self._all_paired)
            p_values = [_stored_p_value(observed[number][0]) for number in numbers]
            adjusted = benjamini_hochberg(p_values + [1.0] * (tests - len(numbers)))
            discoveries = sum(p_adjusted <= SIGNIFICANCE for p_adjusted in adjusted)
            for number, p_adjusted in zip(numbers, adjusted, strict=False):
                others = discoveries - (p_adjusted <= SIGNIFICANCE)
                levels[number] = significance_level(SIGNIFICANCE, tests, others)
        return levels


def _choose(sizes: Sizes, planned: Choice, budget_usd: float) -> tuple[Choice | None, list[Choice]]:
    """Return the size to recommend, and the few that are worth showing beside the planned one."""
    cheapest, with_writing = sizes.cheapest(), sizes.cheapest_with_writing()
    enough = [choice for choice in (cheapest, with_writing) if choice is not None]
    affordable = [choice for choice in enough if choice.cost.usd <= budget_usd]
    recommended = min(affordable, key=sizes.expense_of, default=None)
    best = sizes.best_within(budget_usd) if recommended is None or cheapest is None else None
    if recommended is None and math.isfinite(budget_usd):
        recommended = best
    others = [choice for choice in map(sizes.cheapest, _OTHER_POWERS) if choice is not None]
    if cheapest is not None:  # less power is worth showing only if it costs less
        others = [
            choice
            for choice in others
            if choice.power > cheapest.power or _is_smaller(choice, cheapest, sizes)
        ]

    by_size = {(planned.wordings, planned.draws): planned}
    for choice in (recommended, *enough, best, *others):
        if choice is not None and len(by_size) <= _MOST_ALTERNATIVES:
            by_size.setdefault((choice.wordings, choice.draws), choice)
    if recommended is not None:
        recommended = by_size[recommended.wordings, recommended.draws]
    _, *alternatives = by_size.values()
    return recommended, sorted(alternatives, key=lambda choice: choice.power)


def _is_smaller(choice: Choice, other: Choice, sizes: Sizes) -> bool:
    """Return whether a choice costs less than another or, where both are free, has fewer wordings."""
    if sizes.expense_of(other):
        return sizes.expense_of(choice) < sizes.expense_of(other)
    return choice.wordings < other.wordings


def wordings_and_items(cell: Cell) -> tuple[int, frozenset[str | None]]:
    """Return how many wordings a cell is planned in, and its items."""
    wordings = {prompt.wording for prompt in cell.base_prompts}
    return len(wordings), frozenset(prompt.item for prompt in cell.base_prompts)


def _is_useless(stored: CellResult, measure: Measure) -> bool:
    """Return whether a cell is left out, or has many replies of which none repeats."""
    score = stored.score
    if score.left_out:
        return True
    if measure is not OVERLAP or not isinstance(score, Comparison) or score.overlap is not None:
        return False
    return score.self_agreement == 0 and pairs_of_replies(stored) >= _PAIRS_THAT_SHOW_NO_REPEATS


def _has_effect(paired: PairedContrast, method: str, measure: Measure) -> bool:
    """Return whether the `effects` table would have this method and measure for a contrast."""
    pairs = (pair for pair in paired.pairs if pair.method.name == method)
    return any(measure in pair.common_measures for pair in pairs)


def _stored_p_value(observed: _Observed | None) -> float:
    """Return the p-value that the store gives an effect, or 1 if it gives none."""
    if observed is None or observed.source != STORE or not observed.is_paired:
        return 1.0
    return 1.0 if observed.mean.p_value is None else observed.mean.p_value
