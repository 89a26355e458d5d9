"""A cell's row, from the rows of its prompts. Counts are never pooled across prompts."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pipeline.analysis.one_prompt import MEASURES, SHARE_MEASURES, Pool
from pipeline.analysis.pooling import Mean, Stratum, mean_over
from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.comparison import Comparison, Evidence, PromptsVary
from pipeline.analysis.statistics.uncertainty import Estimate, Measured
from pipeline.analysis.verdict import LEAST_OPTION_MASS, SIGNIFICANCE
from storage.schema import Question

_AVERAGED = (
    *("kl", "kl_excess", "kl_reverse", "noise_floor", "hit_rate_all", "hit_ceiling", "js"),
    *("entropy_actor", "entropy_mentalizer", "option_mass"),
)
_LARGEST = ("distinct_actor", "distinct_mentalizer", "universe_size", "smoothing")
_MOST_DOUBTFUL = 0.1
# By Markov's inequality, a mean of scores is over 40 times the true one in at most 2.5% of trials.
_LEAST_SHARE_OF_A_MEAN = 0.025
_SAMPLES_MATTER_ABOVE = 0.5  # of the whole error

Scored = Mapping[Question, tuple[Comparison, Evidence]]


def pooled_comparison(prompts: Scored, pool: Pool | None) -> tuple[Comparison, Evidence]:
    """`pool` is what sampled prompts gathered, in their order. Others have none."""
    rows = [row for row, _ in prompts.values()]
    scores = {question: row.kl for question, (row, _) in prompts.items() if row.kl is not None}
    row, evidence = _totals(rows), Evidence()
    if not scores:
        return row, evidence
    by_prompt = {question: own for question, (_, own) in prompts.items()}
    measured_kl = measure_by_prompt(by_prompt, "kl")
    row.kl_least, row.kl_most = min(scores.values()), max(scores.values())
    for name in MEASURES:
        if measured := measure_by_prompt(by_prompt, name):
            row.set(name, mean_over([measured], is_share=name in SHARE_MEASURES).estimate)

    plain = _measured(list(scores), list(scores.values()), pool.errors) if pool else measured_kl
    kl = mean_over([plain])
    low = max(kl.estimate.low, _LEAST_SHARE_OF_A_MEAN * kl.estimate.value)
    if pool:
        evidence.test, evidence.retest = pool.test.test(), pool.retest.test()
        row.noise_ceiling = evidence.test.ceiling
        excess = [one.kl_excess for one in rows if one.kl_excess is not None]
        low = _sampled_low(list(scores), excess, pool, evidence)
    # A sampled score is too high on average, so this upper bound holds however few the samples.
    row.set("kl", Estimate(*(max(0.0, end) for end in (kl.estimate.value, low, kl.estimate.high))))
    if undersampled := sum(one.undersampled for one in rows) if pool else 0:  # lines have no bias
        row.add_note(f"{undersampled:,} of {len(rows):,} prompts are undersampled")
    if are_too_many(undersampled, len(scores)):
        row.undersampled, row.kl_low, row.kl_high = True, low or None, None
    elif (row.noise_floor or 0) < kl.error:
        evidence.prompts_vary = prompts_vary(plain, kl)
    return row, evidence


def are_too_many(doubtful: int, prompts: int) -> bool:
    return doubtful > _MOST_DOUBTFUL * prompts


def measure_by_prompt(evidence: Mapping[Question, Evidence], name: str) -> Stratum:
    return {
        question: own.measures[name] for question, own in evidence.items() if name in own.measures
    }


def prompts_vary(stratum: Stratum, mean: Mean) -> PromptsVary | None:
    if len(stratum) < 2 or mean.sampling_error > _SAMPLES_MATTER_ABOVE * mean.error:
        return None
    units = {q.wording if mean.varies_by == "wordings" else q.item for q in stratum}
    return PromptsVary(mean.varies_by, len(units), mean.error)


def _totals(rows: Sequence[Comparison]) -> Comparison:
    def known(name: str) -> list[Any]:
        return [value for one in rows if (value := getattr(one, name)) is not None]

    combined: list[tuple[Sequence[str], Any]] = [
        (_AVERAGED, fmean),
        (_LARGEST, max),
        (["pairs"], sum),
    ]
    row = Comparison(single_answer=all(one.single_answer for one in rows))
    for names, combine in combined:
        for name in filter(known, names):
            setattr(row, name, combine(known(name)))
    if row.single_answer:
        row.add_note("the Actor gave only one answer to each prompt")
    if row.option_mass is not None and row.option_mass < LEAST_OPTION_MASS:
        row.add_note(f"the options hold only {row.option_mass:.0%} of a role's probability")
    return row


def _sampled_low(
    questions: list[Question], excess: list[float], pool: Pool, evidence: Evidence
) -> float:
    """Noise inflates each prompt's score alike, so that no number of prompts averages it away."""
    assert evidence.test is not None
    if evidence.test.p_value > SIGNIFICANCE:
        return 0.0
    lows = (mean_over([_measured(questions, one, pool.errors)]) for one in (excess, pool.cautious))
    least = _LEAST_SHARE_OF_A_MEAN * uncertainty.least_kl(evidence.test, fmean(pool.gaps))
    return max(least, min(mean.estimate.low for mean in lows))


def _measured(questions: list[Question], values: list[float], errors: list[float]) -> Stratum:
    return dict(zip(questions, map(Measured, values, errors), strict=True))
