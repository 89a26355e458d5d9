"""The reference of the tables, from their schemas and from the descriptions in tables.yaml."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import yaml

from pipeline.analysis.columns import DISTRIBUTIONS, SCHEMAS
from pipeline.analysis.labels.labelling import LABELS_SCHEMA

COLUMNS_BY_TABLE = {
    "labels": list(LABELS_SCHEMA.names),
    "distributions": list(DISTRIBUTIONS),
    **{table: list(schema) for table, schema in SCHEMAS.items()},
}
_CELL = ["model", "scenario", "variant"]
_BOUNDS = ("_low", "_high")


@cache
def _descriptions() -> dict[str, dict[str, str]]:
    descriptions: dict[str, dict[str, str]] = yaml.safe_load(
        Path(__file__).with_suffix(".yaml").read_text()
    )
    return descriptions


def table_reference() -> str:
    """Return a Markdown list of the tables, each with what a row is and with its columns."""
    rows = _descriptions()["tables"]
    _refuse(rows.keys() ^ COLUMNS_BY_TABLE.keys(), "tables that the code has, and no others")
    lines = []
    listed: list[str] = []
    for table, row in rows.items():
        lines.append(f"- **`{table}`**: {row} {_column_list(table, listed)}")
        listed.append(table)
    return "\n".join(lines)


def column_reference() -> str:
    """Return a Markdown list that gives the meaning of every column of every table."""
    meanings = _descriptions()["columns"]
    patterns = [pattern for names in meanings for pattern in names.split()]
    columns = {column for table in COLUMNS_BY_TABLE for column in _without_bounds(table)}
    undescribed = [name for name in columns if not any(fnmatchcase(name, p) for p in patterns)]
    unused = [p for p in patterns if not any(fnmatchcase(name, p) for name in columns)]
    _refuse([*undescribed, *unused], "columns that the tables have, and no others")
    return "\n".join(
        f"- {_as_code(names.split())}: {meaning}" for names, meaning in meanings.items()
    )


def _column_list(table: str, earlier_tables: list[str]) -> str:
    """Return a table's columns, or only its additions if it has all of an earlier table's."""
    columns = _without_bounds(table)
    for earlier in earlier_tables:
        if set(COLUMNS_BY_TABLE[earlier]) == set(COLUMNS_BY_TABLE[table]) - {"item", "wording"}:
            return f"It has the columns of `{earlier}`, with `item` and `wording`."
    names = []
    for column in columns:
        if column in _CELL and set(_CELL) <= set(columns):
            continue
        has_interval = f"{column}_low" in COLUMNS_BY_TABLE[table]
        names.append(f"`{column}`±" if has_interval else f"`{column}`")
    return f"Columns: {', '.join(names)}."


def _without_bounds(table: str) -> list[str]:
    """Return a table's columns, without `x_low` and `x_high` wherever it also has `x`."""
    columns = COLUMNS_BY_TABLE[table]
    bounds = {column + suffix for column in columns for suffix in _BOUNDS}
    return [column for column in columns if column not in bounds]


def _as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _refuse(names: Iterable[str], wanted: str) -> None:
    mismatched = sorted(names)
    if mismatched:
        raise ValueError(f"docgen/tables.yaml must describe the {wanted}: {_as_code(mismatched)}")
