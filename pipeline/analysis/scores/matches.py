"""How often a Mentalizer repeats the very reply of the Actor's that it was shown.

Such replies come in pairs. The hit rate is how often a reply matches any other reply of the Actor's,
and so is the baseline for the match rate. A rotation is one order in which the options were listed.
A row is a score as the `kl` table shows it, and its evidence is what averaging needs besides.
"""

import numpy as np

from pipeline.analysis.measures import HIT_RATE, MATCH_EXCESS, MATCH_RATE
from pipeline.analysis.scores.prompt_samples import PromptSamples
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.divergence import Counts
from pipeline.analysis.statistics.intervals import ConfidenceInterval, Estimate, clopper_pearson


def add_match_rates(samples: PromptSamples, row: Comparison, evidence: Evidence) -> None:
    """Fill in the match rate, and how far it is above the hit rate, if the replies are paired."""
    if samples.pairs is None:
        return
    pairs, matches = samples.pairs.by_rotation.sum(axis=0).tolist()
    row.pairs = pairs
    if not pairs:
        return
    match_rate = _record_share(MATCH_RATE.name, matches / pairs, pairs, row, evidence)

    if len(samples.pairs.by_rotation) > 1:
        # A pair shares its rotation, so a liking for the first option would otherwise look like
        # memory. A mean over all combinations varies no more than a mean over separate pairs does,
        # so the error of a share of that many pairs is large enough.
        rate = _hit_rate_within_rotations(samples, samples.pairs.by_rotation)
        if rate is None:
            row.hit_rate = row.hit_rate_low = row.hit_rate_high = None
            evidence.measures.pop(HIT_RATE.name, None)
        else:
            _record_share(HIT_RATE.name, rate, pairs, row, evidence)

    hit_rate = row.interval(HIT_RATE.name)
    if hit_rate is not None:
        excess = match_rate.minus(hit_rate)
        row.set_interval(MATCH_EXCESS.name, excess)
        evidence.measures[MATCH_EXCESS.name] = excess.as_estimate()


def _record_share(
    measure: str, share: float, total: int, row: Comparison, evidence: Evidence
) -> ConfidenceInterval:
    """Write a share of so many pairs into the row and its evidence, and return its interval."""
    interval = clopper_pearson(share * total, total)
    row.set_interval(measure, interval)
    evidence.measures[measure] = Estimate.of_share(share, total)
    return interval


def _hit_rate_within_rotations(samples: PromptSamples, by_rotation: Counts) -> float | None:
    """Return how often a reply matches an Actor's reply of its own rotation, other than its partner.

    Return None if no rotation with a pair has another reply to compare with.
    """
    actor, mentalizer = samples.actor.counts, samples.mentalizer.counts
    pairs, matching_pairs = by_rotation.T
    non_partners = actor.sum(axis=1) * mentalizer.sum(axis=1) - pairs
    matching_non_partners = (actor * mentalizer).sum(axis=1) - matching_pairs
    weights = np.where(non_partners > 0, pairs, 0)
    if not weights.any():
        return None
    return float(np.average(matching_non_partners / np.maximum(non_partners, 1), weights=weights))
