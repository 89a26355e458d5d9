"""Every link between the pages, and every page that the code names, must exist."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.docs import DOCS, PAGES, page_name, tokens_of
from tests.support.paths import ROOT

SOURCE_FOLDERS = ("benchmarks", "docgen", "examples", "jobs", "mindread", "pipeline", "storage")


def links_of(page):
    """Yield the file and the anchor of each link or image that does not leave the repository."""
    for token in tokens_of(page):
        for child in token.children or []:
            address = urlsplit(child.attrs.get("href") or child.attrs.get("src") or "none:")
            if not address.scheme:
                target = page.parent / unquote(address.path) if address.path else page
                yield target.resolve(), unquote(address.fragment)


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings."""
    tokens = tokens_of(page)
    headings = [tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert not set(DOCS.rglob("*.md")) - linked


def test_each_page_that_the_code_names_exists():
    files = [ROOT / "cluster.yaml"]
    for folder in SOURCE_FOLDERS:
        for suffix in ("py", "yaml", "j2", "ipynb"):
            files += (ROOT / folder).rglob(f"*.{suffix}")
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert not {name for name in named if not (ROOT / name).exists()}
