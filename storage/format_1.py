"""Reading a store of format 1 as if it were of format 2, and rewriting its files.

In format 1, a cell's prompts were strings in store.json, one for each rotation (an order in which
the options are listed). Sample i had the prompt of rotation i, modulo their number. A sample had
no `prompt` and no `duration_s`, and a file held 50,000 indices, however long their replies were.
A cell is a model in a scenario under a variant. The journal is the store's write-ahead log.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from storage import layout, parquet, schema
from storage.catalog import Catalog, Settings
from storage.files import Files
from storage.layout import CellKey, SampleFile
from storage.prompts import Prompt, Prompts, first_turn

# Format 1 lacked these columns. Only `prompt` can be worked out, and the others are read as null.
_NULL_COLUMNS = ("duration_s", schema.PARENT_LABEL, "run", "turn")
_NEW_COLUMNS = ("prompt", *_NULL_COLUMNS)
_ROWS_AT_ONCE = 1 << 16
_ROWS_AT_ONCE_WITH_TEXT = 128  # fewer, since a reply can be very long


class _Definition(Settings, kw_only=True):
    """A cell's settings, with each role's prompt in each rotation."""

    prompts: dict[str, list[str]]
    system: str | None = None


class _Cell(msgspec.Struct):
    """A cell's record as format 1 wrote it."""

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


class _Catalog(Catalog, kw_only=True):
    """The content of store.json in format 1."""

    cells: list[_Cell]  # type: ignore[assignment]
    contrasts: list[tuple[str, str]] = msgspec.field(default_factory=list)  # type: ignore[assignment]


def read_catalog(files: Files) -> Catalog:
    """Return the catalog (store.json) in the form of format 2, for `format_2` to upgrade further.

    A contrast, which compares two names, was in format 1 always a pair of scenarios.
    """
    fields = msgspec.to_builtins(files.read_record(layout.CATALOG, _Catalog))
    for cell in fields["cells"]:
        prompts = cell["definition"]["prompts"]
        # A `definition` is the settings plus `prompts` and `system`. `msgspec.convert` ignores
        # fields that a record lacks, so it drops those two, and `definition` itself.
        cell.update(
            settings=cell["definition"], roles=list(prompts), rotate=len(prompts["actor"]) > 1
        )
    fields["contrasts"] = [
        {"kind": "scenario", "first": first, "second": second}
        for first, second in fields["contrasts"]
    ]
    return msgspec.convert(fields, Catalog)


def read_prompts(files: Files) -> Prompts:
    """Return each cell's prompts. A prompt's number is its rotation."""
    prompts: Prompts = {}
    for cell in files.read_record(layout.CATALOG, _Catalog).cells:
        prompts[cell.key] = []
        for role, texts in cell.definition.prompts.items():
            for rotation, text in enumerate(texts):
                prompt = Prompt(
                    role=role,
                    number=rotation,
                    messages=first_turn(cell.definition.system, text),
                    rotation=rotation,
                    rotations=cell.rotations,
                    exact_fingerprint=cell.exact_fingerprint,
                )
                prompts[cell.key].append(prompt)
    return prompts


def read_exact_scores(files: Files) -> pa.Table:
    """Return the exact scores in today's schema. A prompt's number is its rotation.

    An exact score is one option's probability, as read from the model.
    """
    columns = [name for name in schema.EXACT.names if name not in _NEW_COLUMNS]
    scores = parquet.read(files, layout.EXACT, columns)
    scores = scores.append_column("prompt", scores["rotation"])
    return scores.select(schema.EXACT.names).cast(schema.EXACT)


class SampleReader:
    """Reads a sample file or a journal entry with today's columns.

    It yields the rows in pieces, since one file can hold gigabytes.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        cells = files.read_record(layout.CATALOG, _Catalog).cells
        self._rotations = {cell.key: cell.rotations for cell in cells}

    def __call__(self, path: str, columns: Sequence[str], head: bool) -> Iterator[pa.Table]:
        stored = [name for name in columns if name not in _NEW_COLUMNS]
        for rows in parquet.bounded(self._batches(path, stored, head)):
            prompts = rows["index"].to_numpy() % self._rotations_of(path, rows)
            rows = rows.append_column("prompt", pa.array(prompts, pa.int32()))
            for name in _NULL_COLUMNS:
                rows = rows.append_column(
                    name, pa.nulls(len(rows), schema.JOURNAL.field(name).type)
                )
            yield rows.select(columns)

    def _rotations_of(self, path: str, rows: pa.Table) -> int | list[int]:
        """Return the number of rotations of a sample file's cell, or of each journal row's cell."""
        file = SampleFile.from_path(path)
        if file is not None:
            return self._rotations.get(file.cell, 1)
        cells = zip(*(rows[name].to_pylist() for name in CellKey._fields), strict=True)
        return [self._rotations.get(CellKey(*cell), 1) for cell in cells]

    def _batches(self, path: str, columns: list[str], head: bool) -> Iterator[pa.Table]:
        """Yield a file's rows a few at a time. With `head`, yield only its first row group."""
        has_text = "text" in columns or "reasoning" in columns
        at_once = _ROWS_AT_ONCE_WITH_TEXT if has_text else _ROWS_AT_ONCE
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
            raise parquet.damaged_file_error(self._files, path, error) from error


def rewrite_samples(
    files: Files, next_entry_path: Callable[[], str], check_lock: Callable[[], None]
) -> None:
    """Give every file today's columns and size. Each step leaves a whole store of format 1.

    What does not fit goes to the journal, the store's write-ahead log, before the file is replaced.
    So nothing is ever missing. `next_entry_path` gives an unused path in the journal, and
    `check_lock` raises if this process no longer holds the store's lock.
    """
    read = SampleReader(files)
    for folder, columns in ((layout.JOURNAL, schema.JOURNAL), (layout.SAMPLES, schema.SAMPLE)):
        for path in files.list(folder, ".parquet"):
            pieces = parquet.bounded(read(path, columns.names, head=False))
            first = next(pieces, columns.empty_table())
            file = SampleFile.from_path(path)
            for rows in pieces:
                if file is not None:  # a journal entry names its cells already
                    rows = schema.as_journal_rows(file.cell, rows)
                parquet.write(files, next_entry_path(), rows)
            check_lock()
            parquet.write(files, path, first.replace_schema_metadata(columns.metadata))
