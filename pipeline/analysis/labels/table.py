"""The `labels` table: every reply with its label or its reason. All else is made from it.

It has a row group for each part of the store, and its footer says what each was read from. A group
whose replies, reading keys, corrections and reader are unchanged is copied from the last table.
"""

import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.analysis.labels.coded import TEXT, plain
from pipeline.analysis.labels.labelling import SCHEMA, CellReader
from pipeline.reading.answers import OwnReader
from pipeline.reading.corrections import Corrections
from pipeline.study.current import View
from storage import layout, parquet
from storage.files import Files
from storage.layout import CellKey
from storage.samples import Part
from storage.schema import CellRecord

THREADS = min(8, pl.thread_pool_size())
_TEXTS = [field.name for field in SCHEMA if field.type == TEXT]
_GROUP_ROWS = 1 << 20
_FOOTER_KEY = b"mindread_parts"


class _Group(NamedTuple):
    cell: CellKey
    role: str
    fingerprint: str | None  # None if it cannot be vouched for
    stamp: str  # of its part of the store


class Labels:
    """The table, in a temporary file, so that it need not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)
        self._reader = pq.ParquetFile(
            file, page_checksum_verification=True, pre_buffer=False, read_dictionary=_TEXTS
        )
        self._lock = threading.Lock()
        footer = self._reader.metadata.metadata[_FOOTER_KEY]
        self.groups = msgspec.json.decode(footer, type=list[_Group])
        self._numbers: dict[CellKey, list[int]] = defaultdict(list)
        for number, group in enumerate(self.groups):
            self._numbers[group.cell].append(number)

    @classmethod
    def last_written(cls, files: Files) -> "Labels | None":
        with suppress(*parquet.DAMAGE, msgspec.DecodeError):
            file = tempfile.TemporaryFile()  # noqa: SIM115 (it goes with the instance)
            files.copy_out(layout.LABELS, file)
            return cls(file)
        return None

    def group(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Its text is `coded`."""
        with self._lock:
            return self._reader.read_row_group(number, columns, use_threads=False)

    def groups_of(self, cell: CellKey, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
        """Each with its role."""
        return ((self.groups[n].role, self.group(n, columns)) for n in self._numbers.get(cell, []))

    def of_cell(self, cell: CellKey, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """In pieces. There is always one, if only with no rows."""
        yield pl.DataFrame(plain(SCHEMA.empty_table().select(columns)))
        yield from (pl.DataFrame(plain(rows)) for _, rows in self.groups_of(cell, columns))

    def first_of_each_role(self, cell: CellKey, columns: Sequence[str]) -> dict[str, pa.Table]:
        firsts = {self.groups[n].role: n for n in reversed(self._numbers.get(cell, []))}
        return {role: self.group(number, columns) for role, number in firsts.items()}


def make_labels(
    view: View, records: Iterable[CellRecord], readers: Mapping[str, OwnReader]
) -> Labels:
    """Label these cells' replies. `readers` are the user's own, by scenario."""
    samples, catalog, prompts = view.samples, view.catalog, view.prompts
    earlier = Labels.last_written(view.store.files)
    last = {group.stamp: number for number, group in enumerate(earlier.groups if earlier else [])}

    def labelled(reader: CellReader, part: Part) -> tuple[_Group, pa.Table]:
        if (
            earlier
            and part.stamp in last
            and (group := earlier.groups[last[part.stamp]]).fingerprint
        ):
            fits = group.fingerprint == reader.fingerprint(part)
            if fits or group.fingerprint == reader.fingerprint(part, reader.thinks):
                with suppress(*parquet.DAMAGE):
                    return group, earlier.group(last[part.stamp])
        fingerprint, rows = reader.read(part)
        return _Group(reader.record.key, part.role, fingerprint, part.stamp), rows

    def jobs() -> Iterator[Callable[[], tuple[_Group, pa.Table]]]:
        for record in records:
            key, scenario = record.key, record.key.scenario
            own = readers.get(scenario)
            corrected = view.corrections.get(scenario, Corrections())
            reading = catalog.scenarios[scenario]
            reader = CellReader(samples, record, prompts[key], reading, own, corrected)
            yield from (partial(labelled, reader, part) for part in samples.parts(key))

    # A user's function may not be safe in several threads.
    return _written(_in_order(jobs(), 1 if readers else THREADS))


def _in_order(
    jobs: Iterable[Callable[[], tuple[_Group, pa.Table]]], threads: int
) -> Iterator[tuple[_Group, pa.Table]]:
    """Only a few run ahead of what has been taken."""
    running: deque[Future[tuple[_Group, pa.Table]]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for job in jobs:
            running.append(executor.submit(job))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _written(pieces: Iterable[tuple[_Group, pa.Table]]) -> Labels:
    file, groups = tempfile.TemporaryFile(), []  # noqa: SIM115 (it goes with the instance)
    options = {
        "store_schema": False,  # so that readers get plain text
        "use_dictionary": [*_TEXTS, "wording", "rotation", "prompt"],
        "column_encoding": dict.fromkeys(("index", "created_at"), "DELTA_BINARY_PACKED"),
        "write_statistics": [*CellKey._fields],
        "write_batch_size": 1 << 16,
    }
    with pq.ParquetWriter(
        file, SCHEMA, compression="zstd", write_page_checksum=True, **options
    ) as writer:
        for group, rows in pieces:
            for start in range(0, len(rows), _GROUP_ROWS):
                writer.write_table(rows.slice(start, _GROUP_ROWS), row_group_size=_GROUP_ROWS)
                groups.append(
                    group if len(rows) <= _GROUP_ROWS else group._replace(fingerprint=None)
                )
        writer.add_key_value_metadata({_FOOTER_KEY: msgspec.json.encode(groups)})
    return Labels(file)
