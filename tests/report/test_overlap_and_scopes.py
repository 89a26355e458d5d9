"""How the overlap, an effect's two intervals and a mixed finding are shown."""

import re
from html import unescape

import polars as pl
import pytest

from pipeline.analysis.tables import analyse
from pipeline.report.figures import make_figures
from pipeline.report.files import Report
from pipeline.report.forest import forest_panels
from pipeline.report.formatting import OVERLAP_MEANING, format_overlap
from pipeline.report.opening import make_opening
from pipeline.report.ranking import RankedEntry, Ranking, Score, describe_ranking
from pipeline.report.terminal_summary import summary_text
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
    return unescape(Report(analysis).files().page)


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


def test_the_terminal_has_the_ranking_and_each_claim_on_one_screen(analysis):
    text = summary_text(analysis)
    for row in analysis.tables["summary"].filter(variant="default").to_dicts():
        assert re.search(rf"\n  {row['model']} +{re.escape(format_overlap(row))}", text)
    answers_given = re.findall(r"It \w+\.\s+([A-Z ,]+):", text)
    assert answers_given == [
        "YES",
        "YES, ON THESE PROMPTS ONLY",
        "MODELS DISAGREE",
        "NO DIFFERENCE",
    ]
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80


def test_the_terminal_says_what_would_settle_the_first_undecided_claim(tmp_path):
    def replies(cell, role):
        return answers("red", "blue", 0.5, 20)

    variants = [{"name": name, "system": name} for name in ("default", "one", "two")]
    claims = [
        {"claim": f"It is {name}", "closer": name, "than": "default"} for name in ("one", "two")
    ]
    given = with_models(study([COLOUR], variants), "a", contrasts=claims)
    analysis = analyse(plant_store(given, tmp_path, replies))
    findings = analysis.tables["findings"]
    assert findings["verdict"].to_list() == ["cannot tell"] * 2
    text = " ".join(summary_text(analysis).split())
    assert f"To settle it: {findings['cure'][0]}. It is two." in text
    assert text.count("To settle it") == 1


def test_a_caveat_of_every_finding_is_stated_once(analysis, page):
    opening = page.split('<nav id="contents">')[0]
    assert opening.count("The answers were given at temperature 1") == 1
    assert opening.count("It was measured by counting") == len(analysis.tables["findings"])


def test_the_page_has_the_overlap_in_cells_and_ranking(analysis, page):
    assert page.count(OVERLAP_MEANING) == 1
    places = {"cells": "by_prompt", "checks": "summary"}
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
    assert re.findall(r'<details class="finding long ([\w-]+)">', page)[:4] == [
        "yes",
        "mixed",
        "mixed",
        "no",
    ]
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


@pytest.mark.parametrize(
    ("against_b", "against_c", "sentence"),
    [
        ("yes", "opposite", "a is surely ahead of b and c."),
        ("cannot tell", "opposite", "a is surely ahead of c, but not clearly ahead of b."),
        ("no", "opposite", "a is surely ahead of c, and level with b."),
        ("cannot tell", "no", "The data do not show that a is truly ahead of any of the others."),
        ("opposite", "opposite", "Over the whole study, though, a is surely behind b."),
    ],
)
def test_a_ranking_claims_only_the_leads_that_the_findings_show(against_b, against_c, sentence):
    entries = [RankedEntry(name, 0.9 - n / 10, None, None, None) for n, name in enumerate("abc")]
    score = Score("overlap", "overlap", "", is_share=True, better="higher")
    ranking = Ranking(
        title="", score=score, entries=entries, unranked=[], coverage="", is_of_models=True
    )
    findings = pl.DataFrame(
        {"first": ["a", "c"], "second": ["b", "a"], "verdict": [against_b, against_c]}
    ).with_columns(kind=pl.lit("model"), measure=pl.lit("overlap"))
    ends, lead = describe_ranking(ranking, findings)
    assert lead == sentence
    assert ("a does best (overlap 90%), and c worst (70%)." in ends) == (against_c == "opposite")


def test_models_are_ranked_by_the_measure_that_their_findings_rest_on(tmp_path):
    def replies(cell, role):
        guess = {"a": 1.0, "b": 0.72}[cell.model]
        return answers("red", "blue", 0.9 if role == "actor" else guess, 4000)

    leaders = []
    for measure in ("overlap", "kl"):
        given = with_models(study([COLOUR | {"measure": measure}]), "ab")
        opening = make_opening(analyse(plant_store(given, tmp_path / measure, replies)))
        leaders.append(opening.ranking.entries[0].name)
    assert leaders == ["a", "b"]
    assert opening.headline[1] == "b is surely ahead of a."


def test_an_effect_on_the_gap_has_the_sign_that_its_table_has(tmp_path):
    def replies(cell, role):
        return answers("red", "blue", 0.9 if (cell.model, role) == ("b", "mentalizer") else 0.5)

    given = with_models(study([COLOUR | {"measure": "kl"}]), "ab")
    analysis = analyse(plant_store(given, tmp_path, replies))
    (finding,) = analysis.tables["findings"].to_dicts()
    (line,) = make_opening(analysis).findings
    ((plotted,),) = [panel.lines for panel in forest_panels(analysis.tables) if panel.name == "kl"]
    assert plotted.value == line.effect.value == finding["difference"] < 0
    assert (line.text.answer, line.text.supporting_sign) == ("yes", -1)


@pytest.mark.parametrize("measure", ["overlap", "kl"])
def test_an_unlisted_comparison_reads_the_same_in_either_order(tmp_path, measure):
    def replies(cell, role, question):
        is_wrong = (cell.model, role) == ("b", "mentalizer")
        red_share = 0.85 + question.wording / 100 if is_wrong else 0.5
        return answers("red", "blue", red_share, 1000)

    shown, verdicts = [], []
    for order in ("ab", "ba"):
        given = with_models(study([WORDED | {"measure": measure}]), order)
        analysis = analyse(plant_store(given, tmp_path / order, replies))
        (line,) = make_opening(analysis).findings
        assert line.text.statement == "a predicts its copy better than b"
        assert (line.text.answer, line.mark) == ("yes", "yes")
        assert line.effect.value * line.text.supporting_sign > 0
        shown.append((line.effect.size_text, line.effect.interval_texts))
        verdicts.append(analysis.tables["findings"]["verdict"].item())
    assert shown[0] == shown[1]
    assert verdicts == ["yes", "opposite"]  # the table keeps the study's order


def test_a_listed_comparison_that_fails_says_so_even_with_no_claim(tmp_path):
    def replies(cell, role):
        is_wrong = (cell.variant, role) == ("pirate", "mentalizer")
        return answers("red", "blue", 0.9 if is_wrong else 0.5, 1000)

    variants = [{"name": "default"}, {"name": "pirate", "system": "Talk like a pirate."}]
    prediction = {"closer": "pirate", "than": "default"}
    given = with_models(study([COLOUR], variants), "a", contrasts=[prediction])
    (line,) = make_opening(analyse(plant_store(given, tmp_path, replies))).findings
    assert line.text.statement.endswith("better under pirate than under default")
    assert (line.text.answer, line.mark) == ("the opposite", "opposite")
    assert line.effect.value < 0


@pytest.mark.slow
def test_the_forest_chart_has_both_intervals_and_their_key(analysis):
    charts = {figure.name: figure.svg for figure in make_figures(analysis, ranking=None)}
    forest = charts["effects_overlap"]
    assert forest.count('stroke-width="4"') == len(analysis.tables["findings"])
    assert "thick for the prompts that were asked" in forest
    assert forest.count("the models disagree") == 1
