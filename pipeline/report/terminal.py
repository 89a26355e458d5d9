"""Terminal output in which names, replies and servers' messages are only ever text."""

import sys
from collections.abc import Iterable, Sequence

from pipeline.text import printable


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> str:
    """A table whose first `labels` columns are names, and the rest figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="left" if position < labels else "right")
    for row in rows:
        table.add_row(*(Text(printable(str(value))) for value in row))
    # Never narrowed to fit: a number that is cut short is a wrong number.
    console = Console(width=10_000, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(table)
    return captured.get().rstrip("\n")
