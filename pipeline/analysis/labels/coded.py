"""Columns of text as numbers into their distinct values. Replies and labels mostly repeat."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

TEXT = pa.dictionary(pa.int32(), pa.string())

Rows = NDArray[np.int64]


def coded(column: pa.ChunkedArray | pa.Array) -> pa.DictionaryArray:
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def spread(values: Sequence[str | None], rows: pa.Array) -> pa.DictionaryArray:
    """`values[row]` for each of `rows`."""
    return pa.array(values, pa.string()).dictionary_encode().take(rows)


def distinct_rows(table: pa.Table, columns: Sequence[str]) -> tuple[Rows, pa.Array]:
    """The first row with each combination of values, and for every row which of those it is like."""
    keys, kinds = np.zeros(len(table), np.int64), 1
    for name in columns:
        column = coded(table[name])
        if (count := len(column.dictionary) + bool(column.null_count)) > 1:
            if kinds * count >= 1 << 62:
                kinds, keys = len(keys), np.unique(keys, return_inverse=True)[1]
            kinds = kinds * count
            keys = keys * count + column.indices.fill_null(count - 1).to_numpy()
    numbered = pa.array(keys).dictionary_encode()
    firsts = np.empty(len(numbered.dictionary), np.int64)
    firsts[numbered.indices.to_numpy()[::-1]] = np.arange(len(keys))[::-1]
    return firsts, numbered.indices


def plain(table: pa.Table) -> pa.Table:
    columns = [c.cast(pa.large_string()) if pa.types.is_dictionary(c.type) else c for c in table]
    return pa.table(columns, table.column_names)
