"""What a score can be trusted for, in the same words and signs everywhere."""

from typing import Any, NamedTuple

SIGNIFICANCE = 0.05


class Caveat(NamedTuple):
    sign: str
    name: str
    meaning: str


INVALID = Caveat("!", "mostly invalid", "most replies gave no clear answer")
ONE_ANSWER = Caveat(
    "=", "one fixed answer", "the Actor always says the same, so guessing is trivial"
)
UNDERSAMPLED = Caveat(
    "?", "undersampled", "too few samples for so many answers; the score is inflated"
)
NOISE = Caveat("~", "within noise", "a perfect mentalizer could score this by chance")
CAVEATS = (INVALID, ONE_ANSWER, UNDERSAMPLED, NOISE)


def caveats(row: dict[str, Any]) -> list[Caveat]:
    """Of a row of the `kl` table, the gravest first."""
    if row["method"] == "exact":
        mostly_invalid = row["option_mass"] < 0.5
    else:
        mostly_invalid = any(2 * row[f"valid_{r}"] < row[f"n_{r}"] for r in ("actor", "mentalizer"))
    within_noise = row["p_adjusted"] is not None and row["p_adjusted"] > SIGNIFICANCE
    holds = (mostly_invalid, row["single_answer"], row["undersampled"], within_noise)
    return [caveat for caveat, applies in zip(CAVEATS, holds, strict=True) if applies]


def marked_score(row: dict[str, Any]) -> str:
    score = "n/a" if row["kl"] is None else f"{row['kl']:.3f}"
    return f"{score} {''.join(caveat.sign for caveat in caveats(row))}".rstrip()
