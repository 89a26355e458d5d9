"""One sweep to a store. Neither kind of lock outlives its sweep for long."""

import fcntl
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storage import StoreError, layout
from storage.files import Files

LEASE_S = 30.0
_LOCK_FILE = f"{layout.LOCKS}/sweep"


class InUse(StoreError):
    pass


def _in_use(files: Files) -> InUse:
    return InUse(
        f"{files.location} is in use by another sweep, or is being changed. Wait for that to end, "
        "or stop it."
    )


def take_lock(files: Files) -> "FolderLock | Lease":
    return FolderLock(files) if files.is_local else Lease(files)


@contextmanager
def holding_lock(files: Files, patience_s: float) -> Iterator[None]:
    """Wait for the lock, and hold it for the block. Raises InUse if it stays taken."""
    give_up_at = time.monotonic() + patience_s
    while True:
        try:
            lock = take_lock(files)
            break
        except InUse:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.1)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def left_alone(files: Files) -> Iterator[None]:
    """For reading a store that nothing is writing. It writes nothing itself, not even a lease."""
    if not files.is_local:
        _refuse_a_lease(files)
        yield
        _refuse_a_lease(files)
    elif not files.exists(_LOCK_FILE):
        yield
    else:
        with Path(files.show(_LOCK_FILE)).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _in_use(files) from None
            yield


def _refuse_a_lease(files: Files) -> None:
    if any(time.time() - stamp.modified < LEASE_S for stamp in files.list(layout.LOCKS).values()):
        raise _in_use(files)


class FolderLock:
    """The kernel drops it when the process dies."""

    def __init__(self, files: Files) -> None:
        path = Path(files.show(_LOCK_FILE))
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise _in_use(files) from None

    def check(self) -> None:
        """It cannot be lost."""

    def release(self) -> None:
        self._file.close()


class Lease:
    """S3 through pyarrow has no conditional write, but its listings are consistent.

    So each contender writes its own file and then lists: of two, at least one sees the other.
    Ages are taken from the store's clock alone.
    """

    def __init__(self, files: Files, duration_s: float = LEASE_S) -> None:
        self._files = files
        self._duration_s = duration_s
        self._path = f"{layout.LOCKS}/{uuid.uuid4().hex}"
        self._released = threading.Event()
        self._acquire()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        if self._lapsed():
            raise StoreError(
                f"The lease on {self._files.location} could not be renewed in time, so another "
                "sweep may hold it. Run again to resume."
            )

    def release(self) -> None:
        self._released.set()
        self._renewer.join(timeout=1)
        with suppress(OSError):  # it expires anyway
            self._files.delete(self._path)

    def _acquire(self) -> None:
        first_seen: dict[str, float] = {}
        while True:
            self._renewed_at = time.time()
            self._files.write(self._path, b"lease")
            leases = {
                path: stamp.modified for path, stamp in self._files.list(layout.LOCKS).items()
            }
            now = leases.pop(self._path)
            rivals = {path: at for path, at in leases.items() if now - at <= self._duration_s}
            if not rivals:
                for expired in leases:
                    self._files.delete(expired)
                return
            self._files.delete(self._path)
            if any(first_seen.setdefault(path, at) != at for path, at in rivals.items()):
                raise _in_use(self._files)
            time.sleep(random.uniform(0.5, 1.0))

    def _lapsed(self) -> bool:
        # Wall time, which also runs while a laptop sleeps.
        return time.time() - self._renewed_at > 0.8 * self._duration_s

    def _keep_renewing(self) -> None:
        while not self._released.wait(self._duration_s / 10) and not self._lapsed():
            attempted_at = time.time()
            with suppress(OSError):  # `check` reports it if it lasts
                self._files.write(self._path, b"lease")
                if not self._lapsed():
                    self._renewed_at = attempted_at
