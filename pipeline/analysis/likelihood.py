"""The likelihood method's rows, from the stored lines and their scores."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import polars as pl
from scipy.special import stdtrit

from pipeline.analysis import trust
from pipeline.analysis.cells import CellResult, PromptResult, pooled_result
from pipeline.analysis.labels.counts import Attempts
from pipeline.analysis.many_prompts import are_too_many
from pipeline.analysis.scorers import Scorer
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.uncertainty import Estimate, Measured, Z
from pipeline.analysis.verdict import NOT_YET_SCORED
from pipeline.reading.answers import OwnReader, read_replies
from pipeline.reading.outcome import Outcome
from storage.schema import CellRecord, Prompt, Question

METHOD = "likelihood"
_FEWEST_LINES = 5
# A rare line may be unlike all those seen. Each bound allows for this many, far out on its side.
_UNSEEN_LINES = 1.0
_KL_OF_A_HIDDEN_LINE = 20.0  # nats: the Mentalizer all but never writes it


def current_lines(lines: pl.DataFrame, prompts: list[Prompt]) -> pl.DataFrame:
    """Those of a cell's lines that were drawn in its present context, with their item and wording."""
    wanted = {
        (p.number, p.exact_fingerprint, p.item, p.wording) for p in prompts if p.role == "actor"
    }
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
    distinct = lines.select("text", "status").unique()
    prefill = record.exact_context["scenario"]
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
        kls, log_p, log_q = own["kl", "log_p", "log_q"].to_numpy().T
        score, evidence = score_lines(kls, log_p, log_q, own["text"].to_list())
        _weigh(score, own)
        prompts[Question(item, wording)] = PromptResult(
            score, evidence, pl.Series(dtype=pl.String), np.zeros((2, 1, 0))
        )
    result = pooled_result(record, METHOD, scorer, prompts)
    assert isinstance(result.score, Comparison)
    _weigh(result.score, lines)
    result.served_model = ", ".join(served := lines["served_model"].unique().sort().head(5))
    if len(served) > 1:
        result.score.add_note("the served model changed")
    if result.score.left_out:
        result.score.add_note("most of its lines hold no answer")
    if are_too_many(planned - len(prompts), planned):
        result.evidence.why_partial = NOT_YET_SCORED
    if len(lines) < planned * record.planned_lines:
        result.score.add_note(f"fewer than the {record.planned_lines:,} lines planned")
    result.score.add_note(
        "it compares lines token by token: kl is at least that of their labels, and hit_rate at most"
    )
    return result


def score_lines(
    kls: Shares, log_p: Shares, log_q: Shares, texts: Sequence[Hashable] | None = None
) -> tuple[Comparison, Evidence]:
    """Lines are told apart by their `texts`, or else by their probability."""
    row, evidence, count = Comparison(n_actor=len(kls)), Evidence(), len(kls)
    row.kl_excess = max(0.0, float(kls.mean()))
    row.entropy_actor = -float(log_p.mean())
    row.single_answer = bool(log_p.min() > math.log(0.999))
    row.undersampled = count < _FEWEST_LINES
    hidden = _hidden_share(log_p, log_p.round(3).tolist() if texts is None else texts)
    are_alike = np.allclose(log_p, log_q, rtol=0, atol=1e-4) and np.allclose(kls, 0, atol=1e-4)
    values = {"kl": kls, "hit_rate": np.exp(log_q), "self_agreement": np.exp(log_p)}
    for name, own in values.items():
        mean, low, high = _mean_with_interval(own)
        if name == "kl":
            high += 0 if are_alike else hidden * _KL_OF_A_HIDDEN_LINE
        else:
            low, high = low - hidden * mean, min(1.0, high + hidden * (1 - mean))
        error = max(float(own.std()) / max(1, count - 1) ** 0.5, (high - mean) / Z / 2)
        if row.undersampled:  # so few say nothing of their own spread
            setattr(row, name, max(0.0, mean))
            error = max(float(own.std()), abs(mean), 0.5) / count**0.5
        else:
            row.set(name, Estimate(*(max(0.0, end) for end in (mean, low, high))))
        evidence.measures[name] = Measured(
            mean, error
        )  # not cut off at 0, or means would be biased
    evidence.measures["kl_excess"] = evidence.measures["kl"]
    return row, evidence


def _hidden_share(log_p: Shares, texts: Sequence[Hashable]) -> float:
    """How much of the Actor's probability may lie in lines that are unlike all those seen.

    That matters where one line dominates, since the rest then show nothing of their spread.
    """
    unseen = 1 - sum(map(math.exp, dict(zip(texts, log_p.tolist(), strict=True)).values()))
    commonest = max(Counter(texts).values()) / len(texts)
    return min(max(unseen, 0.0), 3 / len(texts)) * commonest**2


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


def line_rows(lines: pl.DataFrame, result: CellResult) -> pl.DataFrame:
    """Of the `lines` table: each distinct line of each prompt, those that add most to the gap first."""
    used = pl.DataFrame(list(result.used), lines.select("item", "wording").schema, orient="row")
    used = used.with_columns(weight=1 / len(used))
    lines = lines.join(used, ["item", "wording"], how="left", nulls_equal=True)
    share = pl.col("weight").fill_null(0) / pl.len().over("item", "wording")
    return (
        lines.with_columns(adds=share * pl.col("kl"))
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
