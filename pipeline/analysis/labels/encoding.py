"""Helpers for dictionary-encoded Arrow columns, which hold each distinct value only once.

Replies and labels mostly repeat, so work is done once for each distinct value and then spread back
over the rows.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

DICTIONARY_TEXT = pa.dictionary(pa.int32(), pa.string())

_MAX_COMBINATIONS = 1 << 62  # A key for a combination of values must fit in an int64.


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


def take_strings(values: Sequence[str | None], indices: pa.Array) -> pa.DictionaryArray:
    """Return `values[i]` for each i in `indices`, as a dictionary-encoded array."""
    return pa.array(values, pa.string()).dictionary_encode().take(indices)


def distinct_rows(table: pa.Table, columns: Sequence[str]) -> tuple[NDArray[np.int64], pa.Array]:
    """Group the rows that have the same values in these columns.

    Returns:
        The number of each group's first row, and for every row the number of its group. Groups are
        numbered in order of first appearance.
    """
    # Each row's key is a mixed-radix number, with one digit for each column.
    keys = np.zeros(len(table), np.int64)
    possible_keys = 1
    for name in columns:
        column = dictionary_encoded(table[name])
        radix = len(column.dictionary)
        if column.null_count:
            radix += 1  # Null is the last digit.
        if radix <= 1:
            continue
        if possible_keys * radix >= _MAX_COMBINATIONS:
            # Renumber the keys that occur, of which there are no more than rows.
            _, keys = np.unique(keys, return_inverse=True)
            possible_keys = len(keys)
        possible_keys *= radix
        keys = keys * radix + column.indices.fill_null(radix - 1).to_numpy()

    groups = pa.array(keys).dictionary_encode()
    first_rows = np.empty(len(groups.dictionary), np.int64)
    # The last write to an entry wins, so writing the rows in reverse leaves each group's first.
    first_rows[groups.indices.to_numpy()[::-1]] = np.arange(len(keys))[::-1]
    return first_rows, groups.indices
