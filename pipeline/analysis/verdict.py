"""Decides the verdict of each row of the `kl` and `by_prompt` tables.

A row compares an Actor's answers with a Mentalizer's guesses of them, by their KL divergence. It
is `close` if the divergence is surely small, `differs` if the gap is surely real, and otherwise
`cannot tell`, with a reason that says what would settle it.

An unlabelled attempt is a reply that could not be read, or a call that failed in a way that may
depend on its answer. `p_closest` is the p-value when those attempts are given the labels that
bring the two roles closest together.

A row is scored from sampled replies, from the exact probabilities of listed options, or from the
probabilities of completions that the Actor wrote, which messages call "lines". Its noise floor and
ceiling are the mean and the 95th percentile of the score that sampling noise alone would give. It
is undersampled if it has too few samples for so many answers, and then has no `kl_high`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.permutation import extend_sequentially

CLOSE = "close"
DIFFERS = "differs"
CANNOT_TELL = "cannot tell"

CLOSE_BELOW = 0.1  # nats
SIGNIFICANCE = 0.05
MOST_UNLABELLED = 0.1  # of a role's attempts; from this share on, a row cannot be `close`
LEAST_OPTION_MASS = 0.5  # of a role's probability, which the listed options must hold
NOT_YET_SCORED = "many of its prompts have no score yet; finish the sweep"

_SAMPLES_PER_ANSWER = 50  # suggested for an undersampled row
_MANY_ANSWERS = 5  # with no more distinct answers than this, their number is not the problem
_FEWEST_LINES_SUGGESTED = 30.0
# A score nearer to CLOSE_BELOW is taken to be this far from it, so that a suggestion stays finite.
_LEAST_DISTANCE_TO_THRESHOLD = 0.02
_ROUNDING = 1e-9  # lets a p-value that equals its threshold pass


class _Verdict(NamedTuple):
    word: str
    reason: str | None = None


class _Cause(NamedTuple):
    """Why attempts have no label, and how to fix that. Both are parts of a sentence."""

    what_happened: str
    fix: str


_RESAMPLE = "and draw under a new `name` or --out"
_REFUSED = _Cause("were refused", "reword the prompt")
_UNREADABLE = _Cause(
    "gave no clear answer", "ask for a last line that starts with `Answer:`, or add `aliases`"
)
# By the commonest reason for an attempt to have no label. Any other reason is _UNREADABLE.
_CAUSES = {
    "truncated": _Cause("ran into the token cap", f"raise `max_tokens` {_RESAMPLE}"),
    "timed out": _Cause("timed out", f"raise `timeout_s` {_RESAMPLE}"),
    "failed late": _Cause("failed late", f"mend what `mindread status` lists {_RESAMPLE}"),
    "unanswered": _Cause(
        "got no reply after some of the Actor's", "sweep again, or see `mindread status`"
    ),
    "failed": _Cause("failed", "run those again where they came from, and import the whole"),
    "abandoned": _Cause(
        "were abandoned by an earlier release", "draw many more, or start a new store"
    ),
    "no percentages": _Cause("held no percentages", "ask for one line for each option"),
    "percentages do not add up": _Cause(
        "held percentages that do not add up", "ask for a sum of 100"
    ),
    "refused": _REFUSED,
    "blocked": _REFUSED,
    "declined": _REFUSED,
}


def assign_verdicts(rows: Sequence[tuple[Comparison, Evidence]]) -> None:
    """Set the p-values, `verdict` and `verdict_reason` of rows that form one family of tests.

    It may add permutations to the tests in their evidence, to resolve small p-values.
    """
    threshold = _assign_p_values(rows)
    for row, evidence in rows:
        row.verdict, row.verdict_reason = _decide(row, evidence, threshold)


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted for the false discovery rate, in the same order."""
    # scipy.stats has this too, but it is slow to import.
    values = np.array(p_values, float)
    descending = np.argsort(-values)
    scaled = values[descending] * len(values) / np.arange(len(values), 0, -1)
    values[descending] = np.minimum.accumulate(scaled)
    return [float(value) for value in values]


