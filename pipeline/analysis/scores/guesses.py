"""The scorer for scenarios in which a Mentalizer guesses an Actor's answer.

Each prompt is scored alone, and a cell's score is the mean over its prompts. Counts are never added
across prompts, since two gaps in opposite directions would cancel. docs/pooling.md has the rules.

The score, kl, is the KL divergence from the Actor's distribution to the Mentalizer's. From samples
it is above 0 by noise alone, and `kl_excess` is kl less that noise floor. A prompt is undersampled
if it has too few samples for so many answers. A stratum is one measure's values on a cell's prompts.

A cell is one model, scenario and variant. A "prompt" here is a prompt group: the prompts of one
item and wording, which get one score. A label is the answer that was read from a reply. A rotation
is one order in which the options were listed. A score is a row of a table, and its evidence is what
later steps need to test and average it.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np

from pipeline.analysis.labels.counts import PromptCounts, RoleCounts
from pipeline.analysis.measures import GUESS_MEASURES, INTERVAL_MEASURES, KL, KL_EXCESS
from pipeline.analysis.score_rows import ScoreAndEvidence
from pipeline.analysis.scores.guess_prompt import (
    PoolingStatistics,
    note_low_option_mass,
    score_exact,
    score_samples,
)
from pipeline.analysis.scores.interface import PromptResults, ScenarioScorer, stratum_of
from pipeline.analysis.statistics.clustered_mean import Stratum, clustered_mean, prompt_variation
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.designs import IndependentDesign, PairedDesign, chance_match_rate
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.kl_bounds import hellinger_lower_bound
from pipeline.analysis.statistics.permutation import PermutationTest
from pipeline.analysis.trust import has_too_many_doubtful
from pipeline.analysis.verdict import SIGNIFICANCE
from pipeline.reading.options import merged_options
from storage.catalog import ScenarioRecord
from storage.prompts import PromptGroupKey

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


class SampledRoles(NamedTuple):
    """Both roles' answers to one prompt, and the design by which they are tested and resampled."""

    actor: RoleCounts
    mentalizer: RoleCounts
    design: IndependentDesign


class GuessScorer(ScenarioScorer):
    """Scores a Mentalizer's guesses against an Actor's answers, by their KL divergence."""

    measures = GUESS_MEASURES
    main_measure = KL_EXCESS

    def __init__(self, scenario: ScenarioRecord, smoothing_weight: float) -> None:
        super().__init__(scenario)
        self.smoothing_weight = smoothing_weight

    def score_counts(
        self, counts: PromptCounts, pooling: PoolingStatistics | None
    ) -> ScoreAndEvidence:
        """Score one prompt's sampled replies, and add to `pooling` what the cell's mean needs."""
        roles = self.sampled_roles(counts)
        return score_samples(
            roles.actor,
            roles.mentalizer,
            smoothing_weight=self.smoothing_weight,
            possible_labels=self._count_possible_labels(counts),
            # Each prompt's seed is its position in the mean. With one seed, prompts with equal counts
            # would get the same permutations, and their mean's noise would be overstated.
            seed=len(pooling.kl_errors) if pooling else 0,
            pooling=pooling,
            design=roles.design,
        )

    def score_probabilities(
        self, labels: list[str], shares: Shares, option_mass: float
    ) -> ScoreAndEvidence:
        actor_shares, mentalizer_shares = shares
        return score_exact(actor_shares, mentalizer_shares, option_mass)

    def pool(self, prompts: PromptResults, pooling: PoolingStatistics | None) -> ScoreAndEvidence:
        return _pool_comparisons(prompts, pooling)

    def sampled_roles(self, counts: PromptCounts) -> SampledRoles:
        """Return both roles' answers. They are paired if each guess was shown an Actor's reply."""
        actor, mentalizer = counts.answers("actor"), counts.answers("mentalizer")
        if counts.pairs is None or counts.matches is None:  # only a paired cell has these
            return SampledRoles(actor, mentalizer, IndependentDesign())
        # A pair shares its rotation of the options, so the roles cannot differ by their mix of them.
        design = PairedDesign(counts.pairs, chance_match_rate(counts.counts, counts.matches))
        return SampledRoles(actor.unstratified(), mentalizer.unstratified(), design)

    def listed_labels(self, counts: PromptCounts) -> list[str]:
        """Return the distinct labels of a prompt's options, in order. An open question has none."""
        label_by_option = merged_options(self.scenario.for_item(counts.options))
        return list(dict.fromkeys(label_by_option.values()))

    def _count_possible_labels(self, counts: PromptCounts) -> int | None:
        """Return how many labels a prompt's answers can have, or None if there is no limit."""
        if self.scenario.answer == "cell":  # a square of a grid
            rows, columns = self.scenario.grid
            return rows * columns
        return len(self.listed_labels(counts)) or None


