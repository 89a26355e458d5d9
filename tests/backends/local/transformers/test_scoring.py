"""The scores of given continuations, against plain forward passes."""

import math

import pytest
import torch

from pipeline.backends.local.transformers import shared_prefix
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.scoring import score_continuations
from pipeline.backends.local.transformers.shared_prefix import SHARED_PREFIX_ARCHITECTURES
from tests.support.tiny_networks import PROMPTS, ROOMY, prefill, tiny_network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("budget", [ROOMY, KVCacheBudget(2, 30)])
@pytest.mark.parametrize("architecture", SHARED_PREFIX_ARCHITECTURES)
@torch.inference_mode()
def test_continuations_of_many_prompts_equal_plain_forward_passes(
    architecture, budget, monkeypatch
):
    monkeypatch.setattr(shared_prefix, "_PREFILL_TOKENS_PER_PASS", 4)
    plain = tiny_network(architecture, sliding_window=None)
    continuations = [(3,), (1, 2), (1, 2, 4, 4, 1, 1, 2), (1, 3, 3), (2, frozenset({1, 4}))]

    def probability(prompt, continuation):
        if isinstance(continuation[-1], frozenset):
            return sum(
                probability(prompt, (*continuation[:-1], token)) for token in continuation[-1]
            )
        ids = torch.tensor([*prompt, *continuation])
        logs = plain(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        return logs[-len(continuation) :].sum().exp().item()

    by_prompt = [continuations[number % 2 :] for number in range(len(PROMPTS))]
    scores = score_continuations(
        prefill(tiny_network(architecture, sliding_window=None), PROMPTS), by_prompt, budget
    )
    for prompt, prompt_continuations, logs in zip(PROMPTS, by_prompt, scores, strict=True):
        expected = [probability(prompt, continuation) for continuation in prompt_continuations]
        assert list(map(math.exp, logs)) == pytest.approx(expected, rel=1e-3)
