"""Dropping from real stores, and restoring."""

import pytest

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from pipeline.report.status import status_text
from storage.runs import FailedAttempts
from tests.support.curation import CELL, add_run, reply_counts, spent
from tests.support.small_stores import THINGS, plant, study
from tests.support.stores import plant_store, read_back
from tests.support.sweeps import COLOUR


def test_a_drop_frees_the_name_keeps_the_spend_and_can_be_undone(tmp_path):
    typo = COLOUR | {"actor": "Pick won of: {options}."}
    store = plant(out := tmp_path / "store", scenarios=[typo, THINGS])
    add_run(store, "run", 2.0, [FailedAttempts((*CELL, "actor", 0), True, None, 4)])
    (out / "corrections.csv").write_text("scenario,text,label\ncolour,Hm,red\n")
    whole = read_back(store)
    with pytest.raises(InputError, match=f"mindread drop {out} --models m"):
        plant(out, sampling={"temperature": 0.5})

    dropped = mindread.drop(out, scenarios="colour")
    assert (dropped.cells, dropped.replies, spent(store)) == ([CELL], 12, 3)
    assert mindread.load(out).table("kl")["scenario"].to_list() == ["things"]
    assert dropped.name in status_text(store)
    assert len(mindread.show(out / "dropped" / dropped.name)) == 12

    plant_store(study() | {"name": "other"}, out, lambda *_: ["Answer: blue"] * 6)
    assert analyse(store).tables["kl"].filter(scenario="colour")["unlabelled_actor"].item() == 0
    with pytest.raises(InputError, match="Pick won"):
        mindread.restore(out)
    mindread.drop(out, scenarios="colour", analyze=False)
    with pytest.raises(InputError, match="Name one of the drops"):
        mindread.restore(out)
    mindread.restore(out, dropped.name, analyze=False)
    assert read_back(store) == whole and len(store.drops()) == 1 and spent(store) == 3
    assert analyse(store).tables["kl"].filter(scenario="colour")["unlabelled_actor"].item() == 4


def test_one_item_can_be_dropped_and_so_can_everything(tmp_path):
    store = plant(out := tmp_path / "store", scenarios=[THINGS])
    whole = reply_counts(store)
    assert mindread.drop(out, items="citty", analyze=False).replies == 12
    shown = mindread.show(out)
    assert set(shown["item"]) == {"river", "fish"} and (shown["item"] == shown["label"]).all()
    mindread.restore(out, analyze=False)
    assert reply_counts(store) == whole

    for keys, named in (({}, "Say what"), ({"models": "n"}, "no `n`"), ({"wording": 2}, "Nothing")):
        with pytest.raises(InputError, match=named):
            mindread.drop(out, **keys)
    mindread.drop(out, models="m")
    assert mindread.load(out).table("kl").is_empty()


def test_corrections_go_with_a_dropped_item_and_do_not_stop_the_rest(tmp_path):
    items = [{"id": "a", "options": ["red", "blue"]}, {"id": "b", "options": ["cat", "dog"]}]
    plant_store(study([COLOUR | {"items": items}]), tmp_path, lambda *_: ["Hm"])
    (tmp_path / "corrections.csv").write_text("scenario,text,label\ncolour,Hm,dog\n")
    name = mindread.drop(tmp_path, items="b", analyze=False).name
    assert set(mindread.show(tmp_path)["label"]) == {None}
    assert set(mindread.show(tmp_path / "dropped" / name)["label"]) == {"dog"}
