"""Merging, dropping and restoring, on real stores."""

import itertools
import shutil
from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from pipeline.report.status import status_text
from storage.files import Files
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import Account, FailedAttempts, RunRecord
from storage.spend import total_spend
from storage.writer import Writer
from tests.support.paths import FIXTURES
from tests.support.small_stores import THINGS, files_of, plant, study
from tests.support.stores import journal_rows, plant_store, read_back
from tests.support.sweeps import COLOUR

CELL = CellKey("m", "colour", "default")
FIXTURE = FIXTURES / "format_1"


def add_run(store, name, usd, failed=()):
    with Writer(store) as writer:
        spend = {"m": Account(confirmed_usd=usd, unconfirmed_usd=1.0)}
        writer.save_run(RunRecord(name, "0", 1.0, 2.0, "finished", spend=spend, failed=[*failed]))


def spent(store):
    return total_spend(store.runs(), store.catalog()).charged


def texts(store):
    return Counter((*row[:4], row[-1]) for row in read_back(store))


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
    old, before = Store(tmp_path / "old"), texts(Store(FIXTURE))
    mindread.merge([tmp_path / "old", FIXTURE], tmp_path / "new", analyze=False)
    assert texts(Store(tmp_path / "new")) == before and old.format() == 1

    expected = analyse(old).tables["kl"].sort(pl.all())
    mindread.drop(tmp_path / "old", scenarios=next(iter(before))[1], analyze=False)
    mindread.restore(tmp_path / "old", analyze=False)
    columns = ["model", "scenario", "variant", "method", "kl", "n_actor", "unlabelled_actor"]
    assert sorted(analyse(old).tables["kl"].select(columns).rows(), key=str) == sorted(
        expected.select(columns).rows(), key=str
    )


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


def test_one_item_can_be_dropped_and_so_can_everything(tmp_path):
    store = plant(out := tmp_path / "store", scenarios=[THINGS])
    whole = texts(store)
    assert mindread.drop(out, items="citty", analyze=False).replies == 12
    shown = mindread.show(out)
    assert set(shown["item"]) == {"river", "fish"} and (shown["item"] == shown["label"]).all()
    mindread.restore(out, analyze=False)
    assert texts(store) == whole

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


class Killed(BaseException):
    pass


def kill_at(monkeypatch, step):
    """From that step on nothing more is written, as after kill -9."""
    steps = itertools.count()

    def dying(real):
        def act(*arguments):
            if next(steps) >= step:
                raise Killed
            return real(*arguments)

        return act

    for name in ("_publish", "move", "delete", "delete_folder"):
        monkeypatch.setattr(Files, name, dying(getattr(Files, name)))


def state(folder):
    store = Store(folder)
    cells = [record.key for record in store.catalog().cells]
    drops = [texts(dropped) for dropped in store.drops().values()]
    return cells, sorted(store.prompts()), read_back(store), spent(store), drops


@pytest.mark.parametrize("command", ["merge", "import", "drop", "drop an item", "restore"])
def test_a_change_is_all_or_nothing_wherever_it_is_killed(tmp_path, monkeypatch, command):
    add_run(plant(first := tmp_path / "first", scenarios=[COLOUR, THINGS]), "run", 1.0)
    add_run(plant(tmp_path / "other", "blue", variants=["default", "tim"]), "other", 1.0)
    (sheet := tmp_path / "people.csv").write_text("model,scenario,role,text\np,colour,actor,red\n")
    if command == "restore":
        mindread.drop(first, scenarios="colour", analyze=False)
    act = {
        "merge": lambda out: mindread.merge(tmp_path / "other", out, analyze=False),
        "import": lambda out: mindread.import_file(sheet, out, analyze=False),
        "drop": lambda out: mindread.drop(out, scenarios="colour", analyze=False),
        "drop an item": lambda out: mindread.drop(out, items="citty", analyze=False),
        "restore": lambda out: mindread.restore(out, analyze=False),
    }[command]
    act(shutil.copytree(first, tmp_path / "done"))
    before, after, seen = state(first), state(tmp_path / "done"), []
    for step in itertools.count():
        out = shutil.copytree(first, tmp_path / str(step))
        with monkeypatch.context() as patch:
            kill_at(patch, step)
            try:
                act(out)
                break
            except Killed:
                pass
        seen.append([before, after].index(state(out)))
    assert seen == sorted(seen) and set(seen) == {0, 1}
    act(out := tmp_path / str(seen.index(1) - 1))  # beside all that was staged in vain
    assert state(out) == after


def test_tables_are_replaced_together_and_out_leaves_the_main_ones(tmp_path, monkeypatch):
    plant(out := tmp_path / "store")
    mindread.analyze(out)
    main = files_of(out)
    other = mindread.analyze(out, smoothing=0.1, out=tmp_path / "other")
    assert files_of(out) == main and other.report.exists()
    assert mindread.load(tmp_path / "other").table("kl")["smoothing"].item() == 0.1
    assert other.samples().collect().height == 12
    with pytest.raises(InputError, match="folder of its own"):
        mindread.analyze(out, out=out / "samples" / "x")

    moves, move = itertools.count(), Files.move

    def dying(*arguments):
        if next(moves) > 12:
            raise Killed
        move(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Files, "move", dying)
        mindread.analyze(out, smoothing=0.2)
    results = mindread.load(out)
    assert {results.table(name)["smoothing"].item() for name in ("kl", "by_prompt")} == {0.2}


def test_each_change_respects_the_lock(tmp_path):
    store, _ = plant(out := tmp_path / "a"), plant(tmp_path / "b")
    (sheet := tmp_path / "people.csv").write_text("model,scenario,role,text\np,colour,actor,red\n")
    with Writer(store):
        for act in (
            lambda: mindread.drop(out, models="m"),
            lambda: mindread.restore(out),
            lambda: mindread.import_file(sheet, out),
            lambda: mindread.merge(tmp_path / "b", out),
            lambda: mindread.merge(out, tmp_path / "b"),
        ):
            with pytest.raises(InputError, match="in use"):
                act()
        assert len(mindread.show(out)) == 12


def test_a_strangers_store_cannot_move_files_outside_it(tmp_path):
    plant(out := tmp_path / "store")
    (victim := tmp_path / "mine.json").write_text("{}")
    (out / "link").symlink_to(tmp_path)
    (out / ".change").mkdir()
    for path in ("../mine.json", "link/mine.json"):
        (out / ".change" / "steps.json").write_text(f'{{"deletions": ["{path}"]}}')
        with pytest.raises(InputError, match="not written by mindread"):
            mindread.show(out)
    assert victim.exists()


def test_all_of_it_works_on_s3(tmp_path, bucket):
    plant(tmp_path / "a"), plant(f"{bucket}/b", "blue")
    (sheet := tmp_path / "people.csv").write_text("model,scenario,role,text\np,colour,actor,red\n")
    mindread.merge([tmp_path / "a", f"{bucket}/b"], out := f"{bucket}/all", analyze=False)
    mindread.import_file(sheet, out, analyze=False)
    mindread.drop(out, models="m", analyze=False)
    assert mindread.show(out)["model"].to_list() == ["p"]
    mindread.restore(out, analyze=False)
    kl = mindread.analyze(out, out=f"{bucket}/tables").table("kl")
    assert kl.select("model", "n_actor").rows() == [("p", 1), ("m", 12)]
    assert len(mindread.show(out, prompts=True, models="m")) == 2
