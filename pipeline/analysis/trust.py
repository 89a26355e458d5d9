"""Which rows stay out of every mean and ranking, decided here and nowhere else."""

from collections.abc import Sequence

from pipeline.analysis.counts import Attempts
from pipeline.analysis.verdict import LEAST_OPTION_MASS

MOSTLY_UNLABELLED, CUT_OR_LOST = "mostly unlabelled", "over 10% cut or lost"
LOW_OPTION_MASS = "the options hold under half of the probability"
_CUT_OR_LOST = ("truncated", "timed out", "failed late", "failed", "abandoned")
_MOST_CUT_OR_LOST = 0.1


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
