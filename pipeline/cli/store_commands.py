"""The commands that read or change a store, which is the folder that holds a study's replies.

Each command builds the options of its operation, runs it and prints the outcome. Imports wait
inside the commands, so that `--help` is quick.

A cell is one model, scenario and variant. A label is the answer that is read from a reply, and a
"ready label" is an imported answer that needs no reading. A store refuses a name whose settings
have changed, so `drop` "frees" a name: it can then be used with other settings.
"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.common import AnalyzeOption, WordingsOption, exit_on_error
from pipeline.cli.output import say
from pipeline.errors import InputError
from pipeline.text import counted, spend_text

if TYPE_CHECKING:
    from pipeline.operations.merge.merger import Added

StoreArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A store: a folder or s3:// URI.")
]
FilterOption = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these.")]
WordingOption = Annotated[int | None, typer.Option(metavar="N", help="Only this wording, from 0.")]
DestinationOption = Annotated[
    str, typer.Option("--out", metavar="DIR", help="The store, new or not.")
]
FixedValueOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="For all rows, in place of a column.")
]


def analyze(
    directory: StoreArgument,
    smoothing: Annotated[
        float | None,
        typer.Option(
            metavar="E", help="The uniform distribution's weight in the gap. Default: 0.01."
        ),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write them here, and leave the store's own.")
    ] = None,
    include_retired: Annotated[
        bool, typer.Option("--all", help="Also count what the study no longer lists.")
    ] = False,
) -> None:
    """Read a store's replies, and write its tables and report."""
    from pipeline.report.svg import start_renderer

    start_renderer()  # It gets ready on another core during the slow import below.

    from pipeline.operations.analyze import AnalyzeOptions, analyze_store

    options = AnalyzeOptions(
        store=directory, smoothing=smoothing, out=out, include_retired=include_retired
    )
    with exit_on_error():
        say(analyze_store(options).summary())


def status(directory: StoreArgument) -> None:
    """Show a store's progress, spend and errors."""
    from pipeline.operations.status import store_status

    with exit_on_error():
        say(store_status(directory))


def settle(
    directory: StoreArgument,
    billed: Annotated[
        float, typer.Option(metavar="USD", help="What you were billed for all its sweeps so far.")
    ],
) -> None:
    """Replace all of a store's recorded spend by what the providers' bills show."""
    from pipeline.operations.settle import SettleOptions, settle_store

    with exit_on_error():
        spend = settle_store(SettleOptions(store=directory, billed_usd=billed))
    say(f"Spend was {spend_text(spend.before)}. It is now {spend_text(spend.after)}.")


def show(
    source: Annotated[str, typer.Argument(metavar="STUDY|DIR", help="A study, or a store.")],
    models: FilterOption = None,
    scenarios: FilterOption = None,
    variants: FilterOption = None,
    items: FilterOption = None,
    wording: WordingOption = None,
    role: Annotated[str | None, typer.Option(help="actor or mentalizer.")] = None,
    label: Annotated[str | None, typer.Option(help="Only replies with this label.")] = None,
    reason: Annotated[
        str | None, typer.Option(help="Only replies with no label, for this reason or `any`.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="NAME", help="This judge's prompts, replies and labels.")
    ] = None,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="A store's prompts, not its replies.")
    ] = False,
    wordings: WordingsOption = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many to show.")] = 20,
    show_all: Annotated[bool, typer.Option("--all", help="Show all that fit.")] = False,
) -> None:
    """Show a study's prompts as they will be sent, or a store's replies with their labels."""
    from pipeline.operations.selection import Selection
    from pipeline.operations.show import ShowOptions, find_rows
    from pipeline.report.listing import shown_text

    selection = Selection(
        models=models,
        scenarios=scenarios,
        variants=variants,
        items=items,
        wording=wording,
        role=role,
    )
    options = ShowOptions(
        source=source,
        selection=selection,
        label=label,
        reason=reason,
        judge=judge,
        prompts=prompts,
        wordings=wordings,
        limit=None if show_all else limit,
    )
    with exit_on_error():
        shown = find_rows(options)
        for line in shown_text(shown):
            say(line)


