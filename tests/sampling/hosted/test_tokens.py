"""Predicting the tokens of the next calls."""

import pytest

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.sampling.hosted.messages import LimitUsage
from pipeline.sampling.hosted.tokens import TokenMix
from tests.support.work import queue_of


def test_short_replies_of_one_entry_say_nothing_of_another():
    tasks = queue_of(1, "ab", max_tokens=16_000).tasks
    short_task, _, long_task, _ = tasks
    mix = TokenMix({task: Endpoint(task.cell.model, None) for task in tasks})
    for _ in range(100):
        mix.record_lease(short_task)
        mix.observe(short_task, LimitUsage(100, 100, 100 * 50, 100 * 50**2))
    _, output_tokens = mix.per_call({})
    assert output_tokens == pytest.approx(52, abs=1)

    for _ in range(8):
        mix.record_lease(long_task)
    _, output_tokens = mix.per_call({long_task: 8})
    assert output_tokens > 8000
