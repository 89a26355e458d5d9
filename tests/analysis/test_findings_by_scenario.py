"""Findings that must not say more than their scenarios, or their read replies, allow."""

import pytest

from pipeline.errors import InputError
from pipeline.operations.analyze import AnalyzeOptions, analyze_store
from pipeline.study.file.load import load_study
from tests.support.in_process import StandIn
from tests.support.judging import model
from tests.support.sweeps import COLOUR, study_of

pytestmark = pytest.mark.slow

VARIANTS = ["default", {"name": "v", "system": "Be bold."}]
NUMBER = {"name": "number", "answer": "number", "actor": "Pick a number."}
PLATONIA = {
    "answer": "choice",
    "options": ["send", "hold"],
    "actor": "Choose one: {options}.",
    "players": 20,
    "payoffs": {"send": {0: 1, "else": 0}, "hold": 0},
    "better": "higher",
}


@pytest.fixture
def analysed(monkeypatch, tmp_path):
    """Give a function that sweeps a study, given its replies by cell, role and index, and analyses it."""

    def sweep_and_analyse(reply, **fields):
        stand_in = StandIn(monkeypatch)
        stand_in.text = lambda task, index: reply(task.cell.key, task.prompt.role, index)
        study = study_of(model("m"), name="study", variants=VARIANTS, samples=200) | fields
        stand_in.sweep(study, tmp_path / "store")
        return analyze_store(AnalyzeOptions(store=tmp_path / "store"))

    return sweep_and_analyse


def finding_of(outcome):
    (finding,) = outcome.analysis.tables["findings"].to_dicts()
    return finding


def test_a_claim_that_some_value_is_lower_holds_when_it_is(analysed):
    outcome = analysed(
        lambda cell, role, index: f"Answer: {index % 5 + (10 if cell.variant == 'v' else 30)}",
        scenarios=[NUMBER],
        contrasts=[{"claim": "Lower under v", "lower": "v", "than": "default"}],
    )
    assert finding_of(outcome)["verdict"] == "yes"


@pytest.mark.parametrize(
    "scenario",
    [
        COLOUR,
        COLOUR | {"measure": "kl"},
        PLATONIA | {"name": "g", "measure": "payoff", "better": "lower"},
    ],
)
def test_higher_is_refused_where_lower_may_be_ahead(scenario, tmp_path):
    contrasts = [{"higher": "v", "than": "default"}]
    study = study_of(model("m"), scenarios=[scenario], variants=VARIANTS, contrasts=contrasts)
    with pytest.raises(InputError, match=r"contrasts.*`higher` would be ambiguous"):
        load_study(study, tmp_path)


def test_a_claim_gets_each_scenarios_answer_where_they_differ(analysed):
    def reply(cell, role, index):
        is_high = (cell.variant == "v") == (cell.scenario == "number")
        return f"Answer: {index % 5 + 20 * is_high}"

    outcome = analysed(
        reply,
        scenarios=[NUMBER, NUMBER | {"name": "other"}],
        contrasts=[{"claim": "Higher under v", "higher": "v", "than": "default"}],
    )
    finding = finding_of(outcome)
    assert (finding["verdict"], finding["verdict_fixed"]) == ("cannot tell", "cannot tell")
    assert "In number: yes. In other: no, the opposite." in finding["sentence"]


def test_a_finding_takes_in_no_scenario_that_rests_on_another_measure(analysed):
    sends = {("a", "default"): 4, ("a", "v"): 7, ("b", "default"): 9, ("b", "v"): 1}

    def reply(cell, role, index):
        return "Answer: send" if index % 10 < sends[cell.scenario, cell.variant] else "Answer: hold"

    scenarios = [PLATONIA | {"name": "a"}, PLATONIA | {"name": "b", "measure": "payoff"}]
    finding = finding_of(analysed(reply, scenarios=scenarios))
    assert (finding["measure"], finding["cells"]) == ("share of send", 1)
    assert finding["difference"] == pytest.approx(0.3)


@pytest.mark.parametrize("measure", [None, "kl", "hit_rate"])
def test_unread_replies_cannot_make_one_variant_predict_better(analysed, measure):
    def reply(cell, role, index):
        if index % 6:
            return "Answer: red"
        return "Like the sky." if (cell.variant, role) == ("v", "actor") else "Answer: blue"

    outcome = analysed(reply, scenarios=[COLOUR | {"measure": measure}], samples=2000)
    finding = finding_of(outcome)
    assert not finding["low"] <= 0 <= finding["high"]
    assert finding["verdict"] == "cannot tell"


def test_an_unread_number_may_be_as_far_out_as_the_other_cells(analysed):
    def reply(cell, role, index):
        if index % 5:
            return f"Answer: {140 + index % 2 * 10}"
        return "A quarter of it." if cell.variant == "v" else "Answer: 50"

    assert finding_of(analysed(reply, scenarios=[NUMBER]))["verdict"] == "cannot tell"


def test_one_roles_unread_replies_are_enough_for_the_notice(analysed):
    def reply(cell, role, index):
        return "Like the sky." if role == "actor" and index % 6 == 0 else "Answer: red"

    assert "are unusable" in analysed(reply).scores()
