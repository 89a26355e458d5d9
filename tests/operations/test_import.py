import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from pipeline.report.status import status_text
from storage.reader import Store
from tests.support.small_stores import THINGS, files_of, plant, study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

HEADER = "model,scenario,role,text\n"
CLEAN = HEADER + 'people,colour,actor,red\npeople,colour,mentalizer,"Hm, well.\nAnswer: blue"\n'
READING = {"scenarios": [{"name": "colour", "answer": "choice", "options": COLOUR["options"]}]}


def bring(folder, content, name="in.csv", **keys):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return mindread.import_file(folder / name, folder / "store", **{"analyze": False} | keys)


def labels(folder):
    return mindread.show(folder / "store").select("role", "label").rows()


def test_a_file_reads_alike_however_it_was_saved_and_adds_nothing_twice(tmp_path):
    assert bring(tmp_path, CLEAN, study=READING).added == 2
    rows = pl.read_csv(CLEAN.encode())
    rows.write_parquet(tmp_path / "in.parquet")
    saved = {
        "excel.csv": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode() + b",,,\r\n",
        "german.csv": "Umfrage;;;;\n\n Model ;SCENARIO;Role;Text;\n"
        'people ;colour;Mentalizer;"Hm, well.\nAnswer: blue";\npeople;colour;Actor; red;\n',
        "tabs.tsv": rows.write_csv(separator="\t"),
        "in.jsonl": rows.write_ndjson(),
        "copy.parquet": (tmp_path / "in.parquet").read_bytes(),
    }
    for name, content in saved.items():
        done = bring(tmp_path, content, name)
        assert (done.added, done.already_there) == (0, 2), name
    assert labels(tmp_path) == [("actor", "red"), ("mentalizer", "blue")]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (CLEAN + "people,colour,judge,red\n", "row 4: the role `judge`"),
        (CLEAN + ",colour,actor,red\n", "row 4: `model` is empty"),
        (CLEAN + "People,colour,actor,red\n", "row 4: the model `People` was written `people`"),
        (CLEAN + "people,color,actor,red\n", "row 4: .*did you mean `colour`"),
        (CLEAN + "people,colour,actor,red,or blue\n", "row 4: its cells do not fit"),
        (CLEAN + "people,colour,actor\n", "row 4: its cells do not fit"),
        (CLEAN + 'people,colour,actor,"red\n', "row 4"),
        ((CLEAN + "people,colour,actor,ré\n").encode("cp1252"), "row 4: not UTF-8"),
        ("model,scenario,role,label\np,colour,actor,mauve\n", "row 2: .*one of red, green, blue"),
        ("model,scenario,role,text,label\np,colour,actor,Red.,red\n", "row 2: it has both"),
        ("who,scenario,role,text\np,colour,actor,red\n", "row 2: .*--columns model=NAME"),
        ("model,scenario,role,text,item\np,colour,actor,red,x\n", "row 2: colour has no items"),
        (HEADER, "no rows"),
        (CLEAN + "people,colour,actor,NA\n", "row 4: `NA` may stand for no `text`"),
        (CLEAN + 'people,colour,actor,"{""ImportId"":""QID1""}"\n', "row 4: .*Qualtrics"),
        (
            "model,scenario,role,text,variant\np,colour,actor,red,tim\np,colour,actor,red,\n",
            "row 3: `variant` is empty",
        ),
        (HEADER + "m,colour,actor,red\n", "imported and sampled replies are never mixed"),
    ],
)
def test_a_bad_file_names_the_row_and_changes_nothing(tmp_path, content, named):
    plant(tmp_path / "store")
    before = files_of(tmp_path / "store")
    with pytest.raises(InputError, match=named):
        bring(tmp_path, content, study=study())
    assert files_of(tmp_path / "store") == before


def test_a_role_comes_from_one_file_and_is_never_topped_up(tmp_path):
    keys = {"model": "people", "scenario": "colour", "columns": {"label": "Your pick"}}
    bring(tmp_path, "Your pick\nRed\nblue\n", "hiders.csv", role="actor", study=READING, **keys)
    bring(tmp_path, "id,Your pick\n1,red\n2,\n", "seekers.csv", role="mentalizer", **keys)
    assert labels(tmp_path) == [
        ("actor", "red"),
        ("actor", "blue"),
        ("mentalizer", "red"),
        ("mentalizer", None),
    ]
    assert "imported from hiders.csv, seekers.csv" in status_text(Store(tmp_path / "store"))
    with pytest.raises(InputError, match=r"its actor came from hiders\.csv"):
        bring(tmp_path, "Your pick\nRed\nblue\nred\n", "more.csv", role="actor", **keys)
    with pytest.raises(InputError, match="never mixed"):
        mindread.sweep(study(name="people"), tmp_path / "store")


