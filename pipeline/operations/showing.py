"""What `show` finds: a study's prompts as they will be sent, or a store's replies with their labels."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa

from pipeline.analysis.labels.coded import plain
from pipeline.analysis.labels.labelling import COLUMNS, CellReader
from pipeline.config.fields import folded, suggestion
from pipeline.errors import InputError
from pipeline.operations.selection import Selection
from pipeline.reading.corrections import Corrections
from pipeline.reading.outcome import REASONS
from pipeline.study.current import View
from pipeline.study.load import load_study, store_named
from pipeline.study.plan import Plan, make_plan
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Prompts

ANY_REASON = "any"
_PLACE = {"item": pl.String, "wording": pl.Int32, "rotation": pl.Int32, "role": pl.String}
_PROMPT_COLUMNS: dict[str, Any] = (
    {"models": pl.List(pl.String), "scenario": pl.String, "variant": pl.String}
    | _PLACE
    | {
        "messages": pl.List(pl.Struct({"role": pl.String, "content": pl.String})),
        "prefill": pl.String,
    }
)
_REPLY_COLUMNS: dict[str, Any] = (
    dict.fromkeys([*CellKey._fields, "source"], pl.String)
    | _PLACE
    | {"index": pl.Int64}
    | dict.fromkeys(["label", "reason", "rule", "prefill", "text", "reasoning"], pl.String)
)


@dataclass
class Shown:
    rows: pl.DataFrame
    total: int  # that fit, shown or not


def find(
    source: str | os.PathLike[str] | Mapping[str, Any],
    selection: Selection,
    label: str | None,
    reason: str | None,
    prompts: bool,
    wordings: int | str | None,
    limit: int | None,
) -> Shown:
    if limit is not None and limit < 1:
        raise InputError("--limit: give a count of 1 or more")
    store = store_named(source)
    if store is not None and wordings is not None:
        raise InputError("--wordings is for a study. For one wording of a store, give --wording.")
    if store is not None and not prompts:
        return _stored_replies(store, selection, label, reason, limit)
    if label is not None or reason is not None:
        raise InputError("--label and --reason are for a store's replies, and not for prompts.")
    if store is not None:
        return _stored_prompts(store, selection, limit)
    return _planned_prompts(make_plan(load_study(source, wordings=wordings)), selection, limit)


def _planned_prompts(plan: Plan, selection: Selection, limit: int | None) -> Shown:
    prefills = {cell.key: cell.settings.prefill for cell in plan.cells}
    drawn = {
        c.key: [p for p in c.asked if not (c.actor_from and p.role == "actor")] for c in plan.cells
    }
    prompts = selection.of_store(drawn, "the study")
    return _prompts(prompts, prefills, limit)


def _stored_prompts(store: Store, selection: Selection, limit: int | None) -> Shown:
    catalog, prompts = store.records()
    prefills = {record.key: record.settings.prefill for record in catalog.cells}
    return _prompts(_chosen(prompts, selection), prefills, limit)


def _chosen(prompts: Prompts, selection: Selection) -> Prompts:
    """Return the prompts that fit. Retired ones are shown only if no others do."""
    chosen = selection.of_store(prompts)
    current = {
        cell: [prompt for prompt in own if not prompt.retired] for cell, own in chosen.items()
    }
    return {cell: own for cell, own in current.items() if own} or chosen


def _prompts(prompts: Prompts, prefills: dict[CellKey, str], limit: int | None) -> Shown:
    """Each once, with the models that get it."""
    models: dict[tuple[Any, ...], list[str]] = {}
    for cell, own in prompts.items():
        for prompt in own:
            messages = tuple((message["role"], message["content"]) for message in prompt.messages)
            place = (*cell[1:], *prompt.question, prompt.rotation, prompt.role)
            models.setdefault((*place, messages, prefills[cell]), []).append(cell.model)
    rows = [
        (names, *place, [{"role": role, "content": text} for role, text in messages], prefill)
        for (*place, messages, prefill), names in islice(models.items(), limit)
    ]
    return Shown(pl.DataFrame(rows, _PROMPT_COLUMNS, orient="row"), len(models))


def _stored_replies(
    store: Store, selection: Selection, label: str | None, reason: str | None, limit: int | None
) -> Shown:
    """Labelled as an analysis would now. Under a limit, the cells' roles share it evenly."""
    if reason not in (None, ANY_REASON, *REASONS):
        raise InputError(
            f"--reason: `{reason}` is unknown; {suggestion(str(reason), [ANY_REASON, *REASONS])}"
        )
    if label is not None and reason is not None:
        raise InputError(
            "A reply has a label or a reason, never both. Leave out --label or --reason."
        )
    before, shown, total = store.changes(), pl.DataFrame(schema=_REPLY_COLUMNS), 0
    pieces = [shown]
    for rows in _fitting(store, selection, label, reason):
        total += len(rows)
        pieces.append(rows)
        if limit is not None:
            pieces = [_first_of_each(pl.concat(pieces), limit)]
    store.refuse_if_changed(before)
    return Shown(pl.concat(pieces), total)


def _fitting(
    store: Store, selection: Selection, label: str | None, reason: str | None
) -> Iterator[pl.DataFrame]:
    view = View.of(store, [*COLUMNS, "reasoning"], include_retired=True)
    catalog, prompts, samples = view.catalog, view.prompts, view.samples
    chosen = _chosen(prompts, selection)
    for record in (record for record in catalog.cells if record.key in chosen):
        key, scenario = record.key, catalog.scenarios[record.key.scenario]
        corrected = view.corrections.get(key.scenario, Corrections())
        reader = CellReader(samples, record, prompts[key], scenario, None, corrected)
        fits = _is_wanted(label, reason, is_exact=scenario.answer == "secret")
        for part in samples.parts(key):
            numbers = [prompt.number for prompt in chosen[key] if prompt.role == part.role]
            for replies in filter(len, part.read([*COLUMNS, "reasoning"])) if numbers else ():
                texts: pa.Table = replies.select(["text", "reasoning"])
                rows = pl.DataFrame(plain(reader.labelled(part.role, replies))).hstack(
                    pl.DataFrame(texts)
                )
                rows = rows.filter(pl.col("prompt").is_in(numbers) & fits)
                yield rows.with_columns(prefill=pl.lit(record.settings.prefill)).select(
                    list(_REPLY_COLUMNS)
                )


def _is_wanted(label: str | None, reason: str | None, is_exact: bool) -> pl.Expr:
    if label is not None:
        return (
            pl.col("label") == label
            if is_exact
            else pl.col("label").str.to_lowercase().is_in([label.lower(), folded(label)])
        )
    if reason is None:
        return pl.lit(True)
    return pl.col("reason").is_not_null() if reason == ANY_REASON else pl.col("reason") == reason


def _first_of_each(rows: pl.DataFrame, limit: int) -> pl.DataFrame:
    nth = pl.int_range(pl.len()).over(*CellKey._fields, "role")
    return rows.filter(nth.rank("ordinal") <= limit)
