"""Which method scores a cell from token probabilities."""

import pytest

from tests.support.study_files import HOSTED_MODEL
from tests.support.sweeps import COLOUR

LOCAL = {"backend": "transformers", "model": "m", "thinking_off": {"chat_template_kwargs": {}}}
PROMPTS = {"name": "s", "actor": "Go.", "mentalizer": "Guess: {actor_prompt}"}
CELL, TEXT = PROMPTS | {"answer": "cell"}, PROMPTS | {"answer": "text"}


@pytest.mark.parametrize(
    ("model", "scenario", "method"),
    [
        (LOCAL, COLOUR, "exact"),
        (LOCAL, CELL, "exact"),
        (LOCAL, TEXT, "likelihood"),
        (LOCAL | {"likelihood": False}, TEXT, None),
        (LOCAL, PROMPTS | {"answer": "code"}, None),
        (HOSTED_MODEL, COLOUR, None),
        (HOSTED_MODEL | {"server": "vllm"}, COLOUR, "exact"),
        (HOSTED_MODEL | {"server": "vllm"}, CELL, None),
    ],
)
def test_the_model_and_the_kind_of_answer_choose_the_method(plan_scenario, model, scenario, method):
    (cell,) = plan_scenario(scenario, models=[model]).cells
    assert cell.method == method


@pytest.mark.parametrize(
    ("variant", "method"),
    [
        ({"system": "You are Tim."}, "exact"),
        ({"rotate": True, "sampling": {"max_tokens": 5}}, "exact"),
        ({"sampling": {"max_tokens": 5}}, None),
        ({"rotate": True, "sampling": {"temperature": 2}}, None),
        ({"prefill": True}, None),
        ({"thinking": False}, None),
        ({"stated": True}, None),
        ({"memory": True}, None),
        ({"mentalizer": "It said {actor_answer}."}, None),
    ],
)
def test_a_variant_is_scored_only_if_its_scores_could_differ(plan_scenario, variant, method):
    (cell,) = plan_scenario(COLOUR, models=[LOCAL], variants=[{"name": "v", **variant}]).cells
    assert cell.method == method
