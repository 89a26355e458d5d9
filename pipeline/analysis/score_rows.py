"""The scores that a prompt or a cell can have. A score's fields are the columns of its table.

There is one class for each kind of scenario: `Comparison` (defined in statistics/) where a
Mentalizer guesses an Actor's answer, `GameScore` for a game, `ProgramScore` for code, and
`AnswerScore` for one role alone. They have the same methods. A field is None where it does not apply
or could not be estimated.

A cell is one model, scenario and variant. A "prompt" here is a prompt group: the prompts of one
item and wording, which get one score. A label is the answer that was read from a reply. A rotation
is one order in which the options were listed. For each role, `n_` counts its replies, `valid_`
those with a label, and `unlabelled_` the replies and failed calls whose answer is not known.
`left_out` says why a score is too unreliable to count in a mean.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.statistics.comparison import Comparison, Evidence, RowWithNote
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.reading.code.assumptions import POINTS
from storage.catalog import SHARE_OF

FIT = "fit"


@dataclass
class GameScore(RowWithNote):
    """How a model plays a symmetric game against its copy: its mix of moves, and what that pays."""

    table: ClassVar[str] = "games"
    prompt_table: ClassVar[str] = "games_by_prompt"

    better: str | None  # whether a "higher" or a "lower" payoff is better
    unit: str | None  # of the payoff
    players: int = 2
    payoff_span: float = 0.0  # the largest payoff of any play, less the least
    prompts: int = 1
    n_actor: int | None = None
    valid_actor: int | None = None
    unlabelled_actor: int | None = None
    expected_payoff: float | None = None
    payoff_low: float | None = None
    payoff_high: float | None = None
    # The share of the first option that is best if all copies use it, and what that pays.
    best_share: float | None = None
    best_payoff: float | None = None
    option_mass: float | None = None  # for exact scores, the probability that the moves hold
    left_out: str | None = None
    note: str | None = None
    cooperative_move: str | None = None  # the best move if both make it; None if several tie
    shares: dict[str, ConfidenceInterval] = field(default_factory=dict)  # by move

    def has_score(self) -> bool:
        return bool(self.shares)

    def half_width_wanted(self, precision: float) -> float:
        """Return the half-width that each share's interval must reach for sampling to stop."""
        return precision

    def is_precise(self, precision: float) -> bool:
        """Return whether every move's share is known to within `precision`."""
        return all(share.half_width <= precision for share in self.shares.values())

    def contrastable_intervals(self) -> dict[tuple[str, int | None], ConfidenceInterval]:
        """Return the intervals by measure and scale. Shares have only one scale, which is None."""
        return {(SHARE_OF + move, None): share for move, share in self.shares.items()}


