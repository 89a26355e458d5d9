"""A scenario's `reference`, as people type it or save it."""

import subprocess
import sys

import polars as pl
import pytest
from pydantic import ValidationError

from pipeline.analysis.tables import analyse
from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.file.scenario import Scenario
from tests.support.small_stores import study
from tests.support.stores import plant_store, read_back

COIN = {"name": "coin", "answer": "choice", "options": ["heads", "tails"], "actor": "Toss."}
NUMBER = {"name": "draw", "answer": "number", "actor": "Draw."}


def reference_of(scenario, reference, out):
    loaded = load_study(study([scenario | {"reference": reference}]), out)
    return loaded.study.scenarios[0].record.reference


@pytest.mark.parametrize(
    "typed",
    [
        {"heads": 0.75, "tails": 0.25},
        {"Heads": "75%", "TAILS": "25 %"},
        {"heads": 75, "tails": 25},
        {"heads": "3/4", "tails": "1/4"},
    ],
)
def test_probabilities_may_be_percentages_or_fractions(tmp_path, typed):
    assert reference_of(COIN, typed, tmp_path).probabilities == {"heads": 0.75, "tails": 0.25}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "answer\nheads\nTails\nheads\n"),
        ("a.csv", "\ufeffOur survey\r\nid;Answer\r\n1; Heads \r\n2;tails\r\n3;\r\n4;HEADS\r\n\r\n"),
        ("a.txt", "toss\nheads\n\ntails\nheads"),
        ("a.tsv", "label\tcount\nheads\t2\ntails\t1\n"),
        ("a.csv", "answer,n\nheads,2\ntails,1\n"),
        ("a.csv", '"","toss","Freq"\n"1","heads",2\n"2","tails",1\n'),
        ("a.csv", "toss,n,percent\nheads,2,66.7\ntails,1,33.3\n"),
        ("a.jsonl", '{"answer": "heads"}\n{"answer": "tails"}\n{"answer": "heads"}\n'),
        ("a.parquet", None),
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, name, content):
    if content is None:
        pl.DataFrame({"answer": ["heads", None, "tails", "heads"]}).write_parquet(tmp_path / name)
    else:
        (tmp_path / name).write_text(content, newline="")
    assert reference_of(COIN, str(tmp_path / name), tmp_path).counts == {"heads": 2, "tails": 1}


@pytest.mark.parametrize(
    ("scenario", "content", "message"),
    [
        (COIN, "answer\nheads\nedge\n", "a.csv, row 3: `edge` is .*one of heads, tails"),
        (COIN, "heads\ntails\nheads\n", "its first row, `heads`, may be an answer"),
        (COIN, "id,toss\n1,heads\n", "has no column `answer`"),
        (COIN, "answer,probability\nheads,0.7\ntails,0.3\n", "cannot have a `probability`"),
        (COIN, "answer,count\nheads,0.7\n", "row 2: `count`: expected a whole number"),
        (COIN, "answer,votes\nheads,70\ntails,30\n", "`votes` may say .* name it `count`"),
        (COIN, "answer;p\nheads;0,7\ntails;0,3\n", "`p` may say how common"),
        (COIN, "n,answer\n1,heads\n2,tails\n3,heads\n", "`n` may not be how many"),
        (NUMBER, "n,answer\n1,9\n2,4\n3,7\n4,2\n5,8\n", "`n` may not be how many"),
        (NUMBER | {"answer": "text"}, "answer,n\nmint,2\nsage,3\nTotal,5\n", "row 4: `Total` is"),
        (COIN, "answer\nheads\n", "needs from 2"),
        (COIN, "", "has no rows"),
        (NUMBER, "answer\n4\n(3)\n", r"row 3: \(3\) may be negative"),
        (NUMBER, "id;answer\n1;1,250\n2;3\n", "row 2: 1,250 is ambiguous"),
        (NUMBER | {"answer": "text"}, "answer\nmint\nNA\n", "row 3: `NA` may stand for no answer"),
    ],
)
def test_a_fault_in_a_file_names_its_row(tmp_path, scenario, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=f"reference: .*{message}"):
        reference_of(scenario, str(tmp_path / "a.csv"), tmp_path)


