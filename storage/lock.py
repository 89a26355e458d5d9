"""The lock that lets only one process write to a store.

A folder is locked with `flock`, and an S3 prefix with a lease that is renewed in the background.
Neither outlives its process for long.
"""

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

# On S3, a lease expires this long after it was last renewed.
LEASE_S = 30.0
# A writer stops after this share of its lease, well before another could take over.
_TRUSTED_SHARE_OF_LEASE = 0.8
_RENEWALS_PER_LEASE = 10
RETRY_EVERY_S = 0.1
_LOCK_FILE = f"{layout.LOCKS}/sweep"


class InUse(StoreError):
    """Another process holds the store's lock."""


def _in_use_error(files: Files) -> InUse:
    return InUse(
        f"{files.location} is in use by another sweep, or is being changed. Wait for that to end, "
        "or stop it."
    )


def take_lock(files: Files) -> "FolderLock | S3Lease":
    """Take the lock, or raise InUse."""
    return FolderLock(files) if files.is_local else S3Lease(files)


@contextmanager
def holding_lock(files: Files, patience_s: float) -> Iterator[None]:
    """Wait for the lock, and hold it for the block. Raise InUse if it stays taken."""
    give_up_at = time.monotonic() + patience_s
    while True:
        try:
            lock = take_lock(files)
            break
        except InUse:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(RETRY_EVERY_S)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def read_lock(files: Files) -> Iterator[None]:
    """Ensure that nothing writes to the store during the block, or raise InUse.

    The store may be read-only, so nothing is written to it. A folder gets a shared lock, and an S3
    prefix is checked for a writer's lease before and after the block.
    """
    if not files.is_local:
        _check_no_lease(files)
        yield
        _check_no_lease(files)
    elif not files.exists(_LOCK_FILE):  # no writer has locked this copy of the store
        yield
    else:
        with Path(files.full_path(_LOCK_FILE)).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _in_use_error(files) from None
            yield


def _check_no_lease(files: Files) -> None:
    for lease in files.list(layout.LOCKS).values():
        if time.time() - lease.modified < LEASE_S:
            raise _in_use_error(files)


class FolderLock:
    """An exclusive `flock` on a local store, which the kernel drops when the process dies."""

    def __init__(self, files: Files) -> None:
        path = Path(files.full_path(_LOCK_FILE))
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise _in_use_error(files) from None

    def check(self) -> None:
        """Do nothing, since this kind of lock cannot be lost."""

    def release(self) -> None:
        self._file.close()


class S3Lease:
    """A lock on an S3 store, held by rewriting a file before it expires.

    S3 through pyarrow has no conditional write, but its listings are consistent. So each contender
    writes its own file and then lists them all: of two contenders, at least one sees the other.
    The files' ages are taken from S3's clock alone.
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
        """Raise StoreError if the lease may have been lost."""
        if self._has_lapsed():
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
        """Write our lease, once every other has expired, and delete the expired ones.

        Raise InUse if another lease is renewed meanwhile, since its holder is then alive.
        """
        first_seen: dict[str, float] = {}  # each other lease's time of writing, when first listed
        while True:
            self._renewed_at = time.time()
            self._files.write(self._path, b"lease")
            leases = {path: stat.modified for path, stat in self._files.list(layout.LOCKS).items()}
            now = leases.pop(self._path)  # ours was just written, so this is S3's present time
            unexpired = [path for path in leases if now - leases[path] <= self._duration_s]
            if not unexpired:
                for path in leases:
                    self._files.delete(path)
                return
            self._files.delete(self._path)
            for path in unexpired:
                first_seen.setdefault(path, leases[path])
                was_renewed = leases[path] != first_seen[path]
                if was_renewed:
                    raise _in_use_error(self._files)
            # The pause is random, so that two contenders fall out of step.
            time.sleep(random.uniform(0.5, 1.0))

    def _has_lapsed(self) -> bool:
        # Wall time, which also runs while a laptop sleeps.
        return time.time() - self._renewed_at > _TRUSTED_SHARE_OF_LEASE * self._duration_s

    def _keep_renewing(self) -> None:
        interval_s = self._duration_s / _RENEWALS_PER_LEASE
        while not self._released.wait(interval_s) and not self._has_lapsed():
            attempted_at = time.time()
            with suppress(OSError):  # if the failures last, the lease lapses and `check` raises
                self._files.write(self._path, b"lease")
                if not self._has_lapsed():
                    self._renewed_at = attempted_at
