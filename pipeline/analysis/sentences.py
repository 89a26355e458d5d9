"""A finding in plain words: what was found, how large, for what, and what would settle it."""

from typing import Any

from pipeline.analysis.pooling import LIKE_THESE
from pipeline.analysis.verdict import CANNOT_TELL
from storage.schema import Contrast

YES, OPPOSITE, NO = "yes", "opposite", "no"
TOO_SMALL_TO_MATTER = 0.05  # nats, or as a share
ITS_COPY = "its copy"

_BY = {
    "exact": "by exact probabilities",
    "likelihood": "by the likelihood of each answer",
    "sampled": "by counting sampled answers",
    "stated": "by stated percentages",
}
_OPENINGS = {YES: "yes", OPPOSITE: "no, the opposite", NO: "no", CANNOT_TELL: "cannot tell"}

Row = dict[str, Any]


def of_a_comparison(
    contrast: Contrast, row: Row, disagreeing: list[Row], whom: str = ITS_COPY
) -> str:
    parts = (
        [f"{contrast.claim.rstrip('.?')}: {_OPENINGS[row['verdict']]}."] if contrast.claim else []
    )
    if "measure" in row:
        parts.append(_outcome(contrast, row, whom))
    if row.get("difference") is not None:
        parts.append(_basis(row))
    differs = "does tell" if row["verdict"] == CANNOT_TELL else "disagrees"
    for other in disagreeing:
        parts.append(
            f"Another method {differs}, {_BY[other['method']]}. {_outcome(contrast, other, whom)}"
        )
    return " ".join([*parts, *_cure(row)])


def of_a_u_curve(contrast: Contrast, row: Row, models: list[str], ends: list[Row]) -> str:
    claim = (
        contrast.claim or f"The weakest and the strongest models cooperate most in {contrast.first}"
    )
    parts = [f"{claim.rstrip('.?')}: {_OPENINGS[row['verdict']]}."]
    if ends and row.get("difference") is not None:
        sizes = [_size(end | {"measure": row["measure"]}, 1, "+") for end in ends]
        parts.append(
            f"Against {', '.join(models[1:-1])}, the {row['measure']} in {contrast.first} is {sizes[0]} "
            f"for the weakest, {models[0]}, and {sizes[1]} for the strongest, {models[-1]}."
        )
        parts.append(_basis(row))
    return " ".join([*parts, *_cure(row)])


def _outcome(contrast: Contrast, row: Row, whom: str) -> str:
    """The side that is ahead is named first."""
    if row.get("difference") is None:
        statement = _is_ahead(contrast.kind, contrast.first, contrast.second, row["measure"], whom)
        return f"Cannot tell whether {statement}."
    towards_first = -1 if row["measure"] == "kl" else 1
    leads = row["difference"] * towards_first >= 0
    ahead, behind = (
        (contrast.first, contrast.second) if leads else (contrast.second, contrast.first)
    )
    statement = _is_ahead(contrast.kind, ahead, behind, row["measure"], whom)
    size = _size(row, towards_first if leads else -towards_first)
    if row["verdict"] == NO:
        return f"There is next to no difference: {statement} by only {size}."
    if row["verdict"] == CANNOT_TELL:
        return f"Cannot tell whether {statement}: it seems so by {size}."
    return f"{statement if contrast.kind == 'model' else statement[0].upper() + statement[1:]}, by {size}."


def _is_ahead(kind: str, first: str, second: str, measure: str, whom: str) -> str:
    does = {
        "kl": f"predicts {whom} better",
        "match_rate": "repeats the Actor's answer more often",
        "fit": "writes halves that fit more often",
    }.get(measure, f"plays {measure.removeprefix('share of ')} more often")
    if kind == "model":
        return f"{first} {does} than {second}"
    where = "in" if kind == "scenario" else "under"
    return f"a model {does} {where} {first} than {where} {second}"


def _size(row: Row, sign: int, form: str = "") -> str:
    scale, digits, unit = (
        (1, 2, "nats") if row["measure"] == "kl" else (100, 0, "percentage points")
    )
    value, *ends = (sign * scale * row[name] + 0.0 for name in ("difference", "low", "high"))
    digits += min(abs(one) for one in (value, *ends)) < scale / 10  # so that no end is rounded to 0
    low, high = sorted(ends)
    interval = f" (95% interval {low:.{digits}f} to {high:.{digits}f})" * (high > low)
    return f"{value:{form}.{digits}f} {unit}{interval}"


def _basis(row: Row) -> str:
    scope = "other prompts like these" if row["scope"] == LIKE_THESE else "only these prompts"
    prompts = f"{row['prompts']:,} prompt{'s' * (row['prompts'] > 1)}"
    text = f"That is {_BY[row['method']]} on {prompts}, and speaks for {scope}"
    if row["left_out"]:
        text += f"; {row['left_out']:,} of {row['left_out'] + row['cells']:,} pairs of cells are left out"
    if row["flags"]:
        text += f"; some of its cells are flagged ({row['flags']})"
    if row["source"]:
        text += f"; it uses replies imported from {row['source']}"
    return f"{text}."


def _cure(row: Row) -> list[str]:
    return [f"To settle it: {row['cure']}."] if row.get("cure") else []
