"""Checkpoints that lack weights are refused, for either engine."""

import pytest
from safetensors.torch import load_file, save_file

from pipeline.backends.failure import Failure
from pipeline.backends.local.checkpoint import check_checkpoint_files
from pipeline.backends.local.weights import ModelWeights
from tests.support.local_models import drop_weights, save_tiny
from tests.support.tiny_networks import load_engine

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("part", ["layers.1.", "layers.0.mlp.up_proj", "lm_head"])
def test_missing_weights_are_an_error(tmp_path, part):
    drop_weights(save_tiny(tmp_path), part)
    with pytest.raises(Failure, match=f"lacks the weights of .*{part}"):
        load_engine(tmp_path)
    with pytest.raises(Failure, match=f"lacks the weights of .*{part}"):
        check_checkpoint_files(ModelWeights(str(tmp_path), None))


def test_missing_weights_are_found_under_a_quantisers_names(tmp_path):
    file = save_tiny(tmp_path) / "model.safetensors"
    weights = load_file(file)
    save_file(
        {n.replace("proj.weight", "proj.qweight"): w.clone() for n, w in weights.items()}, file
    )
    check_checkpoint_files(ModelWeights(str(tmp_path), None))
    drop_weights(tmp_path, "layers.1.self_attn")
    with pytest.raises(Failure, match=r"layers\.1\.self_attn\.k_proj and 3 more"):
        check_checkpoint_files(ModelWeights(str(tmp_path), None))
