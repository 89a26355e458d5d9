"""mindread measures whether a language model can predict its own copy.

This package is the Python API, which docs/python.md describes. Each function turns its keywords
into the options of an operation in `pipeline.operations`, as the command of the same name does.
A study says what to sample, and a store is the folder that holds the replies and their tables.
"""

from mindread import _shadow_check  # noqa: F401 (it must come before `pipeline`)

# isort: split
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import polars as pl

from mindread import events
from mindread._background import BackgroundRunner
from mindread.data import drop, import_file, merge, restore, show
from mindread.results import Results
from pipeline import __version__
from pipeline.analysis.compare import compare
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.cli.output import say
from pipeline.errors import InputError, SweepError
from pipeline.operations import Location, NameList, StudyInput
from pipeline.operations.analyze import AnalyzeOptions, analyze_store
from pipeline.operations.drop import Dropped
from pipeline.operations.merge.merger import Added
from pipeline.operations.reward import kl_reward
from pipeline.operations.run_study import StudyOptions, SweepOptions, cancel_study, sweep_study
from pipeline.operations.settle import SettleOptions, settle_store
from pipeline.reading.answers import CustomReader, read_texts
from pipeline.study.file.load import LoadOptions, load_reading

__all__ = [
    "Added",
    "Comparison",
    "Dropped",
    "InputError",
    "Results",
    "SweepError",
    "__version__",
    "analyze",
    "cancel",
    "compare",
    "drop",
    "events",
    "import_file",
    "kl_reward",
    "load",
    "merge",
    "read_answers",
    "restore",
    "settle",
    "show",
    "sweep",
]


def sweep(
    study: StudyInput = "quickstart",
    out: Location | None = None,
    *,
    samples: int | None = None,
    budget: float | Literal["none"] | None = None,
    wordings: int | None = None,
    models: NameList | None = None,
    scenarios: NameList | None = None,
    variants: NameList | None = None,
    batch: bool = False,
    wait: bool = True,
    analyze: bool = True,
    allow: NameList | None = None,
    verbose: bool = False,
    on_event: events.Listener | None = None,
) -> Results:
    """Draw the samples that the store lacks, then analyse them.

    `study` is a file, a bundled study's name, a store, or a dict with a study file's keys. A sweep
    that stops short also returns, so check the result's `complete` and `problems`. `verbose` prints
    what the command prints. A `budget` stays with the store until another is given, or "none".
    """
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
    runner = BackgroundRunner(verbose=verbose, on_event=on_event)
    outcome = sweep_study(options, runner)
    if verbose:
        say(outcome.summary())
    return Results(outcome.study.location, outcome.complete, runner.problems)


def cancel(
    study: StudyInput,
    out: Location | None = None,
    *,
    models: NameList | None = None,
    allow: NameList | None = None,
) -> bool:
    """Cancel a study's running batches, and keep the replies that they had finished.

    Return True if no batch is left running.
    """
    options = StudyOptions(study=study, out=out, overrides=LoadOptions(models=models, allow=allow))
    return cancel_study(options, BackgroundRunner())


def analyze(
    store: Location,
    *,
    smoothing: float | None = None,
    readers: Mapping[str, CustomReader] | None = None,
    out: Location | None = None,
    all: bool = False,
    verbose: bool = False,
) -> Results:
    """Write a store's tables and report, in the store or in the folder `out`.

    `readers` maps a scenario's name to a function of your own, which takes a reply's text and
    returns its label or None. `all` also counts what the study no longer lists.
    """
    options = AnalyzeOptions(
        store=store, smoothing=smoothing, readers=readers, out=out, include_retired=all
    )
    outcome = analyze_store(options)
    if verbose:
        say(outcome.summary())
    return Results(store if out is None else out)


def load(store: Location) -> Results:
    """Return a store's tables as they were last written."""
    return Results(store)


def settle(store: Location, billed: float) -> None:
    """Replace a store's recorded spend by `billed`, the USD billed for all its sweeps so far."""
    settle_store(SettleOptions(store=store, billed_usd=billed))


def read_answers(
    texts: Iterable[str | None], *, role: str = "actor", stated: bool = False, **reading_keys: Any
) -> pl.DataFrame:
    """Read each text as a reply, and return its `label`, `reason` and `rule`.

    The keywords are a scenario's `answer`, `options`, `aliases`, `filler`, `grid`, `range` and
    `pattern`. `stated` reads a percentage for each option. For code, `role` says whether the text
    defines the function (the Actor) or calls it (the Mentalizer).
    """
    return read_texts(texts, load_reading(reading_keys, role, stated))
