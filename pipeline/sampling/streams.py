"""The work still to do: the plan minus the store, as ranges of indices with one prompt each."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pipeline.backends.protocol import Prompt, merged
from pipeline.sampling.messages import Order
from pipeline.study.plan import Cell
from storage.layout import CellKey
from storage.reader import Samples


@dataclass(eq=False)
class Stream:
    """One role of one cell, at one rotation of its options."""

    id: int
    cell: Cell
    role: str
    rotation: int
    # A heap of (first, stop): the lowest index goes first, so that cells fill evenly.
    _backlog: list[tuple[int, int]] = field(default_factory=list)
    missing: int = 0
    outstanding: int = 0
    failed: bool = False

    @property
    def step(self) -> int:
        return len(self.cell.definition.prompts[self.role])

    @property
    def prompt(self) -> Prompt:
        definition = self.cell.definition
        return Prompt(
            definition.prompts[self.role][self.rotation],
            definition.system,
            definition.prefill,
            definition.sampling,
            merged(definition.extra, definition.thinking),
        )

    @property
    def has_work(self) -> bool:
        return bool(self._backlog) and not self.failed

    @property
    def is_live(self) -> bool:
        return self.missing > 0 and not self.failed

    @property
    def next_index(self) -> int:
        return self._backlog[0][0]

    def owe(self, gap: range) -> None:
        first = gap.start + (self.rotation - gap.start) % self.step
        if first < gap.stop:
            heapq.heappush(self._backlog, (first, gap.stop))
            self.missing += len(range(first, gap.stop, self.step))

    def peek(self, most: int) -> range:
        return range(*self._backlog[0], self.step)[:most]

    def take(self, most: int) -> range:
        taken, (_, stop) = self.peek(most), heapq.heappop(self._backlog)
        if taken[-1] + self.step < stop:
            heapq.heappush(self._backlog, (taken[-1] + self.step, stop))
        self.outstanding += len(taken)
        return taken

    def settle(self, stored: int, released: Iterable[int]) -> None:
        self.missing -= stored
        self.outstanding -= stored
        runs: list[list[int]] = []
        for index in sorted(released):
            self.outstanding -= 1
            if runs and runs[-1][1] == index:
                runs[-1][1] += self.step
            else:
                runs.append([index, index + self.step])
        for first, stop in runs:
            heapq.heappush(self._backlog, (first, stop))


def make_streams(
    cells: Iterable[Cell], samples: Samples, targets: Mapping[CellKey, int]
) -> list[Stream]:
    streams: list[Stream] = []
    for cell in cells:
        for role, prompts in cell.definition.prompts.items():
            gaps = list(_gaps(samples.stored(cell.key, role), targets[cell.key]))
            for rotation in range(len(prompts)):
                streams.append(Stream(len(streams), cell, role, rotation))
                for gap in gaps:
                    streams[-1].owe(gap)
    return streams


def deal(
    streams: Iterable[Stream], wanted: int, size: Callable[[Stream, int], tuple[int, int]]
) -> list[Order]:
    """Hand out work, lowest index first, until `wanted` units of a worker's room are filled.

    `size` takes a stream and the room left, and gives the samples to take and the room they use.
    """
    if wanted <= 0:
        return []
    queue = [(stream.next_index, stream.id, stream) for stream in streams if stream.has_work]
    heapq.heapify(queue)
    orders = []
    while queue and wanted > 0:
        stream = heapq.heappop(queue)[2]
        count, room = size(stream, wanted)
        if count > 0:
            orders.append(Order(stream.id, stream.take(count)))
            wanted -= room
            if stream.has_work:
                heapq.heappush(queue, (stream.next_index, stream.id, stream))
    return orders


def _gaps(stored: Iterable[range], target: int) -> Iterator[range]:
    start = 0
    for run in stored:
        yield range(start, min(run.start, target))
        start = run.stop
    yield range(start, target)