def import_(
    file: Annotated[Path, typer.Argument(help="CSV, JSONL, Parquet or an inspect_ai log.")],
    out: DestinationOption,
    study: Annotated[
        str | None, typer.Option(help="A study that says how answers are read.")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=COLUMN,...", help="Such as text=response.")
    ] = None,
    model: FixedValueOption = None,
    scenario: FixedValueOption = None,
    variant: FixedValueOption = None,
    role: FixedValueOption = None,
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
    analyze: AnalyzeOption = True,
) -> None:
    """Bring in replies or ready labels, such as another tool's or people's."""
    from pipeline.operations.importing.importer import import_replies
    from pipeline.operations.importing.replies import ImportOptions

    with exit_on_error():
        options = ImportOptions(
            file=file,
            out=out,
            study=study,
            columns=_parse_columns(columns or []),
            model=model,
            scenario=scenario,
            variant=variant,
            role=role,
            missing=missing,
            header_rows=header_rows,
            normal_ends=normal_ends,
        )
        _print_added("Imported", import_replies(options))
    _update_tables(out, analyze=analyze)


def merge(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="The stores.")],
    out: DestinationOption,
    analyze: AnalyzeOption = True,
) -> None:
    """Combine stores, which are left as they are."""
    from pipeline.operations.merge.merger import MergeOptions, merge_stores

    with exit_on_error():
        _print_added("Merged", merge_stores(MergeOptions(stores=directories, out=out)))
    _update_tables(out, analyze=analyze)


def drop(
    directory: StoreArgument,
    models: FilterOption = None,
    scenarios: FilterOption = None,
    variants: FilterOption = None,
    items: FilterOption = None,
    wording: WordingOption = None,
    study: Annotated[
        str | None, typer.Option(metavar="FILE", help="All that only this study file lists.")
    ] = None,
    analyze: AnalyzeOption = True,
) -> None:
    """Set aside the replies that match all the options, so that their names can be used again."""
    from pipeline.operations.drop import DropOptions, drop_cells
    from pipeline.operations.selection import Selection

    selection = Selection(
        models=models, scenarios=scenarios, variants=variants, items=items, wording=wording
    )
    with exit_on_error():
        dropped = drop_cells(DropOptions(store=directory, selection=selection, study_file=study))
    say(f"Moved {dropped.replies:,} replies of {counted(len(dropped.cells), 'cell')} aside.")
    say(f"To undo it: {shlex.join(['mindread', 'restore', directory, dropped.name])}")
    _update_tables(directory, analyze=analyze)


def restore(
    directory: StoreArgument,
    name: Annotated[str | None, typer.Argument(help="Which drop, if there are several.")] = None,
    analyze: AnalyzeOption = True,
) -> None:
    """Put back what was dropped."""
    from pipeline.operations.drop import RestoreOptions, restore_cells

    with exit_on_error():
        _print_added("Restored", restore_cells(RestoreOptions(store=directory, name=name)))
    _update_tables(directory, analyze=analyze)


def _parse_columns(arguments: list[str]) -> dict[str, str]:
    """Return the column of each field, from arguments such as "text=response,model=who"."""
    columns: dict[str, str] = {}
    for argument in arguments:
        field = None
        for piece in argument.split(","):
            if "=" in piece:
                name, column = piece.split("=", maxsplit=1)
                field = name.strip().lower()
                columns[field] = column
            elif field:
                # The comma was part of the column's name, as it may be in a survey's heading.
                columns[field] += f",{piece}"
            else:
                raise InputError(
                    f"--columns: write `{piece}` as FIELD=COLUMN, such as text=response"
                )
    return columns


def _print_added(verb: str, added: "Added") -> None:
    """Print how many replies an import, a merge or a restore added, and then its notes."""
    line = f"{verb} {added.added:,} replies in {counted(len(added.cells), 'cell')}"
    if added.already_there:
        line += f"; {added.already_there:,} were there already"
    say("\n".join([f"{line}.", *added.notes]))


def _update_tables(store: str, *, analyze: bool) -> None:
    """Analyse a store that has just changed, or else say that its tables are out of date."""
    if not analyze:
        say("The tables and the report are out of date until `mindread analyze`.")
        return
    from pipeline.operations.analyze import analyze_after_change

    with exit_on_error():
        say(analyze_after_change(store).summary())
