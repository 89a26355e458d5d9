"""Bringing the stored children into line with their parents, before a sweep draws any.

A child is a sample whose prompt quotes an earlier reply (its parent), or that reply's label.

- A child whose parent is gone, as when a damaged file was moved out, is an orphan. It goes to the
  store's `aside/`.
- A child that was shown another label than its parent has now is stale. It goes to `superseded/`,
  under a digest of its request, and is revived from there if that request is ever wanted again.

The sweep then draws whichever children are missing.

A label is the answer that is read from a reply. It can change when a scenario's rules for reading
change, or when the user corrects it. A cell is one model, scenario and variant.
"""

import hashlib
from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.reading.corrections import Corrections
from pipeline.sampling.rewriting import replacing_samples, to_stored_table
from pipeline.study.prompts.parents import ParentReader, fill_slots, is_stale_child, sample_ids
from pipeline.study.reconcile.phases import Reconciled
from pipeline.study.reconcile.view import StoreView
from storage import schema
from storage.catalog import CellRecord
from storage.journal import identity
from storage.runs import open_batches
from storage.schema import PARENT_LABEL
from storage.superseded import read_superseded, replace_superseded
from storage.writer import Writer

_SAMPLE_KEY = ["prompt", "index"]
_DIGEST = "request_digest"
# A superseded child is known by these, since its prompt's number may have changed.
_REQUEST_KEY = ["index", _DIGEST]
_REQUEST_COLUMNS = {"prompt": pl.Int32, "index": pl.Int64, _DIGEST: pl.String}


def refresh_children(writer: Writer, reconciled: Reconciled) -> int:
    """Move out the orphaned and stale children of every cell, and return how many were revived."""
    store, catalog, prompts = writer.store, reconciled.catalog, reconciled.prompts
    records_with_children = [
        record
        for record in catalog.cells
        if record.key in reconciled.cells_with_results
        and any(prompt.parent_role for prompt in prompts[record.key])
    ]
    if not records_with_children:
        return 0
    # Rewriting a cell's files needs them to hold all of its samples.
    writer.upgrade()
    writer.compact()
    planned_cells = {cell.key for cell in reconciled.plan.cells}
    samples = store.samples()
    view = StoreView(store, catalog, prompts, samples)
    models_with_batches = {batch.model for _, batch in open_batches(store.runs())}

    revived = 0
    for record in records_with_children:
        key = record.key
        corrections = view.corrections.get(key.scenario, Corrections())
        earlier_reading = reconciled.earlier_scenarios[key.scenario]
        parents = view.parent_reader(record)
        wanted_prompts = []
        if key in planned_cells:
            wanted_prompts = [
                number for number, child in parents.children.items() if child.is_wanted
            ]
        children = _StoredChildren(writer, record, parents, wanted_prompts)
        children.fill_unrecorded_labels(
            ParentReader(samples, record, prompts[key], earlier_reading, corrections)
        )
        if key.model not in models_with_batches:  # an open batch may hold the same indices
            children.find_revivable()
        revived += children.rewrite()
    return revived


