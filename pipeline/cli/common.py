"""What the commands share: their start-up, some arguments, and their exit statuses."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from mindread_launcher import import_own_packages
from pipeline.cli.output import warn
from pipeline.errors import InputError, SweepError, store_faults_as

EXIT_STOPPED_SHORT = 1  # The work began and is unfinished. Running the command again resumes it.
EXIT_BAD_INPUT = 2  # Nothing was done.

WordingsOption = Annotated[
    str | None, typer.Option(metavar="N", help="Use up to this many wordings.")
]
AnalyzeOption = Annotated[bool, typer.Option(help="Write the tables and report at the end.")]


def make_app(*commands: Callable[..., None]) -> typer.Typer:
    """Prepare this process to run commands, and return a Typer app with the given commands.

    A command is named after its function, without the trailing underscore of `import_`.
    """
    import_own_packages()  # A `pipeline.py` or `storage` of the user's must not hide mindread's.
    # Without this, OpenBLAS's idle threads spin after its import and after each call.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    atexit.register(gc.freeze)  # Looking for cycles among all objects would delay the exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Printing a character that the terminal's encoding lacks must not end a sweep.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer's own tracebacks can show local variables, and so API keys.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command(command.__name__.rstrip("_"))(command)
    return app


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Print any error that is meant for the user, with no traceback, and exit with its status."""
    try:
        with store_faults_as(InputError):
            yield
    except InputError as error:
        warn(f"error: {error}")
        sys.exit(EXIT_BAD_INPUT)
    except SweepError as error:
        # An operation's notes say what it had done before it failed.
        notes = getattr(error, "__notes__", [])
        warn("\n".join([f"error: {error}", *notes]))
        sys.exit(EXIT_STOPPED_SHORT)
