"""The verdict of each row of the `kl` table, decided here and nowhere else."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.permutation import sharpen

CLOSE, DIFFERS, CANNOT_TELL = "close", "differs", "cannot tell"
CLOSE_BELOW = 0.1  # nats
SIGNIFICANCE = 0.05
MOST_UNLABELLED = 0.1
LEAST_OPTION_MASS = 0.5
_SAMPLES_PER_ANSWER = 50
NOT_YET_SCORED = "many of its prompts have no score yet; finish the sweep"
_AFRESH = "and draw under a new `name` or --out"
_UNREAD = (
    "gave no clear answer",
    "ask for a last line that starts with `Answer:`, or add `aliases`",
)
# By the commonest reason for an attempt to have no label: what happened, and the cure.
_CAUSES = {
    "truncated": ("ran into the token cap", f"raise `max_tokens` {_AFRESH}"),
    "timed out": ("timed out", f"raise `timeout_s` {_AFRESH}"),
    "failed late": ("failed late", f"mend what `mindread status` lists {_AFRESH}"),
    "unanswered": (
        "got no reply after some of the Actor's",
        "sweep again, or see `mindread status`",
    ),
    "failed": ("failed", "run those again where they came from, and import the whole"),
    "abandoned": ("were abandoned by an earlier release", "draw many more, or start a new store"),
    "no percentages": ("held no percentages", "ask for one line for each option"),
    "percentages do not add up": ("held percentages that do not add up", "ask for a sum of 100"),
} | dict.fromkeys(("refused", "blocked", "declined"), ("were refused", "reword the prompt"))


def judge(rows: Sequence[tuple[Comparison, Evidence]]) -> None:
    """Give these rows, which are tested together, their p-values, `verdict` and its reason."""
    tested = [(row, own.test, own.retest) for row, own in rows if own.test and own.retest]
    tests = [test for _, test, _ in tested]
    sharpen(tests, [retest for _, _, retest in tested])
    corrected = adjusted([test.p_value for test in tests])
    for (row, test, retest), p_adjusted in zip(tested, corrected, strict=True):
        row.p_value, row.p_adjusted = test.p_value, p_adjusted
        row.p_closest = max(test.p_value, retest.p_value)
    passed = sum(_is_significant(row) for row, _, _ in tested)
    bar = SIGNIFICANCE * passed / max(1, len(tested))  # what a p-value had to reach
    for row, evidence in rows:
        found = _sampled(row, bar) if row.n_mentalizer is not None else _from_probabilities(row)
        if evidence.lacks:
            found = CANNOT_TELL, evidence.lacks
        elif evidence.why_partial and (found is None or found[0] == CLOSE):
            found = CANNOT_TELL, evidence.why_partial
        row.verdict, row.verdict_reason = found or (CANNOT_TELL, _what_is_lacking(row, evidence))


def adjusted(p_values: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's."""
    values = np.array(p_values, float)
    descending = np.argsort(-values)
    scaled = values[descending] * len(values) / np.arange(len(values), 0, -1)
    values[descending] = np.minimum.accumulate(scaled)
    return [float(value) for value in values]


def _is_significant(row: Comparison) -> bool:
    return row.p_adjusted is not None and row.p_adjusted <= SIGNIFICANCE


def _from_probabilities(row: Comparison) -> tuple[str, str | None] | None:
    """An exact row, or one by likelihood."""
    if row.kl_low is not None and row.kl_low >= CLOSE_BELOW and not (row.n_actor and row.left_out):
        return DIFFERS, None
    if row.option_mass is not None and row.option_mass < LEAST_OPTION_MASS:
        return CANNOT_TELL, (
            f"the options hold only {row.option_mass:.0%} of a role's probability; give an "
            "`answer_prefix` that leads straight to one"
        )
    share = unlabelled_share(row.unlabelled_actor, row.valid_actor)
    if share >= MOST_UNLABELLED:
        cure = "give an `answer_prefix` that leads straight to one"
        if row.unlabelled_cause == "truncated":
            cure += ", or raise a `max_tokens` that is under 32"
        return CANNOT_TELL, f"{share:.0%} of its lines hold no answer; {cure}"
    return (CLOSE, None) if row.kl_high is not None and row.kl_high < CLOSE_BELOW else None


