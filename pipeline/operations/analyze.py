"""The analyze operation, which reads a store's replies and writes its tables and report."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from pipeline.analysis.distributions import distribution_parts
from pipeline.analysis.tables import Analysis, analyse
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.operations import Location
from pipeline.reading.answers import CustomReader
from pipeline.report.svg import start_renderer
from storage import StoreChanged, layout
from storage.reader import Store
from storage.results import ResultsFolder

_MAX_ATTEMPTS = 4  # How often to try a store that other processes keep changing.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions:
    """The options of `analyze_store`."""

    store: Location  # The folder or s3:// address that holds the replies.
    out: Location | None = None  # A folder for the tables and the report, in place of the store.
    smoothing: float | None = None  # The weight of the uniform distribution in the KL score.
    readers: Mapping[str, CustomReader] | None = None  # The user's own labelling, by scenario.
    include_retired: bool = False  # Also count what the study no longer lists.


@dataclass(frozen=True)
class AnalysisOutcome:
    """An analysis whose tables and report have been written."""

    analysis: Analysis
    report: str  # The path or address of report.html.

    def scores(self) -> str:
        """Return the ranking and the findings as text for a terminal."""
        with _rare_garbage_collection():
            from pipeline.report.terminal_summary import summary_text

            return summary_text(self.analysis)

    def summary(self) -> str:
        """Return the scores, what the analysis did not count, and where the report is."""
        view = self.analysis.view
        lines = [self.scores(), *view.describe_retired(), *view.describe_stale()]
        return "\n".join([*lines, f"The report is {self.report}"])


def analyze_store(options: AnalyzeOptions) -> AnalysisOutcome:
    """Write a store's tables and report. A store that cannot be read or written is bad input."""
    with store_faults_as(InputError):
        return _analyze_with_retries(options)


def analyze_after_sweep(store: Location) -> AnalysisOutcome:
    """Analyse a store that was just written to, and raise any fault of the store as a SweepError.

    An InputError would tell the user that nothing had been done.
    """
    with store_faults_as(SweepError):
        return _analyze_with_retries(AnalyzeOptions(store=store))


def analyze_after_change(store: Location) -> AnalysisOutcome:
    """Analyse a store after an import, merge, drop or restore. If this fails, the change remains."""
    try:
        return analyze_after_sweep(store)
    except SweepError as error:
        error.add_note("The change itself was made.")
        raise


def _analyze_with_retries(options: AnalyzeOptions) -> AnalysisOutcome:
    """Analyse the store and write the results.

    If another process changes the store or its tables meanwhile, start again, so that newer tables
    are never replaced by older ones.
    """
    store = Store(options.store)
    store.require()  # This comes before anything is made in the folder.
    out = None if options.out is None else os.fspath(options.out)
    if out is not None and not out.strip():
        raise InputError("--out is empty. Give a folder, or leave it out for the store's own.")
    output = ResultsFolder.for_store(store, out)
    retrying = Retrying(
        retry=retry_if_exception_type(StoreChanged),
        stop=stop_after_attempt(_MAX_ATTEMPTS),
        reraise=True,
    )
    with _rare_garbage_collection():
        analysis = retrying(_analyze_and_write, store, output, options)
    return AnalysisOutcome(analysis, report=output.files.full_path(layout.REPORT))


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Look for reference cycles less often, since an analysis keeps most of what it makes."""
    young, *older = gc.get_threshold()
    # A threshold of 0 turns collection off, and a high one may be another thread's analysis's.
    if not 0 < young < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


def _analyze_and_write(store: Store, output: ResultsFolder, options: AnalyzeOptions) -> Analysis:
    """Analyse the store once, and replace all the files in `output` together.

    Raise StoreChanged if another process changed the store or the tables in the meantime.
    """
    # This records which versions of the store and of the tables the analysis starts from.
    starting_state = output.current_state(store)
    start_renderer()
    with store.unchanged_since(starting_state.changes):
        analysis = analyse(store, options.smoothing, options.readers, options.include_retired)

        # Other operations import this module, and should not wait for the template engine.
        from pipeline.report.files import Report

        report = Report(analysis)  # Its charts are drawn while the tables are written.
        with output.replacing(store, starting_state) as staged:
            staged.write_labels(analysis.labels.file)
            staged.write_table("distributions", distribution_parts(analysis.results))
            for name, table in analysis.tables.items():
                staged.write_table(name, [table])
            staged.write_report(report.files())
    return analysis
