"""How many replies gave no answer, and why."""

from collections import Counter
from typing import Any, NamedTuple

from pipeline.analysis.tables import Analysis
from pipeline.backends.local.lines import LONGEST_LINE
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS
from storage.layout import CellKey

_CAUSES = {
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
    "more than one answer": "It gives several, or takes one back.",
}


class Cause(NamedTuple):
    reason: str
    replies: int
    explanation: str


class Unread(NamedTuple):
    what: str
    total: int
    causes: list[Cause]

    @property
    def without_answer(self) -> int:
        return sum(cause.replies for cause in self.causes)


def unread(analysis: Analysis) -> list[Unread]:
    """Of the sampled replies, and of the likelihood method's lines."""
    caps = {
        r.key: r.settings.sampling.get("max_tokens", DEFAULT_MAX_TOKENS)
        for r in analysis.catalog.cells
        if not r.imports
    }
    replies = sum(cell.replies for cell in analysis.results)
    lines = analysis.tables["lines"]
    line_caps = {cell: min(cap, LONGEST_LINE) for cell, cap in caps.items()}
    found = [
        Unread("replies", replies, _causes(analysis.tables["invalid"].to_dicts(), caps)),
        Unread(
            "answers scored by likelihood",
            int(lines["count"].sum()),
            _causes(lines.drop_nulls("reason").to_dicts(), line_caps),
        ),
    ]
    return [one for one in found if one.total]


def _causes(rows: list[dict[str, Any]], caps: dict[CellKey, int]) -> list[Cause]:
    counts, met = Counter[str](), set[int]()
    for row in rows:
        counts[row["reason"]] += row["count"]
        if row["reason"] == "truncated" and CellKey.of(row) in caps:
            met.add(caps[CellKey.of(row)])
    cap = " or ".join(f"{cap:,}-token" for cap in sorted(met)[:4]) or "token"
    explanations = _CAUSES | {
        "truncated": f"It ran into the {cap} cap before its answer was whole."
    }
    return [
        Cause(reason, count, explanations.get(reason, "")) for reason, count in counts.most_common()
    ]
