"""A scorer for each kind of scenario. Each turns a cell's answers into a typed row."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.analysis import games, uncertainty
from pipeline.analysis.comparison import Comparison, compare_counts, compare_exact
from pipeline.analysis.counts import ROLES, CellCounts
from pipeline.analysis.divergence import Shares
from pipeline.analysis.games import Game
from pipeline.analysis.uncertainty import Estimate
from pipeline.reading.choices import merged_options
from storage.schema import ScenarioRecord

Score = Comparison | Game


@dataclass(frozen=True)
class GuessScorer:
    """A Mentalizer against an Actor."""

    scenario: ScenarioRecord
    smoothing: float
    permutations: int

    def sampled(self, counts: CellCounts) -> Comparison:
        actor, mentalizer = counts.by_rotation()
        n, m = (counts.replies[role] for role in ROLES)
        row = compare_counts(
            *(actor, mentalizer, n, m, self.smoothing, self.permutations, self._possible_labels()),
            unlabelled=(
                counts.unlabelled_by_rotation("actor"),
                counts.unlabelled_by_rotation("mentalizer"),
            ),
        )
        row.unlabelled_cause = counts.commonest_cause()
        return row

    def exact(self, weights: pl.DataFrame, option_mass: float) -> Comparison:
        p, q = (weights[role].to_numpy() for role in ROLES)
        return compare_exact(p, q, option_mass)

    def _possible_labels(self) -> int | None:
        if self.scenario.answer == "cell":
            return self.scenario.grid[0] * self.scenario.grid[1]
        return len(set(merged_options(self.scenario).values())) or None


@dataclass(frozen=True)
class GameScorer:
    """An Actor against its copy."""

    scenario: ScenarioRecord
    payoffs: Shares

    def sampled(self, counts: CellCounts) -> Game:
        moves = self._in_listed_order(counts.totals()).astype(np.int64)
        valid = int(moves.sum())
        game = Game(self.scenario.better, self.scenario.unit, counts.replies["actor"], valid)
        game.unlabelled_actor = int(counts.unlabelled_by_rotation("actor").sum())
        if not valid:
            game.add_note("no valid answer")
            return game
        payoff = games.sampled_payoff(moves, self.payoffs)
        return self._scored(game, payoff, [uncertainty.share(n, valid) for n in moves.tolist()])

    def exact(self, weights: pl.DataFrame, option_mass: float) -> Game:
        p, game = self._in_listed_order(weights), Game(self.scenario.better, self.scenario.unit)
        game.add_note(f"the options hold {option_mass:.0%} of the probability")
        payoff = Estimate.exactly(games.expected_payoff(p, self.payoffs))
        return self._scored(game, payoff, [Estimate.exactly(share) for share in p.tolist()])

    def _scored(self, game: Game, payoff: Estimate, shares: list[Estimate]) -> Game:
        game.expected_payoff, game.payoff_low, game.payoff_high = payoff
        game.shares = dict(zip(self.scenario.options, shares, strict=True))
        return game

    def _in_listed_order(self, weights: pl.DataFrame) -> Shares:
        by_label = dict(weights.select("label", "actor").rows())
        return np.array([by_label.get(option, 0) for option in self.scenario.options], np.float64)


Scorer = GuessScorer | GameScorer


def scorer_for(scenario: ScenarioRecord, smoothing: float, permutations: int) -> Scorer:
    if (table := scenario.payoffs) is None:
        return GuessScorer(scenario, smoothing, permutations)
    moves = scenario.options
    return GameScorer(scenario, np.array([[table[own][other] for other in moves] for own in moves]))
