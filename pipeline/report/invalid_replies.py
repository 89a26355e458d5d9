"""Counts the unusable replies, which the tables call invalid: how many gave no answer that could be read, and why.

A reply has either a label, which is the answer that was read from it, or a reason why it has none.
The likelihood method draws completions of its own, to score by their token probabilities. Those are
in the `lines` table, and are counted apart from the sampled replies. A cell is one model, scenario
and variant, except in the reason "not a cell", where it is a square of a grid.
"""

from collections import Counter
from typing import NamedTuple

import polars as pl

from pipeline.analysis.tables import Analysis
from pipeline.backends.local.likelihood import MAX_COMPLETION_TOKENS
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS
from storage.layout import CellKey

_MAX_LISTED_CAPS = 4  # How many different token caps an explanation names.

# "truncated" is not here, since its explanation names the token caps that were reached.
REASON_EXPLANATIONS = {
    "refused": "The model refused.",
    "blocked": "The provider's filter blocked the reply.",
    "declined": "The reply says that it will not answer.",
    "failed": "The call failed, in the tool that it was imported from.",
    "empty": "The reply has no text.",
    "no answer": "No answer could be found in the reply.",
    "not an option": "Its answer is none of those offered.",
    "mentioned but not chosen": "It names an option without choosing it.",
    "answer too long": "What it gives is too long to be one answer.",
    "answer is a sentence": "It talks about an answer, and gives none.",
    "not a number": "Its answer is no number.",
    "out of range": "Its number is outside the scenario's range.",
    "not a cell": "Its answer is no row and column.",
    "off the grid": "Its row or its column does not exist.",
    "no percentages": "It states no percentage for any option.",
    "percentages do not add up": "They sum to under 80 or over 120.",
    "not Python": "Its code cannot be parsed.",
    "code too long": "Its code is over the size limit.",
    "no function": "Its code defines no function.",
    "no call": "Its code does not call the function.",
    "more than one function": "It cannot be told which function is meant.",
    "corrected to no answer": "A correction says that it holds none.",
    "not yet read": "The rules could not read it, and the study's reader has yet to.",
    "no single answer": "Neither the rules nor the study's reader found one answer in it.",
    "the reader's answer is not in the reply": "An open answer must be quoted from the reply.",
    "the reader gave no valid answer": "What the study's reader said is no answer of this scenario.",
    "more than one answer": "It gives several, or takes one back.",
}


class InvalidCause(NamedTuple):
    """The replies that have no label for one reason."""

    reason: str
    replies: int  # How many have this reason.
    explanation: str


class InvalidSummary(NamedTuple):
    """How many of one kind of reply are invalid."""

    noun: str  # What the page calls them, in the plural.
    treatment: str  # A sentence on what becomes of the invalid ones.
    total: int  # Valid or not.
    causes: list[InvalidCause]  # The commonest first.

    @property
    def invalid(self) -> int:
        return sum(cause.replies for cause in self.causes)


def summarise_invalid(analysis: Analysis) -> list[InvalidSummary]:
    """Summarise the sampled replies and the completions scored by likelihood, if each has any."""
    # The token cap of an imported reply is not known.
    reply_caps = {
        (record.key, role): record.settings.for_role(role).sampling.get(
            "max_tokens", DEFAULT_MAX_TOKENS
        )
        for record in analysis.catalog.cells
        for role in record.roles
        if not record.imports
    }
    completion_caps = {key: min(cap, MAX_COMPLETION_TOKENS) for key, cap in reply_caps.items()}
    completions = analysis.tables["lines"]
    summaries = [
        InvalidSummary(
            noun="replies",
            treatment="They are in no distribution of answers.",
            total=sum(result.sampled_replies for result in analysis.results),
            causes=_count_causes(own_rows(analysis, "invalid"), reply_caps),
        ),
        InvalidSummary(
            noun="completions scored by likelihood",
            treatment="They still count in the gap, which compares tokens, unless they are most of a prompt's.",
            total=int(completions["count"].sum()),
            causes=_count_causes(completions.drop_nulls("reason"), completion_caps),
        ),
    ]
    return [summary for summary in summaries if summary.total]


def own_rows(analysis: Analysis, name: str) -> pl.DataFrame:
    """Return a table of replies by cell and role, less the Actors that are another cell's replies."""
    shared = [(*record.key, "actor") for record in analysis.catalog.cells if record.actor_from]
    key = dict.fromkeys((*CellKey._fields, "role"), pl.String)
    shared_roles = pl.DataFrame(shared, key, orient="row")
    return analysis.tables[name].join(shared_roles, list(key), "anti", maintain_order="left")


def _count_causes(
    invalid: pl.DataFrame, token_caps: dict[tuple[CellKey, str], int]
) -> list[InvalidCause]:
    """Sum a table's `count` by `reason`, and explain each reason. The commonest comes first."""
    counts: Counter[str] = Counter()
    caps_reached = set()
    for row in invalid.iter_rows(named=True):
        counts[row["reason"]] += row["count"]
        key = (CellKey.of(row), row.get("role", "actor"))  # Only the Actor writes completions.
        if row["reason"] == "truncated" and key in token_caps:
            caps_reached.add(token_caps[key])
    cap_names = [f"{cap:,}-token" for cap in sorted(caps_reached)[:_MAX_LISTED_CAPS]]
    caps = " or ".join(cap_names) or "token"
    explanations = REASON_EXPLANATIONS | {
        "truncated": f"It ran into the {caps} cap before its answer was whole."
    }
    return [
        InvalidCause(reason, count, explanations.get(reason, ""))
        for reason, count in counts.most_common()
    ]
