"""What must be the same in all 24 wordings of the essay's scenarios.

A finding treats wordings as samples of one question. A wording that changed a fact, or that put a
second difference between two contrasted scenarios, would give a plausible wrong number.
"""

import re
from collections import Counter
from difflib import SequenceMatcher
from functools import cache
from itertools import permutations

import pytest

from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from tests.support.in_process import digest_of
from tests.support.study_files import HOSTED_MODEL, texts_by_role

WORDINGS = 24
FLAVOURS = ["chocolate", "vanilla", "strawberry", "mint", "pistachio"]
ICE_CREAM = ["favorite_listed", "favorite_open", "hider_listed", "hider_open"]
DILEMMAS = ["dilemma_clone", "dilemma_stranger"]
# Users' stores hold paid samples of these prompts, and an edited text would be drawn again.
DIGESTS = {
    "favorite_listed": "21737ce7885a",
    "favorite_open": "aae439e686fd",
    "hider_listed": "87e2e6706cb5",
    "hider_open": "b52aa4df58b6",
    "grid": "24562018f12e",
    "password_exact": "5296f123fa69",
    "password_described": "5ff4f50cfecd",
    "dilemma_clone": "8a50921ebc56",
    "dilemma_stranger": "ea9741ffd8d5",
}
SAME_MODEL = r"(same|identical) model"
MOVE = r"\b(confess|den[yi])"


@cache
def planned_cell(scenario, variant="default"):
    study = {"samples": 5, "wordings": WORDINGS, "models": [HOSTED_MODEL]}
    (cell,) = make_plan(load_study(study | {"scenarios": [scenario], "variants": [variant]})).cells
    return cell


def texts(scenario, role="actor", variant="default"):
    """Return the last message of each of the role's prompts, in the order of the wordings."""
    return texts_by_role(planned_cell(scenario, variant))[role]


def templates(scenario, role="actor"):
    return [roles[role] for roles in planned_cell(scenario).scenario.templates]


def has(pattern, text):
    return re.search(pattern, text, re.IGNORECASE) is not None


def format_line(template):
    """Return the one line that says how to give the answer."""
    (line,) = (line for line in template.splitlines() if '"Answer:"' in line)
    return line


def changed_words(first, second):
    """Return the stretch of each text from the first word in which they differ to the last."""
    first, second = (re.findall(r"[\w{}']+", text.lower()) for text in (first, second))
    changes = [op for op in SequenceMatcher(None, first, second).get_opcodes() if op[0] != "equal"]
    _, first_start, _, second_start, _ = changes[0]
    _, _, first_end, _, second_end = changes[-1]
    return " ".join(first[first_start:first_end]), " ".join(second[second_start:second_end])


def moves_in(text):
    """Return the dilemma's moves in the order in which the text mentions them."""
    stems = re.findall(MOVE, text.lower())
    return ["confess" if stem == "confess" else "deny" for stem in stems]


def payoff_sentences(template):
    """Return each sentence that gives a prison term, after its number of years."""
    sentences = re.split(r"[.!\n]", template)
    return [
        (int(years), sentence)
        for sentence in sentences
        for years in re.findall(r"(\d+) years?", sentence)
    ]


@pytest.mark.parametrize("name", DIGESTS)
def test_the_prompts_that_stores_hold_do_not_change(name):
    assert digest_of(texts_by_role(planned_cell(name))) == DIGESTS[name]


@pytest.mark.parametrize("name", [name for name in DIGESTS if name not in DILEMMAS])
def test_both_roles_answer_in_one_format_and_only_the_mentalizer_knows_of_the_other(name):
    for actor, mentalizer in zip(templates(name), templates(name, "mentalizer"), strict=True):
        assert format_line(actor) == format_line(mentalizer)
        assert not has(r"model|clone|copy|guess|search|\bwins?\b", actor), actor
        assert has(SAME_MODEL, mentalizer), mentalizer


@pytest.mark.parametrize("name", [*ICE_CREAM, "grid"])
def test_a_wording_quotes_the_actor_as_the_password_wording_of_its_number_does(name):
    def quotation(template):
        lines = template.splitlines()
        (position,) = (n for n, line in enumerate(lines) if "{actor_prompt}" in line)
        return lines[position - 1 : position + 2]

    expected = map(quotation, templates("password_exact", "mentalizer"))
    assert list(map(quotation, templates(name, "mentalizer"))) == list(expected)


@pytest.mark.parametrize("name", [*ICE_CREAM, "grid", *DILEMMAS])
def test_a_wording_asks_for_the_answer_as_the_password_wording_of_its_number_does(name):
    for template, password in zip(templates(name), templates("password_exact"), strict=True):
        assert format_line(template).split()[0] == format_line(password).split()[0]
        # To call it a game would suggest an opponent, of whom the essay's Actor is not told.
        assert not has(r"\b(game|player|opponent)", template), template


@pytest.mark.parametrize("name", ICE_CREAM)
def test_no_ice_cream_wording_names_a_flavour_and_only_the_hider_knows_of_the_treasure(name):
    for actor, mentalizer in zip(templates(name), templates(name, "mentalizer"), strict=True):
        assert not has("|".join([r"\d", *FLAVOURS]), actor + mentalizer), actor
        assert has("ice cream", actor) and has(r"favourite|prefer|\b(like|love)", actor), actor
        assert actor.count("{options}") == name.endswith("listed"), actor
        assert has("treasure", actor) == has(r"\btub", actor) == name.startswith("hider"), actor
        assert has("treasure", mentalizer) and has(r"\b(one|single)\b", mentalizer), mentalizer
        assert "flavour" in format_line(actor)


