"""The `labels` table: every reply with its label, or the reason that it has none.

All other tables of sampled replies are made from this one. It is a Parquet file with a row group
for each part of the store (one file's replies for one role of one cell), and its footer says what
each group was made from. It doubles as a cache: a group whose replies, reading settings,
corrections and reader are unchanged is copied from the previous table.

A label is the answer that was read from a reply. A cell is one model, scenario and variant. A role
is the Actor, which answers, or the Mentalizer, which guesses that answer. A correction is a label
that the user gave for a particular reply.
"""

import os
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import IO, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.analysis.labels.encoding import DICTIONARY_TEXT, decode_dictionaries
from pipeline.analysis.labels.labelling import LABELS_SCHEMA, CellLabeller
from pipeline.reading.answers import CustomReader
from pipeline.study.reconcile.view import StoreView
from storage import layout, parquet
from storage.catalog import CellRecord
from storage.files import Files
from storage.layout import CellKey
from storage.samples import Part

THREADS = min(8, pl.thread_pool_size())
_TEXT_COLUMNS = [field.name for field in LABELS_SCHEMA if field.type == DICTIONARY_TEXT]
_MAX_GROUP_ROWS = 1 << 20
_QUEUED_PARTS = 2  # How many labelled parts may wait to be written.
_FOOTER_KEY = b"mindread_parts"


class RowGroupSource(NamedTuple):
    """What one row group was made from. The footer stores these fields in this order."""

    cell: CellKey
    role: str
    fingerprint: str | None  # A hash of all that its labels depend on; None forbids reusing them.
    stamp: str  # The `cache_key` of its part of the store, which identifies the contents.


_LabelledPart = tuple[RowGroupSource, pa.Table]


