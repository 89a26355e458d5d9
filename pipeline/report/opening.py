"""What the page and the terminal both open with."""

from collections import Counter
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.decisions import NO, OPPOSITE, YES
from pipeline.analysis.tables import Analysis
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.report.unfinished import why_unfinished

_MOST_UNCLAIMED = 6  # in a group, before the rest are folded away


class Group(NamedTuple):
    title: str
    lead: str | None
    shown: list[dict[str, Any]]
    rest: list[dict[str, Any]]


def unfinished_lines(analysis: Analysis) -> list[str]:
    missing, unscored = analysis.shortfall
    lacks = []
    if missing:
        lacks.append(f"{missing:,} planned samples are missing")
    if unscored:
        lacks.append(f"{unscored:,} cells lack scores from token probabilities")
    if not lacks:
        return []
    return [
        f"This run is unfinished: {' and '.join(lacks)}, so the findings may change.",
        *why_unfinished(analysis.runs),
    ]


def finding_groups(findings: pl.DataFrame) -> list[Group]:
    is_model = (pl.col("kind") == "model") & pl.col("measure").eq_missing("kl")
    is_claim = pl.col("claim").is_not_null()
    models = findings.filter(is_model & ~is_claim)
    groups = [
        Group("Which model predicts its copy better", _standings(models), *_folded(models)),
        Group("The claims", None, findings.filter(is_claim).to_dicts(), []),
        Group("Other comparisons", None, *_folded(findings.filter(~is_model & ~is_claim))),
    ]
    return [group for group in groups if group.shown]


def headline_and_rest(finding: dict[str, Any]) -> tuple[str, str]:
    """Split after its first sentence. A name or a claim may hold a full stop of its own."""
    sentence = finding["sentence"]
    names = (
        [finding["claim"].rstrip(".?")]
        if finding["claim"]
        else [finding["first"], finding["second"]]
    )
    start = max((sentence.find(name) + len(name) for name in names if name in sentence), default=0)
    end = sentence.find(". ", start) + 1 or len(sentence)
    return sentence[:end], sentence[end + 1 :]


def _folded(findings: pl.DataFrame) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    rows = findings.sort(pl.col("verdict").is_in([NO, CANNOT_TELL]), maintain_order=True).to_dicts()
    return rows[:_MOST_UNCLAIMED], rows[_MOST_UNCLAIMED:]


def _standings(pairs: pl.DataFrame) -> str | None:
    if len(pairs) < 2:
        return None
    wins = Counter([*pairs.filter(verdict=YES)["first"], *pairs.filter(verdict=OPPOSITE)["second"]])
    if not wins:
        return "No model is shown to predict its copy better than another."
    others = len({*pairs["first"], *pairs["second"]}) - 1
    listed = ", ".join(f"{model} {count}" for model, count in wins.most_common(10))
    return f"Of the {others} other models, how many each is shown to beat: {listed}."
