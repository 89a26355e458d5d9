"""Runs one sampling job, such as a sweep, for a caller at the other end of a pipe.

The Python API starts `serve` in a child process or a thread. The caller sends the job and its
study, and may then send a `StopRequest`. This side sends the job's events, and last a `Finished`.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from pipeline.events import Event, Stop


@dataclass(frozen=True)
class StopRequest:
    """The caller asks the job to stop."""

    at_once: bool  # Do not wait for the calls in flight.


@dataclass(frozen=True)
class Finished:
    """The job has ended, with either its result or the error that it raised."""

    result: object = None
    error: Exception | None = None


def serve(caller: Connection) -> None:
    """Receive a job and its study from the caller, run the job, and send back how it ended."""

    def send(message: Event | Finished) -> None:
        with suppress(OSError):  # The caller has gone, so `_watch_for_stop` stops the job.
            caller.send(message)

    job, study = caller.recv()  # A `SamplingJob` and a `PlannedStudy`, from run_study.py.
    stop = Stop()
    threading.Thread(target=_watch_for_stop, args=[caller, stop], daemon=True).start()
    try:
        result = job(study.plan, study.store, send, stop)
        send(Finished(result=result))
    except Exception as error:
        send(Finished(error=error))


def _watch_for_stop(caller: Connection, stop: Stop) -> None:
    """Set `stop` whenever the caller asks, and also when the caller closes the pipe or dies."""
    with suppress(EOFError, OSError):
        while True:
            request: StopRequest = caller.recv()
            stop.request(at_once=request.at_once)
    stop.request()
