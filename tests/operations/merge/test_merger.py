"""Merging real stores."""

import shutil
from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from storage.reader import Store
from storage.runs import FailedAttempts
from storage.writer import Writer
from tests.support.curation import CELL, add_run, reply_counts, spent
from tests.support.paths import FIXTURES
from tests.support.small_stores import THINGS, files_of, plant
from tests.support.stores import journal_rows, read_back
from tests.support.sweeps import COLOUR

FIXTURE = FIXTURES / "format_1"


def test_a_merge_joins_like_cells_counts_a_copy_once_and_adds_the_spend(tmp_path):
    a, b = plant(tmp_path / "a"), plant(tmp_path / "b", "blue", variants=["default", "rotated"])
    add_run(a, "first", 2.0), add_run(b, "second", 5.0)
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    with Writer(copy := Store(tmp_path / "copy")) as writer:  # left in the journal
        writer.add(journal_rows(CELL, "actor", [6, 7], ["Answer: green"] * 2, created_at=5))
        writer.journal()
    add_run(copy, "third", 1.0)
    before = files_of(tmp_path)

    done = mindread.merge([tmp_path / name for name in ("a", "b", "copy")], tmp_path / "all")

    assert {path: data for path, data in files_of(tmp_path).items() if path in before} == before
    assert {p for p in files_of(tmp_path) if "all" not in p.parts} == before.keys()
    assert (done.added, done.already_there) == (38, 12)
    merged, results = Store(tmp_path / "all"), mindread.load(tmp_path / "all")
    actors = results.samples().filter(role="actor", variant="default").collect()
    assert sorted(actors["index"]) == list(range(14))
    assert Counter(actors["label"]) == {"red": 6, "blue": 6, "green": 2}
    assert spent(merged) == 2 + 5 + 1 + 3
    assert results.complete
    # Merged stores know each other's samples, though their indices differ.
    mindread.merge([tmp_path / "b", tmp_path / "a"], tmp_path / "other", analyze=False)
    again = mindread.merge(tmp_path / "other", tmp_path / "all", analyze=False)
    assert (again.added, spent(merged)) == (0, 11)


@settings(max_examples=12)
@given(st.lists(st.sets(st.integers(0, 11)), min_size=2, max_size=3), st.randoms())
def test_a_merge_holds_each_sample_once_at_an_index_of_its_own_rotation(
    tmp_path_factory, held, rng
):
    folder, cell = tmp_path_factory.mktemp("stores"), CELL._replace(variant="rotated")
    for number, samples in enumerate(map(sorted, held)):
        with Writer(plant(folder / str(number), count=0, variants=["rotated"])) as writer:
            turns = rng.sample(range(20), len(samples))
            indices = [sample % 3 + 3 * turn for sample, turn in zip(samples, turns, strict=True)]
            columns = {"prompt": [n % 3 for n in samples], "created_at": samples}
            writer.add(journal_rows(cell, "actor", indices, ["same"] * len(samples), **columns))
            writer.journal()
    mindread.merge([folder / str(n) for n in range(len(held))], folder / "all", analyze=False)

    rows = [row[4:] for row in read_back(Store(folder / "all"), ["created_at"])]
    assert sorted(at.microsecond for *_, at in rows) == sorted(set().union(*held))
    assert len({index for _, index, _ in rows}) == len(rows)
    assert all(prompt == index % 3 == at.microsecond % 3 for prompt, index, at in rows)


def test_items_are_matched_by_name_and_take_their_failures_along(tmp_path):
    a = plant(tmp_path / "a", scenarios=[THINGS | {"items": THINGS["items"][:2]}])
    b = plant(tmp_path / "b", scenarios=[THINGS | {"items": THINGS["items"][:0:-1]}])
    add_run(b, "run", 1.0, [FailedAttempts(("m", "things", "default", "actor", 0), True, None, 3)])
    mindread.merge([a.files.location, b.files.location], tmp_path / "all", analyze=False)

    analysis = analyse(Store(tmp_path / "all"))
    rows = analysis.tables["by_prompt"].select("item", "n_actor", "unlabelled_actor").rows()
    assert rows == [("citty", 12, 0), ("fish", 6, 3), ("river", 6, 0)]
    shown = mindread.show(tmp_path / "all")
    assert shown["label"].to_list() == shown["item"].to_list()
    assert len(Store(tmp_path / "all").study().entries["scenario"]["things"]["items"]) == 3


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"scenarios": [COLOUR | {"actor": "Pick won of: {options}."}]}, "Pick one.*Pick won"),
        ({"sampling": {"temperature": 0.5}}, "temperature is unset in .*, and 0.5 in"),
        ({"name": "M"}, "differs only by case"),
    ],
)
def test_unlike_cells_are_refused_with_the_difference(tmp_path, keys, named):
    plant(tmp_path / "a"), plant(tmp_path / "b", **keys)
    with pytest.raises(InputError, match=f"(?s){named}.*mindread drop"):
        mindread.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_a_merge_carries_corrections_and_settlements(tmp_path):
    for name, colour, billed in (("a", "red", 2.5), ("b", "blue", 4.0)):
        add_run(plant(tmp_path / name, f"={colour}?"), name, 2.0)
        mindread.settle(tmp_path / name, billed)
        sheet = f"scenario,text,label\ncolour,Answer: ={colour}?,green\n"
        (tmp_path / name / "corrections.csv").write_text(sheet)
    mindread.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all", analyze=False)
    mindread.merge(tmp_path / "a", tmp_path / "all", analyze=False)

    assert set(mindread.show(tmp_path / "all")["label"]) == {"green"}
    assert spent(Store(tmp_path / "all")) == 6.5


def test_a_store_of_format_1_can_be_merged_and_dropped_from(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "old")
    old, before = Store(tmp_path / "old"), reply_counts(Store(FIXTURE))
    mindread.merge([tmp_path / "old", FIXTURE], tmp_path / "new", analyze=False)
    assert reply_counts(Store(tmp_path / "new")) == before and old.format() == 1

    expected = analyse(old).tables["kl"].sort(pl.all())
    mindread.drop(tmp_path / "old", scenarios=next(iter(before))[1], analyze=False)
    mindread.restore(tmp_path / "old", analyze=False)
    columns = ["model", "scenario", "variant", "method", "kl", "n_actor", "unlabelled_actor"]
    assert sorted(analyse(old).tables["kl"].select(columns).rows(), key=str) == sorted(
        expected.select(columns).rows(), key=str
    )


def test_a_merge_names_the_dropped_replies_that_it_brings_back(tmp_path):
    plant(mine := tmp_path / "mine", scenarios=[THINGS])
    shutil.copytree(mine, copy := tmp_path / "copy")
    shutil.copytree(mine, corrected := tmp_path / "corrected")
    for store in (mine, corrected):
        mindread.drop(store, items="citty", analyze=False)
    assert mindread.merge(corrected, mine, analyze=False).notes == []
    for sources, out in (([mine, copy], tmp_path / "both"), (copy, mine)):
        (note,) = mindread.merge(sources, out, analyze=False).notes
        assert f"{copy} holds 12 samples that you dropped from {mine}" in note
    assert mindread.merge(copy, mine, analyze=False).notes == []
