"""Moving the journal into `samples/`. A crash at any point loses and doubles nothing."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from storage import layout, schema
from storage.files import Files
from storage.layout import Block
from storage.parquet import read_parquet, write_parquet
from storage.reader import first_of_each_index, split_into_blocks

_BYTES_IN_MEMORY = 16 << 20


def fold(files: Files, check_lock: Callable[[], None]) -> None:
    entries = files.list(layout.JOURNAL, ".parquet")
    if not entries:
        return
    with tempfile.TemporaryFile(dir=_spill_folder(files)) as spill:
        # Sorting the journal by block through a file keeps memory at one block.
        spilled: dict[Block, list[tuple[int, int]]] = defaultdict(list)
        held: list[pa.Table] = []
        held_bytes = 0
        for entry in entries:
            if held_bytes > _BYTES_IN_MEMORY:
                for block, rows in split_into_blocks(pa.concat_tables(held)).items():
                    spilled[block].append((spill.tell(), spill.write(_serialised(rows))))
                held, held_bytes = [], 0
            held.append(read_parquet(files, entry, schema.JOURNAL.names))
            held_bytes += held[-1].nbytes
        last = split_into_blocks(pa.concat_tables(held))

        for block in sorted(spilled.keys() | last.keys()):
            parts = []
            if files.exists(block.path):
                parts.append(read_parquet(files, block.path, schema.SAMPLE.names))
            for start, size in spilled.get(block, []):
                spill.seek(start)
                parts.append(pa.ipc.open_stream(spill.read(size)).read_all())
            if block in last:
                parts.append(last.pop(block))
            merged = first_of_each_index(parts).replace_schema_metadata(schema.SAMPLE.metadata)
            check_lock()
            write_parquet(files, block.path, merged)
    for entry in entries:
        files.delete(entry)


def _spill_folder(files: Files) -> Path | None:
    return Path(files.show(layout.SCRATCH)) if files.is_local else None


def _serialised(rows: pa.Table) -> pa.Buffer:
    buffer = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(buffer, rows.schema, options=options) as stream:
        stream.write_table(rows)
    return buffer.getvalue()
