"""A store that is damaged, foreign or too new is refused, with the cause."""

import shutil

import polars as pl
import pytest

from storage import StoreError
from storage.reader import Store
from storage.writer import Writer
from tests.support.paths import FIXTURES
from tests.support.sweeps import Project

FORMAT_1 = FIXTURES / "format_1"


@pytest.fixture(params=[1, 2])
def copied(tmp_path, request):
    shutil.copytree(FORMAT_1, (project := Project(tmp_path)).out)
    if request.param == 2:
        with Writer(Store(project.out)) as writer:
            writer.upgrade()
    return project


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_newer_format_and_a_foreign_folder_are_refused(copied):
    (copied.out / "store.json").write_text('{"format": 4}')
    (copied.out / "samples/another-layout.parquet").touch()
    assert "has store format 4" in copied.mindread("status", copied.out, status=2)
    assert "has store format 4" in copied.mindread("analyze", copied.out, status=2)
    (copied.out / "store.json").unlink()
    assert "not a mindread store" in copied.mindread("analyze", copied.out, status=2)
    with pytest.raises(StoreError, match="not a whole"), Writer(Store(copied.out)):
        pass
