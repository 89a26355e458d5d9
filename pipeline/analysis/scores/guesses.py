"""The scorer for scenarios in which a Mentalizer guesses an Actor's answer.

Each prompt is scored alone, and a cell's score is the mean over its prompts. Counts are never added
across prompts, since two gaps in opposite directions would cancel. docs/appendix/formulas.md has the rules.

The score, kl, is the KL divergence from the Actor's distribution to the Mentalizer's. From samples
it is above 0 by noise alone, and `kl_excess` is kl less that noise floor. A prompt is undersampled
if it has too few samples for so many answers. A stratum is one measure's values on a cell's prompts.

A cell is one model, scenario and variant. A "prompt" here is a prompt group: the prompts of one
item and wording, which get one score. A label is the answer that was read from a reply. A rotation
is one order in which the options were listed. A score is a row of a table, and its evidence is what
later steps need to test and average it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, cast

import numpy as np
import polars as pl

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.measures import GUESS_MEASURES, INTERVAL_MEASURES, KL, KL_EXCESS, OVERLAP
from pipeline.analysis.score_rows import ScoreAndEvidence
from pipeline.analysis.scores.guess_columns import note_low_option_mass, score_exact
from pipeline.analysis.scores.guess_samples import CellTests, score_samples
from pipeline.analysis.scores.interface import (
    PromptResults,
    ScenarioScorer,
    ScoredPrompts,
    stratum_of,
)
from pipeline.analysis.scores.prompt_samples import PairedReplies, PromptSamples
from pipeline.analysis.statistics.clustered_mean import cell_mean, cell_overlap, prompt_variation
from pipeline.analysis.statistics.comparison import Comparison, Evidence, KLParts
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.intervals import ConfidenceInterval, Estimate
from pipeline.analysis.statistics.kl_bounds import hellinger_lower_bound
from pipeline.analysis.statistics.permutation import TIE_TOLERANCE
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.analysis.trust import has_too_many_doubtful
from pipeline.reading.options import merged_options
from storage.catalog import ScenarioRecord

# How a cell's row gets the columns that have no interval from its prompts' rows.
_COMBINED_BY: dict[str, Any] = {
    "kl": fmean,
    "kl_excess": fmean,
    "kl_reverse": fmean,
    "noise_floor": fmean,
    "hit_rate_all": fmean,
    "hit_ceiling": fmean,
    "js": fmean,
    "entropy_actor": fmean,
    "entropy_mentalizer": fmean,
    "option_mass": fmean,
    "distinct_actor": max,
    "distinct_mentalizer": max,
    "universe_size": max,
    "smoothing": max,
    "pairs": sum,
}
# By Markov's inequality, a mean of scores is over 40 times the true one in at most 2.5% of trials.
# This share of the mean is therefore always a valid lower bound.
_LEAST_SHARE_OF_A_MEAN = 0.025


class GuessScorer(ScenarioScorer):
    """Scores a Mentalizer's guesses against an Actor's answers, by their KL divergence."""

    measures = GUESS_MEASURES
    main_measure = KL_EXCESS

    def __init__(self, scenario: ScenarioRecord, smoothing_weight: float) -> None:
        super().__init__(scenario)
        self.smoothing_weight = smoothing_weight
        self._listed_labels: dict[tuple[str, ...], list[str]] = {}  # by an item's own options

    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        samples = [self.prompt_samples(counts) for counts in prompts]
        return ScoredPrompts(*score_samples(samples, self.smoothing_weight, is_in_mean=is_in_mean))

    def score_probabilities(
        self, labels: list[str], shares: Shares, option_mass: float
    ) -> ScoreAndEvidence:
        actor_shares, mentalizer_shares = shares
        return score_exact(actor_shares, mentalizer_shares, option_mass)

    def pool(self, prompts: PromptResults, cell_tests: CellTests | None) -> ScoreAndEvidence:
        return pool_comparisons(prompts, cell_tests)

    def prompt_samples(self, counts: PromptCounts) -> PromptSamples:
        """Return both roles' answers. They are paired if each guess was shown an Actor's reply."""
        samples = PromptSamples(
            counts.answers("actor"),
            counts.answers("mentalizer"),
            self._count_possible_labels(counts),
        )
        if self.scenario.answer == "number":
            samples.numbers = counts.labels.cast(pl.Float64).to_numpy()
        if counts.pairs is not None and counts.matches is not None:
            samples.pairs = PairedReplies(counts.pairs, counts.matches)
        return samples

    def listed_labels(self, counts: PromptCounts) -> list[str]:
        """Return the distinct labels of a prompt's options, in order. An open question has none."""
        options = tuple(counts.options or ())
        if options not in self._listed_labels:
            label_by_option = merged_options(self.scenario.for_item(counts.options))
            self._listed_labels[options] = list(dict.fromkeys(label_by_option.values()))
        return self._listed_labels[options]

    def _count_possible_labels(self, counts: PromptCounts) -> int | None:
        """Return how many labels a prompt's answers can have, or None if there is no limit."""
        if self.scenario.answer == "cell":  # a square of a grid
            rows, columns = self.scenario.grid
            return rows * columns
        return len(self.listed_labels(counts)) or None


