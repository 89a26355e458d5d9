"""Format 1 opens whole, as it is and after its upgrade. Never regenerate its fixture.

A real sweep that was killed wrote it, so it has a journal too.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import mindread
from storage import parquet
from storage.files import Files
from storage.reader import Store
from tests.support.migrations import COLUMNS, contents, own_scan, upgraded_unless_killed
from tests.support.paths import FIXTURES
from tests.support.stores import read_back
from tests.support.sweeps import COLOUR, HIVE

FORMAT_1 = FIXTURES / "format_1"
EXPECTED = json.loads(FORMAT_1.with_suffix(".json").read_text())


def copy_to(location):
    files = Files(location)
    for path in filter(Path.is_file, FORMAT_1.rglob("*")):
        files.write(str(path.relative_to(FORMAT_1)), path.read_bytes())
    return Store(location)


def test_it_is_analysed_as_it_is(alone):
    store = copy_to(alone.out)
    assert len(read_back(store)) == EXPECTED["samples"]
    assert mindread.analyze(alone.out).table("kl")["kl"].to_list() == pytest.approx(EXPECTED["kl"])
    assert EXPECTED["spend"] in alone.mindread("status", alone.out)
    for path in filter(Path.is_file, FORMAT_1.rglob("*")):
        assert (alone.out / path.relative_to(FORMAT_1)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "file_bytes", [parquet.FILE_BYTES, pytest.param(2000, marks=pytest.mark.slow)]
)
def test_the_upgrade_survives_a_kill_at_every_step(tmp_path, monkeypatch, file_bytes):
    monkeypatch.setattr(parquet, "FILE_BYTES", file_bytes)  # the small one splits its files
    before = contents(Store(FORMAT_1))
    for step in itertools.count():
        store = copy_to(folder := tmp_path / str(step))
        finished = upgraded_unless_killed(store, step)
        assert contents(store) == before
        assert upgraded_unless_killed(store, 1000)
        assert (store.format(), contents(store)) == (3, before)
        assert len(own_scan(folder).unique([*HIVE, "role", "index"])) == EXPECTED["samples"]
        if finished:
            break
    assert step > 10
    assert (
        own_scan(FORMAT_1)
        .join(own_scan(folder), [*HIVE, *COLUMNS], "anti", nulls_equal=True)
        .is_empty()
    )


def test_the_upgrade_works_on_s3(bucket, monkeypatch):
    monkeypatch.setattr(parquet, "FILE_BYTES", 2000)
    store = copy_to(f"{bucket}/old")
    assert not upgraded_unless_killed(store, 5)
    assert store.format() == 1
    assert upgraded_unless_killed(store, 1000)
    assert (store.format(), contents(store)) == (3, contents(Store(FORMAT_1)))
    results = mindread.analyze(f"{bucket}/old")
    assert results.table("kl")["kl"].to_list() == pytest.approx(EXPECTED["kl"])
    assert len(results.samples().collect()) == EXPECTED["samples"]


def test_rotations_become_prompts(tmp_path):
    store = copy_to(tmp_path)
    catalog = json.loads((tmp_path / "store.json").read_text())
    catalog["cells"][0]["definition"] |= {
        "prompts": {"actor": ["ab", "ba"], "mentalizer": ["c", "d"]}
    }
    (tmp_path / "store.json").write_text(json.dumps(catalog))
    assert upgraded_unless_killed(store, 1000)

    rotated = [row[-2:] for row in read_back(store, []) if row[0] == "Qwen/Qwen3-8B"]
    assert {prompt == index % 2 for prompt, index in rotated} == {True}
    second = store.prompts()[store.catalog().cells[0].key][1]
    assert (second.number, second.rotation, second.messages[-1]["content"]) == (1, 1, "ba")


def test_an_unchanged_study_draws_nothing_after_the_upgrade(alone):
    shutil.copytree(FORMAT_1, alone.out)
    (small,) = {
        c.settings.model for c in Store(alone.out).catalog().cells if c.key.model == "small"
    }
    alone.write(
        [{"name": "small", "backend": "transformers", "model": small}],
        samples=len(own_scan(FORMAT_1).filter(model="small")) // 4,
        sampling={"max_tokens": 6},
        scenarios=[COLOUR],
        variants=["default", "immediate"],
    )
    alone.sweep("--samples", "x", status=2)
    assert Store(alone.out).format() == 1
    output = alone.sweep(analyze=True)

    assert "Upgrading the store to format 3" in output
    assert "Drawing" not in output  # nor are its exact scores made again
    assert set(alone.table("kl")["model"]) == {"small"}  # the first file that sweeps it owns it all
    everything = mindread.analyze(alone.out, all=True).table("kl")
    assert everything["kl"].to_list() == pytest.approx(EXPECTED["kl"])
