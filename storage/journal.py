"""The journal's rows, sorted by cell and role through a temporary file, so memory stays flat."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from storage import parquet
from storage.layout import CellKey

RoleKey = tuple[CellKey, str]

_PROMPT_BITS = 24


def identities(rows: pa.Table) -> np.ndarray:
    """One number for a sample's prompt and index, which is unique within its cell and role."""
    return identity(rows["prompt"].to_numpy(), rows["index"].to_numpy())


def identity(prompts: np.ndarray | int, indices: np.ndarray) -> np.ndarray:
    combined: np.ndarray = (indices << _PROMPT_BITS) | prompts
    return combined


def split_identities(combined: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their prompts, and their indices."""
    return combined & ((1 << _PROMPT_BITS) - 1), combined >> _PROMPT_BITS


class SortedJournal:
    def __init__(self, entries: Iterable[pa.Table], spill_folder: Path | None) -> None:
        self._pieces: dict[RoleKey, list[pa.Table | slice]] = defaultdict(list)
        self._identities: dict[RoleKey, list[np.ndarray]] = defaultdict(list)
        for number, batch in enumerate(parquet.bounded(entries)):
            if number == 1:  # the first batch stays in memory, and is often the only one
                self._file = tempfile.TemporaryFile(dir=spill_folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for key, rows in _by_role(batch):
                self._pieces[key].append(self._spilled(rows) if number else rows)
                self._identities[key].append(identities(rows))

    def roles(self) -> list[RoleKey]:
        return sorted(self._pieces)

    def identities(self, key: RoleKey) -> np.ndarray:
        return np.concatenate(self._identities[key])

    def rows(self, key: RoleKey, wanted: np.ndarray) -> Iterator[pa.Table]:
        """`wanted` has a flag for each of `identities(key)`."""
        start = 0
        for piece, its_identities in zip(self._pieces[key], self._identities[key], strict=True):
            flags = wanted[start : (start := start + len(its_identities))]
            if flags.any():
                yield (self._unspilled(piece) if isinstance(piece, slice) else piece).filter(flags)

    def _spilled(self, rows: pa.Table) -> slice:
        start = self._file.tell()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(self._file, rows.schema, options=options) as stream:
            stream.write_table(rows)
        self._file.flush()
        return slice(start, self._file.tell())

    def _unspilled(self, place: slice) -> pa.Table:
        data = os.pread(self._file.fileno(), place.stop - place.start, place.start)
        return pa.ipc.open_stream(data).read_all()


def _by_role(journal: pa.Table) -> Iterator[tuple[RoleKey, pa.Table]]:
    keys = [*CellKey._fields, "role"]
    groups = (
        journal.select(keys)
        .append_column("row", pa.array(np.arange(len(journal))))
        .group_by(keys, use_threads=False)
        .aggregate([("row", "list")])
    )
    samples = journal.drop_columns(list(CellKey._fields)).combine_chunks()
    names = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    for (*cell, role), rows in zip(names, groups["row_list"], strict=True):
        yield (CellKey(*cell), role), samples.take(rows.values)
