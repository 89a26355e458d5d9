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

from pipeline.study.load import load_study
from pipeline.study.location import store_location
from storage import StoreError, parquet
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import RunRecord
from storage.schema import Catalog, Prompt
from storage.writer import Writer
from tests.support.paths import FIXTURES, ROOT
from tests.support.stores import journal_rows, read_back
from tests.support.sweeps import HIVE, Project

FORMAT_1 = FIXTURES / "format_1"
CELL = CellKey("m", "s", "v")
NAMES = st.sampled_from(
    ["..", ".", "a/b", "a%2Fb", "007", "1.10", "a=b", "*", "é ☃", "a\\b", "x\ny"]
)
INDICES = st.lists(st.integers(0, 30), min_size=1)


@given(
    st.lists(st.tuples(NAMES, NAMES, INDICES, st.text(), st.booleans()), min_size=1, max_size=5),
    st.sampled_from([1, 600, 1 << 20]),
)
def test_any_journal_reads_back_once_before_and_after_folding(
    tmp_path_factory, batches, file_bytes
):
    folder, expected = tmp_path_factory.mktemp("store"), {}
    store = Store(folder / "in")
    with Writer(store) as writer, pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "FILE_BYTES", file_bytes)
        for model, scenario, indices, text, folds in batches:
            writer.add(journal_rows((model, scenario, "v"), "actor", indices, text))
            writer.journal()
            for index in indices:
                expected.setdefault((model, scenario, "v", "actor", 0, index), text)
            if folds:
                writer.fold()
        rows = sorted((*key, text) for key, text in expected.items())
        assert sorted(read_back(store)) == rows
        writer.fold()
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


FOLDING_FOREVER = """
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
        writer.fold()
"""


def indices_of(store, model):
    return [row[-1] for row in read_back(store, []) if row[0] == model]


def test_a_kill_during_a_fold_loses_and_doubles_nothing(tmp_path):
    store, rng, journalled = Store(tmp_path), random.Random(0), 0
    with Writer(store) as writer:
        writer.save_catalog(Catalog(name="n", created=""))
    for _ in range(5):
        command = [sys.executable, "-c", FOLDING_FOREVER, tmp_path, str(journalled)]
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


def test_a_view_taken_before_a_fold_shows_each_sample_once_after_it(tmp_path):
    with Writer(store := Store(tmp_path)) as writer:
        for indices in (range(3), range(3, 5)):
            writer.fold()
            writer.add(journal_rows(CELL, "actor", indices, "x"))
            writer.journal()
        view = store.samples()
        writer.fold()
    stored = view.stored(CELL, [Prompt("actor", 0, [])])
    assert stored == {("actor", 0): [range(3), range(3, 5)]}


def test_files_are_bounded_in_bytes_and_a_top_up_rewrites_only_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "FILE_BYTES", 100_000)
    with Writer(store := Store(tmp_path)) as writer:
        for indices in (range(47), range(47, 49)):
            before = store.files.list("samples")
            writer.add(journal_rows(CELL, "actor", indices, "x", reasoning="y" * 19_000))
            writer.journal()
            writer.fold()
    after = store.files.list("samples")
    assert [len(pl.read_parquet(tmp_path / path)) for path in after] == [5] * 9 + [4]
    assert [path for path in after if after[path] != before[path]] == [list(after)[-1]]


@pytest.fixture(params=[1, 2])
def copied(tmp_path, request):
    shutil.copytree(FORMAT_1, (project := Project(tmp_path)).out)
    if request.param == 2:
        with Writer(Store(project.out)) as writer:
            writer.upgrade()
    return project


def test_a_sync_clients_copy_of_a_run_is_counted_once(copied):
    before = copied.mindread("status", copied.out).split("Spend:")[1]
    for run in list(copied.out.glob("runs/*.json")):
        shutil.copy(run, run.with_stem(f"{run.stem} (conflicted copy)"))
    assert copied.mindread("status", copied.out).split("Spend:")[1] == before


def test_a_users_own_prompts_file_is_never_overwritten(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "old")
    for folder in (tmp_path, tmp_path / "old"):
        pl.DataFrame({"question": ["mine"]}).write_parquet(folder / "prompts.parquet")
        with pytest.raises(StoreError, match="is not mindread's"), Writer(Store(folder)):
            pass


def test_a_file_is_no_place_for_a_store(tmp_path):
    (tmp_path / "notes.txt").touch()
    for location in (tmp_path / "notes.txt", tmp_path / "notes.txt/results"):
        with pytest.raises(StoreError, match=r"notes\.txt is a file, and a store is a folder"):
            Store(location)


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
    (copied.out / "store.json").write_text('{"format": 4}')
    (copied.out / "samples/another-layout.parquet").touch()
    assert "has store format 4" in copied.mindread("status", copied.out, status=2)
    assert "has store format 4" in copied.mindread("analyze", copied.out, status=2)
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
        rescued = (
            writer.rescue(RunRecord(writer.run_id, "", 0)).split(" are in ")[1].split(". Copy")[0]
        )
    (tmp_path / "journal").unlink()
    for folder in ("journal", "runs"):
        shutil.move(Path(rescued, folder), tmp_path / folder)
    assert indices_of(store, "m") == [0, 1]


def test_where_a_store_goes(monkeypatch, tmp_path):
    def where(out, name):
        study = {"name": name, "samples": 1, "models": ["smollm2-135m"], "scenarios": ["grid"]}
        return store_location(load_study(study, out))

    monkeypatch.setenv("HOME", str(tmp_path))
    assert where(None, "colours") == f"{tmp_path}/mindread/colours"
    assert Path(where(None, "..")).resolve().parent == tmp_path / "mindread"
    assert where("here", "x") == "here"
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert where("here", "x") == f"{tmp_path}/here"
    assert where("s3://b/k", "x") == "s3://b/k"
