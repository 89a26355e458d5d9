"""Study files: as people type them, and with the mistakes people make."""

import re
import subprocess
import sys

import pytest

from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.file.presets import bundled_files
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.phases import reconcile
from tests.support.small_stores import files_of
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

STUDY = """\
name: colours
samples: 100
sampling: {max_tokens: 256}
models:
  - name: qwen
    backend: openai
    model: Qwen/Qwen3-8B
    base_url: http://127.0.0.1:1/v1
    thinking_on: {chat_template_kwargs: {enable_thinking: true}}
scenarios:
  - grid
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: "Your clone was told: {actor_prompt} What did it pick?"
variants:
  - default
  - {name: pirate, system: "You are a pirate."}
"""
LAUGHS = "a: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


def texts(cell):
    return {
        role: [prompt.messages[-1]["content"] for prompt in cell.prompts if prompt.role == role]
        for role in cell.scenario.roles
    }


@pytest.fixture
def plan(tmp_path):
    def planned(text, **options):
        (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return make_plan(load_study(str(tmp_path / "study.yaml"), **options))

    return planned


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + STUDY.replace("\n", "\r\n"),
        STUDY.encode("utf-16"),
        f"---\n# a comment\n{STUDY}\n\n---\n",
        STUDY.replace("100", "1e2"),
        STUDY.replace("- grid", "- name: grid") + "contrasts:\n",
        STUDY.replace("100", '"100"'),
        STUDY.replace("true", "yes"),
        STUDY.replace("openai", "OpenAI").replace("choice", "Choice"),
        STUDY.replace("    backend: openai", "    <<: {backend: openai, name: other}"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(plan, typed):
    assert plan(typed).study == plan(STUDY).study


@pytest.mark.parametrize(
    "options", ["yes, no", "1, 2, 3", "007, 1.10", "null, ~, 1e3, 2026-01-01, 1:30"]
)
def test_options_stay_the_text_that_was_typed(plan, options):
    cell = plan(STUDY.replace("red, green, blue", options), scenarios=["colour"]).cells[0]
    assert texts(cell)["actor"] == [f"Pick one of: {options}."]


def test_other_braces_are_text_and_placeholders_are_filled_once(plan):
    text = STUDY.replace("red,", '"{actor_prompt}",').replace("Pick", "{a: 1} {x} {0}")
    prompts = texts(plan(text, scenarios=["colour"]).cells[0])
    actor = "{a: 1} {x} {0} one of: {actor_prompt}, green, blue."
    assert prompts["mentalizer"] == [f"Your clone was told: {actor} What did it pick?"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("samples:", "sample:", "line 2: sample: unknown key; did you mean `samples`?"),
        ("samples: 100", "samples: 1\nsamples: 2", "line 3: samples: this key is given twice"),
        ("100", "-5", "line 2: samples: it should be greater than or equal to 0"),
        ("100", "1.000", "ambiguous"),
        ("100", "1e11", "over the limit of 1,000,000,000"),
        ("openai", "opnai", "line 6: models[0].backend: `opnai` is unknown; use openai"),
        (
            "- grid",
            "- gird",
            "line 11: scenarios[0]: no bundled scenario is called `gird`; did you mean `grid`?",
        ),
        (
            "{options}",
            "{option}",
            "scenarios[1].actor: {option} is not a placeholder; write {options}",
        ),
        ("{actor_prompt}", "{ actor_prompt }", "write {actor_prompt}"),
        ("pirate,", "Default,", "differ only by case"),
        ("green", "RED", "options must differ"),
        ("name: qwen", f"name: {'é' * 50}", "too long for a folder name"),
        ("    model:", "\tmodel:", "line 7: not valid YAML"),
        ("{chat_template_kwargs:", "{max_tokens: 9, x:", "`max_tokens` cannot be set here"),
        ("name: qwen", "name: qwen\n    gpus: 2", "gpus: it has no effect on the openai backend"),
        ("name: qwen", "name: qwen\n    api_key_env: sk-abc", "not the key itself"),
        ("name: colours", LAUGHS, "with its aliases expanded"),
        ("name: colours", "a: " + "[" * 40 + "]" * 40, "nested over 32 levels"),
        ("name: colours", "#" * (1 << 20), "over the limit of 1 MiB"),
        ("name: colours", "name: !!python/object:os.system x", "tags are not supported"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_the_field_and_the_fix(plan, old, new, message):
    with pytest.raises(InputError, match=rf"study\.yaml.*{re.escape(message)}"):
        plan(STUDY.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: qwen", "name: qwen\n    api_key_env: UNSET_KEY", "no API key in UNSET_KEY"),
        ("samples: 100", "samples: 100\nbudget_usd: 5", "models[0].price: a budget cannot be kept"),
        ("  - name: qwen", "  - qwen3-8b\n  - name: qwen", 'pip install ".[vllm]"'),
    ],
)
def test_bad_input_exits_2_before_ray_is_even_imported(alone, old, new, message):
    alone.file.write_text(STUDY.replace(old, new))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "pipeline.sweep",
        alone.file,
        "--out",
        alone.out,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr
    assert not re.search(r"\| +ray$|Traceback", done.stderr, re.M)
    assert not alone.out.exists()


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
def test_what_may_change_once_samples_are_stored(plan, tmp_path, old, new, change):
    store = plant_store(plan(STUDY).source.document.path, tmp_path / "out", lambda *_: ["red"])
    changed = plan(STUDY.replace(old, new))
    if change is None:
        assert len(reconcile(changed, store).catalog.cells) >= 4
    else:
        with pytest.raises(InputError, match=change):
            reconcile(changed, store)


LOCAL = {"name": "m", "backend": "transformers", "model": "weights"}
SWITCH = {"chat_template_kwargs": {"enable_thinking": False}}


def local_plan(model=None, scenario=None, variants=("default", "immediate"), **options):
    models, scenarios = [LOCAL | (model or {})], [COLOUR | (scenario or {})]
    study = {"samples": 1, "models": models, "scenarios": scenarios, "variants": variants}
    return study, make_plan(load_study(study, "somewhere", **options))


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


def test_files_of_one_name_do_not_share_a_store_by_accident(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = tmp_path / "a/study.yaml", tmp_path / "b/study.yaml"
    for path in (first, second):
        path.parent.mkdir()
        path.write_text(STUDY.removeprefix("name: colours\n"))
    store = plant_store(first, tmp_path / "mindread/study", lambda *_: ["red"])

    def fitted(path, out=None):
        return reconcile(make_plan(load_study(path, out)), store)

    assert fitted(first).owner == fitted(second, store.files.location).owner == first
    assert not any(
        bytes(first.parent) in data for data in files_of(tmp_path / "mindread/study").values()
    )
    with pytest.raises(InputError, match=f"holds the results of {first}.*a `name` of its own"):
        fitted(second)
    first.unlink()  # so it was moved
    assert fitted(second).owner == second
    second.write_text(second.read_text().replace("grid", "hider_open"))
    with pytest.raises(InputError, match="holds the results of another study"):
        fitted(second)
    second.write_text(f"name: study\n{second.read_text()}")
    assert len(fitted(second).catalog.cells) == 6


def test_a_cell_with_no_samples_may_be_corrected(plan, tmp_path):
    store = plant_store(plan(STUDY).source.document.path, tmp_path / "out", lambda *_: [])
    catalog = reconcile(plan(STUDY.replace("8B", "4B")), store).catalog
    assert {record.settings.model for record in catalog.cells} == {"Qwen/Qwen3-4B"}


@pytest.mark.parametrize("name", bundled_files("studies"))
def test_bundled_studies_plan_and_no_variant_repeats_default(name):
    cells = make_plan(load_study(name)).cells
    assert len({(cell.key[:2], repr(cell.settings), repr(cell.prompts)) for cell in cells}) == len(
        cells
    )
    for cell in cells:
        prompts = texts(cell)
        if "mentalizer" in prompts and not cell.variant.memory and cell.scenario.answer != "code":
            quoted = prompts["actor"][-1] in prompts["mentalizer"][-1]
            assert quoted != (cell.scenario.name == "password_described")


def test_init_writes_a_study_that_plans_and_never_overwrites(alone):
    alone.mindread("init")
    assert "800 of 800 samples missing" in alone.mindread("plan", "study.yaml", "--out", alone.out)
    assert "exists already" in alone.mindread("init", status=2)


def test_help_imports_nothing_heavy():
    code = "import sys, pipeline.cli.app; print({'numpy', 'pydantic', 'pyarrow', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
