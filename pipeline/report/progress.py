"""A sweep's events in a terminal: live bars, or in a log a plain line now and then."""

import sys
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager

from rich import progress
from rich.console import Console

from pipeline import events
from pipeline.report.terminal import say, warn
from pipeline.text import duration, printable

_LOG_EVERY_S = 15.0


class Printer(AbstractContextManager["Printer"]):
    def __init__(self) -> None:
        self._bars: _Bars | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Notice(text):
                say(text)
            case events.Problem(text):
                warn(text)
            case events.RoundBegan(missing):
                self._bars = _Bars(missing)
            case events.Progress(drawn) if self._bars:
                self._bars.update(drawn)
            case events.RoundSaved():
                self.__exit__()

    def __exit__(self, *error: object) -> None:
        if self._bars is not None:
            self._bars.stop()
            self._bars = None


class _Bars:
    def __init__(self, totals: Mapping[str, int]) -> None:
        self._live = sys.stdout.isatty()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[rate]}", markup=False),
            progress.TimeRemainingColumn(),
            console=Console(),
            speed_estimate_period=60,
            disable=not self._live,
        )
        self._tasks = {
            name: self._bars.add_task(printable(name), total=total, rate="")
            for name, total in totals.items()
        }
        self._next_line_at = time.monotonic() + _LOG_EVERY_S / 3
        self._bars.start()

    def stop(self) -> None:
        if self._live:
            self._bars.stop()

    def update(self, drawn: Mapping[str, int]) -> None:
        for (name, task_id), task in zip(self._tasks.items(), self._bars.tasks, strict=True):
            rate = f"{task.speed:,.1f}/s" if task.speed else ""
            self._bars.update(task_id, completed=drawn.get(name, 0), rate=rate)
        if not self._live and time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _LOG_EVERY_S
            if lines := [_line(task) for task in self._bars.tasks if not task.finished]:
                say("; ".join(lines))


def _line(task: progress.Task) -> str:
    line = f"{task.description}: {task.completed:,.0f}/{task.total:,.0f}"
    if task.speed and task.time_remaining is not None:
        line += f", {task.speed:,.1f}/s, {duration(task.time_remaining)} left"
    return line
