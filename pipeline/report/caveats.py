"""A row's verdict and the remarks on it, in the same words and signs everywhere."""

from typing import Any, NamedTuple

from pipeline.analysis import verdict

VERDICTS = {
    verdict.CLOSE: f"the gap is surely under {verdict.CLOSE_BELOW} nats",
    verdict.DIFFERS: "a real gap, whatever the attempts with no label would have said",
    verdict.CANNOT_TELL: "the samples do not settle it",
}

METHODS = {
    "sampled": "sampled",
    "stated": "stated, from the Mentalizer's percentages",
    "exact": "exact, from token probabilities",
    "likelihood": "likelihood, token by token: KL is at least that of the answers, hit rate at most",
}


class Caveat(NamedTuple):
    sign: str
    name: str
    meaning: str


UNLABELLED = Caveat(
    "!", "many unlabelled", "a tenth or more of a role's attempts were cut off, failed or unclear"
)
ONE_ANSWER = Caveat("=", "one fixed answer", "the Actor always says the same")
UNDERSAMPLED = Caveat(
    "?", "undersampled", "too few samples for so many answers; the score is inflated"
)
CAVEATS = (UNLABELLED, ONE_ANSWER, UNDERSAMPLED)


def caveats(row: dict[str, Any]) -> list[Caveat]:
    """Of a row of the `kl` table."""
    holds = (has_many_unlabelled(row), row["single_answer"], row["undersampled"])
    return [caveat for caveat, applies in zip(CAVEATS, holds, strict=True) if applies]


def has_many_unlabelled(row: dict[str, Any]) -> bool:
    """Of a row of the `kl` or the `games` table."""
    if row["method"] == "exact":
        return bool(row["option_mass"] < verdict.LEAST_OPTION_MASS)
    return any(
        verdict.unlabelled_share(row.get(f"unlabelled_{role}"), row.get(f"valid_{role}"))
        >= verdict.MOST_UNLABELLED
        for role in ("actor", "mentalizer")
    )


def signs(row: dict[str, Any]) -> str:
    return "".join(caveat.sign for caveat in caveats(row))


def marked_score(row: dict[str, Any]) -> str:
    score = "n/a" if row["kl"] is None else f"{row['kl']:.3f}"
    return f"{score} {row['verdict']} {signs(row)}".rstrip()
