"""Importing exports from survey tools, which write extra header rows."""

import polars as pl
import pytest

import mindread
from mindread import InputError
from tests.support.imports import FOR_ALL, import_answers, stored_column

Q1 = {"columns": {"label": "Q1"}}
LEGACY_QUALTRICS = "V1,Q1\nResponseID,Name a fruit\nR_1,apple\nR_2,pear\n"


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
    done = import_answers(tmp_path, export, **Q1)
    assert stored_column(tmp_path) == ["apple", "pear"]
    assert any("is a header" in note for note in done.notes)


def test_a_survey_that_was_converted_still_loses_its_question(tmp_path):
    rows = pl.read_csv(LEGACY_QUALTRICS.encode())
    rows.write_parquet(tmp_path / "in.parquet")
    mindread.import_file(tmp_path / "in.parquet", tmp_path / "store", **FOR_ALL | Q1)
    assert stored_column(tmp_path) == ["apple", "pear"]
    assert import_answers(tmp_path, rows.write_ndjson(), "in.jsonl", **Q1).already_there == 2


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
        import_answers(tmp_path, export, **Q1)
    assert not (tmp_path / "store").exists()
    import_answers(tmp_path, export, header_rows=2, **Q1)
    assert stored_column(tmp_path) == ["apple", "pear"]
    assert import_answers(tmp_path, export, header_rows=1, model="other", **Q1).added == 3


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
    assert import_answers(tmp_path, sheet, **Q1).added == 3
