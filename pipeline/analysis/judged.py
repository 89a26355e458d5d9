"""Turns a cell's judgements into measures, and relates them to the answers that the replies gave.

A judge is a model that gives each reply one of its options. That label is the reply's judgement. A
cell is one model, scenario and variant, and a "prompt" here is a prompt group: the prompts of one
item and wording. A hidden attempt is one whose label is not known, though it may have had one.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pipeline.analysis.columns import SCHEMAS, TableRow
from pipeline.analysis.describe import interval_values
from pipeline.analysis.labels.counts import REFUSALS, CellCounts, RoleAttempts
from pipeline.analysis.labels.table import LabelsTable
from pipeline.analysis.measures import Measure
from pipeline.analysis.results import CellResult
from pipeline.analysis.role_answers import LabelWeights, RoleAnswers, estimates_to_compare
from pipeline.analysis.statistics.clustered_mean import clustered_mean
from pipeline.analysis.statistics.divergence import Counts
from pipeline.analysis.statistics.stratum import Stratum, weighted_sum_of_strata
from pipeline.analysis.trust import cell_exclusion, prompt_exclusions
from storage.catalog import ScenarioRecord
from storage.prompts import Prompt

_REPLY_KEY = ["role", "prompt", "index"]
_PLACE_SCHEMA = {
    "role": pl.String,
    "prompt": pl.Int32,
    "item": pl.String,
    "wording": pl.Int64,
    "position": pl.Int64,  # of its prompt group, among the result's prompts
}


def add_judgements(
    result: CellResult,
    judgements: pl.DataFrame,
    labels: LabelsTable,
    prompts: Sequence[Prompt],
    counts: CellCounts,
    scenario: ScenarioRecord,
) -> None:
    """Give a cell's sampled result each judge's labels, and its rows of the judges' two tables.

    `judgements` has a row for each reply and each judge of it.
    """
    positions = {key: position for position, key in enumerate(result.prompts)}
    places = [
        (prompt.role, prompt.number, prompt.item, prompt.wording, positions[prompt.group_key])
        for prompt in prompts
        if prompt.group_key in positions
    ]
    placed = judgements.join(pl.DataFrame(places, _PLACE_SCHEMA, orient="row"), ["role", "prompt"])
    cell_columns = {name: pl.lit(value) for name, value in result.key._asdict().items()}
    result.method_tables["judgements"] = (
        placed.sort("judge", *_REPLY_KEY)
        .with_columns(**cell_columns)
        .select(*SCHEMAS["judgements"])
    )

    own_labels = pl.concat(labels.read_cell(result.key, [*_REPLY_KEY, "label", "reason"]))
    own_labels = own_labels.rename({"label": "answer", "reason": "no_answer"})
    # From here on, equal replies are one row with their number as `len`.
    grouped = (
        placed.join(own_labels, _REPLY_KEY)
        .group_by("role", "judge", "position", "label", "reason", "answer", "no_answer")
        .len()
    )
    rows: list[TableRow] = []
    for role, judge in dict.fromkeys((m.role, m.judge) for m in result.cell_measures.described):
        if role is None or judge is None:
            continue
        replies = grouped.filter(role=role, judge=judge)
        result.answers[role, judge] = _judge_answers(result, replies, counts, role)
        rows += _rows_by_judgement(result, replies, role, judge, scenario)
    table = pl.DataFrame([row.columns for row in rows], SCHEMAS["by_judgement"])
    result.method_tables["by_judgement"] = table


def _judge_answers(
    result: CellResult, replies: pl.DataFrame, counts: CellCounts, role: str
) -> RoleAnswers:
    """Return the labels that one judge gave a role's replies.

    A failed call left no reply to judge, and so hides a judgement as it hides an answer.
    """
    answers = _count(result, replies, "label", scenario=None)
    by_key = {prompt.group_key: prompt.answers(role) for prompt in counts.prompts}
    of_role = [by_key[key] for key in result.prompts]
    failed = np.array([entry.counts.sum() + entry.unlabelled - entry.replies for entry in of_role])
    unlabelled = answers.unlabelled + failed

    reasons = Counter(
        dict(replies.drop_nulls("reason").group_by("reason").agg(pl.sum("len")).rows())
    )
    reasons["failed"] += int(failed.sum())
    return replace(
        answers,
        hidden=answers.hidden + failed,
        unlabelled=unlabelled,
        exclusions=prompt_exclusions(answers.totals, unlabelled),
        left_out=cell_exclusion([RoleAttempts(int(answers.totals.sum()), reasons)]),
    )


def _count(
    result: CellResult,
    replies: pl.DataFrame,
    label_column: str,
    scenario: ScenarioRecord | None,
) -> RoleAnswers:
    """Return the labels in one column of these replies. A judge's labels have no `scenario`."""
    labelled = (
        replies.drop_nulls(label_column).group_by("position", label_column).agg(pl.sum("len"))
    )
    labelled = labelled.sort("position", label_column)
    table = LabelWeights(
        labelled["position"].to_numpy(), labelled[label_column], labelled["len"].to_numpy()[None]
    )
    unlabelled = replies.filter(pl.col(label_column).is_null())
    return replace(
        RoleAnswers.of(table, list(result.prompts), scenario),
        hidden=_count_by_prompt(result, _without_refusals(unlabelled)),
        unlabelled=_count_by_prompt(result, unlabelled),
    )


