"""The tables, charts and terminal text that an analysis writes."""

import csv
import shutil
import xml.etree.ElementTree as ElementTree

import polars as pl
import pytest
from scipy.stats import false_discovery_control

import mindread
from pipeline import compare
from pipeline.analysis.tables import analyse
from pipeline.errors import InputError
from pipeline.report.latex import escape
from storage.reader import Store
from storage.results import Chart, ReportFiles, ResultsFolder
from tests.support.hostile_store import FORMULA, HOSTILE
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

pytestmark = pytest.mark.slow


def test_tables(analysed):
    kl, cell = analysed.table("kl"), {"scenario": "colour", "variant": "default"}
    labels = ["green"] * 80 + ["blue"] * 20
    row = kl.filter(model="b", **cell).row(0, named=True)
    compared = vars(compare(labels, labels, possible_labels=3))
    del compared["p_adjusted"]
    # Only a study has keys for its advice to name.
    assert "about 400 samples" in compared.pop("verdict_reason")
    assert "`samples: 400`" in row["verdict_reason"]
    assert {name: row[name] for name in compared} == compared
    assert kl["p_adjusted"].to_list() == pytest.approx(
        false_discovery_control(kl["p_value"].to_list())
    )
    assert kl.filter(scenario="grid")["undersampled", "kl_high"].unique().rows() == [(True, None)]

    cross = (
        analysed.table("cross_model")
        .filter(actor_model="b", mentalizer_model=HOSTILE, **cell)
        .row(0, named=True)
    )
    assert (cross["hit_rate"], cross["self_advantage"]) == pytest.approx((0.04, 0.68 - 0.04))
    assert 0 < cross["self_advantage_low"] < 0.64 < cross["self_advantage_high"]

    contrasts = analysed.table("contrasts").filter(model="b")
    assert contrasts.filter(scenario="colour", measure="hit_rate")[
        "difference"
    ].item() == pytest.approx(0.5 - 0.68)
    assert "kl" not in contrasts.filter(scenario="grid")["measure"]
    denying = contrasts.filter(kind="scenario", variant="default", measure="share of deny").row(
        0, named=True
    )
    assert 0.3 < denying["low"] < denying["difference"] == pytest.approx(0.5)

    game = (
        analysed.table("games")
        .filter(model="b", scenario="dilemma_clone", variant="default")
        .row(0, named=True)
    )
    assert game["payoff_low"] < game["expected_payoff"] == pytest.approx(10 - 9 * 0.7**2)
    invalid = analysed.table("invalid").filter(model="b", role="actor", variant="default")
    assert invalid["reason", "count", "example_1"].rows() == [
        ("declined", 40, "Answer: I can't say.")
    ]
    assert analysed.table("summary")["cells", "kl_cells"].rows() == [(3, 2)] * 4


def test_the_same_store_gives_the_same_tables(analysed):
    for name, table in analyse(Store(analysed.out), 0.01).tables.items():
        assert table.equals(analysed.table(name)), name


def test_a_reply_cut_off_in_hidden_thinking_is_not_read(alone):
    alone.write([{"backend": "openai", "model": "m"}])
    columns = {
        "text": ["red", "red", "Maybe\nAnswer: blue\nBut wait"],
        "status": ["ok", "ok", "truncated"],
        "reasoned": [True, True, False],
    }
    kl = analyse(plant_store(alone.file, alone.out, lambda *_: columns), 0.01).tables["kl"]
    assert kl["n_actor", "valid_actor"].row(0) == (3, 2)


def test_an_empty_store_has_a_report_too(alone):
    alone.write(
        [{"backend": "openai", "model": "m"}],
        scenarios=["grid", "dilemma_clone", COLOUR],
        variants=["rotated", "default"],
    )
    plant_store(alone.file, alone.out, lambda *_: [])
    assert "no reliable score" in alone.mindread("analyze", alone.out, "--smoothing", 0.1)
    assert alone.table("distributions").is_empty()
    assert "above 0" in alone.mindread("analyze", alone.out, "--smoothing", 2, status=2)


def test_model_text_stays_text_in_the_terminal_the_csv_and_the_charts(analysed):
    assert "\x1b" not in analysed.output
    assert "\\x1b[31m[bold]" in analysed.output
    assert FORMULA in analysed.table("distributions")["label"]
    with (analysed.out / "tables/distributions.csv").open(newline="") as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    assert f"'{FORMULA}" in labels
    assert FORMULA not in labels
    assert pl.read_csv(analysed.out / "tables/distributions.csv")["utility"].min() < 0
    charts = {
        path.stem: ElementTree.parse(path) for path in (analysed.out / "charts").glob("*.svg")
    }
    assert {
        "scores",
        "effects_overlap",
        "smoothing",
        "cross_model",
        "games_1",
        "metadata_1",
    } <= charts.keys()
    assert not any(
        node.tag.endswith(("img", "script")) for chart in charts.values() for node in chart.iter()
    )


def test_only_our_own_outdated_charts_are_deleted(analysed, tmp_path):
    shutil.copytree(analysed.out, out := tmp_path / "copy")
    shutil.copy(out / "charts/scores.svg", out / "charts/scores for the paper.svg")
    (out / "charts/games_2026.svg").write_text("<svg/>")
    output = ResultsFolder(Store(out).files)
    with output.replacing(Store(out), output.current_state(Store(out))) as draft:
        draft.write_report(ReportFiles("", "", {"scores": Chart("<svg/>", {})}, {}))
    left = {path.name for path in (out / "charts").iterdir()}
    assert left == {"scores.svg", "scores.vl.json", "scores for the paper.svg", "games_2026.svg"}


def test_a_users_own_methods_are_never_overwritten(alone):
    alone.write([{"backend": "openai", "model": "m"}])
    plant_store(alone.file, alone.out, lambda *_: ["red"])
    (alone.out / "methods.md").write_text("Mine.")
    mindread.analyze(alone.out)
    assert (alone.out / "methods.md").read_text() == "Mine."
    assert (alone.out / "methods-mindread.md").read_text().startswith("# Methods")


def test_each_chart_can_be_restyled_in_altair(analysed, tmp_path):
    results = mindread.load(analysed.out)
    for path in (analysed.out / "charts").glob("*.svg"):
        results.chart(path.stem).configure(font="Palatino").to_dict()
    results.chart("ranking").properties(title="For the paper").save(tmp_path / "ranking.svg")
    svg = (tmp_path / "ranking.svg").read_text()
    assert ">For the paper<" in svg and ">b !" in svg
    with pytest.raises(InputError, match=r"no chart `rankings`.*ranking"):
        results.chart("rankings")


def test_the_latex_tables_have_the_scores_and_run_no_text(analysed):
    gaps = (analysed.out / "tables/kl.tex").read_text()
    assert all(f"{kl:.3f}" in gaps for kl in analysed.table("kl")["kl"])
    assert r"password\_exact" in gaps and r"\textbackslash{}x1b{[}31m" in gaps
    assert escape(r"\input{x} 5% $a_b$ & #~") == (
        r"\textbackslash{}input\{x\} 5\% \$a\_b\$ \& \#\textasciitilde{}"
    )