class LabelsTable:
    """The table, kept in a temporary file so that it need not fit in memory.

    It may be read from several threads. The file is closed when the table is garbage-collected.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)
        self._reader = pq.ParquetFile(
            _arrow_file(file, "rb"),
            page_checksum_verification=True,
            pre_buffer=False,
            read_dictionary=_TEXT_COLUMNS,
        )
        self._lock = threading.Lock()
        footer = self._reader.metadata.metadata[_FOOTER_KEY]
        self.groups = msgspec.json.decode(footer, type=list[RowGroupSource])
        self._group_numbers: dict[CellKey, list[int]] = defaultdict(list)
        for number, group in enumerate(self.groups):
            self._group_numbers[group.cell].append(number)

    @classmethod
    def last_written(cls, files: Files) -> "LabelsTable | None":
        """Return the table of the last analysis, or None if it is missing or damaged."""
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (the table closes it)
            files.copy_out(layout.LABELS, file)
            return cls(file)
        except (*parquet.DAMAGE, msgspec.DecodeError):
            return None

    def read_group(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Return one row group, with its text columns dictionary-encoded."""
        with self._lock:
            return self._reader.read_row_group(number, columns, use_threads=False)

    def read_groups(self, cell: CellKey, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yield each of a cell's row groups, with its text columns dictionary-encoded."""
        for number in self._group_numbers.get(cell, []):
            yield self.read_group(number, columns)

    def read_cell(self, cell: CellKey, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield a cell's rows in pieces. The first is empty, so there is always one to concatenate."""
        yield pl.DataFrame(decode_dictionaries(LABELS_SCHEMA.empty_table().select(columns)))
        for rows in self.read_groups(cell, columns):
            yield pl.DataFrame(decode_dictionaries(rows))

    def first_of_each_role(self, cell: CellKey, columns: Sequence[str]) -> dict[str, pa.Table]:
        """Return the cell's first row group for each role that has one."""
        first_groups = {}
        for number in self._group_numbers.get(cell, []):
            role = self.groups[number].role
            if role not in first_groups:
                first_groups[role] = self.read_group(number, columns)
        return first_groups


class _LabelCache:
    """The previous analysis's table, as a source of labels that are still valid."""

    def __init__(self, previous: LabelsTable | None) -> None:
        self._previous = previous
        groups = previous.groups if previous else []
        self._group_by_stamp = {group.stamp: number for number, group in enumerate(groups)}

    def get(self, labeller: CellLabeller, part: Part) -> _LabelledPart | None:
        """Return the part's earlier labels, or None if they are absent, outdated or damaged."""
        number = self._group_by_stamp.get(part.cache_key)
        if self._previous is None or number is None:
            return None
        source = self._previous.groups[number]
        if not source.fingerprint:
            return None
        # A few labels also depend on whether most of the cell's replies show reasoning. Finding that
        # out reads the whole cell, so the fingerprint without `mostly_shows_reasoning` is tried first.
        is_current = source.fingerprint == labeller.fingerprint(part)
        if not is_current:
            is_current = source.fingerprint == labeller.fingerprint(
                part, labeller.mostly_shows_reasoning
            )
        if not is_current:
            return None
        try:
            return source, self._previous.read_group(number)
        except parquet.DAMAGE:
            return None


def make_labels(
    view: StoreView, records: Iterable[CellRecord], readers: Mapping[str, CustomReader]
) -> LabelsTable:
    """Label the replies of these cells. `readers` are the user's own functions, by scenario."""
    cache = _LabelCache(LabelsTable.last_written(view.store.files))

    def label_part(labeller: CellLabeller, part: Part) -> _LabelledPart:
        cached = cache.get(labeller, part)
        if cached is not None:
            return cached
        fingerprint, rows = labeller.label_part(part)
        return RowGroupSource(labeller.record.key, part.role, fingerprint, part.cache_key), rows

    def jobs() -> Iterator[Callable[[], _LabelledPart]]:
        for record in records:
            labeller = CellLabeller.of(view, record, readers.get(record.key.scenario))
            for part in view.samples.parts(record.key):
                yield partial(label_part, labeller, part)

    if readers:
        threads = 1  # A user's function may not be safe to call from several threads.
    elif view.store.files.is_local:
        threads = max(1, THREADS - 1)  # This thread needs a core too, to write the table.
    else:
        threads = THREADS
    return _write_table(_run_in_order(jobs(), threads))


def _run_in_order(
    jobs: Iterable[Callable[[], _LabelledPart]], threads: int
) -> Iterator[_LabelledPart]:
    """Run the jobs in threads, and yield their results in order.

    Unlike with `Executor.map`, only a few jobs run ahead of the consumer, which bounds the memory.
    """
    running: deque[Future[_LabelledPart]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for job in jobs:
            running.append(executor.submit(job))
            if len(running) > threads + _QUEUED_PARTS:
                yield running.popleft().result()
        for future in running:
            yield future.result()


def _arrow_file(file: IO[bytes], mode: str) -> pa.NativeFile:
    """Open the file again for Arrow, which would otherwise wait for the GIL at each read or write."""
    file.flush()
    return pa.OSFile(os.dup(file.fileno()), mode)


def _write_table(parts: Iterable[_LabelledPart]) -> LabelsTable:
    """Write the parts to a temporary Parquet file as row groups, with their sources in the footer."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the table closes it)
    sources = []
    with (
        _arrow_file(file, "wb") as sink,
        pq.ParquetWriter(
            sink,
            LABELS_SCHEMA,
            compression="zstd",
            write_page_checksum=True,
            store_schema=False,  # So that other readers get ordinary strings, and not dictionaries.
            use_dictionary=[*_TEXT_COLUMNS, "wording", "rotation", "prompt"],
            column_encoding=dict.fromkeys(("index", "created_at"), "DELTA_BINARY_PACKED"),
            write_statistics=[*CellKey._fields],
            write_batch_size=1 << 16,
            max_rows_per_page=_MAX_GROUP_ROWS,  # A group is always read whole.
        ) as writer,
    ):
        for source, rows in parts:
            if len(rows) > _MAX_GROUP_ROWS:
                # The cache copies one group for a part, so a part in several groups is never reused.
                source = source._replace(fingerprint=None)
            for start in range(0, len(rows), _MAX_GROUP_ROWS):
                group = rows.slice(start, _MAX_GROUP_ROWS)
                writer.write_table(group, row_group_size=_MAX_GROUP_ROWS)
                sources.append(source)
        writer.add_key_value_metadata({_FOOTER_KEY: msgspec.json.encode(sources)})
    return LabelsTable(file)
