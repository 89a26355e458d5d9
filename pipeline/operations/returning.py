"""Finding the replies that were dropped from one store, and that a merge brings back from another."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.text import counted
from storage.contents import Contents
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Prompt

_COLUMNS = ["prompt", "created_at", "status", "text"]


class _Replies:
    def __init__(self, store: Store) -> None:
        self.prompts = Contents.of(store).prompts
        self._samples = store.samples(_COLUMNS)

    def keys(self, cell: CellKey) -> NDArray[np.uint64]:
        """Return a hash of each reply in the cell, which is the same in every copy of the store."""
        prompts = self.prompts.get(cell, [])
        keys = [np.zeros(0, np.uint64)]
        for role in {prompt.role for prompt in prompts}:
            contents = _content_hashes(prompts, role)
            for rows in self._samples.read_role(cell, role, _COLUMNS):
                by_content = pl.DataFrame(rows.select(_COLUMNS)).with_columns(
                    pl.col("prompt").replace_strict(contents, default=None, return_dtype=pl.Int64)
                )
                keys.append(by_content.hash_rows().to_numpy())
        return np.concatenate(keys)


def _content_hashes(prompts: Sequence[Prompt], role: str) -> dict[int, int]:
    return {prompt.number: hash(prompt.content) for prompt in prompts if prompt.role == role}


def returning_replies(stores: Mapping[str, Store]) -> Iterator[str]:
    """Describe each cell in which one of these stores holds replies that another has dropped."""
    drops = [(name, drop) for name, store in stores.items() for drop in store.drops().values()]
    if not drops:
        return
    held = {name: _Replies(store) for name, store in stores.items()}
    for name, drop in drops:
        dropped = _Replies(drop)
        for cell in dropped.prompts:
            gone = np.setdiff1d(dropped.keys(cell), held[name].keys(cell))
            for other in stores:
                if other != name and (count := int(np.isin(held[other].keys(cell), gone).sum())):
                    yield (
                        f"{cell}: {other} holds {counted(count, 'sample')} that you dropped "
                        f"from {name}."
                    )
