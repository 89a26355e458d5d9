"""Importing files as survey tools, pandas and evaluation harnesses write them."""

import json
import os
import subprocess
import sys

import polars as pl
import pytest

import mindread
from mindread import InputError
from tests.support.small_stores import files_of

FOR_ALL = {"model": "p", "scenario": "pick", "role": "actor", "analyze": False}
Q1 = {"columns": {"label": "Q1"}}
RESPS = {"columns": {"text": "resps"}}
LEGACY_QUALTRICS = "V1,Q1\nResponseID,Name a fruit\nR_1,apple\nR_2,pear\n"


def bring(folder, content, name="in.csv", **keys):
    (folder / name).write_text(content)
    return mindread.import_file(folder / name, folder / "store", **FOR_ALL | keys)


def bring_lines(folder, rows, **keys):
    return bring(folder, "\n".join(map(json.dumps, rows)), "in.jsonl", **keys)


def stored(folder, column="label"):
    return mindread.show(folder / "store").sort("index")[column].to_list()


def read_as(answer, **keys):
    return {"scenarios": [{"name": "pick", "answer": answer, **keys}]}


@pytest.mark.parametrize(
    "export",
    [
        LEGACY_QUALTRICS,
        "Fruit survey;\n\n" + LEGACY_QUALTRICS.replace(",", ";"),
        "StartDate,Status,Q1\nStart Date,Response Type,Fruit\n2026-01-01,0,apple\n2026-01-02,0,pear",
        'Q1\nFruit\n"{""ImportId"":""QID1""}"\napple\npear\n',
        "id,Q1\nid,Fruit\n{'ImportId': 'responseId'},{'ImportId': 'QID1'}\n1,apple\n2,pear\n",
        "Respondent ID,Q1\n,Open-Ended Response\n11,apple\n12,pear\n",
        # Two waves were joined into one file.
        "V1,Q1\nResponseID,Name a fruit\nR_1,apple\nV1,Q1\nResponseID,Name a fruit\nR_2,pear\n",
    ],
)
def test_a_surveys_question_is_not_an_answer(tmp_path, export):
    done = bring(tmp_path, export, **Q1)
    assert stored(tmp_path) == ["apple", "pear"]
    assert any("is a header" in note for note in done.notes)


def test_a_survey_that_was_converted_still_loses_its_question(tmp_path):
    rows = pl.read_csv(LEGACY_QUALTRICS.encode())
    rows.write_parquet(tmp_path / "in.parquet")
    mindread.import_file(tmp_path / "in.parquet", tmp_path / "store", **FOR_ALL | Q1)
    assert stored(tmp_path) == ["apple", "pear"]
    assert bring(tmp_path, rows.write_ndjson(), "in.jsonl", **Q1).already_there == 2


@pytest.mark.parametrize(
    "export",
    [
        "Q1\nName a fruit\napple\npear\n",
        "id,Q1\nTeilnehmer,Nenne eine Frucht\n1,apple\n2,pear\n",
        "id,age,Q1\nNummer,Alter,Frucht\n1,30,apple\n2,41,pear\n",
    ],
)
def test_a_row_that_may_be_a_header_is_refused_until_the_user_says(tmp_path, export):
    with pytest.raises(InputError, match=r"row 2: .*--header-rows 2"):
        bring(tmp_path, export, **Q1)
    assert not (tmp_path / "store").exists()
    bring(tmp_path, export, header_rows=2, **Q1)
    assert stored(tmp_path) == ["apple", "pear"]
    assert bring(tmp_path, export, header_rows=1, model="other", **Q1).added == 3


@pytest.mark.parametrize(
    "sheet",
    [
        "id,Q1\npilot,apple\n1,pear\n2,fig\n",
        "id,Q1\n1,What about apple?\n2,pear\n3,fig\n",
        "id,age,Q1\n1,prefer not to say,passion fruit\n2,30,pear\n3,41,fig\n",
        "V1,Q1\nR_abc,passion fruit juice\nR_2,pear\nR_3,fig\n",
        "topic,Q1\nStart date,Monday\nEnd date,Friday\nVenue,Rome\n",
        "Q1\nResponse\n7\n8\n",
    ],
)
def test_an_unusual_first_reply_is_kept(tmp_path, sheet):
    assert bring(tmp_path, sheet, **Q1).added == 3


@pytest.mark.parametrize("repeats", [[["a1", "b2", "c3"]], ["a1", "b2", "c3"]])
def test_a_list_of_repeats_is_several_replies(tmp_path, repeats):
    bring_lines(tmp_path, [{"resps": repeats}], **RESPS)
    assert stored(tmp_path, "text") == ["a1", "b2", "c3"]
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
        bring_lines(tmp_path, [{"resps": resps}], **RESPS)


def test_a_sheet_of_printed_lists_is_refused(tmp_path):
    sheet = "resps\n\"[['a', 'b']]\"\n"
    with pytest.raises(InputError, match="one reply or several"):
        bring(tmp_path, sheet, **RESPS)
    assert bring(tmp_path, sheet + "apple\n", **RESPS).added == 2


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
        bring_lines(tmp_path, rows, **RESPS)
    with pytest.raises(InputError, match=r"row 3: .*once for every filter"):
        bring_lines(tmp_path, rows, columns={"text": "filtered_resps", "item": "doc_id"})
    assert bring_lines(tmp_path, rows, columns={"text": "resps", "item": "doc_id"}).added == 6


