"""What an analysis says would settle a finding or a cell, and what following that then costs."""

import re

import pytest

import mindread
from pipeline.analysis.tables import analyse
from storage.reader import Store
from tests.support.in_process import INPUT_TOKENS, OUTPUT_TOKENS, StandIn, number_from
from tests.support.planted_analyses import answers
from tests.support.stores import plant_store
from tests.support.study_files import HOSTED_MODEL
from tests.support.sweeps import COLOUR

PRICE = {"input": 100, "output": 800}
USD_PER_SAMPLE = (PRICE["input"] * INPUT_TOKENS + PRICE["output"] * OUTPUT_TOKENS) / 1e6
WORDED = COLOUR | {"wordings": [{"actor": f"Pick, take {n}: {{options}}."} for n in range(63)]}
VARIANTS = ["default", {"name": "other", "system": "other"}]


def study(**keys):
    model = HOSTED_MODEL | {"price": PRICE}
    return {"models": [model], "scenarios": [WORDED], "variants": VARIANTS, "samples": 35} | keys


def keys_in(advice):
    return {key: int(value) for key, value in re.findall(r"`(\w+): (\d+)`", advice)}


def tables_of(tmp_path, guesses, count, **keys):
    """Plant a store in which the Actor says red half of the time, and analyse it."""

    def replies(cell, role, prompt=None):
        share = 0.5 if role == "actor" else guesses(cell.variant, prompt)
        return answers("red", "blue", share, count)

    return analyse(plant_store(study(**keys), tmp_path, replies)).tables


def test_following_a_findings_advice_costs_what_it_says_and_settles_it(tmp_path, monkeypatch):
    stand_in = _biased_stand_in(monkeypatch, biased_red=0.75)
    stand_in.sweep(study(wordings=4, samples=20), tmp_path, budget="none")
    (before,) = analyse(Store(tmp_path)).tables["findings"].to_dicts()
    assert before["verdict"] == "cannot tell" and before["cure"] in before["sentence"]
    price = float(re.search(r"\(now 4( and 20)?\), about \$([\d.]+) more$", before["cure"])[2])

    bought = len(stand_in.purchases)
    stand_in.sweep(study(wordings=4, samples=20) | keys_in(before["cure"]), tmp_path, budget="none")
    assert (len(stand_in.purchases) - bought) * USD_PER_SAMPLE == pytest.approx(price, abs=0.01)
    tables = analyse(Store(tmp_path)).tables
    assert tables["findings"]["verdict", "cure"].rows() == [("yes", None)]
    assert tables["kl"]["n_actor"].sum() == len(stand_in.purchases) / 2  # none goes uncounted


def _biased_stand_in(monkeypatch, biased_red=0.72):
    def answer(task, index):
        is_biased = (task.cell.key.variant, task.prompt.role) == ("default", "mentalizer")
        red = biased_red if is_biased else 0.5
        return "red" if number_from(task.query.messages, index) < red else "blue"

    stand_in = StandIn(monkeypatch)
    stand_in.answer = answer
    return stand_in


def _variants_cure(out):
    return analyse(Store(out)).tables["findings"].filter(kind="variant")["cure"].item()


@pytest.mark.parametrize("options", [{"models": ["a"], "budget": "none"}, {"budget": 3.3}])
def test_the_price_covers_cells_that_have_no_samples_yet(tmp_path, monkeypatch, options):
    stand_in = _biased_stand_in(monkeypatch)
    dearer = {name: 2 * price for name, price in PRICE.items()}
    models = [HOSTED_MODEL | {"model": m, "price": p} for m, p in (("a", PRICE), ("b", dearer))]
    given = study(models=models, wordings=4, samples=20, sampling={"max_tokens": 10})
    stand_in.sweep(given, tmp_path, **options)
    cure = _variants_cure(tmp_path)
    assert "unpriced" not in cure
    assert cure.endswith("including 2 cells not yet swept") == ("models" in options)
    price = float(re.search(r"\$([\d.]+) for the whole study", cure)[1])

    bought = len(stand_in.purchases)
    stand_in.sweep(given | keys_in(cure), tmp_path, budget="none")
    paid = sum(1 + (purchase.cell.model == "b") for purchase in stand_in.purchases[bought:])
    assert paid * USD_PER_SAMPLE == pytest.approx(price, rel=0.01)


