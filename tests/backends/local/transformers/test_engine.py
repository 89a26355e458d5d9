"""The transformers engine: where replies stop, and what it does without memory or a GPU."""

import itertools
import math

import pytest
import torch
import transformers

from pipeline.backends.failure import Failure
from pipeline.backends.local.engine import (
    SampleJob,
)
from pipeline.backends.local.transformers.engine import TransformersEngine
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.paged_attention import DecodeAttention
from pipeline.backends.model_entry import LocalModel
from tests.support.local_models import (
    save_tiny,
)
from tests.support.tiny_networks import (
    PROMPT,
    SAMPLING,
    draw_samples,
    load_engine,
    plain_score,
)

pytestmark = pytest.mark.slow

CONTEXT = [5, 6, 7, 8]


def break_paged_decoding(monkeypatch):
    """Make decoding on the paged cache fail, as it does on a device that lacks an operator."""

    def attend(*_):
        raise NotImplementedError("no such\noperator")

    monkeypatch.setattr(DecodeAttention, "attend", attend)


def test_replies_stop_at_an_end_token_that_only_the_template_names(tmp_path):
    engine = load_engine(save_tiny(tmp_path))
    (end_token_logs,) = engine.log_probabilities([(CONTEXT, [(0,), (2,)])])
    first_token_ends = sum(map(math.exp, end_token_logs))
    replies = draw_samples(engine, CONTEXT, count=100_000, max_tokens=1)
    assert [2] not in [reply.tokens for reply in replies]
    stopped = sum(reply.finish_reason == "stop" for reply in replies)
    assert stopped == pytest.approx(100_000 * first_token_ends, abs=6 * stopped**0.5)


@pytest.mark.parametrize("is_paged", [True, False])
def test_a_reply_stops_at_a_stop_text(tmp_path, monkeypatch, is_paged):
    if not is_paged:
        break_paged_decoding(monkeypatch)
    engine = load_engine(save_tiny(tmp_path))
    vowels = tuple("aeiouAEIOU")
    engine.submit(SampleJob(0, range(50), CONTEXT, SAMPLING | {"max_tokens": 20, "stop": vowels}))
    replies = []
    while engine.busy():
        replies += engine.step()
    assert len(replies) == 50
    assert set(vowels).isdisjoint("".join(engine.tokenizer.decode(r.tokens) for r in replies))


def test_a_model_that_runs_one_prompt_at_a_time_says_why(tmp_path, monkeypatch):
    break_paged_decoding(monkeypatch)
    (warning,) = load_engine(save_tiny(tmp_path)).warnings
    assert "one prompt at a time" in warning
    assert "NotImplementedError: no such operator" in warning


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_paged_cache_of_latent_attention_takes_the_memory_that_it_was_given(
    tmp_path, monkeypatch, dtype
):
    vocabulary_size = transformers.AutoConfig.from_pretrained(save_tiny(tmp_path)).vocab_size
    config = transformers.AutoConfig.for_model(
        "deepseek_v3",
        vocab_size=vocabulary_size,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        q_lora_rank=8,
        kv_lora_rank=8,
        qk_nope_head_dim=8,
        qk_rope_head_dim=8,
        v_head_dim=8,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    cache_bytes = 320 * 4 * 2 * 4 * (16 + 8)  # 320 tokens, in float32, with 2 layers of 4 heads
    name = "pipeline.backends.local.transformers.engine.available_cache_bytes"
    monkeypatch.setattr(name, lambda *_: cache_bytes)
    engine = load_engine(tmp_path, dtype=dtype)
    draw_samples(engine, CONTEXT, count=1, max_tokens=2)
    layers = engine._paged.cache._layers
    assert sum(blocks.nbytes for layer in layers for blocks in layer) == cache_bytes


def test_out_of_memory_shrinks_the_batch_and_loses_no_sample(tmp_path):
    engine = load_engine(save_tiny(tmp_path))
    max_rows = engine._budget.max_rows
    passes = itertools.count()

    def short_of_memory(*_):
        if next(passes) == 2:
            raise torch.OutOfMemoryError

    engine._network.register_forward_hook(short_of_memory)
    engine.submit(SampleJob(0, range(5, 13), PROMPT, SAMPLING))
    finished = []
    while engine.busy():
        finished += engine.step()
    assert sorted(generated.sample_index for generated in finished) == list(range(5, 13))
    assert engine._budget.max_rows == max_rows // 2
    assert (engine.counts.ended_draws, engine.counts.ended_tokens) == (8, engine.counts.drawn)


def test_a_reply_that_outgrows_the_whole_cache_is_an_error_and_is_not_cut_short(tmp_path):
    engine = load_engine(save_tiny(tmp_path))
    engine._budget = KVCacheBudget(max_rows=4, max_tokens=64)
    engine._stop_tokens = frozenset()
    engine._reset()
    assert [len(sample.tokens) for sample in draw_samples(engine, CONTEXT, 2, 60)] == [60, 60]
    with pytest.raises(torch.OutOfMemoryError, match="only 64 cached tokens"):
        draw_samples(engine, CONTEXT, count=1, max_tokens=70)


def test_scores_are_right_after_a_pass_that_failed(tmp_path):
    engine = load_engine(save_tiny(tmp_path))
    expected = load_engine(tmp_path).log_probabilities([(CONTEXT, [(9, 10)])])
    with pytest.raises(IndexError) as failure:  # its traceback keeps the prompt alive
        engine.log_probabilities([([*CONTEXT, 10**6], [(9,)])])
    assert engine.log_probabilities([(CONTEXT, [(9, 10)])]) == expected
    assert failure.traceback


def test_a_real_models_scores_equal_plain_forward_passes(engine, small_model):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(small_model, local_files_only=True, allow_patterns=["config.json"])
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text = engine.tokenizer.encode("The river runs past the old mill, and then turns east. " * 8)
    prompts, continuation = [text, text[:70], text[:5]], tuple(text[3:7])
    scores = engine.log_probabilities([(prompt, [continuation]) for prompt in prompts])
    assert engine._is_paged
    for prompt, (score,) in zip(prompts, scores, strict=True):
        assert score == pytest.approx(plain_score(plain, prompt, continuation), abs=1e-4)


def test_a_gpu_that_torch_cannot_use_is_an_error_if_the_study_asked_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    source = str(save_tiny(tmp_path))
    with pytest.raises(Failure, match=r"cannot use a GPU; install .* or set `gpus: 0`"):
        TransformersEngine(LocalModel(backend="transformers", model="m", gpus=1), source, 1, 2)
    by_default = TransformersEngine(LocalModel(backend="transformers", model="m"), source, 1, 2)
    assert "so it runs on the CPU" in by_default.warnings[0]
