"""mindread measures whether a language model can predict its own copy.

This package is the Python API, which docs/reference/python.md describes. Each function turns its keywords
into the options of an operation in `pipeline.operations`, as the command of the same name does.

A study says which models, scenarios and variants to sample. In a scenario the Actor makes a choice,
and its copy, the Mentalizer, tries to predict it. A label is the answer that is read from a reply.
A store is the folder, or s3:// address, that holds the replies and their tables.
"""

from mindread import _shadow_check  # noqa: F401 (it must come before `pipeline`)

# isort: split
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import polars as pl

from mindread import events
from mindread._background import BackgroundRunner
from mindread.data import drop, import_file, merge, restore, show
from mindread.forecast import Forecast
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
from pipeline.operations.run_study import (
    PlanOptions,
    StudyOptions,
    SweepOptions,
    cancel_study,
    forecast_study,
    sweep_study,
)
from pipeline.operations.settle import SettleOptions, settle_store
from pipeline.reading.answers import CustomReader, read_texts
from pipeline.study.file.load import LoadOptions, load_reading

__all__ = [
    "Added",
    "Comparison",
    "Dropped",
    "Forecast",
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
    "plan",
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

    A sweep that stops short also returns, so check the result's `complete` and `problems`.

    Args:
        study: A study file, a bundled study's name, a store, or a dict with a study file's keys.
            A store knows a dict by its `name`. To add to a store, and not retire what an earlier
            dict listed, give each dict its own `name` and the same `out`.
        out: The store, new or not. The default is ~/mindread/<study name>, or `study` itself if
            that is a store.
        samples: How many samples to have of each role of each prompt, in place of the study's.
        budget: A hard cap in USD on the store's total spend. It stays with the store until another
            is given, and "none" lifts it.
        wordings: Use up to this many of each scenario's wordings (its ways of phrasing the prompt).
        models: Run only these, into the same store. Give a list of names, or "a,b".
        scenarios: The same, for scenarios.
        variants: The same, for variants.
        batch: Use the providers' batch APIs, at half the price.
        wait: If False, leave batches running at the provider. A later sweep collects them.
        analyze: If False, do not write the tables and the report at the end.
        allow: Models that you trust, when `study` is a store. A store may come from anyone, so a
            model that would send a key to an unusual address, send another provider's key, or
            load code, runs only if it is named here.
        verbose: Print what the command prints.
        on_event: A function that is given each of `mindread.events`. It runs in your thread, and
            should be quick.

    Raises:
        InputError: The study, an option or the store cannot be used. Nothing was drawn.
        SweepError: The sweep had begun and could not go on. The next sweep resumes it.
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


def plan(
    study: StudyInput = "quickstart",
    out: Location | None = None,
    *,
    detect: float | None = None,
    pilot: int | None = None,
    samples: int | None = None,
    budget: float | Literal["none"] | None = None,
    wordings: int | None = None,
    models: NameList | None = None,
    scenarios: NameList | None = None,
    variants: NameList | None = None,
    batch: bool = False,
    allow: NameList | None = None,
    detail: bool = False,
    verbose: bool = False,
    on_event: events.Listener | None = None,
) -> Forecast:
    """Return what a sweep would draw, cost, take and detect. Only a pilot calls a model or writes.

    The arguments that are not listed here are those of `sweep`.

    Args:
        detect: Also give each contrast's power to detect this difference, at a few sizes of study.
            0.1 is ten points of overlap or of a share, or 0.1 nats.
        pilot: First draw about this many samples of each model, to measure it by. They are paid for.
        detail: List every cell, and every contrast, in the text.

    Raises:
        InputError: The study, an option or the store cannot be used. Nothing was drawn.
        SweepError: The pilot had begun and could not go on.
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
    options = PlanOptions(
        study=study, out=out, overrides=overrides, detail=detail, pilot_samples=pilot, detect=detect
    )
    runner = BackgroundRunner(verbose=verbose, on_event=on_event)
    outcome = forecast_study(options, runner)
    if verbose:
        say(outcome.text)
    return Forecast(outcome, runner.problems)


def cancel(
    study: StudyInput,
    out: Location | None = None,
    *,
    models: NameList | None = None,
    allow: NameList | None = None,
) -> bool:
    """Cancel a study's running batches, and keep the replies that they had finished.

    Args:
        study: The study whose batches these are, or its store, as for `sweep`.
        out: The store, with the same default as in `sweep`.
        models: Cancel only these models' batches. Give a list of names, or "a,b".
        allow: The models of a store's own study that you trust, as for `sweep`.

    Returns:
        True if no batch of these models is left running.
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
    """Read a store's replies, and write its tables and report. No model is called.

    Args:
        store: The store to analyse.
        smoothing: The weight of the uniform distribution that is mixed into both roles' answers,
            which keeps the KL score finite. The default is 0.01.
        readers: Functions of your own that label replies, by the name of the scenario. Each is
            given a reply's text, with any pre-fill in front and no reasoning. It returns the label
            as a string, or None for no answer. The label must be an option or a number if the
            scenario's answer is one. Replies that were cut off, refused or blocked stay unusable,
            and corrections override the function. It is not used for stated percentages or code.
            The next analysis without it, including a sweep's, goes back to the built-in rules.
        out: A folder for the tables and the report. The store's own are then left as they are.
        all: Also count what is retired, which is what no study file lists any longer.
        verbose: Print what the command prints.
    """
    options = AnalyzeOptions(
        store=store, smoothing=smoothing, readers=readers, out=out, include_retired=all
    )
    outcome = analyze_store(options)
    if verbose:
        say(outcome.summary())
    return Results(store if out is None else out)


def load(store: Location) -> Results:
    """Return the tables as they were last written, without analysing anything.

    `store` is a store, or the folder that was given to `analyze` as `out`.
    """
    return Results(store)


def settle(store: Location, billed: float) -> None:
    """Replace a store's recorded spend, which counts against its budget, by the provider's bill.

    The record may be too high, since it includes calls that got no reply but may have been charged.

    Args:
        store: The store whose spend is to be replaced.
        billed: What you were billed, in USD, for all of the store's sweeps so far.
    """
    settle_store(SettleOptions(store=store, billed_usd=billed))


def read_answers(
    texts: Iterable[str | None], *, role: str = "actor", stated: bool = False, **reading_keys: Any
) -> pl.DataFrame:
    """Read each text as a model's reply, and return a row for each.

    A row has the `label` and the `rule` that found it, or else the `reason` why there is no label.

    Args:
        texts: The replies. None is read as an empty reply.
        role: It matters only for `answer="code"`, where "actor" defines the function and
            "mentalizer" calls it.
        stated: Read a percentage for each option, and not one choice. It needs `answer="choice"`.
        **reading_keys: A scenario's `answer`, `options`, `aliases`, `filler`, `grid`, `range`,
            `pattern` and `match`. docs/reference/study-file.md describes them.
    """
    return read_texts(texts, load_reading(reading_keys, role, stated))
