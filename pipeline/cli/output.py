"""Printing to the terminal. Control codes are escaped, so names and replies are only ever text."""

import sys
from typing import TYPE_CHECKING

from pipeline.text import printable

if TYPE_CHECKING:
    from pipeline.report.progress import ProgressDisplay


def say(text: str = "") -> None:
    """Print a line to standard output."""
    print(printable(text), flush=True)


def warn(text: str) -> None:
    """Print a line to standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def progress_display() -> "ProgressDisplay":
    """Return a context manager that prints a sweep's events, with live bars in a terminal."""
    # Rich is slow to import, and most commands show no progress.
    from rich.console import Console

    from pipeline.report.progress import ProgressDisplay

    console = Console() if sys.stdout.isatty() else None
    return ProgressDisplay(say=say, warn=warn, live_console=console)
