"""The driver's loop: poll every worker, take in what they drew, and keep the store current."""

import time
from collections import Counter
from collections.abc import Sequence

import ray

from pipeline.backends.protocol import Failure, Verdict
from pipeline.sampling.books import Books
from pipeline.sampling.messages import Instructions, Outcome, Report
from pipeline.sampling.pool import Pool, Worker
from pipeline.sampling.progress import Progress
from pipeline.sampling.signals import Interrupts
from pipeline.terminal import warn
from storage import StoreError
from storage.layout import CellKey

_TICK_S = 0.1
_SAVE_EVERY_S = 1.0
_LAST_POLLS_S = 0.5
_STORE_PATIENCE_S = 20.0


class Coordinator:
    def __init__(self, books: Books, pools: Sequence[Pool], interrupts: Interrupts) -> None:
        self._books, self._pools, self._interrupts = books, pools, interrupts
        self._saved_at = time.monotonic()
        self._store_error: OSError | StoreError | None = None  # final: only wind down now
        self._failing_since: float | None = None
        self._leave_at = float("inf")

    def run(self) -> None:
        """Returns when nothing more can be drawn. Raises if the store could not be written."""
        totals: Counter[str] = Counter()
        for stream in self._books.streams:
            totals[stream.cell.model.name] += stream.missing
        try:
            with Progress(+totals) as progress:
                while self._goes_on():
                    self._tick()
                    progress.update(self._drawn())
                    self._books.run.samples_per_s = progress.samples_per_s
        finally:
            self._wind_up()
        if self._store_error is not None:
            raise StoreError(
                f"Cannot write to the store ({self._store_error}). Free some space or mend the "
                "cause, then run again to resume."
            )

    def _goes_on(self) -> bool:
        now = time.monotonic()
        self._books.ledger.review()
        if self._interrupts.received:
            self._leave_at = min(self._leave_at, now + _LAST_POLLS_S)
        if now > self._leave_at:
            return False
        if self._interrupts.received or self._store_error is not None:
            return any(worker.in_flight or worker.outstanding for _, worker in self._workers())
        return any(pool.has_work() for pool in self._pools)

    def _tick(self) -> None:
        began = time.monotonic()
        halted = bool(self._interrupts.received or self._store_error or self._failing_since)
        for pool in () if halted else self._pools:
            pool.tend(began)
        polls = [
            (worker, pool.instruct(worker, began, halted))
            for pool, worker in self._workers()
            if worker.pending is None
        ]
        covered = halted or self._reserve()
        for worker, instructions in polls:
            self._send(worker, instructions, covered)
        self._collect()
        if time.monotonic() - self._saved_at >= _SAVE_EVERY_S:
            self._save()
        time.sleep(max(0.0, began + _TICK_S - time.monotonic()))

    def _workers(self) -> list[tuple[Pool, Worker]]:
        return [(pool, worker) for pool in self._pools for worker in pool.workers]

    def _reserve(self) -> bool:
        """No paid call leaves until the ledger on disk covers it."""
        try:
            self._books.writer.check_lock()
            if self._books.ledger.outruns_disk():
                self._books.save_run()
        except (OSError, StoreError) as error:
            self._store_failed(error)
            return False
        return True

    def _send(self, worker: Worker, instructions: Instructions, covered: bool) -> None:
        for stream, indices in instructions.orders:
            if covered:
                worker.outstanding[stream].update(indices)
            else:
                self._books.streams[stream].settle(0, indices)
        if not covered:
            instructions.orders = []
        worker.pending, worker.polled_at = worker.actor.poll.remote(instructions), time.monotonic()

    def _collect(self) -> None:
        workers = self._workers()
        if not workers:
            return
        polls = [worker.pending for _, worker in workers]
        answered = set(ray.wait(polls, num_returns=len(polls), timeout=_TICK_S / 2)[0])
        for pool, worker in workers:
            if worker.pending in answered:
                try:
                    report = ray.get(worker.pending)
                except ray.exceptions.RayError as error:
                    self._lose(pool, worker, _cause(error))
                else:
                    self._absorb(pool, worker, report)
            elif worker.has_reported and time.monotonic() - worker.polled_at > pool.silence_s:
                self._lose(pool, worker, "it stopped answering")

    def _absorb(self, pool: Pool, worker: Worker, report: Report) -> None:
        worker.pending, worker.has_reported = None, True
        worker.in_flight, worker.unreleased = report.in_flight, report.unreleased
        if report.rows is not None:
            self._books.add_rows(report.rows)
        for number, outcome in report.outcomes.items():
            self._books.settle(self._books.streams[number], outcome)
            worker.outstanding[number].difference_update(outcome.stored, outcome.released)
            if not worker.outstanding[number]:
                del worker.outstanding[number]
        pool.absorb(worker, report, time.monotonic())
        if report.fatal is not None:
            self._lose(pool, worker, report.fatal.message)

    def _lose(self, pool: Pool, worker: Worker, reason: str) -> None:
        for number in worker.in_flight:
            failure = Failure(Verdict.UNKNOWN, f"its worker was lost ({reason})")
            self._books.log_error(self._books.streams[number].cell.key, failure)
        self._write_off(worker)
        pool.lose(worker, reason)

    def _write_off(self, worker: Worker) -> None:
        """Whatever it held may have been sent, so it stays charged; the indices open again."""
        for number, indices in worker.outstanding.items():
            abandoned = worker.in_flight.get(number, 0)
            outcome = Outcome(released=list(indices), unmetered=len(indices), abandoned=abandoned)
            self._books.settle(self._books.streams[number], outcome)
        worker.outstanding.clear()
        worker.in_flight = {}

    def _drawn(self) -> Counter[str]:
        drawn = self._books.drawn.copy()
        for _, worker in self._workers():
            if worker.unreleased and worker.outstanding:
                stream = self._books.streams[next(iter(worker.outstanding))]
                drawn[stream.cell.model.name] += worker.unreleased
        return drawn

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        in_flight: Counter[CellKey] = Counter()
        for _, worker in self._workers():
            for number, count in worker.in_flight.items():
                in_flight[self._books.streams[number].cell.key] += count
        try:
            self._books.ledger.review()
            self._books.save(in_flight)
            self._failing_since = None
            if self._store_error is None and not self._interrupts.received:
                self._books.writer.fold_when_due()
        except (OSError, StoreError) as error:
            self._store_failed(error)

    def _store_failed(self, error: OSError | StoreError) -> None:
        """Calls pause at once. They resume if the fault passes, as S3's often do."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            if self._store_error is None:
                warn(f"Cannot write to the store ({error}); no new calls are made.")
        final = isinstance(error, StoreError) or self._books.writer.make_room(error)
        if final or now - self._failing_since > _STORE_PATIENCE_S:
            self._store_error = self._store_error or error
            self._leave_at = min(self._leave_at, now + _STORE_PATIENCE_S)

    def _wind_up(self) -> None:
        for _, worker in self._workers():
            self._write_off(worker)
        for _ in range(2):  # a first failure on a full disk frees room for the second try
            self._save()
            if self._failing_since is None:
                break
        else:
            self._store_error = self._store_error or OSError("the last write failed")
            if message := self._books.writer.rescue():
                warn(message)


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its node ran out of memory"
    lines = str(error).strip().splitlines()
    if raised := [line for line in lines[1:] if line.split(":")[0].endswith("Error")]:
        return raised[-1][:300]
    return "its process or its node died"
