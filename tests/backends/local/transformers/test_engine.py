"""The transformers engine: where replies stop, and what it does without memory or a GPU."""

import itertools
import math

import pytest
import torch

from pipeline.backends.failure import Failure
from pipeline.backends.local.engine import (
    SampleJob,
)
from pipeline.backends.local.transformers.engine import TransformersEngine
from pipeline.backends.local.transformers.shared_prefix import (
    SharedPrefixBatch,
)
from pipeline.backends.model_entry import LocalModel
from tests.support.local_models import (
    save_tiny,
)
from tests.support.tiny_networks import (
    PROMPT,
    SAMPLING,
    draw_samples,
    load_engine,
)

pytestmark = pytest.mark.slow

CONTEXT = [5, 6, 7, 8]


def test_replies_stop_at_an_end_token_that_only_the_template_names(tmp_path):
    engine = load_engine(save_tiny(tmp_path))
    (end_token_logs,) = engine.log_probabilities([(CONTEXT, [(0,), (2,)])])
    first_token_ends = sum(map(math.exp, end_token_logs))
    replies = draw_samples(engine, CONTEXT, count=100_000, max_tokens=1)
    assert [2] not in [reply.tokens for reply in replies]
    stopped = sum(reply.finish_reason == "stop" for reply in replies)
    assert stopped == pytest.approx(100_000 * first_token_ends, abs=6 * stopped**0.5)


def test_out_of_memory_shrinks_the_batch(engine, monkeypatch):
    decode = SharedPrefixBatch.decode
    calls = itertools.count()

    def short_of_memory(self, tokens):
        if next(calls) == 0:
            raise torch.OutOfMemoryError
        return decode(self, tokens)

    monkeypatch.setattr(SharedPrefixBatch, "decode", short_of_memory)
    engine.submit(SampleJob(0, range(5, 13), PROMPT, SAMPLING))
    finished = []
    while engine.busy():
        finished += engine.step()
    assert [generated.sample_index for generated in finished] == list(range(5, 13))


def test_a_gpu_that_torch_cannot_use_is_an_error_if_the_study_asked_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    source = str(save_tiny(tmp_path))
    with pytest.raises(Failure, match=r"cannot use a GPU; install .* or set `gpus: 0`"):
        TransformersEngine(LocalModel(backend="transformers", model="m", gpus=1), source, 1, 2)
    by_default = TransformersEngine(LocalModel(backend="transformers", model="m"), source, 1, 2)
    assert "so it runs on the CPU" in by_default.warnings[0]
