"""The `labels` table: every reply with its label or its reason. All else is made from it.

It has a row group for each part of the store, and its footer says what each was read from. A group
whose replies, reading keys, corrections and reader are unchanged is copied from the last table.
"""

import hashlib
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.reading.answers import OwnReader, label_replies, reader_version
from pipeline.reading.corrections import RULE, Corrections
from pipeline.reading.outcome import CORRECTED_TO_NONE
from storage import layout, parquet
from storage.layout import CellKey
from storage.reader import Store
from storage.samples import Part, Samples
from storage.schema import Catalog, CellRecord, Prompt, Prompts, Reading

COLUMNS = (
    "status",
    "text",
    "reasoned",
    "served_model",
    "duration_s",
    "created_at",
)  # of the samples
SCHEMA = pl.Schema(
    dict.fromkeys([*CellKey._fields, "item"], pl.String())
    | dict.fromkeys(["wording", "rotation", "prompt"], pl.Int32())
    | {"role": pl.String(), "index": pl.Int64()}
    | dict.fromkeys(["label", "reason", "rule", "excerpt", "served_model"], pl.String())
    | {"reasoned": pl.Boolean(), "duration_s": pl.Float32(), "created_at": pl.Datetime("us", "UTC")}
)
THREADS = min(8, pl.thread_pool_size())
_PLACE = ("item", "wording", "rotation")
_EXCERPT_LENGTH = 300
_OWN_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()  # it has a rule of its own
_FOOTER_KEY = b"mindread_parts"


class _Group(NamedTuple):
    cell: CellKey
    role: str
    fingerprint: str | None  # None if it cannot be vouched for


