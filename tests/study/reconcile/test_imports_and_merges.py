"""Edits of a study whose store also has imported replies, or is merged with a copy of itself."""

import shutil

import pytest

import mindread
from pipeline.errors import InputError
from tests.support.small_stores import THINGS
from tests.support.study_edits import CLAIM, SHADE, with_wordings
from tests.support.sweeps import COLOUR


def import_rows(editor, text, **fields):
    """Import a sheet of answers as those of a model named `people`."""
    sheet = editor.folder / "poll.csv"
    sheet.write_text(text)
    return mindread.import_file(sheet, editor.out, model="people", analyze=False, **fields)


def test_imported_cells_are_never_retired_and_move_with_their_wording(editor):
    editor.sweep(scenarios=[with_wordings(0, 1), SHADE])
    sheet = editor.folder / "poll.csv"
    sheet.write_text("scenario,wording,label\ncolour,0,red\ncolour,1,blue\nshade,0,green\n")
    for _ in range(2):
        mindread.import_file(sheet, editor.out, model="people", role="actor", analyze=False)
        editor.sweep(scenarios=[with_wordings(1, 0)])
        people = mindread.show(editor.out, models="people")["scenario", "wording", "label"].rows()
        assert sorted(people) == [
            ("colour", 0, "blue"),
            ("colour", 1, "red"),
            ("shade", 0, "green"),
        ]


def test_a_second_role_is_not_imported_under_other_numbers(editor):
    editor.sweep(scenarios=[with_wordings(0, 1)])
    import_rows(editor, "wording,label\n0,red\n1,blue\n", scenario="colour", role="actor")
    editor.sweep(scenarios=[with_wordings(1, 0)])
    with pytest.raises(InputError, match="were renumbered after its other role was imported"):
        import_rows(editor, "wording,label\n1,red\n0,blue\n", scenario="colour", role="mentalizer")


def test_an_imported_item_never_takes_another_items_id(editor):
    river, city = {"id": "1", "thing": "river"}, {"id": "2", "thing": "city"}
    editor.sweep(scenarios=[THINGS | {"items": [river, city]}])
    import_rows(editor, "item,label\n1,nile\n2,paris\n", scenario="things", role="actor")
    editor.sweep(scenarios=[THINGS | {"items": [city | {"id": "1"}]}])
    shown = mindread.show(editor.out, models="people")["item", "wording", "label"]
    assert sorted(shown.rows()) == [("1", 0, "paris"), ("1 (former)", 0, "nile")]


def test_a_merge_follows_the_later_sweep_and_pairs_prompts_by_content(editor):
    editor.sweep(scenarios=[with_wordings(0, 1), SHADE])
    other_store = shutil.copytree(editor.out, editor.folder / "theirs")
    editor.sweep(scenarios=[with_wordings(1, 0)])
    editor.stand_in.sweep(other_store, other_store, samples=6)

    assert mindread.merge(other_store, editor.out, analyze=False).added == 12
    assert editor.rows("by_prompt", "scenario", "n_actor") == [("colour", 6)] * 2
    prompts = mindread.show(editor.out, prompts=True, role="actor", wording=0)
    assert prompts["messages"][0][0]["content"].startswith("Way 1")
    assert editor.sweep(scenarios=[with_wordings(1, 0), SHADE], samples=6) == 0


def test_merging_an_earlier_copy_does_not_list_what_was_deleted_and_dropped(editor):
    editor.sweep(scenarios=[COLOUR, SHADE], contrasts=[CLAIM])
    earlier = shutil.copytree(editor.out, editor.folder / "earlier")
    editor.sweep()
    mindread.drop(editor.out, scenarios="shade", analyze=False)
    editor.sweep()
    assert "Retired" not in editor.notices
    mindread.merge(earlier, editor.out, analyze=False)
    assert editor.rows("kl", "scenario") == [("colour",)]
