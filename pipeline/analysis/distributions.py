"""Makes the `distributions` table: how likely each role is to give each label, on each prompt.

It can have a row for every reply, so it is made in parts and never held whole.

A cell is one model, scenario and variant. The roles are the Actor, which answers, and the
Mentalizer, which guesses that answer. A label is the answer that was read from a reply. A "prompt"
here is a prompt group: the prompts of one item and wording, which get one score. Its `weights` are
counts or probabilities, by role, rotation (order of the options) and label.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.analysis.columns import DISTRIBUTION_PROMPT_COLUMNS, DISTRIBUTIONS
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import PromptResult
from storage.catalog import ROLES
from storage.prompts import PromptGroupKey

_LABELS_IN_A_PART = 1 << 16


class _CellPrompt(NamedTuple):
    cell: CellResult
    key: PromptGroupKey
    prompt: PromptResult


def distribution_parts(results: Iterable[CellResult]) -> Iterator[pl.DataFrame]:
    """Yield the table in parts. The first is empty, so that there is always a schema."""
    yield pl.DataFrame(schema=DISTRIBUTIONS)
    pending: list[_CellPrompt] = []
    pending_labels = 0
    for result in results:
        for key, prompt in result.prompts.items():
            pending.append(_CellPrompt(result, key, prompt))
            pending_labels += len(prompt.labels)
            if pending_labels >= _LABELS_IN_A_PART:
                yield _make_part(pending)
                pending, pending_labels = [], 0
    if pending_labels:
        yield _make_part(pending)


def _make_part(entries: list[_CellPrompt]) -> pl.DataFrame:
    """Return the rows of these prompts: for each role, its labels from the likeliest down.

    A label's `utility` is the log of its probability relative to the likeliest label's.
    """
    prompt_rows = [
        cell.common_columns | key._asdict() | {"has_counts": cell.scored_by.has_counts}
        for cell, key, _ in entries
    ]
    by_prompt = pl.DataFrame(prompt_rows, DISTRIBUTION_PROMPT_COLUMNS | {"has_counts": bool})

    # The rows are chosen and sorted while they are narrow, and only then get their prompt's columns.
    prompts = [entry.prompt for entry in entries]
    prompt_numbers = np.repeat(np.arange(len(prompts)), [len(prompt.labels) for prompt in prompts])
    labels = pl.concat([prompt.labels for prompt in prompts], rechunk=True)
    weights = np.concatenate([prompt.weights.sum(axis=1) for prompt in prompts], axis=1)
    roles, columns = np.nonzero(weights > 0)
    rows = pl.DataFrame(
        {
            "prompt_number": prompt_numbers[columns],
            "role": pl.Series(ROLES).gather(roles),
            "label": labels.gather(columns),
            "weight": weights[roles, columns].astype(float),
        }
    )
    weight = pl.col("weight")
    distribution = ("prompt_number", "role")
    rows = rows.sort(*distribution, -weight, "label")
    return (
        by_prompt[rows["prompt_number"]]
        .hstack(rows)
        .with_columns(
            count=pl.when("has_counts").then(weight.cast(pl.Int64)),
            probability=weight / weight.sum().over(distribution),
            utility=(weight / weight.max().over(distribution)).log(),
        )
        .select(list(DISTRIBUTIONS))
    )
