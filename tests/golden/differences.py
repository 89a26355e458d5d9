"""Sentences that say how tables and texts differ from the recorded ones."""

import difflib
from itertools import islice

import numpy as np
import polars as pl

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-6, 1e-9
MOST_DIFF_LINES = 40
# The columns that say what a row is about, which a message shows beside the row's number.
NAMING_COLUMNS = (
    *("kind", "first", "second", "model", "actor_model", "mentalizer_model", "author_model"),
    *("caller_model", "scenario", "variant", "item", "wording", "role", "method", "measure"),
)


def table_differences(
    expected: dict[str, pl.DataFrame], actual: dict[str, pl.DataFrame]
) -> list[str]:
    """Return a sentence for each table or column that differs."""
    found = [f"Table `{name}` is missing." for name in expected if name not in actual]
    found += [f"Table `{name}` is new." for name in actual if name not in expected]
    for name in expected:
        if name in actual:
            found += [f"Table `{name}`: {text}" for text in _compare(expected[name], actual[name])]
    return found


def _compare(expected: pl.DataFrame, actual: pl.DataFrame) -> list[str]:
    found = []
    if actual.columns != expected.columns:
        found.append(f"the columns are {actual.columns}, and were {expected.columns}.")
    if len(actual) != len(expected):
        found.append(f"it has {len(actual)} rows, and had {len(expected)}.")
    rows = min(len(actual), len(expected))
    for column in expected.columns:
        if column not in actual.columns:
            continue
        old, new = expected[column].head(rows), actual[column].head(rows)
        if new.dtype != old.dtype:
            found.append(f"column `{column}` is {new.dtype}, and was {old.dtype}.")
        elif differing := _differing_rows(old, new):
            row = differing[0]
            names = [f"{name}={expected[name][row]}" for name in NAMING_COLUMNS if name in expected]
            found.append(
                f"column `{column}` differs in {len(differing)} of {rows} rows. Row {row} "
                f"({', '.join(names)}) is {new[row]!r}, and was {old[row]!r}."
            )
    return found


def _differing_rows(old: pl.Series, new: pl.Series) -> list[int]:
    if not old.dtype.is_float():
        return old.ne_missing(new).arg_true().to_list()
    is_close = np.isclose(
        new.to_numpy(), old.to_numpy(), RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True
    )
    # NumPy shows a null as NaN, so nulls are compared apart.
    has_same_nulls = (old.is_null() == new.is_null()).to_numpy()
    return np.flatnonzero(~(is_close & has_same_nulls)).tolist()


def text_difference(expected: str, actual: str) -> str:
    """Return the start of a diff between two texts, which is empty if they are the same."""
    lines = difflib.unified_diff(
        expected.splitlines(), actual.splitlines(), "recorded", "now", n=1, lineterm=""
    )
    return "\n".join(islice(lines, MOST_DIFF_LINES))
