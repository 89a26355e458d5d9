"""What a store's tables lack of all that its sweeps planned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from storage.layout import CellKey
from storage.schema import Catalog, CellRecord, Prompts, Question

BY_PROMPT = ("by_prompt", "games_by_prompt", "programs_by_prompt")

_Rows = dict[tuple[CellKey, Question], dict[str, Any]]


class Shortfall(NamedTuple):
    samples: int
    unscored: int  # cells that lack some of their exact scores or lines


def shortfall(tables: Mapping[str, pl.DataFrame], catalog: Catalog, prompts: Prompts) -> Shortfall:
    """`tables` are those of BY_PROMPT that there are."""
    counted, scored = _rows(tables)
    samples, unscored = 0, set()
    for record in catalog.cells:
        for prompt in prompts.get(record.key, []):
            if not prompt.is_wanted or prompt.rotation:
                continue
            place = (record.key, prompt.question)
            drawn = counted.get(place, {}).get(f"n_{prompt.role}", 0)
            samples += max(0, record.samples - drawn)
            if prompt.exact_fingerprint and not _is_scored(record, scored.get(place)):
                unscored.add(record.key)
    return Shortfall(samples, len(unscored))


def _rows(tables: Mapping[str, pl.DataFrame]) -> tuple[_Rows, _Rows]:
    """Those that are made from samples, and those from token probabilities."""
    counted: _Rows = {}
    scored: _Rows = {}
    for name, table in tables.items():
        if name == "programs_by_prompt":
            # A cell is its caller's model's, and every row of a model has that one's callers.
            table = table.with_columns(model="caller_model", method=pl.lit("sampled"))
            table = table.sort(pl.col("author_model") == pl.col("model"))
        needed = pl.col(r"^(model|scenario|variant|item|wording|method|n_.*)$")
        for row in table.select(needed).iter_rows(named=True):
            own = counted if row["method"] in ("sampled", "stated") else scored
            own[CellKey.of(row), Question(row["item"], row["wording"])] = row
    return counted, scored


def _is_scored(record: CellRecord, row: dict[str, Any] | None) -> bool:
    return row is not None and (row["method"] == "exact" or row["n_actor"] >= record.planned_lines)
