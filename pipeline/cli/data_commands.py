"""The commands that show, import, merge, drop and restore a store's data."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.options import exit_on_error
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.report.terminal import say
from pipeline.text import counted

if TYPE_CHECKING:
    from pipeline.operations.merge import Added
    from storage.reader import Store

Only = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these.")]
Wording = Annotated[int | None, typer.Option(metavar="N", help="Only this wording, from 0.")]
Into = Annotated[str, typer.Option("--out", metavar="DIR", help="The store, new or not.")]
ForAll = Annotated[
    str | None, typer.Option(metavar="NAME", help="For all rows, in place of a column.")
]


def show(
    source: Annotated[str, typer.Argument(metavar="STUDY|DIR", help="A study, or a store.")],
    models: Only = None,
    scenarios: Only = None,
    variants: Only = None,
    items: Only = None,
    wording: Wording = None,
    role: Annotated[str | None, typer.Option(help="actor or mentalizer.")] = None,
    label: Annotated[str | None, typer.Option(help="Only replies with this label.")] = None,
    reason: Annotated[
        str | None, typer.Option(help="Only replies with no label, for this reason or `any`.")
    ] = None,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="A store's prompts, not its replies.")
    ] = False,
    wordings: options.Wordings = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many to show.")] = 20,
    everything: Annotated[bool, typer.Option("--all", help="Show all that fit.")] = False,
) -> None:
    """Show a study's prompts as they will be sent, or a store's replies with their labels."""
    from pipeline.operations.selection import Selection
    from pipeline.operations.showing import find
    from pipeline.report.listing import prompts_text, replies_text

    with exit_on_error():
        selection = Selection(models, scenarios, variants, items, wording, role)
        shown = find(
            source, selection, label, reason, prompts, wordings, None if everything else limit
        )
        for line in (prompts_text if "messages" in shown.rows else replies_text)(shown):
            say(line)


def import_(
    file: Annotated[Path, typer.Argument(help="CSV, JSONL, Parquet or an inspect_ai log.")],
    out: Into,
    study: Annotated[
        str | None, typer.Option(help="A study that says how answers are read.")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=COLUMN,...", help="Such as text=response.")
    ] = None,
    model: ForAll = None,
    scenario: ForAll = None,
    variant: ForAll = None,
    role: ForAll = None,
    missing: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What stands for no value, such as NA.")
    ] = None,
    header_rows: Annotated[
        int | None, typer.Option(metavar="N", help="How many rows the header has, with the names.")
    ] = None,
    normal_ends: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="An inspect_ai log's other stop reasons of whole replies."
        ),
    ] = None,
    analyze: options.Analyze = True,
) -> None:
    """Bring in replies or ready labels, such as another tool's or people's."""
    from pipeline.operations.importing import import_file
    from pipeline.operations.reply_rows import ImportOptions
    from storage.reader import Store

    with exit_on_error():
        store = Store(out)
        for_all = {"model": model, "scenario": scenario, "variant": variant, "role": role}
        reading = ImportOptions(
            _pairs(columns or []),
            for_all,
            missing=missing,
            header_rows=header_rows,
            normal_ends=[end.strip() for ends in normal_ends or [] for end in ends.split(",")],
        )
        _say_added("Imported", import_file(file, store, study, reading))
    _finish(store, analyze)


def merge(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="The stores.")],
    out: Into,
    analyze: options.Analyze = True,
) -> None:
    """Combine stores, which are left as they are."""
    from pipeline.operations.merge import merge_stores
    from storage.reader import Store

    with exit_on_error():
        _say_added("Merged", merge_stores(list(map(Store, directories)), store := Store(out)))
    _finish(store, analyze)


def drop(
    directory: options.StoreFolder,
    models: Only = None,
    scenarios: Only = None,
    variants: Only = None,
    items: Only = None,
    wording: Wording = None,
    study: Annotated[
        str | None, typer.Option(metavar="FILE", help="All that only this study file lists.")
    ] = None,
    analyze: options.Analyze = True,
) -> None:
    """Take what fits all the options out of the tables, and free its names. Replies are kept."""
    from pipeline.operations.drop import drop_cells
    from pipeline.operations.selection import Selection
    from storage.reader import Store

    with exit_on_error():
        store = Store(directory)
        dropped = drop_cells(store, Selection(models, scenarios, variants, items, wording), study)
    say(f"Moved {dropped.replies:,} replies of {counted(len(dropped.cells), 'cell')} aside.")
    say(f"To undo it: {shlex.join(['mindread', 'restore', directory, dropped.name])}")
    _finish(store, analyze)


def restore(
    directory: options.StoreFolder,
    name: Annotated[str | None, typer.Argument(help="Which drop, if there are several.")] = None,
    analyze: options.Analyze = True,
) -> None:
    """Put back what was dropped."""
    from pipeline.operations.drop import restore_cells
    from storage.reader import Store

    with exit_on_error():
        _say_added("Restored", restore_cells(store := Store(directory), name))
    _finish(store, analyze)


def _pairs(arguments: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for argument in arguments:
        field = None
        for piece in argument.split(","):
            name, is_pair, column = piece.partition("=")
            if is_pair:
                pairs[field := name.strip().lower()] = column
            elif field:  # a survey's heading may hold a comma
                pairs[field] += f",{piece}"
            else:
                raise InputError(
                    f"--columns: write `{piece}` as FIELD=COLUMN, such as text=response"
                )
    return pairs


def _say_added(verb: str, done: "Added") -> None:
    already = f"; {done.already_there:,} were there already" * bool(done.already_there)
    say(
        "\n".join(
            [
                f"{verb} {done.added:,} replies in {counted(len(done.cells), 'cell')}{already}.",
                *done.notes,
            ]
        )
    )


def _finish(store: "Store", analyze: bool) -> None:
    from pipeline.analyze import analyze_and_say

    if not analyze:
        say("The tables and the report are out of date until `mindread analyze`.")
        return
    with exit_on_error("The change itself was made."), store_faults_as(SweepError):
        analyze_and_say(store)
