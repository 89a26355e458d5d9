"""A symmetric game played against a copy."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.special import rel_entr

from pipeline.analysis.divergence import Counts, Shares, shares
from pipeline.analysis.permutation import batches
from pipeline.analysis.uncertainty import Estimate

_DRAWS = 20_000
_HALF_CHI_SQUARE_95 = 1.9207


@dataclass
class Game:
    table: ClassVar[str] = "games"

    better: str | None
    unit: str | None
    n_actor: int | None = None
    valid_actor: int | None = None
    unlabelled_actor: int | None = None
    expected_payoff: float | None = None
    payoff_low: float | None = None
    payoff_high: float | None = None
    note: str | None = None
    shares: dict[str, Estimate] = field(default_factory=dict)

    def add_note(self, note: str) -> None:
        self.note = f"{self.note}; {note}" if self.note else note

    def has_score(self) -> bool:
        return bool(self.shares)

    def is_precise(self, precision: float) -> bool:
        return all((share.high - share.low) / 2 <= precision for share in self.shares.values())

    def estimates(self) -> dict[tuple[str, int | None], Estimate]:
        return {(f"share of {move}", None): share for move, share in self.shares.items()}


def expected_payoff(p: Shares, payoffs: Shares) -> float:
    return float(p @ payoffs @ p)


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
