"""The work queue: what is still to be done, and who is doing each part of it.

A task is the work of one kind that one prompt lacks. Its units of work are numbered by index. An
owner, such as a worker or a batch that is being filled, leases some indices, and then either
completes or releases each. Only the queue knows what is leased, so budget reservations and progress
are all worked out from it.

A cell is one model, scenario and variant. The Actor is the role that answers, and the Mentalizer is
the role that predicts that answer. A prompt's options may be shown in several orders, its
"rotations". Each is a prompt of its own, and of n rotations, number r has the sample indices r, r +
n, r + 2n and so on.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from pipeline.backends.protocol import Query, deep_merge
from pipeline.study.plan.cell import Cell
from storage.catalog import Settings
from storage.prompts import FullPromptKey, Message, Prompt

# A task may run one sample ahead of the others for every so many that it has, which is 2%.
_SAMPLES_PER_SAMPLE_OF_LEAD = 50


class TaskKind(Enum):
    """What a task asks of a model."""

    # Draw replies to the prompt. Each index is one sample.
    SAMPLE = auto()
    # Compute the probability of each option, for the exact method. There is one index.
    SCORE_OPTIONS = auto()
    # Draw completions of the Actor's prompt and score each after both roles' prompts, for the
    # likelihood method. Each index is one completion.
    SCORE_COMPLETIONS = auto()

    @property
    def yields_replies(self) -> bool:
        """Whether its results are replies, which are paid for and can be biased by lost calls.

        Scores cost nothing and arrive all together, so losing some cannot bias the rest.
        """
        return self is TaskKind.SAMPLE

    @property
    def is_drawn(self) -> bool:
        """Whether its results are random draws, which the user counts and can ask for more of."""
        return self is not TaskKind.SCORE_OPTIONS


def make_query(settings: Settings, messages: list[Message]) -> Query:
    """Return the query that samples these messages with a cell's settings."""
    extra = deep_merge(settings.extra, settings.thinking)
    return Query(messages, settings.prefill, settings.sampling, extra)


class Order(NamedTuple):
    """Some leased indices of the task with this id, as they are sent to a worker."""

    task: int
    indices: range


@dataclass(eq=False)
class Task:
    """The work of one kind that one prompt of one cell lacks."""

    id: int  # its position in `WorkQueue.tasks`
    cell: Cell
    prompt: Prompt
    step: int  # between its indices, which is the number of rotations for a sampling task
    planned: int  # how many indices it has in all, whether done or not
    kind: TaskKind = TaskKind.SAMPLE
    # Each missing index is waiting (free to be leased), awaited or leased.
    missing: int = 0
    waiting: int = 0
    awaited: int = 0  # cannot be drawn until the reply that its prompt quotes is stored
    in_batches: int = 0  # neither stored nor missing, but in a provider's open batch
    stopped: bool = False  # given up until the next sweep
    # The waiting indices, as a heap of (start, stop). The lowest goes first, so cells fill evenly.
    backlog: list[tuple[int, int]] = field(default_factory=list)
    priority_queue: "TaskPriorityQueue | None" = None  # told whenever `backlog` gains a range
    mentalizer_prompt: Prompt | None = None  # for SCORE_COMPLETIONS, where `prompt` is the Actor's
    parent_label: str | None = None  # the answer read from the reply that its prompt quotes

    @property
    def prompt_key(self) -> FullPromptKey:
        """The model, scenario, variant, role and number that name its prompt in the store."""
        return (*self.cell.key, self.prompt.role, self.prompt.number)

    @property
    def options(self) -> list[str]:
        """The possible answers: the prompt's own if it has any, else the scenario's."""
        return self.prompt.options or self.cell.scenario.answers

    @property
    def query(self) -> Query:
        """The query for sampling its prompt."""
        return make_query(self.cell.settings.for_role(self.prompt.role), self.prompt.messages)

    @property
    def exact_query(self) -> Query:
        """The query for scoring its prompt: thinking is off, and the answer is pre-filled."""
        cell = self.cell
        extra = deep_merge(cell.settings.extra, cell.model.thinking_off or {})
        return self.query._replace(prefill=cell.scenario.prefill, extra=extra)

    @property
    def leased(self) -> int:
        return self.missing - self.waiting - self.awaited

    @property
    def can_be_leased(self) -> bool:
        return self.waiting > 0 and not self.stopped

    @property
    def has_replies(self) -> bool:
        """Whether some of its replies have been drawn, or are in a batch."""
        return self.kind.yields_replies and self.missing < self.planned

    @property
    def next_indices(self) -> range:
        """The lowest unbroken range of its waiting indices."""
        start, stop = self.backlog[0]
        return range(start, stop, self.step)