def _pool_comparisons(
    prompts: PromptResults, pooling: PoolingStatistics | None
) -> tuple[Comparison, Evidence]:
    """Return the mean of several prompts' scores. `pooling` is None unless they are from samples."""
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
            row.set_interval(
                measure.name, clustered_mean([stratum], is_share=measure.is_share).estimate
            )

    if pooling is None:
        kl_stratum = stratum_of(prompts, KL)
        mean = clustered_mean([kl_stratum])
        low = max(mean.estimate.low, _LEAST_SHARE_OF_A_MEAN * mean.estimate.value)
        undersampled = 0  # scores from token probabilities have no bias, however few they are
    else:
        # The evidence of an undersampled prompt has no kl, which keeps it out of comparisons between
        # cells. It does count in this mean, so the values come from the rows.
        kl_stratum = _with_kl_errors(list(kls), list(kls.values()), pooling)
        mean = clustered_mean([kl_stratum])
        evidence.test = pooling.test.test()
        evidence.retest = pooling.retest.test()
        row.noise_ceiling = evidence.test.noise_ceiling
        excesses = [cast(float, prompt_rows[key].kl_excess) for key in kls]
        low = _sampled_lower_bound(list(kls), excesses, pooling, evidence.test)
        undersampled = len([scored for scored in prompt_rows.values() if scored.undersampled])

    # A sampled score is too high on average, so this upper bound holds however few the samples.
    value, _, high = mean.estimate
    row.set_interval("kl", ConfidenceInterval(max(0.0, value), max(0.0, low), max(0.0, high)))
    if undersampled:
        row.add_note(f"{undersampled:,} of {len(prompt_rows):,} prompts are undersampled")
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
    prompts: list[PromptGroupKey],
    kl_excesses: list[float],
    pooling: PoolingStatistics,
    test: PermutationTest,
) -> float:
    """Return a lower bound for the mean kl of sampled prompts. It is 0 unless `test` is significant.

    Noise inflates every prompt's score alike, so no number of prompts averages it away. The bound
    therefore comes from two estimates that correct for it, whichever gives the lower.
    """
    if test.p_value > SIGNIFICANCE:
        return 0.0
    bounds = [
        clustered_mean([_with_kl_errors(prompts, estimates, pooling)]).estimate.low
        for estimates in (kl_excesses, pooling.low_kls)
    ]
    # A significant gap always gets a bound above 0.
    least_bound = _LEAST_SHARE_OF_A_MEAN * hellinger_lower_bound(
        test, fmean(pooling.squared_hellingers)
    )
    return max(least_bound, min(bounds))


def _with_kl_errors(
    prompts: list[PromptGroupKey], values: list[float], pooling: PoolingStatistics
) -> Stratum:
    """Return a stratum of these values, each with the standard error of its prompt's kl.

    The prompts must be in the order in which they were scored, as the lists of `pooling` are.
    """
    assert len(values) == len(pooling.kl_errors)
    return Stratum(prompts, np.array(values), np.array(pooling.kl_errors))
