"""`python -m pipeline.sweep`, also known as `mindread sweep`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from pipeline import events, options
from pipeline.errors import SweepError, store_faults_as
from pipeline.options import STOPPED_SHORT, exit_on_error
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
    analyze: Annotated[bool, typer.Option(help="Write the tables and report at the end.")] = True,
) -> None:
    """Draw the samples that the store lacks, then analyse them."""
    from pipeline.report.progress import Printer
    from pipeline.rounds import run_sweep
    from pipeline.signals import Interrupts
    from pipeline.study.load import load_study
    from pipeline.study.location import store_location
    from pipeline.study.plan import make_plan
    from storage.layout import REPORT
    from storage.reader import Store

    with exit_on_error():
        chosen = {"models": models, "scenarios": scenarios, "variants": variants}
        plan = make_plan(load_study(study, out, samples, budget, wordings, **chosen))
        store = Store(location := store_location(plan.source))
    where = f"Results are in {store.files.location}"
    interrupts = Interrupts(where)
    with exit_on_error(where), Printer() as printer:

        def listener(event: events.Event) -> None:
            with suppress(OSError):  # its terminal or its pipe may have closed
                printer(event)
            interrupts.notice(event)

        try:
            complete = run_sweep(plan, location, listener, interrupts.stop)
        except SystemExit:  # Ray's own SIGTERM handler, while Ray starts
            interrupts.leave()
        if interrupts.stop.requested:
            interrupts.leave()
    if analyze:
        from pipeline.report.console import scores_text
        from pipeline.results import analyze_store

        with exit_on_error(where), store_faults_as(SweepError):
            say(scores_text(analyze_store(store)))
        where += f" and the report is {store.files.show(REPORT)}"
    say(where if complete else f"Stopped short; run it again to resume. {where}")
    sys.exit(0 if complete else STOPPED_SHORT)


if __name__ == "__main__":
    options.make_app(sweep)()
