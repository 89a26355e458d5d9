"""Decides which scores are flagged, and which are left out of every mean and ranking.

A flag is a warning that stays with a score, and with every row that is made from it. An attempt is
one call for a sample. It is unlabelled if its reply could not be read, or if it failed in a way
that may depend on its answer.

A cell is one model, scenario and variant. The roles are the Actor, which answers, and the
Mentalizer, which guesses that answer. In a score from token probabilities, the option mass is the
probability that the listed options hold. A prompt is undersampled if it has too few samples for so
many answers.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pipeline.analysis.labels.counts import RoleAttempts
from pipeline.analysis.verdict import LEAST_OPTION_MASS, MOST_UNLABELLED, unlabelled_share
from storage.catalog import ROLES

# The reasons for leaving a score out, as the `left_out` column gives them.
MOSTLY_UNLABELLED = "mostly unlabelled"
CUT_OR_LOST = "over 10% cut or lost"
LOW_OPTION_MASS = "the options hold under half of the probability"

# The flags, in the order in which the `flags` column lists them.
UNLABELLED = "many unlabelled"
ONE_ANSWER = "one fixed answer"
UNDERSAMPLED = "undersampled"
FLAGS = (UNLABELLED, ONE_ANSWER, UNDERSAMPLED)

# What prose calls those flags and reasons whose names in the tables would need explaining.
_PLAIN_WORDS = {
    UNLABELLED: "many unusable replies",
    UNDERSAMPLED: "too few samples",
    MOSTLY_UNLABELLED: "most replies are unusable",
    CUT_OR_LOST: "over a tenth of the replies were cut off or lost",
}

# The reasons for having no label where the answer was cut off or never came, and not just unclear.
_LOST_REASONS = ("truncated", "timed out", "failed late", "unanswered", "failed", "abandoned")
_MOST_LOST = 0.1  # of a role's attempts
_MOST_DOUBTFUL = 0.1  # of a cell's prompts


def flags_of(fields: Mapping[str, Any]) -> list[str]:
    """Return the flags of a score, given its fields. Not every kind of score has every field."""
    largest_unlabelled_share = max(
        unlabelled_share(fields.get(f"unlabelled_{role}"), fields.get(f"valid_{role}"))
        for role in ROLES
    )
    has_low_option_mass = (fields.get("option_mass") or 1) < LEAST_OPTION_MASS
    flags = []
    if fields.get("left_out") or largest_unlabelled_share >= MOST_UNLABELLED or has_low_option_mass:
        flags.append(UNLABELLED)
    if fields.get("single_answer"):
        flags.append(ONE_ANSWER)
    if fields.get("undersampled"):
        flags.append(UNDERSAMPLED)
    return flags


def flags_text(flags: Iterable[str]) -> str | None:
    """Return the value of a `flags` column: each flag once, or None if there are none."""
    return ", ".join(sorted(set(flags), key=FLAGS.index)) or None


def flags_that_matter(flags: str | None, measure: str | None) -> str | None:
    """Return a `flags` value less what does not bear on this measure. Few samples bias no overlap."""
    if flags is None or measure != "overlap":
        return flags
    return flags_text(flag for flag in flags.split(", ") if flag != UNDERSAMPLED)


def plain_words(flags_or_reason: str) -> str:
    """Return the value of a `flags` or `left_out` column as a reader of prose should see it."""
    return ", ".join(_PLAIN_WORDS.get(name, name) for name in flags_or_reason.split(", "))


def prompt_exclusion(attempts_by_role: Sequence[RoleAttempts]) -> str | None:
    """Return why a prompt with these attempts is left out, or None if it is not."""
    if any(attempts.unlabelled_share() > 0.5 for attempts in attempts_by_role):
        return MOSTLY_UNLABELLED
    return None


def prompt_exclusions(valid: Iterable[float], unlabelled: Iterable[float]) -> list[str | None]:
    """Return why each prompt is left out, given one role's attempts with and without a label."""
    return [
        MOSTLY_UNLABELLED if without_label > with_label else None
        for with_label, without_label in zip(valid, unlabelled, strict=True)
    ]


def cell_exclusion(attempts_by_role: Sequence[RoleAttempts]) -> str | None:
    """Return why a whole cell with these attempts is left out, or None if it is not.

    Only cells are left out for lost attempts. One prompt of many has too few samples for a tenth of
    them to mean much.
    """
    reason = prompt_exclusion(attempts_by_role)
    if reason is not None:
        return reason
    if any(attempts.unlabelled_share(_LOST_REASONS) > _MOST_LOST for attempts in attempts_by_role):
        return CUT_OR_LOST
    return None


def option_mass_exclusion(option_mass: float) -> str | None:
    """Return why a score is left out, given the share of the probability that its options hold."""
    return LOW_OPTION_MASS if option_mass < LEAST_OPTION_MASS else None


def has_too_many_doubtful(doubtful_prompts: int, all_prompts: int) -> bool:
    """Return whether over a tenth of a cell's prompts are doubtful: missing, or undersampled.

    The cell's mean then counts as partial, or as undersampled, itself.
    """
    return doubtful_prompts > _MOST_DOUBTFUL * all_prompts


def commonest_unlabelled_reason(attempts_by_role: Sequence[RoleAttempts]) -> str | None:
    """Return the commonest reason for having no label, in the role with the largest such share."""
    counts = max(attempts_by_role, key=RoleAttempts.unlabelled_share).unlabelled
    return max(counts, key=lambda reason: (counts[reason], reason), default=None)
