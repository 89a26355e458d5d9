"""The text of `mindread show`: a study's prompts, or a store's replies with their labels.

Each line of a prompt or a reply is set off by a bar, so that it cannot pass for mindread's output.
A label is the answer that was read from a reply, and its rule says how it was found. A wording is
one phrasing of a prompt, and a rotation is one order of its options. A row's `role` is the Actor or
the Mentalizer, whereas a message's is its chat role, such as "user".
"""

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


def shown_text(shown: Shown) -> Iterator[str]:
    """Yield the lines that show prompts, replies or judgements, whichever the rows' columns are of."""
    if "messages" in shown.rows.columns:
        return prompts_text(shown)
    return judgements_text(shown) if "judge" in shown.rows.columns else replies_text(shown)


def prompts_text(shown: Shown) -> Iterator[str]:
    """Yield the lines that show each prompt's messages and the models that get it."""
    for row in shown.rows.iter_rows(named=True):
        heading = _heading(f"{row['scenario']} / {row['variant']}", row)
        yield f"{heading} · to {', '.join(row['models'])}"
        for message in row["messages"]:
            yield from _quoted(message["role"], message["content"])
        if not row["messages"]:
            yield "  It was imported without its prompt."
        if row["prefill"]:
            yield from _quoted("the reply is pre-filled with", row["prefill"])
        yield ""
    yield _describe_count(shown, "prompts")


def replies_text(shown: Shown) -> Iterator[str]:
    """Yield the lines that show each reply, with its label or the reason that it has none."""
    for row in shown.rows.iter_rows(named=True):
        source = f" · imported from {row['source']}" if row["source"] else ""
        yield f"{_heading(str(CellKey.of(row)), row)} #{row['index']}{source}"
        if row["reason"]:
            yield f"  no label: {row['reason']}"
        else:
            yield f"  label: {row['label']!r} ({row['rule']})"
        if row["reasoning"]:
            yield from _quoted("reasoning", row["reasoning"])
        yield from _quoted("reply", row["prefill"] + row["text"])
        yield ""
    yield _describe_count(shown, "replies")


def judgements_text(shown: Shown) -> Iterator[str]:
    """Yield the lines that show what a judge was asked about each reply, and what it said."""
    for row in shown.rows.iter_rows(named=True):
        yield f"{_heading(str(CellKey.of(row)), row)} #{row['index']}"
        verdict = f"no label: {row['reason']}" if row["reason"] else f"label: {row['label']!r}"
        yield f"  judge {row['judge']} · {verdict}"
        for title in ("prompt", "reasoning", "reply"):
            if row[f"judge_{title}"]:
                yield from _quoted(f"the judge's {title}", row[f"judge_{title}"])
        yield ""
    yield _describe_count(shown, "judgements")


def _heading(name: str, row: dict[str, Any]) -> str:
    """Return one line that identifies a row's prompt. A wording or rotation of 0 is not mentioned."""
    parts = [name]
    if row["item"] is not None:
        parts.append(f"item {row['item']}")
    for column in ("wording", "rotation"):
        if row[column]:
            parts.append(f"{column} {row[column]}")
    parts.append(row["role"])
    return " · ".join(parts).replace("\n", " ")


def _quoted(title: str, text: str) -> list[str]:
    """Return a title, and below it the text with a bar before each line."""
    return [f"  {title}:", *(f"  | {line}" for line in text.split("\n"))]


def _describe_count(shown: Shown, plural_noun: str) -> str:
    """Return the closing line, which says how many were shown and how to see any others."""
    if len(shown.rows) == shown.total:
        return f"{shown.total:,} {plural_noun}."
    return f"{len(shown.rows):,} of {shown.total:,} {plural_noun}. For more, give --limit or --all."
