"""The operations that run a study: sweep it, forecast its cost, or cancel its batches.

Each loads the study, expands it into a plan of the cells (model, scenario and variant) and prompts
to sample, and opens its store. The part that calls models is a `SamplingJob`. The command line or
the Python API passes in a `JobRunner`, which decides where that job runs, who hears its events and
what stops it. A pilot is a small trial sweep that measures each model for the forecast.

The sampler and the analysis are slow to import, so each operation imports only those that it uses.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.events import Listener, Stop
from pipeline.operations import Location, StudyInput
from pipeline.report.unfinished import explain_unfinished
from pipeline.study.file.load import LoadOptions, load_study
from pipeline.study.plan.planner import Plan, make_plan
from pipeline.study.reconcile.location import store_location
from storage.reader import Store

if TYPE_CHECKING:
    from pipeline.operations.analyze import AnalysisOutcome
    from pipeline.operations.pilot import PilotSummary
    from pipeline.report.power import PowerPlan

Result = TypeVar("Result")

# Work that calls models. It reports to the listener, and winds up once a stop is requested. It
# must be picklable, since it may run in another process.
SamplingJob = Callable[[Plan, Store, Listener, Stop], Result]


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """Which study to run, where its store is, and what to change in it for this command."""

    study: StudyInput  # A study file, a bundled study's name, a store or a dict.
    out: Location | None = None  # None means the study's folder under ~/mindread.
    overrides: LoadOptions = field(default_factory=LoadOptions)  # Such as --samples and --models.


@dataclass(frozen=True, kw_only=True)
class SweepOptions(StudyOptions):
    """The options of `sweep_study`."""

    wait: bool = True  # False leaves batches running at the provider.
    analyze: bool = True  # Write the tables and the report at the end.


@dataclass(frozen=True, kw_only=True)
class PlanOptions(StudyOptions):
    """The options of `forecast_study`."""

    detail: bool = False  # List every cell.
    pilot_samples: int | None = None  # First draw about this many samples of each model.
    detect: float | str | None = None  # Also give each contrast's power to detect this difference.


@dataclass(frozen=True)
class PlannedStudy:
    """A study's plan, and the location of its store. It can be sent to another process."""

    plan: Plan
    location: str

    @property
    def store(self) -> Store:
        """Return the store at `location`, which need not exist yet."""
        with store_faults_as(InputError):
            return Store(self.location)

    @property
    def results_message(self) -> str:
        """Return the sentence that tells the user where the store is."""
        return f"Results are in {self.store.files.location}"


class JobRunner(Protocol):
    """Runs a sampling job on a study to its end, and returns the job's result."""

    def __call__(self, job: SamplingJob[Result], study: PlannedStudy) -> Result: ...


@dataclass(frozen=True)
class SweepOutcome:
    """What a sweep did."""

    study: PlannedStudy
    complete: bool  # Every planned sample and score is stored.
    analysis: "AnalysisOutcome | None"  # It is None if no analysis was asked for.

    def summary(self) -> str:
        """Return a sweep's last lines: the scores, why it stopped short, and where results are."""
        lines = []
        if self.analysis is not None:
            lines.append(self.analysis.scores())
        if not self.complete:
            with store_faults_as(InputError):
                lines += ["Stopped short.", *explain_unfinished(self.study.store.runs())]
        last_line = self.study.results_message
        if self.analysis is not None:
            last_line += f" and the report is {self.analysis.report}"
        return "\n".join([*lines, last_line])


@dataclass(frozen=True)
class PlanOutcome:
    """What a sweep would draw, cost and take, and what it could detect."""

    text: str
    power: "PowerPlan | None" = None  # It is None unless there is a difference to detect.


def sweep_study(options: SweepOptions, run_job: JobRunner) -> SweepOutcome:
    """Draw the samples that the store lacks, then analyse the store unless told not to."""
    from pipeline.operations.sweep import run_sweep

    study = _plan_study(options)
    analysis = None
    with _noting_location_on_error(study):
        complete = run_job(partial(run_sweep, wait=options.wait), study)
        if options.analyze:
            from pipeline.operations.analyze import analyze_after_sweep

            analysis = analyze_after_sweep(study.location)
    return SweepOutcome(study, complete, analysis)


def forecast_study(options: PlanOptions, run_job: JobRunner) -> PlanOutcome:
    """Return what a sweep would draw, cost, take and detect. Only a pilot calls any model."""
    from pipeline.report.forecast import forecast_lines

    study = _plan_study(options)
    effect = None
    if options.detect is not None:
        from pipeline.operations.pilot import samples_to_cover
        from pipeline.operations.power import check_before_pilot, parse_effect, plan_power

        effect = parse_effect(options.detect)
        if options.pilot_samples is not None:  # A refusal must come before the pilot is paid for.
            with store_faults_as(InputError):
                check_before_pilot(study.plan, study.store, effect)
    pilot = _run_any_pilot(options, study, run_job)

    with store_faults_as(InputError):
        pilot_reasons = pilot.reasons if pilot else None
        lines = list(forecast_lines(study.plan, study.store, options.detail, pilot_reasons))
        lines += pilot.unread_lines if pilot else []
        if effect is None:
            return PlanOutcome("\n".join(lines))
        power = plan_power(study.plan, study.store, effect)
    power_lines = power.lines(options.detail, samples_to_cover(study.plan))
    return PlanOutcome("\n".join([*lines, "", *power_lines]), power)


def _run_any_pilot(
    options: PlanOptions, study: PlannedStudy, run_job: JobRunner
) -> "PilotSummary | None":
    """Run a pilot if one is asked for, and return what it shows about the reading of replies."""
    if options.pilot_samples is None:
        return None
    from pipeline.operations.pilot import WORDINGS_FOR_POWER, run_pilot

    for_power = options.detect is not None
    if for_power:  # It must see how wordings differ, even if the study has only one so far.
        overrides = replace(options.overrides, wordings=WORDINGS_FOR_POWER)
        study = _plan_study(replace(options, overrides=overrides))
    with _noting_location_on_error(study):
        return run_job(
            partial(run_pilot, samples=options.pilot_samples, for_power=for_power), study
        )


def cancel_study(options: StudyOptions, run_job: JobRunner) -> bool:
    """Cancel the study's running batches and keep their finished replies.

    Return True if no batch of the chosen models is left running.
    """
    from pipeline.operations.sweep import cancel_batches

    study = _plan_study(options)
    with _noting_location_on_error(study):
        return run_job(cancel_batches, study)


@store_faults_as(InputError)
def _plan_study(options: StudyOptions) -> PlannedStudy:
    """Load and check the study, and work out its cells and where its store is."""
    plan = make_plan(load_study(options.study, options.out, options.overrides))
    return PlannedStudy(plan, store_location(plan.source))


@contextmanager
def _noting_location_on_error(study: PlannedStudy) -> Iterator[None]:
    """Add a note to any SweepError that says where the results so far are."""
    message = study.results_message
    try:
        yield
    except SweepError as error:
        error.add_note(message)
        raise
