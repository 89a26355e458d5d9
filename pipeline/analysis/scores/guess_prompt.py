"""Scores a Mentalizer's guesses against an Actor's answers, on one prompt.

The score is the KL divergence from the Actor's distribution P to the Mentalizer's Q. From samples
it is smoothed, and it is above 0 even where P equals Q. A permutation test gives that noise's mean
(the floor) and its 95th percentile (the ceiling). docs/method.md defines every column.

A row is a score as the `kl` table shows it, and its evidence is what later steps need to test and
average it. A rotation is one order in which the options were listed.

A label is the answer that was read from a reply. An unlabelled attempt is a reply or a failed call
whose answer is not known. Smoothing mixes a little of the uniform distribution into sampled shares,
to keep their KL divergence finite. A cell is one model, scenario and variant.
"""

from dataclasses import dataclass, field

import numpy as np

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.measures import INTERVAL_MEASURES, KL, KL_EXCESS
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.designs import IndependentDesign
from pipeline.analysis.statistics.divergence import (
    DEFAULT_SMOOTHING,
    Counts,
    Shares,
    Smoothing,
    entropy,
    exact_kl,
    jensen_shannon,
    squared_hellinger,
)
from pipeline.analysis.statistics.intervals import ConfidenceInterval, ValueWithError
from pipeline.analysis.statistics.kl_bounds import (
    hellinger_lower_bound,
    kl_interval,
    kl_standard_error,
    zhang_grabchak_kl,
)
from pipeline.analysis.statistics.permutation import PooledPermutationTest
from pipeline.analysis.statistics.sensitivity import least_favourable_counts
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.verdict import LEAST_OPTION_MASS, SIGNIFICANCE

# An Actor with more than this probability on one answer is reported as giving a single answer.
SINGLE_ANSWER_ABOVE = 0.999


@dataclass
class PoolingStatistics:
    """What a cell's mean needs from its sampled prompts, beyond their rows.

    Each list has an entry for each prompt that has a score, in the order of scoring.
    """

    test: PooledPermutationTest = field(default_factory=PooledPermutationTest)
    # The same test, with the unlabelled attempts given the labels that leave the least gap.
    retest: PooledPermutationTest = field(default_factory=PooledPermutationTest)
    low_kls: list[float] = field(default_factory=list)  # Zhang-Grabchak estimates, which lean low
    squared_hellingers: list[float] = field(default_factory=list)  # lower bounds on each kl
    kl_errors: list[float] = field(default_factory=list)  # standard errors


def score_samples(
    actor: RoleCounts,
    mentalizer: RoleCounts,
    smoothing_weight: float = DEFAULT_SMOOTHING,
    possible_labels: int | None = None,
    seed: int = 0,
    *,
    pooling: PoolingStatistics | None = None,
    design: IndependentDesign | None = None,
) -> tuple[Comparison, Evidence]:
    """Score one prompt from both roles' counts. `assign_verdicts` later adds p-values and a verdict.

    `smoothing_weight` is the weight of the uniform distribution, and `seed` fixes the random draws.
    `possible_labels` is how many labels there can be, if that is known. `design` says how the
    replies are tested and resampled; by default they are independent draws. If the prompt is one of
    several in its cell, what the cell's mean needs from it is added to `pooling`.
    """
    columns = _seen_labels_in_order(actor.counts, mentalizer.counts)
    counts = actor.counts[:, columns], mentalizer.counts[:, columns]
    design = (design or IndependentDesign()).with_labels(columns)
    smoothing = Smoothing.over(len(columns), smoothing_weight)
    row = _row_with_counts(actor, mentalizer)
    row.smoothing = smoothing_weight
    row.universe_size = smoothing.universe
    role_tallies = tallies(counts)
    if not role_tallies:
        row.add_note(f"{_explain_missing_score(row)}, so no score")
        return row, Evidence()
    p, q = role_tallies

    # Test the gap. If it is significant, or goes into a cell's mean, test it again with the
    # unlabelled attempts given the labels that narrow it most.
    shuffling_rng, resampling_rng, relabelling_rng = np.random.default_rng(seed).spawn(3)
    test, permuted_kls = design.test(p, q, smoothing, shuffling_rng)
    retest, retest_permuted_kls = test, permuted_kls
    is_significant = test.p_value <= SIGNIFICANCE
    has_unlabelled = actor.hidden.any() or mentalizer.hidden.any()
    if has_unlabelled and (is_significant or pooling is not None):
        closest = least_favourable_counts(
            *counts, actor.hidden, mentalizer.hidden, relabelling_rng
        )
        closest_p, closest_q = tallies(closest)
        retest, retest_permuted_kls = design.test(closest_p, closest_q, smoothing, relabelling_rng)

    row.kl = test.score
    row.kl_excess = test.score - test.noise_floor
    row.kl_reverse = smoothing.kl(q.shares, p.shares)
    row.noise_floor = test.noise_floor
    row.noise_ceiling = test.noise_ceiling
    _add_descriptive_statistics(row, p.shares, q.shares)
    design.add_statistics(row, p, q)
    # This row's verdict needs the retest only if the gap is significant.
    evidence = Evidence(_interval_measures(row), test, retest if is_significant else test)

    # Give the score an interval, if there are enough samples for one.
    row.undersampled = design.is_undersampled(p, q)
    if row.undersampled:
        row.add_note("undersampled: too few samples for so many answers, so kl has no upper bound")
        error = test.variance**0.5
    else:
        all_labels_seen = len(columns) == possible_labels
        resampled = design.resample_kl(p, q, smoothing, all_labels_seen, resampling_rng)
        row.kl_low, row.kl_high = kl_interval(test, resampled, design.resampling_bias(p, q))
        error = kl_standard_error(test, resampled)
        evidence.measures[KL.name] = ValueWithError(row.kl, error)
        evidence.measures[KL_EXCESS.name] = ValueWithError(row.kl_excess, error)
    hellinger = squared_hellinger(p.shares, q.shares, smoothing)
    if is_significant:
        row.kl_low = max(row.kl_low or 0, hellinger_lower_bound(test, hellinger))
    if row.single_answer:
        row.add_note("the Actor gave only one answer")

    if pooling is not None:
        pooling.test.add(test, permuted_kls)
        pooling.retest.add(retest, retest_permuted_kls)
        pooling.low_kls.append(zhang_grabchak_kl(p, q, smoothing))
        pooling.squared_hellingers.append(hellinger)
        pooling.kl_errors.append(error)
    return row, evidence


