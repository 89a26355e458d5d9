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
    """Wait for a process. Gives its peak resident MB, and that of it and all its descendants."""
    own = whole = 0
    root = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [one.memory_info().rss / 1e6 for one in (root, *root.children(recursive=True))]
            own, whole = max(own, sizes[0]), max(whole, sum(sizes))
        time.sleep(0.1)
    return own, whole
