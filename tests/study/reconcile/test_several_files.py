"""Several study files that are swept into one store."""

import pytest

import mindread
from pipeline.errors import InputError
from storage.reader import Store
from tests.support.small_stores import THINGS
from tests.support.study_edits import CLAIM, SHADE, hosted_model, with_wordings
from tests.support.sweeps import COLOUR


def test_a_cell_stays_while_any_file_lists_it(editor):
    editor.sweep(scenarios=[COLOUR, THINGS])
    fewer = THINGS | {"items": [{"thing": "river"}, {"thing": "tree"}]}
    assert (
        editor.sweep("other.yaml", models=[hosted_model("a"), hosted_model("b")], scenarios=[fewer])
        == 24
    )
    assert (
        "another study file, study.yaml, lists: 1 cell (a / colour / default), 2 prompts"
        in editor.notices
    )
    assert f"mindread drop {editor.out} --study study.yaml" in editor.notices

    editor.sweep()
    assert editor.rows("by_prompt", "model", "scenario").count(("a", "things")) == 2
    dropped = mindread.drop(editor.out, study=editor.folder / "other.yaml", analyze=False)
    assert (dropped.replies, editor.rows("kl", "model", "scenario")) == (32, [("a", "colour")])
    mindread.restore(editor.out, analyze=False)
    assert len(editor.table("by_prompt")) == 5
    with pytest.raises(InputError, match=r"did you mean `other\.yaml`"):
        mindread.drop(editor.out, study="othr.yaml")


def test_two_files_never_pool_different_texts_by_accident(editor):
    edited = COLOUR | {"actor": "Now pick from {options}."}
    editor.sweep()
    with pytest.raises(InputError, match=r"(?s)Now pick.*Pick one.*--study study\.yaml"):
        editor.sweep("copy.yaml", scenarios=[edited])

    editor.sweep("copy.yaml", models=[hosted_model("b")])
    editor.sweep("copy.yaml", models=[hosted_model("b")], scenarios=[edited])
    assert editor.rows("by_prompt", "model", "wording") == [("a", 1), ("b", 0)]
    assert editor.table("effects").is_empty()
    editor.sweep(scenarios=[edited])
    assert editor.rows("by_prompt", "model", "wording") == [("a", 0), ("b", 0)]


def test_a_second_file_cannot_change_what_the_first_ones_contrast_pairs(editor):
    editor.sweep(
        scenarios=[with_wordings(0, 1), with_wordings(0, scenario=SHADE)], contrasts=[CLAIM]
    )
    with pytest.raises(InputError, match="other texts would be paired"):
        editor.sweep("other.yaml", models=[hosted_model("b")], scenarios=[with_wordings(1)])
    assert editor.sweep("other.yaml", models=[hosted_model("b")], scenarios=[with_wordings(0)]) == 8


def test_renaming_a_file_is_no_edit_of_its_budget(editor):
    study = {"models": [hosted_model("a") | {"price": {"input": 1, "output": 1}}], "budget_usd": 50}
    editor.sweep(options={"budget": 0.5}, **study)
    editor.sweep("renamed.yaml", **study)
    assert Store(editor.out).catalog().budget_usd == 0.5
