"""A scorer for each kind of scenario. Each makes a typed row of a prompt, and one of them all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.analysis import games
from pipeline.analysis.comparison import Comparison, Evidence
from pipeline.analysis.counts import PromptCounts
from pipeline.analysis.divergence import Shares
from pipeline.analysis.games import Game
from pipeline.analysis.many_prompts import pooled_comparison
from pipeline.analysis.one_prompt import Pool, score_exact, score_samples
from pipeline.reading.choices import merged_options
from storage.schema import Question, ScenarioRecord

Score = Comparison | Game
Scored = tuple[Score, Evidence]


@dataclass(frozen=True)
class GuessScorer:
    """A Mentalizer against an Actor."""

    scenario: ScenarioRecord
    smoothing: float

    def sampled(self, counts: PromptCounts, pool: Pool | None) -> Scored:
        actor, mentalizer = counts.answers("actor"), counts.answers("mentalizer")
        # Prompts with like counts must not share their permutations, or their mean's would be wide.
        seed = len(pool.errors) if pool else 0
        return score_samples(actor, mentalizer, self.smoothing, self._possible(counts), seed, pool)

    def exact(self, labels: list[str], shares: Shares, option_mass: float) -> Scored:
        return score_exact(shares[0], shares[1], option_mass)

    def pooled(self, prompts: Mapping[Question, Any], pool: Pool | None) -> Scored:
        return pooled_comparison(prompts, pool)

    def _possible(self, counts: PromptCounts) -> int | None:
        if self.scenario.answer == "cell":
            return self.scenario.grid[0] * self.scenario.grid[1]
        return len(set(merged_options(self.scenario.for_item(counts.options)).values())) or None


@dataclass(frozen=True)
class GameScorer:
    """An Actor against its copy."""

    scenario: ScenarioRecord
    payoffs: Shares

    def sampled(self, counts: PromptCounts, pool: Pool | None) -> Scored:
        actor = counts.answers("actor")
        moves = self._in_listed_order(counts.labels.to_list(), actor.counts.sum(axis=0))
        game = self._new_game()
        game.n_actor, game.unlabelled_actor = actor.replies, int(actor.unlabelled.sum())
        return games.score_moves(game, moves.astype(np.int64), self.payoffs)

    def exact(self, labels: list[str], shares: Shares, option_mass: float) -> Scored:
        game, p = self._new_game(), self._in_listed_order(labels, shares[0])
        game.option_mass = option_mass
        return games.score_shares(game, p, self.payoffs)

    def pooled(self, prompts: Mapping[Question, Any], pool: Pool | None) -> Scored:
        return games.pooled_game(self._new_game(), prompts, self.payoffs)

    def _new_game(self) -> Game:
        return Game(self.scenario.better, self.scenario.unit, moves=self.scenario.options)

    def _in_listed_order(self, labels: list[str], weights: Any) -> Shares:
        by_label = dict(zip(labels, weights, strict=True))
        return np.array([by_label.get(option, 0) for option in self.scenario.options], np.float64)


Scorer = GuessScorer | GameScorer


def scorer_for(scenario: ScenarioRecord, smoothing: float) -> Scorer:
    if (table := scenario.payoffs) is None:
        return GuessScorer(scenario, smoothing)
    moves = scenario.options
    return GameScorer(scenario, np.array([[table[own][other] for other in moves] for own in moves]))
