"""Prompts and replies for the terminal. Their lines are barred, so none can pass for one of ours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from storage.layout import CellKey


@dataclass
class Shown:
    """The prompts or replies that `mindread show` selected, up to its limit."""

    rows: pl.DataFrame
    total: int  # How many matched the selection, including those beyond the limit.


def prompts_text(shown: Shown) -> Iterator[str]:
    for row in shown.rows.iter_rows(named=True):
        yield (
            _heading(f"{row['scenario']} / {row['variant']}", row)
            + f" · to {', '.join(row['models'])}"
        )
        for message in row["messages"]:
            yield from _block(message["role"], message["content"])
        if not row["messages"]:
            yield "  It was imported without its prompt."
        if row["prefill"]:
            yield from _block("the reply is pre-filled with", row["prefill"])
        yield ""
    yield _count(shown, "prompts")


def replies_text(shown: Shown) -> Iterator[str]:
    for row in shown.rows.iter_rows(named=True):
        source = f" · imported from {row['source']}" if row["source"] else ""
        yield f"{_heading(str(CellKey.of(row)), row)} #{row['index']}{source}"
        if row["reason"]:
            yield f"  no label: {row['reason']}"
        else:
            yield f"  label: {row['label']!r} ({row['rule']})"
        if row["reasoning"]:
            yield from _block("reasoning", row["reasoning"])
        yield from _block("reply", row["prefill"] + row["text"])
        yield ""
    yield _count(shown, "replies")


def _heading(name: str, row: dict[str, Any]) -> str:
    parts = [name, *([f"item {row['item']}"] if row["item"] is not None else [])]
    parts += [f"{key} {row[key]}" for key in ("wording", "rotation") if row[key]]
    return " · ".join([*parts, row["role"]]).replace("\n", " ")


def _block(title: str, text: str) -> list[str]:
    return [f"  {title}:", *(f"  | {line}" for line in text.split("\n"))]


def _count(shown: Shown, what: str) -> str:
    if len(shown.rows) == shown.total:
        return f"{shown.total:,} {what}."
    return f"{len(shown.rows):,} of {shown.total:,} {what}. For more, give --limit or --all."
