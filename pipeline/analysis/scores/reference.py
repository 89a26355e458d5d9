"""The scorer for a scenario whose Actor is compared with a reference, in the Mentalizer's place.

A known distribution is scored as a Mentalizer with no sampling error, and a file of answers as a
sampled one. So the columns are those of a guess, though the ones that count a Mentalizer's replies
stay empty. Every prompt of a cell is compared with the same file, whose error their mean must keep.

A cell is one model, scenario and variant. A "prompt" here is a prompt group: the prompts of one
item and wording, which get one score. A label is the answer that was read from a reply. A rotation
is one order in which the options were listed. The reference has none, so they are added up.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.labels.counts import PromptCounts, RoleCounts
from pipeline.analysis.measures import DISTANCE, HIT_RATE, KL, KL_EXCESS, OVERLAP
from pipeline.analysis.score_rows import ScoreAndEvidence
from pipeline.analysis.scores.guess_columns import (
    SINGLE_ANSWER_ABOVE,
    note_low_option_mass,
    score_exact,
)
from pipeline.analysis.scores.guess_samples import CellTests, ScoredSamples, score_samples
from pipeline.analysis.scores.guesses import GuessScorer, pool_comparisons
from pipeline.analysis.scores.interface import PromptResults, ScoredPrompts
from pipeline.analysis.scores.prompt_samples import PromptSamples
from pipeline.analysis.scores.reference_labels import (
    ActorAnswers,
    compare_with,
    with_listed_answers,
)
from pipeline.analysis.scores.shared_errors import add_shared_variance
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.designs import KNOWN_SIZE
from pipeline.analysis.statistics.divergence import Shares, Smoothing
from pipeline.analysis.statistics.intervals import UNSEEN_REPLIES, ConfidenceInterval, Estimate
from pipeline.analysis.statistics.reference_answers import ReferenceAnswers
from pipeline.analysis.statistics.shared_sample import SharedSample
from storage.catalog import ROLES, ScenarioRecord

_ACTOR, _REFERENCE = range(len(ROLES))
_COUNTS = ("n", "valid", "unlabelled")
_TOO_FEW_INTERVALS = (
    "the reference's numbers fall in too few intervals to show a close match; add more answers to "
    "it, or list its probabilities"
)


class ReferenceScorer(GuessScorer):
    """Scores an Actor's answers against a reference, by their KL divergence."""

    def __init__(self, scenario: ScenarioRecord, smoothing_weight: float) -> None:
        super().__init__(scenario, smoothing_weight)
        assert scenario.reference is not None
        self._reference = scenario.reference
        self._are_numbers = scenario.answer == "number"

    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        actors = [counts.answers("actor").unstratified() for counts in prompts]
        answers = [
            ActorAnswers(counts.labels.to_list(), actor.counts[0])
            for counts, actor in zip(prompts, actors, strict=True)
        ]
        compared = compare_with(self._reference, answers, self._are_numbers, are_counts=True)
        samples = []
        for counts, actor, prompt in zip(prompts, actors, compared, strict=True):
            actor = actor._replace(counts=prompt.weights[_ACTOR, None].astype(np.int64))
            possible_labels = prompt.possible_labels or self._count_possible_labels(counts)
            samples.append(_prompt_samples(actor, prompt, possible_labels))

        # With one seed, every cell of a size would be tested against the same draws from a known
        # reference, and share their luck.
        seed = zlib.crc32(b"".join(prompt.weights[_ACTOR].tobytes() for prompt in compared))
        scored, cell_tests = score_samples(samples, self.smoothing_weight, seed, is_in_mean)
        for (row, evidence), prompt in zip(scored, compared, strict=True):
            _clear_counts(row, "mentalizer")
            _record_reference(row, evidence, prompt)
        in_mean = [
            (prompt, int(actor.hidden.sum()))
            for prompt, actor, counts in zip(compared, actors, is_in_mean, strict=True)
            if counts and actor.counts.any()
        ]
        if self._reference.sample_size and len(in_mean) > 1:
            cell_tests = self._test_against_shared_sample(in_mean)
        return ScoredPrompts(scored, cell_tests)

    def score_probabilities(
        self, labels: list[str], shares: Shares, option_mass: float
    ) -> ScoreAndEvidence:
        """Score one prompt from the Actor's exact shares, which are the first row of `shares`.

        Unless the answers are numbers, the reference's shares are written into the second row.
        """
        answers = ActorAnswers(labels, shares[_ACTOR])
        (compared,) = compare_with(self._reference, [answers], self._are_numbers, are_counts=False)
        if not self._are_numbers:
            shares[_REFERENCE] = compared.shares[_REFERENCE, : len(labels)]
        if compared.sample_size is None:
            row, evidence = self._score_known_shares(compared, option_mass)
        else:
            ((row, evidence),), _ = self._score_known_actor(compared)
            evidence.test = evidence.retest = None  # as in any exact row, its interval decides
            row.option_mass = option_mass
            row.single_answer = bool(shares[_ACTOR].max() > SINGLE_ANSWER_ABOVE)
            note_low_option_mass(row)
        _record_reference(row, evidence, compared)
        return row, evidence

    def pool(self, prompts: PromptResults, cell_tests: CellTests | None) -> ScoreAndEvidence:
        compared = [
            cast(ReferenceAnswers, prompt.evidence.reference) for prompt in prompts.values()
        ]
        total = ReferenceAnswers.sum_of(compared)
        scored = [prompt for prompt in compared if prompt.weights[_ACTOR].any()]
        if total.sample_size is None or not scored:
            row, evidence = pool_comparisons(prompts, cell_tests)
        else:
            # Each measure depends on the sample through the Actor's mean shares. So taking those as
            # known leaves just the error that the sample gives the cell's mean.
            mean = ReferenceAnswers.sum_of([prompt.with_actor_shares() for prompt in scored])
            ((sample_row, sample_evidence),), sample_tests = self._score_known_actor(mean)
            row, evidence = pool_comparisons(prompts, cell_tests or sample_tests)
            if cell_tests is None:  # the Actor's shares are exact
                evidence.test = evidence.retest = None
            _widen_intervals(row, sample_row)
            for measure in (KL, KL_EXCESS, OVERLAP, DISTANCE, HIT_RATE):
                estimate = sample_evidence.measures.get(measure.name)
                if estimate is not None:
                    variance = max(0.0, estimate.first_order) + estimate.second_order
                    add_shared_variance(prompts, measure.name, variance)
        _record_reference(row, evidence, total)
        return row, evidence

    def distributions(self, counts: PromptCounts) -> tuple[pl.Series, NDArray[Any]]:
        """Return the labels and their weights, with the reference's in the Mentalizer's place.

        Numbers keep the Actor's alone, since the reference may have only intervals of them.
        """
        if self._are_numbers:
            return super().distributions(counts)
        answers = ActorAnswers(counts.labels.to_list(), counts.counts[_ACTOR].sum(axis=0))
        compared = with_listed_answers(self._reference, answers, are_numbers=False)
        weights = np.zeros((len(ROLES), counts.rotations, len(compared.labels)))
        weights[_ACTOR, :, : len(answers.labels)] = counts.counts[_ACTOR]
        weights[_REFERENCE] = compared.weights[_REFERENCE] / counts.rotations
        return pl.Series(compared.labels, dtype=pl.String), weights

    def _score_known_shares(
        self, compared: ReferenceAnswers, option_mass: float
    ) -> tuple[Comparison, Evidence]:
        """Score exact shares against a known distribution, with no error.

        A model gives every listed answer some probability. If the reference gives one none, the KL
        would be infinite for every model, so it is smoothed as that of samples is.
        """
        p, q = compared.shares
        row, evidence = score_exact(p, q, option_mass)
        if not q.all():
            smoothing = Smoothing.over(len(p), self.smoothing_weight)
            kl = row.kl_excess = smoothing.kl(p, q)
            row.set_interval(KL.name, ConfidenceInterval.exactly(kl))
            row.kl_reverse = smoothing.kl(q, p)
            row.smoothing, row.universe_size = smoothing.weight, int(smoothing.universe)
            evidence.measures |= {KL.name: Estimate(kl), KL_EXCESS.name: Estimate(kl)}
        return row, evidence

    def _score_known_actor(self, compared: ReferenceAnswers) -> ScoredSamples:
        """Score an Actor whose shares are known against a reference that is a sample."""
        actor = _known(compared.shares[_ACTOR])
        samples = _prompt_samples(actor, compared, possible_labels=len(compared.labels))
        samples.known_role = _ACTOR
        scored = score_samples([samples], self.smoothing_weight)
        ((row, _),) = scored.prompts
        row.hit_rate_all = None
        for role in ROLES:
            _clear_counts(row, role)
        return scored

    def _test_against_shared_sample(
        self, prompts: Sequence[tuple[ReferenceAnswers, int]]
    ) -> CellTests:
        """Test a cell's prompts together, given each one's answers and how many more are hidden."""
        compared, hidden = zip(*prompts, strict=True)
        total = ReferenceAnswers.sum_of(compared)
        counts = np.array([prompt.actor_weights_on(total.labels) for prompt in compared], np.int64)
        shared = SharedSample(counts, total.weights[_REFERENCE].astype(np.int64), self._are_numbers)
        rng = np.random.default_rng(0)
        test, ceiling = shared.test(self.smoothing_weight, rng)
        retest = (
            shared.retest(np.array(hidden), self.smoothing_weight, rng) if any(hidden) else test
        )
        return CellTests(test, retest, ceiling)


