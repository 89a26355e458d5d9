"""The scores of given continuations, against plain forward passes."""

import itertools

import pytest
import torch

from pipeline.backends.local.engine import TokenCounts
from pipeline.backends.local.transformers import paged_network as paged_module
from pipeline.backends.local.transformers import scoring
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.scoring import PagedScorer, score_natively
from tests.support.tiny_networks import PROMPTS, ROOMY, paged_network, plain_score, tiny_network

pytestmark = pytest.mark.slow

CONTINUATIONS = [(3,), (1, 2), (1, 2, 4, 4, 1, 1, 2), (1, 3, 3), (2, frozenset({1, 4}))]


def assert_plain(architecture, requests, scores):
    plain = tiny_network(architecture)
    for (prompt, continuations), logs in zip(requests, scores, strict=True):
        expected = [plain_score(plain, prompt, continuation) for continuation in continuations]
        assert logs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("budget", [ROOMY, KVCacheBudget(2, 21)])
@pytest.mark.parametrize("architecture", ["llama", "smollm3", "qwen3"])
@torch.inference_mode()
def test_continuations_of_many_prompts_equal_plain_forward_passes(
    architecture, budget, monkeypatch
):
    monkeypatch.setattr(paged_module, "TOKENS_PER_PASS", 4)
    monkeypatch.setattr(scoring, "_NODES_PER_SEGMENT", 3)
    requests = [(prompt, CONTINUATIONS[number % 2 :]) for number, prompt in enumerate(PROMPTS)]
    network = tiny_network(architecture)
    natively = [score_natively(network, request, budget, TokenCounts()) for request in requests]
    assert_plain(architecture, requests, natively)
    assert_plain(
        architecture, requests, PagedScorer(paged_network(network, budget)).score(requests)
    )


@torch.inference_mode()
def test_prompts_along_one_reply_cost_one_pass_over_it_and_one_copy_of_its_cache():
    reply = torch.randint(5, (900,), generator=torch.Generator().manual_seed(0)).tolist()
    requests = [([*reply[:length], 2, 2, 1], [(3,), (1, 4)]) for length in range(900, 0, -100)]
    counts = TokenCounts()
    paged = paged_network(tiny_network(), KVCacheBudget(1, max_tokens=1000), counts)
    assert_plain("llama", requests, PagedScorer(paged).score(requests))
    assert counts.read <= 900 + 9 * 4


@torch.inference_mode()
def test_a_wide_and_deep_tree_is_scored_in_one_pass():
    network = tiny_network()
    paged = paged_network(network)
    passes = []
    network.register_forward_hook(lambda *_: passes.append(1))
    requests = [(PROMPTS[0], list(itertools.product(range(5), repeat=4)))]
    assert_plain("llama", requests, PagedScorer(paged).score(requests))
    assert len(passes) == 1
