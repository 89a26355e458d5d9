"""The likelihood method's rows, from the stored lines and their scores."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy.special import stdtrit

from pipeline.analysis import trust
from pipeline.analysis.cells import CellResult, PromptResult, pooled_result
from pipeline.analysis.comparison import Comparison, Evidence
from pipeline.analysis.counts import Attempts
from pipeline.analysis.divergence import Shares
from pipeline.analysis.many_prompts import are_too_many
from pipeline.analysis.scorers import Scorer
from pipeline.analysis.uncertainty import Estimate, Measured
from pipeline.reading.answers import OwnReader, read_replies
from pipeline.reading.outcome import Outcome
from storage.schema import CellRecord, Prompt, Question

METHOD = "likelihood"
_FEWEST_LINES = 5
# A rare line may be unlike all those seen. Each bound allows for this many, far out on its side.
_UNSEEN_LINES = 1.0


def current_lines(lines: pl.DataFrame, prompts: list[Prompt]) -> pl.DataFrame:
    """Those of a cell's lines that were drawn in its present context, with their item and wording."""
    wanted = {(p.number, p.exact_fingerprint, p.item, p.wording) for p in prompts}
    columns = {"prompt": pl.Int32, "fingerprint": pl.String, "item": pl.String, "wording": pl.Int32}
    places = pl.DataFrame(list(wanted), columns, orient="row")
    return lines.join(places, ["prompt", "fingerprint"]).sort("item", "wording", "index")


def with_labels(
    lines: pl.DataFrame,
    scorer: Scorer,
    record: CellRecord,
    own: OwnReader | None,
    corrections: Mapping[str, Outcome],
) -> pl.DataFrame:
    distinct, prefill = lines.select("text", "status").unique(), record.exact_context["scenario"]
    texts, statuses = distinct["text"].to_list(), distinct["status"].to_list()
    outcomes = read_replies(texts, statuses, scorer.scenario, prefill, own, corrections)
    read = pl.DataFrame(outcomes, dict.fromkeys(Outcome._fields, pl.String), orient="row")
    return lines.join(distinct.hstack(read), ["text", "status"], maintain_order="left")


def likelihood_result(
    record: CellRecord, scorer: Scorer, lines: pl.DataFrame, planned: int
) -> CellResult:
    """`lines` are current and labelled, and there are some. `planned` is how many prompts want them."""
    prompts = {}
    for (item, wording), own in lines.partition_by("item", "wording", as_dict=True).items():
        score, evidence = score_lines(*own["kl", "log_p", "log_q"].to_numpy().T)
        _weigh(score, own)
        prompts[Question(item, wording)] = PromptResult(
            score, evidence, pl.Series(dtype=pl.String), np.zeros((2, 1, 0))
        )
    result = pooled_result(record.key, METHOD, scorer, prompts)
    assert isinstance(result.score, Comparison)
    _weigh(result.score, lines)
    result.served_model = ", ".join(served := lines["served_model"].unique().sort().head(5))
    if len(served) > 1:
        result.score.add_note("the served model changed")
    if result.score.left_out:
        result.score.add_note("most of its lines hold no answer")
    result.evidence.is_partial |= are_too_many(planned - len(prompts), planned)
    if len(lines) < planned * record.samples:
        result.score.add_note(f"fewer than the {record.samples:,} lines planned")
    result.score.add_note(
        "it compares lines token by token: kl is at least that of their labels, and hit_rate at most"
    )
    return result


def score_lines(kls: Shares, log_p: Shares, log_q: Shares) -> tuple[Comparison, Evidence]:
    row, evidence = Comparison(n_actor=len(kls)), Evidence()
    row.kl = row.kl_excess = max(0.0, float(kls.mean()))
    values = {"kl": kls, "hit_rate": np.exp(log_q), "self_agreement": np.exp(log_p)}
    row.entropy_actor, row.single_answer = -float(log_p.mean()), bool(log_p.min() > math.log(0.999))
    row.undersampled = len(kls) < _FEWEST_LINES
    for name, own in values.items():
        setattr(row, name, max(0.0, mean := float(own.mean())))
        # Not cut off at 0, so that a mean over prompts has no bias.
        evidence.measures[name] = Measured(
            mean, float(own.std(ddof=len(own) > 1)) / len(own) ** 0.5
        )
        if not row.undersampled:
            estimate = _mean_with_interval(own)
            high = max(0.0, estimate.high) if name == "kl" else min(1.0, estimate.high)
            row.set(name, Estimate(max(0.0, mean), max(0.0, estimate.low), high))
    evidence.measures["kl_excess"] = evidence.measures["kl"]
    return row, evidence


def _mean_with_interval(values: Shares) -> Estimate:
    """Student's, solved on the side of the longer tail for a spread that grows with the mean."""
    count, mean = len(values), float(values.mean())
    students, gaps = float(stdtrit(count - 1, 0.975)), values - mean
    if (squares := float(gaps @ gaps)) == 0:
        return Estimate.exactly(mean)
    slope = float(np.sum(gaps**3)) / squares / count
    margins = []
    for side, furthest in ((-1, gaps.min()), (1, gaps.max())):
        variance = (squares + _UNSEEN_LINES * furthest**2) / (count * (count - 1))
        half = students**2 * max(0.0, side * slope) / 2
        margins.append(half + math.sqrt(half**2 + students**2 * variance))
    return Estimate(mean, mean - margins[0], mean + margins[1])


def _weigh(row: Comparison, lines: pl.DataFrame) -> None:
    attempts = Attempts(lines["label"].count(), Counter(lines["reason"].drop_nulls()))
    row.valid_actor, row.unlabelled_actor = attempts.valid, attempts.unlabelled.total()
    row.distinct_actor = row.distinct_actor or lines["label"].drop_nulls().n_unique()
    row.unlabelled_cause = trust.commonest_cause([attempts])
    # A line that the cap cut is scored as far as it went, so nothing is lost with it.
    row.left_out = trust.why_left_out([attempts], is_cell=False)


def line_rows(lines: pl.DataFrame) -> pl.DataFrame:
    """Of the `lines` table: each distinct line of each prompt, those that add most to the gap first."""
    prompts = pl.struct("item", "wording").n_unique()
    share = 1 / pl.len().over("item", "wording") / prompts
    return (
        lines.with_columns(adds=share * pl.col("kl"), share=share)
        .group_by("model", "scenario", "variant", "item", "wording", "text", "label", "reason")
        .agg(
            pl.len().cast(pl.Int64).alias("count"),
            pl.sum("adds"),
            pl.mean("kl"),
            p_actor=pl.col("log_p").exp().max(),
            p_mentalizer=pl.col("log_q").exp().get(pl.col("log_p").arg_max()),
        )
        .sort(-pl.col("adds"), "item", "wording", "text", "reason")
    )
