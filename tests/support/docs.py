"""The pages of the manual, and their fenced examples.

A fence's first line may have words after its language. `title=NAME` says that the reader saves the
block as that file, and `needs=key`, `needs=cloud` or `needs=install` that no test runs it.
"""

from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), ROOT / "tests/golden/README.md"])


class Block(NamedTuple):
    language: str
    text: str
    title: str | None = None
    needs: str | None = None


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks_of(page):
    blocks = []
    for token in tokens_of(page):
        if token.type == "fence" and token.info:
            language, *attributes = token.info.split()
            blocks.append(Block(language, token.content, **dict(a.split("=") for a in attributes)))
    return blocks


def page_name(page):
    return str(page.relative_to(ROOT))
