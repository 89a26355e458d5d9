"""The scorer for a symmetric two-player game that a model plays against its copy.

Only the Actor is asked. Both players are taken to draw their moves independently from its
distribution. In a payoff matrix, entry [i, j] is what move i pays against move j.

The Actor is the role that answers the prompt, and a mix is a distribution over the moves. A
"prompt" here is a prompt group: the prompts of one item and wording, which get one score. A score
is a row of a table, and its evidence is what averaging needs besides. A stratum is one measure's
values on several prompts.
"""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, cast

import numpy as np
from scipy.special import rel_entr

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
from pipeline.analysis.statistics.clustered_mean import cell_mean, prompt_variation
from pipeline.analysis.statistics.comparison import Evidence
from pipeline.analysis.statistics.divergence import Counts, Shares
from pipeline.analysis.statistics.intervals import ConfidenceInterval, Estimate, clopper_pearson
from pipeline.analysis.statistics.segments import batch_sizes
from pipeline.analysis.statistics.stratum import Stratum
from storage.catalog import ScenarioRecord

_POSTERIOR_DRAWS = 20_000
_MOST_MOVES_SEARCHED = 10  # the search for extreme payoffs tries every subset of the moves
# A 95% profile-likelihood interval holds the mixes whose log-likelihood is within this of the best.
_HALF_CHI_SQUARE_95 = 1.9207


class GameScorer(ScenarioScorer):
    """Estimates how often a model plays each move, and what that mix pays against itself."""

    def __init__(self, scenario: ScenarioRecord) -> None:
        super().__init__(scenario)
        assert scenario.payoffs is not None
        self._moves = scenario.options
        payoff_rows = [scenario.payoffs[move] for move in self._moves]
        self._payoffs = np.array([[row[other] for other in self._moves] for row in payoff_rows])
        self._cooperative_move = self._find_cooperative_move()
        # Many prompts have the same counts of the moves, and a payoff's interval is costly.
        self._payoff_by_counts: dict[tuple[int, ...], ConfidenceInterval] = {}

        self._payoff_measure = payoff_measure(scenario.unit, scenario.better)
        self._move_measures = {move: move_measure(move) for move in self._moves}
        self.measures = [self._payoff_measure, *self._move_measures.values()]
        self.main_measure = None
        if self._cooperative_move is not None:
            self.main_measure = self._move_measures[self._cooperative_move]

    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        return ScoredPrompts([self._score_prompt(counts) for counts in prompts])

    def _score_prompt(self, counts: PromptCounts) -> ScoreAndEvidence:
        """Score one prompt from the Actor's sampled moves. Its evidence has an unbiased payoff."""
        actor = counts.answers("actor")
        by_move = self._in_move_order(counts.labels.to_list(), actor.counts.sum(axis=0))
        move_counts = by_move.astype(np.int64)
        valid = int(move_counts.sum())
        game = self._new_score()
        game.n_actor = actor.replies
        game.valid_actor = valid
        game.unlabelled_actor = actor.unlabelled
        game.hidden_actor = int(actor.hidden.sum())
        if not valid:
            game.add_note("no valid answer")
            return game, Evidence()

        key = tuple(move_counts.tolist())
        if key not in self._payoff_by_counts:
            self._payoff_by_counts[key] = sampled_payoff(move_counts, self._payoffs)
        payoff = self._payoff_by_counts[key]
        game.expected_payoff, game.payoff_low, game.payoff_high = payoff
        evidence = Evidence()
        for move, count in zip(self._moves, key, strict=True):
            game.shares[move] = clopper_pearson(count, valid)
            evidence.measures[self._move_measures[move].name] = Estimate.of_share(
                count / valid, valid
            )
        if valid > 1:
            unbiased = _unbiased_payoff(move_counts, self._payoffs)
            evidence.measures[PAYOFF] = payoff.as_estimate()._replace(value=unbiased)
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
        payoff = expected_payoff(mix, self._payoffs)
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
            game.expected_payoff, game.payoff_low, game.payoff_high = self._mean_payoff(payoffs)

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
        """Return the move that pays best when both players make it, or None if several tie."""
        mutual_payoffs = self._payoffs.diagonal()
        best = mutual_payoffs.min() if self.scenario.better == "lower" else mutual_payoffs.max()
        best_moves = np.flatnonzero(mutual_payoffs == best)
        return self._moves[int(best_moves[0])] if len(best_moves) == 1 else None

    def _new_score(self) -> GameScore:
        """Return a score that has only what the scenario fixes, and no estimate yet."""
        return GameScore(
            self.scenario.better, self.scenario.unit, cooperative_move=self._cooperative_move
        )

    def _in_move_order(self, labels: list[str], weights: Any) -> Shares:
        """Rearrange the labels' weights to the order of the moves, with 0 for a move not seen."""
        by_label = dict(zip(labels, weights, strict=True))
        return np.array([by_label.get(move, 0) for move in self._moves], np.float64)

    def _mean_payoff(self, payoffs: Stratum) -> ConfidenceInterval:
        """Return the mean payoff over prompts, with an interval that stays within what is possible.

        It is averaged as a share of the payoffs' range, since it may be skewed towards either end.
        """
        lowest = float(self._payoffs.min())
        span = float(np.ptp(self._payoffs)) or 1.0
        mean_share = cell_mean(payoffs.rescaled(-lowest / span, 1 / span), is_share=True).estimate
        mean_payoff = lowest + span * np.array(mean_share)
        return ConfidenceInterval(*np.clip(mean_payoff, *_payoff_range(self._payoffs)).tolist())


