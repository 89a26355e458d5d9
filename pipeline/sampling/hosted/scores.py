"""Exact scores from vLLM servers, one prompt at a time, beside the sampling."""

from collections import deque
from collections.abc import Mapping
from itertools import chain

from pipeline.backends.failure import Failure
from pipeline.events import Problem
from pipeline.sampling.hosted.health import Health
from pipeline.sampling.hosted.messages import Scoring
from pipeline.sampling.pool import Round, Worker
from pipeline.sampling.queue import Task


class ServerScores:
    def __init__(self, round: Round, health: Mapping[Task, Health]) -> None:
        self._round, self._health = round, health
        self._waiting = deque(filter(round.recorder.exact.lacks, health))
        self._held: dict[Worker, Task] = {}

    def has_work(self) -> bool:
        return not all(task.stopped for task in chain(self._waiting, self._held.values()))

    def next_for(self, worker: Worker) -> Scoring | None:
        while self._waiting and not self._held:
            if not (task := self._waiting.popleft()).stopped:
                self._held[worker], query = task, task.exact_query
                health = self._health[task]
                request = health.endpoint.request(query._replace(prefill=""), 1, whole=True)
                return Scoring(task.id, health.lane, request, query.prefill, task.options)
        return None

    def absorb(self, worker: Worker, scored: list[float] | Failure) -> None:
        task = self._held.pop(worker)
        if not isinstance(scored, Failure):
            self._round.recorder.exact.add(task, scored)
            return
        self._round.recorder.log_error(task, scored)
        self._round.emit(
            Problem(
                self._round.recorder.add_reason(f"No exact scores for {task.cell.key}: {scored}")
            )
        )
        self._waiting = deque(other for other in self._waiting if other.cell is not task.cell)

    def take_back(self, worker: Worker) -> None:
        if worker in self._held:
            self._waiting.append(self._held.pop(worker))
