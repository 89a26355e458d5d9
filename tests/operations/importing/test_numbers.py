"""Importing numbers as pandas and spreadsheets save them."""

import pytest

from mindread import InputError
from tests.support.imports import import_answers, stored_column


def read_as(answer, **keys):
    return {"scenarios": [{"name": "pick", "answer": answer, **keys}]}


@pytest.mark.parametrize("column", ["text", "label"])
def test_an_open_answer_keeps_its_decimals(tmp_path, column):
    import_answers(tmp_path, f"{column}\n3.0\n3.10\n3\n")
    assert stored_column(tmp_path) == ["3.0", "3.10", "3"]


def test_whole_numbers_that_pandas_saved_as_floats(tmp_path):
    sheet = "id,label\n1,7.0\n2,\n3,8.0\n"
    with pytest.raises(InputError, match=r"may stand for 7.*`answer: number`"):
        import_answers(tmp_path, sheet)
    import_answers(tmp_path, sheet, study=read_as("choice", options=["7", "8"]))
    assert stored_column(tmp_path) == ["7", None, "8"]
    done = import_answers(tmp_path, "label\n7.0\n8.0\n", scenario="other")
    assert any("written like 7.0" in note for note in done.notes)
