"""Where a sweep puts its store, and which study file that store belongs to."""

from pathlib import Path

import pytest

import mindread
from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.location import store_location
from pipeline.study.reconcile.phases import reconcile
from tests.support.small_stores import files_of
from tests.support.stores import plant_store
from tests.support.study_edits import local_model
from tests.support.study_files import STUDY_TEXT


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


def test_files_of_one_name_do_not_share_a_store_by_accident(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = tmp_path / "a/study.yaml", tmp_path / "b/study.yaml"
    for path in (first, second):
        path.parent.mkdir()
        path.write_text(STUDY_TEXT.removeprefix("name: colours\n"))
    store = plant_store(first, tmp_path / "mindread/study", lambda *_: ["red"])

    def reconciled(path, out=None):
        return reconcile(make_plan(load_study(path, out)), store)

    assert reconciled(first).owner == reconciled(second, store.files.location).owner == first
    assert not any(
        bytes(first.parent) in data for data in files_of(tmp_path / "mindread/study").values()
    )
    with pytest.raises(InputError, match=f"holds the results of {first}.*a `name` of its own"):
        reconciled(second)
    first.unlink()  # so it was moved
    assert reconciled(second).owner == second
    second.write_text(second.read_text().replace("grid", "hider_open"))
    with pytest.raises(InputError, match="holds the results of another study"):
        reconciled(second)
    second.write_text(f"name: study\n{second.read_text()}")
    assert len(reconciled(second).catalog.cells) == 6


def test_a_store_does_not_say_where_its_study_is(editor):
    (editor.folder / "weights").mkdir()
    editor.sweep(models=[local_model("a")])
    mindread.analyze(editor.out)
    assert not any(bytes(editor.folder) in data for data in files_of(editor.out).values())
    assert (load_study(editor.out).folder / "weights").resolve() == editor.folder / "weights"
