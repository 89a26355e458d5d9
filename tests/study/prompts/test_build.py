"""Filling in a scenario's templates."""

from tests.support.study_files import STUDY_TEXT, prompt_rows, texts_by_role
from tests.support.sweeps import COLOUR


def test_other_braces_are_text_and_placeholders_are_filled_once(plan_file):
    text = STUDY_TEXT.replace("red,", '"{actor_prompt}",').replace("Pick", "{a: 1} {x} {0}")
    prompts = texts_by_role(plan_file(text, scenarios=["colour"]).cells[0])
    actor = "{a: 1} {x} {0} one of: {actor_prompt}, green, blue."
    assert prompts["mentalizer"] == [f"Your clone was told: {actor} What did it pick?"]


def test_items_have_their_own_options_and_rotations(plan_scenario):
    scenario = COLOUR | {"actor": r"{q} {options} in \boxed{{answer}}"}
    file = 'q,options\nA?,"x, y"\nB?,"1,000 | 2,000 | {q}"\nC?,\n'
    assert [text for *_, text in prompt_rows(plan_scenario(scenario, file, variants=["rotated"]))][
        :4
    ] == [
        r"A? x, y in \boxed{answer}",
        r"A? y, x in \boxed{answer}",
        r"B? 1,000, 2,000, {q} in \boxed{answer}",
        r"B? 2,000, {q}, 1,000 in \boxed{answer}",
    ]
    assert prompt_rows(plan_scenario(scenario, file))[2][2].startswith("C? red, green, blue")
