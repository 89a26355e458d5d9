"""Rows that hold several replies in a list, as lm-evaluation-harness writes them."""

import re
from collections.abc import Iterable, Iterator, Mapping

from pipeline.study.row_files import Row

# A list of quoted texts, as JSON, Python or NumPy prints it.
PRINTED_LIST = re.compile(r"""\[\[?(["']).*["']\]\]?""", re.DOTALL)
_LOG_LIKELIHOOD = re.compile(r"-\d+(\.\d+(e-?\d+)?|e-?\d+) (true|false)", re.IGNORECASE)


def listed_replies(row: Row, column: str) -> list[str]:
    """Return the replies in a cell that holds `[a, b]` or `[[a, b]]`. Raise ValueError for others."""
    entries = row.cells[column]
    if len(entries) == 1 and isinstance(entries[0], list):
        entries = entries[0]
    if not any(isinstance(entry, list | tuple | Mapping) for entry in entries):
        replies = [row.as_text(entry, column) for entry in entries]
        if not (len(replies) == 2 and _LOG_LIKELIHOOD.fullmatch(" ".join(replies))):
            return replies or [""]
    raise ValueError(
        f"{row.place}: `{column}` is not a list of replies to one prompt; it may hold scores, "
        "messages, or replies to several prompts. Give a row for each prompt, with its replies "
        'as ["a", "b"]'
    )


def harness_rows(rows: Iterable[Row], column: str) -> Iterator[Row]:
    """Yield each document of an lm-evaluation-harness log once, with its prompt as `input`.

    The harness logs every document again for each filter, with the same `resps`.
    """
    first_filter = None
    documents: set[str] = set()
    for number, row in enumerate(rows):
        if number == 0:
            first_filter = row.cells.get("filter")
        is_repeated = (document := repr(row.cells.get("doc_id"))) in documents
        if row.cells.get("filter") == first_filter:
            documents.add(document)
        elif not is_repeated:
            raise ValueError(
                f"{row.place}: its document has other filters than the first row's, as in two logs "
                "that were joined. Keep only the rows of one `filter` from each"
            )
        else:
            if column == "resps":
                continue
            raise ValueError(
                f"{row.place}: this log has each reply once for every filter. Give --columns "
                "text=resps, or keep only the rows of one `filter`"
            )
        match row.cells.get("arguments"):
            case {"gen_args_0": {"arg_0": str(prompt)}} | [[str(prompt), *_], *_]:
                row.cells.setdefault("input", prompt)
        yield row
