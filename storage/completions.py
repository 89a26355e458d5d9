"""The files under `lines/`, which hold the likelihood method's scored completions.

That method has the Actor write completions, and scores each under both roles' prompts. They cost
no money and are not samples, so they bypass the journal. A file is written whole and never
changed. Small files are merged, and a completion that two files hold after a crash counts once.
"""

import polars as pl
import pyarrow as pa

from storage import layout, parquet, schema
from storage.files import Files

# The fingerprint is a hash of all that the completion's scores depend on.
COMPLETION_KEY = [*layout.CellKey._fields, "prompt", "fingerprint", "index"]


def read_completions(files: Files, columns: list[str] = schema.LINES.names) -> pl.DataFrame:
    """Return every scored completion once, with `columns` and those of its key, sorted by key."""
    columns = list(dict.fromkeys([*COMPLETION_KEY, *columns]))
    while True:
        try:
            paths = files.list(layout.LINES, ".parquet")
            tables = [parquet.read(files, path, columns) for path in paths]
            break
        except FileNotFoundError:  # a sweep has just merged that file into another
            continue
    empty = schema.LINES.empty_table().select(columns)
    completions = pl.DataFrame(pa.concat_tables(tables or [empty]))
    return completions.unique(COMPLETION_KEY, keep="first").sort(COMPLETION_KEY)
