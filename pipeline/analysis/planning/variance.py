"""Builds the model of an effect's variance, from whatever has been measured of its cells.

A cell is one model, scenario and variant, and a result is its scores by one method. A term is the
cells of one stratum: the first, less the mean of the others. A source is a store or a pilot. Each
cell's sampling noise comes from the source that has the most draws of it, or else from the other
cells of its scenario, or else from the defaults. A draw is a sample of each role, or one completion
that is scored by its likelihood.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.analysis.effects import Term
from pipeline.analysis.measures import OVERLAP, Measure, Scale
from pipeline.analysis.planning.costs import draws_key
from pipeline.analysis.planning.defaults import default_noise
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import Score
from pipeline.analysis.sizes import LINES
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.power import (
    Block,
    EffectModel,
    PromptSpread,
    SamplingNoise,
    Size,
    informative_draws,
    measured_share,
)
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.errors import InputError
from storage.catalog import ROLES, ScenarioRecord
from storage.layout import CellKey
from storage.prompts import PromptGroupKey

# What a figure can rest on. These words are shown to the user.
STORE = "store"
PILOT = "pilot"
DEFAULTS = "defaults"

# A cell's own score has this many times the variance between prompts that a difference of two has.
# That takes the two to be correlated by 0.75, as the same wording tends to be hard for both.
_SPREAD_OF_ONE_SIDE = 2.0


class Layout(NamedTuple):
    """An effect's blocks of strata, with the scenarios and the present wordings of each."""

    blocks: list[Block]
    scenarios: list[tuple[str, ...]]
    wordings: list[int]
    sources: set[str]  # of its cells' sampling noise
    measure: Measure
    draws: str | None  # the study key that sets how much its method draws

    def model(self, spread: PromptSpread) -> EffectModel:
        """Return the effect's model, given how its difference varies between prompts."""
        return EffectModel(self.blocks, spread, self.measure.counts_replies, self.draws == LINES)


class _CellNoise(NamedTuple):
    noise: SamplingNoise
    source: str
    measured: float = 0.0  # the share of it that the cell's own draws decide


def draws_in(score: Score) -> int:
    """Return the draws behind one prompt's score: those of the role with fewer. Exact ones have 0."""
    counts = [getattr(score, f"n_{role}", None) for role in ROLES]
    return min((count for count in counts if count is not None), default=0)


def size_of(result: CellResult) -> Size:
    """Return how many wordings of a cell have scores, and the draws of their prompts.

    Where prompts differ in their draws, it is the number that would be as precise if all had it.
    """
    scored = {
        key: prompt.score for key, prompt in result.prompts.items() if prompt.score.has_score()
    }
    if not scored:
        return Size()
    counts = [draws_in(score) for score in scored.values()]
    draws = round(1 / fmean(1 / count for count in counts)) if all(counts) else 0
    return Size(len({key.wording for key in scored}), draws)


