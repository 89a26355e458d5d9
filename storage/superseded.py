"""The files under `superseded/`.

They hold replies to prompts that quoted another reply's label, where that label has since been
corrected. Those replies no longer count, but are kept in case the label changes back.
A label is the answer that was read from a reply. A cell is a model in a scenario under a variant.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from storage import layout, parquet, schema
from storage.files import Files
from storage.layout import CellKey
from storage.transaction import Transaction


def read_superseded(
    files: Files, cell: CellKey, columns: Sequence[str] = schema.SUPERSEDED.names
) -> Iterator[pa.Table]:
    """Yield the cell's superseded replies, a file at a time."""
    for path in files.list(_superseded_folder(cell), ".parquet"):
        yield parquet.read(files, path, columns)


def replace_superseded(
    files: Files, transaction: Transaction, cell: CellKey, rows: Iterable[pa.Table]
) -> None:
    """Make `rows` the cell's only superseded replies, once the transaction commits."""
    for path in files.list(_superseded_folder(cell), ".parquet"):
        transaction.delete(path)
    for table in parquet.bounded(rows):
        path = f"{_superseded_folder(cell)}/{uuid.uuid4().hex}.parquet"
        parquet.write(files.within(transaction.staging), path, table)


def _superseded_folder(cell: CellKey) -> str:
    return layout.SUPERSEDED + cell.folder.removeprefix(layout.SAMPLES)
