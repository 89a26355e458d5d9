"""Reading an old store back, and upgrading it with a kill at a chosen step."""

import itertools

import polars as pl
import pytest

from storage.files import Files
from storage.writer import Writer
from tests.support.paths import FIXTURES
from tests.support.stores import read_back
from tests.support.sweeps import HIVE

# The columns that every format has.
COLUMNS = pl.read_parquet_schema(min(FIXTURES.glob("format_1/samples/**/*.parquet")))


def contents(store):
    scores = store.exact_scores().to_pylist()
    return read_back(store, list(COLUMNS)), store.catalog(), store.prompts(), scores, store.runs()


def own_scan(folder):
    files = f"{folder}/samples/**/*.parquet"
    scan = pl.scan_parquet(files, hive_partitioning=True, hive_schema=HIVE)
    return scan.select(*HIVE, *COLUMNS).sort(*HIVE, "role", "index").collect()


class Killed(BaseException):
    pass


def upgraded_unless_killed(store, writes_allowed):
    """Files appear whole or not at all, so a kill can only come between two changes."""
    changes = itertools.count()

    def mortal(change):
        def changing(files, path, *arguments):
            if not path.startswith(("locks", ".scratch")) and next(changes) >= writes_allowed:
                raise Killed
            return change(files, path, *arguments)

        return changing

    with Writer(store) as writer, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Files, "write", mortal(Files.write))
        patch.setattr(Files, "delete", mortal(Files.delete))
        patch.setattr(Files, "move", mortal(Files.move))
        try:
            writer.upgrade()
            writer.compact()
        except Killed:
            return False
    return True
