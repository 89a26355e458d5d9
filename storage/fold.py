"""Moving the journal into `samples/`. A crash at any point loses and doubles nothing."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa

from storage import layout, parquet, schema
from storage.cuts import COLUMNS, Cuts
from storage.files import Files
from storage.layout import SampleFile
from storage.samples import Samples


def fold(files: Files, cuts: Cuts, check_lock: Callable[[], None]) -> int:
    """Gives how many replies it moved to `aside/`."""
    spill = Path(files.show(layout.SCRATCH)) if files.is_local else None
    if spill:
        spill.mkdir(exist_ok=True)
    samples = Samples(files, schema.SAMPLE.names, cuts.read, spill)
    for file, rows in samples.unfolded():
        if files.exists(file.path):
            folded = parquet.read(files, file.path, schema.SAMPLE.names)
            if parquet.row_bytes(folded).sum() < parquet.FILE_BYTES:
                rows = chain([folded], rows)
            else:
                file = file._replace(number=file.number + 1)
        write_series(files, file, rows, check_lock)
    return sum(_retire(files, cuts, entry, check_lock) for entry in samples.entries)


def write_series(
    files: Files, file: SampleFile, rows: Iterable[pa.Table], check_lock: Callable[[], None]
) -> int:
    """From this file on. Gives the number of the next."""
    for table in parquet.bounded(rows):
        table = table.sort_by("index").replace_schema_metadata(schema.SAMPLE.metadata)
        check_lock()
        parquet.write(files, file.path, table)
        file = file._replace(number=file.number + 1)
    return file.number


def _retire(files: Files, cuts: Cuts, entry: str, check_lock: Callable[[], None]) -> int:
    cut, undecided = cuts.sort(parquet.read(files, entry, COLUMNS))
    if undecided.any():
        return 0
    check_lock()
    if cut.any():  # they were paid for
        paid = parquet.read(files, entry, schema.JOURNAL.names).filter(cut)
        parquet.write(files, f"{layout.ASIDE}/{Path(entry).name}", paid)
    files.delete(entry)
    return int(cut.sum())