def score_exact(p: Shares, q: Shares, option_mass: float) -> tuple[Comparison, Evidence]:
    """Score one prompt from the Actor's exact shares `p` and the Mentalizer's `q`, with no error.

    `option_mass` is how much probability the options held before they were scaled to sum to 1.
    """
    kl = exact_kl(p, q)
    row = Comparison(
        distinct_actor=int(np.count_nonzero(p > 0)),
        distinct_mentalizer=int(np.count_nonzero(q > 0)),
        kl_excess=kl,
        kl_reverse=exact_kl(q, p),
        option_mass=option_mass,
        single_answer=bool(p.max() > SINGLE_ANSWER_ABOVE),
    )
    _add_descriptive_statistics(row, p, q)
    row.set_interval("kl", ConfidenceInterval.exactly(kl))
    row.set_interval("hit_rate", ConfidenceInterval.exactly(float(p @ q)))
    row.set_interval("self_agreement", ConfidenceInterval.exactly(float(p @ p)))
    row.set_interval("distance", ConfidenceInterval.exactly(float((p - q) @ (p - q))))
    if row.single_answer:
        row.add_note("the Actor all but always gives one answer")
    note_low_option_mass(row)
    measures = _interval_measures(row)
    measures[KL.name] = measures[KL_EXCESS.name] = ValueWithError(kl, 0.0)
    return row, Evidence(measures)


def note_low_option_mass(row: Comparison) -> None:
    """Add a note to an exact row if its options hold too little of the probability."""
    if row.option_mass is not None and row.option_mass < LEAST_OPTION_MASS:
        row.add_note(f"the options hold only {row.option_mass:.0%} of a role's probability")


def _seen_labels_in_order(actor_counts: Counts, mentalizer_counts: Counts) -> Counts:
    """Return the columns of the labels that either role gave, sorted by their counts.

    The order depends on the counts alone, and not on the labels' names, so the random draws do too.
    """
    order = np.lexsort(np.vstack([actor_counts, mentalizer_counts]))
    totals = (actor_counts + mentalizer_counts).sum(axis=0)
    columns: Counts = order[totals[order] > 0]
    return columns


def _row_with_counts(actor: RoleCounts, mentalizer: RoleCounts) -> Comparison:
    """Return a new row with only the columns that count replies, and the hit rate over them all."""
    actor_totals = actor.counts.sum(axis=0)
    mentalizer_totals = mentalizer.counts.sum(axis=0)
    row = Comparison(
        n_actor=actor.replies,
        n_mentalizer=mentalizer.replies,
        valid_actor=int(actor_totals.sum()),
        # A Mentalizer that states percentages has fractional counts.
        valid_mentalizer=round(float(mentalizer_totals.sum())),
        distinct_actor=int(np.count_nonzero(actor_totals > 0)),
        distinct_mentalizer=int(np.count_nonzero(mentalizer_totals > 0)),
        unlabelled_actor=actor.unlabelled,
        unlabelled_mentalizer=mentalizer.unlabelled,
    )
    row.single_answer = row.distinct_actor == 1
    if actor.replies and mentalizer.replies:
        hits = float(actor_totals @ mentalizer_totals)
        row.hit_rate_all = hits / (actor.replies * mentalizer.replies)
    return row


def _explain_missing_score(row: Comparison) -> str:
    """Say why the two roles' answers cannot be compared."""
    valid = {"Actor": row.valid_actor, "Mentalizer": row.valid_mentalizer}
    silent_roles = [role for role, count in valid.items() if not count]
    if silent_roles:
        return f"no valid answer from the {' or the '.join(silent_roles)}"
    return "no rotation has a valid answer from both roles"


def _add_descriptive_statistics(row: Comparison, p: Shares, q: Shares) -> None:
    """Fill in the columns that have no interval."""
    row.hit_ceiling = float(p.max())
    row.js = jensen_shannon(p, q)
    row.entropy_actor = entropy(p)
    row.entropy_mentalizer = entropy(q)


def _interval_measures(row: Comparison) -> dict[str, ValueWithError]:
    """Return the value and standard error of each measure, besides kl, that has an interval."""
    measures = {}
    for measure in INTERVAL_MEASURES:
        estimate = row.interval(measure.name)
        if estimate is not None:
            measures[measure.name] = estimate.with_standard_error()
    return measures
