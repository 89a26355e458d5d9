"""Bringing the stored children into line with their parents, before a sweep draws any.

A child whose parent is gone, as when a damaged file was moved out, goes to `aside/`. One that was
shown another label than its parent has now goes to `superseded/`, and comes back from there if its
prompt is ever wanted again. The sweep then draws whichever children are missing.
"""

import hashlib
from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.reading.corrections import Corrections, load_corrections
from pipeline.study import parents
from pipeline.study.parents import Parents, identities_of
from pipeline.study.reconcile import Reconciled
from storage import layout, schema
from storage.journal import identity
from storage.runs import open_batches
from storage.schema import PARENT_LABEL, CellRecord
from storage.superseded import read_superseded, replace_superseded
from storage.writer import Writer

_SAMPLE = ["prompt", "index"]
_DIGEST = "request_digest"
_REQUESTS = {"prompt": pl.Int32, "index": pl.Int64, _DIGEST: pl.String}


def refresh_children(writer: Writer, reconciled: Reconciled) -> int:
    """Return how many children came back from `superseded/`."""
    store, catalog, prompts = writer.store, reconciled.catalog, reconciled.prompts
    chained = [
        record
        for record in catalog.cells
        if record.key in reconciled.with_results and any(p.parent for p in prompts[record.key])
    ]
    if not chained:
        return 0
    # Rewriting a cell's files needs them to hold all of its samples.
    writer.upgrade()
    writer.fold()
    corrections = load_corrections(store.files, catalog.scenarios, prompts)
    planned = {cell.key for cell in reconciled.plan.cells}
    samples, batched = store.samples(), {batch.model for _, batch in open_batches(store.runs())}
    revived = 0
    for record in chained:
        key = record.key
        corrected = corrections.get(key.scenario, Corrections())
        now, before = (
            Parents(samples, record, prompts[key], scenarios[key.scenario], corrected)
            for scenarios in (catalog.scenarios, reconciled.earlier_scenarios)
        )
        wanted = [n for n, child in now.children.items() if child.is_wanted and key in planned]
        children = _Children(writer, record, now, wanted)
        children.record_unknown_labels(before)
        if key.model not in batched:  # an open batch may hold the same indices
            children.find_revivable()
        revived += children.rewrite()
    return revived


