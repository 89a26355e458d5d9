"""`python -m pipeline.analyze`, also known as `mindread analyze`."""

from typing import Annotated

import typer

from pipeline import options
from pipeline.report.terminal import say


def analyze(
    directory: options.StoreFolder,
    smoothing: Annotated[
        float | None,
        typer.Option(metavar="E", help="The uniform distribution's weight in kl. Default: 0.01."),
    ] = None,
) -> None:
    """Read a store's replies, and write its tables and report."""
    from pipeline.report.console import scores_text
    from pipeline.results import analyze_store
    from storage.layout import REPORT
    from storage.reader import Store

    with options.exit_on_error():
        say(scores_text(analyze_store(store := Store(directory), smoothing)))
    say(f"The report is {store.files.show(REPORT)}")


if __name__ == "__main__":
    options.make_app(analyze)()
