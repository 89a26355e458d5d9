"""Scoring one prompt: from the two roles' counts, or from their exact probabilities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.analysis.statistics import divergence, uncertainty
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.designs import Independent
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Counts, Shares, Smoothing
from pipeline.analysis.statistics.permutation import MeanTest
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.statistics.uncertainty import Estimate, Measured
from pipeline.analysis.statistics.unlabelled import brought_closest
from pipeline.analysis.verdict import LEAST_OPTION_MASS, SIGNIFICANCE

SHARE_MEASURES = ("hit_rate", "self_agreement", "match_rate")
MEASURES = ("distance", "match_excess", *SHARE_MEASURES)  # besides kl


class Answers(NamedTuple):
    """One role's, to one prompt."""

    counts: Counts  # a row for each rotation, and a column for each label
    replies: int
    unlabelled: Counts  # attempts with no label, by rotation

    @classmethod
    def of(cls, counts: Counts, invalid: int = 0) -> "Answers":
        """With one rotation, and no failed call."""
        return cls(counts[None], int(counts.sum()) + invalid, np.array([invalid]))

    def unstratified(self) -> "Answers":
        return Answers(
            self.counts.sum(axis=0, keepdims=True), self.replies, self.unlabelled.sum(keepdims=True)
        )


@dataclass
class Pool:
    """Gathers, prompt by prompt, what a cell's pooled row needs beyond the prompts' own rows."""

    test: MeanTest
    retest: MeanTest
    cautious: list[float]  # estimates of kl that lean low
    gaps: list[float]  # squared Hellinger distances
    errors: list[float]  # of kl

    @classmethod
    def empty(cls) -> "Pool":
        return cls(MeanTest(), MeanTest(), [], [], [])


def score_samples(
    actor: Answers,
    mentalizer: Answers,
    weight: float = DEFAULT_SMOOTHING,
    possible_labels: int | None = None,
    seed: int = 0,
    pool: Pool | None = None,
    design: Independent | None = None,
) -> tuple[Comparison, Evidence]:
    """`verdict.judge` completes the row."""
    # An order that depends on the counts alone, so that the random draws do too.
    order = np.lexsort(np.vstack([actor.counts, mentalizer.counts]))
    order = order[(actor.counts + mentalizer.counts).sum(axis=0)[order] > 0]
    counts = actor.counts[:, order], mentalizer.counts[:, order]
    design = (design or Independent()).with_labels(order)
    row, smoothing = _counted(actor, mentalizer), Smoothing.over(len(order), weight)
    row.smoothing, row.universe_size = weight, smoothing.universe
    if not (both := tallies(counts)):
        row.add_note(f"{_why_no_score(row)}, so no score")
        return row, Evidence()

    a, b = both
    shuffling, resampling, relabelling = np.random.default_rng(seed).spawn(3)
    test, scores = retest, rescores = design.test(a, b, smoothing, shuffling)
    is_significant = test.p_value <= SIGNIFICANCE
    if (is_significant or pool) and (row.unlabelled_actor or row.unlabelled_mentalizer):
        closest = brought_closest(*counts, actor.unlabelled, mentalizer.unlabelled, relabelling)
        near_a, near_b = tallies(closest)
        retest, rescores = design.test(near_a, near_b, smoothing, relabelling)
    row.kl, row.kl_reverse = test.score, smoothing.kl(b.shares, a.shares)
    row.noise_floor, row.noise_ceiling = test.floor, test.ceiling
    row.kl_excess = test.score - test.floor
    _describe(row, a.shares, b.shares)
    design.add_statistics(row, a, b)

    evidence = Evidence(_measures(row), test, retest if is_significant else test)
    row.undersampled, error = design.is_undersampled(a, b), test.variance**0.5
    if row.undersampled:
        row.add_note("undersampled: too few samples for so many answers, so kl has no upper bound")
    else:
        all_seen = len(order) == possible_labels
        resampled = design.resampled(a, b, smoothing, all_seen, resampling)
        row.kl_low, row.kl_high = uncertainty.kl_interval(
            test, resampled, design.resampling_bias(a, b)
        )
        error = uncertainty.kl_error(test, resampled)
        evidence.measures["kl"] = Measured(row.kl, error)
        evidence.measures["kl_excess"] = Measured(row.kl_excess, error)
    gap = uncertainty.squared_hellinger(a.shares, b.shares, smoothing)
    if is_significant:
        row.kl_low = max(row.kl_low or 0, uncertainty.least_kl(test, gap))
    if row.single_answer:
        row.add_note("the Actor gave only one answer")
    if pool:
        pool.test.add(test, scores)
        pool.retest.add(retest, rescores)
        pool.cautious.append(uncertainty.cautious_kl(a, b, smoothing))
        pool.gaps.append(gap)
        pool.errors.append(error)
    return row, evidence


def score_exact(p: Shares, q: Shares, option_mass: float) -> tuple[Comparison, Evidence]:
    row = Comparison(distinct_actor=int(np.sum(p > 0)), distinct_mentalizer=int(np.sum(q > 0)))
    _describe(row, p, q)
    row.set("kl", Estimate.exactly(kl := divergence.exact_kl(p, q)))
    row.set("hit_rate", Estimate.exactly(float(p @ q)))
    row.set("self_agreement", Estimate.exactly(float(p @ p)))
    row.set("distance", Estimate.exactly(float((p - q) @ (p - q))))
    row.kl_excess = kl
    row.kl_reverse = divergence.exact_kl(q, p)
    row.option_mass = option_mass
    row.single_answer = bool(p.max() > 0.999)
    if row.single_answer:
        row.add_note("the Actor all but always gives one answer")
    if option_mass < LEAST_OPTION_MASS:
        row.add_note(f"the options hold only {option_mass:.0%} of a role's probability")
    return row, Evidence(_measures(row) | dict.fromkeys(("kl", "kl_excess"), Measured(kl, 0.0)))


def _counted(actor: Answers, mentalizer: Answers) -> Comparison:
    a, b = actor.counts.sum(axis=0), mentalizer.counts.sum(axis=0)
    row = Comparison(n_actor=actor.replies, n_mentalizer=mentalizer.replies)
    row.valid_actor, row.valid_mentalizer = int(a.sum()), round(float(b.sum()))
    row.distinct_actor = int(np.sum(a > 0))
    row.distinct_mentalizer = int(np.sum(b > 0))
    row.unlabelled_actor = int(actor.unlabelled.sum())
    row.unlabelled_mentalizer = int(mentalizer.unlabelled.sum())
    row.single_answer = row.distinct_actor == 1
    if actor.replies and mentalizer.replies:
        row.hit_rate_all = float(a @ b) / (actor.replies * mentalizer.replies)
    return row


def _why_no_score(row: Comparison) -> str:
    valid = {"Actor": row.valid_actor, "Mentalizer": row.valid_mentalizer}
    if lacking := [role for role, count in valid.items() if not count]:
        return f"no valid answer from the {' or the '.join(lacking)}"
    return "no rotation has a valid answer from both roles"


def _describe(row: Comparison, p: Shares, q: Shares) -> None:
    row.hit_ceiling, row.js = float(p.max()), divergence.jensen_shannon(p, q)
    row.entropy_actor = divergence.entropy(p)
    row.entropy_mentalizer = divergence.entropy(q)


def _measures(row: Comparison) -> dict[str, Measured]:
    estimates = {name: row.estimate(name) for name in MEASURES}
    return {name: estimate.measured() for name, estimate in estimates.items() if estimate}
