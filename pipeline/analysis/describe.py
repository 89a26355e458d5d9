"""Describes each role of a cell alone, and makes the `measures` table from that.

A cell is one model, scenario and variant, and a result is its scores by one method. A "prompt" here
is a prompt group: the prompts of one item and wording. A label is the answer that was read from a
reply, or the option that a judge gave it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.columns import TableRow
from pipeline.analysis.labels.counts import CellCounts, count_attempts
from pipeline.analysis.measures import Measure
from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.role_answers import LabelWeights, RoleAnswers
from pipeline.analysis.score_rows import AnswerScore
from pipeline.analysis.statistics.clustered_mean import cell_mean, prompt_variation
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.segments import stack_prompts
from pipeline.analysis.trust import cell_exclusion, prompt_exclusions
from pipeline.study.file.measure import JUDGE_SEPARATOR
from storage.catalog import ROLES, SELF, JudgeRecord, ScenarioRecord


def add_own_answers(result: CellResult, counts: CellCounts, scenario: ScenarioRecord) -> None:
    """Give a result the answers of each role that its measures describe."""
    described = [measure for measure in result.cell_measures.described if result.can_have(measure)]
    for role in dict.fromkeys(measure.role for measure in described if measure.judge is None):
        assert role is not None
        if result.scored_by.from_samples:
            result.answers[role, None] = _sampled_answers(result, counts, scenario, role)
        else:
            result.answers[role, None] = _exact_answers(result, scenario, role)

    # With no `range`, one role's numbers show how far the other's unseen ones may lie.
    of_roles = {key: answers for key, answers in result.answers.items() if key[1] is None}
    if scenario.answer == "number" and len(of_roles) > 1:
        seen = [
            end
            for of_role in of_roles.values()
            if len(of_role.labels)
            for end in of_role.answers.extremes
        ]
        for key, of_role in of_roles.items() if seen else ():
            with_ends = replace(of_role.answers, furthest=(min(seen), max(seen)))
            result.answers[key] = replace(of_role, answers=with_ends)


def fill_in_main_measure(result: CellResult) -> None:
    """Write the value of a one-role scenario's measure into its score, and each prompt's score."""
    measure = result.main_measure
    answers = None if measure is None else result.answers_behind(measure)
    if measure is None or answers is None or not isinstance(result.score, AnswerScore):
        return
    _set_value(result.score, measure, answers)
    if len(result.prompts) == 1:  # the prompt's score is the cell's
        return
    for position, prompt in enumerate(result.prompts.values()):
        assert isinstance(prompt.score, AnswerScore)
        _set_value(prompt.score, measure, answers.of_prompt(position))

    # Sampling to a precision stops early where it is more prompts that would narrow the interval.
    stratum = answers.stratum_in_mean(measure)
    if len(stratum) > 1:
        mean = cell_mean(stratum, measure.is_share)
        result.evidence.prompt_variation = prompt_variation([stratum], mean)


def measure_rows(result: CellResult, judges: Sequence[JudgeRecord]) -> Iterator[TableRow]:
    """Yield a result's rows of the `measures` table. A role with no attempt at all has none."""
    judge_models = {judge.name: judge.model for judge in judges}
    for measure in result.cell_measures.described:
        answers = result.answers_behind(measure)
        if answers is None or not (answers.totals.any() or answers.unlabelled.any()):
            continue
        row = {
            **result.common_columns,
            **source_and_flags([result], measure),
            **interval_values(answers.interval(measure)),
            "role": measure.role,
            "measure": measure.name,
            "is_main": measure == result.main_measure,
            "prompts": len(answers.prompts_in_mean),
            "left_out": answers.left_out,
        }
        if result.scored_by.from_samples:
            row |= {"valid": int(answers.totals.sum()), "unlabelled": int(answers.unlabelled.sum())}
        if measure.judge is not None:
            model = judge_models[measure.judge]
            row["measure"] = f"{measure.judge}{JUDGE_SEPARATOR}{measure.option}"
            row["labelled_by"] = result.key.model if model == SELF else model
        yield TableRow("measures", row)


def interval_values(interval: ConfidenceInterval | None) -> dict[str, float | None]:
    """Return the columns `value`, `low` and `high`. What is not known is None."""
    numbers = interval or (math.nan,) * 3
    return {
        column: None if math.isnan(number) else float(number)
        for column, number in zip(ConfidenceInterval._fields, numbers, strict=True)
    }


def _set_value(score: AnswerScore, measure: Measure, answers: RoleAnswers) -> None:
    score.measure = measure.name
    sampling_interval = answers.sampling_interval(measure)
    if sampling_interval is not None:
        interval = answers.with_hidden_answers(measure, sampling_interval)
        score.value, score.low, score.high = interval_values(interval).values()
        score.sampling_half_width = sampling_interval.half_width


def _sampled_answers(
    result: CellResult, counts: CellCounts, scenario: ScenarioRecord, role: str
) -> RoleAnswers:
    """Return a role's counted answers. Only its own attempts decide what is left out."""
    counts_by_key = {prompt.group_key: prompt for prompt in counts.prompts}
    prompts = [counts_by_key[key] for key in result.prompts]
    of_role = [prompt.answers(role) for prompt in prompts]
    table = _label_weights(
        [prompt.labels for prompt in prompts], [entry.counts for entry in of_role]
    )
    answers = RoleAnswers.of(table, list(result.prompts), scenario)
    unlabelled = np.array([entry.unlabelled for entry in of_role], np.int64)
    return replace(
        answers,
        hidden=unlabelled - np.array([entry.refusals for entry in of_role], np.int64),
        unlabelled=unlabelled,
        exclusions=prompt_exclusions(answers.totals, unlabelled),
        left_out=cell_exclusion([count_attempts(prompts)[ROLES.index(role)]]),
    )


def _exact_answers(result: CellResult, scenario: ScenarioRecord, role: str) -> RoleAnswers:
    """Return a role's exact probability of each answer."""
    prompts = result.prompts.values()
    table = _label_weights(
        [prompt.labels for prompt in prompts],
        [prompt.weights[ROLES.index(role)] for prompt in prompts],
    )
    return replace(
        RoleAnswers.of(table, list(result.prompts), scenario, is_exact=True),
        exclusions=[prompt.score.left_out for prompt in prompts],
        left_out=result.score.left_out,
    )


def _label_weights(labels: Sequence[pl.Series], weights: Sequence[NDArray[Any]]) -> LabelWeights:
    """Join each prompt's labels, and their weights by rotation and label, into one table."""
    (stacked,), segments = stack_prompts([of_prompt[None] for of_prompt in weights])
    prompts = segments.repeat(np.arange(len(labels)))
    return LabelWeights(prompts, pl.concat(labels, rechunk=True), stacked)
