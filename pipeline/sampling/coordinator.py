"""The driver's loop: poll every worker, take in what they drew, and keep the store current."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ray

from pipeline.backends.failure import Failure, Kind
from pipeline.errors import SweepError
from pipeline.events import Notice, Problem, Progress, Stop
from pipeline.sampling.ledger import Bill
from pipeline.sampling.messages import Delivery
from pipeline.sampling.pool import Pool, Round, Worker
from pipeline.sampling.queue import Task
from storage import StoreError

_TICK_S = 0.1
_SAVE_EVERY_S = 1.0
_LAST_POLLS_S = 0.5
_STORE_PATIENCE_S = 20.0
_RATE_OVER_S = 30.0
_RECALL_S = 0.3  # by then, what was leased and not sent has come back
_LONGEST_TICK_S = 5.0


class Clock:
    """Time that stands still while we are paused, so that our pause is nobody's silence."""

    def __init__(self) -> None:
        self._now = self._read_at = time.monotonic()

    def __call__(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._now += min(self._read_at - before, _LONGEST_TICK_S)
        return self._now


class Coordinator:
    def __init__(self, round: Round, pools: Sequence[Pool], stop: Stop) -> None:
        self._queue = round.queue
        self._ledger = round.ledger
        self._recorder = round.recorder
        self._emit, self._pools, self._stop = round.emit, pools, stop
        self._round, self._fairness, self._clock = round, round.fairness, Clock()
        self._began_at = self._saved_at = self._clock()
        self._drawn_when_saved = 0
        self._store_error: OSError | StoreError | None = None  # final: only wind down now
        self._failing_since: float | None = None
        self._leave_at = self._explain_at = math.inf
        self._stopping = False

    def run(self) -> None:
        """Returns when nothing more can be drawn. Raises if the store could not be written."""
        try:
            while self._goes_on():
                self._tick()
        finally:
            self._wind_up()
        if self._store_error is not None:
            raise SweepError(
                f"Cannot write to the store ({self._store_error}). Free some space or mend the "
                "cause, then run again to resume."
            )

    def _goes_on(self) -> bool:
        now = self._clock()
        if self._stop.at_once:
            self._leave_at = min(self._leave_at, now + _LAST_POLLS_S)
        if now > self._leave_at:
            return False
        if not self._stop.requested and self._store_error is None:
            return any(pool.has_work() for pool in self._pools)
        in_flight = sum(pool.in_flight() for pool in self._pools)
        if not self._stopping:
            self._stopping, self._explain_at = True, now + _RECALL_S
        if in_flight and now > self._explain_at and not self._stop.at_once:
            self._explain_at = math.inf
            waiting = f"Sending no more calls, and waiting for the {in_flight:,} in flight."
            self._emit(
                Notice(
                    f"{waiting} A second Ctrl-C leaves at once."
                    if self._stop.requested
                    else waiting
                )
            )
        return in_flight > 0

    def _tick(self) -> None:
        began = self._clock()
        halted = bool(self._stop.requested or self._store_error or self._failing_since)
        polls: list[tuple[Worker, Any]] = []
        for pool in self._pools:
            if not halted:
                pool.tend(began)
            idle = [worker for worker in pool.workers if worker.pending is None]
            polls += zip(idle, pool.instruct(idle, began, halted), strict=True)
        covered = halted or self._reserve()
        for worker, instructions in polls:
            while instructions.orders and not covered:
                task, indices = instructions.orders.pop()
                self._queue.release(worker, self._queue.tasks[task], indices)
            worker.pending = worker.actor.poll.remote(instructions)
            worker.polled_at = self._clock()
        self._collect()
        writer = self._recorder.writer
        if self._clock() - self._saved_at >= _SAVE_EVERY_S or writer.holds_a_full_entry():
            self._save()
        undelivered = (Counter(pool.undelivered()) for pool in self._pools)
        self._emit(
            Progress(
                sum(undelivered, +self._fairness.kept),
                self._round.spent_before + self._ledger.settled(),
            )
        )
        time.sleep(max(0.0, began + _TICK_S - self._clock()))

    def _workers(self) -> list[tuple[Pool, Worker]]:
        return [(pool, worker) for pool in self._pools for worker in pool.workers]

    def _reserve(self) -> bool:
        """No paid call leaves until the ledger on disk covers it."""
        try:
            self._recorder.writer.check_lock()
            if self._ledger.outruns_disk():
                self._recorder.save_run(self._ledger)
        except (OSError, StoreError) as error:
            self._store_failed(error)
            return False
        return True

    def _collect(self) -> None:
        workers = self._workers()
        if not workers:
            return
        polls = [worker.pending for _, worker in workers]
        answered = set(ray.wait(polls, num_returns=len(polls), timeout=_TICK_S / 2)[0])
        for pool, worker in workers:
            if worker.pending in answered:
                try:
                    delivery, news = ray.get(worker.pending)
                except ray.exceptions.RayError as error:
                    self._lose(pool, worker, _cause(error))
                else:
                    self._absorb(pool, worker, delivery, news)
            elif worker.has_reported and self._clock() - worker.polled_at > pool.silence_s:
                self._lose(pool, worker, "it stopped answering")

    def _absorb(self, pool: Pool, worker: Worker, delivery: Delivery, news: Any) -> None:
        worker.pending, worker.has_reported, tasks = None, True, self._queue.tasks
        if (rows := delivery.rows) is not None:
            samples = list(zip(rows["task"].to_pylist(), rows["index"].to_pylist(), strict=True))
            if withheld := pool.withheld(news):
                rows = rows.filter([sample not in withheld for sample in samples])
            turns = []
            for number, index in samples:
                if (number, index) in withheld:
                    self._queue.release(worker, tasks[number], [index])
                    continue
                turns.append(turn := self._queue.complete(worker, tasks[number], index))
                self._fairness.arrived(tasks[number], index, turn)
            self._recorder.add_rows(rows, turns)
        for number, indices in delivery.released.items():
            self._queue.release(worker, tasks[number], indices)
        pool.absorb(worker, news, self._clock())
        if delivery.crash is not None:
            self._lose(pool, worker, delivery.crash)

    def _lose(self, pool: Pool, worker: Worker, reason: str) -> None:
        for task in (lost := self._write_off([worker])):
            self._recorder.log_error(task, Failure(Kind.BROKEN, f"its worker was lost ({reason})"))
        self._round.lose_calls(worker, lost)
        pool.lose(worker, reason)

    def _write_off(self, workers: list[Worker]) -> dict[Task, list[int]]:
        """Whatever they held may have been sent, so it stays charged; the indices open again."""
        lost: dict[Task, list[int]] = {}
        for worker in workers:
            for task, turns in self._queue.lose(worker).items():
                self._ledger.settle(task, Bill(unmetered=len(turns)))
                lost.setdefault(task, []).extend(turns)
        return lost

    def _save(self, is_last: bool = False) -> None:
        now = self._clock()
        run = self._recorder.run
        drawn = self._fairness.kept.total()
        elapsed_s = now - self._saved_at
        window_s = min(_RATE_OVER_S, now - self._began_at)
        unexpected = drawn - self._drawn_when_saved - run.samples_per_s * elapsed_s
        run.samples_per_s = max(
            0.0, run.samples_per_s + unexpected / max(window_s, elapsed_s, _TICK_S)
        )
        self._saved_at, self._drawn_when_saved = now, drawn
        try:
            self._recorder.save(self._ledger, self._fairness, is_last)
            self._failing_since = None
            if self._store_error is None and not self._stop.requested:
                self._recorder.writer.fold_when_due()
        except (OSError, StoreError) as error:
            self._store_failed(error)

    def _store_failed(self, error: OSError | StoreError) -> None:
        """Calls pause at once. They resume if the fault passes, as S3's often do."""
        now = self._clock()
        if self._failing_since is None:
            self._failing_since = now
            if self._store_error is None:
                self._emit(Problem(f"Cannot write to the store ({error}); no new calls are made."))
        final = isinstance(error, StoreError) or self._recorder.writer.make_room(error)
        if final or now - self._failing_since > _STORE_PATIENCE_S:
            self._store_error = self._store_error or error
            self._leave_at = min(self._leave_at, now + _STORE_PATIENCE_S)

    def _wind_up(self) -> None:
        lost = self._write_off([worker for _, worker in self._workers()])
        self._fairness.interrupt(lost, self._queue.next_turn - 1)
        for _ in range(2):  # a first failure on a full disk frees room for the second try
            self._save(is_last=True)
            if self._failing_since is None:
                break
        else:
            self._store_error = self._store_error or OSError("the last write failed")
            self._fairness.post()
            self._ledger.post()
            if message := self._recorder.writer.rescue(self._recorder.run):
                self._emit(Problem(message))


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its node ran out of memory"
    lines = str(error).strip().splitlines()
    if raised := [line for line in lines[1:] if line.split(":")[0].endswith("Error")]:
        return raised[-1][:300]
    return "its process or its node died"