@pytest.mark.parametrize(
    "sheet",
    [
        "text,Status\nAnswer: 42,OK\nAnswer: 4,truncated\nAnswer: 7,\n",
        "text,finish_reason\nAnswer: 42,stop\nAnswer: 4,length\nAnswer: 7,stop\n",
        "text,status,finish_reason\nAnswer: 42,200,stop\nAnswer: 4,200,length\nAnswer: 7,200,stop\n",
    ],
)
def test_a_status_column_counts_without_being_named(tmp_path, sheet):
    bring(tmp_path, sheet)
    assert stored(tmp_path) == ["42", None, "7"]


def test_a_status_column_that_means_something_else(tmp_path):
    mixed = "label,status\napple,complete\npear,refused\n"
    with pytest.raises(InputError, match=r"row 2: the status `complete`.*--columns status="):
        bring(tmp_path, mixed)
    bring(tmp_path, mixed, columns={"status": ""})
    done = bring(tmp_path, "label,Status\napple,IP Address\npear,Survey Preview\n")
    assert (stored(tmp_path), done.already_there) == (["apple", "pear"], 2)
    assert any("IP Address, Survey Preview" in note for note in done.notes)


@pytest.mark.parametrize("column", ["text", "label"])
def test_an_open_answer_keeps_its_decimals(tmp_path, column):
    bring(tmp_path, f"{column}\n3.0\n3.10\n3\n")
    assert stored(tmp_path) == ["3.0", "3.10", "3"]


def test_whole_numbers_that_pandas_saved_as_floats(tmp_path):
    sheet = "id,label\n1,7.0\n2,\n3,8.0\n"
    with pytest.raises(InputError, match=r"may stand for 7.*`answer: number`"):
        bring(tmp_path, sheet)
    bring(tmp_path, sheet, study=read_as("choice", options=["7", "8"]))
    assert stored(tmp_path) == ["7", None, "8"]
    done = bring(tmp_path, "label\n7.0\n8.0\n", scenario="other")
    assert any("written like 7.0" in note for note in done.notes)


@pytest.mark.parametrize(
    "sheet",
    [
        "id,text\n1,apple\n   \n2,pear\n \t\n",
        "text,id\napple,1\n   \npear,2\n",
        "  \ntext\napple\n   \npear\n ",
    ],
)
def test_a_line_of_spaces_is_an_empty_line(tmp_path, sheet):
    bring(tmp_path, sheet)
    assert stored(tmp_path) == ["apple", "pear"]


WRITE_LOGS = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ModelFallback, ModelOutput, ModelUsage, get_model
from inspect_ai.solver import solver

def answer(messages, *_):
    case = messages[-1].text
    reason = case if case in ("unknown", "tool_calls") else "stop"
    output = ModelOutput.from_content("m", "Answer: red", stop_reason=reason)
    tokens = {"limit": 5000, "cap": 50}.get(case, 3)
    output.usage = ModelUsage(input_tokens=1, output_tokens=tokens, total_tokens=tokens + 1)
    if case == "fallback":
        output.fallback = ModelFallback(model="m", fallback_model="other")
    return output

async def draft_then_generate(state, generate):
    state.output = ModelOutput.from_content("m", "Answer: blue")
    return await generate(state)

@solver
def two_steps():
    return draft_then_generate

cases = ["whole", "limit", "fallback", "unknown", "tool_calls", "cap"]
for folder, names in (("mixed", cases), ("unknown", ["unknown"])):
    task = Task(
        [Sample(name, id=name) for name in names],
        solver=two_steps(),
        token_limit=1000,
        config=GenerateConfig(max_tokens=50),
    )
    eval(task, get_model("mockllm/model", custom_outputs=answer), log_dir=folder, display="none")
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    home = os.environ | {"HOME": str(folder), "XDG_DATA_HOME": str(folder)}
    subprocess.run([sys.executable, "-c", WRITE_LOGS], cwd=folder, env=home, check=True)
    return {log.parent.name: log for log in folder.glob("*/*.eval")}


def test_only_the_models_own_whole_reply_in_a_log_is_labelled(tmp_path, logs):
    done = mindread.import_file(logs["mixed"], tmp_path, columns={"item": "id"}, **FOR_ALL)
    shown = mindread.show(tmp_path).select("item", "label", "reason")
    assert set(shown.rows()) == {
        ("whole", "red", None),
        ("cap", None, "truncated"),
        *((case, None, "failed") for case in ("limit", "fallback", "unknown", "tool_calls")),
    }
    for cause in ("token limit", "fallback model other", "`unknown`"):
        assert cause in " ".join(done.notes)


def test_a_log_with_only_unknown_stop_reasons_needs_the_users_word(tmp_path, logs):
    bring(tmp_path, "text\nblue\n", model="people")
    before = files_of(out := tmp_path / "store")
    with pytest.raises(InputError, match="give --normal-ends unknown"):
        mindread.import_file(logs["unknown"], out, **FOR_ALL)
    with pytest.raises(InputError, match="`max_tokens` must be unknown or tool_calls"):
        mindread.import_file(logs["unknown"], out, normal_ends="max_tokens", **FOR_ALL)
    assert files_of(out) == before
    mindread.import_file(logs["unknown"], out, normal_ends=["unknown"], **FOR_ALL)
    assert mindread.show(out, models="p")["label"].to_list() == ["red"]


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