def pool_comparisons(
    prompts: PromptResults, cell_tests: CellTests | None
) -> tuple[Comparison, Evidence]:
    """Return the mean of several prompts' scores. `cell_tests` is None unless they are from samples."""
    prompt_rows = {key: cast(Comparison, prompt.score) for key, prompt in prompts.items()}
    row = _combine_plain_columns(list(prompt_rows.values()))
    evidence = Evidence()
    kls = {key: scored.kl for key, scored in prompt_rows.items() if scored.kl is not None}
    if not kls:
        return row, evidence

    row.kl_least, row.kl_most = min(kls.values()), max(kls.values())
    for measure in INTERVAL_MEASURES:
        stratum = stratum_of(prompts, measure)
        if stratum:
            row.set_interval(measure.name, cell_mean(stratum, measure.is_share).estimate)
    overlaps = stratum_of(prompts, OVERLAP)
    if overlaps:
        row.set_interval(OVERLAP.name, cell_overlap(overlaps))
        row.effective_prompts = overlaps.effective_prompts

    if cell_tests is None:
        kl_stratum = stratum_of(prompts, KL)
        mean = cell_mean(kl_stratum)
        low = max(mean.estimate.low, _LEAST_SHARE_OF_A_MEAN * mean.estimate.value)
        undersampled = 0  # scores from token probabilities have no bias, however few they are
    else:
        # The evidence of an undersampled prompt has no kl, which keeps it out of comparisons between
        # cells. It does count in this mean, so the values come from the rows.
        parts = {key: cast(KLParts, prompts[key].evidence.kl_parts) for key in kls}
        kl_stratum = Stratum.of({key: Estimate(kls[key], parts[key].variance) for key in kls})
        mean = cell_mean(kl_stratum)
        evidence.test, evidence.retest, row.noise_ceiling = cell_tests
        excesses = [cast(float, prompt_rows[key].kl_excess) for key in kls]
        low = _sampled_lower_bound(kl_stratum, excesses, list(parts.values()), row.noise_ceiling)
        undersampled = len([scored for scored in prompt_rows.values() if scored.undersampled])
        if not overlaps:
            reasons = Counter(prompts[key].evidence.no_overlap_reason for key in kls)
            ((evidence.no_overlap_reason, _),) = reasons.most_common(1)
            row.add_note(evidence.no_overlap_reason or "")

    # A sampled score is too high on average, so this upper bound holds however few the samples.
    value, _, high = mean.estimate
    row.set_interval("kl", ConfidenceInterval(max(0.0, value), max(0.0, low), max(0.0, high)))
    if undersampled:
        row.add_note(f"{undersampled:,} of {len(prompt_rows):,} prompts have too few samples")
    if has_too_many_doubtful(undersampled, len(kls)):
        row.undersampled = True
        row.kl_low = low or None  # a bound of 0 says nothing
        row.kl_high = None
    elif (row.noise_floor or 0) < mean.error:
        # More prompts are suggested only where the error exceeds the noise, which samples reduce.
        evidence.prompt_variation = prompt_variation([kl_stratum], mean)
    return row, evidence


def _combine_plain_columns(prompt_rows: Sequence[Comparison]) -> Comparison:
    """Return a new row with the columns that are a plain mean, maximum or sum over the prompts."""
    row = Comparison(single_answer=all(prompt_row.single_answer for prompt_row in prompt_rows))
    for column, combine in _COMBINED_BY.items():
        values = [getattr(prompt_row, column) for prompt_row in prompt_rows]
        known_values = [value for value in values if value is not None]
        if known_values:
            setattr(row, column, combine(known_values))
    if row.single_answer:
        row.add_note("the Actor gave only one answer to each prompt")
    note_low_option_mass(row)
    return row


def _sampled_lower_bound(
    kls: Stratum, excesses: list[float], parts: list[KLParts], noise_ceiling: float
) -> float:
    """Return a lower bound for the mean kl of sampled prompts. It is 0 unless that exceeds its noise.

    Noise inflates every prompt's score alike, so no number of prompts averages it away. The bound
    therefore comes from two estimates that correct for it, whichever gives the lower.
    """
    if kls.mean <= noise_ceiling + TIE_TOLERANCE:
        return 0.0
    bounds = [
        cell_mean(replace(kls, values=np.array(estimates))).estimate.low
        for estimates in (excesses, [part.zhang_grabchak for part in parts])
    ]
    # A score above its noise always gets a bound above 0.
    hellinger = fmean(part.squared_hellinger for part in parts)
    least_bound = _LEAST_SHARE_OF_A_MEAN * hellinger_lower_bound(kls.mean, noise_ceiling, hellinger)
    return max(float(least_bound), min(bounds))
