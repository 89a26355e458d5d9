"""A sample whose prompt was made from another's reply counts only for as long as that one does."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from storage import layout, schema
from storage.journal import identities
from storage.layout import CellKey
from storage.samples import Samples
from storage.writer import Writer


def set_orphans_aside(writer: Writer) -> None:
    """As when a damaged file was moved out. Its indices are drawn again, with other replies."""
    store = writer.store
    if not store.exists():
        return
    chained = {
        (cell, p.role, p.parent) for cell, own in store.prompts().items() for p in own if p.parent
    }
    samples = store.samples() if chained else None
    for cell, role, parent in sorted(chained) if samples else ():
        assert samples is not None
        parents = _identities(samples, cell, parent)
        if not np.isin(_identities(samples, cell, role), parents).all():
            _set_aside(writer, cell, role, parents)


def _identities(samples: Samples, cell: CellKey, role: str) -> np.ndarray:
    parts = (part for part in samples.parts(cell) if part.role == role)
    return np.concatenate(
        [np.zeros(0, np.int64), *(identities(r) for p in parts for r in p.read([]))]
    )


def _set_aside(writer: Writer, cell: CellKey, role: str, parents: np.ndarray) -> None:
    with writer.changing() as change:
        samples = writer.store.samples(schema.SAMPLE.names)
        staged = writer.within(change.staging)

        def children(with_a_parent: bool) -> Iterator[pa.Table]:
            for part in (part for part in samples.parts(cell) if part.role == role):
                for rows in part.read(schema.SAMPLE.names):
                    yield rows.filter(np.isin(identities(rows), parents) == with_a_parent)

        staged.save_samples(cell, role, 0, children(True))
        writer.set_aside += staged.save_aside(cell, children(False))
        for path in writer.store.files.list(cell.folder, ".parquet"):
            if (file := layout.SampleFile.from_path(path)) and file.role == role:
                change.delete(path)
