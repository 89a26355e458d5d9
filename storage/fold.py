"""Moving the journal into `samples/`. A crash at any point loses and doubles nothing."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

from storage import layout, parquet, schema
from storage.cuts import COLUMNS, Cuts
from storage.files import Files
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
        for number, table in enumerate(parquet.bounded(rows), file.number):
            table = table.sort_by("index").replace_schema_metadata(schema.SAMPLE.metadata)
            check_lock()
            parquet.write(files, file._replace(number=number).path, table)
    return sum(_retire(files, cuts, entry, check_lock) for entry in samples.entries)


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
