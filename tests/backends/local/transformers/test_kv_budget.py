"""The KV-cache budget, against the size of each architecture's cache."""

import pytest

from pipeline.backends.local.transformers.kv_budget import measure_native_budget
from tests.support.tiny_networks import GEMMA_4, tiny_network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "changes", "row_bytes"),
    [  # of 2 tokens, in float32
        ("llama", {}, 2 * 4 * 2 * 2 * (8 + 8)),  # keys and values, 2 heads, each layer's width
        ("gemma4_text", GEMMA_4, 2 * 4 * 2 * 2 * (8 + 16)),
        ("mamba", {}, 4 * 2 * 32 * (4 + 16)),  # 2 layers, 32 channels, two states
        ("rwkv", {}, 4 * 2 * 32 * 5),
    ],
)
def test_the_budget_is_what_the_cache_really_takes(architecture, changes, row_bytes):
    budget = measure_native_budget(
        tiny_network(architecture, **changes), cache_bytes=200 * row_bytes
    )
    assert budget.rows_that_fit(2) == pytest.approx(100, abs=1)
