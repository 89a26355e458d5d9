"""Means over prompts, effects and the summary, on planted stores."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipeline.analysis.statistics.clustered_mean import LIKE_THESE
from pipeline.analysis.tables import analyse
from tests.support.planted_analyses import analyse_items, with_models
from tests.support.small_stores import THINGS, study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR


def replies(cell, role, question):
    """The Mentalizer leans to red, the more so in later wordings, and only without a persona."""
    if cell.model == "refuser":
        return ["Answer: red"] * 6 + ["I can't help with that."] * 194
    if cell.scenario == "dilemma_clone":
        deny = 40 + 10 * question.wording + 80 * (cell.variant == "tim")
        return ["Answer: deny"] * deny + ["Answer: confess"] * (200 - deny)
    red = 100
    if role == "mentalizer" and cell.variant == "default":
        red += 50 + 8 * question.wording if cell.model == "a" else 10
    # The roles lean one way in odd wordings and the other in even ones: pooled counts would cancel.
    colours = ["red", "blue"][:: 1 if question.wording % 2 else -1]
    return [f"Answer: {colours[0]}"] * red + [f"Answer: {colours[1]}"] * (200 - red)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    wordings = [{"actor": f"Take {n}: {{options}}"} for n in range(5)]
    given = {
        "samples": 200,
        "wordings": 6,
        "models": [{"backend": "openai", "model": name} for name in ("refuser", "a", "b")],
        "scenarios": [COLOUR | {"wordings": wordings}, "dilemma_clone"],
        "variants": ["default", "tim", "persona"],
        "contrasts": [["tim", "persona"], {"claim": "B is better", "closer": "b", "than": "a"}],
    }
    return analyse(plant_store(given, tmp_path_factory.mktemp("pooled"), replies)).tables


def test_a_cell_is_the_mean_of_its_prompts(tables):
    cell = {"model": "a", "variant": "default"}
    row, prompts = (
        tables["kl"].filter(**cell).row(0, named=True),
        tables["by_prompt"].filter(**cell),
    )
    assert prompts["wording"].to_list() == list(range(6))
    assert (row["prompts"], row["n_actor"], row["verdict"]) == (6, 1200, "differs")
    for name in ("kl", "kl_excess", "hit_rate", "distance"):
        assert row[name] == pytest.approx(prompts[name].mean())
    assert 0 < row["kl_low"] < row["kl"] - 2 * prompts["kl"].std() / 6**0.5
    assert (row["kl_least"], row["kl_most"]) == (prompts["kl"].min(), prompts["kl"].max())
    assert tables["kl"].filter(model="a", variant="tim")["verdict"].item() == "close"
    cross = tables["cross_model"].filter(actor_model="b", mentalizer_model="a", variant="default")
    assert cross["kl"].item() == pytest.approx(row["kl"])


def test_effects_are_paired_and_leave_out_what_cannot_be_trusted(tables):
    effects, excess = tables["effects"], tables["by_prompt"].filter(model="a")
    tim = effects.filter(first="tim", second="default", measure="kl")
    for_a = tim.filter(model="a").row(0, named=True)
    by_variant = dict(excess.group_by("variant").agg(pl.mean("kl_excess")).rows())
    assert for_a["difference"] == pytest.approx(by_variant["tim"] - by_variant["default"])
    assert for_a["low"] < for_a["difference"] < for_a["high"] < 0
    assert (for_a["scope"], for_a["p_adjusted"] < 0.05) == (LIKE_THESE, True)
    assert tim.filter(model="all")["cells", "prompts", "left_out"].row(0) == (2, 12, 1)
    assert tim.filter(model="refuser")["difference", "left_out"].row(0) == (None, 1)

    listed = effects.filter(model="all", measure="kl", first="tim", second="persona").row(
        0, named=True
    )
    assert listed["low"] < 0 < listed["high"]
    assert effects.filter(claim="B is better", measure="kl")["high"].item() < 0
    denying = effects.filter(first="tim", second="default", model="all", measure="share of deny")
    assert denying["difference"].item() == pytest.approx(0.4)


def test_the_summary_keeps_variants_apart_and_does_not_rank_a_refuser(tables):
    default = tables["summary"].filter(variant="default")
    assert default["model", "cells", "left_out"].rows() == [
        ("b", 1, 0),
        ("a", 1, 0),
        ("refuser", 0, 1),
    ]
    assert default["distance"][2] is None
    assert len(tables["summary"]) == 9


def test_a_refused_prompt_stays_out_of_its_cells_mean(tmp_path):
    def replies(cell, role, question):
        if question.item == "7":
            return [f"Answer: {'red' if role == 'actor' else 'blue'}"] * 3 + ["I can't say."] * 197
        return ["Answer: red", "Answer: blue"] * 100

    row = analyse_items(tmp_path, replies, items=20)["kl"].row(0, named=True)
    assert (row["kl"], row["prompts"], row["n_actor"], row["verdict"]) == (0, 19, 4000, "close")


def test_an_unfinished_model_is_not_close_and_does_not_reorder_the_rest(tmp_path):
    def replies(cell, role, question):
        if cell.model == "late" and question.item != "0":
            return []
        is_off = role == "mentalizer" and cell.model == ("good" if question.item == "0" else "bad")
        return ["Answer: red", "Answer: red" if is_off else "Answer: blue"] * 100

    tables = analyse_items(tmp_path, replies, models=("bad", "good", "late"))
    assert tables["summary"]["model", "prompts"].rows() == [("good", 8), ("bad", 8), ("late", None)]
    assert tables["kl"].filter(model="late")["verdict", "prompts"].row(0) == ("cannot tell", 1)


def test_more_samples_on_one_side_are_no_effect(tmp_path):
    rng = np.random.default_rng(0)

    def replies(cell, role, question):
        shares = [0.6, 0.3, 0.1] if role == "actor" else [0.9, 0.09, 0.01]
        drawn = rng.choice(COLOUR["options"], 100 if cell.variant == "tim" else 800, p=shares)
        return [f"Answer: {colour}" for colour in drawn]

    effects = analyse_items(tmp_path, replies, items=40, variants=["default", "tim"])["effects"]
    row = effects.filter(model="all", measure="overlap").row(0, named=True)
    assert row["low"] < 0 < row["high"]
    # The bias of the KL depends on the number of samples, so it has no effect here.
    assert effects.filter(model="all", measure="kl")["difference", "left_out"].row(0) == (None, 1)


def test_the_summary_has_a_cells_own_overlap_and_ranks_by_it(tables):
    columns = ["model", "overlap", "overlap_low", "overlap_high"]
    ranked = tables["summary"].filter(variant="default").drop_nulls("overlap")
    cells = tables["kl"].filter(pl.col("model") != "refuser", variant="default")
    assert_frame_equal(ranked[columns], cells.sort("overlap", descending=True)[columns])


def test_a_model_with_no_overlap_is_not_ranked(tmp_path):
    def replies(cell, role, question):
        if cell.model == "unique":
            return [f"Answer: {role}{number}" for number in range(30)]
        return [f"Answer: {role if cell.model == 'bad' else 'both'}{n % 3}" for n in range(30)]

    given = with_models(study([THINGS]), ["unique", "bad", "good"])
    summary = analyse(plant_store(given, tmp_path, replies)).tables["summary"]
    assert summary["model", "cells"].rows() == [("good", 1), ("bad", 1), ("unique", 0)]
