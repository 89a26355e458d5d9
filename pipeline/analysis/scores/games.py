"""The scorer for a symmetric game that a model plays against its copies.

Only the Actor is asked. All players are taken to draw their moves independently from its
distribution. Two players have a payoff matrix, and more have two moves and a payoff curve.

The Actor is the role that answers the prompt, and a mix is a distribution over the moves. A
"prompt" here is a prompt group: the prompts of one item and wording, which get one score. A score
is a row of a table, and its evidence is what averaging needs besides. A stratum is one measure's
values on several prompts.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, cast

import numpy as np

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.measures import PAYOFF, move_measure, payoff_measure
from pipeline.analysis.score_rows import GameScore, ScoreAndEvidence
from pipeline.analysis.scores.guess_samples import CellTests
from pipeline.analysis.scores.interface import (
    PromptResults,
    ScenarioScorer,
    ScoredPrompts,
    stratum_of,
)
from pipeline.analysis.scores.shared_errors import add_shared_variance
from pipeline.analysis.statistics.clustered_mean import cell_mean, prompt_variation
from pipeline.analysis.statistics.comparison import Evidence
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.intervals import ConfidenceInterval, Estimate, clopper_pearson
from pipeline.analysis.statistics.payoff_curve import BestMix, PayoffCurve
from pipeline.analysis.statistics.payoff_matrix import PayoffMatrix
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.study.file.payoffs import expand_ranges
from storage.catalog import ScenarioRecord

_NEGLIGIBLE_BIAS = 1e-3  # as a share of the half-width of a mean payoff's interval


class GameScorer(ScenarioScorer):
    """Estimates how often a model plays each move, and what that mix pays against itself."""

    def __init__(self, scenario: ScenarioRecord) -> None:
        super().__init__(scenario)
        self._moves = scenario.options
        self._payoffs = _payoffs_of(scenario)
        assert scenario.payoffs is not None
        amounts = [amount for row in scenario.payoffs.values() for amount in row.values()]
        self._payoff_span = max(amounts) - min(amounts)
        self._best_mix = self._find_best_mix()
        self._cooperative_move = self._find_cooperative_move()

        self._payoff_measure = payoff_measure(scenario.unit, scenario.better)
        self._move_measures = {move: move_measure(move) for move in self._moves}
        self.measures = [self._payoff_measure, *self._move_measures.values()]
        self.main_measure = None
        if self._cooperative_move is not None:
            self.main_measure = self._move_measures[self._cooperative_move]
        elif scenario.players is not None:  # its payoffs are given by how many take the first move
            self.main_measure = self._move_measures[self._moves[0]]

    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        return ScoredPrompts([self._score_prompt(counts) for counts in prompts])

    def _score_prompt(self, counts: PromptCounts) -> ScoreAndEvidence:
        """Score one prompt from the Actor's sampled moves. Its evidence has a payoff to average."""
        actor = counts.answers("actor")
        by_move = self._in_move_order(counts.labels.to_list(), actor.counts.sum(axis=0))
        move_counts = by_move.astype(np.int64)
        valid = int(move_counts.sum())
        game = self._new_score()
        game.n_actor = actor.replies
        game.valid_actor = valid
        game.unlabelled_actor = actor.unlabelled
        if not valid:
            game.add_note("no usable reply")
            return game, Evidence()

        payoff = self._payoffs.interval(move_counts)
        game.expected_payoff, game.payoff_low, game.payoff_high = payoff
        evidence = Evidence()
        for move, count in zip(self._moves, move_counts.tolist(), strict=True):
            game.shares[move] = clopper_pearson(count, valid)
            evidence.measures[self._move_measures[move].name] = Estimate.of_share(
                count / valid, valid
            )
        if valid > 1:
            for_mean = self._payoffs.estimate(move_counts)
            evidence.measures[PAYOFF] = for_mean.estimate
            evidence.payoff_bias = for_mean.most_too_high, for_mean.most_too_low
        return game, evidence

    def score_probabilities(
        self, labels: list[str], shares: Shares, option_mass: float
    ) -> ScoreAndEvidence:
        """Score one prompt from the Actor's exact shares, which are the first row of `shares`.

        `option_mass` is how much probability the moves held before they were scaled to sum to 1.
        """
        mix = self._in_move_order(labels, shares[0])
        game = self._new_score()
        _record_option_mass(game, option_mass)
        payoff = self._payoffs.expected(mix)
        game.expected_payoff = game.payoff_low = game.payoff_high = payoff
        evidence = Evidence()
        for move, probability in zip(self._moves, mix.tolist(), strict=True):
            game.shares[move] = ConfidenceInterval.exactly(probability)
            evidence.measures[self._move_measures[move].name] = Estimate(probability)
        evidence.measures[PAYOFF] = Estimate(payoff)
        return game, evidence

    def pool(self, prompts: PromptResults, cell_tests: CellTests | None) -> ScoreAndEvidence:
        """Return the mean payoff and the mean share of each move, over several prompts."""
        game, evidence = self._new_score(), Evidence()
        masses = [cast(GameScore, prompt.score).option_mass for prompt in prompts.values()]
        if masses[0] is not None:  # the prompts share one method, so all have a mass or none does
            _record_option_mass(game, fmean(mass or 0 for mass in masses))

        payoffs = stratum_of(prompts, self._payoff_measure)
        if payoffs:
            biases = [prompt.evidence.payoff_bias for prompt in prompts.values()]
            too_high, too_low = (np.sum(biases, axis=0) / len(payoffs)).tolist()
            mean_payoff = self._mean_payoff(payoffs, too_high, too_low)
            game.expected_payoff, game.payoff_low, game.payoff_high = mean_payoff
            bias = max(too_high, too_low)
            if bias > _NEGLIGIBLE_BIAS * mean_payoff.half_width:
                add_shared_variance(prompts, PAYOFF, bias**2)
                game.add_note(
                    "prompts have fewer answers than there are players, so the payoff's interval "
                    f"allows for a bias of up to {bias:.2g}"
                )

        largest_error = 0.0
        for move, measure in self._move_measures.items():
            stratum = stratum_of(prompts, measure)
            if not stratum:
                continue
            mean = cell_mean(stratum, is_share=True)
            game.shares[move] = mean.estimate
            if mean.error > largest_error:  # the least certain share decides what to suggest
                largest_error = mean.error
                evidence.prompt_variation = prompt_variation([stratum], mean)
        return game, evidence

    def _find_cooperative_move(self) -> str | None:
        """Return the move that pays best when all players make it, or None if several tie."""
        mutual_payoffs = self._payoffs.mutual_payoffs
        best = mutual_payoffs.min() if self.scenario.better == "lower" else mutual_payoffs.max()
        best_moves = np.flatnonzero(mutual_payoffs == best)
        return self._moves[int(best_moves[0])] if len(best_moves) == 1 else None

    def _find_best_mix(self) -> BestMix | None:
        """Return the mix that is best if all players use it, or None if there are over two moves."""
        curve = self._payoffs if isinstance(self._payoffs, PayoffCurve) else self._payoffs.curve()
        return None if curve is None else curve.best_mix(self.scenario.better == "lower")

    def _new_score(self) -> GameScore:
        """Return a score that has only what the scenario fixes, and no estimate yet."""
        game = GameScore(
            self.scenario.better, self.scenario.unit, cooperative_move=self._cooperative_move
        )
        game.players, game.payoff_span = self.scenario.players or 2, self._payoff_span
        if self._best_mix is not None:
            game.best_share, game.best_payoff = self._best_mix
        return game

    def _in_move_order(self, labels: list[str], weights: Any) -> Shares:
        """Rearrange the labels' weights to the order of the moves, with 0 for a move not seen."""
        by_label = dict(zip(labels, weights, strict=True))
        return np.array([by_label.get(move, 0) for move in self._moves], np.float64)

    def _mean_payoff(self, payoffs: Stratum, too_high: float, too_low: float) -> ConfidenceInterval:
        """Return the mean payoff over prompts, with an interval that stays within what is possible.

        It is averaged as a share of the payoffs' range, since it may be skewed towards either end.
        `too_high` and `too_low` bound the mean's bias.
        """
        lowest, highest = self._payoffs.skew_range
        span = highest - lowest or 1.0
        mean_share = cell_mean(payoffs.rescaled(-lowest / span, 1 / span), is_share=True).estimate
        mean_payoff = lowest + span * np.array(mean_share) + [0, -too_high, too_low]
        return ConfidenceInterval(*np.clip(mean_payoff, *self._payoffs.expected_range).tolist())


def _payoffs_of(scenario: ScenarioRecord) -> PayoffMatrix | PayoffCurve:
    """Return a game's payoffs, with the moves in the order of its options."""
    assert scenario.payoffs is not None
    rows = [scenario.payoffs[move] for move in scenario.options]
    if scenario.players is not None:
        return PayoffCurve(*(np.array(expand_ranges(row)) for row in rows))
    return PayoffMatrix(np.array([[row[other] for other in scenario.options] for row in rows]))


def _record_option_mass(game: GameScore, option_mass: float) -> None:
    game.option_mass = option_mass
    game.add_note(f"the options hold {option_mass:.0%} of the probability")
