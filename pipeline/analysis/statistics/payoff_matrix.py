"""The expected payoff of a symmetric two-player game, in which both players use the same mix.

A mix is a distribution over the moves. In the matrix, entry [i, j] is what move i pays against move j.
"""

from itertools import combinations

import numpy as np
from scipy.special import rel_entr

from pipeline.analysis.statistics.divergence import Counts, Floats, Shares
from pipeline.analysis.statistics.intervals import Bounds, ConfidenceInterval
from pipeline.analysis.statistics.payoff_curve import PayoffCurve, PayoffEstimate
from pipeline.analysis.statistics.segments import batch_sizes

_POSTERIOR_DRAWS = 20_000
_MOST_MOVES_SEARCHED = 10  # the search for extreme payoffs tries every subset of the moves
# A 95% profile-likelihood interval holds the mixes whose log-likelihood is within this of the best.
_HALF_CHI_SQUARE_95 = 1.9207


class PayoffMatrix:
    """What a mix pays against a copy that uses it too. `PayoffCurve` is the same for more players."""

    def __init__(self, payoffs: Floats) -> None:
        self._payoffs = payoffs
        self.mutual_payoffs = payoffs.diagonal()  # what each move pays if both make it
        # The ends away from which the payoffs of different prompts may be skewed.
        self.skew_range: Bounds = float(payoffs.min()), float(payoffs.max())
        # Many prompts have the same counts of the moves, and an interval is costly.
        self._interval_by_counts: dict[tuple[int, ...], ConfidenceInterval] = {}

    @property
    def expected_range(self) -> Bounds:
        """The lowest and the highest expected payoff of any mix."""
        return _payoff_range(self._payoffs)

    def curve(self) -> PayoffCurve | None:
        """Return the game as a function of the first move's share, or None if it has over two moves."""
        if len(self._payoffs) > 2:
            return None
        # A curve takes the payoffs against no first move, and then against one.
        return PayoffCurve(*self._payoffs[:, ::-1])

    def expected(self, mix: Shares) -> float:
        """Return the expected payoff of a mix."""
        return expected_payoff(mix, self._payoffs)

    def interval(self, counts: Counts) -> ConfidenceInterval:
        """Return what the observed mix pays, with a 95% interval."""
        key = tuple(counts.tolist())
        if key not in self._interval_by_counts:
            self._interval_by_counts[key] = sampled_payoff(counts, self._payoffs)
        return self._interval_by_counts[key]

    def estimate(self, counts: Counts) -> PayoffEstimate:
        """Return an unbiased estimate to average over prompts, with the error of the mix's interval."""
        unbiased = _unbiased_payoff(counts, self._payoffs)
        return PayoffEstimate(self.interval(counts).as_estimate()._replace(value=unbiased))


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
