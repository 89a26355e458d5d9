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
from pipeline.text import printable
from storage.reader import Store
from storage.results import ResultsFolder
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
    output = ResultsFolder(Store(out).files)
    with output.replacing(Store(out), output.basis(Store(out))) as draft:
        draft.write_report("", {"scores": "<svg/>"})
    left = {path.stem for path in (out / "charts").iterdir()}
    assert left == {"scores", "scores for the paper", "games_2026"}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def page(analysed, browser):
    """On a phone. It must raise no error and make no request."""
    events, url = [], (analysed.out / "report.html").as_uri()
    page = browser.new_page(viewport={"width": 390, "height": 800})
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda r: r.url.startswith((url, "data:")) or events.append(r))
    page.goto(url)
    yield page
    page.close()
    assert events == []


def open_everything(page):
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")


def sticks_out(page):
    return page.evaluate(
        "[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > innerWidth + 1)"
        ".map(e => e.outerHTML.slice(0, 80))"
    )


def test_the_page_opens_with_the_findings_and_shows_the_dilemma(analysed, page):
    assert page.locator("h2").first.inner_text() == "What was found"
    sentences = [printable(one) for one in analysed.table("findings")["sentence"]]
    assert sorted(page.locator(".findings li").all_inner_texts()) == sorted(sentences)
    assert page.locator(".forest .track b.deciding").count() == len(sentences)
    text = page.inner_text("body")
    assert "confess or deny" in text and text.index("KL divergence, in nats") < text.index(
        "nats (95%"
    )
    rates = page.locator(".versus").first.locator("i").all_inner_texts()
    assert [rate[:3] for rate in rates] == ["70%", "20%"]
    assert "680 of 4,000 replies" in text


def test_tiles_lead_to_their_cells_and_back(analysed, page):
    for verdict, count in analysed.table("kl")["verdict"].value_counts().rows():
        tiles = page.locator(f".heat a.{verdict.replace(' ', '-')} small")
        assert tiles.all_inner_texts() == [verdict] * count
        assert len(re.findall(rf"\d {verdict}", analysed.output)) == count
    page.locator(".heat a", has_text="?").first.click()
    for grid in (grids := page.locator(".grid:visible")).all():
        shares = [
            float(t[:-1])
            for t in grid.locator("td[title]").evaluate_all("all => all.map(e => e.title)")
        ]
        assert f"square is {max(shares):.1f}%" in grid.locator("..").inner_text()
    assert grids.locator("td").count() == 2 * 144
    page.locator("a:visible", has_text="Back to all").click()
    assert -1 < page.locator("#scores").bounding_box()["y"] < 100
    links = page.locator("a[href^='#']").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert all(page.locator(link).count() == 1 for link in set(links))


def test_nothing_is_off_a_phones_screen_and_model_text_is_only_text(page):
    open_everything(page)
    assert sticks_out(page) == [] and page.locator("script").count() == 0
    assert SCRIPT in page.locator("pre.reasoning").first.inner_text()
    images = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.alt])")
    assert images and all(width > 0 and re.search(r": -?\d", alt) for width, alt in images)


def test_each_chart_and_table_can_be_downloaded(analysed, page):
    offered = set(page.locator("a[download]").evaluate_all("all => all.map(a => a.download)"))
    assert {path.name for path in (analysed.out / "charts").iterdir()} <= offered
    tables = [
        path for path in (analysed.out / "tables").glob("*.csv") if len(analysed.table(path.stem))
    ]
    assert {path.name for path in tables} <= {name.removesuffix(".gz") for name in offered}
    with page.expect_download() as download:
        page.click("a[download='kl.csv']")
    assert download.value.path().read_bytes() == (analysed.out / "tables/kl.csv").read_bytes()


def test_the_page_has_a_dark_theme_and_prints_with_its_fills_and_columns(page):
    def style(selector, name):
        return page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{name}")

    page.emulate_media(color_scheme="dark")
    assert style("body", "backgroundColor") == "rgb(20, 24, 30)"
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.locator("details table", has_text="holds for").first.is_visible()
    open_everything(page)
    assert style("body", "backgroundColor") == "rgb(255, 255, 255)"
    assert (style(".heat a", "printColorAdjust"), style(".plain td", "display")) == (
        "exact",
        "table-cell",
    )
    assert sticks_out(page) == []
