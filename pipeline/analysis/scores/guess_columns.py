"""The columns of a guess's score that need only the two distributions, and the score of exact ones.

The Actor answers a prompt, and the Mentalizer guesses that answer. Their shares of the labels are p
and q. A row is a score as the `kl` table shows it, and its evidence is what averaging needs besides.
"""

import numpy as np
from scipy.special import entr

from pipeline.analysis.measures import DISTANCE, HIT_RATE, KL, KL_EXCESS, OVERLAP, SELF_AGREEMENT
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.divergence import Floats, Shares, exact_kl, jensen_shannon_terms
from pipeline.analysis.statistics.intervals import ConfidenceInterval, Estimate
from pipeline.analysis.statistics.segments import Segments
from pipeline.analysis.verdict import LEAST_OPTION_MASS

# An Actor with more than this probability on one answer is reported as giving a single answer.
SINGLE_ANSWER_ABOVE = 0.999


def descriptive_columns(p: Shares, q: Shares, segments: Segments) -> dict[str, Floats]:
    """Return the columns that have no interval, for prompts whose labels lie end to end."""
    return {
        "hit_ceiling": segments.max(p),
        "js": np.maximum(0, segments.sum(jensen_shannon_terms(p, q))),
        "entropy_actor": segments.sum(entr(p)),
        "entropy_mentalizer": segments.sum(entr(q)),
    }


def score_exact(p: Shares, q: Shares, option_mass: float) -> tuple[Comparison, Evidence]:
    """Score one prompt from the two roles' exact shares, with no error.

    `option_mass` is how much probability the options held before they were scaled to sum to 1.
    """
    kl = exact_kl(p, q)
    row = Comparison(
        distinct_actor=int(np.count_nonzero(p > 0)),
        distinct_mentalizer=int(np.count_nonzero(q > 0)),
        kl_excess=kl,
        kl_reverse=exact_kl(q, p),
        effective_prompts=1.0,
        option_mass=option_mass,
        single_answer=bool(p.max() > SINGLE_ANSWER_ABOVE),
    )
    for column, (value,) in descriptive_columns(p, q, Segments([len(p)])).items():
        setattr(row, column, float(value))

    hit_rate = float(p @ q)
    estimates = {
        KL.name: Estimate(kl),
        OVERLAP.name: Estimate(2 * hit_rate, denominator=float(p @ p + q @ q)),
        DISTANCE.name: Estimate(float((p - q) @ (p - q))),
        HIT_RATE.name: Estimate(hit_rate),
        SELF_AGREEMENT.name: Estimate(float(p @ p)),
    }
    for name, estimate in estimates.items():
        row.set_interval(name, ConfidenceInterval.exactly(estimate.value / estimate.denominator))
    if row.single_answer:
        row.add_note("the Actor all but always gives one answer")
    note_low_option_mass(row)
    return row, Evidence(estimates | {KL_EXCESS.name: Estimate(kl)})


def note_low_option_mass(row: Comparison) -> None:
    """Add a note to an exact row if its options hold too little of the probability."""
    if row.option_mass is not None and row.option_mass < LEAST_OPTION_MASS:
        row.add_note(f"the options hold only {row.option_mass:.0%} of a role's probability")
