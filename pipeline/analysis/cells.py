"""Everything that is computed from one cell alone."""

from dataclasses import dataclass

import polars as pl

from pipeline.analysis.counts import ROLES, CellCounts
from pipeline.analysis.scorers import Score, Scorer
from pipeline.reading.choices import merged_options
from storage.layout import CellKey
from storage.schema import CellRecord, ScenarioRecord

_ONE_POSITION_WORTH_A_NOTE = 0.8


@dataclass
class CellResult:
    key: CellKey
    method: str
    weights: pl.DataFrame  # label, and for each role its count (sampled) or probability (exact)
    score: Score
    positions: pl.DataFrame | None = None
    served_model: str | None = None
    stopped: str | None = None

    @property
    def place(self) -> dict[str, str]:
        return self.key._asdict() | {"method": self.method}

    def row(self) -> dict[str, object]:
        """Of the score's table."""
        return {
            **self.place,
            "served_model": self.served_model,
            "stopped": self.stopped,
            **vars(self.score),
        }


def sampled_result(record: CellRecord, scorer: Scorer, counts: CellCounts) -> CellResult:
    result = CellResult(record.key, "sampled", counts.totals(), scorer.sampled(counts))
    if 1 < record.rotations == len(set(merged_options(scorer.scenario).values())):
        result.positions = _positions(counts, scorer.scenario)
    for note in _notes(record, counts, result.positions):
        result.score.add_note(note)
    return result


def exact_result(record: CellRecord, scorer: Scorer, scores: pl.DataFrame) -> CellResult | None:
    """None unless every role and rotation has scores for the scenario as it now stands."""
    scenario = scorer.scenario
    scores = scores.filter(pl.col("fingerprint") == pl.lit(record.exact_fingerprint, pl.String))
    whole = len(scores) == len(record.roles) * record.rotations * len(scenario.options)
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
    return CellResult(record.key, "exact", weights, scorer.exact(weights, option_mass))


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


def _notes(record: CellRecord, counts: CellCounts, positions: pl.DataFrame | None) -> list[str]:
    notes = list(record.notes)
    invalid = dict(counts.invalid.group_by("role").agg(pl.sum("count")).rows())
    if any(counts.replies[role] < 2 * count for role, count in invalid.items()):
        notes.append("most replies of a role are invalid")
    if any(counts.replies[role] < record.samples for role in record.roles):
        notes.append(f"fewer than the {record.samples:,} samples planned")
    if record.thinking_off and counts.reasoned:
        notes.append(f"{counts.reasoned:,} replies show reasoning although thinking is off")
    if len(counts.served) > 1:
        served = ", ".join(f"{name} ({count:,})" for name, count in counts.served.head(5).rows())
        notes.append(f"the served model changed: {served}")
    if positions is not None:
        for role, position, _, share in positions.rows():
            if share >= _ONE_POSITION_WORTH_A_NOTE:
                notes.append(f"the {role} takes position {position} in {share:.0%} of answers")
    return notes
