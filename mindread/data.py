"""Looking at a store's data, and changing it. `mindread` gives each of these."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.operations import importing
from pipeline.operations.drop import Dropped, drop_cells, restore_cells
from pipeline.operations.merge import Added, merge_stores
from pipeline.operations.reply_rows import ImportOptions
from pipeline.operations.results import analyze_store
from pipeline.operations.selection import Names, Selection
from pipeline.operations.showing import find
from storage.reader import Store

Location = str | os.PathLike[str]


def show(
    source: Location | Mapping[str, Any],
    *,
    models: Names = None,
    scenarios: Names = None,
    variants: Names = None,
    items: Names = None,
    wording: int | None = None,
    role: str | None = None,
    label: str | None = None,
    reason: str | None = None,
    prompts: bool = False,
    wordings: int | None = None,
    limit: int | None = None,
) -> pl.DataFrame:
    """A study's prompts as they will be sent, or a store's replies with their labels."""
    selection = Selection(models, scenarios, variants, items, wording, role)
    with store_faults_as(InputError):
        return find(source, selection, label, reason, prompts, wordings, limit).rows


def import_file(
    file: Location,
    out: Location,
    *,
    study: Location | Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    model: str | None = None,
    scenario: str | None = None,
    variant: str | None = None,
    role: str | None = None,
    missing: str | None = None,
    header_rows: int | None = None,
    normal_ends: Names = None,
    analyze: bool = True,
) -> Added:
    """Bring in replies or ready labels. `columns` has the file's name for a field."""
    for_all = {"model": model, "scenario": scenario, "variant": variant, "role": role}
    ends = [normal_ends] if isinstance(normal_ends, str) else normal_ends or []
    options = ImportOptions(
        columns or {}, for_all, missing=missing, header_rows=header_rows, normal_ends=ends
    )
    with store_faults_as(InputError):
        added = importing.import_file(file, store := Store(out), study, options)
    _refresh(store, analyze)
    return added


def merge(stores: Location | Sequence[Location], out: Location, *, analyze: bool = True) -> Added:
    """Combine stores, which are left as they are, into `out`."""
    listed = [stores] if isinstance(stores, str | os.PathLike) else stores
    with store_faults_as(InputError):
        added = merge_stores(list(map(Store, listed)), store := Store(out))
    _refresh(store, analyze)
    return added


def drop(
    store: Location,
    *,
    models: Names = None,
    scenarios: Names = None,
    variants: Names = None,
    items: Names = None,
    wording: int | None = None,
    study: Location | None = None,
    analyze: bool = True,
) -> Dropped:
    """Take what fits all the keywords out of the tables, and free its names. Replies are kept.

    `study` takes out all that only this study file lists, and is given alone.
    """
    with store_faults_as(InputError):
        selection = Selection(models, scenarios, variants, items, wording)
        study_file = None if study is None else os.fspath(study)
        dropped = drop_cells(opened := Store(store), selection, study_file)
    _refresh(opened, analyze)
    return dropped


def restore(store: Location, name: str | None = None, *, analyze: bool = True) -> Added:
    """Put back what was dropped. `name` is the drop's, if there are several."""
    with store_faults_as(InputError):
        added = restore_cells(opened := Store(store), name)
    _refresh(opened, analyze)
    return added


def _refresh(store: Store, analyze: bool) -> None:
    if analyze:
        with store_faults_as(SweepError):
            analyze_store(store)
