"""`python -m pipeline.analyze`, also known as `mindread analyze`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.report.terminal import say

if TYPE_CHECKING:
    from storage.reader import Store


def analyze(
    directory: options.StoreFolder,
    smoothing: Annotated[
        float | None,
        typer.Option(metavar="E", help="The uniform distribution's weight in kl. Default: 0.01."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write them here, and leave the store's own.")
    ] = None,
    include_retired: Annotated[
        bool, typer.Option("--all", help="Also count what the study no longer lists.")
    ] = False,
) -> None:
    """Read a store's replies, and write its tables and report."""
    from storage.reader import Store

    with options.exit_on_error():
        analyze_and_say(Store(directory), smoothing, out, include_retired)


def analyze_and_say(
    store: "Store",
    smoothing: float | None = None,
    out: str | None = None,
    include_retired: bool = False,
) -> None:
    from pipeline.operations.results import analyze_store
    from pipeline.report.console import scores_text
    from storage.files import Files
    from storage.layout import REPORT

    analysis = analyze_store(store, smoothing, out=out, include_retired=include_retired)
    say(scores_text(analysis))
    for line in (*analysis.view.describe_retired(), *analysis.view.describe_stale()):
        say(line)
    say(f"The report is {(store.files if out is None else Files(out)).show(REPORT)}")


if __name__ == "__main__":
    options.make_app(analyze)()
