"""A sweep that leaves its caller alone, for the Python API.

Starting Ray changes a process's environment, signals and logging for good, so the sweep gets a
process of its own. If the caller has Ray running, it gets a thread, and uses that Ray.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe

from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.events import Listener, Stop
from pipeline.sampling.cluster import ray_is_running
from pipeline.study.plan import Plan
from storage.reader import Store

Job = Callable[[Plan, Store, Listener, Stop], bool]

_CHILD = """
import mindread_launcher, multiprocessing.connection, sys
mindread_launcher.import_own_packages()
from pipeline.operations.background import serve
serve(multiprocessing.connection.Connection(int(sys.argv[1])))
"""


def sweep_in_background(job: Job, plan: Plan, location: str, listener: Listener) -> bool:
    """Events reach `listener` in this thread. Any exception here stops the sweep in good order."""
    ours, theirs = Pipe()
    with (_in_thread if ray_is_running() else _in_process)(theirs), ours:
        ours.send((job, plan, location))
        try:
            outcome = _relay(ours, listener)
        except BaseException as error:
            _stop(ours, listener if isinstance(error, KeyboardInterrupt) else lambda event: None)
            raise
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _relay(sweep: Connection, listener: Listener) -> bool | Exception:
    while True:
        sweep.poll(None)  # so that Ctrl-C comes here, and not halfway through a message
        if isinstance(message := sweep.recv(), bool | Exception):
            return message
        listener(message)


def _stop(sweep: Connection, listener: Listener) -> None:
    with suppress(EOFError, OSError):
        sweep.send(False)
        try:
            _relay(sweep, listener)
        except KeyboardInterrupt:
            sweep.send(True)


def serve(caller: Connection) -> None:
    stop = Stop()

    def tell(message: object) -> None:
        with suppress(OSError):  # the caller has gone, and the sweep is stopping
            caller.send(message)

    def watch() -> None:
        with suppress(EOFError, OSError):
            while True:
                stop.request(at_once=caller.recv())
        stop.request()

    job, plan, location = caller.recv()
    threading.Thread(target=watch, daemon=True).start()
    try:
        with store_faults_as(InputError):
            store = Store(location)
        tell(job(plan, store, tell, stop))
    except Exception as error:
        tell(error)


@contextmanager
def _in_thread(connection: Connection) -> Iterator[None]:
    (thread := threading.Thread(target=serve, args=[connection])).start()
    try:
        yield
    finally:
        thread.join()


@contextmanager
def _in_process(connection: Connection) -> Iterator[None]:
    with tempfile.TemporaryFile() as log:
        with connection:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _CHILD, str(connection.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[connection.fileno()],
                start_new_session=True,  # so that Ctrl-C reaches only the caller
            )
        try:
            yield
        except (EOFError, ConnectionError):
            if process.wait() == 0:  # then the error is the listener's own
                raise
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
            last_words = log.read().decode(errors="replace")
            raise SweepError(
                f"The sweep's process died. Run it again to resume.\n{last_words}"
            ) from None
        finally:
            process.wait()
