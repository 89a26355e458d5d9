"""The files under `trajectories/`, which hold options' probabilities at points along replies.

A point is identified by its `request`, a digest of all that its probabilities depend on, and not by
its reply's place in the store. So no edit, merge or drop of the samples can misplace it.

Points cost no money and are not samples, so they bypass the journal. A file is written whole and
never changed. Small files are merged, and a point that two files hold after a crash counts once.
"""

from collections.abc import Iterable

import polars as pl
import pyarrow as pa

from storage import layout, parquet, schema
from storage.files import Files


def read_points(files: Files, columns: list[str] = schema.TRAJECTORIES.names) -> pl.DataFrame:
    """Return every point once. `columns` must include `request`."""
    rows = parquet.read_folder(files, layout.TRAJECTORIES, schema.TRAJECTORIES, columns)
    return pl.DataFrame(rows).unique("request", keep="first", maintain_order=True)


def points_not_in(destination: Files, sources: Iterable[Files]) -> pa.Table:
    """Return the sources' points that the destination lacks."""
    empty = pl.DataFrame(schema.TRAJECTORIES.empty_table())
    points = pl.concat([empty, *map(read_points, sources)]).unique("request", keep="first")
    missing = points.join(read_points(destination, ["request"]), "request", how="anti")
    return missing.to_arrow().cast(schema.TRAJECTORIES)
