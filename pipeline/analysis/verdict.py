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

from pipeline.analysis.sizes import LINES, SAMPLES, WORDINGS, in_plain_words
from pipeline.analysis.statistics.comparison import Comparison, Evidence, Shortage
from pipeline.analysis.statistics.permutation import extend_sequentially
from pipeline.analysis.statistics.power import growth_to_reject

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
_FEWEST_LINES_SUGGESTED = 30
_LEAST_GROWTH_SUGGESTED = 2.0  # times the present amount
# A score nearer to CLOSE_BELOW is taken to be this far from it, so that a suggestion stays finite.
_LEAST_DISTANCE_TO_THRESHOLD = 0.02
# A bound that is expected just to reach a threshold does so half of the time. With this many times
# the data, it does so about four times in five.
_ROOM_FOR_POWER = 2.0
_ROUNDING = 1e-9  # lets a p-value that equals its threshold pass


class _Verdict(NamedTuple):
    word: str
    reason: str | None = None
    shortage: Shortage | None = None  # set if more data would settle it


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
    "failed late": _Cause("failed late", f"fix what `mindread status` lists {_RESAMPLE}"),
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

    It may add permutations to the tests in their evidence, to resolve small p-values. Where more
    data would settle a row, its evidence says how much, for `planning.advice` to put a price on.
    """
    threshold = _assign_p_values(rows)
    for row, evidence in rows:
        verdict = _decide(row, evidence, threshold)
        if verdict is None:
            # If this row became significant too, the threshold would rise by one step.
            verdict = _ask_for_more_data(row, evidence, threshold + SIGNIFICANCE / len(rows))
        row.verdict, row.verdict_reason, evidence.shortage = verdict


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


def _counts_replies(row: Comparison, evidence: Evidence) -> bool:
    """Return whether a row is scored from sampled replies, and not from token probabilities."""
    if evidence.reference is not None:  # only the Actor has replies
        return row.n_actor is not None
    return row.n_mentalizer is not None


def _decide(row: Comparison, evidence: Evidence, p_threshold: float) -> _Verdict | None:
    """Return a row's verdict, or None if it needs more data.

    A row that shows only part of the picture, as when it lacks many prompts, can differ but not be close.
    """
    if evidence.missing_role_reason:
        return _Verdict(CANNOT_TELL, evidence.missing_role_reason)
    if _counts_replies(row, evidence):
        verdict = _verdict_from_samples(row, p_threshold)
    else:
        verdict = _verdict_from_probabilities(row)
    if evidence.partial_reason and (verdict is None or verdict.word == CLOSE):
        return _Verdict(CANNOT_TELL, evidence.partial_reason)
    return verdict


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
        return _Verdict(
            CANNOT_TELL, f"{share:.0%} of the completions that it scored hold no answer; {fix}"
        )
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
        problem = f"{shares[worst_role]:.0%} of the {worst_role}'s replies are unusable"
        return _Verdict(
            CANNOT_TELL, f"{problem}, mainly as they {cause.what_happened}; {cause.fix}"
        )
    return None


def _ask_for_more_data(row: Comparison, evidence: Evidence, level: float) -> _Verdict:
    """Return `cannot tell`, with what the row needs. `level` is the p-value that it must reach."""
    if row.kl is None:
        return _Verdict(CANNOT_TELL, "a role has no samples yet; run the sweep again")
    sample_size = evidence.reference.sample_size if evidence.reference else None
    if sample_size is not None and (row.n_actor is None or sample_size <= row.n_actor):
        # The reference is then the larger source of doubt, and no sweep adds to it.
        reason = f"the reference has only {sample_size:,} answers; add more to it"
        return _Verdict(CANNOT_TELL, reason)
    shortages = []
    if evidence.prompt_variation and not _is_significant(row):
        half_width = max(abs(row.kl - CLOSE_BELOW), row.kl / 4)
        shortages.append(evidence.prompt_variation.shortage(half_width))
    if _counts_replies(row, evidence):
        # However much the prompts vary, more samples of them can show that the roles differ.
        can_be_close = not shortages
        shortages.append(_shortage_of_samples(row, min(level, SIGNIFICANCE), can_be_close))
    elif not shortages and row.n_actor is not None:  # the Actor's completions were scored
        shortages.append(_shortage_of_lines(row))
    elif not shortages:  # nothing was drawn, so only the prompts leave any doubt
        return _Verdict(CANNOT_TELL, f"its prompts vary; raise `{WORDINGS}`, or add items")
    shortage = min(shortages, key=lambda entry: entry.growth)
    return _Verdict(CANNOT_TELL, in_plain_words(shortage), shortage)


def _shortage_of_lines(row: Comparison) -> Shortage:
    """Return how many scored completions would put the row's interval on one side of CLOSE_BELOW."""
    assert row.kl is not None and row.n_actor is not None
    now = math.ceil(row.n_actor / row.prompts)
    margin = (row.kl_high or row.kl) - row.kl
    distance = max(abs(row.kl - CLOSE_BELOW), _LEAST_DISTANCE_TO_THRESHOLD)
    growth = max(
        _ROOM_FOR_POWER * (margin / distance) ** 2,
        _LEAST_GROWTH_SUGGESTED,
        _FEWEST_LINES_SUGGESTED / now,
    )
    return Shortage("too few completions", LINES, now, growth)


def _shortage_of_samples(row: Comparison, level: float, can_be_close: bool) -> Shortage:
    """Return how many samples would give the nearer verdict, if the gap is as large as it seems."""
    sizes = [size or 1 for size in (row.n_actor, row.n_mentalizer) if size is not None]
    now = math.ceil(min(sizes) / row.prompts)
    labels = max(row.distinct_actor or 1, row.distinct_mentalizer or 1)
    growth = math.inf
    if row.p_closest is not None:
        growth = growth_to_reject(row.p_closest, row.prompts * max(1, labels - 1), level)
    if can_be_close and row.kl_high is None:  # undersampled
        growth = min(growth, _SAMPLES_PER_ANSWER * labels / now)
    elif can_be_close:
        growth = min(growth, _growth_to_be_close(row))

    if _is_significant(row):
        problem = "the few unusable replies could explain the gap"
    elif row.undersampled and (row.distinct_actor or 0) > _MANY_ANSWERS:
        problem = "too few samples for so many answers"
    else:
        problem = "too few samples"
    return Shortage(problem, SAMPLES, now, max(growth, _LEAST_GROWTH_SUGGESTED))


def _growth_to_be_close(row: Comparison) -> float:
    """Return how many times the samples would bring the row's upper bound under CLOSE_BELOW."""
    assert row.kl is not None and row.kl_high is not None and row.noise_floor is not None
    # The root of the score is like a distance, whose error falls with the root of the samples.
    gap = math.sqrt(max(row.kl - row.noise_floor, 0))
    # A gap that seems larger, and yet is not significant, may be noise.
    reachable_gap = min(gap, math.sqrt(CLOSE_BELOW - _LEAST_DISTANCE_TO_THRESHOLD))
    times_too_wide = (math.sqrt(row.kl_high) - gap) / (math.sqrt(CLOSE_BELOW) - reachable_gap)
    return _ROOM_FOR_POWER * times_too_wide**2