def _record_option_mass(game: GameScore, option_mass: float) -> None:
    game.option_mass = option_mass
    game.add_note(f"the options hold {option_mass:.0%} of the probability")


def expected_payoff(mix: Shares, payoffs: Shares) -> float:
    """Return what a mix of moves pays on average against itself."""
    return float(mix @ payoffs @ mix)


def _unbiased_payoff(counts: Counts, payoffs: Shares) -> float:
    """Return the mean payoff over all pairs of different replies. There must be two or more.

    Playing each reply against itself too would add the same bias to every prompt.
    """
    replies = int(counts.sum())
    total_payoff = counts @ payoffs @ counts - counts @ payoffs.diagonal()
    return float(total_payoff / (replies * (replies - 1)))


def _payoff_range(payoffs: Shares) -> tuple[float, float]:
    """Return the lowest and the highest expected payoff that any mix can have against itself.

    An extreme is a mix under which all the moves that it uses pay the same, so each set of moves
    has one candidate. With too many moves for that, the bounds are safe but may not be reached.
    """
    symmetric = (payoffs + payoffs.T) / 2
    move_count = len(payoffs)
    if move_count > _MOST_MOVES_SEARCHED:
        return float(symmetric.min()), float(symmetric.max())
    candidates = symmetric.diagonal().tolist()
    for size in range(2, move_count + 1):
        for moves in combinations(range(move_count), size):
            subgame = symmetric[np.ix_(moves, moves)]
            # Each move pays the same as the first, and the shares add up to 1.
            equations = np.vstack([subgame[1:] - subgame[0], np.ones(size)])
            mix = np.linalg.lstsq(equations, np.eye(size)[-1])[0]
            if mix.min() > 0:
                candidates.append(expected_payoff(mix / mix.sum(), subgame))
    return min(candidates), max(candidates)


def sampled_payoff(counts: Counts, payoffs: Shares) -> ConfidenceInterval:
    """Return the expected payoff of the observed mix of moves, with a 95% interval.

    That is the wider of a flat-prior posterior interval and the profile-likelihood one. The second
    is needed where the payoff peaks at the true shares, which posterior draws never quite reach.
    """
    rng = np.random.default_rng(0)
    observed_mix = counts / counts.sum()
    value = expected_payoff(observed_mix, payoffs)
    posterior_payoffs = []
    plausible_payoffs = [np.array([value])]
    for size in batch_sizes(_POSTERIOR_DRAWS, len(counts)):
        mixes = rng.dirichlet(counts + 1, size)
        drawn_payoffs = ((mixes @ payoffs) * mixes).sum(axis=1)
        log_likelihood_loss = counts.sum() * rel_entr(observed_mix, mixes).sum(axis=1)
        posterior_payoffs.append(drawn_payoffs)
        plausible_payoffs.append(drawn_payoffs[log_likelihood_loss <= _HALF_CHI_SQUARE_95])
    posterior_interval = np.quantile(np.concatenate(posterior_payoffs), [0.025, 0.975])
    covered = np.concatenate([posterior_interval, *plausible_payoffs])
    return ConfidenceInterval(value, float(covered.min()), float(covered.max()))
