"""The files under `judgements/`, which hold judges' replies.

A judge is a model that answers a listed question about a stored reply. Its reply is identified by
a `RequestKey`, a digest of all that it was asked, and not by the reply that it is about. So equal
replies share one judgement, and no edit, merge or drop of the samples can misplace it.

A judge's reply goes through the journal (the write-ahead log) as a sample does, under a role of its
own, and is never censored. Compaction moves it here. If two files hold one request after a crash,
it counts once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from storage import layout, parquet, schema
from storage.files import Files

_KEY_SEPARATOR = "-"


class RequestKey(NamedTuple):
    """What identifies one call to a judge."""

    question: str  # a digest of the judge's template and options, which say how its reply is read
    request: int  # 63 bits of a digest of the question, the filled-in prompt and the settings

    def __str__(self) -> str:
        """Return the form that the journal and a batch's record keep, as `parent_label`."""
        return f"{self.question}{_KEY_SEPARATOR}{self.request}"

    @classmethod
    def parse(cls, text: str) -> "RequestKey":
        question, _, request = text.partition(_KEY_SEPARATOR)
        return cls(question, int(request))


def is_judgement(journal_rows: pa.Table) -> NDArray[np.bool_]:
    """Return a mask of the journal's rows that are judges' replies."""
    mask: NDArray[np.bool_] = pc.equal(journal_rows["role"], schema.JUDGE_ROLE).to_numpy()
    return mask


def read_journalled(files: Files, path: str) -> pa.Table:
    """Return the judges' replies in one file of the journal, in the JUDGEMENTS schema."""
    mask = is_judgement(parquet.read(files, path, ["role"]))
    if not mask.any():
        return schema.JUDGEMENTS.empty_table()
    rows = parquet.read(files, path, schema.JOURNAL.names).filter(mask)
    keys = [RequestKey.parse(text) for text in rows[schema.PARENT_LABEL].to_pylist()]
    key_columns = dict(zip(RequestKey._fields, map(list, zip(*keys, strict=True)), strict=True))
    columns = [
        key_columns[name] if name in key_columns else rows[name] for name in schema.JUDGEMENTS.names
    ]
    return pa.table(columns, schema=schema.JUDGEMENTS)


def read_judgements(files: Files, columns: Sequence[str] = ()) -> Iterator[pa.Table]:
    """Yield every judge's reply, with its key and `columns`, in tables of bounded size.

    This is safe beside a running sweep. A request may then come more than once.
    """
    columns = list(dict.fromkeys([*RequestKey._fields, *columns]))
    # The journal is read first. If one of its files vanishes meanwhile, its rows are in ours.
    for path in files.list(layout.JOURNAL, ".parquet"):
        with suppress(FileNotFoundError):
            rows = read_journalled(files, path)
            if len(rows):
                yield rows.select(columns)
    seen_paths: set[str] = set()
    must_list = True
    while must_list:
        must_list = False
        for path in files.list(layout.JUDGEMENTS, ".parquet"):
            if path in seen_paths:
                continue
            seen_paths.add(path)
            try:
                yield parquet.read(files, path, columns)
            except FileNotFoundError:  # a sweep has just merged it into a new file
                must_list = True


def stored_requests(files: Files) -> NDArray[np.int64]:
    """Return the sorted digests of the requests that have a reply."""
    requests = [rows["request"].to_numpy() for rows in read_judgements(files)]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *requests]))


def add_judgements(
    files: Files, tables: Iterable[pa.Table], check_lock: Callable[[], None]
) -> None:
    """Write these rows to new files. `check_lock` raises if the store's lock has been lost."""
    for rows in parquet.bounded(tables):
        parquet.add_to_folder(files, layout.JUDGEMENTS, rows, check_lock)


def judgements_not_in(destination: Files, sources: Iterable[Files]) -> Iterator[pa.Table]:
    """Yield the sources' replies to the requests that the destination has no reply to."""
    held = stored_requests(destination)
    for source in sources:
        for rows in read_judgements(source, schema.JUDGEMENTS.names):
            requests = rows["request"].to_numpy()
            yield rows.filter(~np.isin(requests, held))
            held = np.union1d(held, requests)