def _without_refusals(replies: pl.DataFrame) -> pl.DataFrame:
    """Leave out the replies that refused to answer. A judge's own refusal hides its judgement."""
    return replies.filter(~pl.col("no_answer").is_in(REFUSALS).fill_null(False))


def _count_by_prompt(result: CellResult, replies: pl.DataFrame) -> Counts:
    positions, numbers = replies["position"].to_numpy(), replies["len"].to_numpy()
    return np.bincount(positions, numbers, len(result.prompts)).astype(np.int64)


def _rows_by_judgement(
    result: CellResult, replies: pl.DataFrame, role: str, judge: str, scenario: ScenarioRecord
) -> Iterator[TableRow]:
    """Yield the measures of a role's answers among the replies that got each of a judge's options.

    A reply with no judgement could be among any of them, and so counts as hidden in each.
    """
    described = [measure for measure in result.cell_measures.described if measure.role == role]
    answer_measures = [measure for measure in described if measure.judge is None]
    options = [measure.option for measure in described if measure.judge == judge]
    unjudged = _without_refusals(replies.filter(pl.col("label").is_null()))

    def answers_among(judged: pl.DataFrame) -> RoleAnswers:
        answers = _count(result, judged, "answer", scenario)
        return replace(answers, hidden=answers.hidden + _count_by_prompt(result, unjudged))

    for option in options if answer_measures else []:
        with_option = answers_among(replies.filter(pl.col("label") == option))
        with_others = answers_among(replies.filter(pl.col("label") != option))
        for measure in answer_measures:
            row = {
                **result.common_columns,
                "role": role,
                "judge": judge,
                "judged": option,
                "measure": measure.name,
                "valid": int(with_option.totals.sum()),
                **interval_values(with_option.interval(measure)),
                **_difference_columns(measure, with_option, with_others),
            }
            yield TableRow("by_judgement", row)


def _difference_columns(
    measure: Measure, first: RoleAnswers, second: RoleAnswers
) -> dict[str, float | str]:
    """Return a measure's difference between two sets of replies, within the prompts that have both.

    Across prompts, a wording that changes both the judgement and the answer would seem to link them.
    """
    shared = np.flatnonzero((first.totals > 0) & (second.totals > 0))
    has_values, rows = estimates_to_compare(measure, [(first, shared), (second, shared)])
    if not len(has_values):
        return {}
    prompts = shared[has_values]
    wordings, items = first.answers.wordings[prompts], first.answers.items[prompts]
    strata = [Stratum.from_arrays(wordings, items, of_side) for of_side in rows]
    mean = clustered_mean([weighted_sum_of_strata(strata, [1, -1])], measure.counts_replies)
    value, low, high = mean.estimate
    first_margins, second_margins = (
        side.margins(measure, [first, second]) for side in (first, second)
    )
    low -= first_margins.down + second_margins.up
    high += first_margins.up + second_margins.down
    limit = 1.0 if measure.is_share else math.inf
    return {
        "difference": value,
        "difference_low": max(low, -limit),
        "difference_high": min(high, limit),
        "scope": mean.scope,
    }
