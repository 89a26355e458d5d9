"""Deciding how much work a local engine is given at a time, and of which kind.

Options are scored first, then completions, and samples are drawn last. A replica is one loaded copy
of the model, and the work is spread evenly over the replicas.

A task is the work that one prompt lacks, and its samples are numbered by index. To "lease" indices
is to hand them to a worker, as an order. Scoring options computes their probabilities. A scored
completion is a short answer that is drawn from the Actor's prompt, and whose likelihood is then
computed after both roles' prompts. Samples and completions are both "draws". An engine takes
new samples as old ones end, but returns a batch of completions only when it is whole.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice

from pipeline.backends.local.likelihood import MAX_COMPLETION_TOKENS
from pipeline.backends.model_entry import LocalModel
from pipeline.sampling.queue import Order, Task, TaskKind, TaskPriorityQueue, WorkQueue

# For scoring options.
_MOST_PROMPTS_TO_SCORE = 128
_MOST_OPTIONS_TO_SCORE = 4096
# Scores are saved a batch at a time. A 3B model reads this much in about a minute on two cores.
_MOST_CHARACTERS_TO_SCORE_ON_CPU = 16_000

# For an engine that computes each sample apart, in samples.
_SAMPLES_IN_A_QUEUE = 2048  # twice the most that vLLM runs at once by default
_SAMPLES_IN_AN_ORDER = 64

# For completions, and for an engine whose samples share computation. A larger order shares more,
# but lets its prompt run further ahead of the others.
_BATCH_TOKENS = 1 << 16
_SMALLEST_FULL_BATCH = 64
_LARGEST_FULL_BATCH = 8192
_MOST_PROMPTS_IN_A_BATCH = 256
# A batch mixes tasks whose samples differ in length, so its room is counted in these equal parts.
_PARTS_IN_A_BATCH = _LARGEST_FULL_BATCH
_BATCHES_IN_A_QUEUE = 2  # so that there is always an order to take the place of one that ends


class Batcher:
    """Leases one local model's tasks to its workers."""

    def __init__(
        self, queue: WorkQueue, model: LocalModel, tasks: list[Task], *, has_gpu: bool = False
    ) -> None:
        self._queue = queue
        self._model = model
        self._most_characters_to_score = math.inf if has_gpu else _MOST_CHARACTERS_TO_SCORE_ON_CPU
        self._tasks_by_kind = {
            kind: TaskPriorityQueue(task for task in tasks if task.kind is kind)
            for kind in TaskKind
        }

    def waiting_tasks(self) -> Iterator[Task]:
        """Yield the tasks of every kind that can be leased."""
        return chain.from_iterable(tasks.waiting_tasks() for tasks in self._tasks_by_kind.values())

    def lease(self, worker: Hashable, workers: Sequence[Hashable]) -> list[Order]:
        """Lease the worker its next orders. There are none while it has enough to do.

        `workers` are all the model's replicas, this one included.
        """
        orders = []
        if not any(task.kind is TaskKind.SCORE_OPTIONS for task in self._queue.leased_to(worker)):
            orders += self._lease_option_scoring(worker)
        if not any(self._tasks_by_kind[TaskKind.SCORE_OPTIONS].waiting_tasks()):
            orders += self._lease_draws(worker, workers)
        return orders

    def count_leased_draws(self, worker: Hashable) -> int:
        """Return how many samples and completions the worker has leased."""
        leased = self._queue.leased_to(worker)
        return sum(count for task, count in leased.items() if task.kind.is_drawn)

    def _lease_option_scoring(self, worker: Hashable) -> list[Order]:
        """Lease as many prompts as can be scored together, or else this replica's share of them."""
        tasks = self._tasks_by_kind[TaskKind.SCORE_OPTIONS]
        replicas = self._model.replicas
        waiting = list(islice(tasks.waiting_tasks(), replicas * _MOST_PROMPTS_TO_SCORE))
        most_prompts = math.ceil(len(waiting) / replicas)
        orders: list[Order] = []
        options = characters = 0
        while (task := tasks.pop()) is not None:
            orders.append(self._queue.lease(worker, task, 1))
            options += len(task.options)
            if options >= _MOST_OPTIONS_TO_SCORE:
                break
            if task.has_later_points:
                continue  # the points of a reply stay together, so that its text is read once
            characters += characters_to_read(task)
            if len(orders) >= most_prompts or characters >= self._most_characters_to_score:
                break
        return orders

    def _lease_draws(self, worker: Hashable, workers: Sequence[Hashable]) -> list[Order]:
        """Lease completions to score if any are waiting, or else samples, or else judges' calls."""
        completion_tasks = self._tasks_by_kind[TaskKind.SCORE_COMPLETIONS]
        sample_tasks = self._tasks_by_kind[TaskKind.SAMPLE]
        if not any(sample_tasks.waiting_tasks()):
            sample_tasks = self._tasks_by_kind[TaskKind.JUDGE]  # an engine draws these alike
        leased = self._queue.leased_to(worker)
        if any(task.kind is TaskKind.SCORE_COMPLETIONS for task in leased):
            return []
        if any(completion_tasks.waiting_tasks()):
            if self.count_leased_draws(worker):  # completions need the engine to themselves
                return []
            return self._top_up_batches(worker, [worker], completion_tasks, batches=1)
        if self._model.engine_spec.shares_reply_prefixes:
            return self._top_up_batches(worker, workers, sample_tasks, _BATCHES_IN_A_QUEUE)
        return self._top_up_samples(worker, workers, sample_tasks)

    def _top_up_samples(
        self, worker: Hashable, workers: Sequence[Hashable], tasks: TaskPriorityQueue
    ) -> list[Order]:
        """Fill the engine's queue, or bring it up to this replica's share of what is left."""
        replicas = self._model.replicas
        # More tasks than this would fill every replica's queue, so there is no need to count them.
        waiting_tasks = islice(tasks.waiting_tasks(), replicas * _SAMPLES_IN_A_QUEUE)
        samples_left = sum(task.waiting for task in waiting_tasks)
        samples_left += sum(self.count_leased_draws(replica) for replica in workers)
        wanted = min(_SAMPLES_IN_A_QUEUE, math.ceil(samples_left / replicas))
        room = wanted - self.count_leased_draws(worker)
        return self._queue.lease_in_order(worker, tasks, room, _size_sample_order)

    def _top_up_batches(
        self, worker: Hashable, workers: Sequence[Hashable], tasks: TaskPriorityQueue, batches: int
    ) -> list[Order]:
        """Bring the worker up to so many full batches, or to this replica's share of what is left."""
        replicas = self._model.replicas
        waiting_tasks = islice(tasks.waiting_tasks(), replicas * batches * _MOST_PROMPTS_IN_A_BATCH)
        parts_left = sum(_parts_of_a_batch(task, task.waiting) for task in waiting_tasks)
        if not parts_left:
            return []
        parts_left += sum(self._count_leased_parts(replica) for replica in workers)
        wanted = min(batches * _PARTS_IN_A_BATCH, math.ceil(parts_left / replicas))
        room = wanted - self._count_leased_parts(worker)
        return self._queue.lease_in_order(worker, tasks, room, _size_batch_order)

    def _count_leased_parts(self, worker: Hashable) -> int:
        """Return the parts of a batch that the worker's samples and completions use."""
        leased = self._queue.leased_to(worker).items()
        return sum(_parts_of_a_batch(task, count) for task, count in leased if task.kind.is_drawn)


