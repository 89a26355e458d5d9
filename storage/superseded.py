"""Children whose parent's label has changed. They are kept, in case it changes back."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from storage import layout, parquet, schema
from storage.change import Change
from storage.files import Files
from storage.layout import CellKey


def read_superseded(
    files: Files, cell: CellKey, columns: Sequence[str] = schema.SUPERSEDED.names
) -> Iterator[pa.Table]:
    for path in files.list(_folder(cell), ".parquet"):
        yield parquet.read(files, path, columns)


def replace_superseded(
    files: Files, change: Change, cell: CellKey, rows: Iterable[pa.Table]
) -> None:
    for path in files.list(_folder(cell), ".parquet"):
        change.delete(path)
    for table in parquet.bounded(rows):
        path = f"{_folder(cell)}/{uuid.uuid4().hex}.parquet"
        parquet.write(files.within(change.staging), path, table)


def _folder(cell: CellKey) -> str:
    return layout.SUPERSEDED + cell.folder.removeprefix(layout.SAMPLES)
