"""Runs the Python API's sampling in the background, so that the caller's process stays as it was.

Starting Ray changes a process's environment, signal handlers and logging for good, so sampling
gets a child process of its own. If the caller already has Ray running, it gets a thread instead,
and uses that Ray. Either way `pipeline.operations.background.serve` is at the other end of a pipe.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, TypeVar, cast

from pipeline.cli.output import progress_display
from pipeline.errors import SweepError
from pipeline.events import Event, Listener, Problem
from pipeline.operations.background import Finished, StopRequest, serve
from pipeline.operations.run_study import PlannedStudy, SamplingJob
from pipeline.sampling.cluster import ray_is_running

Result = TypeVar("Result")

# The child's one argument is the file descriptor of its end of the pipe.
_CHILD_PROGRAM = """
import mindread_launcher, multiprocessing.connection, sys
mindread_launcher.import_own_packages()
from pipeline.operations.background import serve
serve(multiprocessing.connection.Connection(int(sys.argv[1])))
"""
# How much of a dead child's output goes into the error's message.
_LOG_TAIL_BYTES = 2000


class BackgroundRunner:
    """Runs a sampling job in the background, and waits for it in the calling thread.

    The job's events go to `on_event`, and are printed if `verbose` is set. `problems` gathers the
    text of those that report a failure.
    """

    def __init__(self, *, verbose: bool = False, on_event: Listener | None = None) -> None:
        self._verbose = verbose
        self._on_event = on_event
        self.problems: list[str] = []

    def __call__(self, job: SamplingJob[Result], study: PlannedStudy) -> Result:
        with ExitStack() as stack:
            printer = stack.enter_context(progress_display()) if self._verbose else None

            def listener(event: Event) -> None:
                if isinstance(event, Problem):
                    self.problems.append(event.text)
                if printer is not None:
                    printer(event)
                if self._on_event is not None:
                    self._on_event(event)

            return _run_in_background(job, study, listener)


def _run_in_background(job: SamplingJob[Result], study: PlannedStudy, listener: Listener) -> Result:
    """Run the job in a thread or a child process, and return its result or raise its error.

    Any exception in this thread, such as Ctrl-C or an error in the listener, first asks the job to
    stop, and waits for its calls in flight.
    """
    connection, job_end = Pipe()
    serving = _serve_in_thread if ray_is_running() else _serve_in_process
    with serving(job_end), connection:
        connection.send((job, study))
        try:
            finished = _relay_events(connection, listener)
        except KeyboardInterrupt:
            _stop_job(connection, listener)
            raise
        except BaseException:
            # The listener may be what failed, so it is not called again.
            _stop_job(connection, lambda event: None)
            raise
    if finished.error is not None:
        raise finished.error
    return cast(Result, finished.result)


def _relay_events(connection: Connection, listener: Listener) -> Finished:
    """Pass the job's events to the listener until the job ends, and return its last message."""
    while True:
        connection.poll(None)  # Ctrl-C then arrives here, and not halfway through a message.
        message = connection.recv()
        if isinstance(message, Finished):
            return message
        listener(message)


def _stop_job(connection: Connection, listener: Listener) -> None:
    """Ask the job to stop, and wait for its calls in flight. Another Ctrl-C ends that wait."""
    with suppress(EOFError, OSError):
        connection.send(StopRequest(at_once=False))
        try:
            _relay_events(connection, listener)
        except KeyboardInterrupt:
            connection.send(StopRequest(at_once=True))


@contextmanager
def _serve_in_thread(job_end: Connection) -> Iterator[None]:
    """Serve the job's end of the pipe from a thread, and wait for the thread on leaving."""
    thread = threading.Thread(target=serve, args=[job_end])
    thread.start()
    try:
        yield
    finally:
        thread.join()


@contextmanager
def _serve_in_process(job_end: Connection) -> Iterator[None]:
    """Serve the job's end of the pipe from a child process, and wait for the child on leaving.

    If the child dies, raise SweepError with the end of its output.
    """
    with tempfile.TemporaryFile() as log:
        # Closing this process's copy of the child's end lets `recv` notice if the child dies.
        with job_end:
            # -P keeps the working folder off the child's path, and PYTHONPATH passes on ours.
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _CHILD_PROGRAM, str(job_end.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[job_end.fileno()],
                start_new_session=True,  # Ctrl-C then reaches only the caller.
            )
        try:
            yield
        except (EOFError, ConnectionError):
            if process.wait() == 0:  # The child is fine, so the listener raised this error.
                raise
            raise SweepError(
                f"The sweep's process died. Run it again to resume.\n{_tail_of(log)}"
            ) from None
        finally:
            process.wait()


def _tail_of(log: IO[bytes]) -> str:
    """Return the end of the child process's output."""
    size = log.seek(0, os.SEEK_END)
    log.seek(max(0, size - _LOG_TAIL_BYTES))
    return log.read().decode(errors="replace")
