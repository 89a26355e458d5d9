"""The commands that run or write a study: sweep, plan, cancel and init.

A study says which models, scenarios and variants to sample. Each command builds the options of its
operation, runs it and prints the outcome. Imports wait inside the commands, so `--help` is quick.

A store is the folder that holds a study's replies. It also holds the study, and so can be given in
place of a study file. A cell is one model, scenario and variant.
"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.common import EXIT_STOPPED_SHORT, AnalyzeOption, WordingsOption, exit_on_error
from pipeline.cli.output import say

StudyArgument = Annotated[
    str, typer.Argument(help="A study file, a bundled study's name, or a store.")
]
OutOption = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A folder or s3:// URI. Default: ~/mindread/<study name>."),
]
SamplesOption = Annotated[
    str | None,
    typer.Option(metavar="N", help="How many samples to have of each role of each prompt."),
]
BudgetOption = Annotated[
    str | None,
    typer.Option(metavar="USD|none", help="A hard cap on the store's spend, past sweeps included."),
]
BatchOption = Annotated[bool, typer.Option("--batch", help="Use batch APIs, at half the price.")]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODEL", help="Let a store's study send this model's key, or run its code."
    ),
]
NamesOption = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Run only these, into the same store.")
]


def sweep(
    study: StudyArgument = "quickstart",
    out: OutOption = None,
    samples: SamplesOption = None,
    budget: BudgetOption = None,
    wordings: WordingsOption = None,
    models: NamesOption = None,
    scenarios: NamesOption = None,
    variants: NamesOption = None,
    batch: BatchOption = False,
    wait: Annotated[bool, typer.Option(help="Wait for batches, or leave them running.")] = True,
    analyze: AnalyzeOption = True,
    allow: AllowOption = None,
) -> None:
    """Draw the samples that the store lacks, then analyse them."""
    from pipeline.cli.foreground import run_in_foreground
    from pipeline.operations.run_study import SweepOptions, sweep_study
    from pipeline.study.file.load import LoadOptions

    overrides = LoadOptions(
        samples=samples,
        budget=budget,
        wordings=wordings,
        batch=batch,
        allow=allow,
        models=models,
        scenarios=scenarios,
        variants=variants,
    )
    options = SweepOptions(study=study, out=out, overrides=overrides, wait=wait, analyze=analyze)
    with exit_on_error():
        outcome = sweep_study(options, run_in_foreground)
        summary = outcome.summary()
    say(summary)
    if not outcome.complete:
        raise typer.Exit(EXIT_STOPPED_SHORT)


def plan(
    study: StudyArgument = "quickstart",
    out: OutOption = None,
    samples: SamplesOption = None,
    budget: BudgetOption = None,
    wordings: WordingsOption = None,
    models: NamesOption = None,
    scenarios: NamesOption = None,
    variants: NamesOption = None,
    batch: BatchOption = False,
    allow: AllowOption = None,
    detail: Annotated[bool, typer.Option("--detail", help="List every cell.")] = False,
    pilot: Annotated[
        int | None,
        typer.Option(metavar="N", help="First draw N samples of each model, to measure it by."),
    ] = None,
    detect: Annotated[
        str | None,
        typer.Option(
            metavar="D",
            help="Show the sizes that would detect this difference. 0.1 is ten points, or 0.1 nats.",
        ),
    ] = None,
) -> None:
    """Show what a sweep would draw, cost, take and detect. Only --pilot makes any call."""
    from pipeline.cli.foreground import run_in_foreground
    from pipeline.operations.run_study import PlanOptions, forecast_study
    from pipeline.study.file.load import LoadOptions

    overrides = LoadOptions(
        samples=samples,
        budget=budget,
        wordings=wordings,
        batch=batch,
        allow=allow,
        models=models,
        scenarios=scenarios,
        variants=variants,
    )
    options = PlanOptions(
        study=study, out=out, overrides=overrides, detail=detail, pilot_samples=pilot, detect=detect
    )
    with exit_on_error():
        forecast = forecast_study(options, run_in_foreground)
        if pilot is not None:
            say()  # A blank line separates the pilot's progress from the forecast.
        say(forecast.text)


def cancel(
    study: StudyArgument,
    out: OutOption = None,
    models: NamesOption = None,
    allow: AllowOption = None,
) -> None:
    """Cancel a study's running batches, and keep what they had finished."""
    from pipeline.cli.foreground import run_in_foreground
    from pipeline.operations.run_study import StudyOptions, cancel_study
    from pipeline.study.file.load import LoadOptions

    options = StudyOptions(study=study, out=out, overrides=LoadOptions(models=models, allow=allow))
    with exit_on_error():
        all_cancelled = cancel_study(options, run_in_foreground)
    if not all_cancelled:
        raise typer.Exit(EXIT_STOPPED_SHORT)


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("study.yaml"),
    source: Annotated[
        str | None, typer.Option("--from", metavar="DIR", help="Write this store's study.")
    ] = None,
) -> None:
    """Write a commented starter study that runs as it is, or a store's own."""
    from pipeline.operations.init import InitOptions, write_study

    with exit_on_error():
        written = write_study(InitOptions(path=path, from_store=source))
    sweep_command = ["mindread", "sweep", str(written.path)]
    if source:
        sweep_command += ["--out", source]
    say(f"Wrote {written.path}. Run it with: {shlex.join(sweep_command)}")
    for warning in written.warnings:
        say(warning)