class NoiseEstimates:
    """Each cell's sampling noise and size. They are worked out when first asked for."""

    def __init__(
        self,
        sources: Iterable[tuple[str, Sequence[CellResult]]],
        scenarios: Mapping[str, ScenarioRecord],
    ) -> None:
        """Each source comes as STORE or PILOT, with its results."""
        self._scenarios = scenarios
        self._spans: dict[tuple[str, str], float] = {}  # by scenario and measure
        self._sizes: dict[CellResult, Size] = {}
        self._measured: dict[tuple[CellKey, str, str], _CellNoise | None] = {}
        self._typical: dict[tuple[str, str, str], _CellNoise] = {}
        self._results: dict[tuple[CellKey, str], list[tuple[str, CellResult]]] = defaultdict(list)
        for source, results in sources:
            for result in results:
                self._results[result.key, result.method].append((source, result))

    def size(self, result: CellResult) -> Size:
        if result not in self._sizes:
            self._sizes[result] = size_of(result)
        return self._sizes[result]

    def layout(self, terms: Sequence[Term], measure: Measure) -> Layout:
        """Group an effect's strata into blocks, and give each its cells' noise."""
        grouped: dict[tuple[tuple[str, ...], int, int], list[Term]] = defaultdict(list)
        for term in terms:
            scenarios = tuple(dict.fromkeys(cell.key.scenario for cell in term.cells))
            grouped[scenarios, term.wordings, round(term.items)].append(term)
        layout = Layout([], [], [], set(), measure, draws_key(terms[0].cells[0].scored_by))
        for (scenarios, wordings, items), members in grouped.items():
            layout.blocks.append(self._block(members, items, measure, layout.sources))
            layout.scenarios.append(scenarios)
            layout.wordings.append(wordings)
        return layout

    def measured_share(self, cells: Iterable[CellResult], measure: Measure) -> float:
        """Return how much of these cells' sampling noise was measured on the cells themselves."""
        return fmean(self._noise(cell, measure).measured for cell in cells)

    def _block(self, terms: list[Term], items: int, measure: Measure, sources: set[str]) -> Block:
        """Return the block of some strata, and add what its noise rests on to `sources`."""
        others = max(1, len(terms[0].cells) - 1)
        sums: dict[Size, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        evenness = []
        for term in terms:
            least_even = 1.0
            for position, cell in enumerate(term.cells):
                noise, source, _ = self._noise(cell, measure)
                squared_weight = 1.0 if position == 0 else 1 / others**2
                totals = sums[self.size(cell)]
                totals[0] += squared_weight * noise.first_order
                totals[1] += squared_weight * noise.second_order
                totals[2] += squared_weight * noise.squared_step
                least_even = min(least_even, noise.evenness)
                if cell.scored_by.has_sampling_error:
                    sources.add(source)
            evenness.append(least_even)
        is_one_side = len(terms[0].cells) == 1
        spread_factor = _SPREAD_OF_ONE_SIDE if is_one_side else (1 + 1 / others) / 2
        return Block(len(terms), items, sums, fmean(evenness), spread_factor)

    def _noise(self, cell: CellResult, measure: Measure) -> _CellNoise:
        measured = self._measured_noise(cell.key, cell.method, measure)
        if measured is not None:
            return measured
        key = (cell.key.scenario, cell.method, measure.name)
        if key not in self._typical:
            self._typical[key] = self._typical_noise(cell, measure)
        return self._typical[key]

    def _typical_noise(self, cell: CellResult, measure: Measure) -> _CellNoise:
        """Return the mean noise of the scenario's measured cells, or else the default."""
        similar = [
            self._measured_noise(key, method, measure)
            for key, method in self._results
            if (key.scenario, method) == (cell.key.scenario, cell.method)
        ]
        measured = [entry for entry in similar if entry is not None]
        if not measured:
            return _CellNoise(self._default(cell, measure), DEFAULTS)
        mean = np.mean([entry.noise for entry in measured], axis=0)
        return _CellNoise(SamplingNoise(*mean.tolist()), measured[0].source)

    def _measured_noise(self, key: CellKey, method: str, measure: Measure) -> _CellNoise | None:
        """Return a cell's noise from the source with the most draws of it, or None if none has it."""
        cache_key = (key, method, measure.name)
        if cache_key not in self._measured:
            self._measured[cache_key] = None
            most_draws = 0.0
            for source, result in self._results.get((key, method), []):
                default = self._default(result, measure)
                noise, draws = _measure_noise(result, measure, default)
                if informative_draws(draws) > most_draws:
                    most_draws = informative_draws(draws)
                    shrunk = noise.shrunk_towards(default, draws)
                    self._measured[cache_key] = _CellNoise(shrunk, source, measured_share(draws))
        return self._measured[cache_key]

    def _default(self, cell: CellResult, measure: Measure) -> SamplingNoise:
        scenario = self._scenarios[cell.key.scenario]
        if measure.scale is not Scale.OTHER:
            return default_noise(measure, cell.scored_by, scenario)
        key = (cell.key.scenario, measure.name)
        if key not in self._spans:
            self._spans[key] = self._span(cell.key.scenario, measure)
        return default_noise(measure, cell.scored_by, scenario, self._spans[key])

    def _span(self, scenario_name: str, measure: Measure) -> float:
        """Return how far apart a scenario's payoffs or numbers can lie, or were seen to.

        Raise InputError if nothing shows that, as no default could fit every unit.
        """
        scenario = self._scenarios[scenario_name]
        if scenario.payoffs is not None and not measure.is_in_answer_units:
            return float(np.ptp([pay for row in scenario.payoffs.values() for pay in row.values()]))
        ends = list(scenario.range or ())
        for (key, _), results in self._results.items():
            for _, result in results if key.scenario == scenario_name else ():
                answers = result.answers_behind(measure)
                if answers is not None and len(answers.labels):
                    ends += answers.answers.extremes
        if not ends:
            raise InputError(
                f"--detect: nothing shows how widely the answers to {scenario_name} vary. Give the "
                "scenario a `range`, or add --pilot 200."
            )
        return float(np.ptp(ends)) or 1.0


def pairs_of_replies(result: CellResult) -> int:
    """Return how many pairs of replies a cell has within its prompts and roles."""
    draws = [draws_in(prompt.score) for prompt in result.prompts.values()]
    return sum(count * (count - 1) for count in draws)


def _with_padding_apart(
    estimates: dict[PromptGroupKey, Estimate], lines: pl.DataFrame
) -> dict[PromptGroupKey, Estimate]:
    """Split each prompt's variance into that of its completions, and the rest as second-order.

    The rest allows for completions that were not seen, and falls much faster as more are drawn.
    """
    count, kl = pl.col("count"), pl.col("kl")
    deviation = kl - (count * kl).sum() / count.sum()
    variance = (count * deviation**2).sum() / (count.sum() * (count.sum() - 1).clip(1))
    split = dict(estimates)
    for item, wording, seen in lines.group_by("item", "wording").agg(variance).iter_rows():
        key = PromptGroupKey(item, wording)
        if key in estimates:
            total = estimates[key].first_order + estimates[key].second_order
            split[key] = estimates[key]._replace(
                first_order=seen, second_order=max(0, total - seen)
            )
    return split


def _measure_noise(
    result: CellResult, measure: Measure, default: SamplingNoise
) -> tuple[SamplingNoise, Floats]:
    """Return the noise that a result shows, and the draws of each prompt that shows it, if any."""
    if result.left_out(measure) or not result.can_have(measure):
        return default, np.zeros(0)
    usable, estimates = {}, {}
    for (key, prompt), row, exclusion in zip(
        result.prompts.items(),
        result.estimates(measure).tolist(),
        result.exclusions(measure),
        strict=True,
    ):
        estimate = Estimate(*row)
        if exclusion is None:
            usable[key] = prompt
            if not math.isnan(estimate.value) and math.isfinite(estimate.first_order):
                estimates[key] = estimate
    if LINES in result.method_tables:
        estimates = _with_padding_apart(estimates, result.method_tables[LINES])
    stratum = Stratum.of(estimates)
    if stratum:
        draws = np.array([draws_in(usable[key].score) for key in estimates], float)
        noise = SamplingNoise.of(stratum, draws)
        if measure.is_ratio:  # its step falls faster than 1 / n, so few draws would overstate it
            noise = noise._replace(squared_step=min(noise.squared_step, default.squared_step))
        return noise, draws

    score = result.score
    if measure is OVERLAP and isinstance(score, Comparison) and score.self_agreement is not None:
        # Too few answers repeat for an overlap. Its second-order part is about 2 / self-agreement,
        # and one more repeat is assumed than was seen.
        second_order = 2 / (score.self_agreement + 1 / max(1, pairs_of_replies(result)))
        if second_order > default.second_order:
            draws = np.array([draws_in(prompt.score) for prompt in usable.values()], float)
            return default._replace(second_order=second_order), draws
    return default, np.zeros(0)
