"""Parquet with checksums, so that damage is an error and never a different answer."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from storage import StoreError
from storage.files import Files

# On S3 a fold can replace a file between two of a reader's range requests.
_READ_ATTEMPTS = 3


def write_parquet(files: Files, path: str, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    files.write(path, buffer.getvalue())


def read_parquet(files: Files, path: str, columns: Sequence[str]) -> pa.Table:
    for _ in range(_READ_ATTEMPTS):
        try:
            with files.open(path) as source:
                reader = pq.ParquetFile(source, page_checksum_verification=True)
                return reader.read(list(columns), use_threads=False).select(list(columns))
        except FileNotFoundError:
            raise
        except (OSError, KeyError, UnicodeDecodeError, pa.ArrowException) as error:
            cause = error
    raise StoreError(
        f"{files.show(path)} is damaged or unreadable ({cause}). Restore it from a copy, or move "
        "it out of the store and sweep again to redraw what it held."
    )