def _known(shares: Shares) -> RoleCounts:
    """Return known shares as the counts of a sample so large that it has no error."""
    counts: NDArray[Any] = KNOWN_SIZE * shares[None]
    return RoleCounts(counts, KNOWN_SIZE, hidden=np.zeros(1, np.int64))


def _prompt_samples(
    actor: RoleCounts, compared: ReferenceAnswers, possible_labels: int | None
) -> PromptSamples:
    """Return the Actor's answers, with the reference as their Mentalizer."""
    if compared.sample_size is None:
        reference, known_role = _known(compared.shares[_REFERENCE]), _REFERENCE
    else:
        reference, known_role = RoleCounts.of(compared.weights[_REFERENCE].astype(np.int64)), None
    return PromptSamples(actor, reference, possible_labels, compared.numbers, known_role=known_role)


def _clear_counts(row: Comparison, role: str) -> None:
    """Empty the columns that count a role's replies, as it has none."""
    for count in _COUNTS:
        setattr(row, f"{count}_{role}", None)


def _record_reference(row: Comparison, evidence: Evidence, compared: ReferenceAnswers) -> None:
    """Keep what was compared in the evidence, and add what follows from that to the row."""
    evidence.reference = compared
    if compared.sample_size and compared.possible_labels and row.hit_rate_high is not None:
        # Intervals that are cut at a sample's own deciles make it seem more even than it is. That
        # lowers the hit rate by a chi-square over its size, which this much covers.
        row.hit_rate_high = min(1.0, row.hit_rate_high + UNSEEN_REPLIES / compared.sample_size)
    if compared.sample_size is not None:
        row.add_note(f"the reference is a sample of {compared.sample_size:,} answers")
    if compared.remark:
        row.add_note(compared.remark)
    if compared.has_too_few_intervals:
        evidence.partial_reason = _TOO_FEW_INTERVALS
    p, q = compared.shares
    impossible = float(p[q == 0].sum())
    if compared.sample_size is None and impossible:
        share = f"{100 * impossible:.3g}%"
        row.add_note(f"{share} of the Actor's answers are ones that the reference never gives")


def _widen_intervals(row: Comparison, from_sample: Comparison) -> None:
    """Widen a cell's intervals by the margins that the reference's sample gives each measure."""
    for measure in (KL, OVERLAP, DISTANCE, HIT_RATE):
        value, center = getattr(row, measure.name), getattr(from_sample, measure.name)
        for side, sign in (("low", -1), ("high", 1)):
            column = f"{measure.name}_{side}"
            bound, sample_bound = getattr(row, column), getattr(from_sample, column)
            if bound is None or sample_bound is None:
                setattr(row, column, None)
                continue
            bound = value + sign * math.hypot(bound - value, sample_bound - center)
            if measure is not DISTANCE:  # whose unbiased estimate may be below 0
                bound = max(bound, 0.0)
            setattr(row, column, min(bound, 1.0) if measure is HIT_RATE else bound)
    row.undersampled = row.kl_high is None