class TaskPriorityQueue:
    """Tasks that the same owners serve, in the order of their lowest waiting index.

    It is updated as work is leased and released, so that finding the next task does not mean going
    over all of them. A task belongs to one priority queue at a time.
    """

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = list(tasks)
        self._heap: list[tuple[int, int, Task]] = []
        # Each queued task's lowest waiting index. A heap entry with another index is out of date.
        self._priorities: dict[Task, int] = {}
        for task in self.tasks:
            task.priority_queue = self
            self.push(task)

    def push(self, task: Task) -> None:
        """Queue the task at its lowest waiting index, if it has work that can be leased."""
        if not task.can_be_leased:
            return
        lowest_index = task.backlog[0][0]
        if self._priorities.get(task) != lowest_index:
            self._priorities[task] = lowest_index
            heapq.heappush(self._heap, (lowest_index, task.id, task))

    def pop(self) -> Task | None:
        """Remove and return the task with the lowest waiting index, or None if there is none."""
        while self._heap:
            index, _, task = heapq.heappop(self._heap)
            if self._priorities.get(task) == index:
                del self._priorities[task]
                if task.can_be_leased:
                    return task
        return None

    def waiting_tasks(self) -> Iterator[Task]:
        """Yield the tasks that can be leased, the most recently queued first."""
        return (task for task in reversed(self._priorities) if task.can_be_leased)


# Takes a task and the room that is left. Returns how many indices to lease and the room they use.
OrderSizer = Callable[[Task, int], tuple[int, int]]


class WorkQueue:
    """All the tasks of a round, and the leases on them.

    Each leased index gets the next sequence number, which records the order of dispatch. After an
    interruption, the replies dispatched after a lost call are censored: set aside and drawn again.
    """

    def __init__(self, next_sequence_number: int = 0) -> None:
        self.tasks: list[Task] = []
        self.next_sequence_number = next_sequence_number
        # By owner, then by task: the sequence number of each leased index.
        self._leases: dict[Hashable, dict[Task, dict[int, int]]] = defaultdict(dict)
        self._last_sequence_numbers: dict[Hashable, int] = {}

    def add(
        self,
        cell: Cell,
        prompt: Prompt,
        wanted: range,
        stored: Iterable[range] = (),
        kind: TaskKind = TaskKind.SAMPLE,
    ) -> Task:
        """Add a task for the `wanted` indices that are not in the sorted ranges `stored`."""
        task = Task(len(self.tasks), cell, prompt, wanted.step, planned=len(wanted), kind=kind)
        self.tasks.append(task)
        for gap in _gaps(wanted, stored):
            task.missing += len(gap)
            _enqueue_range(task, gap)
        return task

    def mark_awaited(self, task: Task) -> list[range]:
        """Make all of the task's waiting indices awaited instead, and return them."""
        index_ranges = [range(start, stop, task.step) for start, stop in task.backlog]
        task.awaited = task.waiting
        task.waiting = 0
        task.backlog = []
        return index_ranges

    def split_off(self, task: Task, prompt: Prompt, indices: list[int]) -> Task:
        """Move these awaited indices to a new task, which has their filled-in prompt."""
        count = len(indices)
        task.planned -= count
        task.missing -= count
        task.awaited -= count
        new_task = Task(
            len(self.tasks), task.cell, prompt, task.step, count, task.kind, missing=count
        )
        self.tasks.append(new_task)
        _enqueue_indices(new_task, indices)
        return new_task

    def lease(self, owner: Hashable, task: Task, most: int) -> Order:
        """Lease up to `most` of the task's `next_indices` to the owner."""
        available = task.next_indices
        heapq.heappop(task.backlog)
        task.waiting -= len(available)
        _enqueue_range(task, available[most:])  # the part that is not leased goes on waiting

        indices = available[:most]
        numbers = range(self.next_sequence_number, self.next_sequence_number + len(indices))
        self._leases[owner].setdefault(task, {}).update(zip(indices, numbers, strict=True))
        self.next_sequence_number = numbers.stop
        if task.kind.yields_replies:
            self._last_sequence_numbers[owner] = numbers[-1]
        return Order(task.id, indices)

    def lease_in_order(
        self, owner: Hashable, tasks: TaskPriorityQueue, room: int, size_order: OrderSizer
    ) -> list[Order]:
        """Lease work to the owner, lowest index first, until its `room` is used up.

        Room is in whatever unit `size_order` counts in, such as calls or a batch's requests. A task
        that it gives 0 indices is passed over, and stays queued.
        """
        orders = []
        passed_over = []
        while room > 0:
            task = tasks.pop()
            if task is None:
                break
            count, room_used = size_order(task, room)
            room -= room_used
            if count > 0:
                orders.append(self.lease(owner, task, count))
                tasks.push(task)
            else:
                passed_over.append(task)
        for task in passed_over:
            tasks.push(task)
        return orders

    def complete(self, owner: Hashable, task: Task, index: int) -> int:
        """Mark a leased index as done, and return its sequence number."""
        sequence_number = self._end_lease(owner, task, index)
        task.missing -= 1
        return sequence_number

    def release(self, owner: Hashable, task: Task, indices: Iterable[int]) -> list[int]:
        """Put leased indices back to wait, and return the sequence numbers that they had."""
        released = list(indices)
        sequence_numbers = [self._end_lease(owner, task, index) for index in released]
        _enqueue_indices(task, released)
        return sequence_numbers

    def release_all(self, owner: Hashable) -> dict[Task, list[int]]:
        """Release all that the owner has leased, and return the sequence numbers by task."""
        released = {}
        for task, indices in list(self._leases[owner].items()):
            released[task] = self.release(owner, task, indices)
        del self._leases[owner]
        return released

    def hand_over_to_batch(self, owner: Hashable) -> None:
        """Forget the owner's leases: a batch's record in the store holds them from here on."""
        for task, indices in self._leases.pop(owner).items():
            task.missing -= len(indices)
            task.in_batches += len(indices)
        del self._last_sequence_numbers[owner]

    def reopen(self, task: Task, indices: list[int]) -> None:
        """Make completed indices missing again, because their replies do not count after all."""
        task.missing += len(indices)
        _enqueue_indices(task, indices)

    def last_sequence_number(self, owner: Hashable) -> int:
        """Return the sequence number of the last sample that was leased to the owner, or -1."""
        return self._last_sequence_numbers.get(owner, -1)

    def leased_sequence_numbers(self) -> dict[Task, list[int]]:
        """Return the sequence numbers of all that is leased, by task."""
        sequence_numbers: dict[Task, list[int]] = defaultdict(list)
        for leases in self._leases.values():
            for task, numbers_by_index in leases.items():
                sequence_numbers[task] += numbers_by_index.values()
        return sequence_numbers

    def leased_to(self, owner: Hashable) -> dict[Task, int]:
        """Return how many indices of each task this owner has leased."""
        return {task: len(indices) for task, indices in self._leases[owner].items()}

    def leased_counts(self) -> Counter[Task]:
        """Return how many indices of each task are leased, over all owners."""
        return Counter({task: task.leased for leases in self._leases.values() for task in leases})

    def _end_lease(self, owner: Hashable, task: Task, index: int) -> int:
        """Remove the owner's lease on one index, and return its sequence number."""
        leases = self._leases[owner]
        if index not in leases.get(task, ()):
            raise ValueError(f"{task.cell.key}: an index came back that was not out")
        sequence_number = leases[task].pop(index)
        if not leases[task]:
            del leases[task]
        return sequence_number