class Labels:
    """The table, in a temporary file, so that it need not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)
        self._reader = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        self._lock = threading.Lock()
        footer = self._reader.metadata.metadata[_FOOTER_KEY]
        self.groups = msgspec.json.decode(footer, type=list[_Group])
        self._numbers: dict[CellKey, list[int]] = defaultdict(list)
        for number, group in enumerate(self.groups):
            self._numbers[group.cell].append(number)

    @classmethod
    def last_written(cls, store: Store) -> "Labels | None":
        with suppress(*parquet.DAMAGE, msgspec.DecodeError):
            file = tempfile.TemporaryFile()  # noqa: SIM115 (it goes with the instance)
            store.files.copy_out(layout.LABELS, file)
            return cls(file)
        return None

    def group(self, number: int, columns: Sequence[str] | None = None) -> pl.DataFrame:
        with self._lock:
            return pl.DataFrame(self._reader.read_row_group(number, columns, use_threads=False))

    def of_cell(
        self, cell: CellKey, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """In pieces. There is always one, if only with no rows."""
        yield SCHEMA.to_frame().select(columns or SCHEMA.names())
        for number in self._numbers.get(cell, []):
            yield self.group(number, columns)

    def first_of_each_role(self, cell: CellKey) -> list[pl.DataFrame]:
        firsts = {self.groups[n].role: n for n in reversed(self._numbers.get(cell, []))}
        return [self.group(number) for number in firsts.values()]


def make_labels(
    store: Store,
    samples: Samples,
    catalog: Catalog,
    prompts: Prompts,
    records: Iterable[CellRecord],
    readers: Mapping[str, OwnReader],
    corrections: Mapping[str, Corrections],
) -> Labels:
    """Label these cells' replies. `readers` and `corrections` are the user's own, by scenario."""
    earlier = Labels.last_written(store)
    reusable = {group.fingerprint: n for n, group in enumerate(earlier.groups if earlier else [])}

    def labelled(reader: _CellReader, part: Part) -> tuple[_Group, pl.DataFrame]:
        group = _Group(reader.record.key, part.role, reader.fingerprint(part))
        if earlier and group.fingerprint and group.fingerprint in reusable:
            with suppress(*parquet.DAMAGE):
                return group, earlier.group(reusable[group.fingerprint])
        return group, reader.read(part)

    def jobs() -> Iterator[Callable[[], tuple[_Group, pl.DataFrame]]]:
        for record in records:
            key, scenario = record.key, record.key.scenario
            reading, thinks = catalog.scenarios[scenario], _thinks(samples, key)
            own, corrected = readers.get(scenario), corrections.get(scenario, Corrections())
            reader = _CellReader(record, prompts[key], reading, thinks, own, corrected)
            yield from (partial(labelled, reader, part) for part in samples.parts(key))

    # A user's function may not be safe in several threads.
    return _written(_in_order(jobs(), 1 if readers else THREADS))


@dataclass
class _CellReader:
    record: CellRecord
    prompts: list[Prompt]
    reading: Reading
    thinks: bool
    own: OwnReader | None
    corrections: Corrections

    def __post_init__(self) -> None:
        by_number = sorted({prompt.number: prompt for prompt in self.prompts}.items())
        places = [(p.item, p.wording, p.rotation) for _, p in by_number]
        # Row n is that of prompt n.
        self._places = pl.DataFrame(places, {name: SCHEMA[name] for name in _PLACE}, orient="row")
        self._options = [prompt.options for _, prompt in by_number]
        keys = [getattr(self.reading, name) for name in Reading.__struct_fields__]
        prefill, corrected = self.record.settings.prefill, self.corrections.outcomes
        inputs = (
            keys,
            self._options,
            prefill,
            corrected,
            self.thinks,
            reader_version(),
            _OWN_VERSION,
        )
        self._digest = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()

    def fingerprint(self, part: Part) -> str | None:
        whole = hashlib.sha256(f"{self._digest} {part.stamp}".encode())
        return None if self.own else whole.hexdigest()[:32]

    def read(self, part: Part) -> pl.DataFrame:
        pieces = (self._labelled(pl.DataFrame(rows)) for rows in part.read(COLUMNS))
        # Through Arrow, which copies: a Polars slice would keep all the replies' text alive.
        return pl.concat([SCHEMA.to_frame(), *(pl.DataFrame(one.to_arrow()) for one in pieces)])

    def _labelled(self, replies: pl.DataFrame) -> pl.DataFrame:
        # A server may open the thinking block in the prompt, where we cannot see it. Then a reply
        # cut off while thinking looks like plain text, and its drafts like answers.
        cut_off = pl.lit(self.thinks) & (pl.col("status") == "truncated") & ~pl.col("reasoned")
        cut_off &= pl.col("rule").ne_missing(RULE)
        cut_off &= pl.col("reason").ne_missing(CORRECTED_TO_NONE.reason)
        prefill = self.record.settings.prefill
        corrected, options = (
            self.corrections.outcomes,
            self._options if any(self._options) else None,
        )
        return (
            label_replies(replies, self.reading, prefill, self.own, corrected, options)
            .with_columns(
                pl.when(~cut_off).then(pl.col("label", "rule")),
                reason=pl.when(cut_off).then(pl.lit("truncated")).otherwise("reason"),
                **{kind: pl.lit(name) for kind, name in self.record.key._asdict().items()},
            )
            .with_columns(
                excerpt=pl.when(pl.col("label").is_null()).then(
                    pl.col("text").str.head(_EXCERPT_LENGTH)
                )
            )
            .hstack(self._places[replies["prompt"]])
            .select(SCHEMA.names())
        )


def _thinks(samples: Samples, cell: CellKey) -> bool:
    """Whether most of the cell's finished replies reason."""
    finished = reasoned = 0
    for rows in samples.read(cell, ["status", "reasoned"]):
        flags = pl.DataFrame(rows).filter(status="ok")["reasoned"]
        finished, reasoned = finished + len(flags), reasoned + int(flags.sum())
    return 2 * reasoned > finished


def _in_order(
    jobs: Iterable[Callable[[], tuple[_Group, pl.DataFrame]]], threads: int
) -> Iterator[tuple[_Group, pl.DataFrame]]:
    """Only a few run ahead of what has been taken."""
    running: deque[Future[tuple[_Group, pl.DataFrame]]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for job in jobs:
            running.append(executor.submit(job))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _written(pieces: Iterable[tuple[_Group, pl.DataFrame]]) -> Labels:
    file, groups = tempfile.TemporaryFile(), []  # noqa: SIM115 (it goes with the instance)
    schema: pa.Schema = SCHEMA.to_frame().to_arrow().schema
    with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
        for group, rows in pieces:
            for piece in rows.iter_slices(1 << 20):
                writer.write_table(piece.to_arrow(), row_group_size=len(piece))
                groups.append(
                    group if len(piece) == len(rows) else group._replace(fingerprint=None)
                )
        writer.add_key_value_metadata({_FOOTER_KEY: msgspec.json.encode(groups)})
    return Labels(file)
