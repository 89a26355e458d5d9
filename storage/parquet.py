"""Parquet files of bounded size, with checksums: damage is an error, never a different answer."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from storage import StoreError
from storage.files import Files
from storage.schema import PARENT_LABEL

FILE_BYTES = 16 << 20  # in memory, whatever the length of the replies
DAMAGE = (OSError, KeyError, UnicodeDecodeError, pa.ArrowException)
# A small first row group, so that examples can be read without the rest of the reasoning.
HEAD_ROWS = 200
# On S3 a fold can replace a file between two of a reader's range requests.
_READ_ATTEMPTS = 3


def write(files: Files, path: str, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(
        buffer, table.schema, compression="zstd", write_page_checksum=True
    ) as file:
        file.write_table(table[:HEAD_ROWS])
        if len(table) > HEAD_ROWS:
            file.write_table(table[HEAD_ROWS:])
    files.write(path, buffer.getvalue())


def read(
    files: Files, path: str, columns: Sequence[str], head: bool = False, coded: bool = False
) -> pa.Table:
    """With `coded`, text comes as dictionaries, which is far quicker where it repeats."""
    as_dictionaries = [name for name in columns if name != PARENT_LABEL] if coded else None
    for _ in range(_READ_ATTEMPTS):
        try:
            with files.open(path) as source:
                reader = pq.ParquetFile(
                    source,
                    page_checksum_verification=True,
                    pre_buffer=not files.is_local,
                    read_dictionary=as_dictionaries,
                )
                groups = [0] if head else range(reader.num_row_groups)
                rows = reader.read_row_groups(groups, columns, use_threads=False)
                if PARENT_LABEL in columns and PARENT_LABEL not in rows.column_names:  # format 2
                    rows = rows.append_column(PARENT_LABEL, pa.nulls(len(rows), pa.string()))
                return rows.select(columns)
        except FileNotFoundError:
            raise
        except DAMAGE as error:
            cause = error
    raise damaged(files, path, cause)


def damaged(files: Files, path: str, cause: Exception) -> StoreError:
    return StoreError(
        f"{files.show(path)} is damaged or unreadable ({cause}). Restore it from a copy, or move "
        "it out of the store and sweep again to redraw what it held."
    )


def bounded(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in the same order, in tables of up to FILE_BYTES or else of one row."""
    held: list[pa.Table] = []
    room = FILE_BYTES
    for table in tables:
        while len(table):
            ends = np.cumsum(row_bytes(table))
            fitting = max(int(np.searchsorted(ends, room, "right")), 0 if held else 1)
            if fitting:
                held.append(table[:fitting])
                room, table = room - int(ends[fitting - 1]), table[fitting:]
            if len(table):
                yield pa.concat_tables(held)
                held, room = [], FILE_BYTES
    if held:
        yield pa.concat_tables(held)


def row_bytes(table: pa.Table) -> np.ndarray:
    sizes = np.full(len(table), 8 * table.num_columns)
    for column in table.columns:
        if column.type in (pa.string(), pa.large_string()):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
    return sizes
