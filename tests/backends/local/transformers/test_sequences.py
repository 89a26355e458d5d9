"""Batches of sequences, with a model's own KV cache, against plain forward passes."""

import pytest
import torch

from pipeline.backends.local.transformers.paged_network import (
    PagingUnsupportedError,
    enable_paged_attention,
)
from pipeline.backends.local.transformers.sequences import prefill_native
from tests.support.tiny_networks import GEMMA_4, PROMPT, WINDOWED, long_rope, tiny_network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("mistral", WINDOWED),
        ("gemma2", WINDOWED),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("gemma4_text", GEMMA_4),
        ("mamba", {}),
        ("rwkv", {}),
        # Long rope starts within the prompt, at the first token after it, at the second, and later.
        *[("phi3", long_rope(len(PROMPT) + n)) for n in (-1, 0, 1, 2)],
    ],
)
@torch.inference_mode()
def test_a_batch_gives_the_logits_of_a_plain_forward_pass(architecture, changes):
    plain, model = tiny_network(architecture, **changes), tiny_network(architecture, **changes)
    with pytest.raises(PagingUnsupportedError):
        enable_paged_attention(model)
    prompt_batch = prefill_native(model, PROMPT).batch
    for _ in range(2):  # the prompt's batch is left as it was
        batch = prompt_batch.select(torch.tensor([0, 0]))
        batch.decode(torch.tensor([1, 4]))
        batch.select_in_place(torch.tensor([1, 0, 1]))
        logits = batch.decode(torch.tensor([2, 3, 4]))
        whole = torch.tensor([[*PROMPT, *ending] for ending in ([4, 2], [1, 3], [4, 4])])
        torch.testing.assert_close(logits, plain(whole).logits[:, -1], atol=1e-4, rtol=1e-4)
