"""The messages that a stored reply was sent, where its prompt quotes an earlier reply (its parent)."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.study.prompts.parents import fill_slots, sample_ids
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord
from storage.journal import identities, identity
from storage.prompts import Message


def filled_messages(
    view: StoreView, record: CellRecord, replies: pa.Table
) -> Iterator[tuple[int, list[Message]]]:
    """Yield each reply's row, and its messages with the parent filled in, unless that is gone."""
    reply_ids = identities(replies)
    row_by_id = {reply_id: row for row, reply_id in enumerate(reply_ids.tolist())}
    parents = view.parent_reader(record)
    for rows in parents.read(lambda *key: np.isin(identity(*key), reply_ids)):
        parent_rows = rows["prompt", "text", "label"].iter_rows()
        for reply_id, (number, text, label) in zip(
            sample_ids(rows).tolist(), parent_rows, strict=True
        ):
            parent = parents.as_shown(number, text, label)
            yield row_by_id[reply_id], fill_slots(parents.children[number], parent)