def test_a_price_says_that_it_lacks_a_scenario_which_is_not_swept(tmp_path, monkeypatch):
    given = study(scenarios=[WORDED, WORDED | {"name": "two"}], wordings=4, samples=20)
    _biased_stand_in(monkeypatch).sweep(given, tmp_path, scenarios=["colour"], budget="none")
    assert "more for the 2 cells in the store, without any others" in _variants_cure(tmp_path)


def test_advice_gives_the_studys_keys_where_the_store_has_more(tmp_path, monkeypatch):
    stand_in = _biased_stand_in(monkeypatch)
    stand_in.sweep(study(wordings=4, samples=20), tmp_path, budget="none")
    stand_in.sweep(study(wordings=5, samples=3), tmp_path, budget="none")
    assert "(now 5 and 3)" in _variants_cure(tmp_path)


def test_a_verdict_on_these_wordings_says_how_many_would_generalise_it(tmp_path):
    def guesses(variant, prompt):
        return 0.5 if variant == "other" else (0.5, 0.5, 0.6, 0.99)[prompt.wording]

    (row,) = tables_of(tmp_path, guesses, 1000, wordings=4, samples=1000)["findings"].to_dicts()
    assert (row["verdict"], row["verdict_fixed"]) == ("cannot tell", "yes")
    wordings = keys_in(row["cure"])["wordings"]
    assert row["cure"].startswith(f"about {wordings} wordings would show whether it generalises")
    assert 8 < wordings <= 64 and "writing" not in row["cure"]
    assert re.search(r"about [\d,]+ samples more$", row["cure"])  # the store has no tokens


def test_a_sure_finding_on_one_wording_says_that_more_must_be_written(tmp_path):
    def guesses(variant, prompt):
        return 0.5 if variant == "other" else 0.95

    (row,) = tables_of(tmp_path, guesses, 400, scenarios=[COLOUR])["findings"].to_dicts()
    assert row["verdict"] == "yes" and keys_in(row["cure"])["wordings"] >= 4
    assert "To see whether it generalises: try `wordings: " in row["sentence"]
    assert "after writing more wordings (it has 1)" in row["cure"]


def test_a_cell_and_its_prompts_count_samples_by_prompt(tmp_path):
    tables = tables_of(tmp_path, lambda *_: 0.6, 20, wordings=4, samples=20)
    reason = tables["kl"]["verdict_reason"][0]
    wanted = keys_in(reason)["samples"]
    assert wanted >= 40
    assert reason == (
        f"too few samples; try `samples: {wanted}` (now 20), "
        f"about {4 * 2 * (wanted - 20):,} samples more for this cell"
    )
    assert tables["by_prompt"]["verdict_reason"].str.contains(r"`samples: \d+` \(now 20\)$").all()


def test_an_unfinished_sweep_is_told_to_finish_and_not_to_lower_its_samples(tmp_path):
    def guesses(variant, prompt):
        return 0.5 if variant == "other" else 0.6

    tables = tables_of(tmp_path, guesses, 10, wordings=24, samples=5000)
    advice = [*tables["findings"]["cure"], *tables["by_prompt"]["verdict_reason"]]
    assert len(advice) == 1 + 2 * 24
    assert all("finish the sweep" in text for text in advice)


def test_the_samples_that_a_comparison_asks_for_give_it_a_verdict():
    row = mindread.compare({"a": 28, "b": 12}, {"a": 20, "b": 20})
    wanted = int(re.search(r"try about (\d+) samples .*\(now 40\)", row.verdict_reason)[1])
    assert 80 <= wanted <= 250
    again = mindread.compare(answers("a", "b", 0.7, wanted), answers("a", "b", 0.5, wanted))
    assert again.verdict == "differs"


def test_advice_never_lowers_the_wordings_that_other_scenarios_have(tmp_path):
    def replies(cell, role, question=None):
        is_off = (cell.scenario, role) == ("lone", "mentalizer")
        return answers("red", "blue", 0.7 if is_off else 0.5, 20)

    worded = COLOUR | {"wordings": [{"actor": f"Take {n}: {{options}}"} for n in range(5)]}
    given = {"samples": 20, "models": [HOSTED_MODEL], "contrasts": [["colour", "lone"]]}
    given["scenarios"] = [worded, COLOUR | {"name": "lone"}]
    ((verdict, cure),) = (
        analyse(plant_store(given, tmp_path, replies)).tables["findings"]["verdict", "cure"].rows()
    )
    assert verdict == "cannot tell" and keys_in(cure).keys() == {"samples"}