def largest_even_order(task: Task) -> int:
    """Return how many of the task's samples may be leased together without it running ahead.

    Larger orders are cheaper to handle. But a sweep may end at any moment, so no task may lead the
    others by more than 2% of the samples that it has. The result may be 0.
    """
    samples_so_far = task.next_indices.start // task.step
    return samples_so_far // _SAMPLES_PER_SAMPLE_OF_LEAD


def to_ranges(indices: Iterable[int], step: int) -> list[range]:
    """Return the fewest sorted ranges with this step that hold exactly these indices."""
    ranges: list[range] = []
    for index in sorted(indices):
        if ranges and ranges[-1].stop == index:
            start = ranges.pop().start
        else:
            start = index
        ranges.append(range(start, index + step, step))
    return ranges


def _gaps(wanted: range, stored: Iterable[range]) -> Iterator[range]:
    """Yield the parts of `wanted` around the sorted ranges `stored`. Some may be empty."""
    start = wanted.start
    for stored_range in stored:
        yield range(start, min(stored_range.start, wanted.stop), wanted.step)
        start = max(start, stored_range[-1] + wanted.step)
    yield range(start, wanted.stop, wanted.step)


def _enqueue_range(task: Task, indices: range) -> None:
    """Add a range to the task's waiting indices."""
    if not indices:
        return
    heapq.heappush(task.backlog, (indices.start, indices.stop))
    task.waiting += len(indices)
    if task.priority_queue is not None:
        task.priority_queue.push(task)


def _enqueue_indices(task: Task, indices: list[int]) -> None:
    """Add indices, in any order, to the task's waiting ones."""
    for index_range in to_ranges(indices, task.step):
        _enqueue_range(task, index_range)
