"""A change to a store happens wholly or not at all, under its lock, on disk and on S3."""

import itertools
import shutil

import pytest

import mindread
from mindread import InputError
from storage.files import Files
from storage.reader import Store
from storage.writer import Writer
from tests.support.curation import add_run, reply_counts, spent
from tests.support.small_stores import THINGS, files_of, plant
from tests.support.stores import read_back
from tests.support.sweeps import COLOUR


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
    drops = [reply_counts(dropped) for dropped in store.drops().values()]
    return cells, sorted(store.prompts()), read_back(store), spent(store), drops


@pytest.mark.slow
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


@pytest.mark.slow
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
