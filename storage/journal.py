"""The journal's rows, grouped by cell and role.

The journal is the store's write-ahead log: small files, called entries, that mix the newest
replies of all cells. A sample's *identity* is its prompt's number and its index, packed into one
integer that is unique within its cell and role.
"""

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

_PROMPT_BITS = 24  # an identity's low bits hold the prompt's number, and the rest hold the index


def identities(rows: pa.Table) -> np.ndarray:
    """Return the identity of each row's sample."""
    return identity(rows["prompt"].to_numpy(), rows["index"].to_numpy())


def identity(prompts: np.ndarray | int, indices: np.ndarray) -> np.ndarray:
    """Pack prompt numbers and sample indices into identities."""
    packed: np.ndarray = (indices << _PROMPT_BITS) | prompts
    return packed


def split_identities(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unpack identities into their prompt numbers and their sample indices."""
    return packed & ((1 << _PROMPT_BITS) - 1), packed >> _PROMPT_BITS


class GroupedJournal:
    """Journal rows grouped by cell and role. A long journal is spilled to a temporary file."""

    def __init__(self, entries: Iterable[pa.Table], spill_folder: Path | None) -> None:
        # A piece is a table in memory, or the range of bytes that holds it in the spill file.
        self._pieces: dict[RoleKey, list[pa.Table | slice]] = defaultdict(list)
        self._identities: dict[RoleKey, list[np.ndarray]] = defaultdict(list)
        for batch_number, batch in enumerate(parquet.bounded(entries)):
            # Batch 0 stays in memory, and is often the only one. Only a second needs the file.
            if batch_number == 1:
                self._spill_file = tempfile.TemporaryFile(dir=spill_folder)  # noqa: SIM115
                weakref.finalize(self, self._spill_file.close)
            for key, rows in _group_by_role(batch):
                self._pieces[key].append(rows if batch_number == 0 else self._spill(rows))
                self._identities[key].append(identities(rows))

    def roles(self) -> list[RoleKey]:
        """Return each pair of a cell and a role that has rows, sorted."""
        return sorted(self._pieces)

    def identities(self, key: RoleKey) -> np.ndarray:
        """Return the identities of one role's rows, in the journal's order."""
        return np.concatenate(self._identities[key])

    def rows(self, key: RoleKey, mask: np.ndarray) -> Iterator[pa.Table]:
        """Yield the role's rows for which `mask` is true. `mask` has the order of `identities`."""
        start = 0
        for piece, piece_identities in zip(self._pieces[key], self._identities[key], strict=True):
            end = start + len(piece_identities)
            piece_mask = mask[start:end]
            start = end
            if piece_mask.any():
                rows = self._read_spilled(piece) if isinstance(piece, slice) else piece
                yield rows.filter(piece_mask)

    def _spill(self, rows: pa.Table) -> slice:
        """Append the rows to the spill file, and return the range of bytes that holds them."""
        start = self._spill_file.tell()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(self._spill_file, rows.schema, options=options) as stream:
            stream.write_table(rows)
        self._spill_file.flush()
        return slice(start, self._spill_file.tell())

    def _read_spilled(self, byte_range: slice) -> pa.Table:
        length = byte_range.stop - byte_range.start
        data = os.pread(self._spill_file.fileno(), length, byte_range.start)
        return pa.ipc.open_stream(data).read_all()


def _group_by_role(journal: pa.Table) -> Iterator[tuple[RoleKey, pa.Table]]:
    """Yield each cell and role with its rows, which no longer have the cell's columns."""
    keys = [*CellKey._fields, "role"]
    groups = (
        journal.select(keys)
        .append_column("row", pa.array(np.arange(len(journal))))
        .group_by(keys, use_threads=False)
        .aggregate([("row", "list")])
    )
    samples = journal.drop_columns(list(CellKey._fields)).combine_chunks()
    names = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    for (*cell, role), row_numbers in zip(names, groups["row_list"], strict=True):
        yield (CellKey(*cell), role), samples.take(row_numbers.values)
