"""A finding in plain words: what was found, how large, for what, and what would settle it."""

from collections.abc import Sequence

from pipeline.analysis import decisions
from pipeline.analysis.decisions import NO, OPPOSITE, YES, Row, has_size
from pipeline.analysis.games import SHARE_OF
from pipeline.analysis.pooling import LIKE_THESE
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.text import counted
from storage.schema import U_CURVE, Contrast

ITS_COPY = "its copy"

_BY = {
    "exact": "by exact probabilities",
    "likelihood": "by the likelihood of each answer",
    "sampled": "by counting sampled answers",
    "stated": "by stated percentages",
}
_OPENINGS = {YES: "yes", OPPOSITE: "no, the opposite", NO: "no", CANNOT_TELL: "cannot tell"}
_MOST_NAMED = 3


def of_a_comparison(
    contrast: Contrast,
    row: Row,
    disagreeing: Sequence[Row] = (),
    besides: Sequence[Row] = (),
    whom: str = ITS_COPY,
) -> str:
    """`disagreeing` are by other methods, and `besides` on other measures."""
    parts = [_answer(contrast.claim, row)] if contrast.claim else []
    if has_size(row) or ("measure" in row and not contrast.claim):
        parts.append(_outcome(contrast, row, whom))
    if has_size(row):
        parts += [*_despite_its_interval(row), _basis(contrast, row)]
    parts += _cure(row)
    for other in disagreeing:
        parts += [_another_method(row, other), _outcome(contrast, other, whom)]
    for other in besides:
        parts += ["Apart from that:", _outcome(contrast, other, whom), _basis(contrast, other)]
    return " ".join(parts)


def of_a_u_curve(contrast: Contrast, row: Row, disagreeing: Sequence[Row]) -> str:
    usual = f"The weakest and the strongest models cooperate most in {contrast.first}"
    parts = [_answer(contrast.claim or usual, row)]
    if has_size(row):
        parts += [_ends(contrast, row), _basis(contrast, row)]
    parts += _cure(row)
    for other in disagreeing:
        parts += [_another_method(row, other), _ends(contrast, other)]
    return " ".join(parts)


def _answer(claim: str, row: Row) -> str:
    return f"{claim.rstrip('.?')}: {_OPENINGS[row['verdict']]}."


def _another_method(row: Row, other: Row) -> str:
    differs = "does tell" if row["verdict"] == CANNOT_TELL else "disagrees"
    flagged = f" (flagged: {other['flags']})" if other["flags"] else ""
    if row.get("condition") and other.get("condition") not in (None, "", row["condition"]):
        return f"Under another condition, {_BY[other['method']]}{_condition(other)}{flagged}:"
    return f"Another method {differs}, {_BY[other['method']]}{_condition(other)}{flagged}."


def _ends(contrast: Contrast, row: Row) -> str:
    weakest, strongest = (
        f"{_size(end, 1, '+') if has_size(end) else 'not known'} for the {name}, {end['model']}"
        for name, end in zip(("weakest", "strongest"), row["ends"], strict=True)
    )
    middle = ", ".join(row["middle"])
    return (
        f"Against {middle}, the {row['measure']} in {contrast.first} is {weakest}, and {strongest}."
    )


def _outcome(contrast: Contrast, row: Row, whom: str) -> str:
    """The side that is ahead is named first."""
    sides = [contrast.first, contrast.second]
    sign = -1 if row["measure"] == "kl" else 1  # of a difference that favours the first
    if has_size(row) and row["difference"] * sign < 0:
        sides, sign = sides[::-1], -sign
    statement = _is_ahead(contrast.kind, sides[0], sides[1], row["measure"], whom)
    if not has_size(row):
        return f"Cannot tell whether {statement}."
    size = _size(row, sign)
    if row["verdict"] == CANNOT_TELL and contrast.claim:
        return f"It seems that {statement}, by {size}."
    if row["verdict"] == CANNOT_TELL:
        return f"Cannot tell whether {statement}: it seems so by {size}."
    if row["verdict"] == NO and row["difference"] == 0:
        return f"There is no sign that {statement}: the difference is {size}."
    if row["verdict"] == NO:
        return f"There is next to no difference: {statement} by only {size}."
    return f"{statement if contrast.kind == 'model' else 'A' + statement[1:]}, by {size}."


def _is_ahead(kind: str, first: str, second: str, measure: str, whom: str) -> str:
    does = {
        "kl": f"predicts {whom} better",
        "match_rate": "repeats the Actor's answer more often",
        "fit": "writes halves that fit more often",
    }.get(measure, f"plays {measure.removeprefix(SHARE_OF)} more often")
    if kind == "model":
        return f"{first} {does} than {second}"
    where = "in" if kind == "scenario" else "under"
    return f"a model {does} {where} {first} than {where} {second}"


def _size(row: Row, sign: int, form: str = "") -> str:
    scale, digits, unit = (
        (1, 2, "nats") if row["measure"] == "kl" else (100, 0, "percentage points")
    )
    value, *ends = (sign * scale * row[name] for name in ("difference", "low", "high"))
    digits += min(abs(one) for one in (value, *ends)) < scale / 10  # so that no end is rounded to 0
    low, high = sorted(ends)
    interval = f" (95% interval {low:z.{digits}f} to {high:z.{digits}f})" if high > low else ""
    return f"{value:{form}z.{digits}f} {unit}{interval}"


def _despite_its_interval(row: Row) -> list[str]:
    if row["verdict"] != CANNOT_TELL or row["low"] <= 0 <= row["high"]:
        return []
    if decisions.may_be_chance(row):
        return [
            f"Among so many comparisons that may be chance (adjusted p {row['p_adjusted']:.2g})."
        ]
    return ["The attempts that gave no answer could explain that."]


def _basis(contrast: Contrast, row: Row) -> str:
    scope = "other prompts like these" if row["scope"] == LIKE_THESE else "only these prompts"
    prompts = counted(row["prompts"], "prompt")
    text = f"That is {_BY[row['method']]}, on {prompts}{_covered(contrast, row)}{_condition(row)}"
    text += f", and speaks for {scope}"
    left_out = []
    if row["left_out"]:
        unit = "models" if contrast.kind == U_CURVE else "pairs of cells"
        left_out.append(f"{row['left_out']:,} of {row['left_out'] + row['cells']:,} {unit}")
    if lacking := row["prompts_left_out"]:
        left_out.append(counted(lacking, "more prompt"))
    if left_out:
        text += f"; it leaves out {' and '.join(left_out)}"
    if row["flags"]:
        text += f"; some of its cells are flagged ({row['flags']})"
    if row["source"]:
        text += f"; it uses replies imported from {row['source']}"
    return f"{text}."


def _condition(row: Row) -> str:
    return f", {row['condition']}" if row.get("condition") else ""


def _covered(contrast: Contrast, row: Row) -> str:
    """The models and the scenarios that it is a mean over."""
    if contrast.kind == U_CURVE:
        return ""
    text = ""
    for kind, word in (("scenario", "of"), ("model", "for")):
        if kind != contrast.kind:
            names = row["covers"][kind]
            listed = " and ".join(names) if len(names) < _MOST_NAMED else f"{len(names):,} {kind}s"
            text += f" {word} {listed}"
    return text


def _cure(row: Row) -> list[str]:
    return [f"To settle it: {row['cure']}."] if row.get("cure") else []
