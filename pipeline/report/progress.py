"""A sweep's events in a terminal: live bars, or in a log a plain line now and then."""

import sys
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager

from rich import progress
from rich.console import Console

from pipeline import events
from pipeline.report.terminal import say, warn
from pipeline.text import duration, printable, usd

_LOG_EVERY_S, _LONGEST_PAUSE_S = 15.0, 900.0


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
            case events.Progress(drawn, spent_usd) if self._bars:
                self._bars.update(drawn, spent_usd)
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
            progress.TextColumn("{task.fields[spent]}", markup=False),
            console=Console(),
            speed_estimate_period=60,
            disable=not self._live,
        )
        self._tasks = {
            name: self._bars.add_task(printable(name), total=total, rate="", spent="")
            for name, total in totals.items()
        }
        self._next_line_at = time.monotonic() + _LOG_EVERY_S / 3
        self._logged: Mapping[str, int] | None = None
        self._pause_s = _LOG_EVERY_S
        self._bars.start()

    def stop(self) -> None:
        if self._live:
            self._bars.stop()

    def update(self, drawn: Mapping[str, int], spent_usd: float) -> None:
        spent = spent_shown = f"{usd(spent_usd)} spent" if spent_usd else ""
        for (name, task_id), task in zip(self._tasks.items(), self._bars.tasks, strict=True):
            rate = f"{task.speed:,.1f}/s" if task.speed else ""
            self._bars.update(task_id, completed=drawn.get(name, 0), rate=rate, spent=spent)
            spent = ""  # once, as it is that of all
        if not self._live and time.monotonic() >= self._next_line_at:
            # A wait for batches may show nothing new for hours.
            is_same, self._logged = drawn == self._logged, dict(drawn)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S) if is_same else _LOG_EVERY_S
            self._next_line_at = time.monotonic() + self._pause_s
            if lines := [_line(task) for task in self._bars.tasks if not task.finished]:
                say("; ".join(filter(None, [*lines, spent_shown])))


def _line(task: progress.Task) -> str:
    line = f"{task.description}: {task.completed:,.0f}/{task.total:,.0f}"
    if task.speed and task.time_remaining is not None:
        line += f", {task.speed:,.1f}/s, {duration(task.time_remaining)} left"
    return line
