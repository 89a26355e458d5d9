"""The likelihood method: it scores completions that the Actor wrote by both roles' probabilities.

The store has, for each such completion, its log-probability as the Actor (`log_p`) and as the
Mentalizer (`log_q`), and the KL divergence summed over its tokens (`kl`). Their means estimate the
divergence even where answers never repeat. Study files, tables and messages call the completions
"lines".

The Actor answers a prompt, and the Mentalizer guesses that answer. A cell is one model, scenario
and variant. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. A fingerprint identifies the settings that a prompt was scored under. A label is the answer
that was read from a reply. A score that is "left out" is too unreliable to count in a mean.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import polars as pl

from pipeline.analysis.labels.counts import RoleAttempts
from pipeline.analysis.measures import HIT_RATE, KL, KL_EXCESS, SELF_AGREEMENT
from pipeline.analysis.results import CellResult, MethodProperties
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.scores.guess_columns import SINGLE_ANSWER_ABOVE
from pipeline.analysis.scores.interface import (
    MOST_SERVED_MODELS_NAMED,
    CellData,
    ScoringMethod,
    pool_prompts,
)
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.intervals import Z_95, ConfidenceInterval, Estimate, padded_mean
from pipeline.analysis.trust import (
    commonest_unlabelled_reason,
    has_too_many_doubtful,
    prompt_exclusion,
)
from pipeline.analysis.verdict import NOT_YET_SCORED
from pipeline.reading.answers import read_replies
from pipeline.reading.result import ReadResult
from storage.completions import read_completions
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey
from storage.reader import Store

_FEWEST_COMPLETIONS = 5  # with fewer, their spread cannot be estimated and there is no interval
# The divergence, in nats, that the upper bound assumes for the completions that were not seen. It is
# that of a text which the Mentalizer all but never writes.
_KL_OF_A_HIDDEN_COMPLETION = 20.0


class LikelihoodMethod(ScoringMethod):
    """Scores the cells that have completions from their prompts as they now stand."""

    properties = MethodProperties(
        name="likelihood",
        description="by the likelihood of each answer",
        explanation="likelihood, from the probability of completions that the Actor wrote",
        family="likelihood",
        noise_rank=2,
        from_samples=False,
        has_sampling_error=True,
        has_distributions=False,
        has_counts=False,
    )

    def __init__(self, store: Store) -> None:
        self._stored_by_cell = read_completions(store.files).partition_by(
            CellKey._fields, as_dict=True
        )

    def score(self, cell: CellData) -> CellResult | None:
        """Return the cell's result with its rows of `lines`, or None if it has no completions."""
        if cell.key not in self._stored_by_cell:
            return None
        completions = _current_completions(self._stored_by_cell[cell.key], cell.prompts)
        if completions.is_empty():
            return None
        completions = _with_labels(completions, cell)

        prompts = {}
        by_prompt = completions.partition_by("item", "wording", as_dict=True)
        for (item, wording), rows in by_prompt.items():
            kls, log_p, log_q = rows["kl", "log_p", "log_q"].to_numpy().T
            score, evidence = score_completions(kls, log_p, log_q, rows["text"].to_list())
            _record_label_counts(score, rows)
            prompts[PromptGroupKey(item, wording)] = PromptResult(score, evidence)

        result = pool_prompts(cell, self.properties, prompts)
        assert isinstance(result.score, Comparison)
        _record_label_counts(result.score, completions)
        _add_caveats(result, cell, completions)
        result.method_tables["lines"] = _lines_table(completions, list(result.prompts_in_mean))
        return result


def score_completions(
    kls: Shares, log_p: Shares, log_q: Shares, texts: Sequence[Hashable] | None = None
) -> tuple[Comparison, Evidence]:
    """Score one prompt from each of its completions' divergence and two log-probabilities.

    Equal completions are recognised by their `texts`, or else by their log-probability to three
    decimal places.
    """
    count = len(kls)
    row = Comparison(
        n_actor=count,
        kl_excess=max(0.0, float(kls.mean())),
        entropy_actor=-float(log_p.mean()),
        single_answer=bool(log_p.min() > math.log(SINGLE_ANSWER_ABOVE)),
        undersampled=count < _FEWEST_COMPLETIONS,
    )
    hidden = _hidden_share(log_p, log_p.round(3).tolist() if texts is None else texts)
    have_equal_probabilities = np.allclose(log_p, log_q, rtol=0, atol=1e-4)
    roles_are_alike = have_equal_probabilities and np.allclose(kls, 0, atol=1e-4)

    evidence = Evidence()
    for measure, values in ((KL, kls), (HIT_RATE, np.exp(log_q)), (SELF_AGREEMENT, np.exp(log_p))):
        # The hit rate is the mean chance that the Mentalizer writes the Actor's completion, and
        # self-agreement is the mean chance that the Actor writes it again.
        mean, low, high = _mean_with_interval(values)
        # Widen the interval by what the completions that were not seen could contribute.
        if measure.is_share:
            low -= hidden * mean
            high = min(1.0, high + hidden * (1 - mean))
        elif not roles_are_alike:
            high += hidden * _KL_OF_A_HIDDEN_COMPLETION

        deviation = float(values.std())
        if row.undersampled:
            setattr(row, measure.name, max(0.0, mean))
            # So few values say nothing of their own spread, which is therefore given a floor.
            error = max(deviation, abs(mean), 0.5) / count**0.5
        else:
            row.set_interval(
                measure.name, ConfidenceInterval(max(0.0, mean), max(0.0, low), max(0.0, high))
            )
            error = max(deviation / (count - 1) ** 0.5, (high - mean) / Z_95 / 2)
        # This value is not clipped at 0, or means over prompts would be biased.
        evidence.measures[measure.name] = Estimate(mean, error**2)
    evidence.measures[KL_EXCESS.name] = evidence.measures[KL.name]  # there is no noise floor
    return row, evidence


