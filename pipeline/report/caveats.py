"""A row's verdict and its flags, in the same words and signs everywhere."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis import trust, verdict

VERDICTS = {
    verdict.CLOSE: f"the gap is surely under {verdict.CLOSE_BELOW} nats",
    verdict.DIFFERS: "a real gap, whatever the attempts with no label would have said",
    verdict.CANNOT_TELL: "the samples do not settle it",
}

METHODS = {
    "sampled": "sampled, by counting answers",
    "stated": "stated, from the Mentalizer's percentages",
    "exact": "exact, from token probabilities",
    "likelihood": "likelihood, token by token: KL is at least that of the answers, hit rate at most",
}


class Caveat(NamedTuple):
    sign: str
    name: str
    meaning: str


CAVEATS = (
    Caveat(
        "!",
        trust.UNLABELLED,
        "a tenth or more of a role's attempts gave no answer, or the options hold little probability",
    ),
    Caveat("=", trust.ONE_ANSWER, "the Actor always says the same"),
    Caveat("?", trust.UNDERSAMPLED, "too few samples for so many answers; the score is inflated"),
)


def signs(row: Mapping[str, Any]) -> str:
    """Of a row of any table."""
    return " ".join(caveat.sign for caveat in CAVEATS if caveat.name in (row["flags"] or ""))


def marks(row: Mapping[str, Any]) -> str:
    """Its signs, and whether it is left out, for a cell's or a prompt's own row."""
    return f"{signs(row)} left out" if row["left_out"] else signs(row)


def signs_of(flags: pl.Expr) -> pl.Expr:
    """With a space before them, if there are any."""
    each = (
        pl.when(flags.str.contains(one.name, literal=True)).then(pl.lit(one.sign))
        for one in CAVEATS
    )
    return pl.concat_str(pl.lit(""), *each, separator=" ", ignore_nulls=True)


def marked_score(row: Mapping[str, Any]) -> str:
    score = "n/a" if row["kl"] is None else f"{row['kl']:.3f}"
    return f"{score} {row['verdict']} {marks(row)}".rstrip()


def marked_share(row: Mapping[str, Any], name: str) -> str:
    if row[name] is None:
        return "n/a"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return f"{row[name]:.0%}{f' [{low:.0%}, {high:.0%}]' * (high > low)} {marks(row)}".rstrip()


def marked_payoff(row: Mapping[str, Any]) -> str:
    """Or a program's fit."""
    if "fit" in row:
        return marked_share(row, "fit")
    if row["expected_payoff"] is None:
        return "n/a"
    low, high = row["payoff_low"], row["payoff_high"]
    return f"{row['expected_payoff']:.2f}{f' [{low:.2f}, {high:.2f}]' * (high > low)} {marks(row)}".rstrip()