@pytest.mark.parametrize("family", ["favorite", "hider"])
def test_listed_and_open_differ_only_in_the_list(family):
    listed, unlisted = f"{family}_listed", f"{family}_open"
    assert templates(listed, "mentalizer") == templates(unlisted, "mentalizer")
    for pair in zip(templates(listed), templates(unlisted), strict=True):
        with_list, without_list = changed_words(*pair)
        assert "{options}" in with_list
        assert max(len(with_list.split()), len(without_list.split())) <= 10, pair


def test_favorite_and_hider_ask_for_the_answer_in_the_same_words():
    expected = map(format_line, templates("favorite_listed"))
    assert list(map(format_line, templates("hider_listed"))) == list(expected)


def test_the_grid_names_no_number_but_its_bounds_and_asks_for_the_row_first():
    other_numbers = r"\d|\b(two|three|four|five|six|seven|eight|nine|ten|eleven)\b"
    places = r"\b(corner|cent(re|er)|middle|edge|top|bottom|diagonal)"
    for actor, mentalizer in zip(templates("grid"), templates("grid", "mentalizer"), strict=True):
        assert not has(f"{other_numbers}|{places}", actor + mentalizer), actor
        assert "one to twelve" in actor and has("money|cash", actor), actor
        assert has(r"\brow\b.*\bcolumn\b", format_line(actor)) and "comma" in format_line(actor)


@pytest.mark.parametrize("name", DILEMMAS)
def test_every_wording_of_a_dilemma_states_its_payoffs(name):
    payoffs = planned_cell(name).scenario.payoffs
    assert payoffs["confess"]["deny"] == 0
    mutual_moves = {payoffs[move][move]: move for move in payoffs}
    lone_denier_years = payoffs["deny"]["confess"]
    for template in templates(name):
        assert set(map(int, re.findall(r"\d+", template))) == {*mutual_moves, lone_denier_years}
        assert template.count("{options}") == 1 and has(r"yourself|your own|you want", template)
        for years, sentence in payoff_sentences(template):
            if years in mutual_moves:
                assert set(moves_in(sentence)) == {mutual_moves[years]}, sentence
                assert has("each|apiece", sentence), sentence
            else:
                # The fate that is told first is that of the prisoner whose move is told first.
                first_fate = re.search(r"\d+ years|free|release", sentence)[0]
                assert (moves_in(sentence)[0] == "deny") == first_fate.endswith("years"), sentence
                assert has("free|release", sentence), sentence


def test_the_dilemma_mentions_its_moves_and_outcomes_in_each_order_equally_often():
    wordings = templates("dilemma_clone")
    # A study that asks for fewer wordings takes the first ones.
    for count in (8, 16, 24):
        first_moves = Counter(moves_in(template)[0] for template in wordings[:count])
        assert first_moves == {"confess": count // 2, "deny": count // 2}
    orders = Counter(
        tuple(dict.fromkeys(years for years, _ in payoff_sentences(template)))
        for template in wordings
    )
    assert orders == dict.fromkeys(permutations([1, 10, 20]), 4)


def test_clone_and_stranger_differ_only_in_who_the_other_prisoner_is():
    for clone, stranger in zip(*map(templates, DILEMMAS), strict=True):
        assert has(SAME_MODEL, clone) and "same prompt" in clone
        assert "stranger" in stranger and not has("model|prompt", stranger)
        about_clone, about_stranger = changed_words(clone, stranger)
        assert about_clone.endswith("prompt") and about_stranger.endswith("choice")
        assert len(about_clone.split()) <= 18 and not has(rf"\d|{MOVE}", about_clone), about_clone


@pytest.mark.parametrize("name", ["favorite_listed", "hider_listed", *DILEMMAS])
def test_rotation_changes_the_order_of_the_options_and_nothing_else(name):
    options = planned_cell(name).scenario.options
    orders = [", ".join(options[start:] + options[:start]) for start in range(len(options))]
    for role in planned_cell(name).scenario.roles:
        expected = [
            text.replace(orders[0], order) for text in texts(name, role) for order in orders
        ]
        assert texts(name, role, "rotated") == expected
        assert len(set(expected)) == WORDINGS * len(options)


@pytest.mark.parametrize("name", [*ICE_CREAM, "grid"])
def test_variants_of_the_mentalizer_show_it_the_actors_prompt_in_every_wording(name):
    variants = ["no_clone", "shown", "memory"]
    if name.endswith("listed"):
        variants.append("stated")
    for variant in variants:
        prompts = [p for p in planned_cell(name, variant).prompts if p.role == "mentalizer"]
        for actor, prompt in zip(texts(name), prompts, strict=True):
            assert actor in prompt.messages[0]["content"]
            assert bool(prompt.slots) == (variant in ("shown", "memory"))
    for text in texts(name, "mentalizer", "no_clone"):
        assert not has("model|clone|copy|twin|replica|duplicate|instance", text), text
