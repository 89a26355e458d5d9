"""The commands that read or change a store, run in this process."""

import pytest
from typer.testing import CliRunner

import mindread
from pipeline.cli.app import app
from pipeline.operations import analyze
from tests.support.small_stores import plant


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.slow
def test_a_verbose_analysis_prints_what_the_command_prints(tmp_path, capsys):
    plant(tmp_path, variants=["default", "tim"])
    plant(tmp_path)  # This retires `tim`, which the summary mentions.
    mindread.analyze(tmp_path, verbose=True)
    printed = capsys.readouterr().out
    assert printed == run("analyze", tmp_path)
    assert "retired" in printed.lower()
    assert printed.endswith(f"The report is {tmp_path}/report.html\n")


def test_a_failed_analysis_says_that_the_change_before_it_was_made(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    plant(tmp_path)
    monkeypatch.setattr(analyze, "_analyze_and_write", full_disk)
    output = run("drop", tmp_path, "--models", "m", status=1)
    assert "Moved 12 replies of 1 cell aside." in output
    assert output.endswith("error: No space left on device\nThe change itself was made.\n")
    with pytest.raises(mindread.SweepError, match="The change itself was made"):
        mindread.restore(tmp_path)
    assert len(mindread.show(tmp_path)) == 12


def test_a_column_may_have_a_comma_in_its_name(tmp_path):
    sheet = tmp_path / "poll.csv"
    sheet.write_text('who,"Red, or blue"\np,red\n')
    command = ["import", sheet, "--out", tmp_path / "store", "--scenario", "s", "--role", "actor"]
    assert "FIELD=COLUMN" in run(*command, "--columns", "who", status=2)
    output = run(*command, "--columns", "Text=Red, or blue,model=who", "--no-analyze")
    assert output.startswith("Imported 1 replies in 1 cell.\n")
    assert "  | red\n" in run("show", tmp_path / "store")


def test_settle_prints_the_spend_before_and_after(tmp_path):
    plant(tmp_path)
    assert "It is now $2.50 confirmed" in run("settle", tmp_path, "--billed", 2.5)
    assert "$2.50 confirmed" in run("status", tmp_path)
    assert "0 or more" in run("settle", tmp_path, "--billed", -1, status=2)
