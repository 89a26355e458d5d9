"""Attention over the paged cache, against the same attention in float64."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from pipeline.backends.local.transformers.paged_attention import (
    DecodeAttention,
    PrefillAttention,
    TokenPlaces,
)
from pipeline.backends.local.transformers.paged_cache import TOKENS_PER_BLOCK, PagedCache

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("key_bias", [0, 3, 30])  # the scores are about 9 times this
def test_large_scores_in_16_bits_cost_no_more_than_rounding_the_output(dtype, key_bias):
    torch.manual_seed(0)
    length, scale, direction = 200, 0.13, torch.randn(64)
    queries = (torch.randn(1, 8, 64) + direction).to(dtype)
    keys = (torch.randn(length, 2, 64) + key_bias * direction).to(dtype)
    values = torch.randn(length, 2, 64).to(dtype)
    by_head = (part.double().transpose(0, 1) for part in (queries, keys, values))
    exact = scaled_dot_product_attention(*by_head, scale=scale, enable_gqa=True).transpose(0, 1)

    cache = PagedCache(256)
    spans = cache.allocate(length)
    layer = cache.layer(0, keys, values)
    places = TokenPlaces(cache.places(spans), TOKENS_PER_BLOCK, keys.device)
    places.write(layer, keys, values)
    for attention in (
        DecodeAttention([spans], TOKENS_PER_BLOCK, keys.device),
        PrefillAttention(places, torch.ones(1, length, dtype=torch.bool)),
    ):
        outputs = attention.attend(layer, queries, scale)
        assert outputs.dtype == dtype
        assert (outputs - exact).norm() / exact.norm() < torch.finfo(dtype).eps / 2
