"""Reading a store, safely beside a running sweep and after a crash."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from storage import StoreError, layout, schema
from storage.files import Files
from storage.layout import Block, CellKey
from storage.parquet import HEAD_ROWS, read_parquet

Record = TypeVar("Record")


class _Version(msgspec.Struct):
    format: int


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.files = Files(location)

    def exists(self) -> bool:
        return self.files.exists(layout.CATALOG)

    def catalog(self) -> schema.Catalog:
        if not self.exists():
            raise StoreError(
                f"{self.files.location} is not a mindread store: it has no {layout.CATALOG}. "
                "Give the folder that a sweep wrote with --out."
            )
        version = self._record(layout.CATALOG, _Version).format
        if version > layout.FORMAT_VERSION:
            raise StoreError(
                f"{self.files.location} has store format {version}, and this release reads up to "
                f"format {layout.FORMAT_VERSION}. Upgrade mindread."
            )
        return self._record(layout.CATALOG, schema.Catalog)

    def runs(self) -> list[schema.RunRecord]:
        paths = self.files.list(layout.RUNS, ".json")
        return [self._record(path, schema.RunRecord) for path in paths]

    def exact_scores(self) -> pa.Table:
        if not self.files.exists(layout.EXACT):
            return schema.EXACT.empty_table()
        return read_parquet(self.files, layout.EXACT, schema.EXACT.names)

    def samples(self, columns: Sequence[str]) -> "Samples":
        return Samples(self.files, columns)

    def _record(self, path: str, kind: type[Record]) -> Record:
        try:
            return msgspec.json.decode(self.files.read(path), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StoreError(
                f"{self.files.show(path)} is damaged ({error}). Restore it from a copy."
            ) from error


class Samples:
    """Some columns of every sample, folded or still in the journal, each index once."""

    def __init__(self, files: Files, columns: Sequence[str]) -> None:
        self._files = files
        self._columns = list(dict.fromkeys(["role", "index", *columns]))
        # The journal comes first: an entry that vanishes is by then in its block.
        entries = []
        for path in files.list(layout.JOURNAL, ".parquet"):
            with suppress(FileNotFoundError):
                entries.append(read_parquet(files, path, [*CellKey._fields, *self._columns]))
        self._journalled = split_into_blocks(pa.concat_tables(entries)) if entries else {}
        self._folded = {self._block(path) for path in files.list(layout.SAMPLES, ".parquet")}
        self._blocks: dict[CellKey, list[Block]] = defaultdict(list)
        for block in sorted(self._folded | self._journalled.keys()):
            self._blocks[block.cell].append(block)

    def cells(self) -> set[CellKey]:
        return set(self._blocks)

    def blocks(self, cell: CellKey) -> list[Block]:
        return self._blocks.get(cell, [])

    def read(self, block: Block, head: bool = False) -> pa.Table:
        """With `head`, only the block's first few rows."""
        parts = []
        if block in self._folded:
            parts.append(read_parquet(self._files, block.path, self._columns, head))
        if block in self._journalled:
            parts = [first_of_each_index([*parts, self._journalled[block]])]
        return parts[0][:HEAD_ROWS] if head else parts[0]

    def stored(self, cell: CellKey, role: str) -> list[range]:
        """The indices that are there, as ascending runs."""
        return [
            run
            for block in self.blocks(cell)
            if block.role == role
            for run in _runs(self.read(block)["index"].to_numpy())
        ]

    def _block(self, path: str) -> Block:
        block = Block.from_path(path)
        if block is None:
            raise StoreError(
                f"{self._files.show(path)} was not written by mindread, and other readers would "
                "count its rows as samples. Move it out of the store."
            )
        return block


def split_into_blocks(journal: pa.Table) -> dict[Block, pa.Table]:
    keys = [*CellKey._fields, "role"]
    groups = (
        journal.select(keys)
        .append_column("number", pa.array(journal["index"].to_numpy() // layout.BLOCK_SIZE))
        .append_column("row", pa.array(np.arange(len(journal))))
        .group_by([*keys, "number"], use_threads=False)
        .aggregate([("row", "list")])
    )
    samples = journal.drop_columns(list(CellKey._fields)).combine_chunks()
    names = groups.drop_columns("row_list").to_pylist()
    return {
        Block(CellKey(*(name[k] for k in CellKey._fields)), name["role"], name["number"]): (
            samples.take(rows.values)
        )
        for name, rows in zip(names, groups["row_list"], strict=True)
    }


def first_of_each_index(parts: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables(parts)
    _, first = np.unique(table["index"].to_numpy(), return_index=True)
    return table.take(first)


def _runs(ascending: np.ndarray) -> Iterator[range]:
    for run in np.split(ascending, np.flatnonzero(np.diff(ascending) != 1) + 1):
        if len(run):
            yield range(int(run[0]), int(run[-1]) + 1)
