"""Format 2 opens whole, as it is and after its upgrade. Never regenerate its fixture.

Commit 4edc370 wrote it by sweeping lab.yaml with one more item, importing a poll, dropping that item
and sweeping with `--wordings 3`. by_prompt.csv is from that commit's analysis of it.
"""

import itertools
import json
import shutil

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

import mindread
from pipeline.analysis.tables import analyse
from storage.reader import Store
from tests.support.in_process import StandIn
from tests.support.migrations import contents, own_scan, upgraded_unless_killed
from tests.support.paths import FIXTURES
from tests.support.small_stores import files_of
from tests.support.stores import read_back

FIXTURE = FIXTURES / "format_2"
STUDY = FIXTURE / "lab.yaml"
EXPECTED = pl.read_csv(FIXTURE / "by_prompt.csv")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "store")


def assert_as_it_was(out):
    rows = analyse(Store(out)).tables["by_prompt"].select(EXPECTED.columns)
    assert_frame_equal(rows, EXPECTED, check_dtypes=False, check_row_order=False)


def test_it_is_analysed_as_it_is(old):
    before = files_of(old)
    assert_as_it_was(old)
    assert mindread.analyze(old).complete
    assert {path: files_of(old)[path] for path in before} == before


@pytest.mark.parametrize("source", ["file", "store"])
def test_a_sweep_upgrades_it_and_needs_no_new_sample_or_score(old, monkeypatch, source):
    stand_in, before = StandIn(monkeypatch), read_back(Store(old))
    said = stand_in.sweep(STUDY if source == "file" else old, old)
    assert "Upgrading the store to format 3" in said
    assert "no longer lists" not in said and "would differ in watermarking. " in said
    assert (stand_in.purchases, stand_in.scores_made, read_back(Store(old))) == ([], 0, before)
    assert_as_it_was(old)
    assert Store(old).catalog().budget_usd == 5
    assert (
        "/srv/lab" not in (old / "store.json").read_text() + (old / "store-study.json").read_text()
    )
    children = pl.read_parquet(old / "samples/model=hosted/scenario=colour/variant=told/ment*")
    assert set(children["parent_label"]) == {"red", "green", "blue"}


def test_it_follows_an_edit_and_its_drop_can_be_restored(old, monkeypatch, tmp_path):
    study = yaml.safe_load(STUDY.read_text())
    study["scenarios"][0]["wordings"].reverse()
    study["scenarios"][1]["items"] = [{"thing": "fish"}, {"thing": "river"}]
    mindread.restore(old, analyze=False)
    stand_in = StandIn(monkeypatch)
    stand_in.sweep(study, old)
    assert (stand_in.purchases, stand_in.scores_made) == ([], 0)
    rows = analyse(Store(old)).tables["by_prompt"]
    assert set(rows["item"]) == {None, "fish", "river"} and "people" in rows["model"]
    moved = [
        table.filter(scenario="colour", method="exact", wording=wording)["kl"].to_list()
        for table, wording in ((rows, 1), (EXPECTED, 3))
    ]
    assert moved[0] == pytest.approx(moved[1])


def test_it_merges_with_its_upgraded_copy_as_one(old, monkeypatch):
    StandIn(monkeypatch).sweep(STUDY, old)
    assert mindread.merge(FIXTURE / "store", old, analyze=False).added == 0
    assert_as_it_was(old)


def test_the_upgrade_survives_a_kill_at_every_step(tmp_path):
    before = contents(Store(FIXTURE / "store"))
    for step in itertools.count(0, 2):
        store = Store(folder := shutil.copytree(FIXTURE / "store", tmp_path / str(step)))
        finished = upgraded_unless_killed(store, step)
        assert contents(store) == before
        assert upgraded_unless_killed(store, 1000)
        assert (store.format(), contents(store)) == (3, before)
        assert len(own_scan(folder)) == 245
        if finished:
            break
    assert step > 20


def test_a_key_that_it_kept_is_removed(old):
    catalog = json.loads((old / "store.json").read_text())
    catalog["cells"][0]["settings"]["extra"] = {"access_token": "hunter2"}
    catalog["cells"][0]["sent"]["actor"]["access_token"] = "hunter2"
    (old / "store.json").write_text(json.dumps(catalog))
    assert "hunter2" not in mindread.analyze(old).report.read_text()
    assert upgraded_unless_killed(Store(old), 1000)
    assert "hunter2" not in (old / "store.json").read_text()


def test_an_old_copy_or_drop_brings_back_nothing_that_was_deleted(old, tmp_path, monkeypatch):
    copy = shutil.copytree(old, tmp_path / "copy")
    study = yaml.safe_load(STUDY.read_text())
    del study["contrasts"], study["scenarios"][1]
    (edited := tmp_path / "lab.yaml").write_text(yaml.safe_dump(study))
    StandIn(monkeypatch).sweep(edited, old, budget="none")
    assert not any("study_file" in file.read_text() for file in old.rglob("store.json"))

    mindread.restore(old, analyze=False)
    assert Store(old).catalog().budget_usd is None
    mindread.merge(copy, old, analyze=False)
    tables = analyse(Store(old)).tables
    assert "things" not in tables["kl"].filter(pl.col("source").is_null())["scenario"]
    assert tables["findings"]["claim"].drop_nulls().is_empty()


def test_its_first_sweep_does_not_raise_its_budget(old, tmp_path, monkeypatch):
    held = Store(old).catalog().budget_usd
    study = yaml.safe_load(STUDY.read_text()) | {"budget_usd": 10 * held}
    (file := tmp_path / "lab.yaml").write_text(yaml.safe_dump(study))
    StandIn(monkeypatch).sweep(file, old)
    assert Store(old).catalog().budget_usd == held
