"""Batches of sequences, with either kind of KV cache, against plain forward passes."""

import pytest
import torch

from pipeline.backends.local.transformers.shared_prefix import (
    SHARED_PREFIX_ARCHITECTURES,
    enable_shared_prefix,
)
from tests.support.tiny_networks import GEMMA_4, PROMPT, WINDOWED, long_rope, prefill, tiny_network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "changes", "shares"),
    [(name, {"sliding_window": None}, True) for name in SHARED_PREFIX_ARCHITECTURES]
    + [
        ("mistral", WINDOWED, False),
        ("gemma2", WINDOWED, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("gemma4_text", GEMMA_4, False),
        ("mamba", {}, False),
        ("rwkv", {}, False),
        # Long rope starts within the prompt, at the first token after it, at the second, and later.
        *[("phi3", long_rope(len(PROMPT) + n), False) for n in (-1, 0, 1, 2)],
    ],
)
@torch.inference_mode()
def test_a_batch_gives_the_logits_of_a_plain_forward_pass(architecture, changes, shares):
    plain, model = tiny_network(architecture, **changes), tiny_network(architecture, **changes)
    assert enable_shared_prefix(model) == shares
    prompt_batch = prefill(model).batch
    for _ in range(2):  # the prompt's batch is left as it was
        batch = prompt_batch.select(torch.tensor([0, 0]))
        batch.decode(torch.tensor([1, 4]))
        batch.select_in_place(torch.tensor([1, 0, 1]))
        logits = batch.decode(torch.tensor([2, 3, 4]))
        whole = torch.tensor([[*PROMPT, *ending] for ending in ([4, 2], [1, 3], [4, 4])])
        torch.testing.assert_close(logits, plain(whole).logits[:, -1], atol=1e-4, rtol=1e-4)
