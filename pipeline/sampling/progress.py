"""Live bars in a terminal; a plain line now and then in a log."""

import sys
import time
from collections.abc import Mapping
from types import TracebackType

from rich import progress
from rich.console import Console

from pipeline.terminal import duration, printable, say

_LOG_EVERY_S = 15.0


class Progress:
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

    def __enter__(self) -> "Progress":
        self._bars.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if self._live:
            self._bars.stop()

    @property
    def samples_per_s(self) -> float:
        return sum(task.speed or 0 for task in self._bars.tasks if not task.finished)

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
