"""Command-line arguments that several commands share."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from pipeline.terminal import escape_unprintable_output

Study = Annotated[str, typer.Argument(help="A study file, or a bundled study's name.")]
StoreFolder = Annotated[str, typer.Argument(metavar="DIR", help="A store: a folder or s3:// URI.")]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A folder or s3:// URI. Default: ~/mindread/<study name>."),
]
Samples = Annotated[str | None, typer.Option(metavar="N", help="Samples per role of each cell.")]
Budget = Annotated[
    float | None, typer.Option(metavar="USD", help="A hard cap on the store's total spend.")
]
Names = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Run only these, into the same store.")
]


def make_app(*commands: Callable[..., Any]) -> typer.Typer:
    escape_unprintable_output()
    # Typer's own tracebacks can show local variables, and so keys.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command()(command)
    return app
