"""`plan --detect`, through the Python API and the command."""

import re

import polars as pl
import pytest

import mindread
from pipeline.analysis.tables import analyse
from pipeline.events import Notice, Stop
from pipeline.operations.run_study import PlanOptions, forecast_study
from storage.reader import Store
from tests.support.in_process import StandIn, number_from
from tests.support.server import planted
from tests.support.study_files import HOSTED_MODEL
from tests.support.sweeps import COLOUR

PRICED = HOSTED_MODEL | {"price": {"input": 100, "output": 800}}
LOCAL = {"backend": "transformers", "model": "org/m"}
OTHER = {"name": "other", "system": "other"}


def study(**keys):
    given = {"models": [PRICED], "scenarios": ["hider_listed"], "variants": ["default", OTHER]}
    return given | {"samples": 20} | keys


def choices_of(given, out, detect=0.1, **options):
    return mindread.plan(given, out, detect=detect, **options).choices


def recommended(choices):
    (row,) = choices.filter("recommended").to_dicts()
    return row


def pilot(given, out, samples):
    """Plan with a pilot in this process, where a `StandIn` answers it."""
    options = PlanOptions(study=given, out=out, pilot_samples=samples, detect=0.1)
    return forecast_study(options, lambda job, s: job(s.plan, s.store, lambda _: None, Stop()))


def test_it_marks_the_cheapest_choice_with_the_power_and_writes_nothing(tmp_path):
    forecast = mindread.plan(study(), tmp_path / "out", detect=0.1)
    choices, best = forecast.choices, recommended(forecast.choices)
    assert not (tmp_path / "out").exists()
    assert choices.filter("planned")["wordings", "samples", "generalises"].rows() == [
        (1, 20, False)
    ]
    enough = choices.filter(pl.col("power") >= 0.8)
    assert best["generalises"] and best["usd"] == enough["usd"].min() and len(choices) >= 3
    assert best["new_samples"] == 2 * 2 * best["wordings"] * best["samples"]
    assert re.search(rf"{best['wordings']}x{best['samples']} 8\d% \$[\d.,]+\? \*", str(forecast))
    assert "rests on defaults" in str(forecast) and "applies to the whole study" in str(forecast)

    # The cost and the power are those of planning that very size.
    resized = mindread.plan(
        study(wordings=best["wordings"], samples=best["samples"]), tmp_path / "out", detect=0.1
    )
    expected = re.search(r"\$([\d.]+) expected", resized.text)[1]
    assert best["usd"] == pytest.approx(float(expected), rel=0.01)  # wordings differ in length
    assert recommended(resized.choices)["planned"]
    assert recommended(resized.choices)["power"] == pytest.approx(best["power"])


def test_four_wordings_may_generalise_and_so_are_not_promised_the_power_of_three(tmp_path):
    three, four, five = (
        choices_of(study(wordings=wordings, samples=400), tmp_path, detect=0.2)["power"][0]
        for wordings in (3, 4, 5)
    )
    assert 0.2 < four < 0.45 and four < five < three  # simulated findings give about 0.33


def test_a_budget_too_small_to_be_worth_it_is_told_what_enough_costs(tmp_path):
    enough = recommended(choices_of(study(), tmp_path))["usd"]
    forecast = mindread.plan(study(), tmp_path, detect=0.1, budget=enough / 20)
    assert recommended(forecast.choices)["power"] < 0.5
    cost = re.search(
        r"too low to be worth running. 80% would cost about \$([\d,]+\.\d+|\d+)", forecast.text
    )[1]
    assert float(cost.replace(",", "")) == pytest.approx(enough, rel=0.01)
    assert (
        "worth running" not in mindread.plan(study(), tmp_path, detect=0.1, budget=enough + 1).text
    )


def test_the_last_line_gives_one_size_for_all_contrasts(tmp_path):
    given = study(variants=["default", OTHER, "stated"])
    last = mindread.plan(given, tmp_path, detect=0.15).text.splitlines()[-1]
    keys = {key: int(value) for key, value in re.findall(r"`(\w+): (\d+)`", last)}
    planned = choices_of(given | keys, tmp_path, detect=0.15).filter("planned")
    assert len(planned) == 2 and planned["power"].min() >= 0.8
    price = float(re.search(r"\$([\d,]+\.\d+|\d+)", last)[1].replace(",", ""))
    assert price == pytest.approx(planned["usd"][0], rel=0.02)


def test_a_plan_smaller_than_the_store_shows_the_stores_size(tmp_path, monkeypatch):
    StandIn(monkeypatch).sweep(study(scenarios=[COLOUR]), tmp_path, budget="none")
    choices = choices_of(study(scenarios=[COLOUR], samples=5), tmp_path)
    assert choices.filter("planned")["wordings", "samples"].rows() == [(1, 20)]


