"""Which rows are flagged, and which stay out of every mean and ranking. It is decided only here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pipeline.analysis.labels.counts import ROLES, Attempts
from pipeline.analysis.verdict import LEAST_OPTION_MASS, MOST_UNLABELLED, unlabelled_share

MOSTLY_UNLABELLED, CUT_OR_LOST = "mostly unlabelled", "over 10% cut or lost"
LOW_OPTION_MASS = "the options hold under half of the probability"
UNLABELLED, ONE_ANSWER, UNDERSAMPLED = FLAGS = "many unlabelled", "one fixed answer", "undersampled"
_CUT_OR_LOST = ("truncated", "timed out", "failed late", "unanswered", "failed", "abandoned")
_MOST_CUT_OR_LOST = 0.1


def flags_of(row: Mapping[str, Any]) -> list[str]:
    """Of a score's fields. Whatever is made from the row carries them on."""
    shares = (
        unlabelled_share(row.get(f"unlabelled_{role}"), row.get(f"valid_{role}")) for role in ROLES
    )
    is_unread = (
        row.get("left_out")
        or max(shares) >= MOST_UNLABELLED
        or why_exact_left_out(row.get("option_mass") or 1)
    )
    holds = (is_unread, row.get("single_answer"), row.get("undersampled"))
    return [flag for flag, applies in zip(FLAGS, holds, strict=True) if applies]


def flags_text(flags: Iterable[str]) -> str | None:
    return ", ".join(sorted(set(flags), key=FLAGS.index)) or None


def why_left_out(roles: Sequence[Attempts], is_cell: bool) -> str | None:
    """One prompt of many has too few samples for a tenth to mean much, so its cell's share decides."""
    if any(role.share() > 0.5 for role in roles):
        return MOSTLY_UNLABELLED
    if is_cell and any(role.share(_CUT_OR_LOST) > _MOST_CUT_OR_LOST for role in roles):
        return CUT_OR_LOST
    return None


def why_exact_left_out(option_mass: float) -> str | None:
    return LOW_OPTION_MASS if option_mass < LEAST_OPTION_MASS else None


def commonest_cause(roles: Sequence[Attempts]) -> str | None:
    """In the role that has the largest share of attempts with no label."""
    reasons = max(roles, key=Attempts.share).unlabelled
    return max(reasons, key=lambda reason: (reasons[reason], reason), default=None)
