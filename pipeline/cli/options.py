"""What the commands share: arguments, exit statuses and start-up."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from mindread_launcher import import_own_packages
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.report.terminal import warn

STOPPED_SHORT = 1
BAD_INPUT = 2

Study = Annotated[str, typer.Argument(help="A study file, a bundled study's name, or a store.")]
StoreFolder = Annotated[str, typer.Argument(metavar="DIR", help="A store: a folder or s3:// URI.")]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A folder or s3:// URI. Default: ~/mindread/<study name>."),
]
Samples = Annotated[str | None, typer.Option(metavar="N", help="Samples per role of each prompt.")]
Wordings = Annotated[str | None, typer.Option(metavar="N", help="Use up to this many wordings.")]
Budget = Annotated[
    str | None,
    typer.Option(metavar="USD|none", help="A hard cap on the store's total spend, from now on."),
]
Batch = Annotated[bool, typer.Option("--batch", help="Use batch APIs, at half the price.")]
Analyze = Annotated[bool, typer.Option(help="Write the tables and report at the end.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODEL", help="Let a store's study send this model's key, or run its code."
    ),
]
Names = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Run only these, into the same store.")
]


def make_app(*commands: Callable[..., Any]) -> typer.Typer:
    import_own_packages()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not end a sweep.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer's own tracebacks can show local variables, and so keys.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command(command.__name__.rstrip("_"))(command)
    return app


@contextmanager
def exit_on_error(last_words: str = "") -> Iterator[None]:
    try:
        with store_faults_as(InputError):
            yield
    except InputError as error:
        warn(f"error: {error}")
        sys.exit(BAD_INPUT)
    except SweepError as error:
        warn(f"error: {error}\n{last_words}")
        sys.exit(STOPPED_SHORT)