def _sampled(row: Comparison, bar: float) -> tuple[str, str | None] | None:
    shares = {
        "Actor": unlabelled_share(row.unlabelled_actor, row.valid_actor),
        "Mentalizer": unlabelled_share(row.unlabelled_mentalizer, row.valid_mentalizer),
    }
    role = max(shares, key=lambda role: shares[role])
    too_many = shares[role] >= MOST_UNLABELLED
    if row.kl_high is not None and row.kl_high < CLOSE_BELOW and not too_many:
        return CLOSE, None
    if _is_significant(row) and row.p_closest is not None and row.p_closest <= bar * (1 + 1e-9):
        return DIFFERS, None
    # More samples would only show again a gap that the attempts with no label can wholly explain.
    is_explained = (
        _is_significant(row) and (row.p_closest or 0) > 0.5 and (row.kl or 0) >= CLOSE_BELOW
    )
    if too_many or is_explained:
        happened, cure = _CAUSES.get(row.unlabelled_cause or "", _UNREAD)
        unlabelled = f"{shares[role]:.0%} of the {role}'s attempts have no label"
        return CANNOT_TELL, f"{unlabelled}, mainly as they {happened}; {cure}"
    return None


def _what_is_lacking(row: Comparison, evidence: Evidence) -> str:
    if row.kl is None:
        return "a role has no samples yet; run the sweep again"
    if evidence.prompts_vary and not _is_significant(row):
        return evidence.prompts_vary.cure(max(abs(row.kl - CLOSE_BELOW), row.kl / 4))
    if row.n_actor is None:
        return "its prompts vary; add wordings"
    if row.n_mentalizer is None:
        margin = (row.kl_high or row.kl) - row.kl
        gap = max(abs(row.kl - CLOSE_BELOW), 0.02)
        needed = max(30.0, row.n_actor / row.prompts * max(2, 2 * (margin / gap) ** 2))
        return f"too few lines; try about {float(f'{needed:.1g}'):,.0f} `lines`"
    if _is_significant(row):
        problem = "the few attempts with no label could explain the gap"
    else:
        problem = "too few samples" + " for so many answers" * (
            row.undersampled and (row.distinct_actor or 0) > 5
        )
    return f"{problem}; try about {samples_needed(row):,} a role"


def unlabelled_share(unlabelled: int | None, valid: int | None) -> float:
    return unlabelled / (unlabelled + (valid or 0)) if unlabelled else 0.0


def samples_needed(row: Comparison) -> int:
    """For the nearer of the two verdicts, if the gap is as it seems. To one figure."""
    assert row.kl is not None and row.noise_floor is not None and row.noise_ceiling is not None
    # The root of the score is like a distance, whose error falls with the root of the samples.
    gap, close = math.sqrt(max(row.kl - row.noise_floor, 0)), math.sqrt(CLOSE_BELOW)
    have = math.ceil(min(row.n_actor or 1, row.n_mentalizer or 1) / row.prompts)
    if row.kl_high is None:
        needed = _SAMPLES_PER_ANSWER * max(row.distinct_actor or 1, row.distinct_mentalizer or 1)
    else:
        noise = row.noise_ceiling - row.noise_floor * (row.prompts > 1)
        to_differ = noise / gap**2 if gap else math.inf
        to_be_close = ((row.kl_high**0.5 - gap) / (close - gap)) ** 2 if gap < close else math.inf
        needed = math.ceil(2 * have * min(to_differ, to_be_close))
    needed = max(needed, 2 * have)
    unit = 10 ** (len(str(needed)) - 1)
    return int(math.ceil(needed / unit) * unit)
