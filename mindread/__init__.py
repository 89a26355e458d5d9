"""Can a language model predict its own copy? docs/python.md describes this API."""

from mindread import _clash  # noqa: F401 (it must come before `pipeline`)

# isort: split
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

import polars as pl

from mindread import events
from mindread.data import drop, import_file, merge, restore, show
from pipeline import __version__
from pipeline.analysis.compare import compare
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.operations.background import sweep_in_background
from pipeline.operations.drop import Dropped
from pipeline.operations.merge import Added
from pipeline.operations.results import Results, analyze_store
from pipeline.operations.reward import kl_reward
from pipeline.operations.settlement import settle_store
from pipeline.operations.sweep import cancel_batches, run_sweep
from pipeline.reading.answers import OwnReader, read_texts
from pipeline.report.console import scores_text
from pipeline.report.progress import Printer
from pipeline.report.terminal import say
from pipeline.study.load import load_reading, load_study
from pipeline.study.location import store_location
from pipeline.study.plan import make_plan
from storage.reader import Store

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
    study: str | os.PathLike[str] | Mapping[str, Any] = "quickstart",
    out: str | os.PathLike[str] | None = None,
    *,
    samples: int | None = None,
    budget: float | Literal["none"] | None = None,
    wordings: int | None = None,
    models: str | Sequence[str] | None = None,
    scenarios: str | Sequence[str] | None = None,
    variants: str | Sequence[str] | None = None,
    batch: bool = False,
    wait: bool = True,
    analyze: bool = True,
    allow: str | Sequence[str] | None = None,
    verbose: bool = False,
    on_event: events.Listener | None = None,
) -> Results:
    """Draw the samples that the store lacks, then analyse them.

    `study` is a file, a bundled study's name, a store, or a dict with a study file's keys. A sweep that
    stops short returns too: see `complete` and `problems`. `verbose` prints as the command does.
    A `budget` stays with the store until another is given, or "none".
    """
    with store_faults_as(InputError):
        chosen = {"models": models, "scenarios": scenarios, "variants": variants}
        plan = make_plan(load_study(study, out, samples, budget, wordings, batch, allow, **chosen))
    location, problems = store_location(plan.source), []
    with Printer() if verbose else nullcontext() as printer:

        def listener(event: events.Event) -> None:
            if isinstance(event, events.Problem):
                problems.append(event.text)
            for other in (printer, on_event):
                if other is not None:
                    other(event)

        complete = sweep_in_background(partial(run_sweep, wait=wait), plan, location, listener)
    if analyze:
        with store_faults_as(SweepError):
            analysis = analyze_store(Store(location))
        if verbose:
            say(scores_text(analysis))
    return Results(location, complete, problems)


def cancel(
    study: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    models: str | Sequence[str] | None = None,
    allow: str | Sequence[str] | None = None,
) -> bool:
    """Cancel a study's running batches, and keep what they had finished. True if none is left."""
    with store_faults_as(InputError):
        plan = make_plan(load_study(study, out, allow=allow, models=models))
    return sweep_in_background(cancel_batches, plan, store_location(plan.source), lambda _: None)


def analyze(
    store: str | os.PathLike[str],
    *,
    smoothing: float | None = None,
    readers: Mapping[str, OwnReader] | None = None,
    out: str | os.PathLike[str] | None = None,
    all: bool = False,
    verbose: bool = False,
) -> Results:
    """Write a store's tables and report. `readers` maps a scenario to a function of your own,
    which takes a reply's text and gives its label or None. `all` also counts what is retired."""
    with store_faults_as(InputError):
        analysis = analyze_store(Store(store), smoothing, readers, out, include_retired=all)
    if verbose:
        say(scores_text(analysis))
    return Results(store if out is None else out)


def load(store: str | os.PathLike[str]) -> Results:
    """A store's tables as last written."""
    return Results(store)


def settle(store: str | os.PathLike[str], billed: float) -> None:
    """Replace a store's unconfirmed spend. `billed` is the USD billed for all its sweeps so far."""
    with store_faults_as(InputError):
        settle_store(Store(store), billed)


def read_answers(
    texts: Iterable[str | None], *, role: str = "actor", stated: bool = False, **reading_keys: Any
) -> pl.DataFrame:
    """The `label`, `reason` and `rule` of each text, by a scenario's `answer`, `options`,
    `aliases`, `filler`, `grid`, `range` and `pattern`. `stated` reads percentages, and for code
    `role` says whether it is the function's or the caller's."""
    return read_texts(texts, load_reading(reading_keys, role, stated))
