"""Terminal output in which names, replies and servers' messages are only ever text."""

import io
import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out escape codes and direction overrides."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_unprintable_output() -> None:
    """A name that the terminal's encoding lacks must not end a sweep."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def usd(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.4f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> None:
    """Print a table whose first `labels` columns are names, and the rest figures."""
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
    Console(width=10_000).print(table)
