"""How much work a local engine is given at a time."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice

from pipeline.backends.local.lines import LONGEST_LINE
from pipeline.backends.model_entry import LocalModel
from pipeline.sampling.queue import Order, Rota, Task, WorkQueue

_VLLM_QUEUE = 2048  # twice the most that it runs at once by default
_VLLM_ORDER = 64
# A batch shares more the larger it is, but is saved only when whole.
_BATCH_TOKENS = 1 << 16
_FEWEST_IN_A_BATCH, _MOST_IN_A_BATCH = 64, 8192
_PROMPTS_IN_A_BATCH = 256


class Dealer:
    def __init__(self, queue: WorkQueue, model: LocalModel, tasks: list[Task]) -> None:
        self._queue, self._model = queue, model
        self._lines = Rota(task for task in tasks if task.other)
        self._samples = Rota(task for task in tasks if not task.other)

    def waiting(self) -> Iterator[Task]:
        return chain(self._lines.waiting(), self._samples.waiting())

    def deal(self, worker: Hashable, workers: Sequence[Hashable]) -> list[Order]:
        held = self._queue.held_by(worker)
        if any(self._lines.waiting()):
            return [] if held else self._batch(worker, self._lines)
        if self._model.backend == "transformers":
            return [] if held else self._batch(worker, self._samples)
        waiting = islice(self._samples.waiting(), self._model.replicas * _VLLM_QUEUE)
        missing = sum(task.waiting for task in waiting)
        missing += sum(count for one in workers for count in self._queue.held_by(one).values())
        room = min(_VLLM_QUEUE, math.ceil(missing / self._model.replicas)) - sum(held.values())
        return self._queue.deal(worker, self._samples, room, _vllm_order)

    def _batch(self, worker: Hashable, rota: Rota) -> list[Order]:
        """One that is full, or else this replica's share of what is left. Room is in its parts."""
        replicas = self._model.replicas
        waiting = islice(rota.waiting(), replicas * _PROMPTS_IN_A_BATCH)
        left = sum(_parts(task, task.waiting) for task in waiting)

        def size(task: Task, room: int) -> tuple[int, int]:
            count = min(len(task.next_run), _full_batch(task))
            return count, _parts(task, count)

        return self._queue.deal(
            worker, rota, min(_MOST_IN_A_BATCH, math.ceil(left / replicas)), size
        )


def _vllm_order(task: Task, room: int) -> tuple[int, int]:
    count = min(len(task.next_run), room, _VLLM_ORDER)
    return count, count


def _full_batch(task: Task) -> int:
    tokens = task.query.max_tokens
    if task.other:  # each token is run for both roles
        tokens = 2 * min(tokens, LONGEST_LINE)
    return min(max(_BATCH_TOKENS // tokens, _FEWEST_IN_A_BATCH), _MOST_IN_A_BATCH)


def _parts(task: Task, count: int) -> int:
    return max(
        _MOST_IN_A_BATCH * count // _full_batch(task), _MOST_IN_A_BATCH // _PROMPTS_IN_A_BATCH
    )