class _StoredChildren:
    """The stored children of one cell, and what is to become of each."""

    def __init__(
        self, writer: Writer, record: CellRecord, parents: ParentReader, wanted_prompts: list[int]
    ) -> None:
        """Only the children of the prompts numbered in `wanted_prompts` are superseded or revived."""
        self._writer = writer
        self._files = writer.store.files
        self._record = record
        self._parents = parents
        self._is_wanted = pl.col("prompt").is_in(wanted_prompts)
        # Each child's key, the `parent_label` that it was shown, and its parent's `label` now.
        children = parents.stored_children()
        has_parent = np.isin(sample_ids(children), parents.child_sample_ids())
        self._children = children.with_columns(is_orphan=~has_parent)
        self._has_filled_labels = False
        # The missing children that `superseded/` can supply, each with its request's digest.
        self._revivable = pl.DataFrame(schema=_REQUEST_COLUMNS)

    def fill_unrecorded_labels(self, parents_as_last_read: ParentReader) -> None:
        """Fill in the label that a child was shown, where its row does not record that.

        Rows from before store format 3 do not. They are taken to have been shown the label that
        their parent had before this sweep.
        """
        is_unrecorded = pl.col(PARENT_LABEL).is_null() & pl.col("label").is_not_null()
        if self._children.filter(is_unrecorded).is_empty():
            return
        earlier = parents_as_last_read.stored_children().select(*_SAMPLE_KEY, earlier_label="label")
        self._children = self._children.join(earlier, _SAMPLE_KEY).with_columns(
            pl.coalesce(PARENT_LABEL, "earlier_label")
        )
        self._has_filled_labels = True

    def find_revivable(self) -> None:
        """Find the superseded children whose request is now that of a missing child."""
        tables = list(read_superseded(self._files, self._record.key, _REQUEST_KEY))
        if not tables:
            return
        superseded = pl.DataFrame(pa.concat_tables(tables))
        up_to_date = sample_ids(self._children.filter(~is_stale_child()))

        def might_be_revived(numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
            is_missing = ~np.isin(identity(numbers, indices), up_to_date)
            flags: np.ndarray = is_missing & np.isin(indices, superseded["index"].to_numpy())
            return flags

        requests = [
            self._digest_requests(parent_rows, label_column="label")
            for parent_rows in self._parents.read(might_be_revived)
        ]
        # `_revivable` is still empty. It gives the columns in case there are no requests.
        missing = pl.concat([self._revivable, *requests]).filter(self._is_wanted)
        # Two prompts with the same content must not both get one reply.
        self._revivable = missing.join(superseded, _REQUEST_KEY, how="semi").unique(_REQUEST_KEY)

    def rewrite(self) -> int:
        """Move out the orphans and stale children, and bring back the revivable, in one change.

        Return how many were revived.
        """
        is_superseded = is_stale_child() & self._is_wanted
        stale = self._children.filter(is_superseded)
        orphans = self._children.filter("is_orphan")
        if not (len(stale) or len(orphans) or len(self._revivable) or self._has_filled_labels):
            return 0
        kept = self._children.filter(~pl.col("is_orphan") & ~is_superseded)
        cell, role = self._record.key, self._parents.child_role
        with replacing_samples(self._writer, cell, role) as (staged, transaction):
            next_file_number = staged.save_samples(cell, role, 0, self._read_rows(kept))
            staged.save_samples(cell, role, next_file_number, self._read_revived_rows())
            self._writer.set_aside += staged.save_aside(cell, self._read_rows(orphans))
            replace_superseded(self._files, transaction, cell, self._new_superseded_rows(stale))
        return len(self._revivable)

    def _read_rows(
        self, children: pl.DataFrame, table_schema: pa.Schema = schema.SAMPLE
    ) -> Iterator[pa.Table]:
        """Yield the whole stored rows of these children, with the `parent_label` that they have here.

        If `children` has request digests, the rows get those too.
        """
        added_columns = [name for name in (PARENT_LABEL, _DIGEST) if name in children.columns]
        children = children.select(*_SAMPLE_KEY, *added_columns)
        columns = schema.SAMPLE.names
        samples = self._writer.store.samples(columns)
        for table in samples.read_role(self._record.key, self._parents.child_role, columns):
            rows = pl.DataFrame(table).drop(PARENT_LABEL).join(children, _SAMPLE_KEY)
            yield to_stored_table(rows, table_schema)

    def _read_revived_rows(self) -> Iterator[pa.Table]:
        """Yield the first superseded row for each revivable request, under its new prompt number."""
        unmatched = self._revivable
        for table in read_superseded(self._files, self._record.key):
            rows = pl.DataFrame(table).drop("prompt").unique(_REQUEST_KEY, keep="first")
            yield to_stored_table(rows.join(unmatched, _REQUEST_KEY), schema.SAMPLE)
            unmatched = unmatched.join(rows, _REQUEST_KEY, how="anti")

    def _new_superseded_rows(self, stale: pl.DataFrame) -> Iterator[pa.Table]:
        """Yield what `superseded/` is to hold: its rows that are not revived, and the stale children."""
        unmatched = self._revivable
        request = pl.struct(_REQUEST_KEY)
        for table in read_superseded(self._files, self._record.key):
            rows = pl.DataFrame(table)
            is_wanted_back = request.is_in(unmatched.select(request).to_series().implode())
            is_revived = is_wanted_back & request.is_first_distinct()
            yield to_stored_table(rows.filter(~is_revived), table.schema)
            unmatched = unmatched.join(rows, _REQUEST_KEY, how="anti")
        yield from self._read_rows(self._with_request_digests(stale), schema.SUPERSEDED)

    def _with_request_digests(self, children: pl.DataFrame) -> pl.DataFrame:
        """Return these children with the digest of the request that each was really sent."""
        child_identities = sample_ids(children)
        children = children.select(*_SAMPLE_KEY, PARENT_LABEL)

        def is_among_children(numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return np.isin(identity(numbers, indices), child_identities)

        digests = [pl.DataFrame(schema=_REQUEST_COLUMNS)]
        for parent_rows in self._parents.read(is_among_children):
            with_shown_labels = parent_rows.join(children, _SAMPLE_KEY)
            digests.append(self._digest_requests(with_shown_labels, label_column=PARENT_LABEL))
        return children.join(pl.concat(digests), _SAMPLE_KEY)

    def _digest_requests(self, parent_rows: pl.DataFrame, label_column: str) -> pl.DataFrame:
        """Return the key of each parent's child, with a digest of both of their prompts.

        The child is taken to be shown the label in `label_column`.
        """
        digests = []
        for number, text, label in parent_rows["prompt", "text", label_column].iter_rows():
            parent = self._parents.as_shown(number, text, label)
            child_messages = fill_slots(self._parents.children[number], parent)
            parent_messages = self._parents.parent_prompts[number].messages
            # Stores hold this digest, so what goes into it must not change.
            request = (self._record.settings, parent_messages, child_messages)
            digests.append(hashlib.sha256(msgspec.json.encode(request, order="sorted")).hexdigest())
        return parent_rows.select(_SAMPLE_KEY).with_columns(pl.Series(_DIGEST, digests, pl.String))
