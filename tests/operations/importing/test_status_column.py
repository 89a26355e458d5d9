"""Reading how each imported reply ended."""

import pytest

import mindread
from mindread import InputError
from tests.support.imports import import_answers, stored_column


@pytest.mark.parametrize(
    "sheet",
    [
        "text,Status\nAnswer: 42,OK\nAnswer: 4,truncated\nAnswer: 7,\n",
        "text,finish_reason\nAnswer: 42,stop\nAnswer: 4,length\nAnswer: 7,stop\n",
        "text,status,finish_reason\nAnswer: 42,200,stop\nAnswer: 4,200,length\nAnswer: 7,200,stop\n",
    ],
)
def test_a_status_column_counts_without_being_named(tmp_path, sheet):
    import_answers(tmp_path, sheet)
    assert stored_column(tmp_path) == ["42", None, "7"]


def test_a_status_column_that_means_something_else(tmp_path):
    mixed = "label,status\napple,complete\npear,refused\n"
    with pytest.raises(InputError, match=r"row 2: the status `complete`.*--columns status="):
        import_answers(tmp_path, mixed)
    import_answers(tmp_path, mixed, columns={"status": ""})
    done = import_answers(tmp_path, "label,Status\napple,IP Address\npear,Survey Preview\n")
    assert (stored_column(tmp_path), done.already_there) == (["apple", "pear"], 2)
    assert any("IP Address, Survey Preview" in note for note in done.notes)


@pytest.mark.parametrize(
    ("column", "whole", "cut"),
    [
        ("stop_reason", "end_turn", "max_tokens"),
        ("finishReason", "STOP", "MAX_TOKENS"),
        ("status", "completed", "incomplete"),
    ],
)
def test_each_providers_own_column_of_finish_reasons_counts(tmp_path, column, whole, cut):
    (file := tmp_path / "replies.csv").write_text(f"text,{column}\n42,{whole}\n4,{cut}\n")
    out = tmp_path / "store"
    mindread.import_file(file, out, model="m", scenario="s", role="actor", analyze=False)
    assert mindread.show(out).sort("text")["reason"].to_list() == ["truncated", None]
