"""Reading and writing Parquet files of bounded size.

Every page has a checksum, so that a damaged file raises an error and never gives wrong values.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from storage import StoreError, layout
from storage.files import Files
from storage.schema import PARENT_LABEL

# The most that a file holds, as measured in memory. It bounds memory however long the replies are.
FILE_BYTES = 16 << 20
# What pyarrow may raise on a damaged file.
DAMAGE = (OSError, KeyError, UnicodeDecodeError, pa.ArrowException)
# The size of a file's first row group. It is small, so that a few example replies can be read
# without decompressing the text and the reasoning of all the others.
HEAD_ROWS = 200
# On S3, compaction can replace a file between two of a reader's range requests.
_READ_ATTEMPTS = 3
_SMALL_FILE_BYTES = 1 << 20
_MAX_SMALL_FILES = 32


def write(files: Files, path: str, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(
        buffer, table.schema, compression="zstd", write_page_checksum=True
    ) as file:
        file.write_table(table[:HEAD_ROWS])
        if len(table) > HEAD_ROWS:
            file.write_table(table[HEAD_ROWS:])
    files.write(path, buffer.getvalue())


def add_to_folder(
    files: Files, folder: str, rows: pa.Table, check_lock: Callable[[], None]
) -> None:
    """Write the rows to a new file, and merge the folder's small files once they are many.

    A crash may leave a row in two files. `check_lock` raises if the store's lock has been lost.
    """
    stats = files.list(folder, ".parquet")
    small_files = [path for path, stat in stats.items() if stat.size < _SMALL_FILE_BYTES]
    to_merge = []
    tables = [rows]
    if len(small_files) >= _MAX_SMALL_FILES:
        # Text that compresses well makes a small file of many rows, so the smallest go first.
        for path in sorted(small_files, key=lambda path: stats[path].size):
            tables.append(read(files, path, rows.column_names))
            to_merge.append(path)
            if sum(table.nbytes for table in tables) > FILE_BYTES:
                break
    check_lock()
    write(files, f"{folder}/{uuid.uuid4().hex}.parquet", pa.concat_tables(tables))
    for path in to_merge:
        files.delete(path)


def read_folder(files: Files, folder: str, schema: pa.Schema, columns: list[str]) -> pa.Table:
    """Return some columns of all the rows that `add_to_folder` wrote. Some may come twice."""
    while True:
        try:
            tables = [read(files, path, columns) for path in files.list(folder, ".parquet")]
        except FileNotFoundError:  # a sweep has just merged that file into another
            continue
        return pa.concat_tables(tables or [schema.empty_table().select(columns)])


def read(
    files: Files,
    path: str,
    columns: Sequence[str],
    head: bool = False,
    dictionary_encoded: bool = False,
) -> pa.Table:
    """Read some columns of a file, or raise StoreError if it is damaged.

    With `head`, only the first HEAD_ROWS rows are read. With `dictionary_encoded`, text columns are
    dictionary-encoded, which is far quicker where replies repeat.
    """
    # Files of format 2 lack PARENT_LABEL, and asking for a missing column as a dictionary raises.
    as_dictionaries = (
        [name for name in columns if name != PARENT_LABEL] if dictionary_encoded else None
    )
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
                # Files of format 2 lack this column.
                if PARENT_LABEL in columns and PARENT_LABEL not in rows.column_names:
                    rows = rows.append_column(PARENT_LABEL, pa.nulls(len(rows), pa.string()))
                return rows.select(columns)
        except FileNotFoundError:
            raise
        except DAMAGE as error:
            cause = error
    raise damaged_file_error(files, path, cause)


def damaged_file_error(files: Files, path: str, cause: Exception) -> StoreError:
    fix = "Restore it from a copy"
    if path != layout.PROMPTS:  # Without that file, no sample can be matched to its prompt.
        fix += ", or move it out of the store and sweep again to redraw what it held"
    return StoreError(f"{files.full_path(path)} is damaged or unreadable ({cause}). {fix}.")


def bounded(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same rows in the same order, regrouped into tables of up to FILE_BYTES.

    A single row that is larger than that gets a table of its own.
    """
    pending: list[pa.Table] = []
    free_bytes = FILE_BYTES
    for table in tables:
        while len(table):
            cumulative_bytes = np.cumsum(row_bytes(table))
            rows_that_fit = int(np.searchsorted(cumulative_bytes, free_bytes, "right"))
            if not pending:
                rows_that_fit = max(rows_that_fit, 1)
            if rows_that_fit:
                pending.append(table[:rows_that_fit])
                free_bytes -= int(cumulative_bytes[rows_that_fit - 1])
                table = table[rows_that_fit:]
            if len(table):
                yield pa.concat_tables(pending)
                pending = []
                free_bytes = FILE_BYTES
    if pending:
        yield pa.concat_tables(pending)


def row_bytes(table: pa.Table) -> np.ndarray:
    """Return each row's rough size in memory: eight bytes for each column, plus its text."""
    sizes = np.full(len(table), 8 * table.num_columns)
    for column in table.columns:
        if column.type in (pa.string(), pa.large_string()):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
    return sizes
