"""A store's `min_effect` follows its study files through sweeps, imports, merges and drops."""

import shutil

import pytest
import yaml

import mindread
from pipeline.operations.init import InitOptions, write_study
from pipeline.study.reconcile.view import StoreView
from storage.reader import Store
from tests.support.paths import FIXTURES
from tests.support.study_edits import SHADE
from tests.support.sweeps import COLOUR

WITH_GAME = [COLOUR, "dilemma_clone"]


def min_effect_of(out, **options):
    """Return the values that an analysis of the store is given."""
    return StoreView.of(Store(out), **options).catalog.min_effect


def import_poll(editor, study, out=None):
    sheet = editor.folder / "poll.csv"
    sheet.write_text("scenario,role,label\ncolour,actor,red\n")
    mindread.import_file(sheet, out or editor.out, model="people", study=study, analyze=False)


def merged_both_ways(editor, other):
    """Merge the editor's store with another, and return the values, which no order may change."""
    mindread.merge([other, editor.out], editor.folder / "both", analyze=False)
    mindread.merge(other, editor.out, analyze=False)
    assert min_effect_of(editor.folder / "both") == min_effect_of(editor.out)
    return min_effect_of(editor.out)


def test_an_edit_updates_the_store_and_draws_nothing(editor):
    editor.sweep()
    assert min_effect_of(editor.out) == {}
    for values in ({"overlap": 0.1, "kl": 0}, {"overlap": 0.2}, None, {"kl": 0.3}):
        assert editor.sweep(min_effect=values) == 0
        assert min_effect_of(editor.out) == (values or {})
        assert min_effect_of(editor.out, include_retired=True) == (values or {})


def test_a_move_stays_valid_when_its_game_is_not_selected(editor):
    values = {"share of deny": 0.1}
    editor.sweep(scenarios=WITH_GAME, min_effect=values, options={"scenarios": "colour"})
    assert min_effect_of(editor.out) == values
    editor.stand_in.sweep(editor.out, editor.folder / "new", scenarios="colour")
    assert min_effect_of(editor.folder / "new") == values


def test_a_sweep_of_the_store_keeps_it_and_leaves_it_to_the_file(editor):
    editor.sweep(min_effect={"overlap": 0.1})
    editor.stand_in.sweep(editor.out, editor.out, samples=5)
    assert min_effect_of(editor.out) == {"overlap": 0.1}
    editor.sweep()
    assert min_effect_of(editor.out) == {}


def test_a_stores_study_takes_it_into_a_new_store_until_a_file_sweeps_that(editor):
    editor.sweep(min_effect={"overlap": 0.1, "kl": 0.2})
    new = editor.folder / "new"
    editor.stand_in.sweep(editor.out, new)
    assert min_effect_of(new) == {"overlap": 0.1, "kl": 0.2}
    editor.stand_in.sweep(editor.write("other.yaml", min_effect={"kl": 0.3}), new)
    assert min_effect_of(new) == {"kl": 0.3}


def test_it_outlasts_a_drop_and_a_restore_of_its_game(editor):
    values = {"share of deny": 0.1, "kl": 0.2}
    editor.sweep(scenarios=WITH_GAME, min_effect=values)
    mindread.drop(editor.out, scenarios="dilemma_clone", analyze=False)
    editor.stand_in.sweep(editor.out, editor.out)  # The stored study now has no game.
    mindread.restore(editor.out, analyze=False)
    assert min_effect_of(editor.out) == values


def test_a_restore_does_not_undo_an_edit(editor):
    editor.sweep(scenarios=[COLOUR, SHADE], min_effect={"overlap": 0.1, "kl": 0.2})
    mindread.drop(editor.out, scenarios="shade", analyze=False)
    editor.sweep(min_effect={"kl": 0.3})
    mindread.restore(editor.out, analyze=False)
    assert min_effect_of(editor.out) == {"kl": 0.3}


