"""Study files as people type them, and with the mistakes that people make."""

import re
import subprocess
import sys

import pytest

from pipeline.errors import InputError
from tests.support.study_files import STUDY_TEXT, texts_by_role
from tests.support.sweeps import COLOUR

BILLION_LAUGHS = "a: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30)
)


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + STUDY_TEXT.replace("\n", "\r\n"),
        STUDY_TEXT.encode("utf-16"),
        f"---\n# a comment\n{STUDY_TEXT}\n\n---\n",
        STUDY_TEXT.replace("100", "1e2"),
        STUDY_TEXT.replace("- grid", "- name: grid") + "contrasts:\n",
        STUDY_TEXT.replace("100", '"100"'),
        STUDY_TEXT.replace("true", "yes"),
        STUDY_TEXT.replace("openai", "OpenAI").replace("choice", "Choice"),
        STUDY_TEXT.replace("    backend: openai", "    <<: {backend: openai, name: other}"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(plan_file, typed):
    assert plan_file(typed).study == plan_file(STUDY_TEXT).study


@pytest.mark.parametrize(
    "options", ["yes, no", "1, 2, 3", "007, 1.10", "null, ~, 1e3, 2026-01-01, 1:30"]
)
def test_options_stay_the_text_that_was_typed(plan_file, options):
    cell = plan_file(STUDY_TEXT.replace("red, green, blue", options), scenarios=["colour"]).cells[0]
    assert texts_by_role(cell)["actor"] == [f"Pick one of: {options}."]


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
        ("name: colours", BILLION_LAUGHS, "with its aliases expanded"),
        ("name: colours", "a: " + "[" * 40 + "]" * 40, "nested over 32 levels"),
        ("name: colours", "#" * (1 << 20), "over the limit of 1 MiB"),
        ("name: colours", "name: !!python/object:os.system x", "tags are not supported"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_the_field_and_the_fix(plan_file, old, new, message):
    with pytest.raises(InputError, match=rf"study\.yaml.*{re.escape(message)}"):
        plan_file(STUDY_TEXT.replace(old, new, 1))


@pytest.mark.parametrize(
    ("scenario", "fields", "message"),
    [
        ({"mentalizer": "It said {actor_said}."}, {}, "{actor_said} is not a placeholder"),
        ({"wordings": [{"mentalizer": "{actor_x}"}]}, {}, "wordings[0].mentalizer: {actor_x} is"),
        ({"wordings": [{"actor": COLOUR["actor"]}]}, {}, "the same as wording 0"),
        ({"mentalizer": "{actor_prompt!r}"}, {}, "{actor_prompt!r} is not a placeholder"),
        (
            {"actor": "{q.1}", "items": [{"q.1": "Paris", "France": None}]},
            {},
            "`france` has no value",
        ),
        ({"items": [{"thing": "a"}]}, {}, "uses no column of `items`"),
        ({}, {"variants": [{"name": "v", "system": "{actor_prompt}"}]}, "takes no placeholders"),
        ({}, {"contrasts": [["colour", "default"]]}, "must be two scenarios, variants or models"),
    ],
)
def test_mistakes_are_named(plan_scenario, scenario, fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan_scenario(COLOUR | scenario, **fields)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: qwen", "name: qwen\n    api_key_env: UNSET_KEY", "no API key in UNSET_KEY"),
        ("samples: 100", "samples: 100\nbudget_usd: 5", "models[0].price: a budget cannot be kept"),
        ("  - name: qwen", "  - qwen3-8b\n  - name: qwen", 'pip install ".[vllm]"'),
    ],
)
def test_bad_input_exits_2_before_ray_is_even_imported(alone, old, new, message):
    alone.file.write_text(STUDY_TEXT.replace(old, new))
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


def test_init_writes_a_study_that_plans_and_never_overwrites(alone):
    alone.mindread("init")
    assert "800 of 800 samples missing" in alone.mindread("plan", "study.yaml", "--out", alone.out)
    assert "exists already" in alone.mindread("init", status=2)


def test_help_imports_nothing_heavy():
    code = "import sys, pipeline.cli.app; print({'numpy', 'pydantic', 'pyarrow', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
