"""Tables of items, in the forms in which people save them."""

import json
import re

import polars as pl
import pytest

from pipeline.errors import InputError
from tests.support.study_files import PICK, prompt_rows
from tests.support.sweeps import COLOUR

CLEAN_SHEET = 'id,thing\n007,river\n2,"café, or bar"\n'


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffID;Thing ;\r\n007;river;\r\n;;\r\n2;café, or bar;\r\n;;\r\n",
        "My things;\n\nid;thing\n007;river\n\n2;café, or bar",
        "Thing\nid\tthing\tnotes\n007\t river\n2\tcafé, or bar\tcheck this\n",
        "Thing, place and time\nid;thing\n007;river\n2;café, or bar",
        'Thing\nExported 3 May\nid,thing,"long\nnotes"\n007,river\n2,"café, or bar"',
        'Sheet:,Thing\nid,thing\n007,river\n2,"café, or bar"',
        'sep=,\rthing, id\rriver, 007\r"café, or bar",2\r',
    ],
)
def test_a_sheet_as_people_save_it_reads_as_the_clean_one(plan_scenario, saved):
    expected = [("007", 0, "Name a river."), ("2", 0, "Name a café, or bar.")]
    assert (
        prompt_rows(plan_scenario(file=saved))
        == prompt_rows(plan_scenario(file=CLEAN_SHEET))
        == expected
    )


def test_every_format_gives_the_same_prompts(plan_scenario, tmp_path):
    rows = [{"id": "007", "thing": "river"}, {"id": "2", "thing": "café, or bar"}]
    pl.DataFrame(rows).write_parquet(tmp_path / "things.parquet")
    lines = "\ufeff" + "\n\n".join(map(json.dumps, rows)).replace('"2"', "2")
    for other in (
        plan_scenario(PICK | {"items": rows}),
        plan_scenario(PICK | {"items": "things.parquet"}),
        plan_scenario(file=lines, name="things.jsonl"),
    ):
        assert prompt_rows(other) == prompt_rows(plan_scenario(file=CLEAN_SHEET))
    one_column = prompt_rows(plan_scenario(file="Thing\nthing\nriver\ncity, or town\nthing\n"))
    assert [item for item, *_ in one_column] == ["river", "city, or town", "thing"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("Title\nid,item\n1,river\n", "row 2: the header has no column `thing`, only id, item"),
        ("id,thing\n1,river\n\n1,lake\n", "row 4: the id `1` is also in row 2"),
        ("thing\nriver\nriver\n", "row 3: it has no id, and repeats row 2"),
        ("id,thing\n1,\n", "row 2: `thing` is empty"),
        ("id,thing\n,river\n", "row 2: `id` is empty"),
        ("id,thing\n1,café, or bar\n", "row 2: its cells do not fit"),
        ("id,thing\n1,café\n".encode("cp1252"), "row 2: not UTF-8"),
        ("id,thing\n", "has no rows"),
        ("thing,options\nriver,a|b\n", "only `answer: choice` takes options"),
    ],
)
def test_a_bad_table_names_its_row(plan_scenario, file, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan_scenario(file=file)


@pytest.mark.parametrize("gap", [None, float("nan"), " "])
def test_a_gap_among_an_items_options_is_refused(plan_scenario, gap):
    scenario = COLOUR | {"actor": "{q} {options}"}
    item = {"q": "A?", "options": ["x", gap, "y"]}
    with pytest.raises(InputError, match="row 1: option 2 is null or empty"):
        plan_scenario(scenario | {"items": [item]})
    with pytest.raises(InputError, match="row 1: option 2 is null or empty"):
        plan_scenario(scenario, json.dumps(item), "things.jsonl")
    with pytest.raises(InputError, match="row 2: option 2 is null or empty"):
        plan_scenario(scenario, f"q\toptions\nA?\t{json.dumps(item['options'])}")
    assert prompt_rows(plan_scenario(scenario, "q,options\nA?,x || y |\n"))[0][2] == "A? x, y"
