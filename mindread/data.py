"""The Python API's functions that show or change what a store holds.

A store is the folder that holds a study's replies and tables. A label is the answer that is read
from a reply. An item is one case of a scenario, and a wording is one way of phrasing its prompt.
docs/guides/your-own-data.md has examples.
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
    judge: str | None = None,
    prompts: bool = False,
    wordings: int | None = None,
    limit: int | None = None,
) -> pl.DataFrame:
    """Return a study's prompts as they will be sent, or a store's replies with their labels.

    A row is returned only if it matches every filter that is given.

    Args:
        source: A study (a file, a bundled study's name or a dict), or a store.
        models: Only these. Give a list of names, or "a,b".
        scenarios: The same, for scenarios.
        variants: The same, for variants.
        items: The same, for a scenario's items.
        wording: Only the wording with this number, counted from 0.
        role: Only "actor", or only "mentalizer".
        label: Only a store's replies that have this label.
        reason: Only a store's replies that have no label for this reason, such as "truncated".
            "any" gives all that have no label.
        judge: Return what this judge was asked about each of a store's replies, and what it said.
            `label` and `reason` are then the judge's. For a study, return the form of its prompt.
        prompts: Return a store's prompts in place of its replies.
        wordings: Use up to this many of a study's wordings, as `sweep` would. It is not for a store.
        limit: Return at most this many rows. Replies are then taken evenly from each model,
            scenario, variant and role.
    """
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
    """Add a file's replies, or labels that need no reading, to a store.

    Each reply has the fields `model`, `scenario`, `role`, and `text` or `label`. It may also have
    `variant`, `item`, `wording`, `reasoning`, `input` (its prompt) and `status`. A bad row raises
    InputError, and nothing is changed.

    Args:
        file: CSV, TSV, JSON Lines or Parquet with a row for each reply, or an inspect_ai log.
        out: The store, new or not.
        study: A study that says how each scenario's answers are read. A scenario that the store
            has sampled is read as the store reads it, and one that neither has as open text.
        columns: The file's column for each field that it names otherwise, such as
            {"text": "response"}. An empty name ignores the field.
        model: The model of all rows, in place of a column.
        scenario: The same, for the scenario.
        variant: The same, for the variant.
        role: The same, for the role, which is "actor" or "mentalizer".
        missing: The text that stands for no value, such as "NA", or "" if none does. Without it,
            a CSV or TSV file that holds a value such as NA is refused.
        header_rows: How many rows the header has, including the row of column names. Without it,
            the extra header rows of Qualtrics and SurveyMonkey are recognised.
        normal_ends: For an inspect_ai log, which of the stop reasons "unknown" and "tool_calls"
            mean that a reply is whole. Otherwise a reply that ends so counts as failed.
        analyze: If False, do not write the store's tables and report afterwards.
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
    """Combine stores. A sample that several of them hold is counted once.

    If one name has different settings in two stores, InputError is raised and nothing is changed.

    Args:
        stores: One store or several. They are only read.
        out: The store that receives their replies, new or not.
        analyze: If False, do not write its tables and report afterwards.
    """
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
    """Take whatever matches all the filters out of a store's tables.

    The replies are kept, and `restore` puts them back. A store refuses a name whose settings have
    changed, so dropping all of a model, scenario or variant lets its name be used with new settings.

    Args:
        store: The store to take them out of.
        models: Only these. Give a list of names, or "a,b".
        scenarios: The same, for scenarios.
        variants: The same, for variants.
        items: The same, for a scenario's items.
        wording: Only the wording with this number, counted from 0.
        study: A study file, given in place of the filters. All that no other file lists is dropped.
        analyze: If False, do not write the store's tables and report afterwards.
    """
    selection = Selection(
        models=models, scenarios=scenarios, variants=variants, items=items, wording=wording
    )
    dropped = drop_cells(DropOptions(store=store, selection=selection, study_file=study))
    if analyze:
        analyze_after_change(store)
    return dropped


def restore(store: Location, name: str | None = None, *, analyze: bool = True) -> Added:
    """Put back what `drop` took out.

    Args:
        store: The store from which it was dropped.
        name: The `name` in the result of `drop`. It may be left out if the store has only one drop.
        analyze: If False, do not write the store's tables and report afterwards.
    """
    added = restore_cells(RestoreOptions(store=store, name=name))
    if analyze:
        analyze_after_change(store)
    return added
