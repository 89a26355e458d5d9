"""Reading a store's tables and labelled replies from a program."""

import polars as pl
import pytest

import mindread
from tests.support.stores import plant_store
from tests.support.sweeps import study_of


def test_samples_are_lazy_and_have_their_labels(tmp_path):
    columns = {"text": ["Answer: red", "Hm.", "blue"], "reasoning": ["a", "b", "c"]}
    study = study_of({"backend": "openai", "model": "m"}, samples=4)
    plant_store(study, tmp_path, lambda *_: columns)
    with pytest.raises(mindread.InputError, match="lacks tables"):
        mindread.load(tmp_path)
    results = mindread.analyze(tmp_path)
    samples = results.samples()

    assert not results.complete
    assert isinstance(samples, pl.LazyFrame)
    actor = samples.filter(role="actor").select("text", "reasoning", "label", "reason")
    assert actor.collect().rows() == [
        ("Answer: red", "a", "red", None),
        ("Hm.", "b", None, "no answer"),
        ("blue", "c", "blue", None),
    ]
    assert samples.filter(reasoning="c").select("label").collect().rows() == [("blue",)] * 2
    assert samples.select(pl.len()).collect().item() == len(samples.collect()) == 6
    assert len(samples.head(4).collect()) == 4
    with pytest.raises(mindread.InputError, match="did you mean `summary`"):
        results.table("sumary")


def test_a_reply_drawn_again_never_gets_the_label_of_the_one_before(tmp_path):
    study = study_of({"backend": "openai", "model": "m"}, samples=1)
    plant_store(study, tmp_path, lambda *_: {"text": ["red"], "created_at": 1})
    results = mindread.analyze(tmp_path)
    min(tmp_path.glob("samples/**/actor-*")).unlink()
    plant_store(study, tmp_path, lambda *_: {"text": ["blue"], "created_at": 2})
    assert results.samples().select("text", "label").collect().rows() == [("red", "red")]
