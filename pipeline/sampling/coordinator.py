"""The driver's loop for one live round: poll every worker, take in its results, and save them.

The driver is the process that runs the sweep. A round draws one queue of work, a pool is all the
workers of one type, and one pass of the loop is a "tick". Work is "leased" to a worker until its
result comes back, and the ledger reserves its worst-case cost for that long. Ray's own retries stay
off, since they would replay paid calls.

An interruption loses slow calls and keeps fast ones, whose replies tend to be short. Keeping those
would bias the answers, so replies dispatched after a lost call are "censored": set aside and drawn
again. A sequence number is a sample's place in the order of dispatch.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ray

from pipeline.backends.failure import Failure, FailureKind
from pipeline.errors import SweepError
from pipeline.events import Notice, Problem, Progress, Speed
from pipeline.sampling.attempts import Attempt, Bill
from pipeline.sampling.live_round import LiveRound, WorkerHandle, WorkerPool
from pipeline.sampling.queue import Task
from storage import StoreError

_TICK_S = 0.1
_SAVE_EVERY_S = 1.0
_LAST_POLLS_S = 0.5  # for collecting what has already arrived, when told to leave at once
_STORE_PATIENCE_S = 20.0  # for a failing store to recover, and then for the calls in flight
_RATE_WINDOW_S = 30.0  # of the moving average of samples a second
_RECALL_S = 0.3  # this long after a stop, the workers have given back what they had not sent
_LONGEST_TICK_S = 5.0  # a longer gap is taken for a pause of this process
_LONGEST_CAUSE = 300  # characters


class _RunningClock:
    """A clock that stands still while this process is paused, as by Ctrl-Z.

    Otherwise the workers would seem to have been silent for that long, and be given up.
    """

    def __init__(self) -> None:
        self._now = self._last_read_at = time.monotonic()

    def now(self) -> float:
        read_at = time.monotonic()
        self._now += min(read_at - self._last_read_at, _LONGEST_TICK_S)
        self._last_read_at = read_at
        return self._now


class Coordinator:
    """Runs one round's pools of workers until nothing more can be drawn."""

    def __init__(self, live_round: LiveRound, pools: Sequence[WorkerPool]) -> None:
        self._round = live_round
        self._pools = pools
        self._queue = live_round.queue
        self._ledger = live_round.ledger
        self._censor = live_round.censor
        self._recorder = live_round.recorder
        self._emit = live_round.emit
        self._stop = live_round.state.stop
        self._clock = _RunningClock()
        self._began_at = self._saved_at = self._clock.now()
        self._kept_at_last_save = 0
        self._store_failing_since: float | None = None
        # Once this is set, no more calls are made, and the round ends with an error.
        self._final_store_error: OSError | StoreError | None = None
        # In this and `_explain_wait_at`, infinity means that no time is set.
        self._leave_at = math.inf  # when to end the round even if calls are still in flight
        self._is_stopping = False
        self._explain_wait_at = math.inf  # when to tell the user what the stop is waiting for

    def run(self) -> None:
        """Run the round. Raise SweepError if the store could not be written."""
        try:
            while self._should_continue():
                self._tick()
        finally:
            self._finish()
        if self._final_store_error is not None:
            raise SweepError(
                f"Cannot write to the store ({self._final_store_error}). Free some space or fix "
                "the cause, then run again to resume."
            )

    def _should_continue(self) -> bool:
        """Return whether there is work left or, once stopping, any call left to wait for."""
        now = self._clock.now()
        if self._stop.at_once:
            self._leave_at = min(self._leave_at, now + _LAST_POLLS_S)
        if now > self._leave_at:
            return False
        if not self._stop.requested and self._final_store_error is None:
            return any(pool.has_work() for pool in self._pools)

        in_flight = sum(pool.count_in_flight() for pool in self._pools)
        if not self._is_stopping:
            self._is_stopping = True
            self._explain_wait_at = now + _RECALL_S
        if in_flight and now > self._explain_wait_at and not self._stop.at_once:
            self._explain_wait_at = math.inf
            message = f"Sending no more calls, and waiting for the {in_flight:,} in flight."
            if self._stop.requested:
                message += " A second Ctrl-C leaves at once."
            self._emit(Notice(message))
        return in_flight > 0

    def _tick(self) -> None:
        began = self._clock.now()
        self._send_polls(began)
        self._collect_answers()
        is_save_due = self._clock.now() - self._saved_at >= _SAVE_EVERY_S
        if is_save_due or self._recorder.writer.is_buffer_full():
            self._save()
        self._report_progress()
        time.sleep(max(0.0, began + _TICK_S - self._clock.now()))

    def _send_polls(self, now: float) -> None:
        """Lease work to each worker that has answered its last poll, and poll it again."""
        # While halted, workers are still polled for their results, but get no new work.
        is_halted = bool(
            self._stop.requested or self._final_store_error or self._store_failing_since
        )
        polls: list[tuple[WorkerHandle, Any]] = []
        for pool in self._pools:
            if not is_halted:
                pool.manage_workers(now)
            idle = [worker for worker in pool.workers if worker.pending is None]
            polls += zip(idle, pool.make_requests(idle, now, is_halted), strict=True)
        # No paid call leaves until the ledger on disk covers it. A halted tick leases nothing.
        may_send_orders = is_halted or self._save_reservations()
        for worker, request in polls:
            if not may_send_orders:
                for order in request.orders:
                    self._queue.release(worker, self._queue.tasks[order.task], order.indices)
                request.orders.clear()
            worker.pending = worker.actor.poll.remote(request)
            worker.polled_at = self._clock.now()

    def _save_reservations(self) -> bool:
        """Make the ledger on disk cover all that is leased. Return whether that succeeded."""
        try:
            self._recorder.writer.check_lock()
            if self._ledger.needs_saving():
                self._recorder.save_run(self._ledger)
        except (OSError, StoreError) as error:
            self._handle_store_error(error)
            return False
        return True

    def _collect_answers(self) -> None:
        """Take in the polls that are answered within half a tick, and give up silent workers."""
        workers = [(pool, worker) for pool in self._pools for worker in pool.workers]
        if not workers:
            return
        polls = [worker.pending for _, worker in workers]
        ready, _ = ray.wait(polls, num_returns=len(polls), timeout=_TICK_S / 2)
        answered = set(ready)
        for pool, worker in workers:
            if worker.pending in answered:
                self._take_answer(pool, worker)
            elif worker.has_reported and self._clock.now() - worker.polled_at > pool.silence_s:
                self._handle_lost_worker(pool, worker, "it stopped answering")

    def _take_answer(self, pool: WorkerPool, worker: WorkerHandle) -> None:
        """Take in a worker's answered poll, or treat the worker as lost if it died or has crashed.

        The answer has two parts. The delivery (replies, scores, and work given back) goes to the
        round, which ends those leases. The result (such as bills and failures) goes to the pool.
        """
        try:
            delivery, result = ray.get(worker.pending)
        except ray.exceptions.RayError as error:
            self._handle_lost_worker(pool, worker, _describe_ray_error(error))
            return
        worker.pending = None  # so `_send_polls` polls it again
        worker.has_reported = True  # its pool leases it work only from now on
        # A reply is rejected if a response cache may have replayed it. It is not stored, and its
        # sample goes back to the queue. The pool also stops a model that proves to be cached.
        rejected = set() if delivery.rows is None else pool.find_rejected_replies(result)
        self._round.take_delivery(worker, delivery, rejected)
        pool.handle_result(worker, result, self._clock.now())
        if delivery.crash is not None:
            self._handle_lost_worker(pool, worker, delivery.crash)

    def _handle_lost_worker(self, pool: WorkerPool, worker: WorkerHandle, reason: str) -> None:
        """Charge for a dead worker's calls, censor the later replies, and tell its pool."""
        failure = Failure(FailureKind.BROKEN, f"its worker was lost ({reason})")
        lost = self._write_off_leases([worker], failure)
        self._round.censor_lost_calls(worker, lost)
        pool.handle_lost_worker(worker, reason)

    def _write_off_leases(
        self, workers: list[WorkerHandle], failure: Failure | None = None
    ) -> dict[Task, list[int]]:
        """Release all that these workers had leased, and return its sequence numbers by task.

        Any of those calls may have been sent, so each stays charged at its worst case.
        """
        lost: dict[Task, list[int]] = {}
        for worker in workers:
            for task, sequence_numbers in self._queue.release_all(worker).items():
                self._ledger.settle(task, Attempt(Bill(unmetered=len(sequence_numbers)), failure))
                lost.setdefault(task, []).extend(sequence_numbers)
        return lost

    def _report_progress(self) -> None:
        drawn = self._censor.kept_by_model + self._round.completions_by_model
        speeds: dict[str, Speed] = {}
        for pool in self._pools:
            drawn += Counter(pool.count_undelivered())
            speeds |= pool.estimate_speeds(self._clock.now())
        spent_usd = self._round.spent_before_usd + self._ledger.settled_usd()
        self._emit(Progress(drawn, spent_usd, speeds))

    def _save(self, is_last: bool = False) -> None:
        """Save all that has arrived, and compact the journal into the sample files when due.

        A failure is handled here, and the data is kept for a retry.
        """
        self._update_sampling_rate()
        try:
            self._recorder.save_all(self._ledger, self._censor, is_last)
            self._store_failing_since = None
            if self._final_store_error is None and not self._stop.requested:
                self._recorder.writer.compact_when_due()
        except (OSError, StoreError) as error:
            self._handle_store_error(error)

    def _update_sampling_rate(self) -> None:
        """Update the exponential moving average of samples a second that `mindread status` shows."""
        now = self._clock.now()
        run = self._recorder.run
        kept = self._censor.kept_by_model.total()
        elapsed_s = now - self._saved_at
        window_s = max(min(_RATE_WINDOW_S, now - self._began_at), elapsed_s, _TICK_S)
        more_than_expected = kept - self._kept_at_last_save - run.samples_per_s * elapsed_s
        run.samples_per_s = max(0.0, run.samples_per_s + more_than_expected / window_s)
        self._saved_at = now
        self._kept_at_last_save = kept

    def _handle_store_error(self, error: OSError | StoreError) -> None:
        """Pause all calls. They resume if the fault passes, as S3's often do, or else the round ends."""
        now = self._clock.now()
        if self._store_failing_since is None:
            self._store_failing_since = now
            if self._final_store_error is None:
                self._emit(Problem(f"Cannot write to the store ({error}); no new calls are made."))
        # On a full disk, this also frees the space that was set aside for the last replies.
        is_final = isinstance(error, StoreError) or self._recorder.writer.free_reserved_space(error)
        if is_final or now - self._store_failing_since > _STORE_PATIENCE_S:
            self._final_store_error = self._final_store_error or error
            self._leave_at = min(self._leave_at, now + _STORE_PATIENCE_S)

    def _finish(self) -> None:
        """Write off the calls still in flight, censor the later replies, and save.

        If the store cannot be written, the unsaved replies go to a temporary folder.
        """
        lost = self._write_off_leases([worker for pool in self._pools for worker in pool.workers])
        self._censor.interrupt(lost, self._queue.next_sequence_number - 1)
        for _ in range(2):  # a first failure on a full disk frees room for the second try
            self._save(is_last=True)
            if self._store_failing_since is None:
                return
        self._final_store_error = self._final_store_error or OSError("the last write failed")
        self._censor.update_run_record()
        self._ledger.post_reservations()
        rescue_message = self._recorder.writer.rescue(self._recorder.run)
        if rescue_message:
            self._emit(Problem(rescue_message))


def _describe_ray_error(error: Exception) -> str:
    """Return in a few words why a worker died, from the long text of Ray's error."""
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its node ran out of memory"
    # The cause is the last line of the form "SomeError: message" below Ray's own first line.
    traceback_lines = str(error).strip().splitlines()[1:]
    exception_lines = [line for line in traceback_lines if line.split(":")[0].endswith("Error")]
    if exception_lines:
        return exception_lines[-1][:_LONGEST_CAUSE]
    return "its process or its node died"
