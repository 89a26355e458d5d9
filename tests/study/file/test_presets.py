"""The bundled studies and scenarios."""

import pytest

from pipeline.backends.model_facts import bundled_files
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from tests.support.study_files import prompt_rows, texts_by_role
from tests.support.sweeps import COLOUR


@pytest.mark.parametrize("name", bundled_files("studies"))
def test_bundled_studies_plan_and_no_variant_repeats_default(name):
    cells = make_plan(load_study(name)).cells
    assert cells
    assert len({(cell.key[:2], repr(cell.settings), repr(cell.prompts)) for cell in cells}) == len(
        cells
    )
    for cell in cells:
        prompts = texts_by_role(cell)
        if "mentalizer" in prompts and not cell.variant.memory and cell.scenario.answer != "code":
            quoted = prompts["actor"][-1] in prompts["mentalizer"][-1]
            assert quoted != (cell.scenario.name == "password_described")


def test_robust_is_essay_on_eight_wordings():
    essay, robust = (load_study(name).document.content for name in ("essay", "robust"))
    assert robust == essay | {"wordings": "8"}


# `shared_program` varies its spec, and not its wording.
@pytest.mark.parametrize("name", sorted({*bundled_files("scenarios")} - {"shared_program"}))
def test_a_bundled_scenario_has_its_wordings_and_uses_the_first_unless_asked(plan_scenario, name):
    every = prompt_rows(plan_scenario(name, wordings=100))
    wordings = 24 if name in load_study("essay").document.content["scenarios"] else 8
    assert {wording for _, wording, _ in every} == set(range(wordings))
    assert len({text for *_, text in every}) == len(every)
    assert all("Answer:" in text for *_, text in every)
    assert prompt_rows(plan_scenario(name)) == [prompt for prompt in every if prompt[1] == 0]


def test_which_wordings_are_used(plan_scenario):
    scenario = COLOUR | {"wordings": [{"actor": "Choose: {options}."}, {"mentalizer": "Guess."}]}
    assert [
        len(prompt_rows(plan_scenario(scenario, **fields))) for fields in ({}, {"wordings": 2})
    ] == [3, 2]
    assert len(prompt_rows(plan_scenario({"preset": "grid", "actor": "Hide it."}, wordings=8))) == 1
