"""Counts how much of what a store's sweeps planned is missing from its tables.

A cell is one model, scenario and variant. It may be due samples, and also token probabilities.

The tables have a row for each prompt group, which is the prompts of one item and wording: one for
each role and rotation (order of the options).
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.scores.registry import METHODS_BY_NAME
from storage.catalog import Catalog, CellRecord
from storage.layout import CellKey
from storage.prompts import PromptGroupKey, Prompts

# The tables that have a row for each prompt.
BY_PROMPT = ("by_prompt", "games_by_prompt", "programs_by_prompt")

_NEEDED_COLUMNS = pl.col(r"^(model|scenario|variant|item|wording|method|n_.*)$")


class Shortfall(NamedTuple):
    """What is missing. Both numbers are 0 if the tables are complete."""

    samples: int
    unscored: int  # cells that lack some of their token probabilities


def count_shortfall(
    tables: Mapping[str, pl.DataFrame], catalog: Catalog, prompts: Prompts
) -> Shortfall:
    """Compare the plan with the tables of BY_PROMPT. `tables` need only have those that exist."""
    sampled_rows, probability_rows = {}, {}
    for row in _prompt_rows(tables):
        key = (CellKey.of(row), PromptGroupKey(row["item"], row["wording"]))
        # Programs are always sampled, so their table has no `method`.
        if "method" not in row or METHODS_BY_NAME[row["method"]].from_samples:
            sampled_rows[key] = row
        else:
            probability_rows[key] = row

    missing_samples = 0
    unscored_cells = set()
    for record in catalog.cells:
        for prompt in prompts.get(record.key, []):
            # A row counts all rotations of the options together, so look only at the first.
            if not prompt.is_wanted or prompt.rotation != 0:
                continue
            key = (record.key, prompt.group_key)
            drawn = sampled_rows.get(key, {}).get(f"n_{prompt.role}", 0)
            missing_samples += max(0, record.samples - drawn)
            # Only a prompt that is to be scored from token probabilities has this fingerprint.
            is_due_probabilities = bool(prompt.exact_fingerprint)
            if is_due_probabilities and not _is_fully_scored(record, probability_rows.get(key)):
                unscored_cells.add(record.key)
    return Shortfall(missing_samples, len(unscored_cells))


def _prompt_rows(tables: Mapping[str, pl.DataFrame]) -> Iterator[dict[str, Any]]:
    """Yield each row's cell, prompt and counts. Of several rows for one prompt, the last counts."""
    for name, table in tables.items():
        if name == "programs_by_prompt":
            # A row pairs one model's functions (the author) with one model's calls (the caller), and
            # is counted under the caller's cell. Only the row in which they are the same model has
            # that cell's count of functions, so it is sorted last.
            table = table.with_columns(model="caller_model")
            table = table.sort(pl.col("author_model") == pl.col("model"))
        yield from table.select(_NEEDED_COLUMNS).iter_rows(named=True)


def _is_fully_scored(record: CellRecord, row: dict[str, Any] | None) -> bool:
    """Return whether a prompt has its row from token probabilities, and that row is complete.

    The likelihood method draws completions to score, and must have as many as were planned.
    """
    if row is None:
        return False
    draws_completions = METHODS_BY_NAME[row["method"]].has_sampling_error
    return not draws_completions or row["n_actor"] >= record.planned_completions