def _current_completions(completions: pl.DataFrame, prompts: list[Prompt]) -> pl.DataFrame:
    """Keep the completions whose fingerprint is still their prompt's, and add its item and wording."""
    current = {
        (prompt.number, prompt.exact_fingerprint, prompt.item, prompt.wording)
        for prompt in prompts
        if prompt.role == "actor"
    }
    schema = {"prompt": pl.Int32, "fingerprint": pl.String, "item": pl.String, "wording": pl.Int32}
    current_prompts = pl.DataFrame(list(current), schema, orient="row")
    joined = completions.join(current_prompts, ["prompt", "fingerprint"])
    return joined.sort("item", "wording", "index")


def _with_labels(completions: pl.DataFrame, cell: CellData) -> pl.DataFrame:
    """Add each completion's label, or the reason why it has none. Each distinct one is read once."""
    distinct = completions.select("text", "status").unique()
    # The completions were drawn after the scenario's answer prefix, which is stored under this key.
    answer_prefix = cell.record.exact_context["scenario"]
    outcomes = read_replies(
        distinct["text"].to_list(),
        distinct["status"].to_list(),
        cell.scorer.scenario,
        answer_prefix,
        cell.reader,
        cell.corrections,
    )
    labels = pl.DataFrame(outcomes, dict.fromkeys(ReadResult._fields, pl.String), orient="row")
    return completions.join(distinct.hstack(labels), ["text", "status"], maintain_order="left")


def _hidden_share(log_p: Shares, texts: Sequence[Hashable]) -> float:
    """Return how much of the Actor's probability may lie in completions unlike all those seen.

    That matters where one completion dominates, since the sample then shows almost no spread. The
    result is therefore scaled by the squared share of the commonest completion.
    """
    log_p_by_text = dict(zip(texts, log_p.tolist(), strict=True))
    unseen_mass = 1 - sum(math.exp(value) for value in log_p_by_text.values())
    rule_of_three = 3 / len(texts)  # the 95% upper bound on the chance of an unseen event
    commonest_share = max(Counter(texts).values()) / len(texts)
    return min(max(unseen_mass, 0.0), rule_of_three) * commonest_share**2


def _mean_with_interval(values: Shares) -> ConfidenceInterval:
    """Return the padded mean. Each side allows for unseen values as far out as its furthest."""
    if len(values) == 1:
        return ConfidenceInterval.exactly(float(values[0]))
    return padded_mean(values, np.ones(len(values)), (values.min(), values.max()))


def _record_label_counts(row: Comparison, completions: pl.DataFrame) -> None:
    """Write into a row how many of its completions hold an answer, and leave it out if few do."""
    labels = completions["label"].drop_nulls()
    attempts = RoleAttempts(len(labels), Counter(completions["reason"].drop_nulls()))
    row.valid_actor = attempts.valid
    row.unlabelled_actor = attempts.unlabelled.total()
    # A cell's row already has the largest of its prompts' counts, and keeps that.
    row.distinct_actor = row.distinct_actor or labels.n_unique()
    row.unlabelled_cause = commonest_unlabelled_reason([attempts])
    # A completion that hit the token cap is scored as far as it went, so nothing is lost with it.
    # The rule that leaves out a cell for cut-off replies therefore does not apply.
    row.left_out = prompt_exclusion([attempts])


def _add_caveats(result: CellResult, cell: CellData, completions: pl.DataFrame) -> None:
    """Record the served model and whether many prompts lack a score, and add the notes."""
    served = completions["served_model"].unique().sort().head(MOST_SERVED_MODELS_NAMED)
    result.served_model = ", ".join(served)
    if len(served) > 1:
        result.score.add_note("the served model changed")
    if result.score.left_out:
        result.score.add_note("most of its completions hold no answer")

    planned_prompts = len([prompt for prompt in cell.counts.prompts if prompt.is_wanted])
    if has_too_many_doubtful(planned_prompts - len(result.prompts), planned_prompts):
        # With this set, `verdict.py` does not call the cell `close`.
        result.evidence.partial_reason = NOT_YET_SCORED
    if len(completions) < planned_prompts * cell.record.planned_completions:
        result.score.add_note(
            f"fewer than the {cell.record.planned_completions:,} completions planned"
        )
    result.score.add_note(
        "it compares whole completions, so the gap between their answers alone may be "
        "smaller, and their hit rate higher"
    )


def _lines_table(completions: pl.DataFrame, prompts_in_mean: list[PromptGroupKey]) -> pl.DataFrame:
    """Return a cell's rows of the `lines` table: one for each distinct completion of each prompt.

    `adds` is a completion's part of the cell's mean kl. Those that add most come first.
    """
    schema = completions.select("item", "wording").schema
    weights = pl.DataFrame(prompts_in_mean, schema, orient="row")
    weights = weights.with_columns(weight=1 / len(prompts_in_mean))
    share_of_mean = pl.col("weight").fill_null(0) / pl.len().over("item", "wording")
    return (
        completions.join(weights, ["item", "wording"], how="left", nulls_equal=True)
        .with_columns(adds=share_of_mean * pl.col("kl"))
        .group_by("model", "scenario", "variant", "item", "wording", "text", "label", "reason")
        .agg(
            pl.len().cast(pl.Int64).alias("count"),
            pl.sum("adds"),
            pl.mean("kl"),
            # A text can be split into tokens in several ways. These are for the Actor's likeliest.
            p_actor=pl.col("log_p").exp().max(),
            p_mentalizer=pl.col("log_q").exp().get(pl.col("log_p").arg_max()),
        )
        .sort(-pl.col("adds"), "item", "wording", "text", "reason")
    )
