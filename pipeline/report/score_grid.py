"""Arranges the `kl` table as the essay does: a row for each model, and a column for each scenario."""

from typing import NamedTuple

import polars as pl

from pipeline.report.formatting import Row

_MAX_COLUMNS = 9  # The essay's own number of scenarios. More go into a further grid.


class ScoreGrid(NamedTuple):
    """The scores of one variant by one method."""

    variant: str
    method: str
    scenarios: list[str]
    rows: dict[str, list[Row | None]]  # By model, its row of the table for each scenario.


def score_grids(kl: pl.DataFrame) -> list[ScoreGrid]:
    """Return the grids of a `kl` table, in the order of its rows."""
    grids = []
    for table in kl.partition_by("variant", "method"):
        by_cell = {(row["model"], row["scenario"]): row for row in table.to_dicts()}
        models = table["model"].unique(maintain_order=True).to_list()
        all_scenarios = table["scenario"].unique(maintain_order=True).to_list()
        for start in range(0, len(all_scenarios), _MAX_COLUMNS):
            scenarios = all_scenarios[start : start + _MAX_COLUMNS]
            rows = {model: [by_cell.get((model, name)) for name in scenarios] for model in models}
            rows = {model: cells for model, cells in rows.items() if any(cells)}
            grids.append(ScoreGrid(table["variant"][0], table["method"][0], scenarios, rows))
    return grids
