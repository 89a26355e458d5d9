"""Fixtures that plan a study, and that edit and sweep one."""

import pytest

from pipeline.study.file.load import LoadOptions, load_study
from pipeline.study.plan.planner import make_plan
from tests.support.in_process import StandIn
from tests.support.study_edits import StudyEditor
from tests.support.study_files import HOSTED_MODEL, PICK


def _write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def plan_file(tmp_path):
    """A function that saves text or bytes as study.yaml, and plans it with a command's options."""

    def plan(content, **options):
        path = tmp_path / "study.yaml"
        _write(path, content)
        return make_plan(load_study(str(path), options=LoadOptions(**options)))

    return plan


@pytest.fixture
def plan_scenario(tmp_path, monkeypatch):
    """A function that plans a study of one scenario, whose items may be a `file` with this content."""
    monkeypatch.chdir(tmp_path)

    def plan(scenario=PICK, file=None, name="things.csv", **study_keys):
        if file is not None:
            _write(tmp_path / name, file)
            scenario = scenario | {"items": name}
        study = {"samples": 5, "models": [HOSTED_MODEL], "scenarios": [scenario]}
        return make_plan(load_study(study | study_keys))

    return plan


@pytest.fixture
def editor(tmp_path, monkeypatch):
    return StudyEditor(tmp_path, StandIn(monkeypatch))