def test_of_several_files_the_last_one_swept_prevails(editor):
    editor.sweep("a.yaml", min_effect={"overlap": 0.1, "kl": 0.1})
    editor.sweep("b.yaml", min_effect={"overlap": 0.2})
    assert min_effect_of(editor.out) == {"overlap": 0.2, "kl": 0.1}
    assert "a.yaml, lists: a `min_effect` of 0.1 for kl. To drop that" in editor.notices

    editor.sweep("a.yaml", min_effect={"overlap": 0.1})
    assert min_effect_of(editor.out) == {"overlap": 0.1}
    assert "min_effect" not in editor.notices

    editor.sweep("a.yaml")
    assert min_effect_of(editor.out) == {"overlap": 0.2}


def test_it_is_dropped_and_restored_with_its_file(editor):
    editor.sweep("a.yaml", min_effect={"overlap": 0.1})
    editor.sweep("b.yaml", min_effect={"overlap": 0.2, "kl": 0.2})
    mindread.drop(editor.out, study="b.yaml", analyze=False)
    assert min_effect_of(editor.out) == {"overlap": 0.1}
    mindread.restore(editor.out, analyze=False)
    assert min_effect_of(editor.out) == {"overlap": 0.2, "kl": 0.2}


@pytest.mark.parametrize("other_file", ["study.yaml", "other.yaml"])
def test_a_merge_has_the_measures_of_both_stores_and_the_later_value(editor, other_file):
    editor.sweep(min_effect={"overlap": 0.1, "kl": 0.1})
    other = editor.folder / "other"
    editor.stand_in.sweep(editor.write(other_file, min_effect={"overlap": 0.2}), other)
    assert merged_both_ways(editor, other) == {"overlap": 0.2, "kl": 0.1}


@pytest.mark.parametrize("made_by", ["copying", "sweeping"])
def test_merging_an_earlier_store_does_not_undo_an_edit(editor, made_by):
    editor.sweep(min_effect={"overlap": 0.1, "kl": 0.1})
    earlier = editor.folder / "earlier"
    if made_by == "copying":
        shutil.copytree(editor.out, earlier)
    else:
        editor.stand_in.sweep(editor.out, earlier)
    editor.sweep(min_effect={"overlap": 0.2})
    assert merged_both_ways(editor, earlier) == {"overlap": 0.2}


def test_a_store_of_imports_follows_the_study_that_they_are_given(editor):
    for values in ({"overlap": 0.1, "kl": 0.1}, {"overlap": 0.2}, None):
        import_poll(editor, editor.write(min_effect=values))
        assert min_effect_of(editor.out) == (values or {})


def test_an_import_prevails_over_an_earlier_sweep_unless_it_lacks_the_key(editor):
    editor.sweep(min_effect={"overlap": 0.1})
    for study in (None, editor.write()):
        import_poll(editor, study)
        assert min_effect_of(editor.out) == {"overlap": 0.1}
    import_poll(editor, editor.write("poll.yaml", min_effect={"overlap": 0.2}))
    assert min_effect_of(editor.out) == {"overlap": 0.2}


def test_a_merge_follows_an_import_that_came_after_the_last_sweep(editor):
    editor.sweep(min_effect={"overlap": 0.1, "kl": 0.1})
    other = shutil.copytree(editor.out, editor.folder / "other")
    import_poll(editor, editor.write(min_effect={"overlap": 0.2}), other)
    assert merged_both_ways(editor, other) == {"overlap": 0.2}


def test_an_import_with_a_stores_study_leaves_it_to_the_file(editor):
    editor.sweep(min_effect={"overlap": 0.1})
    import_poll(editor, editor.out, editor.folder / "new")
    assert min_effect_of(editor.folder / "new") == {"overlap": 0.1}
    import_poll(editor, editor.out)
    editor.sweep()
    assert min_effect_of(editor.out) == {}


@pytest.mark.parametrize("store", ["format_1", "format_2/store"])
def test_an_older_store_has_none(store):
    assert min_effect_of(FIXTURES / store) == {}


@pytest.mark.parametrize("values", [None, {"overlap": 0.1}])
def test_a_study_that_is_written_from_the_store_has_the_key_if_it_is_set(editor, values):
    editor.sweep(min_effect=values)
    written = write_study(InitOptions(path=editor.folder / "copy.yaml", from_store=editor.out))
    assert yaml.safe_load(written.path.read_text()).get("min_effect") == values
