"""The files under `lines/`, which hold the likelihood method's scored completions.

That method has the Actor write completions, and scores each under both roles' prompts. They cost
no money and are not samples, so they bypass the journal. A file is written whole and never
changed. Small files are merged, and a completion that two files hold after a crash counts once.
"""

import polars as pl

from storage import layout, parquet, schema
from storage.files import Files

# The fingerprint is a hash of all that the completion's scores depend on.
COMPLETION_KEY = [*layout.CellKey._fields, "prompt", "fingerprint", "index"]


def read_completions(files: Files, columns: list[str] = schema.LINES.names) -> pl.DataFrame:
    """Return every scored completion once, with `columns` and those of its key, sorted by key."""
    columns = list(dict.fromkeys([*COMPLETION_KEY, *columns]))
    completions = pl.DataFrame(parquet.read_folder(files, layout.LINES, schema.LINES, columns))
    return completions.unique(COMPLETION_KEY, keep="first").sort(COMPLETION_KEY)
