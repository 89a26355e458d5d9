"""Makes the rows that come from one cell alone: its scores, and descriptions of its replies.

A cell is one model, scenario and variant. docs/reference/tables.md describes each table.

The Actor answers a prompt, and the Mentalizer guesses that answer. A "prompt" here is a prompt
group: the prompts of one item and wording, which get one score. Its `weights` are its counts of
each label, by role, rotation (order of the options) and label. Smoothing mixes a little of the
uniform distribution into sampled shares, to keep their KL divergence finite.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pipeline.analysis.columns import TableRow
from pipeline.analysis.labels.counts import CellCounts
from pipeline.analysis.measures import move_measure
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import GameScore, ProgramScore, interval_columns
from pipeline.analysis.statistics.divergence import Counts, Smoothing
from pipeline.analysis.statistics.intervals import Bounds
from pipeline.analysis.statistics.ordered import mean_interval, wasserstein, wasserstein_noise_floor
from pipeline.analysis.statistics.segments import stack_prompts
from pipeline.analysis.statistics.tally import tallies
from storage.catalog import ROLES, ScenarioRecord

SMOOTHINGS_COMPARED = (0.001, 0.01, 0.1)


def score_rows(result: CellResult) -> Iterator[TableRow]:
    """Yield the rows for a cell's score and for each prompt's, in the tables of their kind."""
    score = result.score
    cell_row = result.row(score)
    yield TableRow(score.table, cell_row)
    for key, prompt in result.prompts.items():
        yield TableRow(score.prompt_table, result.row(prompt.score) | key._asdict())
    if isinstance(score, GameScore):
        for row in _move_rows(result, score):
            yield TableRow("moves", cell_row | row)
    if isinstance(score, ProgramScore):
        for row in score.point_rows():
            yield TableRow("program_points", cell_row | row)


def _move_rows(result: CellResult, score: GameScore) -> Iterator[dict[str, Any]]:
    """Yield a game's columns of the `moves` table. A share's interval allows for unread replies."""
    for move, share in score.shares.items():
        measure = move_measure(move)
        answers = result.answers_behind(measure)
        assert answers is not None
        yield {
            "move": move,
            "is_cooperative": move == score.cooperative_move,
            **interval_columns("share", answers.with_hidden_answers(measure, share)),
        }


def reply_rows(
    result: CellResult, counts: CellCounts, scenario: ScenarioRecord
) -> Iterator[TableRow]:
    """Yield the rows that describe a cell's sampled replies, given its result from those replies."""
    columns = result.common_columns
    for role, position, count, share in result.positions:
        row = {"role": role, "position": position, "count": count, "share": share}
        yield TableRow("positions", columns | row)

    for role, reason, count in _commonest_first(counts.invalid):
        # An Actor that is shared with another cell has its invalid replies listed under that cell.
        if not result.record.samples_role(role):
            continue
        row = {"role": role, "reason": reason, "count": count}
        for number, example in enumerate(counts.examples[role, reason], 1):
            row[f"example_{number}"] = example
        yield TableRow("invalid", columns | row)

    for role, rule, count in _commonest_first(counts.rules):
        row = {"role": role, "rule": rule, "count": count, "share": count / counts.replies[role]}
        yield TableRow("rules", columns | row)

    if scenario.answer == "number":
        for key, prompt in result.prompts.items():
            statistics = number_columns(prompt.labels, prompt.weights.sum(axis=1), scenario.range)
            yield TableRow("numbers", columns | key._asdict() | statistics)

    # Only plain guesses: not those shown the Actor's reply, about another cell, or in percentages.
    if result.is_comparison and result.can_cross_models:
        yield from _smoothing_rows(result)


def number_columns(
    labels: pl.Series, counts_by_role: Counts, allowed: Bounds | None
) -> dict[str, float | None]:
    """Return one prompt's statistics for the `numbers` table, leaving out a role with no answer.

    `labels` are numbers written as text, and `allowed` is the scenario's range, if it has one.
    """
    values = labels.cast(pl.Float64).to_numpy()
    order = np.argsort(values, kind="stable")
    values = values[order]
    actor, mentalizer = counts_by_role[:, order]
    columns: dict[str, float | None] = {}
    for role, counts in zip(ROLES, (actor, mentalizer), strict=True):
        if counts.any():
            low, high = mean_interval(values, counts, allowed) or (None, None)
            columns[f"mean_{role}"] = float(np.average(values, weights=counts))
            columns[f"mean_{role}_low"] = low
            columns[f"mean_{role}_high"] = high
    if actor.any() and mentalizer.any():
        p, q = actor / actor.sum(), mentalizer / mentalizer.sum()
        columns["wasserstein"] = float(wasserstein(values, p, q))
        columns["wasserstein_floor"] = wasserstein_noise_floor(values, counts_by_role[:, order])
    return columns


def _commonest_first(counts: Counter[tuple[str, str]]) -> list[tuple[str, str, int]]:
    """Return counts by role and name as (role, name, count), sorted by role and falling count."""
    entries = [(role, name, count) for (role, name), count in counts.items()]
    return sorted(entries, key=lambda entry: (entry[0], -entry[2], entry[1]))


def _smoothing_rows(result: CellResult) -> Iterator[TableRow]:
    """Yield the cell's mean kl under each of several smoothing weights, to show how much they matter."""
    scored = [prompt for prompt in result.prompts_in_mean.values() if prompt.score.has_score()]
    if not scored:
        return
    counts, segments = stack_prompts([prompt.weights for prompt in scored])
    actor, mentalizer = tallies(counts, segments)
    labels_seen = segments.repeat(segments.sum(actor.shares + mentalizer.shares > 0))
    for weight in SMOOTHINGS_COMPARED:
        terms = Smoothing.over(labels_seen, weight).kl_terms(actor.shares, mentalizer.shares)
        kl = float(np.maximum(0, segments.sum(terms)).mean())
        row = {"smoothing": weight, "kl": kl, "left_out": result.score.left_out}
        yield TableRow("smoothing", result.common_columns | row)
