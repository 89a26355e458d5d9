"""The labels table: what is in it, and when replies are read again."""

import gc

import polars as pl
import pytest

import mindread
from pipeline.analysis.labels import labelling
from storage import parquet
from storage.writer import Writer
from tests.support.stores import journal_rows, plant_store
from tests.support.sweeps import COLOUR

TEXTS = ["Answer: red", "green", "Answer: crimson", "", "Answer: red"]


def study(**changes):
    models = [{"backend": "openai", "model": "m"}]
    scenarios = [COLOUR | changes, COLOUR | {"name": "other"}]
    return {"samples": 5, "models": models, "scenarios": scenarios, "variants": ["rotated"]}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "FILE_BYTES", 450)  # three replies to a file
    return plant_store(study(), tmp_path, lambda *_: TEXTS)


@pytest.fixture
def replies_read(store, monkeypatch):
    """A function that analyses the store, and returns how many replies went to the reader."""
    label, counts = labelling.CellLabeller._label, []

    def counting_label(labeller, role, replies):
        counts.append(len(replies))
        return label(labeller, role, replies)

    monkeypatch.setattr(labelling.CellLabeller, "_label", counting_label)

    def analysed(**options):
        counts.clear()
        mindread.analyze(store.files.location, **options)
        return sum(counts)

    return analysed


def test_every_reply_has_its_label_or_its_reason(store):
    results = mindread.analyze(store.files.location)
    table = results.table("labels")
    actor = table.filter(scenario="colour", role="actor").sort("index")
    assert actor["index", "rotation", "label", "reason", "rule"].rows() == [
        (0, 0, "red", None, "mark"),
        (1, 1, "green", None, "bare"),
        (2, 2, None, "not an option", None),
        (3, 0, None, "empty", None),
        (4, 1, "red", None, "mark"),
    ]
    assert table["model", "variant", "item", "wording"].unique().rows() == [
        ("m", "rotated", None, 0)
    ]
    assert not store.files.exists("tables/labels.csv")
    by = ["scenario", "role", "label"]
    counted = table.drop_nulls("label").group_by(by).agg(count=pl.len().cast(pl.Int64))
    assert counted.sort(by).equals(results.table("distributions")[*by, "count"].sort(by))


@pytest.mark.slow
def test_replies_are_read_again_only_when_something_has_changed(store, replies_read, monkeypatch):
    assert replies_read() == 20
    assert replies_read(smoothing=0.1) == 0

    with Writer(store) as writer:
        writer.add(journal_rows(("m", "colour", "rotated"), "actor", [5], "blue", prompt=2))
        writer.journal()
        assert (replies_read(), replies_read()) == (1, 0)
        writer.compact()
    assert replies_read() == 3  # the one file that grew

    plant_store(study(unit="years"), store.files.location, lambda *_: [])
    assert replies_read() == 0
    plant_store(study(aliases={"red": ["crimson"]}), store.files.location, lambda *_: [])
    assert replies_read() == 11
    table = mindread.load(store.files.location).table("labels")
    assert table.filter(scenario="colour", index=2)["label"].to_list() == ["red"] * 2

    plant_store(study(pattern="Answer: (r..)"), store.files.location, lambda *_: [])
    assert replies_read() == 11
    store.files.write("corrections.csv", b"scenario,text,label\nother,green,blue\n")
    assert (replies_read(), replies_read()) == (10, 0)
    store.files.delete("corrections.csv")
    assert replies_read() == 10

    monkeypatch.setattr(labelling, "reader_version", lambda: "a later one")
    assert replies_read() == 21
    store.files.write("tables/labels.parquet", b"damaged")
    assert replies_read() == 21


@pytest.mark.slow
def test_an_own_reader_is_never_mistaken_for_another(store, replies_read):
    def red_count():
        table = mindread.load(store.files.location).table("labels")
        return len(table.filter(scenario="colour", label="red"))

    assert (replies_read(readers={"colour": lambda text: "red"}), red_count()) == (20, 10)
    assert (replies_read(readers={"colour": lambda text: None}), red_count()) == (10, 0)
    assert (replies_read(), red_count()) == (10, 4)
    with pytest.raises(mindread.InputError, match=r"gave 'pink'\. Give None, or one of red"):
        replies_read(readers={"colour": lambda text: "pink"})
    with pytest.raises(mindread.InputError, match="`color` must be a scenario"):
        replies_read(readers={"color": str})


def test_an_analysis_leaves_the_garbage_collector_as_it_was(store):
    thresholds = gc.get_threshold()
    with pytest.raises(mindread.InputError):
        mindread.analyze(store.files.location, readers={"colour": lambda text: "pink"})
    assert gc.get_threshold() == thresholds


def test_any_character_of_a_prompt_is_read_back(tmp_path):
    text = 'Pick\n\r\t\x00\x1b\u2028 "one" \\ 色🎨 of: '
    store = plant_store(study(actor=text + "{options}"), tmp_path, lambda *_: TEXTS)
    prompt = store.prompts()["m", "colour", "rotated"][0]
    assert prompt.messages[-1]["content"].startswith(text)