@pytest.mark.parametrize(
    ("scenario", "typed", "message"),
    [
        (COIN, {"heads": 0.7, "tails": 0.2}, "add up to 0.9; make that 1"),
        (COIN, {"heads": "70%", "tails": "40%"}, "add up to 110%"),
        (COIN, {"heads": 1.2, "tails": -0.2}, "reference.tails: write a probability"),
        (COIN, {"heads": 0.7, "tail": 0.3}, "`tail` is .*one of heads, tails"),
        (COIN, [0.7, 0.3], "write probabilities such as"),
        (COIN, "missing.csv", "there is no file"),
        (COIN, {"distribution": "norm"}, "only `answer: number`"),
        (COIN | {"mentalizer": "Guess."}, {"heads": 1}, "remove this or `mentalizer`"),
        (NUMBER, {"distribution": "normal"}, "did you mean `norm`"),
        (NUMBER, {"distribution": "describe"}, "has no distribution `describe`"),
        (NUMBER, {"distribution": "norm", "mean": 0}, "reference.mean: .*takes loc, scale"),
        (NUMBER, {"distribution": "norm", "scale": -1}, "cannot have these parameters"),
        (NUMBER, {"distribution": "norm", "loc": "nan"}, "write a finite number"),
        (NUMBER, {"distribution": "binom", "n": 10}, "`p` is missing"),
        (NUMBER, {"distribution": "zipf", "a": 1.1}, "no finite mean"),
        (NUMBER | {"range": [0, 10]}, {"distribution": "norm"}, "widen the range"),
    ],
)
def test_a_mistake_names_its_key_and_its_fix(tmp_path, scenario, typed, message):
    with pytest.raises(InputError, match=message):
        reference_of(scenario, typed, tmp_path)


def test_counts_under_another_name_are_refused_in_parquet_too(tmp_path):
    table = pl.DataFrame({"answer": ["heads", "tails"], "votes": [70, 30]})
    table.write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="`votes` may say how common"):
        reference_of(COIN, str(tmp_path / "a.parquet"), tmp_path)


def test_answers_that_all_differ_may_have_columns_that_are_no_counts(tmp_path):
    rows = [f"{row},{row * 7},2024,{row / 7},{row}.5" for row in range(1, 7)]
    (tmp_path / "a.csv").write_text("\n".join(["trial,subject_id,year,seconds,answer", *rows]))
    assert reference_of(NUMBER, str(tmp_path / "a.csv"), tmp_path).sample_size == 6


def test_a_store_keeps_a_files_answers_and_a_new_reference_costs_no_samples(tmp_path):
    file, out = tmp_path / "people.csv", tmp_path / "store"
    file.write_text("answer\n" + "Tails\n" * 30)
    store = plant_store(study([COIN | {"reference": str(file)}]), out, lambda *_: ["heads"] * 99)
    file.unlink()
    assert store.study().entries["scenario"]["coin"]["reference"] == {"counts": {"Tails": 30}}
    assert load_study(out, out).study.scenarios[0].record.reference.counts == {"tails": 30}
    assert analyse(store).tables["kl"]["verdict"].item() == "differs"

    samples = read_back(store)
    plant_store(study([COIN | {"reference": {"heads": 1}}]), out, lambda *_: [])
    assert read_back(store) == samples
    assert analyse(store).tables["kl"]["kl"].item() == pytest.approx(0)


def test_validation_reads_no_file_that_text_names(tmp_path):
    (tmp_path / "a.csv").write_text("answer\nheads\ntails\n")
    with pytest.raises(ValidationError, match="write probabilities"):
        Scenario.model_validate(COIN | {"reference": str(tmp_path / "a.csv")})


@pytest.mark.slow
def test_scipy_stats_is_imported_only_for_a_distribution():
    program = "import sys, pipeline.analysis.tables; sys.exit('scipy.stats' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