class _Children:
    """The stored children of one cell, and what is to become of each."""

    def __init__(
        self, writer: Writer, record: CellRecord, reader: Parents, wanted: list[int]
    ) -> None:
        self._writer, self._record, self._reader = writer, record, reader
        self._is_wanted = pl.col("prompt").is_in(wanted)
        stored = reader.stored_children()
        is_orphan = ~np.isin(identities_of(stored), reader.identities())
        self._stored = stored.with_columns(is_orphan=is_orphan)
        self._has_new_labels = False
        self._revivable = pl.DataFrame(schema=_REQUESTS)

    def record_unknown_labels(self, before: Parents) -> None:
        """Take a child from before format 3 to have been shown the label that its parent has had."""
        is_unknown = pl.col(PARENT_LABEL).is_null() & pl.col("label").is_not_null()
        if len(self._stored.filter(is_unknown)):
            earlier = before.stored_children().select(*_SAMPLE, earlier="label")
            self._stored = self._stored.join(earlier, _SAMPLE).with_columns(
                pl.coalesce(PARENT_LABEL, "earlier")
            )
            self._has_new_labels = True

    def find_revivable(self) -> None:
        """Find the superseded children whose request is now that of a missing one."""
        pieces = read_superseded(self._writer.store.files, self._record.key, ["index", _DIGEST])
        if not (tables := list(pieces)):
            return
        kept = pl.DataFrame(pa.concat_tables(tables))
        valid = identities_of(self._stored.filter(~parents.is_stale()))

        def is_missing(numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
            is_filled = np.isin(identity(numbers, indices), valid)
            missing: np.ndarray = np.isin(indices, kept["index"].to_numpy()) & ~is_filled
            return missing

        requests = [self._requests(rows, "label") for rows in self._reader.read(is_missing)]
        missing = pl.concat([self._revivable, *requests]).filter(self._is_wanted)
        # Two prompts with the same content must not both get one reply.
        fitting = missing.join(kept, ["index", _DIGEST], how="semi")
        self._revivable = fitting.unique(["index", _DIGEST])

    def rewrite(self) -> int:
        """Carry out what was found, as one change. Return how many children were revived."""
        stale = self._stored.filter(parents.is_stale() & self._is_wanted)
        has_orphans = self._stored["is_orphan"].any()
        if not (len(stale) or len(self._revivable) or has_orphans or self._has_new_labels):
            return 0
        cell, role, files = self._record.key, self._reader.child_role, self._writer.store.files
        is_kept = ~pl.col("is_orphan") & ~(parents.is_stale() & self._is_wanted)
        with self._writer.changing() as change:
            staged = self._writer.within(change.staging)
            kept = self._rows(self._stored.filter(is_kept).select(*_SAMPLE, PARENT_LABEL))
            number = staged.save_samples(cell, role, 0, kept)
            staged.save_samples(cell, role, number, self._revived_rows())
            orphans = self._rows(self._stored.filter("is_orphan").select(*_SAMPLE, PARENT_LABEL))
            self._writer.set_aside += staged.save_aside(cell, orphans)
            replace_superseded(files, change, cell, self._superseded_rows(stale))
            for path in files.list(cell.folder, ".parquet"):
                if (file := layout.SampleFile.from_path(path)) and file.role == role:
                    change.delete(path)
        return len(self._revivable)

    def _rows(self, chosen: pl.DataFrame, columns: pa.Schema = schema.SAMPLE) -> Iterator[pa.Table]:
        """Yield the whole rows of these children, with the `parent_label` that `chosen` has."""
        samples = self._writer.store.samples(schema.SAMPLE.names)
        for rows in samples.read_role(
            self._record.key, self._reader.child_role, schema.SAMPLE.names
        ):
            yield _as_table(pl.DataFrame(rows).drop(PARENT_LABEL).join(chosen, _SAMPLE), columns)

    def _revived_rows(self) -> Iterator[pa.Table]:
        waiting = self._revivable
        for table in read_superseded(self._writer.store.files, self._record.key):
            rows = pl.DataFrame(table).drop("prompt").unique(["index", _DIGEST], keep="first")
            yield _as_table(rows.join(waiting, ["index", _DIGEST]), schema.SAMPLE)
            waiting = waiting.join(rows, ["index", _DIGEST], how="anti")

    def _superseded_rows(self, stale: pl.DataFrame) -> Iterator[pa.Table]:
        waiting = self._revivable
        for table in read_superseded(self._writer.store.files, self._record.key):
            rows, request = pl.DataFrame(table), pl.struct("index", _DIGEST)
            is_revived = request.is_in(waiting.select(request).to_series().implode())
            yield _as_table(rows.filter(~(is_revived & request.is_first_distinct())), table.schema)
            waiting = waiting.join(rows, ["index", _DIGEST], how="anti")
        stale, stale_ids = stale.select(*_SAMPLE, PARENT_LABEL), identities_of(stale)
        requests = [
            self._requests(rows.join(stale, _SAMPLE), PARENT_LABEL)
            for rows in self._reader.read(lambda *sample: np.isin(identity(*sample), stale_ids))
        ]
        digests = pl.concat([pl.DataFrame(schema=_REQUESTS), *requests])
        yield from self._rows(stale.join(digests, _SAMPLE), schema.SUPERSEDED)

    def _requests(self, parent_rows: pl.DataFrame, label: str) -> pl.DataFrame:
        """Return a digest of what each child and its parent are sent, with the label in this column."""
        digests = []
        for number, text, shown in parent_rows["prompt", "text", label].iter_rows():
            parent = self._reader.as_shown(number, text, shown)
            messages = parents.filled(self._reader.children[number], parent)
            request = (
                self._record.settings,
                self._reader.parent_prompts[number].messages,
                messages,
            )
            digests.append(hashlib.sha256(msgspec.json.encode(request, order="sorted")).hexdigest())
        return parent_rows.select(_SAMPLE).with_columns(pl.Series(_DIGEST, digests, pl.String))


def _as_table(rows: pl.DataFrame, columns: pa.Schema) -> pa.Table:
    return rows.select(columns.names).to_arrow().cast(columns)
