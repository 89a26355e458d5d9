"""Runs a command's sampling in this process, printing its progress and handling signals.

A first Ctrl-C, or SIGHUP, waits for the calls in flight. A second Ctrl-C, or SIGTERM, saves what
has arrived and exits at once, since `ray job stop` allows only 3 s. A sweep draws its samples in
rounds, and saves all of a round's replies before it reports `RoundSaved`.
"""

import os
import signal
import sys
from contextlib import suppress
from types import FrameType
from typing import NoReturn, TypeVar

import psutil

from pipeline.cli.common import EXIT_STOPPED_SHORT
from pipeline.cli.output import progress_display, say
from pipeline.events import Event, RoundBegan, RoundSaved, Stop
from pipeline.operations.run_study import PlannedStudy, SamplingJob

Result = TypeVar("Result")


def run_in_foreground(job: SamplingJob[Result], study: PlannedStudy) -> Result:
    """Run a sampling job and return its result. If a signal stops the job, exit the process.

    The signal handlers stay installed, so that a signal during the analysis exits in the same way.
    """
    signals = _SignalHandler(exit_message=study.results_message)
    with progress_display() as printer:

        def listener(event: Event) -> None:
            with suppress(OSError):  # The terminal or the pipe may have closed.
                printer(event)
            signals.on_event(event)

        try:
            result = job(study.plan, study.store, listener, signals.stop)
        except SystemExit:  # Ray's own SIGTERM handler raises this while Ray starts.
            signals.exit_now()
        if signals.stop.requested:
            signals.exit_now()
    return result


class _SignalHandler:
    """Turns SIGINT, SIGTERM and SIGHUP into a request to stop, or into an immediate exit.

    Only during a round of sampling can there be unsaved replies. At any other time the store
    survives any exit, so a signal ends the process at once.
    """

    def __init__(self, exit_message: str) -> None:
        self.stop = Stop()
        self._is_in_round = False
        self._exit_message = exit_message
        self._install()

    def on_event(self, event: Event) -> None:
        """Track whether a round is running, and exit once it is saved if the stop is urgent."""
        if isinstance(event, RoundBegan):
            self._is_in_round = True
            self._install()  # Starting Ray replaces the SIGTERM handler.
        elif isinstance(event, RoundSaved):
            self._is_in_round = False
            if self.stop.at_once:
                self.exit_now()

    def exit_now(self) -> NoReturn:
        """Kill the child processes, say how to resume, and exit with no further clean-up."""
        # The children are the Ray that this process started, whose orderly shutdown is too slow.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        with suppress(OSError, RuntimeError):
            say(f"Interrupted; run it again to resume. {self._exit_message}")
            sys.stderr.flush()
        os._exit(EXIT_STOPPED_SHORT)

    def _install(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
            signal.signal(signal.SIGHUP, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        """Request a stop, which is urgent after SIGTERM or a second signal.

        Outside a round, exit at once. Within one, the job sees `stop` and winds up.
        """
        is_repeated = self.stop.requested
        if number == signal.SIGHUP and is_repeated:  # A closing terminal sends several.
            return
        self.stop.request(at_once=number == signal.SIGTERM or is_repeated)
        if not self._is_in_round:
            self.exit_now()