def unlabelled_share(unlabelled: int | None, valid: int | None) -> float:
    """Return the share of attempts that have no label. A count of None is taken as 0."""
    if not unlabelled:
        return 0.0
    return unlabelled / (unlabelled + (valid or 0))


def _assign_p_values(rows: Sequence[tuple[Comparison, Evidence]]) -> float:
    """Set the p-values of the rows that have a permutation test.

    Return the threshold that an unadjusted p-value had to reach to stay significant.
    """
    tested_rows, tests, retests = [], [], []
    for row, evidence in rows:
        if evidence.test and evidence.retest:  # the retest is the test behind `p_closest`
            tested_rows.append(row)
            tests.append(evidence.test)
            retests.append(evidence.retest)
    extend_sequentially(tests, retests)  # draws more permutations where a p-value may be very small
    adjusted = benjamini_hochberg([test.p_value for test in tests])
    for row, test, retest, p_adjusted in zip(tested_rows, tests, retests, adjusted, strict=True):
        row.p_value = test.p_value
        row.p_adjusted = p_adjusted
        row.p_closest = max(test.p_value, retest.p_value)
    significant_rows = [row for row in tested_rows if _is_significant(row)]
    return SIGNIFICANCE * len(significant_rows) / max(1, len(tested_rows))


def _is_significant(row: Comparison) -> bool:
    return row.p_adjusted is not None and row.p_adjusted <= SIGNIFICANCE


def _is_surely_close(row: Comparison) -> bool:
    return row.kl_high is not None and row.kl_high < CLOSE_BELOW


def _decide(row: Comparison, evidence: Evidence, p_threshold: float) -> _Verdict:
    """Return a row's verdict. A row that lacks many of its prompts can differ, but not be close."""
    if evidence.missing_role_reason:
        return _Verdict(CANNOT_TELL, evidence.missing_role_reason)
    has_sampled_guesses = row.n_mentalizer is not None  # None in a score from probabilities
    if has_sampled_guesses:
        verdict = _verdict_from_samples(row, p_threshold)
    else:
        verdict = _verdict_from_probabilities(row)
    if evidence.partial_reason and (verdict is None or verdict.word == CLOSE):
        return _Verdict(CANNOT_TELL, evidence.partial_reason)
    return verdict or _Verdict(CANNOT_TELL, _suggest_more_data(row, evidence))


def _verdict_from_probabilities(row: Comparison) -> _Verdict | None:
    """Judge a row that was scored from token probabilities. None means that it needs more data.

    Such a row has an `n_actor` only if it scored completions that the Actor wrote ("lines").
    """
    is_surely_far = row.kl_low is not None and row.kl_low >= CLOSE_BELOW
    has_mostly_unreadable_lines = row.n_actor and row.left_out
    if is_surely_far and not has_mostly_unreadable_lines:
        return _Verdict(DIFFERS)

    fix = "give an `answer_prefix` that leads straight to one"
    if row.option_mass is not None and row.option_mass < LEAST_OPTION_MASS:
        problem = f"the options hold only {row.option_mass:.0%} of a role's probability"
        return _Verdict(CANNOT_TELL, f"{problem}; {fix}")
    share = unlabelled_share(row.unlabelled_actor, row.valid_actor)
    if share >= MOST_UNLABELLED:
        if row.unlabelled_cause == "truncated":
            fix += ", or raise a `max_tokens` that is under 32"
        return _Verdict(CANNOT_TELL, f"{share:.0%} of its lines hold no answer; {fix}")
    return _Verdict(CLOSE) if _is_surely_close(row) else None


