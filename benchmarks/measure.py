"""What the benchmarks share."""

import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.sweeps import Project


@contextmanager
def scratch_project(environment=None):
    with tempfile.TemporaryDirectory(prefix="mindread-benchmark-") as folder:
        project = Project(Path(folder), environment)
        try:
            yield project
        finally:
            project.close()


def peak_memory(process):
    """Wait for a process. Gives its peak resident MB, and that of it and all its descendants.

    The second counts memory that they share once (PSS), and so needs Linux.
    """
    own = whole = next_at = 0
    root = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            own = max(own, root.memory_info().rss / 1e6)
            if time.monotonic() > next_at:  # it takes the kernel a while to add up
                family, next_at = (root, *root.children(recursive=True)), time.monotonic() + 1
                whole = max(whole, sum(one.memory_full_info().pss for one in family) / 1e6)
        time.sleep(0.1)
    return own, whole
