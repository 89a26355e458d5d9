"""The store keeps every sample once, whatever the names and whenever it is killed."""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage import parquet
from storage.catalog import Catalog
from storage.layout import CellKey
from storage.prompts import Prompt
from storage.reader import Store
from storage.runs import RunRecord
from storage.writer import Writer
from tests.support.paths import ROOT
from tests.support.stores import journal_rows, read_back
from tests.support.sweeps import HIVE

CELL = CellKey("m", "s", "v")
NAMES = st.sampled_from(
    ["..", ".", "a/b", "a%2Fb", "007", "1.10", "a=b", "*", "é ☃", "a\\b", "x\ny"]
)
INDICES = st.lists(st.integers(0, 30), min_size=1)


@given(
    st.lists(st.tuples(NAMES, NAMES, INDICES, st.text(), st.booleans()), min_size=1, max_size=5),
    st.sampled_from([1, 600, 1 << 20]),
)
def test_any_journal_reads_back_once_before_and_after_compaction(
    tmp_path_factory, batches, file_bytes
):
    folder, expected = tmp_path_factory.mktemp("store"), {}
    store = Store(folder / "in")
    with Writer(store) as writer, pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "FILE_BYTES", file_bytes)
        for model, scenario, indices, text, compacts in batches:
            writer.add(journal_rows((model, scenario, "v"), "actor", indices, text))
            writer.journal()
            for index in indices:
                expected.setdefault((model, scenario, "v", "actor", 0, index), text)
            if compacts:
                writer.compact()
        rows = sorted((*key, text) for key, text in expected.items())
        assert sorted(read_back(store)) == rows
        writer.compact()
    assert sorted(read_back(store)) == rows
    assert [path.name for path in folder.iterdir()] == ["in"]
    columns = [*HIVE, "role", "prompt", "index", "text"]
    by_polars = pl.scan_parquet(
        f"{folder}/in/samples/**/*.parquet", hive_partitioning=True, hive_schema=HIVE
    )
    assert sorted(by_polars.select(columns).collect().rows()) == rows
    hive = ds.partitioning(pl.DataFrame(schema=HIVE).to_arrow().schema, flavor="hive")
    by_arrow = ds.dataset(folder / "in/samples", partitioning=hive).to_table(columns)
    assert sorted(pl.DataFrame(by_arrow).rows()) == rows


COMPACTING_FOREVER = """
import sys
from storage import parquet
from storage.reader import Store
from storage.writer import Writer
from tests.support.stores import journal_rows
start, parquet.FILE_BYTES = int(sys.argv[2]), 150_000
with Writer(Store(sys.argv[1])) as writer:
    while True:
        for model in "abcd":
            writer.add(journal_rows((model, "s", "v"), "actor", range(start, start + 500), "x"))
        writer.journal()
        print(start := start + 500, flush=True)
        writer.compact()
"""


def indices_of(store, model):
    return [row[-1] for row in read_back(store, []) if row[0] == model]


@pytest.mark.slow
def test_a_kill_during_a_compaction_loses_and_doubles_nothing(tmp_path):
    store, rng, journalled = Store(tmp_path), random.Random(0), 0
    with Writer(store) as writer:
        writer.save_catalog(Catalog(name="n", created=""))
    for _ in range(5):
        command = [sys.executable, "-c", COMPACTING_FOREVER, tmp_path, str(journalled)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT)
        lines = [process.stdout.readline() for _ in range(2)]
        while_running = indices_of(store, "d")
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        journalled = int([*lines, *process.communicate()[0].split()][-1])

        assert while_running == list(range(max(500, len(while_running))))
        for model in "abcd":
            stored = indices_of(store, model)
            assert stored == list(range(max(journalled, len(stored))))
        outside = pl.scan_parquet(
            f"{tmp_path}/samples/**/*.parquet", hive_partitioning=True
        ).collect()
        assert not outside["model", "index"].is_duplicated().any()


def test_a_snapshot_taken_before_a_compaction_shows_each_sample_once_after_it(tmp_path):
    with Writer(store := Store(tmp_path)) as writer:
        for indices in (range(3), range(3, 5)):
            writer.compact()
            writer.add(journal_rows(CELL, "actor", indices, "x"))
            writer.journal()
        view = store.samples()
        writer.compact()
    stored = view.stored_indices(CELL, [Prompt("actor", 0, [])])
    assert stored == {("actor", 0): [range(3), range(3, 5)]}


def test_files_are_bounded_in_bytes_and_a_top_up_rewrites_only_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "FILE_BYTES", 100_000)
    with Writer(store := Store(tmp_path)) as writer:
        for indices in (range(47), range(47, 49)):
            before = store.files.list("samples")
            writer.add(journal_rows(CELL, "actor", indices, "x", reasoning="y" * 19_000))
            writer.journal()
            writer.compact()
    after = store.files.list("samples")
    assert [len(pl.read_parquet(tmp_path / path)) for path in after] == [5] * 9 + [4]
    assert [path for path in after if after[path] != before[path]] == [list(after)[-1]]


def test_replies_that_the_store_will_not_take_are_rescued(tmp_path):
    with Writer(store := Store(tmp_path)) as writer:
        writer.add(journal_rows(CELL, "actor", [0, 1], "paid for"))
        (tmp_path / "journal").touch()
        with pytest.raises(OSError, match="journal"):
            writer.journal()
        rescued = (
            writer.rescue(RunRecord(writer.run_id, "", 0)).split(" are in ")[1].split(". Copy")[0]
        )
    (tmp_path / "journal").unlink()
    for folder in ("journal", "runs"):
        shutil.move(Path(rescued, folder), tmp_path / folder)
    assert indices_of(store, "m") == [0, 1]
