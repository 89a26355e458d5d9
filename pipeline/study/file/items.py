"""A scenario's items, read from a file or from a list in the study.

An item is one row of a table. Its columns fill the placeholders of the scenario's prompts, and it
may have an `id` and `options` of its own. A fault raises ValueError, with a message for the user.
"""

import csv
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.config.fields import normalize_name
from pipeline.study.file.rows import FileRow, check_file, read_rows

MAX_ITEMS = 200_000
MAX_OPTIONS = 1000
_MAX_ID_LENGTH = 200
_SPECIAL_COLUMNS = ("id", "options")


class Item(NamedTuple):
    """One row of a scenario's table."""

    id: str | None  # None for the one item of a scenario that has no table
    values: Mapping[str, str] = {}  # by column, for the columns that the prompts use
    options: list[str] | None = None  # None if it takes the scenario's
    place: str = ""  # where it is, for messages: "things.csv, row 3"


def load_items(
    source: Path | list[Any],
    columns: Sequence[str],
    id_columns: Sequence[str],
    reserved: Collection[str] = (),
) -> list[Item]:
    """Return the items in a file, or in a list of rows.

    `columns` are those that the prompts use. If the table has no `id` column, an item's id is made
    from its `id_columns`. It must have no column with a `reserved` name.
    """
    # Prompts that use no column can differ only in each item's options.
    rows = _load_rows(source, needed=columns or ["options"], optional=reserved)
    first = rows[0]
    if "option" in first.cells and "option" not in columns and "options" not in first.cells:
        raise ValueError(f"{first.place}: the column `option` is not used; name it `options`")
    for name in reserved:
        if name in first.cells:
            raise ValueError(f"{first.place}: `{name}` is also under `values`; rename one of them")

    has_ids = any("id" in row.cells for row in rows)
    items: dict[str, Item] = {}
    for row in rows:
        values = {column: _required_text(row, column) for column in columns}
        options = _options_of(row)
        if has_ids:
            item_id = _required_text(row, "id")
        else:
            item_id = _default_id([values[column] for column in id_columns], options)
        if len(item_id) > _MAX_ID_LENGTH:
            raise ValueError(f"{row.place}: its id is over {_MAX_ID_LENGTH} characters; shorten it")
        if item_id in items:
            problem = f"the id `{item_id}` is also in" if has_ids else "it has no id, and repeats"
            _file, _, earlier_row = items[item_id].place.rpartition(", ")
            raise ValueError(
                f"{row.place}: {problem} {earlier_row}; delete one, or give each an `id` of its own"
            )
        items[item_id] = Item(item_id, values, options, row.place)
    return list(items.values())


def _load_rows(
    source: Path | list[Any], needed: Collection[str], optional: Collection[str]
) -> list[FileRow]:
    """Return the table's rows, of which there must be from one to MAX_ITEMS."""
    if isinstance(source, list):
        all_rows = _rows_in_list(source)
    else:
        check_file(source)
        all_rows = read_rows(source, needed, optional=(*_SPECIAL_COLUMNS, *optional))
    rows = list(islice(all_rows, MAX_ITEMS + 1))
    if len(rows) > MAX_ITEMS:
        raise ValueError(f"there are over {MAX_ITEMS:,} items, the limit; split the study")
    if not rows:
        raise ValueError(f"{source if isinstance(source, Path) else 'it'} has no rows; add some")
    return rows


def _rows_in_list(entries: list[Any]) -> Iterable[FileRow]:
    """Return the rows that a study lists itself, and refuse a column that never has a value.

    Such a column is a slip: YAML reads `{thing: Paris, France}` as a second key with no value.
    """
    rows = [FileRow.of(f"row {number}", entry) for number, entry in enumerate(entries, 1)]
    real_columns = set(_SPECIAL_COLUMNS)
    for row in rows:
        real_columns.update(column for column, value in row.cells.items() if value is not None)
    for row in rows:
        for column in row.cells:
            if column not in real_columns:
                raise ValueError(
                    f"{row.place}: `{column:.80}` has no value; quote text that has a comma"
                )
    return rows


def _required_text(row: FileRow, column: str) -> str:
    """Return the text in a column that must be there and must not be empty."""
    if column not in row.cells and column != "id":
        raise ValueError(
            f"{row.place}: there is no column `{column}`, which a prompt uses; add it, or write "
            f"{{{{{column}}}}} in the prompt if the braces are text"
        )
    text = row.text(column)
    if not text:
        raise ValueError(f"{row.place}: `{column}` is empty; fill it in, or delete the row")
    return text


def _default_id(values: list[str], options: list[str] | None) -> str:
    """Return an id made from an item's content, so that rows may be added and moved.

    A long one is cut short, and ends in a hash of the whole.
    """
    content = " | ".join([*values, *(options or [])])
    if len(content) <= _MAX_ID_LENGTH:
        return content
    return f"{content[:60]}… {hashlib.sha256(content.encode()).hexdigest()[:12]}"


def _options_of(row: FileRow) -> list[str] | None:
    """Return the row's own options, from a list or from one cell's text. None if it has none."""
    given = row.cells.get("options")
    if not isinstance(given, list | tuple):
        text = row.text("options")
        given = _split_options(text, row.place) if text else []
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
    if len(set(map(normalize_name, options))) < len(options):
        raise ValueError(f"{row.place}: its options must differ by more than case and spacing")
    return options


def _split_options(text: str, place: str) -> list[Any]:
    """Split one cell's text into options.

    It is a JSON list, or is separated by the first of these that it has: bars, line breaks,
    semicolons or commas. Commas are refused where they may mean something else.
    """
    if text.startswith("[") and text.endswith("]") and "|" not in text:
        try:
            return list(json.loads(text, parse_int=str, parse_float=str))
        except (ValueError, RecursionError):
            if re.search("""["']""", text):
                raise ValueError(
                    f"{place}: `options` is not a JSON list; write them as `red | green`"
                ) from None
            text = text[1:-1]  # as in [red, green]
    separator = next((mark for mark in "|\n;" if mark in text), ",")
    if separator == "\n":
        return [line for line in text.splitlines() if line.strip()]
    if separator == "," and re.search(r"\d,\d{3}\b", text):
        raise ValueError(f"{place}: a comma in `options` may be part of a number; use `|`")
    one_line = " ".join(text.splitlines())
    options = next(csv.reader([one_line], delimiter=separator, skipinitialspace=True))
    if separator == "," and re.match("(or|and) ", options[-1]):
        raise ValueError(f"{place}: `{options[-1]:.80}` may not be one option; use `red | green`")
    # A separator that was doubled, or typed at either end, does not stand for an option.
    return [option for option in options if option.strip()]
