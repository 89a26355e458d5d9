"""Starts mindread's code where a user's own `pipeline.py` or `storage/` is ahead of ours on the path.

Ray puts the working folder there for its workers, and for the driver of a job.
"""

import importlib
import os
import pickle
import sys
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGES = ("pipeline", "storage")


def import_own_packages() -> None:
    sys.path.insert(0, FOLDER)
    try:
        for name in PACKAGES:
            importlib.import_module(name)
    finally:
        sys.path.remove(FOLDER)


def main() -> None:
    """The `mindread` command."""
    import_own_packages()
    importlib.import_module("pipeline.cli.app").app()


class Actor:
    """Holds a worker, which comes pickled so that Ray does not import it first."""

    def __init__(self, pickled: bytes) -> None:
        import_own_packages()
        kind, arguments = pickle.loads(pickled)
        self._worker = kind(*arguments)

    async def poll(self, instructions: Any) -> Any:
        return self._worker.poll(instructions)

    async def close(self) -> None:
        self._worker.close()
