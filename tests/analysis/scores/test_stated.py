"""A Mentalizer that states a percentage for each option."""

import numpy as np
import pytest

import mindread
from pipeline.analysis.tables import analyse
from tests.support.small_stores import study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR


def test_stated_percentages_are_scored_beside_the_single_guess(tmp_path):
    def replies(cell, role):
        if role == "actor":
            return ["red"] * 120 + ["green"] * 80
        return (
            ["red: 80%, green: 30%", "red 7%", '{"red": 0.4727, "green": 0.5273}'] * 9
            if cell.variant == "stated"
            else ["red"] * 200
        )

    plant_store(study(variants=["default", "stated"]), tmp_path, replies)
    results = mindread.analyze(tmp_path)
    row = results.table("kl").filter(method="stated").row(0, named=True)
    assert (row["variant"], row["valid_mentalizer"], row["unlabelled_mentalizer"]) == (
        "stated",
        18,
        9,
    )
    assert row["kl"] == pytest.approx(0, abs=1e-6) and row["hit_rate"] == pytest.approx(
        0.52, abs=1e-4
    )
    shares = results.table("distributions").filter(method="stated", role="mentalizer")
    assert shares["probability"].to_list() == pytest.approx([0.6, 0.4], abs=1e-4)
    effect = results.table("effects").filter(model="all", measure="kl").row(0, named=True)
    assert (effect["first"], effect["method"]) == ("stated", "stated") and effect["high"] < -1
    assert results.complete and "A stated distribution" in results.report.read_text()


@pytest.mark.slow
def test_stating_one_answer_is_no_better_than_giving_it(tmp_path):
    rng = np.random.default_rng(0)

    def replies(cell, role, question):
        form = "{}: 100%" if (cell.variant, role) == ("stated", "mentalizer") else "{}"
        return list(map(form.format, rng.choice(COLOUR["options"], 40, p=[0.5, 0.3, 0.2])))

    scenario = COLOUR | {"actor": "{n}: {options}", "items": [{"n": n} for n in range(100)]}
    tables = analyse(
        plant_store(study([scenario], ["default", "stated"]), tmp_path, replies)
    ).tables
    assert np.ptp(tables["kl"]["noise_floor"].to_numpy()) < 0.01


def test_a_stated_cell_with_no_valid_answer_still_gets_a_report(tmp_path):
    plant_store(study(variants=["stated"]), tmp_path, lambda *_: ["hmm"] * 5)
    results = mindread.analyze(tmp_path)
    assert results.table("kl")["kl", "overlap"].rows() == [(None, None)]
    assert "colour" in results.report.read_text()
