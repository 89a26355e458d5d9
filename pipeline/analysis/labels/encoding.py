"""Helpers for dictionary-encoded Arrow columns, which hold each distinct value only once.

Replies and labels mostly repeat, so work is done once for each distinct value and then spread back
over the rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

DICTIONARY_TEXT = pa.dictionary(pa.int32(), pa.string())

_MAX_COMBINATIONS = 1 << 62  # A key for a combination of values must fit in an int64.
# Keys are grouped with an array that they index, if that has at most this many entries for each row.
_MAX_ENTRIES_PER_ROW = 4


def dictionary_encoded(column: pa.ChunkedArray | pa.Array) -> pa.DictionaryArray:
    """Return the column as one dictionary-encoded array, whatever form it comes in."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    if isinstance(column, pa.ChunkedArray):
        return column.combine_chunks()
    return column


def decode_dictionaries(table: pa.Table) -> pa.Table:
    """Return the table with its dictionary-encoded columns as ordinary strings."""
    columns = []
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            column = column.cast(pa.large_string())
        columns.append(column)
    return pa.table(columns, table.column_names)


def repeat_string(value: str | None, length: int) -> pa.DictionaryArray:
    """Return a dictionary-encoded array that has the same value in every row."""
    if value is None:
        return pa.nulls(length, DICTIONARY_TEXT)
    zeros = np.zeros(length, np.int32)
    return pa.DictionaryArray.from_arrays(zeros, pa.array([value], pa.string()), safe=False)


def take_strings(values: Sequence[str | None], indices: NDArray[np.int64]) -> pa.DictionaryArray:
    """Return `values[i]` for each i in `indices`, as a dictionary-encoded array."""
    if values and values.count(values[0]) == len(values):
        return repeat_string(values[0], len(indices))
    return pa.array(values, pa.string()).dictionary_encode().take(indices)


def values_at(column: pa.ChunkedArray | pa.Array, rows: NDArray[np.int64]) -> list[Any]:
    """Return these rows of a column as Python values."""
    chosen = column.take(rows)
    if pa.types.is_dictionary(chosen.type):
        # Arrow converts plain arrays far faster than dictionary-encoded ones.
        chosen = chosen.cast(chosen.type.value_type)
    values: list[Any] = chosen.to_pylist()
    return values


def distinct_rows(
    table: pa.Table, columns: Sequence[str]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Group the rows that have the same values in these columns.

    Returns:
        The number of each group's first row, and for every row the number of its group. Groups are
        numbered in order of first appearance.
    """
    # Each row's key is a mixed-radix number, with one digit for each column.
    keys = np.zeros(len(table), np.int64)
    possible_keys = 1
    for name in columns:
        if table[name].null_count == len(table):
            continue
        digits, radix = _digits(table[name])
        if radix == 1:
            continue
        if possible_keys * radix >= _MAX_COMBINATIONS:
            keys, possible_keys = _renumbered(keys)
        possible_keys *= radix
        keys *= radix
        keys += digits
    if possible_keys > _MAX_ENTRIES_PER_ROW * len(table):
        keys, possible_keys = _renumbered(keys)

    no_row = len(table)
    first_row_by_key = np.full(possible_keys, no_row)
    np.minimum.at(first_row_by_key, keys, np.arange(len(table)))
    first_rows = np.sort(first_row_by_key[first_row_by_key != no_row])
    group_by_key = np.empty(possible_keys, np.int64)
    group_by_key[keys[first_rows]] = np.arange(len(first_rows))
    return first_rows, group_by_key[keys]


def _digits(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[Any], int]:
    """Return a number from 0 for each row, equal where the rows are, and a bound above them all."""
    if column.type in (pa.bool_(), pa.int32()) and column.null_count == 0:
        values = column.to_numpy(zero_copy_only=False).astype(np.int64)
        lowest = int(values.min())
        return values - lowest, int(values.max()) - lowest + 1
    encoded = dictionary_encoded(column)
    distinct = len(encoded.dictionary)
    if encoded.null_count == 0:
        return encoded.indices.to_numpy(), distinct
    return encoded.indices.fill_null(distinct).to_numpy(), distinct + 1  # Null is the last digit.


def _renumbered(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], int]:
    """Number the keys that occur from 0. Return each row's new key, and how many there are."""
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)
