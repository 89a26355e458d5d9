"""The JSON Schema must accept studies as people write them, and catch the mistakes that people type."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from pipeline.backends.model_facts import JOBS, bundled_files
from pipeline.operations.init import SCHEMA, InitOptions, write_study
from pipeline.study.file.load import load_study
from tests.support.docs import PAGES, blocks_of
from tests.support.paths import ROOT

VALIDATOR = Draft7Validator(json.loads(SCHEMA.read_text()))
SMALLEST = {"samples": 5, "models": ["smollm2-135m"], "scenarios": ["hider_listed"]}
STUDY_FILES = [
    JOBS / "starter.yaml",
    *bundled_files("studies").values(),
    *sorted((ROOT / "tests/golden/studies").glob("*.yaml")),
]
DOC_EXAMPLES = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(blocks_of(page))
    if block.language == "yaml"
}


def as_an_editor_reads(text):
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def test_it_is_a_valid_schema():
    Draft7Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("path", STUDY_FILES, ids=lambda path: path.stem)
def test_it_accepts_each_study_in_the_repository(path):
    VALIDATOR.validate(as_an_editor_reads(path.read_text()))


@pytest.mark.parametrize("kind", ["models", "scenarios", "variants"])
def test_it_accepts_each_preset_written_out(kind):
    entries = [
        {"name": name} | (as_an_editor_reads(path.read_text()) or {})
        for name, path in bundled_files(kind).items()
    ]
    VALIDATOR.validate(SMALLEST | {kind: entries})


@pytest.mark.parametrize("name", DOC_EXAMPLES)
def test_each_example_in_the_docs_loads_and_fits_the_schema(name, tmp_path):
    text = DOC_EXAMPLES[name].text
    given = as_an_editor_reads(text)
    VALIDATOR.validate(SMALLEST | given)
    if DOC_EXAMPLES[name].title:
        return  # The page goes on to use the file, and test_examples.py runs that.
    # An example may show only some of a study's keys.
    for key, value in (SMALLEST | {"models": ["smollm2-135m", "qwen3-8b"]}).items():
        if key not in given:
            text += yaml.safe_dump({key: value})
    (tmp_path / "study.yaml").write_text(text)
    assert load_study(tmp_path / "study.yaml").study.scenarios


@pytest.mark.parametrize(
    "typed",
    [
        "samples: 10,000",
        "samples: 1e4",
        "budget_usd:",
        "min_effect: {overlap: 3%, kl: 0.1}",
        "variants: [{name: default}, {name: turned, rotate: 'yes', system: {actor: Hello}}]",
        "scenarios: [{name: grid}, {name: s, answer: choice, options: [1, 2], actor: Pick.}]",
        "reader: {preset: smollm2-360m, sampling: {max_tokens: 20}}",
    ],
)
def test_it_accepts_the_short_forms_that_load(typed, tmp_path):
    study = SMALLEST | as_an_editor_reads(typed)
    VALIDATOR.validate(study)
    assert load_study(study).study.samples


@pytest.mark.parametrize(
    "typed",
    [
        "sample: 10",
        "samples: many",
        "samples: -1",
        "sampling: {top_p: 2}",
        "scenarios: [{preset: grid, grid: [0, 3]}]",
        "models: [smollm2]",
        "models: [{model: m}]",
        "models: [{backend: openai, model: m, gpus: 1}]",
        "models: [{preset: qwen3-8b, dtype: int4}]",
        "scenarios: [{name: s, answer: colour, actor: Pick.}]",
        "scenarios: [{name: s, actor: Pick.}]",
        "variants: [{name: v, sytem: Hello}]",
        "contrasts: [{closer: a}]",
        "contrasts: [{closer: a, higher: a, than: b}]",
        "contrasts: [[a, b, c]]",
        "judges: [{name: j, model: self, options: [a, b]}]",
    ],
)
def test_it_catches_a_mistake(typed):
    assert not VALIDATOR.is_valid(SMALLEST | as_an_editor_reads(typed))


def test_init_points_each_study_to_a_copy_of_the_schema(tmp_path):
    (tmp_path / SCHEMA.name).write_text("an earlier release's")
    for name in ("first.yaml", "second.yaml"):
        study = write_study(InitOptions(path=tmp_path / name)).path
        (address,) = re.findall(r"^# yaml-language-server: \$schema=(.+)", study.read_text())
        assert (tmp_path / address).read_text() == SCHEMA.read_text()
