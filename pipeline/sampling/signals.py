"""SIGINT and SIGTERM: save what has arrived, then leave at once. `ray job stop` allows 3 s."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from pipeline.errors import STOPPED_SHORT
from pipeline.terminal import say


class Interrupts:
    """Outside `deferred`, nothing is unsaved and the store survives any exit, so we just go."""

    def __init__(self, last_words: str) -> None:
        self.received = False
        self._deferring = False
        self.last_words = last_words
        self.install()

    def install(self) -> None:
        """Also needed after `ray.init`, which replaces the SIGTERM handler."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        if self.received:
            self.leave()

    def leave(self) -> NoReturn:
        # Our children are an embedded Ray, whose orderly shutdown takes too long.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        with suppress(OSError, RuntimeError):
            say(f"Interrupted; run it again to resume. {self.last_words}")
            sys.stderr.flush()
        os._exit(STOPPED_SHORT)

    def _handle(self, number: int, frame: object) -> None:
        self.received = True
        if not self._deferring:
            self.leave()
