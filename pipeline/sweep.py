"""`python -m pipeline.sweep`, also known as `mindread sweep`."""

import sys
from typing import Annotated

import typer

from pipeline import options
from pipeline.errors import STOPPED_SHORT, exit_on_error
from pipeline.terminal import say


def sweep(
    study: options.Study = "quickstart",
    out: options.Out = None,
    samples: options.Samples = None,
    budget: options.Budget = None,
    models: options.Names = None,
    scenarios: options.Names = None,
    variants: options.Names = None,
    analyze: Annotated[bool, typer.Option(help="Write the tables and report at the end.")] = True,
) -> None:
    """Draw the samples that the store lacks, then analyse them."""
    from pipeline.study.load import load_study
    from pipeline.study.location import store_location
    from pipeline.study.plan import describe_skipped, make_plan

    with exit_on_error():
        chosen = {"models": models, "scenarios": scenarios, "variants": variants}
        plan = make_plan(load_study(study, samples, budget, **chosen))

        from pipeline.sampling.preflight import checked_endpoints
        from pipeline.sampling.run import run_sweep
        from pipeline.sampling.signals import Interrupts
        from storage.reader import Store

        endpoints = checked_endpoints(plan)
        store = Store(store_location(out, plan.study.name))
        where = f"Results are in {store.files.location}"
        interrupts = Interrupts(where)
        say(f"Study {plan.study.name}: results go to {store.files.location}")
        for line in describe_skipped(plan.skipped):
            say(line)
        complete = run_sweep(plan, store, endpoints, interrupts)
    if analyze:
        from pipeline.analyze import analyze_store

        with exit_on_error(STOPPED_SHORT, where):
            where += f" and the report is {analyze_store(store)}"
    say(where if complete else f"Stopped short; run it again to resume. {where}")
    sys.exit(0 if complete else STOPPED_SHORT)


if __name__ == "__main__":
    options.make_app(sweep)()
