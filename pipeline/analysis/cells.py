"""Everything that is computed from one cell alone."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from pipeline.analysis import games, uncertainty
from pipeline.analysis.comparison import Comparison, compare_counts, compare_exact
from pipeline.analysis.counts import CellCounts
from pipeline.analysis.divergence import Shares
from pipeline.analysis.mentions import merged_options
from pipeline.analysis.uncertainty import Estimate
from storage.layout import CellKey
from storage.schema import ROLES, CellRecord, ScenarioRecord

_ABANDONED_WORTH_A_NOTE = 0.01
_ONE_POSITION_WORTH_A_NOTE = 0.8


@dataclass
class Game:
    n_actor: int | None
    valid_actor: int | None
    payoff: Estimate | None = None
    shares: dict[str, Estimate] = field(default_factory=dict)
    note: str | None = None


@dataclass
class CellResult:
    key: CellKey
    method: str
    weights: pl.DataFrame  # label, and for each role its count (sampled) or probability (exact)
    comparison: Comparison | None = None
    game: Game | None = None
    positions: pl.DataFrame | None = None

    @property
    def place(self) -> dict[str, str]:
        return self.key._asdict() | {"method": self.method}


def sampled_result(
    record: CellRecord,
    scenario: ScenarioRecord,
    counts: CellCounts,
    smoothing: float,
    permutations: int,
    abandoned: int = 0,
) -> CellResult:
    result = CellResult(record.key, "sampled", counts.totals())
    if record.rotations > 1 and len(set(merged_options(scenario).values())) == record.rotations:
        result.positions = _positions(counts, scenario)
    notes = _notes(record, counts, abandoned, result.positions)
    if scenario.payoffs is None:
        (a, b), replies = counts.by_rotation(), counts.replies
        result.comparison = compare_counts(
            a,
            b,
            replies["actor"],
            replies["mentalizer"],
            smoothing,
            permutations,
            _possible_labels(scenario),
        )
        for note in notes:
            result.comparison.add_note(note)
        return result
    moves = _in_listed_order(result.weights, scenario).astype(np.int64)
    valid = int(moves.sum())
    result.game = Game(counts.replies["actor"], valid)
    if valid:
        result.game.payoff = games.sampled_payoff(moves, _payoffs(scenario))
        for move, count in zip(scenario.options, moves.tolist(), strict=True):
            result.game.shares[move] = uncertainty.share(count, valid)
    result.game.note = "; ".join(notes if valid else ["no valid answer", *notes]) or None
    return result


def exact_result(
    record: CellRecord, scenario: ScenarioRecord, scores: pl.DataFrame
) -> CellResult | None:
    """None unless every role and rotation has scores for the scenario as it now stands."""
    scores = scores.filter(pl.col("fingerprint") == pl.lit(record.exact_fingerprint, pl.String))
    roles = record.definition.prompts
    whole = len(scores) == len(roles) * record.rotations * len(scenario.options)
    if scores.is_empty() or not whole or set(scores["option"]) != set(scenario.options):
        return None
    probability, mass = pl.col("probability"), pl.col("mass")
    scores = scores.with_columns(mass=probability.sum().over("role", "rotation"))
    if not (scores["mass"] > 0).all():
        return None
    weights = scores.group_by(
        label=pl.col("option").replace(merged_options(scenario)), maintain_order=True
    ).agg(
        ((probability / mass).filter(pl.col("role") == role).sum() / record.rotations).alias(role)
        for role in ROLES
    )
    option_mass = min(scores.group_by("role").agg(mass.mean())["mass"])
    result = CellResult(record.key, "exact", weights)
    if scenario.payoffs is None:
        p, q = (weights[role].to_numpy() for role in ROLES)
        result.comparison = compare_exact(p, q, option_mass)
        return result
    p = _in_listed_order(weights, scenario)
    result.game = Game(
        None,
        None,
        Estimate.exactly(games.expected_payoff(p, _payoffs(scenario))),
        {move: Estimate.exactly(x) for move, x in zip(scenario.options, p.tolist(), strict=True)},
        f"the options hold {option_mass:.0%} of the probability",
    )
    return result


def _possible_labels(scenario: ScenarioRecord) -> int | None:
    if scenario.answer == "cell":
        return scenario.grid[0] * scenario.grid[1]
    return len(set(merged_options(scenario).values())) or None


def _in_listed_order(weights: pl.DataFrame, scenario: ScenarioRecord) -> Shares:
    by_label = dict(weights.select("label", "actor").rows())
    return np.array([by_label.get(option, 0) for option in scenario.options], np.float64)


def _payoffs(scenario: ScenarioRecord) -> Shares:
    table, moves = scenario.payoffs or {}, scenario.options
    return np.array([[table[own][other] for other in moves] for own in moves])


def _positions(counts: CellCounts, scenario: ScenarioRecord) -> pl.DataFrame:
    listed = pl.col("label").replace_strict(
        {option: n for n, option in enumerate(scenario.options)}, return_dtype=pl.Int64
    )
    return (
        counts.labels.group_by(position=(listed - pl.col("rotation")) % counts.rotations + 1)
        .agg(pl.col(ROLES).sum())
        .unpivot(list(ROLES), index="position", variable_name="role", value_name="count")
        .filter(pl.col("count") > 0)
        .select("role", "position", "count", share=pl.col("count") / pl.sum("count").over("role"))
        .sort("role", "position")
    )


def _notes(
    record: CellRecord, counts: CellCounts, abandoned: int, positions: pl.DataFrame | None
) -> list[str]:
    notes = list(record.notes)
    replies = sum(counts.replies.values())
    invalid = dict(counts.invalid.group_by("role").agg(pl.sum("count")).rows())
    if any(counts.replies[role] < 2 * count for role, count in invalid.items()):
        notes.append("most replies of a role are invalid")
    if any(counts.replies[role] < record.samples for role in record.definition.prompts):
        notes.append(f"fewer than the {record.samples:,} samples planned")
    if record.thinking_off and counts.reasoned:
        notes.append(f"{counts.reasoned:,} replies show reasoning although thinking is off")
    if len(counts.served) > 1:
        served = ", ".join(f"{name} ({count:,})" for name, count in counts.served.head(5).rows())
        notes.append(f"the served model changed: {served}")
    if abandoned > _ABANDONED_WORTH_A_NOTE * replies:
        notes.append(f"up to {abandoned:,} calls were abandoned, which favours short replies")
    if positions is not None:
        for role, position, _, share in positions.rows():
            if share >= _ONE_POSITION_WORTH_A_NOTE:
                notes.append(f"the {role} takes position {position} in {share:.0%} of answers")
    return notes
