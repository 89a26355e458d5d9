"""Refusing a checkpoint that lacks weights. Both libraries would run it on whatever is in memory."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import torch
import transformers
from safetensors import safe_open

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.weights import Weights


def refuse_missing(names: Collection[str]) -> None:
    if names:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        raise Failure(
            Kind.MODEL_STOPPED,
            f"its checkpoint lacks the weights of {min(names)}{others}; download or save it "
            "again, and check that its configuration belongs to it",
        )


def check_files(weights: Weights) -> None:
    """For vLLM, whose own check passes over linear layers, and over quantised models altogether."""
    folder = weights.folder()
    if folder is None or any(folder.glob("consolidated*.safetensors")):  # Mistral's own names
        return
    saved: set[str] = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            saved.update(map(_module_of, file.keys()))
    needed, tied = _modules_in_architecture(folder)
    missing = needed - saved
    if not saved or not saved <= needed | tied:
        # Some modules are renamed as they load, so judge only those whose like is in the files.
        kinds = set(map(_kind_of, saved))
        missing = {module for module in missing if _kind_of(module) in kinds}
    refuse_missing(missing)


def _modules_in_architecture(folder: Path) -> tuple[set[str], set[str]]:
    """Those with weights of their own, and those that share them. Both empty if unknown."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            network = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except Exception:  # vLLM runs models that transformers cannot build
        return set(), set()
    parameters = dict(network.named_parameters(remove_duplicate=False))
    uses = Counter(map(id, parameters.values()))
    tied = {_module_of(name) for name, value in parameters.items() if uses[id(value)] > 1}
    return set(map(_module_of, parameters)) - tied, tied


def _module_of(parameter: str) -> str:
    # Not the parameter itself, which each kind of quantisation names in its own way.
    return parameter.rpartition(".")[0]


def _kind_of(module: str) -> str:
    return re.sub(r"\.\d+\b", ".N", module)
