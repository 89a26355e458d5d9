"""The measures of one role: their table, and the effects and findings that rest on them."""

import numpy as np
import polars as pl
import pytest

import mindread
from pipeline.analysis.statistics.descriptive import Answers
from pipeline.analysis.statistics.hidden import hidden_margins
from pipeline.analysis.tables import analyse
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

MODEL = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1"}
VARIANTS = ["default", {"name": "other", "system": "Be another."}]
NUMBER = {"name": "number", "answer": "number", "actor": "Name a number."}
CHOICE = {key: value for key, value in COLOUR.items() if key != "mentalizer"}


def tables_of(tmp_path, scenarios, replies, **fields):
    study = {"samples": 40, "models": [MODEL], "scenarios": scenarios, "variants": VARIANTS}

    def marked(*arguments):
        return [f"Answer: {answer}" if answer != "?" else "Hmm." for answer in replies(*arguments)]

    return analyse(plant_store(study | fields, tmp_path, marked)).tables


def values_of(table, **keys):
    return dict(table.filter(**keys)["measure", "value"].rows())


def with_wordings(scenario, count):
    return scenario | {"wordings": [{"actor": f"Wording {n}."} for n in range(1, count)]}


def test_a_number_has_its_mean_median_and_self_agreement(tmp_path):
    tables = tables_of(tmp_path, [NUMBER], lambda *_: [1] * 30 + [9] * 10)
    values = values_of(tables["measures"], variant="default")
    assert values.keys() == {"mean", "median", "self_agreement", "entropy"}
    assert (values["mean"], values["median"]) == (3, 1)
    assert values["self_agreement"] == pytest.approx((30 * 29 + 10 * 9) / (40 * 39))
    assert values["entropy"] == pytest.approx(0.562, abs=0.02)
    assert tables["answers"]["measure", "value"].rows() == [("mean", 3)] * 2
    assert tables["kl"].is_empty()


def test_each_role_of_a_guess_is_described(tmp_path):
    answers = {"actor": ["red"] * 30 + ["blue"] * 10, "mentalizer": ["green"] * 40}
    tables = tables_of(tmp_path, [COLOUR], lambda _, role: answers[role])
    actor, mentalizer = (values_of(tables["measures"], variant="default", role=r) for r in answers)
    assert (actor["share of red"], actor["share of green"]) == (0.75, 0)
    assert mentalizer["share of green"] == 1
    assert actor["self_agreement"] == pytest.approx(tables["kl"]["self_agreement"][0])
    assert tables["findings"]["measure"].to_list() == ["overlap"]


@pytest.mark.parametrize(
    ("scenario", "measure", "phrase"),
    [
        (NUMBER, "mean", "gives a higher mean answer under other"),
        (NUMBER | {"measure": "Median"}, "median", "gives a higher median answer under other"),
        (
            NUMBER | {"measure": "share of 1.0"},
            "share of 1",
            'answers "1" more often under default',
        ),
        (NUMBER | {"answer": "text"}, "self_agreement", "agrees with itself more often"),
        (NUMBER | {"measure": "entropy"}, "entropy", "gives more varied answers under other"),
        (NUMBER | {"answer": "choice", "options": [5, 1, 7]}, "share of 5", 'answers "5" more'),
        (NUMBER | {"mentalizer": "Guess.", "measure": "mean"}, "mean", "higher mean answer"),
    ],
)
def test_a_finding_rests_on_the_scenarios_measure(tmp_path, scenario, measure, phrase):
    def replies(cell, role):
        return [1] * 39 + [5] if cell.variant == "default" else [5, 7, 5, 1] * 10

    (finding,) = tables_of(tmp_path, [scenario], replies)["findings"].to_dicts()
    assert finding["measure"] == measure
    assert finding["verdict"] in ("yes", "opposite")
    assert phrase in finding["sentence"]
    assert "copy" not in finding["sentence"]


def test_means_of_different_scenarios_are_never_pooled(tmp_path):
    def replies(cell, role):
        scale = 1000 if cell.scenario == "large" else 1
        return [scale * (answer + 10 * (cell.variant == "other")) for answer in [1, 3] * 20]

    tables = tables_of(tmp_path, [NUMBER, NUMBER | {"name": "large"}], replies)
    means = tables["effects"].filter(model="all", measure="mean")
    assert means["scenario", "difference"].rows() == [("number", 10), ("large", 10_000)]
    (finding,) = tables["findings"].to_dicts()
    assert (finding["scenario"], finding["difference"]) == ("number", 10)
    assert "by 10,000 " in finding["sentence"]


