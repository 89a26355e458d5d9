"""`python -m pipeline.sweep`, also known as `mindread sweep`."""

import sys
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.options import STOPPED_SHORT, exit_on_error
from pipeline.errors import SweepError, store_faults_as
from pipeline.report.terminal import say


def sweep(
    study: options.Study = "quickstart",
    out: options.Out = None,
    samples: options.Samples = None,
    budget: options.Budget = None,
    wordings: options.Wordings = None,
    models: options.Names = None,
    scenarios: options.Names = None,
    variants: options.Names = None,
    batch: options.Batch = False,
    wait: Annotated[bool, typer.Option(help="Wait for batches, or leave them running.")] = True,
    analyze: options.Analyze = True,
    allow: options.Allow = None,
) -> None:
    """Draw the samples that the store lacks, then analyse them."""
    from pipeline.cli.signals import attended
    from pipeline.operations.sweep import run_sweep
    from pipeline.report.unfinished import why_unfinished
    from pipeline.study.load import load_study
    from pipeline.study.location import store_location
    from pipeline.study.plan import make_plan
    from storage.layout import REPORT
    from storage.reader import Store

    with exit_on_error():
        chosen = {"models": models, "scenarios": scenarios, "variants": variants}
        plan = make_plan(load_study(study, out, samples, budget, wordings, batch, allow, **chosen))
        store = Store(store_location(plan.source))
    where = f"Results are in {store.files.location}"
    with attended(store) as (listener, stop):
        complete = run_sweep(plan, store, listener, stop, wait)
    if analyze:
        from pipeline.operations.results import analyze_store
        from pipeline.report.console import scores_text

        with exit_on_error(where), store_faults_as(SweepError):
            say(scores_text(analyze_store(store)))
        where += f" and the report is {store.files.show(REPORT)}"
    with exit_on_error(where):
        reasons = [] if complete else ["Stopped short.", *why_unfinished(store.runs())]
    say("\n".join([*reasons, where]))
    sys.exit(0 if complete else STOPPED_SHORT)


if __name__ == "__main__":
    options.make_app(sweep)()
