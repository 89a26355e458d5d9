"""The work still to do, which is the plan minus the store, and who holds each part of it.

Only the queue knows what is out. Reservations, room and progress are all worked out from it.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.backends.protocol import Query, merged
from pipeline.study.plan import Cell
from storage.files import Files
from storage.layout import CellKey
from storage.lines import IDENTITY, read_lines
from storage.runs import Asked
from storage.samples import Samples
from storage.schema import CellRecord, Prompt, Prompts, by_question

LINES = "lines"  # the role of the likelihood method's tasks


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
    planned: int
    missing: int = 0
    waiting: int = 0  # missing, and held by nobody
    elsewhere: int = 0  # neither stored nor missing, but in a provider's batch
    awaited: int = 0  # missing, and not to be drawn before its parent
    stopped: bool = False
    # A heap of (first, stop): the lowest index goes first, so that cells fill evenly.
    backlog: list[tuple[int, int]] = field(default_factory=list)
    rota: "Rota | None" = None
    other: Prompt | None = None  # for the likelihood method's lines: the prompt to score them after
    parent_label: str | None = None  # that its prompt was filled in with

    @property
    def asked(self) -> Asked:
        return (*self.cell.key, self.prompt.role, self.prompt.number)

    @property
    def options(self) -> list[str]:
        return self.prompt.options or self.cell.scenario.answers

    @property
    def query(self) -> Query:
        settings = self.cell.settings
        extra = merged(settings.extra, settings.thinking)
        return Query(self.prompt.messages, settings.prefill, settings.sampling, extra)

    @property
    def exact_query(self) -> Query:
        """The exact method's: with thinking off, and pre-filled."""
        cell = self.cell
        extra = merged(cell.settings.extra, cell.model.thinking_off or {})
        return self.query._replace(prefill=cell.scenario.prefill, extra=extra)

    @property
    def out(self) -> int:
        return self.missing - self.waiting - self.awaited

    @property
    def can_be_leased(self) -> bool:
        return self.waiting > 0 and not self.stopped

    @property
    def next_run(self) -> range:
        return range(*self.backlog[0], self.step)


class Rota:
    """Tasks that the same holders serve, by their lowest waiting index.

    It is kept up as work comes and goes, so that a tick costs the same however many there are.
    """

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = list(tasks)
        self._heap: list[tuple[int, int, Task]] = []
        self._places: dict[Task, int] = {}  # an entry of the heap with another index is stale
        for task in self.tasks:
            task.rota = self
            self.join(task)

    def join(self, task: Task) -> None:
        if task.can_be_leased and self._places.get(task) != (place := task.backlog[0][0]):
            self._places[task] = place
            heapq.heappush(self._heap, (place, task.id, task))

    def take_first(self) -> Task | None:
        while self._heap:
            place, _, task = heapq.heappop(self._heap)
            if self._places.get(task) == place:
                del self._places[task]
                if task.can_be_leased:
                    return task
        return None

    def waiting(self) -> Iterator[Task]:
        return (task for task in reversed(self._places) if task.can_be_leased)


