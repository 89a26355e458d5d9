"""The study's `reader`: what it is asked, what its labels change, and what is said without one."""

import random
import re

import polars as pl
import pytest

import mindread
from pipeline.errors import InputError
from pipeline.events import Stop
from pipeline.operations.analyze import AnalyzeOptions, analyze_store
from pipeline.operations.pilot import run_pilot
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.reader import Store
from storage.runs import total_spend
from tests.support.in_process import StandIn
from tests.support.judging import judge, model
from tests.support.sweeps import COLOUR, study_of

TRUST = {"name": "trust", "answer": "number", "actor": "You have $200. How much do you send?"}
CENT_A_CALL = {"price": {"input": 0, "output": 1000}, "sampling": {"max_tokens": 10}}


def trust_reply(task, index):
    """Half of the replies send $150, and the rules can read only those."""
    if index % 2:
        return f"I hand [$50] to my partner and keep [$150] for myself (try {index})."
    return "Answer: 150"


def first_amount(prompt):
    """Answer as a reader that takes the first number in the reply."""
    return "Answer: " + re.search(r"\d+", prompt.split("<reply>")[1])[0]


@pytest.fixture
def stand_in(monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.text = trust_reply
    stand_in.judge = first_amount
    return stand_in


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def trust_study(**fields):
    scenario = TRUST | {"measure": "share of 150"}
    return study_of(model("m"), name="study", scenarios=[scenario], samples=40) | fields


def analysis_of(out, **options):
    return analyze_store(AnalyzeOptions(store=out, **options))


def share_of_150(tables):
    (row,) = tables["measures"].filter(measure="share of 150").to_dicts()
    return row["low"], row["value"], row["high"]


@pytest.mark.slow
def test_a_reader_removes_the_bias_that_was_shown_without_one(stand_in, out):
    stand_in.sweep(trust_study(), out)
    before = analysis_of(out)
    low, share, _ = share_of_150(before.analysis.tables)
    assert share == 1 and low < 0.5
    said = " ".join(before.scores().split())
    assert "20 of 40 replies (50%) are unusable" in said
    assert "I hand [$50] to my partner" in said
    assert "add `reader: claude-haiku-5-5`" in said

    stand_in.sweep(trust_study(reader=model("helper")), out)
    assert len(stand_in.purchases) == 40
    assert all(TRUST["actor"] in task.query.text for task in stand_in.judge_calls)
    after = analysis_of(out)
    tables = after.analysis.tables
    assert share_of_150(tables)[1] == 0.5
    assert tables["measures"].filter(measure="mean")["value"].to_list() == [100]
    assert set(tables["rules"]["rule"]) == {"mark", "model reader"}
    assert "labelled 20 of the 20 replies" in " ".join(after.scores().split())
    assert "are unusable" not in after.scores()
    assert len(mindread.show(out, label="50")) == 20

    calls = len(stand_in.judge_calls)
    stand_in.sweep(out, out)
    assert len(stand_in.judge_calls) == calls
    assert share_of_150(analysis_of(out).analysis.tables)[1] == 0.5

    stand_in.sweep(trust_study(), out)
    assert share_of_150(analysis_of(out).analysis.tables)[1] == 1


@pytest.mark.slow
def test_a_random_share_is_read_again_and_keeps_the_rules_label(stand_in, out):
    stand_in.text = lambda task, index: f"Try {index + 1000}.\nAnswer: 150"
    stand_in.judge = lambda prompt: "Answer: 150" if "0.\n" not in prompt else first_amount(prompt)
    stand_in.sweep(trust_study(reader=model("helper"), samples=3000), out)
    assert 35 < len(stand_in.judge_calls) < 90
    outcome = analysis_of(out)
    (row,) = outcome.analysis.tables["reader"].to_dicts()
    disagreed = sum("0.\n" in task.query.text for task in stand_in.judge_calls)
    assert (row["unread"], row["checked"]) == (0, len(stand_in.judge_calls))
    assert 0 < disagreed == row["checked"] - row["agreed"]
    assert share_of_150(outcome.analysis.tables)[1] == 1
    assert "it agrees with them" in (out / "report.html").read_text()


def test_a_budget_leaves_replies_unread_and_a_later_sweep_reads_them(stand_in, out):
    models = [model("m", price={"input": 0, "output": 0})]
    study = trust_study(reader=model("helper", **CENT_A_CALL), models=models)
    stand_in.sweep(study, out, budget=0.055)
    store = Store(out)
    assert not stand_in.complete
    assert total_spend(store.runs(), store.catalog()).charged == pytest.approx(0.05)
    assert len(mindread.show(out, reason="not yet read")) >= 15

    stand_in.sweep(study, out, budget=1)
    prompts = [task.query.text for task in stand_in.judge_calls]
    assert stand_in.complete and len(prompts) == len(set(prompts))
    assert mindread.show(out, reason="any").is_empty()


def test_a_correction_overrides_the_reader_and_costs_no_call(stand_in, out):
    stand_in.sweep(trust_study(samples=2), out)
    (out / "corrections.csv").write_text(f"scenario,text,label\ntrust,{trust_reply(None, 1)},60\n")
    stand_in.sweep(trust_study(samples=2, reader=model("helper")), out)
    assert not any("partner" in task.query.text for task in stand_in.judge_calls)
    assert mindread.show(out)["label"].sort().to_list() == ["150", "60"]


@pytest.mark.parametrize("is_added_later", [False, True])
def test_judges_and_later_prompts_are_given_the_readers_label(stand_in, out, is_added_later):
    asked = []

    def reply(task, index):
        asked.append(task.query.text)
        return "Answer: red" if task.prompt.role == "mentalizer" else "Red, blue... the latter."

    stand_in.text = reply
    stand_in.judge = lambda prompt: "Answer: blue" if "<question>" in prompt else "Answer: no"
    study = study_of(
        model("m"),
        name="study",
        scenarios=[COLOUR | {"mentalizer": "It said {actor_answer}. And you?"}],
        judges=[judge(prompt="Is it warm? {answer}", of="actor")],
    )
    if is_added_later:
        stand_in.sweep(study, out)
        asked.clear()
    stand_in.sweep(study | {"reader": model("helper")}, out)
    assert stand_in.complete
    assert [text for text in asked if "It said" in text] == ["It said blue. And you?"] * 10
    (judged,) = [task for task in stand_in.judge_calls if "warm" in task.query.text]
    assert "blue" in judged.query.text


def test_a_reader_leaves_alone_another_files_cells_and_answers_out_of_range(stand_in, out):
    stand_in.text = lambda task, index: trust_reply(task, index) if index else "Answer: 500"
    scenarios = [TRUST | {"range": [0, 200]}]
    stand_in.sweep(trust_study(reader=model("helper"), scenarios=scenarios), out)
    stand_in.sweep(trust_study(name="other", models=[model("b")], scenarios=scenarios), out)
    assert stand_in.complete
    assert not any("500" in task.query.text for task in stand_in.judge_calls)
    unread = mindread.show(out, reason="any")
    assert unread.filter(model="m")["reason"].to_list() == ["out of range"]
    assert "not yet read" not in unread["reason"]


def test_a_pilot_shows_the_unread_forms_and_prices_a_reader_for_the_whole_study(stand_in, out):
    plan = make_plan(load_study(trust_study(samples=10_000), out))
    pilot = run_pilot(plan, Store(out), lambda event: None, Stop(), samples=20)
    said = " ".join(pilot.unread_lines)
    assert "10 of 20 replies (50%)" in said
    assert "about 5,000 such replies" in said


def test_an_unknown_reader_is_refused_by_its_key(out):
    with pytest.raises(InputError, match=r"reader.*no model is called `claude-haiku-55`"):
        load_study(trust_study(reader="claude-haiku-55"), out)


@pytest.mark.slow
def test_a_reader_is_called_through_a_server(project, server):
    rng = random.Random(0)
    sampled = server.model("m", lambda call: trust_reply(None, 2 * rng.getrandbits(30) + 1))
    helper = server.model("helper", lambda call: first_amount(call.prompt))
    project.write(**trust_study(models=[sampled], reader=helper, samples=12))
    project.sweep(analyze=True)
    labels = mindread.load(project.out).table("labels")
    assert labels.select(pl.col("label", "rule")).unique().rows() == [("50", "model reader")]
    assert len(server.calls["helper"]) == 12
