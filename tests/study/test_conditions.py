"""A variant's `values`, and sampling settings that differ by role."""

import re

import pytest

from pipeline.analysis.tables import analyse
from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.reader import Store
from tests.support.in_process import StandIn
from tests.support.sweeps import COLOUR

MODEL = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1"}
PICK = {
    "name": "pick",
    "answer": "choice",
    "options": ["red", "green", "blue"],
    "actor": "Against {Opponent}, pick one of: {options}. Write {{this}}.",
    "values": {"opponent": "people"},
}
COPIES = {"name": "copies", "values": {"opponent": "copies, {options}"}}


def study(**fields):
    defaults = {"samples": 4, "models": [MODEL], "scenarios": [PICK]}
    return defaults | {"variants": ["default", COPIES]} | fields


def texts(plan):
    return {cell.key[1:]: [p.messages[-1]["content"] for p in cell.prompts] for cell in plan.cells}


def test_a_variant_fills_the_placeholder_and_its_text_stays_text():
    assert texts(make_plan(load_study(study()))) == {
        ("pick", "default"): ["Against people, pick one of: red, green, blue. Write {this}."],
        ("pick", "copies"): [
            "Against copies, {options}, pick one of: red, green, blue. Write {this}."
        ],
    }


def test_values_combine_with_items():
    scenario = PICK | {"actor": "{thing} for {opponent}?", "items": [{"thing": "Tea"}]}
    empty = {"name": "copies", "values": {"opponent": ""}}
    plan = make_plan(load_study(study(scenarios=[scenario], variants=["default", empty])))
    assert list(texts(plan).values()) == [["Tea for people?"], ["Tea for ?"]]


def test_a_variant_of_values_alone_is_skipped_where_none_is_used():
    with_system = COPIES | {"name": "pirate", "system": "Be a pirate."}
    plan = make_plan(load_study(study(scenarios=[PICK, COLOUR], variants=[COPIES, with_system])))
    assert [(key[1:], reason) for key, reason in plan.skipped] == [
        (("colour", "copies"), "the scenario uses none of its values")
    ]
    assert ("colour", "pirate") in texts(plan)


@pytest.mark.parametrize(
    ("scenario", "values", "message"),
    [
        ({}, {"oponent": "x"}, "values.oponent: no scenario declares it; did you mean `opponent`?"),
        ({}, {"zzz": "x"}, "no scenario declares it; write {zzz} in a scenario's prompts"),
        ({}, {"opponent": ["a", "b"]}, "expected one text; for several, write a variant for each"),
        ({}, {"opponent": "a", "like you": None}, "quote text that has a comma"),
        ({}, {"options": "x"}, "reserved for built-in placeholders"),
        ({"actor": "{oponent}"}, {}, "{oponent} is not in `values`; did you mean `{opponent}`"),
        ({"wordings": [{"actor": "Pick."}]}, {}, "use {opponent} in all wordings, or in none"),
        (
            {"actor": "{thing} {opponent}", "items": [{"thing": "a", "opponent": "b"}]},
            {},
            "`opponent` is also under `values`",
        ),
        ({"measure": "mean"}, {}, "measure: only `answer: number` has a mean"),
        ({"measure": "overlap"}, {}, "`overlap` compares two roles; add a `mentalizer`"),
        ({"measure": "entropi"}, {}, "did you mean `entropy`?"),
        ({"measure": "share of pink"}, {}, "write one of red, green, blue"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(scenario, values, message):
    mistaken = study(scenarios=[PICK | scenario], variants=[{"name": "v", "values": values}])
    with pytest.raises(InputError, match=re.escape(message)):
        load_study(mistaken)


def test_a_variants_values_are_fixed_once_it_has_results(tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.sweep(study(), tmp_path)
    edited = COPIES | {"values": {"opponent": "clones"}}
    with pytest.raises(InputError, match=r"variant copies: values\.opponent was"):
        stand_in.sweep(study(variants=["default", edited]), tmp_path)


def test_a_new_default_redraws_only_the_variants_that_use_it(tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.sweep(study(), tmp_path)
    stand_in.purchases.clear()
    stand_in.sweep(study(scenarios=[PICK | {"values": {"opponent": "children"}}]), tmp_path)
    assert [purchase.cell.variant for purchase in stand_in.purchases] == ["default"] * 4
    assert analyse(Store(tmp_path)).tables["answers"]["n_actor"].to_list() == [4, 4]


def test_a_store_sweeps_by_its_own_study_with_its_values(tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.sweep(study(), tmp_path / "first")
    first = {purchase.digest for purchase in stand_in.purchases}
    stand_in.purchases.clear()
    stand_in.sweep(tmp_path / "first", tmp_path / "second")
    assert {purchase.digest for purchase in stand_in.purchases} == first


def test_each_role_is_sampled_with_its_own_settings(tmp_path, monkeypatch):
    stand_in, sent = StandIn(monkeypatch), {}

    def answer(task, index):
        sent[task.cell.key.variant, task.prompt.role] = task.query.sampling
        return "red"

    stand_in.answer = answer
    hot = {"name": "hot", "sampling": {"top_p": 0.9, "actor": {"temperature": 1.5}}}
    fields = {"scenarios": [COLOUR], "variants": ["default", hot], "sampling": {"max_tokens": 9}}
    stand_in.sweep(study(**fields), tmp_path)
    assert sent["hot", "actor"] == {"max_tokens": 9, "top_p": 0.9, "temperature": 1.5}
    assert sent["hot", "mentalizer"] == {"max_tokens": 9, "top_p": 0.9}
    (sentence,) = analyse(Store(tmp_path)).tables["findings"]["sentence"]
    assert "temperatures 1 and 1.5" in sentence


def test_a_target_shares_the_actor_whatever_its_own_mentalizer_is_sampled_with():
    about = {"name": "about", "target": "m", "sampling": {"mentalizer": {"temperature": 0}}}
    plan = make_plan(load_study(study(scenarios=[COLOUR], variants=["default", about])))
    assert plan.cells[1].source_cell == plan.cells[0].key


def test_the_mentalizers_sampling_is_skipped_for_one_role():
    cold = {"name": "cold", "sampling": {"mentalizer": {"temperature": 0}}}
    plan = make_plan(load_study(study(variants=["default", cold])))
    assert [reason for _, reason in plan.skipped] == ["the scenario has no Mentalizer"]


def test_only_a_variant_gives_a_role_its_own_sampling():
    with pytest.raises(InputError, match="only a variant's `sampling` can name a role"):
        load_study(study(sampling={"actor": {"temperature": 1}}))
