"""Each golden store must give the tables and texts that were recorded for it. See README.md."""

import pytest

from tests.golden.differences import table_differences, text_difference
from tests.golden.outputs import (
    CASES,
    EXPECTED,
    PYTHON_API,
    TRANSCRIPTS,
    analyze_case,
    python_api_tables,
    recorded_tables,
    transcript,
)

pytestmark = pytest.mark.slow

HINT = "If this change is intended, run `python -m tests.golden.record`."


@pytest.fixture(scope="module")
def outputs_of(tmp_path_factory):
    """Give a function that analyses a case, once however many tests ask for it."""
    analysed = {}

    def outputs(case):
        if case not in analysed:
            analysed[case] = analyze_case(case, tmp_path_factory.mktemp(case))
        return analysed[case]

    return outputs


def assert_same_tables(case, actual):
    if differences := table_differences(recorded_tables(case), actual):
        pytest.fail("\n".join([*differences, HINT]), pytrace=False)


def assert_same_text(recorded_file, actual):
    expected = (EXPECTED / recorded_file).read_text(encoding="utf-8")
    if difference := text_difference(expected, actual):
        pytest.fail(f"{recorded_file} differs:\n{difference}\n{HINT}", pytrace=False)


@pytest.mark.parametrize("case", CASES)
def test_tables_match(case, outputs_of):
    assert_same_tables(case, outputs_of(case).tables)


def test_python_api_tables_match(tmp_path):
    assert_same_tables(PYTHON_API, python_api_tables(tmp_path))


@pytest.mark.parametrize("case", CASES)
def test_terminal_matches(case, outputs_of):
    assert_same_text(f"{case}/terminal.txt", outputs_of(case).terminal)


@pytest.mark.parametrize("case", CASES)
def test_page_matches(case, outputs_of):
    assert_same_text(f"{case}/page.txt", outputs_of(case).page)


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_command_output_matches(name, tmp_path):
    assert_same_text(f"{name}.txt", transcript(name, tmp_path))


def test_every_table_has_rows_in_some_case():
    recorded = [table for case in CASES for table in recorded_tables(case).items()]
    assert {name for name, rows in recorded if len(rows)} == {name for name, _ in recorded}
