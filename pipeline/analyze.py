"""`python -m pipeline.analyze`, also known as `mindread analyze`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pipeline import options
from pipeline.errors import InputError, exit_on_error
from pipeline.terminal import say

if TYPE_CHECKING:
    from storage.reader import Store


def analyze(
    directory: options.StoreFolder,
    smoothing: Annotated[
        float | None,
        typer.Option(metavar="E", help="The uniform distribution's weight in kl. Default: 0.01."),
    ] = None,
) -> None:
    """Read a store's replies, and write its tables and report."""
    from storage.reader import Store

    with exit_on_error():
        say(f"The report is {analyze_store(Store(directory), smoothing)}")


def analyze_store(store: "Store", smoothing: float | None = None) -> str:
    """Returns where the report is."""
    from pipeline.analysis.comparison import check_smoothing
    from pipeline.analysis.divergence import DEFAULT_SMOOTHING
    from pipeline.analysis.tables import analyse
    from pipeline.report.console import print_scores
    from pipeline.report.page import render_report
    from storage.results import write_report, write_table

    smoothing = DEFAULT_SMOOTHING if smoothing is None else smoothing
    try:
        check_smoothing(smoothing)
    except ValueError as error:
        raise InputError(f"--smoothing: {error}") from None
    analysis = analyse(store, smoothing)
    write_table(store, "distributions", analysis.distributions())
    for name, table in analysis.tables.items():
        write_table(store, name, [table])
    print_scores(analysis)
    return write_report(store, *render_report(store, analysis))


if __name__ == "__main__":
    options.make_app(analyze)()
