"""Imported models, marked wherever people read their names."""

import polars as pl

from pipeline.analysis.tables import Analysis

_NAMING_A_MODEL = (
    "model",
    "actor_model",
    "mentalizer_model",
    "baseline_model",
    "author_model",
    "caller_model",
)


def shown_names(analysis: Analysis) -> dict[str, str]:
    """Of the imported models."""
    sources: dict[str, set[str]] = {}
    for record in analysis.catalog.cells:
        for imported in record.imports.values():
            sources.setdefault(record.key.model, set()).add(imported.source)
    return {
        model: f"{model} (from {min(own) if len(own) == 1 else f'{len(own)} files'})"
        for model, own in sources.items()
    }


def shown_tables(analysis: Analysis) -> dict[str, pl.DataFrame]:
    if not (names := shown_names(analysis)):
        return analysis.tables
    return {name: _renamed(table, names) for name, table in analysis.tables.items()}


def _renamed(table: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    renamed = [pl.col(column).replace(names) for column in _NAMING_A_MODEL if column in table]
    for side in (pl.col(column) for column in ("first", "second") if column in table):
        renamed.append(pl.when(pl.col("kind") == "model").then(side.replace(names)).otherwise(side))
    return table.with_columns(renamed)
