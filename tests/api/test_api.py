"""The functions of `import mindread`, given good and bad input."""

from collections import Counter

import polars as pl
import pytest

import mindread
from tests.support.sweeps import study_of


def test_bad_input_raises_and_never_exits(tmp_path):
    model = {"backend": "openai", "model": "m"}
    (tmp_path / "file").touch()
    mistakes = {
        r"models\[0\].modle: unknown key": (study_of(model | {"modle": 1}), tmp_path),
        "no API key in OPENAI_API_KEY": (study_of(model), tmp_path),
        "no such study file": ("essai", tmp_path),
        "Give the study a `name`": (study_of(model), None),
        "is a file": (study_of(model | {"base_url": "http://127.0.0.1:1"}), tmp_path / "file"),
    }
    for message, (study, out) in mistakes.items():
        with pytest.raises(mindread.InputError, match=message):
            mindread.sweep(study, out=out)
    with pytest.raises(mindread.InputError, match="not a mindread store"):
        mindread.analyze(tmp_path)


def test_read_answers():
    read = mindread.read_answers(["Answer: 2", "I pick 1.", None], answer="choice", options=[1, 2])
    assert read.rows() == [("2", None, "mark"), ("1", None, "decision"), (None, "empty", None)]
    assert mindread.read_answers([], answer="text").columns == ["label", "reason", "rule"]
    with pytest.raises(mindread.InputError, match="two or more options"):
        mindread.read_answers(["red"], answer="choice")
    with pytest.raises(mindread.InputError, match="a list of strings"):
        mindread.read_answers("red", answer="text")


def test_compare_reads_counts():
    actor, guess = {"red": 90, "green": 10, None: 3}, {"red": 10, "green": 90, "blue": 0}
    row = mindread.compare(actor, guess)
    assert row == mindread.compare(*(Counter(side).elements() for side in (actor, guess)))
    assert (row.kl, row.n_actor) == (pytest.approx(1.74, abs=0.01), 103)
    with pytest.raises(mindread.InputError, match="not a share"):
        mindread.compare({"red": 0.9, "green": 0.1}, guess)
    assert mindread.compare(actor.items(), guess.items()) == row
    table = pl.Series(["red"]).value_counts()
    for counts in (table, table["count"], Counter(guess).most_common()):
        with pytest.raises(mindread.InputError, match="look like counts"):
            mindread.compare(counts, guess)
    assert mindread.compare([(1, 2), (3, 4)], [(1, 2)]).n_actor == 2  # cells of a grid
