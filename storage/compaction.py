"""Compaction: moving replies from the journal into the files under `samples/`.

The journal is the store's write-ahead log, and an entry is one of its files. An entry is deleted
only after its rows are in their files, and rows that are there already are not added again. So a
crash at any point loses and doubles nothing.

A *censored* reply is kept but does not count, because an interruption loses slow calls and keeps
fast ones. Fast replies tend to be short, so keeping them would bias the answers.
`check_lock` raises if this process no longer holds the store's lock.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa

from storage import layout, parquet, schema
from storage.censoring import CENSORING_COLUMNS, CensoringReader
from storage.files import Files
from storage.judgements import add_judgements, is_judgement, read_journalled
from storage.layout import SampleFile
from storage.samples import Samples


def compact_journal(files: Files, reader: CensoringReader, check_lock: Callable[[], None]) -> int:
    """Move the rows that count to `samples/`. Return how many censored ones went to `aside/`.

    Each entry is then deleted, unless `reader` cannot yet tell whether all its rows count.
    """
    spill_folder = None  # where a journal that is too long for memory is held
    if files.is_local:
        spill_folder = Path(files.full_path(layout.SCRATCH))
        spill_folder.mkdir(exist_ok=True)
    samples = Samples(files, schema.SAMPLE.names, reader.read, spill_folder)
    for file, rows in samples.uncompacted():
        if files.exists(file.path):
            stored_rows = parquet.read(files, file.path, schema.SAMPLE.names)
            has_room = parquet.row_bytes(stored_rows).sum() < parquet.FILE_BYTES
            if has_room:
                rows = chain([stored_rows], rows)
            else:
                file = file._replace(number=file.number + 1)
        write_sample_files(files, file, rows, check_lock)
    return _delete_entries(files, reader, samples.entries, check_lock)


def write_sample_files(
    files: Files, file: SampleFile, rows: Iterable[pa.Table], check_lock: Callable[[], None]
) -> int:
    """Write the rows to `file` and as many after it as they need. Return the next free number."""
    for table in parquet.bounded(rows):
        table = table.sort_by("index").replace_schema_metadata(schema.SAMPLE.metadata)
        check_lock()
        parquet.write(files, file.path, table)
        file = file._replace(number=file.number + 1)
    return file.number


def _delete_entries(
    files: Files, reader: CensoringReader, paths: Iterable[str], check_lock: Callable[[], None]
) -> int:
    """Delete journal entries whose samples that count are in `samples/`, unless any is undecided.

    A row is undecided while a call that was sent before it is still in flight: if that call is
    lost, the row may be censored. Its entry then stays for a later compaction.

    The other rows were paid for too. Judges' replies are first copied to `judgements/`, and censored
    rows to `aside/`. Return the number of the censored.
    """
    censored_by_path = {}
    paths_with_judgements = []
    for path in paths:
        entry = parquet.read(files, path, CENSORING_COLUMNS)
        censored, undecided = reader.classify(entry)
        if undecided.any():
            continue
        censored_by_path[path] = censored
        if is_judgement(entry).any():
            paths_with_judgements.append(path)
    judgements = (read_journalled(files, path) for path in paths_with_judgements)
    add_judgements(files, judgements, check_lock)

    for path, censored in censored_by_path.items():
        check_lock()
        if censored.any():
            censored_rows = parquet.read(files, path, schema.JOURNAL.names).filter(censored)
            parquet.write(files, f"{layout.ASIDE}/{Path(path).name}", censored_rows)
        files.delete(path)
    return sum(int(censored.sum()) for censored in censored_by_path.values())
