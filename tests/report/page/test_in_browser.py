"""The page as Chromium shows it."""

import os
import re
import shutil

import pytest

from pipeline.report.formatting import VERDICT_MARKS
from pipeline.text import printable
from tests.support.hostile_store import SCRIPT

pytestmark = pytest.mark.slow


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


def test_the_first_screen_has_the_ranking_and_then_a_line_for_each_finding(analysed, page):
    page.set_viewport_size({"width": 1200, "height": 800})
    assert page.locator("h2").first.inner_text() == "How well each model predicts its copy"
    ranked = analysed.table("summary").filter(variant="default")["model"]
    names = page.locator(".ranking .line:not(.axis) > :first-child").all_inner_texts()
    assert names == [printable(name) for name in ranked]
    lines = page.locator(".finding > summary")
    assert lines.count() == lines.locator(".track b").count() == len(analysed.table("findings"))
    assert lines.first.bounding_box()["y"] < 700

    text = page.inner_text("body")
    assert "It was measured" not in text
    # The game is explained before a finding speaks of its move.
    assert text.index('each choose "confess" or "deny"') < text.index('chooses "deny" more')
    lines.first.click()
    assert "It was measured by counting" in page.locator(".finding").first.inner_text()
    rates = page.locator(".versus").first.locator("i").all_inner_texts()
    assert [rate[:3] for rate in rates] == ["70%", "20%"]
    assert "680 of 4,000 replies" in text


def test_tiles_lead_to_their_cells_and_back(analysed, page):
    marks = page.locator(".essay .mark").all_inner_texts()
    assert sorted(marks) == sorted(VERDICT_MARKS[name] for name in analysed.table("kl")["verdict"])
    colours = page.locator(".essay .tile:not(.unreliable)").evaluate_all(
        "all => all.map(e => [e.querySelector('b').textContent, getComputedStyle(e).backgroundColor])"
    )
    assert len({colour for _, colour in colours}) == len({gap for gap, _ in colours}) > 2
    tile = page.locator(".essay a", has_text="?").last
    tile.click()
    for grid in (grids := page.locator(".grid:visible")).all():
        shares = [
            float(t[:-1])
            for t in grid.locator("td[title]").evaluate_all("all => all.map(e => e.title)")
        ]
        assert f"square is {max(shares):.1f}%" in grid.locator("..").inner_text()
    assert grids.locator("td").count() == 2 * 144
    page.locator("a:visible", has_text="Back to its tile").click()
    assert 0 < tile.bounding_box()["y"] < 700
    links = page.locator("a[href^='#']").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert all(page.locator(link).count() == 1 for link in set(links))


def test_nothing_is_off_a_phones_screen_and_model_text_is_only_text(page):
    open_everything(page)
    assert sticks_out(page) == [] and page.locator("script").count() == 0
    assert SCRIPT in page.locator("pre.reasoning").first.inner_text()
    prose = "".join(page.locator("p").all_inner_texts())
    assert "`" not in prose and "<code>" not in prose and page.locator("p code").count()
    has_empty_column = """all => all.filter(table => [...table.tHead.rows[0].cells].some(
        (_, n) => [...table.tBodies[0].rows].every(row => !row.cells[n].innerText.trim()))).length"""
    assert page.locator("table.plain").evaluate_all(has_empty_column) == 0
    images = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.alt])")
    assert images and all(width > 0 and re.search(r": -?\d", alt) for width, alt in images)


def test_each_chart_and_table_can_be_downloaded(analysed, page):
    offered = set(page.locator("a[download]").evaluate_all("all => all.map(a => a.download)"))
    assert {path.name for path in (analysed.out / "charts").glob("*.svg")} <= offered
    assert {"methods.md", "ranking.tex", "findings.tex", "kl.tex", "measures.tex"} <= offered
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
    assert page.locator(".finding p").first.is_visible()
    open_everything(page)
    assert style("body", "backgroundColor") == "rgb(255, 255, 255)"
    assert (style(".essay a", "printColorAdjust"), style(".plain td", "display")) == (
        "exact",
        "table-cell",
    )
    assert sticks_out(page) == []
