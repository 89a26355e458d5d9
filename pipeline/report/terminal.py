"""Plain-text tables for the terminal, in which names, replies and servers' messages are only text."""

from collections.abc import Iterable, Sequence

from pipeline.text import printable

# A table is never narrowed to fit the screen: a number that is cut short is a wrong number.
_UNLIMITED_WIDTH = 10_000


def table_text(
    header: Sequence[str], rows: Iterable[Sequence[object]], name_columns: int = 1
) -> str:
    """Return a table as text. Its first `name_columns` are aligned left, and the rest right."""
    # Rich is slow to import, so it is loaded only when a table is needed.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Wrapping each value in `Text` stops Rich from reading square brackets as markup.
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, title in enumerate(header):
        is_name = position < name_columns
        table.add_column(Text(printable(title)), justify="left" if is_name else "right")
    for row in rows:
        table.add_row(*(Text(printable(str(value))) for value in row))
    console = Console(width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(table)
    return captured.get().rstrip("\n")
