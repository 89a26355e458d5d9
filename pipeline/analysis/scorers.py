"""A scorer for each kind of scenario. Each makes a typed row of a prompt, and one of them all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis import games
from pipeline.analysis.games import Game
from pipeline.analysis.labels.counts import ROLES, PromptCounts
from pipeline.analysis.many_prompts import pooled_comparison
from pipeline.analysis.one_prompt import Answers, Pool, score_exact, score_samples
from pipeline.analysis.programs import Fit, Side, pooled_fit, score_fit
from pipeline.analysis.statistics import stated
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.designs import Independent
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.paired import Paired, by_chance
from pipeline.reading.choices import merged_options
from pipeline.reading.percentages import shares_in
from storage.schema import CellRecord, Question, ScenarioRecord

Score = Comparison | Game | Fit
Scored = tuple[Score, Evidence]


@dataclass(frozen=True)
class _AnyScorer:
    scenario: ScenarioRecord

    method: ClassVar[str] = "sampled"  # of the rows that it makes of samples

    def distributions(self, counts: PromptCounts) -> tuple[pl.Series, NDArray[Any]]:
        """The labels, and their weights by role and rotation."""
        return counts.labels, counts.counts

    def exact(self, labels: list[str], shares: Shares, option_mass: float) -> Scored:
        raise NotImplementedError("such a cell is never scored exactly")


@dataclass(frozen=True)
class GuessScorer(_AnyScorer):
    """A Mentalizer against an Actor."""

    smoothing: float

    def sampled(self, counts: PromptCounts, pool: Pool | None) -> Scored:
        actor, mentalizer, design = self._sides(counts)
        # Prompts with like counts must not share their permutations, or their mean's would be wide.
        seed = len(pool.errors) if pool else 0
        return score_samples(
            actor, mentalizer, self.smoothing, self._possible(counts), seed, pool, design
        )

    def _sides(self, counts: PromptCounts) -> tuple[Answers, Answers, Independent]:
        actor, mentalizer = counts.answers("actor"), counts.answers("mentalizer")
        if counts.pairs is None or counts.matches is None:
            return actor, mentalizer, Independent()
        # A pair shares its rotation, so the roles cannot differ by their mix of them.
        return (
            actor.unstratified(),
            mentalizer.unstratified(),
            Paired(counts.pairs, by_chance(counts.counts, counts.matches)),
        )

    def exact(self, labels: list[str], shares: Shares, option_mass: float) -> Scored:
        return score_exact(shares[0], shares[1], option_mass)

    def pooled(self, prompts: Mapping[Question, Any], pool: Pool | None) -> Scored:
        return pooled_comparison(prompts, pool)

    def _possible(self, counts: PromptCounts) -> int | None:
        if self.scenario.answer == "cell":
            return self.scenario.grid[0] * self.scenario.grid[1]
        return len(set(merged_options(self.scenario.for_item(counts.options)).values())) or None


@dataclass(frozen=True)
class StatedScorer(GuessScorer):
    """A Mentalizer's percentages against an Actor."""

    method: ClassVar[str] = stated.METHOD

    def distributions(self, counts: PromptCounts) -> tuple[pl.Series, NDArray[Any]]:
        actor, mentalizer, _ = self._sides(counts)
        return pl.Series(self._options(counts), dtype=pl.String), np.array(
            [actor.counts, mentalizer.counts], float
        )

    def _sides(self, counts: PromptCounts) -> tuple[Answers, Answers, Independent]:
        actor, mentalizer = (counts.answers(role).unstratified() for role in ROLES)
        options, labels = self._options(counts), counts.labels.to_list()
        chosen = dict(zip(labels, actor.counts[0], strict=True))
        given = np.flatnonzero(mentalizer.counts[0])
        shares = np.array([shares_in(labels[column], options) for column in given]).reshape(
            -1, len(options)
        )
        replies = mentalizer.counts[0, given]
        return (
            actor._replace(
                counts=np.array([[chosen.get(option, 0) for option in options]], np.int64)
            ),
            mentalizer._replace(counts=(replies @ shares)[None]),
            stated.Stated(shares, replies),
        )

    def _options(self, counts: PromptCounts) -> list[str]:
        return list(dict.fromkeys(merged_options(self.scenario.for_item(counts.options)).values()))


@dataclass(frozen=True)
class ProgramScorer(_AnyScorer):
    """The Actor's function against the Mentalizer's code that calls it."""

    def sampled(self, counts: PromptCounts, pool: Pool | None) -> Scored:
        sides = [counts.answers(role).unstratified() for role in ROLES]
        authors, callers = (Side(counts.labels, side.counts[0]) for side in sides)
        row, evidence = score_fit(authors, callers, counts.pairs)
        row.n_actor, row.n_mentalizer = (side.replies for side in sides)
        row.unlabelled_actor, row.unlabelled_mentalizer = (
            int(side.unlabelled[0]) for side in sides
        )
        return row, evidence

    def pooled(self, prompts: Mapping[Question, Any], pool: Pool | None) -> Scored:
        return pooled_fit(prompts)


@dataclass(frozen=True)
class GameScorer(_AnyScorer):
    """An Actor against its copy."""

    payoffs: Shares

    def sampled(self, counts: PromptCounts, pool: Pool | None) -> Scored:
        actor = counts.answers("actor")
        moves = self._in_listed_order(counts.labels.to_list(), actor.counts.sum(axis=0))
        game = self._new_game()
        game.n_actor = actor.replies
        game.unlabelled_actor = int(actor.unlabelled.sum())
        return games.score_moves(game, moves.astype(np.int64), self.payoffs)

    def exact(self, labels: list[str], shares: Shares, option_mass: float) -> Scored:
        game, p = self._new_game(), self._in_listed_order(labels, shares[0])
        game.option_mass = option_mass
        return games.score_shares(game, p, self.payoffs)

    def pooled(self, prompts: Mapping[Question, Any], pool: Pool | None) -> Scored:
        return games.pooled_game(self._new_game(), prompts, self.payoffs)

    def _new_game(self) -> Game:
        scenario, together = self.scenario, self.payoffs.diagonal()
        best = together.min() if scenario.better == "lower" else together.max()
        first, *tied = (scenario.options[move] for move in np.flatnonzero(together == best))
        cooperative = None if tied else first
        return Game(scenario.better, scenario.unit, moves=scenario.options, cooperative=cooperative)

    def _in_listed_order(self, labels: list[str], weights: Any) -> Shares:
        by_label = dict(zip(labels, weights, strict=True))
        return np.array([by_label.get(option, 0) for option in self.scenario.options], np.float64)


Scorer = GuessScorer | GameScorer | ProgramScorer


def scorer_for(scenario: ScenarioRecord, record: CellRecord, smoothing: float) -> Scorer:
    if scenario.answer == "code":
        return ProgramScorer(scenario)
    if (table := scenario.payoffs) is None:
        return (StatedScorer if record.is_stated else GuessScorer)(scenario, smoothing)
    moves = scenario.options
    return GameScorer(scenario, np.array([[table[own][other] for other in moves] for own in moves]))
