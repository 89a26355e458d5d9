"""Parquet with checksums, so that damage is an error and never a different answer."""

import pyarrow as pa
import pyarrow.parquet as pq

from storage import StoreError
from storage.files import Files

# A small first row group, so that examples can be read without the rest of the reasoning.
HEAD_ROWS = 200
# On S3 a fold can replace a file between two of a reader's range requests.
_READ_ATTEMPTS = 3


def write_parquet(files: Files, path: str, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(
        buffer, table.schema, compression="zstd", write_page_checksum=True
    ) as file:
        file.write_table(table[:HEAD_ROWS])
        if len(table) > HEAD_ROWS:
            file.write_table(table[HEAD_ROWS:])
    files.write(path, buffer.getvalue())


def read_parquet(files: Files, path: str, columns: list[str], head: bool = False) -> pa.Table:
    for _ in range(_READ_ATTEMPTS):
        try:
            with files.open(path) as source:
                reader = pq.ParquetFile(source, page_checksum_verification=True)
                groups = [0] if head else range(reader.num_row_groups)
                return reader.read_row_groups(groups, columns, use_threads=False).select(columns)
        except FileNotFoundError:
            raise
        except (OSError, KeyError, UnicodeDecodeError, pa.ArrowException) as error:
            cause = error
    raise StoreError(
        f"{files.show(path)} is damaged or unreadable ({cause}). Restore it from a copy, or move "
        "it out of the store and sweep again to redraw what it held."
    )
