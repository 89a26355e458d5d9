"""Makes the `distributions` table: how likely each role is to give each label, on each prompt.

It can have a row for every reply, so it is made in parts and never held whole.

A cell is one model, scenario and variant. The roles are the Actor, which answers, and the
Mentalizer, which guesses that answer. A label is the answer that was read from a reply. A "prompt"
here is a prompt group: the prompts of one item and wording, which get one score. Its `weights` are
counts or probabilities, by role, rotation (order of the options) and label. A scenario's reference
takes the Mentalizer's place, and the labels are then those by which it was compared.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.columns import DISTRIBUTION_PROMPT_COLUMNS, DISTRIBUTIONS
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import PromptResult
from storage.catalog import ROLES
from storage.prompts import PromptGroupKey

REFERENCE_ROLE = "reference"
_LABELS_IN_A_PART = 1 << 16


class _CellPrompt(NamedTuple):
    cell: CellResult
    key: PromptGroupKey
    labels: pl.Series
    weights: NDArray[Any]  # by role and label
    second_role: str
    has_counts: tuple[bool, bool]  # by role

    @classmethod
    def of(cls, cell: CellResult, key: PromptGroupKey, prompt: PromptResult) -> "_CellPrompt":
        has_counts, reference = cell.scored_by.has_counts, prompt.evidence.reference
        if reference is None:
            weights = prompt.weights.sum(axis=1)
            return cls(cell, key, prompt.labels, weights, ROLES[1], (has_counts, has_counts))
        labels = pl.Series(reference.labels, dtype=pl.String)
        is_sample = reference.sample_size is not None
        return cls(cell, key, labels, reference.weights, REFERENCE_ROLE, (has_counts, is_sample))


def distribution_parts(results: Iterable[CellResult]) -> Iterator[pl.DataFrame]:
    """Yield the table in parts. The first is empty, so that there is always a schema."""
    yield pl.DataFrame(schema=DISTRIBUTIONS)
    pending: list[_CellPrompt] = []
    pending_labels = 0
    for result in results:
        for key, prompt in result.prompts.items():
            pending.append(_CellPrompt.of(result, key, prompt))
            pending_labels += len(pending[-1].labels)
            if pending_labels >= _LABELS_IN_A_PART:
                yield _make_part(pending)
                pending, pending_labels = [], 0
    if pending_labels:
        yield _make_part(pending)


def _make_part(entries: list[_CellPrompt]) -> pl.DataFrame:
    """Return the rows of these prompts: for each role, its labels from the likeliest down.

    A label's `utility` is the log of its probability relative to the likeliest label's.
    """
    prompt_rows = [entry.cell.common_columns | entry.key._asdict() for entry in entries]
    by_prompt = pl.DataFrame(prompt_rows, DISTRIBUTION_PROMPT_COLUMNS)
    role_names = pl.Series([role for entry in entries for role in (ROLES[0], entry.second_role)])
    has_counts = np.array([entry.has_counts for entry in entries])

    # The rows are chosen and sorted while they are narrow, and only then get their prompt's columns.
    prompt_numbers = np.repeat(np.arange(len(entries)), [len(entry.labels) for entry in entries])
    labels = pl.concat([entry.labels for entry in entries], rechunk=True)
    weights = np.concatenate([entry.weights for entry in entries], axis=1)
    roles, columns = np.nonzero(weights > 0)
    rows = pl.DataFrame(
        {
            "prompt_number": prompt_numbers[columns],
            "role": role_names.gather(len(ROLES) * prompt_numbers[columns] + roles),
            "has_counts": has_counts[prompt_numbers[columns], roles],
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