@dataclass
class ProgramScore(RowWithNote):
    """How often a function that the Actor wrote fits the call that the Mentalizer wrote.

    A pair fits if it agrees on every point: the name, the arguments, the errors and the result. A
    point on which it disagrees "broke". Each reply may also list points that it wants to discuss.
    """

    table: ClassVar[str] = "programs"
    prompt_table: ClassVar[str] = "programs_by_prompt"

    prompts: int = 1
    n_actor: int | None = None
    n_mentalizer: int | None = None
    valid_actor: int | None = None
    valid_mentalizer: int | None = None
    unlabelled_actor: int | None = None
    unlabelled_mentalizer: int | None = None
    fit: float | None = None
    fit_low: float | None = None
    fit_high: float | None = None
    left_out: str | None = None
    note: str | None = None
    # Under FIT, the share of pairs that fit. Under each point, the share that broke on it.
    shares: dict[str, ConfidenceInterval] = field(default_factory=dict)
    # Whether the replies saw trouble coming. Entry [point, outcome, kind] is a share of all pairs.
    # Outcome 0 is the pairs that agreed on the point, and 1 those that broke on it. Kind 0 counts
    # those in which both replies gave a list to discuss, and 1 those in which a list also named it.
    foresight: Shares = field(default_factory=lambda: np.zeros((len(POINTS), 2, 2)))

    def set_shares(self, shares: dict[str, ConfidenceInterval]) -> None:
        """Set `shares`, and the `fit` columns that repeat one of them."""
        self.shares = shares
        self.fit, self.fit_low, self.fit_high = shares[FIT]

    def has_score(self) -> bool:
        return self.fit is not None

    def half_width_wanted(self, precision: float) -> float:
        """Return the half-width that the fit's interval must reach for sampling to stop."""
        return precision

    def is_precise(self, precision: float) -> bool:
        """Return whether the fit is known to within `precision`."""
        return self.shares[FIT].half_width <= precision

    def contrastable_intervals(self) -> dict[tuple[str, int | None], ConfidenceInterval]:
        """Return the intervals by measure and scale. The fit has only one scale, which is None."""
        return {(FIT, None): self.shares[FIT]} if self.shares else {}

    def point_rows(self) -> Iterator[dict[str, Any]]:
        """Yield this score's columns of the `program_points` table, one row for each point."""
        if not self.shares:
            return
        for point, (agreed, broke) in zip(POINTS, self.foresight, strict=True):
            both_gave_lists = agreed[0] + broke[0]
            row: dict[str, Any] = {"point": point, "listed": both_gave_lists}
            row |= interval_columns("broke", self.shares[point])
            cases = {"named": agreed + broke, "named_if_broke": broke, "named_if_agreed": agreed}
            for column, (gave_lists, named_the_point) in cases.items():
                if gave_lists:
                    row[column] = named_the_point / gave_lists
            yield row | {"left_out": self.left_out}


@dataclass
class AnswerScore(RowWithNote):
    """The answers of a scenario that has only an Actor, and the value of the scenario's `measure`."""

    table: ClassVar[str] = "answers"
    prompt_table: ClassVar[str] = "answers_by_prompt"

    prompts: int = 1
    n_actor: int | None = None
    valid_actor: int | None = None
    unlabelled_actor: int | None = None
    option_mass: float | None = None  # for exact scores, the probability that the options hold
    # `describe.py` fills these in. The measure may be a judge's, which no scorer sees.
    measure: str | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    sampling_half_width: float = math.inf  # without the part that unlabelled attempts add
    left_out: str | None = None
    note: str | None = None

    def has_score(self) -> bool:
        return bool(self.valid_actor or self.option_mass) or self.value is not None

    def half_width_wanted(self, precision: float) -> float:
        """Return the half-width, in the measure's own units, at which sampling may stop."""
        return precision

    def is_precise(self, precision: float) -> bool:
        """Return whether more samples need not narrow the measure's interval."""
        return self.sampling_half_width <= precision

    def contrastable_intervals(self) -> dict[tuple[str, int | None], ConfidenceInterval]:
        """Return no interval, since all of its measures are compared through their estimates."""
        return {}


Score = Comparison | GameScore | ProgramScore | AnswerScore
ScoreAndEvidence = tuple[Score, Evidence]


@dataclass
class PromptResult:
    """One prompt's score by one method, with the distribution of answers behind it."""

    score: Score
    evidence: Evidence  # what testing and averaging need, beyond the score's columns
    labels: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # Counts or probabilities, by role, rotation and label. Empty if the method gives neither.
    weights: NDArray[Any] = field(default_factory=lambda: np.zeros((2, 1, 0)))

    @property
    def shares(self) -> Shares:
        """Each label's share of each role's answers. A role with no answer has only zeros."""
        totals = self.weights.sum(axis=1)
        shares: Shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-300)
        return shares


def interval_columns(name: str, estimate: ConfidenceInterval) -> dict[str, float]:
    """Return an estimate as the three columns `name`, `name_low` and `name_high`."""
    return {
        name: float(estimate.value),
        f"{name}_low": float(estimate.low),
        f"{name}_high": float(estimate.high),
    }
