"""The store keeps every sample once, whatever the names and whenever it is killed."""

import json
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

from pipeline.analysis.tables import analyse
from pipeline.study.location import store_location
from storage import StoreError, fold, layout
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Catalog
from storage.writer import Writer
from tests.support.stores import journal_rows
from tests.support.sweeps import HIVE, Project

FORMAT_1 = Path(__file__).parent / "fixtures/format_1"
CELL = CellKey("m", "s", "v")
NAMES = st.sampled_from(
    ["..", ".", "a/b", "a%2Fb", "007", "1.10", "a=b", "*", "é ☃", "a\\b", "x\ny"]
)
INDICES = st.lists(
    st.integers(0, 30) | st.integers(layout.BLOCK_SIZE - 3, layout.BLOCK_SIZE + 3), min_size=1
)


def read_back(store):
    samples = store.samples(["text"])
    return [
        (*cell, *row.values())
        for cell in samples.cells()
        for block in samples.blocks(cell)
        for row in samples.read(block).to_pylist()
    ]


@given(
    st.lists(st.tuples(NAMES, NAMES, INDICES, st.text(), st.booleans()), min_size=1, max_size=5),
    st.booleans(),
)
def test_any_journal_reads_back_once_before_and_after_folding(tmp_path_factory, batches, spills):
    folder, expected = tmp_path_factory.mktemp("store"), {}
    store = Store(folder / "in")
    with Writer(store) as writer, pytest.MonkeyPatch.context() as patch:
        patch.setattr(fold, "_BYTES_IN_MEMORY", 0 if spills else 1 << 20)
        for model, scenario, indices, text, folds in batches:
            writer.add(journal_rows((model, scenario, "v"), "actor", indices, text))
            writer.journal()
            for index in indices:
                expected.setdefault((model, scenario, "v", "actor", index), text)
            if folds:
                writer.fold()
        rows = sorted((*key, text) for key, text in expected.items())
        assert sorted(read_back(store)) == rows
        writer.fold()
    assert sorted(read_back(store)) == rows
    assert [path.name for path in folder.iterdir()] == ["in"]
    columns = [*HIVE, "role", "index", "text"]
    by_polars = pl.scan_parquet(
        f"{folder}/in/samples/**/*.parquet", hive_partitioning=True, hive_schema=HIVE
    )
    assert sorted(by_polars.select(columns).collect().rows()) == rows
    hive = ds.partitioning(pl.DataFrame(schema=HIVE).to_arrow().schema, flavor="hive")
    by_arrow = ds.dataset(folder / "in/samples", partitioning=hive).to_table(columns)
    assert sorted(pl.DataFrame(by_arrow).rows()) == rows


FOLDING_FOREVER = """
import sys
from storage.reader import Store
from storage.writer import Writer
from tests.support.stores import journal_rows
start = int(sys.argv[2])
with Writer(Store(sys.argv[1])) as writer:
    while True:
        for model in "abcd":
            writer.add(journal_rows((model, "s", "v"), "actor", range(start, start + 500), "x"))
        writer.journal()
        print(start := start + 500, flush=True)
        writer.fold()
"""


def test_a_kill_during_a_fold_loses_and_doubles_nothing(tmp_path):
    store, rng, journalled = Store(tmp_path), random.Random(0), 0
    with Writer(store) as writer:
        writer.save_catalog(Catalog(name="n", created=""))
    for _ in range(5):
        command = [sys.executable, "-c", FOLDING_FOREVER, tmp_path, str(journalled)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1])
        lines = [process.stdout.readline() for _ in range(2)]
        while_running = store.samples([]).stored(CellKey("d", "s", "v"), "actor")
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        journalled = int([*lines, *process.communicate()[0].split()][-1])

        assert [run.start for run in while_running] == [0]
        for model in "abcd":
            (run,) = store.samples([]).stored(CellKey(model, "s", "v"), "actor")
            assert run.start == 0
            assert run.stop >= journalled
        outside = pl.scan_parquet(
            f"{tmp_path}/samples/**/*.parquet", hive_partitioning=True
        ).collect()
        assert not outside["model", "index"].is_duplicated().any()


@pytest.fixture
def copied(tmp_path):
    shutil.copytree(FORMAT_1, (project := Project(tmp_path)).out)
    return project


def test_a_store_of_format_1_opens_whole(copied):
    """Written by a real sweep that was killed, so it has a journal too. Never regenerate it."""
    analysis = analyse(Store(copied.out), 0.01)
    expected = json.loads((FORMAT_1.parent / "format_1.json").read_text())
    assert len(read_back(Store(copied.out))) == expected["samples"]
    assert analysis.tables["kl"]["kl"].to_list() == pytest.approx(expected["kl"])
    assert expected["spend"] in copied.mindread("status", copied.out)


@pytest.mark.parametrize("damage", ["cut short", "one byte", "copied"])
def test_a_damaged_or_stray_file_is_named(copied, damage):
    file = min(copied.out.glob("samples/**/*.parquet"))
    data = bytearray(file.read_bytes())
    if damage == "copied":
        file = file.with_name("actor-00000 (copy).parquet")
    elif damage == "one byte":
        data[data.index(b"actor", 4)] ^= 1
    else:
        del data[-20:]
    file.write_bytes(data)
    assert str(file) in copied.mindread("analyze", copied.out, status=2)


def test_a_newer_format_and_a_foreign_folder_are_refused(copied):
    (copied.out / "store.json").write_text('{"format": 2}')
    (copied.out / "samples/another-layout.parquet").touch()
    assert "has store format 2" in copied.mindread("status", copied.out, status=2)
    assert "has store format 2" in copied.mindread("analyze", copied.out, status=2)
    (copied.out / "store.json").unlink()
    assert "not a mindread store" in copied.mindread("analyze", copied.out, status=2)
    with pytest.raises(StoreError, match="not a whole"), Writer(Store(copied.out)):
        pass


def test_replies_that_the_store_will_not_take_are_rescued(tmp_path):
    with Writer(store := Store(tmp_path)) as writer:
        writer.add(journal_rows(CELL, "actor", [0, 1], "paid for"))
        (tmp_path / "journal").touch()
        with pytest.raises(OSError, match="journal"):
            writer.journal()
        rescued = writer.rescue().split(" are in ")[1].split(". Copy")[0]
    (tmp_path / "journal").unlink()
    shutil.move(Path(rescued).parent, tmp_path / "journal")
    assert store.samples([]).stored(CELL, "actor") == [range(2)]


def test_where_a_store_goes(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert store_location(None, "colours") == f"{tmp_path}/mindread/colours"
    assert Path(store_location(None, "..")).resolve().parent == tmp_path / "mindread"
    assert store_location("here", "x") == "here"
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert store_location("here", "x") == f"{tmp_path}/here"
    assert store_location("s3://b/k", "x") == "s3://b/k"
