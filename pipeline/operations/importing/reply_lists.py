"""Handles imported rows that hold a list of replies, as lm-evaluation-harness writes them.

A sheet is a CSV or TSV file, whose values are all text. A row's `cells` are its values by column,
and the answer columns are those that hold the reply's text or label. Every fault raises ValueError.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pipeline.study.file.rows import FileRow
from pipeline.text import counted

# A list of quoted texts, as JSON, Python or NumPy prints it.
_PRINTED_LIST = re.compile(r"""\[\[?(["']).*["']\]\]?""", re.DOTALL)
# The harness's result for a scored option: its log-likelihood, and whether it is the greedy one.
_LOG_LIKELIHOOD_PAIR = re.compile(r"-\d+(\.\d+(e-?\d+)?|e-?\d+) (true|false)", re.IGNORECASE)


def expand_reply_lists(
    rows: Iterable[FileRow], answer_columns: Sequence[str], *, path: Path, notes: list[str]
) -> Iterator[FileRow]:
    """Yield a row for each entry of a list of replies, and any other row as it is.

    After the last row, append to `notes` how many held lists. A sheet is refused if every reply in
    it looks like a list. If only some do, they are kept as text, since a reply may be a list.
    """
    list_count = 0
    has_printed_list = False
    has_plain_text = False
    for row in rows:
        list_columns = [name for name in answer_columns if isinstance(row.cells.get(name), list)]
        if list_columns:
            list_count += 1
            column = list_columns[0]
            for reply in _listed_replies(row, column):
                yield row._replace(cells=row.cells | {column: reply})
            continue
        if row.separator and not has_plain_text:  # Only a sheet's rows have a separator.
            text = "".join(row.text(name) for name in answer_columns)
            if _PRINTED_LIST.fullmatch(text):
                has_printed_list = True
            elif text:
                has_plain_text = True
        yield row

    if has_printed_list and not has_plain_text:
        raise ValueError(
            f"{path}: every reply is written as a list, which in a sheet may be one reply or "
            "several. Save the file as JSON Lines or Parquet, which tell them apart"
        )
    if list_count:
        notes.append(
            f"Each entry of a list was imported as one reply, in {counted(list_count, 'row')}."
        )


def _listed_replies(row: FileRow, column: str) -> list[str]:
    """Return the replies in a cell that holds `[a, b]` or `[[a, b]]`, and refuse any other list.

    An empty list is one empty reply.
    """
    entries = row.cells[column]
    if len(entries) == 1 and isinstance(entries[0], list):
        entries = entries[0]
    is_flat = not any(isinstance(entry, list | tuple | Mapping) for entry in entries)
    if is_flat:
        replies = [row.as_text(entry, column) for entry in entries]
        # A harness log of a multiple-choice task has such pairs where the replies would be.
        is_score = len(replies) == 2 and _LOG_LIKELIHOOD_PAIR.fullmatch(" ".join(replies))
        if not is_score:
            return replies or [""]
    raise ValueError(
        f"{row.place}: `{column}` is not a list of replies to one prompt; it may hold scores, "
        "messages, or replies to several prompts. Give a row for each prompt, with its replies "
        'as ["a", "b"]'
    )


def is_harness_row(row: FileRow) -> bool:
    """Return whether the row has the columns of an lm-evaluation-harness log."""
    return "doc_id" in row.cells and "resps" in row.cells


def deduplicate_harness_rows(rows: Iterable[FileRow], answer_column: str) -> Iterator[FileRow]:
    """Yield each document of an lm-evaluation-harness log once, with its prompt as `input`.

    A document is the harness's word for a test case, and a filter is one way of extracting its
    answer. The harness logs every document again for each filter, with the same raw replies in
    `resps`. The rows of the first filter are kept.
    """
    first_filter = None
    seen_documents: set[str] = set()
    for position, row in enumerate(rows):
        if position == 0:
            first_filter = row.cells.get("filter")
        document = repr(row.cells.get("doc_id"))
        if row.cells.get("filter") == first_filter:
            seen_documents.add(document)
            yield _with_harness_prompt(row)
        elif document not in seen_documents:
            raise ValueError(
                f"{row.place}: its document has other filters than the first row's, as in two logs "
                "that were joined. Keep only the rows of one `filter` from each"
            )
        elif answer_column != "resps":  # Any other column may differ between filters.
            raise ValueError(
                f"{row.place}: this log has each reply once for every filter. Give --columns "
                "text=resps, or keep only the rows of one `filter`"
            )


def _with_harness_prompt(row: FileRow) -> FileRow:
    """Give the row, in place, the prompt in the harness's `arguments` as `input`, and return it.

    `arguments` is a dict in some logs and a list in others. A row that has an `input` keeps it.
    """
    match row.cells.get("arguments"):
        case {"gen_args_0": {"arg_0": str(prompt)}} | [[str(prompt), *_], *_]:
            row.cells.setdefault("input", prompt)
    return row
