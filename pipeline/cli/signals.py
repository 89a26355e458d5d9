"""The command's signals.

A first Ctrl-C, or SIGHUP, waits for the calls in flight. A second Ctrl-C, or SIGTERM, saves what
has arrived and leaves at once, since `ray job stop` allows 3 s.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from pipeline import events
from pipeline.cli.options import STOPPED_SHORT, exit_on_error
from pipeline.report.progress import Printer
from pipeline.report.terminal import say
from storage.reader import Store


@contextmanager
def attended(store: Store) -> Iterator[tuple[events.Listener, events.Stop]]:
    """For work that a command runs: its events are printed, and signals and errors end the process."""
    where = f"Results are in {store.files.location}"
    interrupts = Interrupts(where)
    with exit_on_error(where), Printer() as printer:

        def listener(event: events.Event) -> None:
            with suppress(OSError):  # its terminal or its pipe may have closed
                printer(event)
            interrupts.notice(event)

        try:
            yield listener, interrupts.stop
        except SystemExit:  # Ray's own SIGTERM handler, while Ray starts
            interrupts.leave()
        if interrupts.stop.requested:
            interrupts.leave()


class Interrupts:
    """Outside a round, nothing is unsaved and the store survives any exit, so we just go."""

    def __init__(self, last_words: str) -> None:
        self.stop = events.Stop()
        self._in_round = False
        self._last_words = last_words
        self._install()

    def notice(self, event: events.Event) -> None:
        if isinstance(event, events.RoundBegan):
            self._in_round = True
            self._install()  # starting Ray replaces the SIGTERM handler
        elif isinstance(event, events.RoundSaved):
            self._in_round = False
            if self.stop.at_once:
                self.leave()

    def leave(self) -> NoReturn:
        # Our children are an embedded Ray, whose orderly shutdown takes too long.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        with suppress(OSError, RuntimeError):
            say(f"Interrupted; run it again to resume. {self._last_words}")
            sys.stderr.flush()
        os._exit(STOPPED_SHORT)

    def _install(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP and self.stop.requested:  # a closing terminal sends several
            return
        self.stop.request(at_once=number == signal.SIGTERM or self.stop.requested)
        if not self._in_round:
            self.leave()