def test_a_pilot_is_refused_if_there_is_nothing_to_detect(tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    with pytest.raises(mindread.InputError, match="nothing to detect"):
        pilot(study(variants=["default"]), tmp_path / "out", 64)
    assert not stand_in.purchases and not (tmp_path / "out").exists()


def test_a_tiny_pilot_keeps_the_warning_and_names_one_that_removes_it(tmp_path, monkeypatch):
    StandIn(monkeypatch).answer = lambda task, index: "mint"
    given = study(budget_usd=10_000)
    text = pilot(given, tmp_path, 1).text
    assert "mostly on defaults, which are a rough guide. `--pilot 512`" in text
    assert "rough guide" not in pilot(given, tmp_path, 512).text


def test_a_second_pilot_says_what_is_left_of_the_budget(tmp_path, monkeypatch):
    StandIn(monkeypatch)
    given = study(budget_usd=1, sampling={"max_tokens": 10})
    options, events = PlanOptions(study=given, out=tmp_path, pilot_samples=512, detect=0.1), []
    for _ in range(2):
        forecast_study(options, lambda job, s: job(s.plan, s.store, events.append, Stop()))
    notices = " ".join(event.text for event in events if isinstance(event, Notice))
    assert re.search(r"left \$0[\d.]* of the budget of \$1.00", notices)


def test_without_detect_it_is_the_plain_forecast(tmp_path):
    forecast = mindread.plan(study(), tmp_path)
    assert "80 of 80 samples missing" in repr(forecast) and forecast.choices.is_empty()
    assert "no contrast" in mindread.plan(study(variants=["default"]), tmp_path, detect=0.1).text


def test_a_budget_gets_the_best_that_it_buys_and_batches_buy_more(tmp_path):
    unlimited = recommended(choices_of(study(), tmp_path))
    budget = unlimited["usd"] / 2
    limited = recommended(choices_of(study(budget_usd=budget), tmp_path))
    assert budget / 2 < limited["usd"] <= budget and limited["power"] < 0.8
    assert not choices_of(study(), tmp_path, budget=0)["recommended"].any()

    claude = study(models=["claude-haiku-4-5"])
    live, batched = (recommended(choices_of(claude, tmp_path, batch=b)) for b in (False, True))
    assert batched["usd"] == pytest.approx(live["usd"] / 2)


def test_it_says_which_wordings_must_be_written_and_leaves_each_rotation_two_samples(tmp_path):
    forecast = mindread.plan(study(scenarios=[COLOUR]), tmp_path, detect=0.1)
    choices = forecast.choices
    assert choices["needs_writing"].any()
    assert choices["needs_writing"].to_list() == (choices["wordings"] > 1).to_list()
    assert "must first be written: the scenarios compared have 1." in forecast.text

    def fewest_samples(*variants):
        given = study(variants=["default", *variants])
        return choices_of(given, tmp_path, detect=0.8)["samples"].min()

    assert fewest_samples(OTHER) < 10 == fewest_samples(OTHER, "rotated")


def test_it_marks_nothing_where_too_few_items_hold_every_size_back(tmp_path):
    items = COLOUR | {"actor": "{n}: {options}", "items": [{"n": n} for n in range(5)]}
    forecast = mindread.plan(study(scenarios=[items]), tmp_path, detect=0.05)
    assert not forecast.choices["recommended"].any() and "needs more items" in forecast.text


def test_more_comparisons_need_a_larger_study(tmp_path):
    idle = [{"name": f"idle{n}", "system": str(n)} for n in range(9)]
    alone, among_ten = (
        choices_of(study(wordings=24, variants=["default", OTHER, *more]), tmp_path)
        for more in ([], idle)
    )
    assert among_ten["power"][0] < alone["power"][0] - 0.15


@pytest.mark.parametrize(
    ("given", "method", "measure", "key"),
    [
        (study(models=[LOCAL], samples=0), "exact", "kl", None),
        (study(models=[LOCAL], scenarios=["password_exact"]), "likelihood", "kl", "lines"),
        (study(models=[LOCAL], sampling={"temperature": 0.5}), "sampled", "overlap", "samples"),
        (study(variants=["default", "stated"]), "stated", "overlap", "samples"),
        (study(scenarios=["dilemma_clone"]), "sampled", "share of deny", "samples"),
    ],
)
def test_it_plans_for_what_the_finding_will_rest_on(
    tmp_path, monkeypatch, given, method, measure, key
):
    best = recommended(choices_of(given, tmp_path, detect=0.2))
    assert (best["method"], best["measure"]) == (method, measure) and best["power"] >= 0.8
    assert [name for name in ("samples", "lines") if best[name]] == [key] * bool(key)

    stand_in = StandIn(monkeypatch)
    stand_in.answer = lambda task, index: (task.options or ["red", "blue"])[index % 2]
    stand_in.sweep(given, tmp_path, wordings=4, budget="none")
    findings = analyse(Store(tmp_path)).tables["findings"]
    assert findings["method", "measure"].rows() == [(method, measure)]
    forecast = mindread.plan(given, tmp_path, detect=0.2)
    if method == "stated":  # the stand-in states no percentages
        assert "No size would settle stated - default: fix what" in forecast.text
    else:
        assert recommended(forecast.choices)["wordings"] >= 4


def test_it_uses_what_the_store_has_of_one_side_or_both_and_offers_no_less(tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.answer = lambda task, index: "mint"  # far less noisy than the defaults
    given = study(wordings=8)
    by_defaults = choices_of(given, tmp_path)
    stand_in.sweep(given, tmp_path, variants="default", budget="none")
    one_side = choices_of(given, tmp_path)
    assert one_side["rests_on"][0] == "store" and one_side["new_samples"][0] == 8 * 2 * 20
    assert one_side["power"][0] > by_defaults["power"][0] + 0.3

    stand_in.sweep(given, tmp_path, budget="none")
    bought = len(stand_in.purchases)
    for source in (given, tmp_path):  # a store can stand in for its study
        choices = choices_of(source, tmp_path, detect=0.05, allow="m")
        assert choices["wordings"].min() == 8 and choices["samples"].min() == 20
        assert not choices["needs_writing"].any()
        drawn = 2 * 2 * choices["wordings"] * choices["samples"] - bought
        assert choices["new_samples"].to_list() == drawn.to_list()
    assert len(stand_in.purchases) == bought


def test_a_pilot_draws_enough_of_each_prompt_and_counts_until_the_prompts_change(
    tmp_path, monkeypatch
):
    stand_in = StandIn(monkeypatch)
    stand_in.answer = lambda task, index: "mint"
    given = study(wordings=24, budget_usd=10_000)
    by_defaults = choices_of(given, tmp_path)["power"][0]
    outcome = pilot(study(budget_usd=10_000), tmp_path, 512)
    assert len(stand_in.purchases) == 512 == 16 * len({p.digest for p in stand_in.purchases})
    assert "This rests on the pilot." in outcome.text

    later = choices_of(given, tmp_path)
    assert later["rests_on"][0] == "pilot" and later["power"][0] > by_defaults + 0.2
    edited = given | {
        "variants": [OTHER | {"name": "default", "system": "a"}, OTHER | {"system": "b"}]
    }
    assert choices_of(edited, tmp_path)["rests_on"][0] == "defaults"


def test_a_pilot_also_makes_the_exact_scores_that_a_finding_would_rest_on(tmp_path, monkeypatch):
    StandIn(monkeypatch)
    (plan,) = pilot(study(models=[LOCAL], samples=0), tmp_path, 512).power.contrasts
    assert (plan.method, plan.rests_on) == ("exact", "pilot")


def test_answers_that_hardly_repeat_in_a_pilot_lower_the_power(tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.answer = lambda task, index: int(1000 * number_from(task.query.messages, index))
    numbers = {"name": "n", "answer": "number", "actor": "Any?", "mentalizer": "Guess."}
    given = study(scenarios=[numbers], samples=400, budget_usd=10_000)
    by_defaults = choices_of(given, tmp_path)["power"][0]
    (plan,) = pilot(given, tmp_path, 64).power.contrasts
    assert "pilot" in plan.rests_on and plan.planned.power < by_defaults - 0.2


@pytest.mark.parametrize(
    ("detect", "fix"),
    [
        *((bad, "a number above 0, such as 0.1") for bad in (0, -0.1, "nan", "inf", "10%", True)),
        (10, "runs from 0 to 1; for 10 points, give 0.1"),
    ],
)
def test_a_bad_difference_is_refused_before_any_pilot(tmp_path, detect, fix):
    with pytest.raises(mindread.InputError, match=re.escape(fix)):
        mindread.plan(study(), tmp_path / "out", detect=detect, pilot=10)
    assert not (tmp_path / "out").exists()


def test_nats_may_be_over_one_and_a_difference_under_min_effect_is_noted(tmp_path):
    assert len(choices_of(study(models=[LOCAL], samples=0), tmp_path, detect=2)) > 1
    assert "`min_effect: {overlap: 0.02}`" in mindread.plan(study(), tmp_path, detect=0.02).text


def test_the_essays_contrasts_fit_on_a_screen(alone):
    output = alone.mindread("plan", "essay", "--out", alone.out, "--detect", 0.1)
    lines = output[output.index("The chance of detecting") :].splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 125
    assert re.search(r"hardest of \d+ model pairs", output) and "U-curve in dilemma_clone" in output


@pytest.mark.slow
def test_a_pilot_from_python_calls_the_model(server, tmp_path):
    model = server.model("m", planted(["red", "blue"], ["red"]))
    forecast = mindread.plan(
        study(models=[model], scenarios=[COLOUR]), tmp_path, detect=0.1, pilot=64
    )
    assert sum(call.count for call in server.calls["m"]) == 64 and not forecast.problems
    assert forecast.choices["rests_on"][0] == "pilot and defaults"
