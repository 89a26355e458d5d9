"""Replacing all the stored samples of one role of a cell, in one atomic change to the store.

A cell is one model, scenario and variant, and a role is its Actor or its Mentalizer.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from storage.layout import CellKey, SampleFile
from storage.transaction import Transaction
from storage.writer import Writer


@contextmanager
def replacing_samples(
    writer: Writer, cell: CellKey, role: str
) -> Iterator[tuple[Writer, Transaction]]:
    """Yield a writer for the role's new sample files, and the transaction that will put them in place.

    The old files can be read until the block ends. They are then deleted, unless the block raised.
    """
    with writer.transaction() as transaction:
        yield writer.within(transaction.staging), transaction
        for path in writer.store.files.list(cell.folder, ".parquet"):
            sample_file = SampleFile.from_path(path)
            if sample_file and sample_file.role == role:
                transaction.delete(path)


def to_stored_table(rows: pl.DataFrame, table_schema: pa.Schema) -> pa.Table:
    """Return the rows with just the columns and types of one of the store's tables."""
    return rows.select(table_schema.names).to_arrow().cast(table_schema)