def test_a_measure_is_pooled_only_over_the_scenarios_that_rest_on_it(tmp_path):
    texts = [NUMBER | {"name": name, "answer": "text"} for name in ("first", "second")]
    tables = tables_of(tmp_path, [*texts, NUMBER], lambda *_: [1, 2] * 20)
    effects = tables["effects"].filter(model="all", measure="self_agreement")
    assert dict(effects["scenario", "cells"].rows()) == {None: 2, "number": 1}


def test_a_median_is_compared_on_the_prompts_that_both_sides_have(tmp_path):
    def replies(cell, role, prompt):
        is_missing = cell.variant == "other" and prompt.wording >= 4
        return ["?"] * 40 if is_missing else [10 * prompt.wording + n % 5 for n in range(40)]

    scenario = with_wordings(NUMBER | {"measure": "median"}, 7)
    (finding,) = tables_of(tmp_path, [scenario], replies)["findings"].to_dicts()
    assert (finding["prompts"], finding["difference"]) == (4, pytest.approx(0, abs=1e-9))


def test_unread_replies_widen_a_share_and_can_leave_its_finding_open(tmp_path):
    def replies(cell, role):  # both give red half of the time, but one is read only by its answer
        unread = "?" if cell.variant == "other" else "blue"
        return ["red"] * 500 + ["blue"] * 200 + [unread] * 300

    tables = tables_of(tmp_path, [CHOICE], replies)
    (share,) = tables["measures"].filter(variant="other", measure="share of red").to_dicts()
    assert share["low"] < 0.5 < share["value"]
    (finding,) = tables["findings"].to_dicts()
    assert finding["low"] > 0
    assert finding["verdict"] == "cannot tell"
    assert "`invalid` table" in finding["cure"]


def test_unread_replies_do_not_widen_an_interval_beyond_the_range(tmp_path):
    scenario = NUMBER | {"range": [0, 120]}
    tables = tables_of(tmp_path, [scenario], lambda cell, role: [*range(10, 120, 10), *"?" * 10])
    rows = tables["measures"].filter(pl.col("measure").is_in(["mean", "median"]))
    assert len(rows) == 4
    assert (rows["low"].min(), rows["high"].max()) == (0, 120)


def test_imported_answers_need_no_mentalizer_or_prompt(tmp_path):
    replies = pl.DataFrame(
        {"model": ["a"] * 20 + ["b"] * 20, "text": [str(n % 4 + 20 * (n < 20)) for n in range(40)]}
    ).with_columns(scenario=pl.lit("guess"), role=pl.lit("actor"))
    study = {"scenarios": [{"name": "guess", "answer": "number"}]}
    replies.write_csv(tmp_path / "replies.csv")
    mindread.import_file(tmp_path / "replies.csv", tmp_path / "store", study=study)
    results = mindread.load(tmp_path / "store")
    assert results.table("measures").filter(measure="mean")["value"].to_list() == [21.5, 1.5]
    assert results.table("findings")["measure", "verdict"].rows() == [("mean", "yes")]


def statistic_of(name, numbers):
    shares = np.unique(numbers, return_counts=True)[1] / len(numbers)
    return {
        "share": np.mean(numbers == 0),
        "mean": np.mean(numbers),
        "median": np.quantile(numbers, 0.5, method="inverted_cdf"),
        "self_agreement": shares @ shares,
        "entropy": -shares @ np.log(shares),
    }[name]


@pytest.mark.parametrize("name", ["share", "mean", "median", "self_agreement", "entropy"])
def test_the_margins_cover_whatever_the_hidden_answers_are(name):
    rng = np.random.default_rng(0)
    for _ in range(200):
        known = rng.choice(6, rng.integers(5, 40), p=rng.dirichlet([0.4] * 6))
        hidden = rng.choice(6, rng.integers(1, 30), p=rng.dirichlet([0.2] * 6))
        labels, counts = np.unique(known, return_counts=True)
        one_prompt = np.zeros(1, np.int64)
        answers = Answers(
            prompts=np.zeros_like(labels),
            labels=labels,
            weights=counts.astype(float),
            wordings=one_prompt,
            items=one_prompt,
            numbers=np.arange(6.0),
            bounds=(0, 5),
            possible_labels=6,
        )
        value = statistic_of(name, known)
        down, up = hidden_margins(name, value, len(hidden) / (len(hidden) + len(known)), answers)
        truth = statistic_of(name, np.concatenate([known, hidden]))
        assert value - down - 1e-9 <= truth <= value + up + 1e-9
