"""Finds replies that the user dropped from one store, and that a merge brings back from another.

They are merged all the same, and the user is told. A cell is one model, scenario and variant.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.text import counted
from storage.contents import Contents
from storage.layout import CellKey
from storage.reader import Store

_IDENTIFYING_COLUMNS = ["prompt", "created_at", "status", "text"]


def describe_returning_replies(stores: Mapping[str, Store]) -> list[str]:
    """Return a note for each cell in which one store holds replies that another has dropped.

    `stores` are keyed by their names in messages.
    """
    drops = [(name, drop) for name, store in stores.items() for drop in store.drops().values()]
    if not drops:
        return []
    replies_by_store = {name: _ReplyHasher(store) for name, store in stores.items()}
    notes = []
    for dropped_from, drop in drops:
        drop_replies = _ReplyHasher(drop)
        for cell in drop_replies.prompts:
            # A reply that is back in its own store, as after an earlier merge, needs no note.
            still_there = replies_by_store[dropped_from].hashes(cell)
            dropped = np.setdiff1d(drop_replies.hashes(cell), still_there)
            for name, replies in replies_by_store.items():
                if name == dropped_from:
                    continue
                count = int(np.isin(replies.hashes(cell), dropped).sum())
                if count:
                    notes.append(
                        f"{cell}: {name} holds {counted(count, 'sample')} that you dropped from "
                        f"{dropped_from}. Drop the cell from the merged store if it should stay "
                        "out."
                    )
    return notes


class _ReplyHasher:
    """Hashes a store's replies, so that a reply has the same hash in every copy of the store."""

    def __init__(self, store: Store) -> None:
        self.prompts = Contents.of(store).prompts
        self._samples = store.samples(_IDENTIFYING_COLUMNS)

    def hashes(self, cell: CellKey) -> NDArray[np.uint64]:
        """Return a hash of each reply in the cell, from its prompt, time, status and text."""
        prompts = self.prompts.get(cell, [])
        hashes = [np.zeros(0, np.uint64)]  # `concatenate` needs an array even if there is no reply.
        for role in {prompt.role for prompt in prompts}:
            # A prompt's number differs between stores, so its content is hashed in its place.
            content_hashes = {
                prompt.number: hash(prompt.content) for prompt in prompts if prompt.role == role
            }
            prompt_content = pl.col("prompt").replace_strict(
                content_hashes, default=None, return_dtype=pl.Int64
            )
            for batch in self._samples.read_role(cell, role, _IDENTIFYING_COLUMNS):
                replies = pl.DataFrame(batch.select(_IDENTIFYING_COLUMNS))
                hashes.append(replies.with_columns(prompt_content).hash_rows().to_numpy())
        return np.concatenate(hashes)
