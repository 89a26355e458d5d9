"""Importing files of replies into a store."""

import json

import numpy as np
import polars as pl
import pytest

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from pipeline.report.status import status_text
from storage.reader import Store
from tests.support.imports import COLOUR_READING, import_answers, import_content, stored_column
from tests.support.small_stores import THINGS, files_of, plant, study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

HEADER = "model,scenario,role,text\n"
CLEAN = HEADER + 'people,colour,actor,red\npeople,colour,mentalizer,"Hm, well.\nAnswer: blue"\n'


def labels(folder):
    return mindread.show(folder / "store").select("role", "label").rows()


def test_a_file_reads_alike_however_it_was_saved_and_adds_nothing_twice(tmp_path):
    assert import_content(tmp_path, CLEAN, study=COLOUR_READING).added == 2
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
        done = import_content(tmp_path, content, name)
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
        import_content(tmp_path, content, study=study())
    assert files_of(tmp_path / "store") == before


def test_a_role_comes_from_one_file_and_is_never_topped_up(tmp_path):
    keys = {"model": "people", "scenario": "colour", "columns": {"label": "Your pick"}}
    import_content(
        tmp_path, "Your pick\nRed\nblue\n", "hiders.csv", role="actor", study=COLOUR_READING, **keys
    )
    import_content(tmp_path, "id,Your pick\n1,red\n2,\n", "seekers.csv", role="mentalizer", **keys)
    assert labels(tmp_path) == [
        ("actor", "red"),
        ("actor", "blue"),
        ("mentalizer", "red"),
        ("mentalizer", None),
    ]
    assert "imported from hiders.csv, seekers.csv" in status_text(Store(tmp_path / "store"))
    with pytest.raises(InputError, match=r"its actor came from hiders\.csv"):
        import_content(tmp_path, "Your pick\nRed\nblue\nred\n", "more.csv", role="actor", **keys)
    with pytest.raises(InputError, match="never mixed"):
        mindread.sweep(study(name="people"), tmp_path / "store")


@pytest.mark.slow
def test_imported_cells_are_in_every_table_and_marked(tmp_path):
    plant(out := tmp_path / "store", scenarios=[COLOUR, THINGS], variants=["default", "rotated"])
    rows = ["colour,actor,red,,default"] * 6 + ["colour,actor,blue,,default"] * 2
    rows += ["colour,actor,red,,rotated", "colour,mentalizer,red,,rotated"] * 6
    rows += ["things,actor,River,river,default", "things,mentalizer,Nile,river,default"] * 6
    import_content(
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
        import_content(tmp_path, "scenario,role,text,item\nthings,actor,Nile,rivr", model="others")


def test_a_short_study_changes_nothing_in_how_sampled_cells_are_read(tmp_path):
    items = [{"id": "a", "options": ["red", "blue"]}, {"id": "b", "options": ["cat", "dog"]}]
    scenario = COLOUR | {"items": items, "aliases": {"blue": ["azure"]}}
    plant_store(study([scenario]), tmp_path / "store", lambda *_: ["azure"])
    rows = "item,text\na,blue\na,green\nb,dog\nb,NA\n"
    done = import_content(
        tmp_path,
        rows,
        study=COLOUR_READING,
        model="p",
        scenario="colour",
        role="actor",
        missing="NA",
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
    assert import_content(tmp_path, 'pick\npick\n""\n\n7.0\n7\n', scenario="any", **keys).added == 4
    assert [label for _, label in labels(tmp_path)] == ["pick", None, "7.0", "7"]
    numbers = {"scenarios": [{"name": "n", "answer": "number"}]}
    with pytest.raises(InputError, match="row 2: 1,250 is ambiguous"):
        import_content(tmp_path, "id;pick\n1;1,250\n", scenario="n", study=numbers, **keys)


def test_split_halves_come_out_as_through_compare(tmp_path):
    picks = np.random.default_rng(0).choice(
        ["42", "47", "57", "73"], (2, 100), p=[0.6, 0.2, 0.1, 0.1]
    )
    rows = [
        {"model": "m", "scenario": "pick", "role": role, "text": int(pick)}
        for role, half in zip(("actor", "mentalizer"), picks, strict=True)
        for pick in half
    ]
    import_content(tmp_path, "\n".join(map(json.dumps, rows)), "in.jsonl")
    row = analyse(Store(tmp_path / "store")).tables["kl"].row(0, named=True)
    expected = vars(mindread.compare(*picks.tolist()))
    assert {name: row[name] for name in expected} == expected


@pytest.mark.parametrize(
    "sheet",
    [
        "id,text\n1,apple\n   \n2,pear\n \t\n",
        "text,id\napple,1\n   \npear,2\n",
        "  \ntext\napple\n   \npear\n ",
    ],
)
def test_a_line_of_spaces_is_an_empty_line(tmp_path, sheet):
    import_answers(tmp_path, sheet)
    assert stored_column(tmp_path) == ["apple", "pear"]
