"""The Python API's functions that show or change what a store holds.

A store is the folder that holds a study's replies and tables. Each function that changes one then
writes its tables and report again, unless `analyze` is False. docs/your-data.md has the keywords.
"""

import os
from collections.abc import Mapping, Sequence

import polars as pl

from pipeline.operations import Location, NameList, StudyInput
from pipeline.operations.analyze import analyze_after_change
from pipeline.operations.drop import DropOptions, Dropped, RestoreOptions, drop_cells, restore_cells
from pipeline.operations.importing.importer import import_replies
from pipeline.operations.importing.replies import ImportOptions
from pipeline.operations.merge.merger import Added, MergeOptions, merge_stores
from pipeline.operations.selection import Selection
from pipeline.operations.show import ShowOptions, find_rows


def show(
    source: StudyInput,
    *,
    models: NameList | None = None,
    scenarios: NameList | None = None,
    variants: NameList | None = None,
    items: NameList | None = None,
    wording: int | None = None,
    role: str | None = None,
    label: str | None = None,
    reason: str | None = None,
    prompts: bool = False,
    wordings: int | None = None,
    limit: int | None = None,
) -> pl.DataFrame:
    """Return a study's prompts as they will be sent, or a store's replies with their labels."""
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
        prompts=prompts,
        wordings=wordings,
        limit=limit,
    )
    return find_rows(options).rows


def import_file(
    file: Location,
    out: Location,
    *,
    study: StudyInput | None = None,
    columns: Mapping[str, str] | None = None,
    model: str | None = None,
    scenario: str | None = None,
    variant: str | None = None,
    role: str | None = None,
    missing: str | None = None,
    header_rows: int | None = None,
    normal_ends: NameList | None = None,
    analyze: bool = True,
) -> Added:
    """Add a file's replies or ready labels to the store `out`.

    `columns` maps a field, such as "text", to the name of the file's column that holds it.
    """
    options = ImportOptions(
        file=file,
        out=out,
        study=study,
        columns=columns or {},
        model=model,
        scenario=scenario,
        variant=variant,
        role=role,
        missing=missing,
        header_rows=header_rows,
        normal_ends=normal_ends,
    )
    added = import_replies(options)
    if analyze:
        analyze_after_change(out)
    return added


def merge(stores: Location | Sequence[Location], out: Location, *, analyze: bool = True) -> Added:
    """Combine one or more stores into the store `out`. They are left as they are."""
    if isinstance(stores, str | os.PathLike):
        stores = [stores]
    added = merge_stores(MergeOptions(stores=stores, out=out))
    if analyze:
        analyze_after_change(out)
    return added


def drop(
    store: Location,
    *,
    models: NameList | None = None,
    scenarios: NameList | None = None,
    variants: NameList | None = None,
    items: NameList | None = None,
    wording: int | None = None,
    study: Location | None = None,
    analyze: bool = True,
) -> Dropped:
    """Take whatever matches all the keywords out of the tables, and free its names.

    The replies are kept, and `restore` puts them back. `study` is given alone, and takes out
    everything that only this study file lists.
    """
    selection = Selection(
        models=models, scenarios=scenarios, variants=variants, items=items, wording=wording
    )
    dropped = drop_cells(DropOptions(store=store, selection=selection, study_file=study))
    if analyze:
        analyze_after_change(store)
    return dropped


def restore(store: Location, name: str | None = None, *, analyze: bool = True) -> Added:
    """Put back what `drop` took out. If there are several drops, `name` says which."""
    added = restore_cells(RestoreOptions(store=store, name=name))
    if analyze:
        analyze_after_change(store)
    return added
