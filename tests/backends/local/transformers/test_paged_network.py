"""Which models run on the paged cache, and their logits against plain forward passes."""

import random

import pytest
import torch

from pipeline.backends.local.transformers.paged_attention import DecodeAttention
from pipeline.backends.local.transformers.paged_network import (
    PagingUnsupportedError,
    enable_paged_attention,
)
from tests.support.tiny_networks import PROMPTS, long_rope, paged_network, tiny_network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        *[(name, {}) for name in ("llama", "qwen2", "qwen3", "phi3", "olmo2", "granite", "gemma")],
        ("mistral", {"sliding_window": None}),
        ("mixtral", {"num_local_experts": 2}),
        ("smollm3", {"no_rope_layer_interval": 2}),
    ],
)
@torch.inference_mode()
def test_rows_that_join_branch_and_end_get_the_logits_of_plain_passes(architecture, changes):
    plain = tiny_network(architecture, **changes)
    paged = paged_network(tiny_network(architecture, **changes))
    rng = random.Random(0)
    rows = []
    for step in range(12):
        parents = rng.choices(rows, k=min(2 * len(rows), 9))
        texts = [[*text, rng.randrange(5)] for text, _ in parents]
        feeds = [
            paged.cache.extend(sequence, text[-1])
            for text, (_, sequence) in zip(texts, parents, strict=True)
        ]
        texts.insert(0, PROMPTS[step % len(PROMPTS)])
        feeds.insert(0, paged.cache.start(texts[0]))
        expected = torch.cat([plain(torch.tensor([text])).logits[:, -1] for text in texts])
        torch.testing.assert_close(paged.run(feeds), expected, atol=1e-4, rtol=1e-4)
        rows = [(text, feed.sequence) for text, feed in zip(texts, feeds, strict=True)]


@pytest.mark.parametrize(
    ("architecture", "changes", "reason"),
    [
        ("mistral", {"sliding_window": 4096}, "sliding-window"),
        (
            "smollm3",
            {"use_sliding_window": True, "sliding_window": 4096, "no_rope_layer_interval": 2},
            "sliding-window",
        ),
        (
            "llama4_text",
            {"attention_chunk_size": 8192, "intermediate_size_mlp": 32},
            "scales its queries",
        ),
        ("rwkv", {}, "no attention"),
        ("phi3", long_rope(60), "rotary"),
        (
            "llama",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
            "rotary",
        ),
        (
            "gemma2",
            {"layer_types": ["full_attention"] * 2},
            "softcap",
        ),  # it caps its attention scores
    ],
)
def test_attention_that_is_not_plain_keeps_a_model_on_its_own_cache(architecture, changes, reason):
    network = tiny_network(architecture, **changes)
    attention = network.config._attn_implementation
    with pytest.raises(PagingUnsupportedError, match=reason):
        enable_paged_attention(network)
    assert network.config._attn_implementation == attention


def test_a_model_whose_logits_come_out_wrong_keeps_its_own_cache(monkeypatch):
    attend = DecodeAttention.attend
    monkeypatch.setattr(DecodeAttention, "attend", lambda *arguments: 1.01 * attend(*arguments))
    with pytest.raises(PagingUnsupportedError, match="logits in a trial batch were off by"):
        enable_paged_attention(tiny_network())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_in_16_bits_does_not_fail_the_check(dtype):
    network = tiny_network().to(dtype)
    enable_paged_attention(network)
    assert network.config._attn_implementation == "mindread_paged"
