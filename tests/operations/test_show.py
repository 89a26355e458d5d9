"""Listing a study's prompts and a store's replies."""

import pytest

import mindread
from mindread import InputError
from tests.support.small_stores import study
from tests.support.stores import plant_store


def test_show_filters_replies_and_shares_its_limit(tmp_path):
    replies = {"text": ["Answer: red"] * 30 + ["Hm\x1b[2J", "Answer: blue"], "reasoning": "Why not"}
    plant_store(study(variants=["default", "tim"]), tmp_path, lambda *_: replies)
    assert len(mindread.show(tmp_path, label="blue", variants="tim")) == 2
    unread = mindread.show(tmp_path, reason="any", role="actor")
    assert (
        unread.select("index", "reason", "reasoning").rows() == [(30, "no answer", "Why not")] * 2
    )
    assert (
        mindread.show(tmp_path, limit=8).group_by("variant", "role").len()["len"].to_list()
        == [2] * 4
    )
    with pytest.raises(InputError, match="did you mean `truncated`"):
        mindread.show(tmp_path, reason="truncted")
    prompts = mindread.show("essay", scenarios="grid", variants="immediate")
    assert prompts["prefill"].to_list() == ["Answer:"] * 2 and len(prompts["models"][0]) == 3
