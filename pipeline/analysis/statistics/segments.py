"""Arrays that hold many prompts' labels end to end, so that all are computed on at once.

Each prompt has its own number of labels. Its run of columns is called its segment.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_VALUES_PER_BATCH = 1 << 19
_PROMPTS_PER_BATCH = 50


class Segments:
    """Says how the last axis of an array divides into consecutive runs, none of which is empty."""

    def __init__(self, lengths: Sequence[int] | NDArray[np.int64]) -> None:
        self.lengths = np.asarray(lengths, np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    def slices(self) -> list[slice]:
        """Return the slice that takes each segment."""
        return list(map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist()))

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return each segment's sum. Booleans are counted."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def max(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return each segment's largest value."""
        return np.maximum.reduceat(values, self.starts, axis=-1)

    def min(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return each segment's smallest value."""
        return np.minimum.reduceat(values, self.starts, axis=-1)

    def repeat(self, by_segment: NDArray[Any]) -> NDArray[Any]:
        """Return each segment's value once for each of its columns."""
        return np.repeat(by_segment, self.lengths, axis=-1)


def stack_prompts(by_prompt: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], Segments]:
    """Join arrays that are indexed by role, rotation and label along their labels.

    A rotation is one order of a prompt's options. Prompts with fewer than the others get empty ones.
    """
    rotations = max(counts.shape[1] for counts in by_prompt)
    padded = [with_rotations(counts, rotations) for counts in by_prompt]
    return np.concatenate(padded, axis=2), Segments([counts.shape[2] for counts in by_prompt])


def with_rotations(counts: NDArray[Any], rotations: int) -> NDArray[Any]:
    """Return counts by role, rotation and label, with empty rotations added up to this many."""
    missing = rotations - counts.shape[1]
    return np.pad(counts, ((0, 0), (0, missing), (0, 0))) if missing else counts


def batch_sizes(count: int, width: int) -> Iterator[int]:
    """Split `count` draws of `width` values each into batches that take little memory."""
    batch_size = max(1, _MAX_VALUES_PER_BATCH // width)
    for start in range(0, count, batch_size):
        yield min(batch_size, count - start)


def prompt_batches(prompts: int) -> Iterator[slice]:
    """Yield slices that split so many prompts into batches, whose scores on every draw fit in memory."""
    for start in range(0, prompts, _PROMPTS_PER_BATCH):
        yield slice(start, start + _PROMPTS_PER_BATCH)
