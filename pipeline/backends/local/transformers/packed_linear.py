"""Run a model's linear layers on the CPU with weights that are laid out once for oneDNN.

`F.linear` lays its weights out anew on every call. That takes most of a decoding step, which
multiplies only a few rows. Packing changes the order of the weights in memory, and no value.
"""

import ctypes
import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

# oneDNN picks a layout for this many rows. Any other number of rows can use it too.
_TYPICAL_ROWS = 32
# By dtype, how far a packed layer's output may be from the plain one's, relative to its size.
_TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2, torch.float16: 2e-3}
_ROWS_TO_CHECK = 3


class PackedLinear(torch.nn.Module):
    """Stands in for a `torch.nn.Linear`, and holds its weights in packed form only."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.in_features = layer.in_features
        self.out_features = layer.out_features
        self.bias = None if layer.bias is None else layer.bias.detach().clone()
        self._weight: Tensor = torch.ops.mkldnn._reorder_linear_weight(
            layer.weight.detach(), _TYPICAL_ROWS
        )
        self._forward_pre_hooks = layer._forward_pre_hooks
        self._forward_hooks = layer._forward_hooks

    @property
    def weight(self) -> Tensor:
        """The plain weights. A layer whose model reads them, as Mamba does, is unpacked for good."""
        if self._weight.is_mkldnn:
            self._weight = self._weight.to_dense()
        return self._weight

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._weight.is_mkldnn or not inputs.numel():
            return linear(inputs, self.weight, self.bias)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            inputs, self._weight, self.bias, "none", [], ""
        )
        return outputs


def pack_linear_layers(network: Any) -> int:
    """Pack each plain linear layer on the CPU that oneDNN computes correctly. Return how many.

    Layers are replaced one at a time, so only one is ever held twice. An output layer that shares
    the input embeddings gets a copy of its own, since packed rows cannot be looked up.
    """
    if not torch.backends.mkldnn.is_available():
        return 0
    names = [name for name, module in network.named_modules() if _is_plain_cpu_layer(module)]
    works_by_kind: dict[tuple[Any, ...], bool] = {}
    packed_count = 0
    for name in names:
        layer = network.get_submodule(name)
        kind = (layer.weight.shape, layer.weight.dtype, layer.bias is None)
        if kind not in works_by_kind:
            works_by_kind[kind] = _packs_correctly(layer)
        if works_by_kind[kind]:
            network.set_submodule(name, PackedLinear(layer))
            packed_count += 1
    if packed_count:
        _release_checkpoint(network)
        _return_freed_memory()
    return packed_count


def _is_plain_cpu_layer(module: Any) -> bool:
    """Return whether this is a linear layer that is neither quantised nor offloaded."""
    return (
        type(module) is torch.nn.Linear
        and "forward" not in vars(module)
        and type(module.weight) is torch.nn.Parameter
        and module.weight.device.type == "cpu"
        and module.weight.dtype in _TOLERANCES
    )


@torch.no_grad()
def _packs_correctly(layer: torch.nn.Linear) -> bool:
    """Return whether this torch, on this processor, gives the layer's outputs once it is packed."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(_ROWS_TO_CHECK, layer.in_features, generator=generator)
    inputs = inputs.to(layer.weight.dtype)
    try:
        outputs = PackedLinear(layer).forward(inputs).float()
    except (AttributeError, RuntimeError):  # the operators are private, and not for every dtype
        return False
    expected = linear(inputs, layer.weight, layer.bias).float()
    return bool((outputs - expected).norm() <= _TOLERANCES[layer.weight.dtype] * expected.norm())


def _return_freed_memory() -> None:
    """Give the plain weights' memory back to the system. glibc would keep much of it for reuse."""
    if sys.platform == "linux":
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim is not None:
            trim(0)


def _release_checkpoint(network: Any) -> None:
    """Copy the weights that remain, since any one of them keeps a mapped checkpoint open.

    The pages of the packed layers would otherwise stay resident too.
    """
    for weight in network.parameters():
        is_plain = type(weight) is torch.nn.Parameter and weight.device.type == "cpu"
        # Memory that torch allocated itself is resizable, and a file's is not.
        if is_plain and not weight.untyped_storage().resizable():
            weight.data = weight.data.clone()
