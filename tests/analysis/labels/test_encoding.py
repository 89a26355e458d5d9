"""Grouping equal rows, and moving values in and out of dictionary-encoded columns."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.analysis.labels.encoding import distinct_rows, take_strings, values_at


def chunked(values, kind, *, encoded=False):
    """Return a column in two chunks, each of which has its own dictionary if it is encoded."""
    chunks = [pa.array(part, kind) for part in (values[:7], values[7:])]
    return pa.chunked_array([chunk.dictionary_encode() if encoded else chunk for chunk in chunks])


@pytest.mark.parametrize("rows", [0, 1, 300])
@pytest.mark.parametrize("spread", [1, 3, 2**31 - 1])  # The last overflows a combined key.
def test_equal_rows_are_grouped_in_order_of_first_appearance(rows, spread):
    rng = np.random.default_rng(0)

    def drawn(*values):
        return [values[position] for position in rng.integers(len(values), size=rows)]

    table = pa.table(
        {
            "text": chunked(drawn("a", "b", "", None), pa.string(), encoded=True),
            "plain": chunked(drawn("a", "b"), pa.large_string()),
            "nothing": chunked(drawn(None), pa.string(), encoded=True),
            "flag": chunked(drawn(True, False), pa.bool_()),
            "unknown_flag": chunked(drawn(False, None), pa.bool_()),
            **{name: chunked(drawn(-spread, spread), pa.int32()) for name in "xyz"},
        }
    )
    for columns in (table.column_names, ["text", "flag"], ["nothing"]):
        keys = [tuple(row.values()) for row in table.select(columns).to_pylist()]
        distinct = list(dict.fromkeys(keys))
        first_rows, groups = distinct_rows(table, columns)
        assert first_rows.tolist() == [keys.index(key) for key in distinct]
        assert groups.tolist() == [distinct.index(key) for key in keys]
        for name in columns:
            assert values_at(table[name], first_rows) == table[name].take(first_rows).to_pylist()


@pytest.mark.parametrize("values", [["a", "a"], [None, None], ["a", None], ["", "b"]])
def test_strings_are_spread_over_the_rows(values):
    indices = np.array([1, 0, 1])
    assert take_strings(values, indices).to_pylist() == [values[index] for index in indices]
