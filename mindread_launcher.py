"""Entry points that import mindread's packages before a user's files can shadow them.

mindread's top-level packages have common names. A user's own `pipeline.py` or `storage/` comes
first on `sys.path` whenever the working folder is on it, and Ray puts it there for its workers and
for the driver of a job. This module has a unique name and imports nothing of mindread's by itself,
so every new process starts here.
"""

import importlib
import os
import pickle
import pkgutil
import sys
from typing import Any

INSTALL_FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGES = ("pipeline", "storage")
_COMMAND_ENTRY_POINT = "pipeline.cli.app:app"


def import_own_packages() -> None:
    """Import mindread's packages from its own folder, and leave `sys.path` as it was."""
    sys.path.insert(0, INSTALL_FOLDER)
    try:
        for name in PACKAGES:
            importlib.import_module(name)
    finally:
        sys.path.remove(INSTALL_FOLDER)


def main() -> None:
    """Run the `mindread` command."""
    import_own_packages()
    command = pkgutil.resolve_name(_COMMAND_ENTRY_POINT)
    command()


class Actor:
    """A Ray actor that builds one sampling worker and forwards calls to it.

    The worker's class and arguments arrive pickled. Otherwise Ray would import the class before
    `import_own_packages` had run.
    """

    def __init__(self, pickled_worker: bytes) -> None:
        import_own_packages()
        worker_class, arguments = pickle.loads(pickled_worker)
        self._worker = worker_class(*arguments)

    async def poll(self, request: Any) -> Any:
        """Give the worker the driver's poll request, and return the worker's poll result."""
        return self._worker.poll(request)

    async def close(self) -> None:
        """Let the worker release its connections or its model."""
        self._worker.close()
