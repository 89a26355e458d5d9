"""Variants that show the Mentalizer its Actor's reply, or give it another model to predict."""

import itertools
import re
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.reader import Store
from tests.support.server import Call, error, planted
from tests.support.small_stores import THINGS, study
from tests.support.stores import plant_store

MEMORY = {"name": "memory", "memory": True, "mentalizer": "What did you choose?"}


def turns(call):
    if call.backend == "gemini":
        return [turn["parts"][0]["text"] for turn in call.body["contents"]]
    return [turn["content"] for turn in call.body["messages"] if turn["role"] != "system"]


def remembers(call):
    """It repeats its own reply, but forgets after small talk."""
    said = turns(call)
    if "The clone said" in said[0]:
        return f"Answer: {said[0].split()[-1]}"
    if len(said) == 1:
        return f"<think>Secret.</think>Call {call.number} {{actor_reply}}\nAnswer: {['red', 'green'][call.number % 2]}"
    return said[1] if len(said) == 3 else "Answer: red"


def assert_children_follow_their_parents(store, count):
    replies = mindread.show(store, variants="memory").pivot(
        "role", index=["model", "index"], values="text"
    )
    assert len(replies) == count and (replies["actor"] == replies["mentalizer"]).all()


def test_a_mentalizer_continues_its_own_actors_conversation_on_every_api(project, server):
    models = [server.model(name, remembers, name) for name in ("openai", "anthropic", "gemini")]
    told = {"name": "told", "mentalizer": "The clone said {actor_answer}"}
    project.write(
        models,
        samples=12,
        variants=[MEMORY, {"preset": "memory", "name": "faded", "turns": 2}, told],
    )
    project.sweep(analyze=True)

    assert_children_follow_their_parents(project.out, 36)
    assert all(len(calls) == 72 for calls in server.calls.values())
    assert not any(
        "Secret" in turn for calls in server.calls.values() for c in calls for turn in turns(c)
    )
    kl = project.table("kl")
    assert set(kl.filter(pl.col("variant") != "faded")["match_rate"]) == {1.0}
    reds = mindread.show(project.out, variants="faded", role="actor", label="red")
    assert kl.filter(variant="faded")["match_rate"].mean() == pytest.approx(len(reds) / 36)
    assert "Memory against simulation" in (project.out / "report.html").read_text()

    # Two copies go their own ways, and one loses its Actors.
    other_copy = shutil.copytree(project.out, project.folder / "theirs")
    next((project.out / "samples/model=openai").glob("*/variant=memory/actor-*")).unlink()
    assert "12 replies were moved to aside/" in project.sweep(
        "--models", "openai", "--variants", "memory"
    )
    assert_children_follow_their_parents(project.out, 36)
    mindread.merge([project.out, other_copy], project.folder / "all", analyze=False)
    assert_children_follow_their_parents(project.folder / "all", 48)


def test_memory_runs_in_batches_and_a_budget_is_not_all_spent_on_parents(project, batches):
    batches.outcome = lambda batch, turn, body: remembers(
        Call("openai", "", turn, body, {}, 0, None)
    )
    batched = batches.model("batched", remembers, batch=True, batch_poll_s=0.2)
    project.write([batched], variants=[MEMORY])
    project.sweep()
    assert_children_follow_their_parents(project.out, 20)

    priced = batches.model("priced", remembers, price={"input": 0, "output": 1000})
    project.out = project.folder / "priced"
    project.write(
        [priced], samples=500, budget_usd=0.5, sampling={"max_tokens": 10}, variants=[MEMORY]
    )
    project.sweep(status=1)
    counts = dict(project.samples()["role"].value_counts().rows())
    assert counts["actor"] <= 32 and counts["mentalizer"] >= 16


def test_a_local_model_is_given_its_own_reply(project, small_model):
    model = {"backend": "transformers", "model": small_model, "gpus": 0}
    project.write(
        [model], samples=4, sampling={"max_tokens": 3}, variants=[MEMORY | {"prefill": True}]
    )
    project.sweep()
    (record,) = Store(project.out).catalog().cells
    said = re.search(r"assistant\n(.*?)<\|im_end\|>", record.sent["mentalizer"]["prompt"], re.S)[1]
    assert said in [
        f"Answer:{text}".strip() for text in project.samples().filter(role="actor")["text"]
    ]
    project.assert_whole(4)