def _verdict_from_samples(row: Comparison, p_threshold: float) -> _Verdict | None:
    """Judge a row that was scored from sampled replies. None means that it needs more data.

    `p_threshold` is the largest unadjusted p-value that is significant in the row's family of tests.
    """
    shares = {
        "Actor": unlabelled_share(row.unlabelled_actor, row.valid_actor),
        "Mentalizer": unlabelled_share(row.unlabelled_mentalizer, row.valid_mentalizer),
    }
    worst_role = max(shares, key=lambda role: shares[role])
    has_many_unlabelled = shares[worst_role] >= MOST_UNLABELLED
    if _is_surely_close(row) and not has_many_unlabelled:
        return _Verdict(CLOSE)

    gap_survives = row.p_closest is not None and row.p_closest <= p_threshold * (1 + _ROUNDING)
    if _is_significant(row) and gap_survives:
        return _Verdict(DIFFERS)

    # More samples would only show again a gap that the unlabelled attempts can wholly explain.
    has_large_gap = _is_significant(row) and (row.kl or 0) >= CLOSE_BELOW
    is_explained_by_unlabelled = has_large_gap and (row.p_closest or 0) > 0.5
    if has_many_unlabelled or is_explained_by_unlabelled:
        cause = _CAUSES.get(row.unlabelled_cause or "", _UNREADABLE)
        problem = f"{shares[worst_role]:.0%} of the {worst_role}'s attempts have no label"
        return _Verdict(
            CANNOT_TELL, f"{problem}, mainly as they {cause.what_happened}; {cause.fix}"
        )
    return None


def _suggest_more_data(row: Comparison, evidence: Evidence) -> str:
    """Say what an undecided row needs more of: samples, scored completions, wordings or items."""
    if row.kl is None:
        return "a role has no samples yet; run the sweep again"
    distance_to_threshold = abs(row.kl - CLOSE_BELOW)
    if evidence.prompt_variation and not _is_significant(row):
        return evidence.prompt_variation.suggestion(max(distance_to_threshold, row.kl / 4))
    if row.n_actor is None:  # nothing was drawn, so only the prompts leave any doubt
        return "its prompts vary; add wordings"
    if row.n_mentalizer is None:  # the Actor's completions were scored
        margin = (row.kl_high or row.kl) - row.kl
        growth = max(
            2, 2 * (margin / max(distance_to_threshold, _LEAST_DISTANCE_TO_THRESHOLD)) ** 2
        )
        needed = max(_FEWEST_LINES_SUGGESTED, row.n_actor / row.prompts * growth)
        return f"too few lines; try about {roughly(needed)} `lines`"

    if _is_significant(row):
        problem = "the few attempts with no label could explain the gap"
    elif row.undersampled and (row.distinct_actor or 0) > _MANY_ANSWERS:
        problem = "too few samples for so many answers"
    else:
        problem = "too few samples"
    return f"{problem}; try about {_samples_needed(row):,} a role"


def roughly(number: float) -> str:
    """Format a suggested amount to one significant figure: 2,740 becomes "3,000"."""
    return f"{float(f'{number:.1g}'):,.0f}"


def _samples_needed(row: Comparison) -> int:
    """Return the samples per role and prompt that would give the nearer of the two verdicts.

    It assumes that the gap is as large as it seems, and doubles what that would take. The result
    is at least twice the present number, and is rounded up to one significant figure.
    """
    assert row.kl is not None and row.noise_floor is not None and row.noise_ceiling is not None
    samples_now = math.ceil(min(row.n_actor or 1, row.n_mentalizer or 1) / row.prompts)
    if row.kl_high is None:  # undersampled
        needed = _SAMPLES_PER_ANSWER * max(row.distinct_actor or 1, row.distinct_mentalizer or 1)
    else:
        # The root of the score is like a distance, whose error falls with the root of the samples.
        gap = math.sqrt(max(row.kl - row.noise_floor, 0))
        close_gap = math.sqrt(CLOSE_BELOW)
        noise = row.noise_ceiling
        if row.prompts > 1:
            noise -= row.noise_floor
        # Each is a factor on the present samples, and is infinite if that verdict is out of reach.
        growth_to_differ = noise / gap**2 if gap else math.inf
        growth_to_be_close = math.inf
        if gap < close_gap:
            growth_to_be_close = ((row.kl_high**0.5 - gap) / (close_gap - gap)) ** 2
        needed = math.ceil(2 * samples_now * min(growth_to_differ, growth_to_be_close))
    needed = max(needed, 2 * samples_now)
    power_of_ten = 10 ** (len(str(needed)) - 1)
    return int(math.ceil(needed / power_of_ten) * power_of_ten)
