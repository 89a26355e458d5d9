"""Packed linear layers, against plain ones."""

import gc
import sys
import weakref

import psutil
import pytest
import torch

from pipeline.backends.local.transformers.packed_linear import PackedLinear, pack_linear_layers
from tests.support.local_models import save_tiny
from tests.support.tiny_networks import PROMPT, load_engine, tiny_network

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN"),
]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "smollm3", "mamba"])
def test_a_packed_network_gives_the_same_logits_at_any_width(architecture):
    plain, packed = tiny_network(architecture), tiny_network(architecture)
    assert pack_linear_layers(packed) > 0
    for rows in (1, 5, 200):
        tokens = torch.tensor([PROMPT] * rows)
        with torch.inference_mode():
            torch.testing.assert_close(
                packed(tokens).logits, plain(tokens).logits, atol=1e-4, rtol=1e-4
            )


def test_the_plain_weights_are_freed_and_can_still_be_read():
    network = tiny_network()
    values = network.lm_head.weight.detach().clone()
    weight = weakref.ref(network.lm_head.weight)
    pack_linear_layers(network)
    assert weight() is None
    assert torch.equal(network.lm_head.weight, values)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_the_checkpoint_does_not_stay_mapped(tmp_path):
    engine = load_engine(save_tiny(tmp_path))
    gc.collect()
    assert isinstance(engine._network.lm_head, PackedLinear)
    assert not [area for area in psutil.Process().memory_maps() if str(tmp_path) in area.path]


def test_layers_that_would_be_computed_wrongly_stay_plain(monkeypatch):
    forward = PackedLinear.forward
    monkeypatch.setattr(PackedLinear, "forward", lambda self, inputs: 1.001 * forward(self, inputs))
    assert pack_linear_layers(tiny_network()) == 0
