"""The reference must say what the code does."""

import re

import pytest

from docgen import tables
from docgen.files import generated_files
from pipeline import __version__
from pipeline.backends.model_facts import bundled_files
from pipeline.config.yaml_text import ConfigDocument
from storage import schema
from tests.support.docs import DOCS
from tests.support.paths import ROOT


def code_spans(page):
    return set(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))


@pytest.mark.slow
def test_the_generated_files_are_up_to_date():
    outdated = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not outdated, "Run `make docs`."


def test_a_new_column_must_be_described(monkeypatch):
    monkeypatch.setitem(tables.COLUMNS_BY_TABLE, "skipped", ["reason", "novelty"])
    with pytest.raises(ValueError, match="`novelty`"):
        tables.column_reference()


def test_a_new_table_must_be_described(monkeypatch):
    monkeypatch.setitem(tables.COLUMNS_BY_TABLE, "novelties", ["reason"])
    with pytest.raises(ValueError, match="`novelties`"):
        tables.table_reference()


@pytest.mark.parametrize("kind", ["models", "scenarios", "variants", "studies"])
def test_everything_that_is_bundled_is_listed(kind):
    assert not bundled_files(kind).keys() - code_spans("reference/bundled.md")


def test_each_column_of_a_sample_is_described():
    assert not set(schema.SAMPLE.names) - code_spans("reference/store.md")


def test_the_changelog_and_the_citation_have_this_version():
    assert ConfigDocument(ROOT / "CITATION.cff").content["version"] == __version__
    headings = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[0] == __version__
