"""Importing rows that hold lists of replies, as evaluation harnesses write them."""

import polars as pl
import pytest

import mindread
from mindread import InputError
from tests.support.imports import FOR_ALL, import_answers, import_json_lines, stored_column

RESPS = {"columns": {"text": "resps"}}


@pytest.mark.parametrize("repeats", [[["a1", "b2", "c3"]], ["a1", "b2", "c3"]])
def test_a_list_of_repeats_is_several_replies(tmp_path, repeats):
    import_json_lines(tmp_path, [{"resps": repeats}], **RESPS)
    assert stored_column(tmp_path, "text") == ["a1", "b2", "c3"]
    pl.DataFrame({"resps": [repeats]}).write_parquet(tmp_path / "in.parquet")
    again = mindread.import_file(tmp_path / "in.parquet", tmp_path / "store", **FOR_ALL | RESPS)
    assert (again.added, again.already_there) == (0, 3)


@pytest.mark.parametrize(
    "resps",
    [
        [["a"], ["b"]],
        [[[-2.5, False]], [[-1.5, False]]],
        [["-2.5", "False"]],
        [{"role": "assistant", "content": "a"}],
    ],
)
def test_a_list_that_is_not_of_repeats_is_refused(tmp_path, resps):
    with pytest.raises(InputError, match="row 1: `resps` is not a list of replies to one prompt"):
        import_json_lines(tmp_path, [{"resps": resps}], **RESPS)


def test_a_sheet_of_printed_lists_is_refused(tmp_path):
    sheet = "resps\n\"[['a', 'b']]\"\n"
    with pytest.raises(InputError, match="one reply or several"):
        import_answers(tmp_path, sheet, **RESPS)
    assert import_answers(tmp_path, sheet + "apple\n", **RESPS).added == 2


def test_a_harness_log_counts_each_reply_once_and_keeps_its_prompts_apart(tmp_path):
    rows = [
        {
            "doc_id": number,
            "arguments": {"gen_args_0": {"arg_0": prompt}},
            "resps": [["a", "b", "c"]],
            "filtered_resps": ["a"],
            "filter": name,
        }
        for name in ("strict-match", "flexible-extract")
        for number, prompt in enumerate(["Name a fruit.", "Name a city."])
    ]
    with pytest.raises(InputError, match="row 2: its `input` is not that of earlier rows"):
        import_json_lines(tmp_path, rows, **RESPS)
    with pytest.raises(InputError, match=r"row 3: .*once for every filter"):
        import_json_lines(tmp_path, rows, columns={"text": "filtered_resps", "item": "doc_id"})
    assert import_json_lines(tmp_path, rows, columns={"text": "resps", "item": "doc_id"}).added == 6