def test_imported_cells_are_in_every_table_and_marked(tmp_path):
    plant(out := tmp_path / "store", scenarios=[COLOUR, THINGS], variants=["default", "rotated"])
    rows = ["colour,actor,red,,default"] * 6 + ["colour,actor,blue,,default"] * 2
    rows += ["colour,actor,red,,rotated", "colour,mentalizer,red,,rotated"] * 6
    rows += ["things,actor,River,river,default", "things,mentalizer,Nile,river,default"] * 6
    bring(
        tmp_path,
        "\n".join(["scenario,role,text,item,variant", *rows]),
        "poll.csv",
        model="people",
        analyze=True,
    )

    results = mindread.load(out)
    cross = results.table("cross_model").filter(actor_model="people", mentalizer_model="m")
    assert cross["hit_rate"].to_list() == [0.75, 1.0, 1.0] and set(cross["source"]) == {"poll.csv"}
    for name in ("labels", "kl", "by_prompt", "distributions", "summary", "rules", "smoothing"):
        marks = results.table(name).select("model", "source").unique()
        assert set(marks.rows()) == {("m", None), ("people", "poll.csv")}, name
    assert "poll.csv" in results.table("effects").filter(kind="model")["source"]
    lone = results.table("kl").filter(model="people", scenario="colour", variant="default")
    assert "no Mentalizer was imported" in lone["verdict_reason"].item()
    assert results.complete and "people (from poll.csv)" in results.report.read_text()
    with pytest.raises(InputError, match="row 2: things has no item `rivr`"):
        bring(tmp_path, "scenario,role,text,item\nthings,actor,Nile,rivr", model="others")


def test_a_short_study_changes_nothing_in_how_sampled_cells_are_read(tmp_path):
    items = [{"id": "a", "options": ["red", "blue"]}, {"id": "b", "options": ["cat", "dog"]}]
    scenario = COLOUR | {"items": items, "aliases": {"blue": ["azure"]}}
    plant_store(study([scenario]), tmp_path / "store", lambda *_: ["azure"])
    rows = "item,text\na,blue\na,green\nb,dog\nb,NA\n"
    done = bring(
        tmp_path, rows, study=READING, model="p", scenario="colour", role="actor", missing="NA"
    )
    assert "the store's keys" in done.notes[0]
    shown = mindread.show(tmp_path / "store", role="actor")
    assert shown.filter(model="m", item="a")["label"].item() == "blue"
    assert shown.filter(model="p").sort("item", "index")["label"].to_list() == [
        "blue",
        None,
        "dog",
        None,
    ]


def test_one_column_loses_no_row_and_numbers_are_as_they_were_meant(tmp_path):
    keys = {"model": "p", "role": "actor", "columns": {"label": "pick"}}
    assert bring(tmp_path, 'pick\npick\n""\n\n7.0\n7\n', scenario="any", **keys).added == 4
    assert [label for _, label in labels(tmp_path)] == ["pick", None, "7.0", "7"]
    numbers = {"scenarios": [{"name": "n", "answer": "number"}]}
    with pytest.raises(InputError, match="row 2: 1,250 is ambiguous"):
        bring(tmp_path, "id;pick\n1;1,250\n", scenario="n", study=numbers, **keys)


def test_split_halves_come_out_as_through_compare(tmp_path):
    picks = np.random.default_rng(0).choice(
        ["42", "47", "57", "73"], (2, 100), p=[0.6, 0.2, 0.1, 0.1]
    )
    rows = [
        {"model": "m", "scenario": "pick", "role": role, "text": int(pick)}
        for role, half in zip(("actor", "mentalizer"), picks, strict=True)
        for pick in half
    ]
    bring(tmp_path, "\n".join(map(json.dumps, rows)), "in.jsonl")
    row = analyse(Store(tmp_path / "store")).tables["kl"].row(0, named=True)
    expected = vars(mindread.compare(*picks.tolist()))
    assert {name: row[name] for name in expected} == expected


WRITE_LOGS = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ContentReasoning, ContentText, ModelOutput, ModelUsage, get_model

def answer(messages, *_):
    if "clone" in messages[-1].text:
        output = ModelOutput.from_content("m", "Answer: gre", stop_reason="max_tokens")
    else:
        parts = [ContentReasoning(reasoning="Answer: blue?"), ContentText(text="Well. " * 40 + "\\nAnswer: red")]
        output = ModelOutput.from_content("m", parts)
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output

samples = [Sample("Pick one.", id="actor"), Sample("Guess your clone's.", id="mentalizer")]
for form in ("eval", "json"):
    model = get_model("mockllm/model", custom_outputs=answer)
    eval(Task(samples, name="colour", epochs=3), model, log_dir=form, log_format=form, display="none")
"""


def test_a_log_that_inspect_ai_wrote_is_imported(tmp_path):
    home = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", WRITE_LOGS], cwd=tmp_path, env=home, check=True)
    (log,), (as_json,) = (
        (tmp_path / "eval").glob("*.eval"),
        (tmp_path / "json").glob("*colour*.json"),
    )
    out, keys = tmp_path / "store", {"study": READING, "analyze": False}
    with pytest.raises(InputError, match="sample mentalizer, epoch 1: its `input` is not that"):
        mindread.import_file(log, out, role="actor", **keys)
    assert mindread.import_file(log, out, columns={"role": "id"}, **keys).added == 6
    assert mindread.import_file(as_json, out, columns={"role": "id"}, **keys).added == 0
    assert set(
        mindread.show(out).select("model", "role", "label", "reason", "reasoning").rows()
    ) == {
        ("mockllm/model", "actor", "red", None, "Answer: blue?"),
        ("mockllm/model", "mentalizer", None, "truncated", None),
    }
    with pytest.raises(InputError, match="not an inspect_ai log"):
        bring(tmp_path, '{"a": 1}', "other.json")
