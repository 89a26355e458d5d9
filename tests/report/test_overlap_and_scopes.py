"""How the overlap, an effect's two intervals and a mixed finding are shown."""

import re
from html import unescape

import polars as pl
import pytest

from pipeline.analysis.tables import analyse
from pipeline.report.figures import make_figures
from pipeline.report.forest import forest_panels
from pipeline.report.formatting import OVERLAP_MEANING, format_overlap
from pipeline.report.opening import group_findings
from pipeline.report.page.render import render_report
from pipeline.report.scores import scores_text
from tests.support.planted_analyses import answers, with_models
from tests.support.small_stores import study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

WORDED = COLOUR | {"wordings": [{"actor": f"Pick, take {n}: {{options}}."} for n in range(7)]}
CLAIMED_VARIANTS = ["helps", "varies", "splits", "idle"]


def planted_replies(cell, role, question):
    """The Actor says red half of the time, so a Mentalizer that does too is perfect."""
    red_share = {
        "default": 0.8,
        "helps": 0.5,
        "varies": (0.5, 0.5, 0.5, 0.98)[question.wording % 4],
        "splits": 0.5 if cell.model == "a" else 0.87,
        "idle": 0.8,
    }[cell.variant]
    return answers("red", "blue", 0.5 if role == "actor" else red_share, 4000)


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    variants = [{"name": name, "system": name} for name in ["default", *CLAIMED_VARIANTS]]
    claims = [
        {"claim": f"It {name}", "closer": name, "than": "default"} for name in CLAIMED_VARIANTS
    ]
    given = with_models(study([WORDED], variants), "ab", contrasts=claims)
    return analyse(plant_store(given, tmp_path_factory.mktemp("scopes"), planted_replies))


@pytest.fixture(scope="module")
def page(analysis):
    html, _ = render_report(analysis, [])
    return unescape(html)


def section(page, anchor):
    """Return the text of one of the page's sections."""
    html = page.split(f'<h2 id="{anchor}">')[1].split("<h2")[0]
    return re.sub(r"<[^>]*>", "", html)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((0.874, 0.801, 0.93), "87% [80%, 93%]"),
        ((1.08, 0.9, 1.3), "100% [90%, 100%]"),
        ((0.5, 0.5, 0.5), "50%"),
        ((None, None, None), "n/a"),
    ],
)
def test_an_overlap_is_a_percentage_of_at_most_100(values, text):
    row = dict(zip(("overlap", "overlap_low", "overlap_high"), values, strict=True))
    assert format_overlap(row) == text


def test_the_terminal_has_each_overlap_under_its_kl_and_explains_it_once(analysis):
    text = scores_text(analysis)
    for row in analysis.tables["kl"].to_dicts():
        score = rf"{row['model']} +{row['variant']} +sampled +{row['kl']:.3f} {row['verdict']}"
        assert re.search(rf"{score} *\n +overlap {re.escape(format_overlap(row))}", text)
    assert " ".join(text.split()).count(OVERLAP_MEANING) == 1


def test_the_page_has_the_overlap_in_tiles_cells_and_ranking(analysis, page):
    assert page.count(OVERLAP_MEANING) == 1
    places = {"scores": "kl", "cells": "by_prompt", "checks": "summary"}
    for anchor, table in places.items():
        overlaps = {format_overlap(row) for row in analysis.tables[table].to_dicts()}
        assert len(overlaps) > 2
        assert all(overlap in section(page, anchor) for overlap in overlaps), anchor


def test_a_finding_with_no_single_answer_is_marked_as_mixed(analysis, page):
    claims = analysis.tables["findings"].drop_nulls("claim")
    assert claims["verdict", "verdict_fixed", "models_disagree"].rows() == [
        ("yes", "yes", False),
        ("cannot tell", "yes", False),
        ("yes", "yes", True),
        ("no", "no", False),
    ]
    assert re.findall(r'<li class="([\w-]+) claim">', page) == ["yes", "mixed", "mixed", "no"]
    assert section(page, "effects").count("The models disagree.") == 1


def test_the_forest_draws_the_fixed_interval_inside_the_general_one(analysis, page):
    (panel,) = forest_panels(analysis.tables)
    assert panel.name == "overlap"
    (line,) = [line for line in panel.lines if line.effect["first"] == "varies"]
    finding = analysis.tables["findings"].filter(first="varies")
    ends = [line.general.low, line.fixed.low, line.fixed.high, line.general.high]
    expected = finding["low", "low_fixed", "high_fixed", "high"].row(0)
    assert ends == pytest.approx([100 * end for end in expected])
    assert line.general.low_percent < 50 < line.fixed.low_percent < line.value_percent
    assert f'<i class="fixed" style="left:{line.fixed.low_percent:.1f}%' in page
    assert f'<i class="general" style="left:{line.general.low_percent:.1f}%' in page


def test_an_effect_on_one_prompt_has_no_general_interval(tmp_path):
    def replies(cell, role):
        return answers("red", "blue", 0.9 if (cell.model, role) == ("a", "mentalizer") else 0.5)

    tables = analyse(plant_store(with_models(study(), "ab"), tmp_path, replies)).tables
    ((line,),) = [panel.lines for panel in forest_panels(tables)]
    assert line.general is None
    (text,) = line.interval_texts
    assert text.endswith("] on these prompts")


def model_findings(*verdict_pairs):
    """Return findings on model m0 against m1, m2 and so on, with these general and fixed verdicts."""
    rows = [
        {"first": "m0", "second": f"m{number}", "verdict": general, "verdict_fixed": fixed}
        for number, (general, fixed) in enumerate(verdict_pairs, 1)
    ]
    return pl.DataFrame(rows).with_columns(
        kind=pl.lit("model"),
        measure=pl.lit("overlap"),
        claim=pl.lit(None, pl.String),
        scenario=pl.lit(None, pl.String),
        models_disagree=False,
    )


def test_a_lead_on_these_prompts_alone_is_neither_hidden_nor_counted_as_a_win():
    undecided, only_here = ("cannot tell", "cannot tell"), ("cannot tell", "yes")
    (group,) = group_findings(model_findings(*[undecided] * 7, only_here))
    assert group.shown[0]["second"] == "m8"
    assert group.lead.startswith("In 1 of 8 pairs, one model is ahead on these prompts")

    (group,) = group_findings(model_findings(only_here, ("yes", "yes")))
    assert [row["second"] for row in group.shown] == ["m2", "m1"]
    assert "beat: m0 1. In 1 more pair, one model is ahead on these prompts" in group.lead


@pytest.mark.slow
def test_the_forest_chart_has_both_intervals_and_their_key(analysis):
    charts = {figure.name: figure.svg for figure in make_figures(analysis)}
    forest = charts["effects_overlap"]
    assert forest.count('stroke-width="4"') == len(analysis.tables["findings"])
    assert "thick on these prompts" in forest
    assert forest.count("the models disagree") == 1
