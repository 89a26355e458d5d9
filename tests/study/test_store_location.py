"""Where a sweep puts its store."""

from pathlib import Path

from pipeline.study.file.load import load_study
from pipeline.study.reconcile.location import store_location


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
