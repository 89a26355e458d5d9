"""A symmetric game played against a copy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import ClassVar

import numpy as np
from scipy.special import rel_entr

from pipeline.analysis.many_prompts import measure_by_prompt, prompts_vary
from pipeline.analysis.pooling import mean_over
from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.comparison import Evidence, Noted
from pipeline.analysis.statistics.divergence import Counts, Shares, shares
from pipeline.analysis.statistics.permutation import batches
from pipeline.analysis.statistics.uncertainty import Estimate, Measured
from pipeline.analysis.verdict import unlabelled_share
from storage.schema import Question

SHARE_OF = "share of "  # with a move, the name of a measure
_DRAWS = 20_000
_MOST_MOVES_SEARCHED = 10
_HALF_CHI_SQUARE_95 = 1.9207


@dataclass
class Game(Noted):
    table: ClassVar[str] = "games"
    prompt_table: ClassVar[str] = "games_by_prompt"

    better: str | None
    unit: str | None
    prompts: int = 1
    n_actor: int | None = None
    valid_actor: int | None = None
    unlabelled_actor: int | None = None
    expected_payoff: float | None = None
    payoff_low: float | None = None
    payoff_high: float | None = None
    option_mass: float | None = None
    left_out: str | None = None
    note: str | None = None
    moves: list[str] = field(default_factory=list)
    cooperative: str | None = None  # the move that is best if both make it, unless several tie
    shares: dict[str, Estimate] = field(default_factory=dict)

    @property
    def cooperation(self) -> str | None:
        """The name of the measure that is the cooperative move's share."""
        return None if self.cooperative is None else SHARE_OF + self.cooperative

    def move_rows(self) -> list[dict[str, object]]:
        return [
            {"move": move, "is_cooperative": move == self.cooperative, "left_out": self.left_out}
            | dict(zip(("share", "share_low", "share_high"), share, strict=True))
            for move, share in self.shares.items()
        ]

    def hidden_share(self, measure: str) -> tuple[float, float]:
        """How far down and up the attempts with no label could take a move's share."""
        share = self.estimates().get((measure, None))
        unlabelled = unlabelled_share(self.unlabelled_actor, self.valid_actor)
        return (share.value * unlabelled, (1 - share.value) * unlabelled) if share else (0.0, 0.0)

    def has_score(self) -> bool:
        return bool(self.shares)

    def is_precise(self, precision: float) -> bool:
        return all(share.half_width <= precision for share in self.shares.values())

    def half_width_wanted(self, precision: float) -> float:
        return precision

    def share_measures(self) -> list[str]:
        return [SHARE_OF + move for move in self.moves]

    def estimates(self) -> dict[tuple[str, int | None], Estimate]:
        return {(SHARE_OF + move, None): share for move, share in self.shares.items()}


def score_moves(game: Game, counts: Counts, payoffs: Shares) -> tuple[Game, Evidence]:
    game.valid_actor = valid = int(counts.sum())
    if not valid:
        game.add_note("no valid answer")
        return game, Evidence()
    payoff = sampled_payoff(counts, payoffs)
    evidence = _filled(game, payoff, [uncertainty.share(n, valid) for n in counts.tolist()])
    if valid > 1:  # a reply is not played against itself, or the bias would add up over prompts
        unbiased = (counts @ payoffs @ counts - counts @ payoffs.diagonal()) / (valid * (valid - 1))
        evidence.measures["payoff"] = payoff.measured()._replace(value=float(unbiased))
    return game, evidence


def score_shares(game: Game, p: Shares, payoffs: Shares) -> tuple[Game, Evidence]:
    game.add_note(f"the options hold {game.option_mass:.0%} of the probability")
    payoff = Estimate.exactly(expected_payoff(p, payoffs))
    evidence = _filled(game, payoff, [Estimate.exactly(share) for share in p.tolist()])
    evidence.measures["payoff"] = payoff.measured()
    return game, evidence


def pooled_game(
    game: Game, prompts: Mapping[Question, tuple[Game, Evidence]], payoffs: Shares
) -> tuple[Game, Evidence]:
    rows, evidence = [row for row, _ in prompts.values()], Evidence()
    by_prompt = {question: own for question, (_, own) in prompts.items()}
    if rows[0].option_mass is not None:
        game.option_mass = fmean(row.option_mass or 0 for row in rows)
        game.add_note(f"the options hold {game.option_mass:.0%} of the probability")
    if measured := measure_by_prompt(by_prompt, "payoff"):
        # As a share of its range, since it may be skewed towards either end.
        least, span = float(payoffs.min()), float(np.ptp(payoffs)) or 1.0
        scaled = {
            q: Measured((m.value - least) / span, m.error / span) for q, m in measured.items()
        }
        ends = mean_over([scaled], is_share=True).estimate
        possible = np.clip([least + span * end for end in ends], *payoff_range(payoffs))
        game.expected_payoff, game.payoff_low, game.payoff_high = possible.tolist()
    widest = 0.0
    for move, name in zip(game.moves, game.share_measures(), strict=True):
        if measured := measure_by_prompt(by_prompt, name):
            game.shares[move] = (mean := mean_over([measured], is_share=True)).estimate
            if mean.error > widest:
                widest = mean.error
                evidence.prompts_vary = prompts_vary(measured, mean)
    return game, evidence


def _filled(game: Game, payoff: Estimate, of_moves: list[Estimate]) -> Evidence:
    game.expected_payoff, game.payoff_low, game.payoff_high = payoff
    game.shares = dict(zip(game.moves, of_moves, strict=True))
    return Evidence({name: share.measured() for (name, _), share in game.estimates().items()})


def expected_payoff(p: Shares, payoffs: Shares) -> float:
    return float(p @ payoffs @ p)


def payoff_range(payoffs: Shares) -> tuple[float, float]:
    """Return the lowest and the highest expected payoff that any mix can have against itself.

    An extreme is a mix under which all the moves that it uses pay the same, so each set of moves
    has one candidate. With too many moves for that, the bounds are safe but may not be reached.
    """
    symmetric, count = (payoffs + payoffs.T) / 2, len(payoffs)
    if count > _MOST_MOVES_SEARCHED:
        return float(symmetric.min()), float(symmetric.max())
    candidates = symmetric.diagonal().tolist()
    for size in range(2, count + 1):
        for moves in combinations(range(count), size):
            part = symmetric[np.ix_(moves, moves)]
            equations = np.vstack([part[1:] - part[0], np.ones(size)])
            mix = np.linalg.lstsq(equations, np.eye(size)[-1])[0]
            if mix.min() > 0:
                candidates.append(expected_payoff(mix / mix.sum(), part))
    return min(candidates), max(candidates)


def sampled_payoff(counts: Counts, payoffs: Shares) -> Estimate:
    """The wider of a flat-prior posterior interval and the profile-likelihood one.

    The second is needed where the payoff peaks at the true shares, which draws never quite reach.
    """
    rng, p = np.random.default_rng(0), shares(counts)
    value = expected_payoff(p, payoffs)
    posterior, plausible = [], [np.array([value])]
    for size in batches(_DRAWS, len(counts)):
        draws = rng.dirichlet(counts + 1, size)
        posterior.append(((draws @ payoffs) * draws).sum(axis=1))
        likely = counts.sum() * rel_entr(p, draws).sum(axis=1) <= _HALF_CHI_SQUARE_95
        plausible.append(posterior[-1][likely])
    bounds = np.concatenate([np.quantile(np.concatenate(posterior), [0.025, 0.975]), *plausible])
    return Estimate(value, float(bounds.min()), float(bounds.max()))
