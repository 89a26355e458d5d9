"""Follows the tutorial and each guide as a reader would, with real models."""

import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import yaml

import mindread
from tests.support.docs import DOCS, blocks_of, page_name
from tests.support.paths import ROOT

TUTORIAL = DOCS / "tutorial.md"
NOTEBOOK = ROOT / "examples/tutorial.ipynb"


def runs_here(block):
    return block.language in ("sh", "python") and not block.needs


GUIDES = [page for page in sorted(DOCS.glob("guides/*.md")) if any(map(runs_here, blocks_of(page)))]


@pytest.fixture
def reader(alone, small_model, base_model):
    """A reader's folder and environment, with a home of its own for the default stores."""
    from huggingface_hub.constants import HF_HOME

    (alone.folder / "examples").symlink_to(ROOT / "examples")
    alone.environment |= {
        "HOME": str(alone.folder),
        "HF_HOME": HF_HOME,
        "PATH": f"{Path(sys.executable).parent}:{alone.environment['PATH']}",
    }
    return alone


def follow(page, reader):
    """Save the page's files and run its examples in order. Return all that they printed."""
    printed = ""
    python_so_far = ""  # A Python example may use the names of those above it.
    for block in blocks_of(page):
        if block.title:
            (reader.folder / block.title).write_text(block.text)
        if not runs_here(block):
            continue
        if block.language == "python":
            python_so_far += block.text
            command = [sys.executable, "-c", python_so_far]
        else:
            command = ["bash", "-euo", "pipefail", "-c", block.text]
        done = subprocess.run(
            command, cwd=reader.folder, env=reader.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block.text}\n{done.stdout}\n{done.stderr}"
        printed += done.stdout
    return printed


@pytest.mark.parametrize("guide", GUIDES, ids=page_name)
def test_a_guides_examples_run(guide, reader):
    assert follow(guide, reader).strip()


def test_the_tutorial_and_its_notebook_lead_to_the_finding(reader, monkeypatch):
    printed = follow(TUTORIAL, reader)
    (finding,) = mindread.load(reader.folder / "results").table("findings").to_dicts()
    assert (finding["measure"], finding["scope"]) == ("overlap", "prompts like these")
    assert finding["difference"] > 0
    assert finding["sentence"] in printed
    assert (reader.folder / "effect.pdf").read_bytes().startswith(b"%PDF")

    # The notebook writes the same study, so it finds its samples already in the store.
    (reader.folder / "effect.pdf").unlink()
    for name, value in reader.environment.items():
        monkeypatch.setenv(name, value)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.NotebookClient(notebook, timeout=900).execute(cwd=reader.folder)
    assert finding["sentence"] in "".join(
        output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", [])
    )
    assert (reader.folder / "effect.pdf").exists()


def test_the_notebook_writes_the_tutorials_study():
    (study,) = (block for block in blocks_of(TUTORIAL) if block.title)
    sources = [cell.source for cell in nbformat.read(NOTEBOOK, as_version=4).cells]
    assert f"%%writefile {study.title}\n{study.text}".strip() in map(str.strip, sources)


def test_the_tutorials_three_lines_make_it_a_hosted_study(tmp_path):
    study, changes = (b.text for b in blocks_of(TUTORIAL) if b.language == "yaml")
    assert len(changes.splitlines()) == 3
    lines = changes.splitlines() + study.splitlines()[3:]
    forecast = mindread.plan(yaml.safe_load("\n".join(lines)), out=tmp_path)
    assert "claude-haiku-4-5" in forecast.text
    assert "$" in forecast.text
    assert "skipped" not in forecast.text.lower()
