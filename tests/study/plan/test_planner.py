"""Which cells a plan has, and with which settings."""

import re
from itertools import cycle

import pytest

import mindread
from pipeline.errors import InputError
from tests.support.study_edits import ABOUT_B, hosted_model, local_model
from tests.support.study_files import HOSTED_MODEL, PICK
from tests.support.sweeps import COLOUR


def test_too_many_prompts_are_refused_before_they_are_made(plan_scenario):
    scenario = PICK | {"wordings": [{"actor": f"{n}: {{thing}}"} for n in range(999)]}
    with pytest.raises(InputError, match="over 200,000 prompts"):
        plan_scenario(scenario, "thing\n" + "\n".join(map(str, range(20_000))))


def test_a_variant_carries_sampling_and_a_system_prompt_for_each_role(plan_scenario):
    variants = [
        {"name": "hot", "sampling": {"temperature": 1.5, "top_p": None}},
        {"name": "split", "system": {"mentalizer": "Read minds."}},
    ]
    local = {"backend": "transformers", "model": "local"}
    fussy = HOSTED_MODEL | {"rejects": ["temperature"]}
    plan = plan_scenario(COLOUR, models=[local, fussy], variants=variants, sampling={"top_p": 0.9})
    hot, split, _ = plan.cells
    assert (hot.settings.sampling, hot.method) == ({"temperature": 1.5}, None)
    assert [len(prompt.messages) for prompt in split.prompts] == [1, 2]
    assert plan.skipped == [(("m", "colour", "hot"), "m rejects or ignores `temperature`")]


def test_a_target_whose_actor_has_no_exact_scores_is_complete_without_them(editor):
    editor.sweep(models=[local_model("a"), hosted_model("b")], variants=["default", ABOUT_B])
    assert mindread.analyze(editor.out).complete


def test_precision_stops_where_only_wordings_would_help(project, server):
    actors = {n: cycle(["red", "blue"]) for n in range(4)}
    guesses = {n: cycle(["red"] * (1 + 5 * n) + ["blue"]) for n in range(4)}

    def answer(call):
        wording = int(re.search(r"\d", call.prompt)[0])
        return f"Answer: {next((guesses if 'clone' in call.prompt else actors)[wording])}"

    first, *others = ({"actor": f"Take {n}. Pick one of: {{options}}."} for n in range(4))
    scenarios = [COLOUR | first | {"wordings": others}]
    project.write([server.model("m", answer)], samples=10**6, precision=0.02, scenarios=scenarios)
    assert re.search(r"its 4 wordings vary; try `wordings: \d+` \(now 4\)", project.sweep())
    assert len(project.samples()) <= 4 * 2 * 800