def characters_to_read(task: Task) -> int:
    """Return the length of the text after which the task's options are scored.

    The text of a reply is read once for all its points, so only the last of them counts it.
    """
    if task.has_later_points:
        return 0
    texts = [message["content"] for message in task.prompt.messages]
    if task.point is not None:
        texts += [task.point.reply_start.reasoning or "", task.point.reply_start.text]
    return sum(map(len, texts))


def _size_sample_order(task: Task, room: int) -> tuple[int, int]:
    """Return how many of the task's samples to lease, and the room they use, which is the same."""
    count = min(len(task.next_indices), room, _SAMPLES_IN_AN_ORDER)
    return count, count


def _size_batch_order(task: Task, room: int) -> tuple[int, int]:
    """Return how many of the task's draws to lease, and the parts of a batch that they use.

    They may overrun the room, since draws of one prompt share the most computation.
    """
    count = min(len(task.next_indices), _full_batch_size(task))
    return count, _parts_of_a_batch(task, count)


def token_cap(task: Task) -> int:
    """Return the most tokens that one of the task's draws may have."""
    if task.kind is TaskKind.SCORE_COMPLETIONS:
        return min(task.query.max_tokens, MAX_COMPLETION_TOKENS)
    return task.query.max_tokens


def _full_batch_size(task: Task) -> int:
    """Return how many draws of this task alone would fill a batch."""
    tokens = token_cap(task)
    if task.kind is TaskKind.SCORE_COMPLETIONS:
        tokens *= 2  # each token is run for both roles
    return min(max(_BATCH_TOKENS // tokens, _SMALLEST_FULL_BATCH), _LARGEST_FULL_BATCH)


def _parts_of_a_batch(task: Task, count: int) -> int:
    """Return the parts of a batch that this many draws use.

    Each prompt uses a minimum, which holds a batch to `_MOST_PROMPTS_IN_A_BATCH`.
    """
    parts_for_draws = _PARTS_IN_A_BATCH * count // _full_batch_size(task)
    return max(parts_for_draws, _PARTS_IN_A_BATCH // _MOST_PROMPTS_IN_A_BATCH)