class WorkQueue:
    """A holder is anything that work is given to, such as a worker.

    Each sample that is leased gets the next turn, which is its place in the order of dispatch.
    """

    def __init__(self, next_turn: int = 0) -> None:
        self.tasks: list[Task] = []
        self.next_turn = next_turn
        self._held: dict[Hashable, dict[Task, dict[int, int]]] = defaultdict(dict)  # index: turn
        self._last_turns: dict[Hashable, int] = {}

    def add(self, cell: Cell, prompt: Prompt, wanted: range, stored: Iterable[range] = ()) -> Task:
        self.tasks.append(task := Task(len(self.tasks), cell, prompt, wanted.step, len(wanted)))
        for gap in filter(None, _gaps(wanted, stored)):
            task.missing += len(gap)
            _enqueue(task, gap)
        return task

    def withhold(self, task: Task) -> list[range]:
        """All that waits is awaited instead. Gives those indices."""
        runs = [range(start, stop, task.step) for start, stop in task.backlog]
        task.backlog, task.awaited, task.waiting = [], task.waiting, 0
        return runs

    def split_off(self, task: Task, prompt: Prompt, indices: list[int]) -> Task:
        """These awaited samples get a task of their own, with their whole prompt."""
        count = len(indices)
        task.planned = task.planned - count
        task.missing = task.missing - count
        task.awaited = task.awaited - count
        self.tasks.append(own := Task(len(self.tasks), task.cell, prompt, task.step, count, count))
        _enqueue_all(own, indices)
        return own

    def lease(self, holder: Hashable, task: Task, most: int) -> Order:
        run = task.next_run
        heapq.heappop(task.backlog)
        task.waiting -= len(run)
        _enqueue(task, run[most:])
        turns = range(self.next_turn, self.next_turn + len(run[:most]))
        self._held[holder].setdefault(task, {}).update(zip(run, turns, strict=False))
        self.next_turn, self._last_turns[holder] = turns.stop, turns[-1]
        return Order(task.id, run[:most])

    def deal(
        self,
        holder: Hashable,
        rota: Rota,
        room: int,
        size: Callable[[Task, int], tuple[int, int]],
    ) -> list[Order]:
        """Lease work, lowest index first, until `room` units are filled.

        `size` takes a task and the room left, and gives the samples to lease and the room they use.
        """
        orders, passed_over = [], []
        while room > 0 and (task := rota.take_first()):
            count, used = size(task, room)
            room -= used
            if count > 0:
                orders.append(self.lease(holder, task, count))
                rota.join(task)
            else:
                passed_over.append(task)
        for task in passed_over:
            rota.join(task)
        return orders

    def complete(self, holder: Hashable, task: Task, index: int) -> int:
        """Gives its turn."""
        turn = self._take_back(holder, task, index)
        task.missing -= 1
        return turn

    def release(self, holder: Hashable, task: Task, indices: Iterable[int]) -> list[int]:
        """Gives their turns."""
        returned = list(indices)
        turns = [self._take_back(holder, task, index) for index in returned]
        _enqueue_all(task, returned)
        return turns

    def lose(self, holder: Hashable) -> dict[Task, list[int]]:
        """Release all that it holds, and give their turns."""
        held = list(self._held[holder].items())
        turns = {task: self.release(holder, task, indices) for task, indices in held}
        del self._held[holder]
        return turns

    def hand_over(self, holder: Hashable) -> None:
        """To a provider's batch, whose record in the store holds it from here on."""
        for task, indices in self._held.pop(holder).items():
            task.missing -= len(indices)
            task.elsewhere += len(indices)
        del self._last_turns[holder]

    def reopen(self, task: Task, indices: list[int]) -> None:
        """These were completed, and their replies do not count after all."""
        task.missing += len(indices)
        _enqueue_all(task, indices)

    def last_turn(self, holder: Hashable) -> int:
        return self._last_turns.get(holder, -1)

    def turns(self) -> dict[Task, list[int]]:
        """Of all that is out."""
        turns: dict[Task, list[int]] = defaultdict(list)
        for held in self._held.values():
            for task, by_index in held.items():
                turns[task] += by_index.values()
        return turns

    def held_by(self, holder: Hashable) -> dict[Task, int]:
        return {task: len(indices) for task, indices in self._held[holder].items()}

    def out(self) -> Counter[Task]:
        return Counter({task: task.out for held in self._held.values() for task in held})

    def _take_back(self, holder: Hashable, task: Task, index: int) -> int:
        held = self._held[holder]
        if index not in held.get(task, ()):
            raise ValueError(f"{task.cell.key}: an index came back that was not out")
        turn = held[task].pop(index)
        if not held[task]:
            del held[task]
        return turn


def plan_minus_store(
    cells: Iterable[Cell],
    records: Mapping[CellKey, CellRecord],
    prompts: Prompts,
    samples: Samples,
    next_turn: int = 0,
    held: Mapping[Asked, list[range]] | None = None,
    below: int | None = None,
) -> WorkQueue:
    """Less also what open batches hold. With `below`, only indices under that."""
    queue = WorkQueue(next_turn)
    for cell in cells:
        record = records[cell.key]
        stored = samples.stored(cell.key, prompts[cell.key])
        for prompt in (p for p in prompts[cell.key] if record.draws(p.role) and p.is_wanted):
            wanted = record.indices(prompt)
            wanted = range(wanted.start, min(wanted.stop, below or wanted.stop), wanted.step)
            batched = (held or {}).get((*cell.key, prompt.role, prompt.number), [])
            taken = sorted(
                [*stored.get((prompt.role, prompt.number), ()), *batched], key=lambda run: run.start
            )
            queue.add(cell, prompt, wanted, taken).elsewhere = sum(map(len, batched))
    return queue


def add_missing_lines(
    queue: WorkQueue,
    cells: Iterable[Cell],
    records: Mapping[CellKey, CellRecord],
    prompts: Prompts,
    files: Files,
) -> None:
    if not (wanting := [cell for cell in cells if cell.method == "likelihood"]):
        return
    by_prompt = read_lines(files, []).group_by(IDENTITY[:-1]).agg("index")
    stored = {row[:-1]: row[-1] for row in by_prompt.iter_rows()}
    for cell in wanting:
        wanted_prompts = (prompt for prompt in prompts[cell.key] if prompt.is_wanted)
        for actor, other in by_question(wanted_prompts).values():
            indices = stored.get((*cell.key, actor.number, actor.exact_fingerprint), [])
            wanted = range(records[cell.key].planned_lines)
            queue.add(cell, replace(actor, role=LINES), wanted, _runs(indices, 1)).other = other


def _enqueue(task: Task, run: range) -> None:
    if run:
        heapq.heappush(task.backlog, (run.start, run.stop))
        task.waiting += len(run)
        if task.rota is not None:
            task.rota.join(task)


def _gaps(wanted: range, stored: Iterable[range]) -> Iterator[range]:
    start = wanted.start
    for run in stored:
        yield range(start, min(run.start, wanted.stop), wanted.step)
        start = max(start, run[-1] + wanted.step)
    yield range(start, wanted.stop, wanted.step)


def _enqueue_all(task: Task, indices: list[int]) -> None:
    for run in _runs(indices, task.step):
        _enqueue(task, run)


def _runs(indices: list[int], step: int) -> list[range]:
    runs: list[range] = []
    for index in sorted(indices):
        first = runs.pop().start if runs and runs[-1].stop == index else index
        runs.append(range(first, index + step, step))
    return runs
