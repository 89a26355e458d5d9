"""Reading a store of format 1 as if it were of format 2, and rewriting its files.

There a cell's prompts were strings in store.json, one for each rotation. A sample had no `prompt`
and no `duration_s`, and a file held 50,000 indices, however long their replies were.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from storage import layout, parquet, schema
from storage.files import Files
from storage.layout import CellKey, SampleFile

_UNKNOWN = ("duration_s", schema.PARENT_LABEL, "run", "turn")
_NEW_COLUMNS = ("prompt", *_UNKNOWN)
_LONG_ROWS_AT_ONCE = 128


class _Definition(schema.Settings, kw_only=True):
    prompts: dict[str, list[str]]
    system: str | None = None


class _Cell(msgspec.Struct):
    key: CellKey
    definition: _Definition
    samples: int
    thinking_off: bool = False
    exact_fingerprint: str | None = None
    sent: dict[str, Any] = {}
    notes: list[str] = []
    stopped: str | None = None

    @property
    def rotations(self) -> int:
        return len(self.definition.prompts["actor"])


class _Catalog(schema.Catalog, kw_only=True):
    cells: list[_Cell]  # type: ignore[assignment]
    contrasts: list[tuple[str, str]] = msgspec.field(default_factory=list)  # type: ignore[assignment]


def catalog(files: Files) -> schema.Catalog:
    fields = msgspec.to_builtins(files.record(layout.CATALOG, _Catalog))
    for cell in fields["cells"]:
        prompts = cell["definition"]["prompts"]
        cell.update(
            settings=cell["definition"], roles=list(prompts), rotate=len(prompts["actor"]) > 1
        )
    fields["contrasts"] = [
        {"kind": "scenario", "first": first, "second": second}
        for first, second in fields["contrasts"]
    ]
    return msgspec.convert(fields, schema.Catalog)


def prompts(files: Files) -> schema.Prompts:
    return {
        cell.key: [
            schema.Prompt(
                role,
                n,
                schema.opening(cell.definition.system, text),
                rotation=n,
                rotations=cell.rotations,
                exact_fingerprint=cell.exact_fingerprint,
            )
            for role, texts in cell.definition.prompts.items()
            for n, text in enumerate(texts)
        ]
        for cell in files.record(layout.CATALOG, _Catalog).cells
    }


def exact_scores(files: Files) -> pa.Table:
    columns = [name for name in schema.EXACT.names if name not in _NEW_COLUMNS]
    scores = parquet.read(files, layout.EXACT, columns)
    scores = scores.append_column("prompt", scores["rotation"])
    return scores.select(schema.EXACT.names).cast(schema.EXACT)


class SampleReader:
    """Reads a sample file or a journal entry in pieces, since one can hold gigabytes."""

    def __init__(self, files: Files) -> None:
        self._files = files
        cells = files.record(layout.CATALOG, _Catalog).cells
        self._rotations = {cell.key: cell.rotations for cell in cells}

    def __call__(self, path: str, columns: Sequence[str], head: bool) -> Iterator[pa.Table]:
        stored = [name for name in columns if name not in _NEW_COLUMNS]
        for rows in parquet.bounded(self._batches(path, stored, head)):
            prompts = rows["index"].to_numpy() % self._rotations_of(path, rows)
            rows = rows.append_column("prompt", pa.array(prompts, pa.int32()))
            for name in _UNKNOWN:
                rows = rows.append_column(
                    name, pa.nulls(len(rows), schema.JOURNAL.field(name).type)
                )
            yield rows.select(columns)

    def _rotations_of(self, path: str, rows: pa.Table) -> int | list[int]:
        if file := SampleFile.from_path(path):
            return self._rotations.get(file.cell, 1)
        cells = zip(*(rows[name].to_pylist() for name in CellKey._fields), strict=True)
        return [self._rotations.get(CellKey(*cell), 1) for cell in cells]

    def _batches(self, path: str, columns: list[str], head: bool) -> Iterator[pa.Table]:
        at_once = _LONG_ROWS_AT_ONCE if {"text", "reasoning"} & set(columns) else 1 << 16
        try:
            with self._files.open(path) as source:
                reader = pq.ParquetFile(
                    source, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False
                )
                groups = [0] if head else None
                for batch in reader.iter_batches(at_once, groups, columns, use_threads=False):
                    yield pa.table(batch).select(columns)
        except FileNotFoundError:
            raise
        except parquet.DAMAGE as error:
            raise parquet.damaged(self._files, path, error) from error


def rewrite_samples(
    files: Files, next_entry: Callable[[], str], check_lock: Callable[[], None]
) -> None:
    """Give every file today's columns and size. Each step leaves a whole store of format 1.

    What does not fit goes to the journal before the file is replaced, so nothing is ever missing.
    """
    read = SampleReader(files)
    for folder, columns in ((layout.JOURNAL, schema.JOURNAL), (layout.SAMPLES, schema.SAMPLE)):
        for path in files.list(folder, ".parquet"):
            pieces = parquet.bounded(read(path, columns.names, False))
            first = next(pieces, columns.empty_table())
            for rows in pieces:
                parquet.write(files, next_entry(), _with_cell(rows, SampleFile.from_path(path)))
            check_lock()
            parquet.write(files, path, first.replace_schema_metadata(columns.metadata))


def _with_cell(rows: pa.Table, file: SampleFile | None) -> pa.Table:
    return schema.as_journalled(file.cell, rows) if file else rows  # an entry names its cells
