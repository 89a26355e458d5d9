"""The items of a scenario: each one's id, its placeholders' values, and any options of its own."""

import csv
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.config.fields import folded
from pipeline.study.row_files import Row

MAX_OPTIONS = 1000
_LONGEST_ID = 200


class Item(NamedTuple):
    id: str | None  # None for the one item of a scenario that has no table
    values: Mapping[str, str] = {}
    options: list[str] | None = None
    place: str = ""


def make_items(rows: list[Row], columns: Sequence[str], naming: Sequence[str]) -> list[Item]:
    """Raises ValueError. With no `id` column, an item is known by its `naming` columns."""
    has_ids = any("id" in row.cells for row in rows)
    if "option" in rows[0].cells and "option" not in columns and "options" not in rows[0].cells:
        raise ValueError(f"{rows[0].place}: the column `option` is not used; name it `options`")
    items: dict[str, Item] = {}
    for row in rows:
        values = {column: _needed(row, column) for column in columns}
        options = _options(row)
        if has_ids:
            name = _needed(row, "id")
        else:  # not its row number, so that rows may be added and moved
            name = _shortened(" | ".join([*(values[c] for c in naming), *(options or [])]))
        if len(name) > _LONGEST_ID:
            raise ValueError(f"{row.place}: its id is over {_LONGEST_ID} characters; shorten it")
        item = Item(name, values, options, row.place)
        if (earlier := items.setdefault(name, item)) is not item:
            repeats = f"the id `{name}` is also in" if has_ids else "it has no id, and repeats"
            raise ValueError(
                f"{row.place}: {repeats} {earlier.place.rpartition(', ')[2]}; delete one, or give "
                "each an `id` of its own"
            )
    return list(items.values())


def _needed(row: Row, column: str) -> str:
    if column not in row.cells and column != "id":
        raise ValueError(
            f"{row.place}: there is no column `{column}`, which a prompt uses; add it, or write "
            f"{{{{{column}}}}} in the prompt if the braces are text"
        )
    if not (text := row.text(column)):
        raise ValueError(f"{row.place}: `{column}` is empty; fill it in, or delete the row")
    return text


def _options(row: Row) -> list[str] | None:
    given = row.cells.get("options")
    if not isinstance(given, list | tuple):
        given = _split(text, row) if (text := row.as_text(given, "options")) else []
    options = [row.as_text(option, "options") for option in given]
    if not options:
        return None
    if "" in options:
        raise ValueError(
            f"{row.place}: option {options.index('') + 1} is null or empty; remove it, or write "
            'it as text in quotes, such as "None"'
        )
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise ValueError(f"{row.place}: give 2 to {MAX_OPTIONS:,} `options`, as `red | green`")
    if len(set(map(folded, options))) < len(options):
        raise ValueError(f"{row.place}: its options must differ by more than case and spacing")
    return options


def _split(text: str, row: Row) -> list[Any]:
    if text.startswith("[") and text.endswith("]") and "|" not in text:
        try:
            return list(json.loads(text, parse_int=str, parse_float=str))
        except (ValueError, RecursionError):
            if re.search("""["']""", text):
                raise ValueError(
                    f"{row.place}: `options` is not a JSON list; write them as `red | green`"
                ) from None
            text = text[1:-1]
    separator = next((mark for mark in "|\n;" if mark in text), ",")
    if separator == "," and re.search(r"\d,\d{3}\b", text):
        raise ValueError(f"{row.place}: a comma in `options` may be part of a number; use `|`")
    if separator == "\n":
        return [line for line in text.splitlines() if line.strip()]
    options = next(
        csv.reader([" ".join(text.splitlines())], delimiter=separator, skipinitialspace=True)
    )
    if separator == "," and re.match("(or|and) ", options[-1]):
        raise ValueError(
            f"{row.place}: `{options[-1]:.80}` may not be one option; use `red | green`"
        )
    # A separator that was doubled, or typed at either end, does not stand for an option.
    return [option for option in options if option.strip()]


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_ID:
        return name
    return f"{name[:60]}… {hashlib.sha256(name.encode()).hexdigest()[:12]}"
