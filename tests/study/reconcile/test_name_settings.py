"""A name keeps its settings once a store has results under it."""

import re

import pytest

from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.phases import reconcile
from tests.support.server import planted
from tests.support.stores import plant_store
from tests.support.study_files import STUDY_TEXT
from tests.support.sweeps import COLOUR

LOCAL = {"name": "m", "backend": "transformers", "model": "weights"}
SWITCH = {"chat_template_kwargs": {"enable_thinking": False}}


def local_plan(model=None, scenario=None, variants=("default", "immediate")):
    """Return a study of one local model, with these changes to its entries, and its plan."""
    models, scenarios = [LOCAL | (model or {})], [COLOUR | (scenario or {})]
    study = {"samples": 1, "models": models, "scenarios": scenarios, "variants": variants}
    return study, make_plan(load_study(study, "somewhere"))


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("256", "300", "sampling.max_tokens was 256, and is now 300"),
        ("Qwen3-8B", "Qwen3-4B", "model was"),
        ("true", "false", "thinking_on was"),
        ("a pirate", "a parrot", "system prompt was"),
        ("blue]", "navy]", None),
        ("name: qwen", "name: Qwen", "differs only by case"),
        ("100", "7\nbudget_usd: 1", None),
        (":1/v1", ":2/v1\n    price: {input: 1, output: 1}\n    max_concurrency: 2", None),
        ("answer: choice", "answer: choice\n    aliases: {red: [crimson]}", None),
        ("- grid", "- hider_open", None),
    ],
)
def test_what_may_change_once_samples_are_stored(plan_file, tmp_path, old, new, change):
    store = plant_store(
        plan_file(STUDY_TEXT).source.document.path, tmp_path / "out", lambda *_: ["red"]
    )
    changed = plan_file(STUDY_TEXT.replace(old, new))
    if change is None:
        assert len(reconcile(changed, store).catalog.cells) >= 4
    else:
        with pytest.raises(InputError, match=change):
            reconcile(changed, store)


@pytest.mark.parametrize(
    ("model", "scenario", "change"),
    [
        ({"sampling": {"temperature": 0}}, {}, "model m: sampling.temperature was unset"),
        ({"backend": "vllm"}, {}, "model m: backend was 'transformers'"),
        ({"dtype": "bfloat16"}, {}, "model m: dtype was unset"),
        ({"thinking_off": SWITCH}, {}, "model m: thinking_off was {}"),
        ({}, {"answer_prefix": "I pick"}, "scenario colour: answer_prefix was 'Answer:'"),
    ],
)
def test_a_name_means_the_same_in_a_new_cell(tmp_path, model, scenario, change):
    store = plant_store(local_plan()[0], tmp_path, lambda *_: ["red"])
    new = [{"name": "tim", "system": "You are Tim.", "thinking": False, "prefill": True}]
    assert len(reconcile(local_plan(variants=new)[1], store).catalog.cells) == 3
    with pytest.raises(InputError, match=re.escape(change)):
        reconcile(local_plan(model, scenario, new)[1], store)


def test_a_variant_means_the_same_for_a_new_model(tmp_path):
    store = plant_store(local_plan()[0], tmp_path, lambda *_: ["red"])
    _, changed = local_plan({"name": "other"}, variants=[{"name": "default", "rotate": True}])
    with pytest.raises(InputError, match="variant default: rotate was False"):
        reconcile(changed, store)


def test_exact_scores_from_another_prefix_are_not_set_beside_new_ones(tmp_path):
    store = plant_store(local_plan(variants=["default"])[0], tmp_path, lambda *_: ["red"])
    for prefix, kept in (("Answer:", True), ("I pick", False)):
        _, tim = local_plan(scenario={"answer_prefix": prefix}, variants=["tim"])
        default, _ = reconcile(tim, store).prompts.values()
        assert bool(default[0].exact_fingerprint) == kept


def test_a_cell_with_no_samples_may_be_corrected(plan_file, tmp_path):
    store = plant_store(plan_file(STUDY_TEXT).source.document.path, tmp_path / "out", lambda *_: [])
    catalog = reconcile(plan_file(STUDY_TEXT.replace("8B", "4B")), store).catalog
    assert {record.settings.model for record in catalog.cells} == {"Qwen/Qwen3-4B"}


def test_a_variants_sampling_keeps_its_meaning(project, server):
    model = server.model(
        "m", lambda call: f"Answer: {'red' if call.body.get('temperature') == 0 else 'blue'}"
    )

    def write(temperature):
        cold = {"name": "cold", "sampling": {"temperature": temperature}}
        project.write([model], samples=3, variants=["default", cold])

    write(0)
    project.sweep()
    assert dict(project.samples()["variant", "text"].unique().rows()) == {
        "default": "Answer: blue",
        "cold": "Answer: red",
    }
    write(0.1)
    assert "variant cold: sampling was" in project.sweep(status=2)


def test_a_top_up_keeps_its_sampling_fields(project, server):
    model = server.model("m", planted(["red"], ["red"]))
    project.write([model], samples=1)
    project.sweep()
    project.write([model | {"self_hosted": False}], samples=2)
    assert "m keeps the sampling fields" in project.sweep()
    bodies = [call.body for call in server.calls["m"]]
    assert len(bodies) == 4 and all(body["repeat_penalty"] == 1 for body in bodies)
