"""The work still to do, which is the plan minus the store, and who holds each part of it.

Only the queue knows what is out. Reservations, room and progress are all worked out from it.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.backends.protocol import Query, merged
from pipeline.study.plan import Cell
from storage.layout import CellKey
from storage.samples import Samples
from storage.schema import CellRecord, Prompt


class Order(NamedTuple):
    task: int
    indices: range


@dataclass(eq=False)
class Task:
    """The samples that one prompt of one cell lacks."""

    id: int
    cell: Cell
    prompt: Prompt
    step: int  # between its indices
    missing: int = 0
    waiting: int = 0  # missing, and held by nobody
    stopped: bool = False
    # A heap of (first, stop): the lowest index goes first, so that cells fill evenly.
    backlog: list[tuple[int, int]] = field(default_factory=list)

    @property
    def query(self) -> Query:
        settings = self.cell.settings
        extra = merged(settings.extra, settings.thinking)
        return Query(self.prompt.messages, settings.prefill, settings.sampling, extra)

    @property
    def out(self) -> int:
        return self.missing - self.waiting

    @property
    def can_be_leased(self) -> bool:
        return self.waiting > 0 and not self.stopped

    @property
    def is_live(self) -> bool:
        return self.missing > 0 and not self.stopped

    @property
    def next_run(self) -> range:
        return range(*self.backlog[0], self.step)


class WorkQueue:
    """A holder is anything that work is given to, such as a worker."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self._held: dict[Hashable, dict[Task, set[int]]] = defaultdict(dict)

    def add(self, cell: Cell, prompt: Prompt, wanted: range, stored: Iterable[range] = ()) -> Task:
        self.tasks.append(task := Task(len(self.tasks), cell, prompt, wanted.step))
        for gap in filter(None, _gaps(wanted, stored)):
            task.missing += len(gap)
            _enqueue(task, gap)
        return task

    def lease(self, holder: Hashable, task: Task, most: int) -> Order:
        run = task.next_run
        heapq.heappop(task.backlog)
        task.waiting -= len(run)
        _enqueue(task, run[most:])
        self._held[holder].setdefault(task, set()).update(run[:most])
        return Order(task.id, run[:most])

    def deal(
        self,
        holder: Hashable,
        tasks: Iterable[Task],
        room: int,
        size: Callable[[Task, int], tuple[int, int]],
    ) -> list[Order]:
        """Lease work, lowest index first, until `room` units are filled.

        `size` takes a task and the room left, and gives the samples to lease and the room they use.
        """
        if room <= 0:
            return []
        line = [(task.backlog[0][0], task.id) for task in tasks if task.can_be_leased]
        heapq.heapify(line)
        orders = []
        while line and room > 0:
            task = self.tasks[heapq.heappop(line)[1]]
            count, used = size(task, room)
            if count > 0:
                orders.append(self.lease(holder, task, count))
                room -= used
                if task.can_be_leased:
                    heapq.heappush(line, (task.backlog[0][0], task.id))
        return orders

    def complete(self, holder: Hashable, task: Task, indices: Iterable[int]) -> None:
        task.missing -= len(self._take_back(holder, task, indices))

    def release(self, holder: Hashable, task: Task, indices: Iterable[int]) -> None:
        for run in _runs(sorted(self._take_back(holder, task, indices)), task.step):
            _enqueue(task, run)

    def lose(self, holder: Hashable) -> dict[Task, int]:
        """Release all that it holds, and give how many samples of each task that was."""
        held = self.held_by(holder)
        for task in held:
            self.release(holder, task, self._held[holder][task])
        del self._held[holder]
        return held

    def held_by(self, holder: Hashable) -> dict[Task, int]:
        return {task: len(indices) for task, indices in self._held[holder].items()}

    def out(self) -> Counter[Task]:
        return Counter({task: task.out for held in self._held.values() for task in held})

    def _take_back(self, holder: Hashable, task: Task, indices: Iterable[int]) -> set[int]:
        held, returned = self._held[holder], set(indices)
        if not returned <= held.get(task, set()):
            raise ValueError(f"{task.cell.key}: indices came back that were not out")
        held[task] = held.get(task, set()) - returned
        if not held[task]:
            del held[task]
        return returned


def plan_minus_store(
    cells: Iterable[Cell], records: Mapping[CellKey, CellRecord], samples: Samples
) -> WorkQueue:
    queue = WorkQueue()
    for cell in cells:
        record = records[cell.key]
        stored = samples.stored(cell.key, record.rotations)
        for prompt in cell.prompts:
            queue.add(
                cell, prompt, record.indices(prompt), stored.get((prompt.role, prompt.number), ())
            )
    return queue


def _enqueue(task: Task, run: range) -> None:
    if run:
        heapq.heappush(task.backlog, (run.start, run.stop))
        task.waiting += len(run)


def _gaps(wanted: range, stored: Iterable[range]) -> Iterator[range]:
    start = wanted.start
    for run in stored:
        yield range(start, min(run.start, wanted.stop), wanted.step)
        start = run[-1] + wanted.step
    yield range(start, wanted.stop, wanted.step)


def _runs(ascending: list[int], step: int) -> list[range]:
    runs: list[range] = []
    for index in ascending:
        first = runs.pop().start if runs and runs[-1].stop == index else index
        runs.append(range(first, index + step, step))
    return runs
