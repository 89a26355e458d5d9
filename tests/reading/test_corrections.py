"""The user's CSV of corrections, as spreadsheets save it."""

import pytest

import mindread
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

CODE = {"name": "code", "answer": "secret", "actor": "Set one.", "mentalizer": "Guess it."}
STUDY = {"samples": 4, "models": [{"backend": "openai", "model": "m"}], "scenarios": [COLOUR, CODE]}
TEXTS = ['Like the sky, "mostly";\nyou know', "Answer: red", "- Bond, James Bond", "green"]
CLEAN = (
    "scenario,text,label\n"
    'colour,"Like the sky, ""mostly"";\nyou know",blue\n'
    "colour,Answer: red,\n"
    'code,"- Bond, James Bond",007\n'
)
SAVED = {
    "clean": CLEAN,
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "My fixes,,\n,,\n" + CLEAN.replace("blue\n", "Blue \n\n,,\n"),
    "guarded formula": CLEAN.replace('"- Bond', "\"'- Bond"),
    "semicolons and other columns": (
        "sep=;\nLabel;Why;Scenario;Text\n"
        'blue;sky;colour;"Like the sky, ""mostly"";\nyou know"\n'
        ";;colour;Answer: red\n"
        "007;;code;- Bond, James Bond\n"
    ),
}


def corrected(location, content, **options):
    store = plant_store(STUDY, location, lambda *_: TEXTS)
    store.files.write(
        "corrections.csv", content if isinstance(content, bytes) else content.encode()
    )
    return mindread.analyze(location, **options)


def assert_corrected(results):
    labels = results.table("labels").filter(role="actor").sort("index")
    assert labels.filter(scenario="colour")["label", "reason", "rule"].rows() == [
        ("blue", None, "correction"),
        (None, "corrected to no answer", None),
        (None, "no answer", None),
        ("green", None, "bare"),
    ]
    assert labels.filter(scenario="code")["label"].to_list() == [None, "red", "007", "green"]
    assert "corrections.csv" not in str(results.table("kl")["note"].to_list())


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_as_the_clean_one(tmp_path, form):
    assert_corrected(corrected(tmp_path, SAVED[form]))


def test_they_outlast_an_analysis_on_s3(bucket):
    corrected(f"{bucket}/store", CLEAN)
    assert_corrected(mindread.analyze(f"{bucket}/store"))


def test_they_come_before_an_own_reader(tmp_path):
    results = corrected(tmp_path, CLEAN, readers={"colour": lambda text: "red"})
    rules = results.table("rules").filter(scenario="colour", role="actor")
    assert rules["rule", "count", "share"].rows() == [
        ("own reader", 2, 0.5),
        ("correction", 1, 0.25),
    ]


def test_a_row_that_matches_no_reply_is_noted(tmp_path):
    results = corrected(tmp_path, CLEAN + "colour,Like the sky,red\n")
    note = results.table("kl").filter(scenario="colour")["note"].item()
    assert "no reply matches row 5 of corrections.csv" in note


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "colour,green,pink\n", "row 5: the label 'pink' is not an option. Write one of red"),
        (CLEAN + "color,green,red\n", "row 5: the store has no scenario 'color'. Write one of"),
        (CLEAN + "colour,Answer: red,blue\n", "row 5: row 3 gives the same reply another label"),
        (CLEAN + "colour,well, green,red\n", "row 5: its cells do not fit the header"),
        (CLEAN + "colour,green\n", "row 5: its cells do not fit the header"),
        (CLEAN + 'colour,"green,red\n', "row 5: .*double quotes"),
        (CLEAN + "colour,,red\n", "row 5: `text` is empty"),
        ("colour,green,red\n", "no column `scenario`.* Add a header"),
        ((CLEAN + "colour,café,red\n").encode("cp1252"), 'row 5: not UTF-8. Save it as "CSV UTF-8"'),
    ],
)  # fmt: skip
def test_a_bad_file_names_the_row_and_the_cure(tmp_path, content, message):
    with pytest.raises(mindread.InputError, match=message):
        corrected(tmp_path, content)
