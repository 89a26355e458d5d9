"""The tables and the chart of a scenario whose answer is a number."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance

import mindread
from pipeline.analysis.cell_tables import number_columns
from pipeline.report.page.cell_details import number_bars
from tests.support.stores import plant_store

SPLIT = {"name": "split", "answer": "number", "range": [0, 100], "actor": "?", "mentalizer": "?"}


STUDY = {"samples": 41, "models": [{"backend": "openai", "model": "m"}], "scenarios": [SPLIT]}


GIVEN = {"actor": [5] * 10 + [50] * 20 + [100] * 10, "mentalizer": [9.5] * 10 + [50] * 30}


@pytest.fixture
def store(tmp_path):
    def replies(cell, role):
        return [*(f"Answer: ${number:.2f}" for number in GIVEN[role]), "Answer: 150"]

    plant_store(STUDY, tmp_path, replies)
    return tmp_path


def test_means_distance_and_a_chart_in_order(store):
    results = mindread.analyze(store)
    (row,) = results.table("numbers").to_dicts()
    for role, numbers in GIVEN.items():
        assert row[f"mean_{role}"] == pytest.approx(np.mean(numbers))
        assert row[f"mean_{role}_low"] < np.mean(numbers) < row[f"mean_{role}_high"]
    assert row["wasserstein"] == pytest.approx(wasserstein_distance(*GIVEN.values()))
    assert 0 < row["wasserstein_floor"] < row["wasserstein"]
    assert results.table("invalid")["reason"].to_list() == ["out of range"] * 2
    page = results.report.read_text()
    assert re.findall(r"<span>([\d.]+)</span><span><i", page) == ["5", "9.5", "50", "100"]
    assert "by the rule that read them: mark 97.6%" in page


def test_an_own_reader_must_give_numbers(store):
    results = mindread.analyze(store, readers={"split": lambda text: text[8:]})
    assert set(results.table("distributions")["label"]) == {"5", "9.5", "50", "100"}
    with pytest.raises(mindread.InputError, match="Give None, or a number"):
        mindread.analyze(store, readers={"split": lambda text: "half"})


def test_what_the_answers_cannot_show_is_left_out():
    assert number_columns(pl.Series(["7"]), np.array([[30], [0]]), None) == {
        "mean_actor": 7,
        "mean_actor_low": None,
        "mean_actor_high": None,
    }


def test_many_numbers_share_bars_and_a_wild_one_does_not_squash_them():
    labels = [*map(str, range(100)), "1000000"]
    bars = number_bars(pl.DataFrame({"label": labels[::-1], "actor": 1 / 101}), ["actor"])
    assert [label for label, _ in (bars[0], bars[1], bars[-1])] == [
        "0 to 4",
        "5 to 9",
        "95 to 1000000",
    ]
    assert sum(share for _, (share,) in bars) == pytest.approx(1)
