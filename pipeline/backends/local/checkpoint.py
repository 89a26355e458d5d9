"""Refuse a checkpoint that lacks some of its weights.

Both transformers and vLLM would run such a model, on whatever values happen to be in memory.
"""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from safetensors import safe_open

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.weights import ModelWeights


class _ArchitectureModules(NamedTuple):
    """The names of the modules that have weights."""

    untied: set[str]  # a checkpoint must hold these
    tied: set[str]  # these share their weights, so a checkpoint may hold only one of them


def refuse_missing_weights(missing_names: Collection[str]) -> None:
    """Raise a Failure that names the missing weights, if there are any."""
    if not missing_names:
        return
    others = f" and {len(missing_names) - 1:,} more" if len(missing_names) > 1 else ""
    raise Failure(
        FailureKind.MODEL_STOPPED,
        f"its checkpoint lacks the weights of {min(missing_names)}{others}; download or save it "
        "again, and check that its configuration belongs to it",
    )


def check_checkpoint_files(weights: ModelWeights) -> None:
    """Raise a Failure if the safetensors files lack a module that the architecture needs.

    This is for vLLM, whose own check skips linear layers, and skips quantised models
    altogether. A checkpoint that cannot be compared with its architecture passes.
    """
    folder = weights.folder()
    if folder is None:
        return
    if any(folder.glob("consolidated*.safetensors")):
        return  # Mistral's own format has other names for the modules
    saved: set[str] = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            saved.update(map(_module_name, file.keys()))

    expected = _architecture_modules(folder)
    missing = expected.untied - saved
    uses_expected_names = bool(saved) and saved <= expected.untied | expected.tied
    if not uses_expected_names:
        # Some modules are renamed as they load. So a module counts as missing only if the files
        # have the same module of another layer.
        saved_patterns = set(map(_without_layer_numbers, saved))
        missing = {name for name in missing if _without_layer_numbers(name) in saved_patterns}
    refuse_missing_weights(missing)


def _architecture_modules(folder: Path) -> _ArchitectureModules:
    """Build the model without weights, and list its modules. List none if it cannot be built."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            network = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except Exception:  # vLLM runs some models that transformers cannot build
        return _ArchitectureModules(untied=set(), tied=set())
    parameters = dict(network.named_parameters(remove_duplicate=False))
    uses = Counter(map(id, parameters.values()))
    tied = {_module_name(name) for name, tensor in parameters.items() if uses[id(tensor)] > 1}
    return _ArchitectureModules(untied=set(map(_module_name, parameters)) - tied, tied=tied)


def _module_name(parameter_name: str) -> str:
    """Return `a.b` for `a.b.weight`.

    Modules are compared, not parameters, since each kind of quantisation renames the parameters.
    """
    return parameter_name.rpartition(".")[0]


def _without_layer_numbers(module_name: str) -> str:
    """Return `layers.N.mlp` for `layers.3.mlp`."""
    return re.sub(r"\.\d+\b", ".N", module_name)
