"""A judge for tests, and a way to read what it made of a store's replies."""

import polars as pl

from pipeline.analysis.labels.judgements import JUDGED_COLUMNS, Judgements
from pipeline.study.reconcile.view import StoreView
from storage.reader import Store

# Nothing listens here. These models are only for the in-process stand-in, which makes no call.
_ADDRESS = "http://127.0.0.1:9/v1"


def model(name, **fields):
    """Return a hosted model's entry for a study that is swept in process."""
    return {"backend": "openai", "model": name, "base_url": _ADDRESS, **fields}


def judge(**fields):
    """Return a judge's entry. `fields` add to or replace its keys."""
    entry = {"name": "warm", "model": model("referee"), "options": ["yes", "no"]}
    return entry | {"prompt": "Is this a warm colour?\n{reply}"} | fields


def judgements_in(out):
    """Return every cell's judgements, with each reply's `model`, `scenario` and `text`."""
    view = StoreView.of(Store(out), JUDGED_COLUMNS)
    judgements = Judgements(view)
    tables = []
    for record in view.catalog.cells:
        texts = pl.concat(pl.DataFrame(rows) for rows in view.samples.read(record.key, ["text"]))
        rows = judgements.of_cell(record).join(texts, ["role", "prompt", "index"])
        names = {"model": pl.lit(record.key.model), "scenario": pl.lit(record.key.scenario)}
        tables.append(rows.with_columns(**names).sort("judge", "role", "prompt", "index"))
    return pl.concat(tables)


def assert_all_judged(out, replies):
    """Check that each of so many replies has the label "yes" exactly if it says red."""
    rows = judgements_in(out)
    expected = ["yes" if "red" in text else "no" for text in rows["text"]]
    assert rows["label"].to_list() == expected
    assert len(rows) == replies
