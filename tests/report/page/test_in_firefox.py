"""The page's links and downloads in Firefox."""

import os
import shutil

import pytest

from tests.support.firefox import running_firefox
from tests.support.sweeps import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def firefox(analysed, tmp_path_factory):
    """The page is open in it, at a phone's size."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None and not os.environ.get("CI"):
        pytest.skip("needs Firefox on PATH")
    with running_firefox(program, tmp_path_factory.mktemp("firefox")) as browser:
        browser.open((analysed.out / "report.html").as_uri(), width=390, height=800)
        yield browser


def follow(firefox, selector):
    """Click a link, and wait until what it leads to is open and on the screen."""
    firefox.evaluate(f"document.querySelector({selector!r}).click()")
    is_shown = """(target => target !== null && !target.closest('details:not([open])')
        && target.getBoundingClientRect().top >= -1
        && target.getBoundingClientRect().top < innerHeight)(document.querySelector(':target'))"""
    wait_until(lambda: firefox.evaluate(is_shown))
    return firefox.evaluate("document.querySelector(':target').id")


def test_a_tile_opens_its_cell_and_a_reply_its_prompt(firefox):
    cell = follow(firefox, ".essay tr:last-child a.tile")
    assert follow(firefox, f"#{cell} .back a") == f"tile-{cell}"
    assert follow(firefox, f"#{cell} a[href^='#prompt-']").startswith("prompt-")
    assert follow(firefox, "nav a:last-child") == "methods"


@pytest.mark.parametrize("path", ["tables/kl.csv", "tables/kl.tex", "charts/ranking.svg"])
def test_a_download_is_the_file_that_the_analysis_wrote(analysed, firefox, path):
    name = path.split("/")[1]
    firefox.evaluate(f"document.querySelector('a[download=\"{name}\"]').click()")
    written = (analysed.out / path).read_bytes().split(b"<!-- mindread")[0]
    saved = firefox.downloads / name
    wait_until(lambda: saved.exists() and saved.read_bytes() == written)


def test_nothing_is_off_a_phones_screen(firefox):
    firefox.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert firefox.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
