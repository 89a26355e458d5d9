"""Counts how much of what a store's sweeps planned is missing from its tables.

A cell is one model, scenario and variant. It may be due samples, and also token probabilities.

The tables have a row for each prompt group, which is the prompts of one item and wording: one for
each role and rotation (order of the options).
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from pipeline.analysis.scores.registry import METHODS_BY_NAME
from storage.catalog import ROLES, Catalog, CellRecord
from storage.layout import CellKey
from storage.prompts import Prompts

# The tables that have a row for each prompt.
BY_PROMPT = ("by_prompt", "games_by_prompt", "answers_by_prompt", "programs_by_prompt")

_GroupKey = tuple[str, str, str, str | None, int]  # model, scenario, variant, item and wording


class _Drawn(NamedTuple):
    """What one row of a table says about a prompt group."""

    method: str
    counts: tuple[int, ...]  # of samples or completions, in the order of ROLES


class Shortfall(NamedTuple):
    """What is missing. Both numbers are 0 if the tables are complete."""

    samples: int
    unscored: int  # cells that lack some of their token probabilities


def count_shortfall(
    tables: Mapping[str, pl.DataFrame], catalog: Catalog, prompts: Prompts
) -> Shortfall:
    """Compare the plan with the tables of BY_PROMPT. `tables` need only have those that exist."""
    sampled_rows, probability_rows = {}, {}
    for key, row in _prompt_rows(tables):
        if METHODS_BY_NAME[row.method].from_samples:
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
            key = (*record.key, prompt.item, prompt.wording)
            sampled = sampled_rows.get(key)
            drawn = sampled.counts[ROLES.index(prompt.role)] if sampled else 0
            missing_samples += max(0, record.samples - drawn)
            # Only a prompt that is to be scored from token probabilities has this fingerprint.
            is_due_probabilities = bool(prompt.exact_fingerprint)
            if is_due_probabilities and not _is_fully_scored(record, probability_rows.get(key)):
                unscored_cells.add(record.key)
    return Shortfall(missing_samples, len(unscored_cells))


def _prompt_rows(tables: Mapping[str, pl.DataFrame]) -> Iterator[tuple[_GroupKey, _Drawn]]:
    """Yield each row's prompt group and counts. Of several rows for one prompt, the last counts."""
    for name, table in tables.items():
        if name == "programs_by_prompt":
            # A row pairs one model's functions (the author) with one model's calls (the caller), and
            # is counted under the caller's cell. Only the row in which they are the same model has
            # that cell's count of functions, so it is sorted last.
            table = table.with_columns(model="caller_model", method=pl.lit("sampled"))
            table = table.sort(pl.col("author_model") == pl.col("model"))
        keys = table.select(*CellKey._fields, "item", "wording").rows()
        # The tables of one role have no column for the Mentalizer.
        counts = [
            table[f"n_{role}"].to_list() if f"n_{role}" in table else [0] * len(table)
            for role in ROLES
        ]
        rows = map(_Drawn, table["method"].to_list(), zip(*counts, strict=True))
        yield from zip(keys, rows, strict=True)


def _is_fully_scored(record: CellRecord, row: _Drawn | None) -> bool:
    """Return whether a prompt has its row from token probabilities, and that row is complete.

    The likelihood method draws completions to score, and must have as many as were planned.
    """
    if row is None:
        return False
    draws_completions = METHODS_BY_NAME[row.method].has_sampling_error
    return not draws_completions or row.counts[ROLES.index("actor")] >= record.planned_completions
