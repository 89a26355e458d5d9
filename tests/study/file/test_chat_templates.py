"""A model's `chat_template` in a study file, and in the store that the study is swept into."""

import json

import pytest
import yaml

import mindread
from pipeline.errors import InputError
from pipeline.operations.init import InitOptions, write_study
from pipeline.study.file.for_import import load_study_for_import
from pipeline.study.file.load import load_study
from tests.support.in_process import StandIn
from tests.support.judging import judge
from tests.support.sweeps import study_of

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
WITH_EXTENSIONS = (
    "{% for m in messages %}{% generation %}{{ m }}{% endgeneration %}{% break %}{% endfor %}"
)
BASE = {"backend": "transformers", "model": "org/base", "chat_template": "turns.jinja"}


@pytest.fixture
def study(tmp_path):
    (tmp_path / "turns.jinja").write_text(TEMPLATE)
    path = tmp_path / "study.yaml"
    path.write_text(yaml.safe_dump(study_of(BASE, samples=2)))
    return path


@pytest.fixture
def stand_in(monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.text = lambda task, index: task.query.chat_template
    return stand_in


def test_a_store_and_its_workers_need_no_file(stand_in, study, tmp_path):
    out = tmp_path / "out"
    stand_in.sweep(study, out)
    (tmp_path / "turns.jinja").unlink()
    stand_in.sweep(out, out, samples=3)
    write_study(InitOptions(path=tmp_path / "again.yaml", from_store=out))
    stand_in.sweep(tmp_path / "again.yaml", out, samples=4)
    assert mindread.analyze(out).samples().collect()["text"].to_list() == [TEMPLATE] * 8
    assert not any("turns.jinja" in file.read_text() for file in out.glob("*.json"))


def test_an_edited_template_is_never_mixed_with_old_samples(stand_in, study, tmp_path):
    stand_in.sweep(study, tmp_path / "a")
    (tmp_path / "turns.jinja").write_bytes(f"{TEMPLATE}\n".replace("\n", "\r\n").encode())
    stand_in.sweep(study, tmp_path / "a")
    assert len(stand_in.purchases) == 4

    (tmp_path / "turns.jinja").write_text(f"{TEMPLATE} Well,")
    with pytest.raises(InputError, match=r"chat_template was .* and is now .*Well,"):
        stand_in.sweep(study, tmp_path / "a")
    stand_in.sweep(study, tmp_path / "b")
    with pytest.raises(InputError, match="chat_template"):
        mindread.merge([tmp_path / "a", tmp_path / "b"], out=tmp_path / "both")


def test_a_store_cannot_name_a_file(stand_in, study, tmp_path):
    out = tmp_path / "out"
    stand_in.sweep(study, out)
    stored = json.loads((out / "store-study.json").read_text())
    stored["entries"]["model"]["org/base"]["chat_template"] = str(tmp_path / "turns.jinja")
    (out / "store-study.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="chat_template: expected `plain`"):
        load_study(out)


def test_a_judge_and_a_reader_may_name_a_file_too(study):
    models = {name: BASE | {"name": name} for name in ("referee", "second")}
    keys = {"judges": [judge(model=models["referee"])], "reader": models["second"]}
    study.write_text(yaml.safe_dump(study_of(BASE, **keys)))
    loaded = load_study(study).study.all_models()
    assert [model.chat_template.text for model in loaded] == [TEMPLATE] * 3
    assert list(load_study_for_import(study).rules) == ["colour"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, r"line \d+: models\[0\].chat_template: there is no file .*turns.jinja"),
        (b"", "at least 1 character"),
        (b"\xff\xfe", "save it as UTF-8"),
        (b"User: {{ prompt }}", "never uses `messages`"),
        (b"\n{{ messages[0] ) }}", "line 2 is not valid Jinja"),
        (b"{% for m in messages %}{{ m.content }}", "not valid Jinja.*endfor"),
        (b"{{ messages }}" * 10_000, "over the limit"),
        (b"{{ messages }} sk-abcdefghijklmnopqrstuvwx", "would be kept in the store"),
    ],
    ids=["missing", "empty", "binary", "no messages", "syntax", "unclosed", "long", "key"],
)
def test_a_bad_file_is_refused_with_its_cause(study, tmp_path, content, problem):
    (tmp_path / "turns.jinja").unlink()
    if content is not None:
        (tmp_path / "turns.jinja").write_bytes(content)
    with pytest.raises(InputError, match=problem):
        load_study(study)


@pytest.mark.parametrize(
    ("given", "setting"),
    [
        ("Plain", "plain"),
        ({"text": "{{ messages }}\n\n"}, "{{ messages }}\n\n"),
        ({"text": f"{WITH_EXTENSIONS}\n"}, WITH_EXTENSIONS),
    ],
)
def test_what_is_kept_as_the_models_setting(given, setting):
    (model,) = load_study(study_of(BASE | {"chat_template": given})).study.all_models()
    assert model.base_settings({}).weights["chat_template"] == setting


def test_a_template_in_place_of_a_name_and_a_hosted_model_are_refused():
    with pytest.raises(InputError, match=r"write \{text: \.\.\.\}"):
        load_study(study_of(BASE | {"chat_template": TEMPLATE * 10}))
    with pytest.raises(InputError, match="no effect on the anthropic backend"):
        load_study(study_of({"preset": "claude-haiku-5-5", "chat_template": "plain"}))
