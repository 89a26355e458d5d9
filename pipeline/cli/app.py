"""The `mindread` command. Heavy imports wait inside each command, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline import __version__
from pipeline.analyze import analyze
from pipeline.cli import options
from pipeline.cli.data_commands import drop, import_, merge, restore, show
from pipeline.cli.options import exit_on_error
from pipeline.report.terminal import say
from pipeline.sweep import sweep
from pipeline.text import spend_text


def plan(
    study: options.Study = "quickstart",
    out: options.Out = None,
    samples: options.Samples = None,
    budget: options.Budget = None,
    wordings: options.Wordings = None,
    models: options.Names = None,
    scenarios: options.Names = None,
    variants: options.Names = None,
    batch: options.Batch = False,
    allow: options.Allow = None,
    detail: Annotated[bool, typer.Option("--detail", help="List every cell.")] = False,
    pilot: Annotated[
        int | None,
        typer.Option(metavar="N", help="First draw N samples of each model, to measure it by."),
    ] = None,
) -> None:
    """Show what a sweep would draw, cost and take. Only --pilot makes any call."""
    from pipeline.report.forecast import forecast_lines
    from pipeline.study.load import load_study
    from pipeline.study.location import store_location
    from pipeline.study.plan import make_plan
    from storage.reader import Store

    with exit_on_error():
        chosen = {"models": models, "scenarios": scenarios, "variants": variants}
        planned = make_plan(
            load_study(study, out, samples, budget, wordings, batch, allow, **chosen)
        )
        store, piloted = Store(store_location(planned.source)), None
    if pilot is not None:
        from pipeline.cli.signals import attended
        from pipeline.operations.pilot import run_pilot, unreadable

        with attended(store) as (listener, stop):
            piloted = unreadable(run_pilot(planned, store, pilot, listener, stop))
        say()
    with exit_on_error():
        say("\n".join(forecast_lines(planned, store, detail, piloted)))


def cancel(
    study: options.Study,
    out: options.Out = None,
    models: options.Names = None,
    allow: options.Allow = None,
) -> None:
    """Cancel a study's running batches, and keep what they had finished."""
    from pipeline.cli.signals import attended
    from pipeline.operations.sweep import cancel_batches
    from pipeline.study.load import load_study
    from pipeline.study.location import store_location
    from pipeline.study.plan import make_plan
    from storage.reader import Store

    with exit_on_error():
        planned = make_plan(load_study(study, out, allow=allow, models=models))
        store = Store(store_location(planned.source))
    with attended(store) as (listener, stop):
        none_left = cancel_batches(planned, store, listener, stop)
    raise typer.Exit(0 if none_left else options.STOPPED_SHORT)


def status(directory: options.StoreFolder) -> None:
    """Show a store's progress, spend and errors."""
    from pipeline.report.status import status_text
    from storage.reader import Store

    with exit_on_error():
        say(status_text(Store(directory)))


def settle(
    directory: options.StoreFolder,
    billed: Annotated[
        float, typer.Option(metavar="USD", help="What you were billed for all its sweeps so far.")
    ],
) -> None:
    """Replace a store's unconfirmed spend by what the provider's bill shows."""
    from pipeline.operations.settlement import settle_store
    from storage.reader import Store

    with exit_on_error():
        before, after = settle_store(Store(directory), billed)
    say(f"Spend was {spend_text(before)}. It is now {spend_text(after)}.")


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("study.yaml"),
    source: Annotated[
        str | None, typer.Option("--from", metavar="DIR", help="Write this store's study.")
    ] = None,
) -> None:
    """Write a commented starter study that runs as it is, or a store's own."""
    import shlex

    from pipeline.operations.init import write_study

    with exit_on_error():
        path = path / "study.yaml" if path.is_dir() else path
        risks = write_study(path, source)
    command = shlex.join(["mindread", "sweep", str(path), *(["--out", source] if source else [])])
    say("\n".join([f"Wrote {path}. Run it with: {command}", *risks]))


app = options.make_app(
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
