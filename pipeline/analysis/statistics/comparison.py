"""One Actor against one Mentalizer: a row of the `kl` table, or of `by_prompt`."""

from dataclasses import dataclass, field
from typing import ClassVar

from pipeline.analysis.statistics.permutation import Test
from pipeline.analysis.statistics.uncertainty import Estimate, Measured

_CLOSE_ENOUGH = 0.1  # of kl, as a half-width


class Noted:
    """A row with a `note`."""

    note: str | None

    def add_note(self, note: str) -> None:
        self.note = f"{self.note}; {note}" if self.note else note


@dataclass
class Comparison(Noted):
    table: ClassVar[str] = "kl"
    prompt_table: ClassVar[str] = "by_prompt"

    verdict: str | None = None
    verdict_reason: str | None = None
    prompts: int = 1
    n_actor: int | None = None
    n_mentalizer: int | None = None
    valid_actor: int | None = None
    valid_mentalizer: int | None = None
    unlabelled_actor: int | None = None
    unlabelled_mentalizer: int | None = None
    unlabelled_cause: str | None = None
    distinct_actor: int | None = None
    distinct_mentalizer: int | None = None
    kl: float | None = None
    kl_low: float | None = None
    kl_high: float | None = None
    kl_excess: float | None = None
    kl_least: float | None = None
    kl_most: float | None = None
    kl_reverse: float | None = None
    noise_floor: float | None = None
    noise_ceiling: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    p_closest: float | None = None
    smoothing: float | None = None
    universe_size: int | None = None
    undersampled: bool = False
    single_answer: bool = False
    hit_rate: float | None = None
    hit_rate_low: float | None = None
    hit_rate_high: float | None = None
    hit_rate_all: float | None = None
    hit_ceiling: float | None = None
    pairs: int | None = None
    match_rate: float | None = None
    match_rate_low: float | None = None
    match_rate_high: float | None = None
    match_excess: float | None = None
    match_excess_low: float | None = None
    match_excess_high: float | None = None
    self_agreement: float | None = None
    self_agreement_low: float | None = None
    self_agreement_high: float | None = None
    distance: float | None = None
    distance_low: float | None = None
    distance_high: float | None = None
    js: float | None = None
    entropy_actor: float | None = None
    entropy_mentalizer: float | None = None
    option_mass: float | None = None
    left_out: str | None = None
    note: str | None = None

    def estimate(self, measure: str) -> Estimate | None:
        values = [getattr(self, f"{measure}{end}") for end in ("", "_low", "_high")]
        return None if None in values else Estimate(*values)

    def set(self, measure: str, estimate: Estimate) -> None:
        for end, value in zip(("", "_low", "_high"), estimate, strict=True):
            setattr(self, f"{measure}{end}", float(value))

    def has_score(self) -> bool:
        return self.kl is not None

    def half_width_wanted(self, precision: float) -> float:
        return max(precision, _CLOSE_ENOUGH * (self.kl or 0))

    def is_precise(self, precision: float) -> bool:
        kl = self.estimate("kl")
        return kl is not None and kl.half_width <= self.half_width_wanted(precision)

    def estimates(self) -> dict[tuple[str, int | None], Estimate]:
        """By measure and scale: two can be contrasted only if they have both in common."""
        scales = dict.fromkeys(("distance", "hit_rate", "self_agreement", "match_rate")) | {
            "kl": self.universe_size
        }
        return {key: found for key in scales.items() if (found := self.estimate(key[0]))}


@dataclass(frozen=True)
class PromptsVary:
    """A mean's interval is mostly the spread of its prompts, so more samples would not narrow it."""

    varies_by: str  # wordings or items
    count: int  # of those
    error: float

    def cure(self, half_width: float) -> str:
        """Rough, as the spread of a few prompts is itself little known."""
        needed = self.count * (2.2 * self.error / max(half_width, 1e-3)) ** 2
        needed = float(f"{max(needed, 2 * self.count, 8):.1g}")
        return f"its {self.count:,} {self.varies_by} vary; try about {needed:,.0f} {self.varies_by}"


@dataclass
class Evidence:
    """What stands behind a row, and is needed to judge it and to pool it with others."""

    measures: dict[str, Measured] = field(default_factory=dict)  # as effects take them
    test: Test | None = None
    retest: Test | None = None  # with the unlabelled attempts at their least favourable
    prompts_vary: PromptsVary | None = None
    lacks: str | None = None  # why a role has no replies, if no sweep of this cell would give any
    why_partial: str | None = None  # if over a tenth of the cell's prompts are not in its means
