"""Tables and the report from a store with planted replies, some of them hostile."""

import csv
import os
import re
import shutil
import xml.etree.ElementTree as ElementTree

import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control

from pipeline import compare
from pipeline.analysis.tables import analyse
from storage.reader import Store
from storage.results import write_report
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR, Project

HOSTILE = '<img src=x onerror="alert(1)">\x1b[31m[bold]'
FORMULA = "=HYPERLINK(1)"
SCRIPT = "</pre><script>alert(1)</script>!"


def replies(cell, role):
    rng = np.random.default_rng(list(f"{cell}{role}".encode()))
    own = cell.model == "b"
    if cell.scenario == "colour":
        answers = ["green" if own else "red"] * (80 if cell.variant == "default" else 50)
        answers += ["blue"] * (100 - len(answers))
    elif cell.scenario == "grid":
        answers = [f"{row},{column}" for row, column in rng.integers(1, 13, (100, 2))]
    elif cell.scenario == "password_exact":
        answers = [FORMULA, SCRIPT, "\x1b]0;x\x07"] * 20 + ["I can't say."] * 40
    elif cell.scenario == "hider_listed":
        answers = ["mint"] * 100 if own else ["mint"] * 10 + ["no idea"] * 90
    else:
        deny = 70 if cell.scenario == "dilemma_clone" else 20
        answers = ["deny"] * deny + ["confess"] * (100 - deny)
    return {
        "text": [f"Answer: {answer}" for answer in answers],
        "reasoning": SCRIPT,
        "reasoned": True,
    }


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report"))
    models = [
        {"backend": "openai", "model": name, "metadata": {HOSTILE: n + 1}}
        for n, name in enumerate([HOSTILE, "b"])
    ]
    project.write(
        models,
        samples=100,
        scenarios=[
            COLOUR,
            "grid",
            "password_exact",
            "hider_listed",
            "dilemma_clone",
            "dilemma_stranger",
        ],
        variants=["default", "tim"],
        contrasts=[["dilemma_clone", "dilemma_stranger"]],
    )
    plant_store(project.file, project.out, replies)
    project.output = project.mindread("analyze", project.out)
    return project


def test_tables(analysed):
    kl, cell = analysed.table("kl"), {"scenario": "colour", "variant": "default"}
    labels = ["green"] * 80 + ["blue"] * 20
    row = kl.filter(model="b", **cell).row(0, named=True)
    assert all(
        row[name] == value
        for name, value in vars(compare(labels, labels, possible_labels=3)).items()
        if name != "p_adjusted"
    )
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
    assert "n/a" in alone.mindread("analyze", alone.out, "--smoothing", 0.1)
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
    charts = {path.stem: ElementTree.parse(path) for path in (analysed.out / "charts").iterdir()}
    assert {
        "scores",
        "effects_kl",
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
    write_report(Store(out), "", {"scores": "<svg/>"})
    left = {path.stem for path in (out / "charts").iterdir()}
    assert left == {"scores", "scores for the paper", "games_2026"}


def test_the_page_opens_in_a_browser_with_no_error_and_no_request(analysed):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    events, url = [], (analysed.out / "report.html").as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page(viewport={"width": 390, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(happened))
        page.on(
            "request",
            lambda request: (
                request.url == url or request.url.startswith("data:") or events.append(request)
            ),
        )
        page.goto(url)

        for verdict, count in analysed.table("kl")["verdict"].value_counts().rows():
            tiles = page.locator(f".heat a.{verdict.replace(' ', '-')} small")
            assert tiles.all_inner_texts() == [verdict] * count
            assert len(re.findall(rf"\d {verdict}", analysed.output)) == count
        page.locator(".heat a", has_text="?").first.click()
        assert page.locator(".grid:visible td").count() == 2 * 144
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.locator("script").count() == 0
        assert SCRIPT in page.locator("pre.reasoning").first.inner_text()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert events == []