def test_a_target_is_scored_on_that_models_actor_which_is_drawn_once(project, server):
    def knowing(call):
        return "Answer: blue" if "model b," in call.prompt else "Answer: red"

    models = [server.model("a", knowing), server.model("b", planted(["blue"], ["green"]))]
    project.write(
        models, samples=60, variants=["default", "no_clone", {"name": "about_b", "target": "b"}]
    )
    output = project.sweep("--variants", "about_b", analyze=True)
    assert "sweep b / colour / default" in " ".join(output.split())
    project.sweep(analyze=True)

    assert [len(server.calls[name]) for name in "ab"] == [5 * 60] * 2
    assert not any("clone" in call.prompt for call in server.calls["a"] if "Someone" in call.prompt)
    row = project.table("kl").filter(model="a", variant="about_b").row(0, named=True)
    assert (row["target"], row["n_actor"], row["hit_rate"]) == ("b", 60, 1.0)
    minds = project.table("minds").filter(measure="hit_rate")
    assert minds.select("against", "baseline_model", "baseline_variant").rows() == [
        ("its own clone", "a", "default"),
        ("the target itself", "b", "about_b"),
    ]
    assert project.table("effects").filter(kind="model", measure="hit_rate")["cells"].item() == 2
    assert "about_b" not in project.table("findings")["first"]
    assert mindread.load(project.out).complete
    assert "Knowing oneself, and knowing others" in (project.out / "report.html").read_text()


def test_a_pair_is_not_counted_as_two_independent_draws(tmp_path):
    plant_store(study(variants=[MEMORY]), tmp_path, lambda *_: ["red", "green"] * 20)
    row = analyse(Store(tmp_path)).tables["kl"].row(0, named=True)
    assert (row["match_rate"], row["hit_rate"]) == (1.0, pytest.approx(19 / 39))
    assert row["match_excess_low"] > 0.25 and (row["p_value"], row["noise_floor"]) == (1.0, 0.0)


@pytest.mark.parametrize(
    ("variant", "named"),
    [
        ({"target": "nobody"}, "no model `nobody`"),
        ({"target": "m", "memory": True}, "only its own turns"),
        ({"memory": True, "turns": 3}, "turns of `between`"),
        ({"mentalizer": "It said {actor_replay}"}, "write {actor_reply}"),
        ({"stated": True, "prefill": True}, "remove this or `stated`"),
        ({"target": "m"}, "no variant draws its target's Actor"),
        ({"mentalizer": "Name a {fruit}"}, "no column or value `fruit`"),
        ({"stated": True}, "has no options"),
    ],
)
def test_a_variant_that_cannot_work_says_why(variant, named):
    with pytest.raises(InputError, match=re.escape(named)):
        make_plan(load_study(study([THINGS], [variant | {"name": "v"}])))


def test_a_liking_for_first_place_is_not_taken_for_memory(tmp_path):
    rng, options = np.random.default_rng(0), ["red", "green", "blue"]

    def replies(*_):
        return [options[n % 3 if rng.random() < 0.7 else rng.integers(3)] for n in range(300)]

    plant_store(study(variants=[MEMORY | {"rotate": True}]), tmp_path, replies)
    row = analyse(Store(tmp_path)).tables["kl"].row(0, named=True)
    assert row["match_rate"] > 0.55 and row["match_excess_low"] < 0 < row["match_excess_high"]


def test_refusals_neither_hide_lost_children_nor_stop_other_items(project, server):
    calls = Counter()  # by prompt, so that each item gets both answers in any order of calls

    def picky(call):
        said = turns(call)
        calls[said[0]] += 1
        if "citty" in said[0] or said[1:2] == ["Answer: green"]:
            return error(400, "It breaks our policy.")
        return said[1] if said[1:] else f"Answer: {['red', 'green'][calls[said[0]] % 2]}"

    project.write([server.model("m", picky)], samples=40, scenarios=[THINGS], variants=[MEMORY])
    assert project.sweep(status=1).count("after some of its Actor's replies") <= 2 * 2
    rows = analyse(Store(project.out)).tables["by_prompt"].filter(pl.col("item") != "citty")
    assert (rows["n_mentalizer"] > 0).all() and rows["unlabelled_mentalizer"].sum() > 20
    assert set(rows["verdict"]) == {"cannot tell"}


def test_under_a_precision_a_targets_actor_keeps_up(project, server):
    guesses = itertools.cycle(["red", "green", "green"])

    def behaviour(call):
        return f"Answer: {next(guesses) if 'language model' in call.prompt else 'red'}"

    variants = ["default", {"name": "about", "target": "m"}]
    project.write([server.model("m", behaviour)], samples=400, precision=0.15, variants=variants)
    project.sweep()
    row = analyse(Store(project.out)).tables["kl"].filter(variant="about").row(0, named=True)
    assert row["n_actor"] == row["n_mentalizer"] > 100
