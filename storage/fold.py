"""Moving the journal into `samples/`. A crash at any point loses and doubles nothing."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

from storage import layout, parquet, schema
from storage.files import Files
from storage.samples import Samples, read_whole


def fold(files: Files, check_lock: Callable[[], None]) -> None:
    spill = Path(files.show(layout.SCRATCH)) if files.is_local else None
    if spill:
        spill.mkdir(exist_ok=True)
    samples = Samples(files, schema.SAMPLE.names, partial(read_whole, files), spill)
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
    for entry in samples.entries:
        files.delete(entry)
