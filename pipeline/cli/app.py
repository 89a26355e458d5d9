"""The `mindread` command, with all its subcommands."""

from typing import Annotated

import typer

from pipeline import __version__
from pipeline.cli.common import make_app
from pipeline.cli.output import say
from pipeline.cli.store_commands import (
    analyze,
    drop,
    import_,
    merge,
    restore,
    settle,
    show,
    status,
)
from pipeline.cli.study_commands import cancel, init, plan, sweep

app = make_app(
    sweep, analyze, plan, show, status, import_, merge, drop, restore, cancel, settle, init
)


@app.callback(invoke_without_command=True, no_args_is_help=True)
def main(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Measure whether a language model can predict its own copy."""
    if version:
        say(f"mindread {__version__}")
        raise typer.Exit
