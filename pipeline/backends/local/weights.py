"""Find a local model's weights, in a folder or on the Hugging Face hub, perhaps under a LoRA adapter.

A "source" is either a folder's full path or a name on the hub. This module imports no torch, so the
main process can use it on a machine that runs no models.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.model_entry import LocalModel

MERGE_ADAPTER_ADVICE = (
    "merge it into its base model with PEFT's `merge_and_unload`, and name the saved folder"
)
_GGUF_HUB_NAME = re.compile(r"[-_.]gguf(:.*)?$", re.IGNORECASE)  # as in `Smol-GGUF:Q4_K_M`
# The files to download of an adapter's repository: the adapter itself, and any tokenizer.
_ADAPTER_FILES = ["adapter_*", "*.json", "*.jinja", "*.model", "*.txt", "*.py"]
_SHORT_COMMIT_LENGTH = 12


@dataclass(frozen=True)
class LoraAdapter:
    """A LoRA adapter, as PEFT saves it."""

    folder: Path
    max_rank: int  # over all its layers
    commit: str | None  # None unless it came from the hub


@dataclass(frozen=True)
class ModelWeights:
    """Where a model's weights are. With an adapter, `source` and `revision` are its base model's."""

    source: str
    revision: str | None
    adapter: LoraAdapter | None = None

    def tokenizer_location(self) -> tuple[str, str | None]:
        """Return the tokenizer's source and revision.

        An adapter may bring a tokenizer of its own, with another chat template.
        """
        if self.adapter and (self.adapter.folder / "tokenizer_config.json").exists():
            return str(self.adapter.folder), None
        return self.source, self.revision

    def folder(self) -> Path | None:
        """Return the folder that holds the files, or None for a hub model not yet downloaded."""
        from huggingface_hub import try_to_load_from_cache

        if os.path.isdir(self.source):
            return Path(self.source)
        for file_name in ("config.json", "params.json"):  # the second is Mistral's
            cached_file = try_to_load_from_cache(self.source, file_name, revision=self.revision)
            if isinstance(cached_file, str):
                return Path(cached_file).parent
        return None

    def versioned_name(self, name: str, dtype: object, has_rounded_logits: bool = False) -> str:
        """Return `name` with its hub commits and its dtype, so that a change under one name shows.

        An example is `my-lora on org/base@0123456789ab bfloat16`. `has_rounded_logits` says that the
        output layer does not run in float32. The dtype must stay last, because
        sampling/local/stored_dtype.py reads it back from the stored name.
        """
        is_from_hub = not os.path.isdir(self.source)
        if self.adapter:
            if self.adapter.commit:
                name += f"@{self.adapter.commit[:_SHORT_COMMIT_LENGTH]}"
            base_name = self.source if is_from_hub else Path(self.source).name
            name += f" on {base_name}"
        snapshot = self.folder() if is_from_hub else None
        if snapshot:  # the hub's cache names each snapshot's folder after its commit
            name += f"@{snapshot.name[:_SHORT_COMMIT_LENGTH]}"
        if has_rounded_logits:
            name += " (16-bit logits)"
        return f"{name} {str(dtype).removeprefix('torch.')}"


def weights_source(model: LocalModel, study_folder: Path) -> str:
    """Return the source that a study means by a model's name.

    A folder is looked for beside the study, and then in the current folder. It is given by its full
    path, since workers run elsewhere. Any other name is taken for a name on the hub.
    """
    for parent in (study_folder, Path.cwd()):
        path = parent / os.path.expanduser(model.model)
        if os.path.exists(path):
            return str(path.resolve())
    return model.model


def find_weights(model: LocalModel, source: str) -> ModelWeights:
    """Return the weights at `source`, following an adapter to its base model.

    This runs on the worker's node. It raises a Failure for a source that no engine can load.
    """
    _check_source(model, source)
    adapter_folder = _find_adapter_folder(model, source)
    if adapter_folder is None:
        return ModelWeights(source, model.revision)

    config = json.loads((adapter_folder / "adapter_config.json").read_text())
    if config.get("peft_type", "LORA") != "LORA" or config.get("alora_invocation_tokens"):
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"it is an adapter other than a plain LoRA; {MERGE_ADAPTER_ADVICE}",
        )
    rank_by_layer = config.get("rank_pattern") or {}
    adapter = LoraAdapter(
        adapter_folder,
        max_rank=max([config["r"], *rank_by_layer.values()]),
        commit=None if os.path.isdir(source) else adapter_folder.name,
    )
    return ModelWeights(_base_model_source(adapter_folder, config), config.get("revision"), adapter)


def _check_source(model: LocalModel, source: str) -> None:
    """Raise a Failure for GGUF weights, a single file, or a folder that this node lacks."""
    if _is_gguf(source) and "gguf_file" not in model.engine:
        raise Failure(
            FailureKind.MODEL_STOPPED,
            "it is in GGUF format; serve it with llama.cpp's `llama-server`, and give this model "
            "`backend: openai` and that server's `base_url`",
        )
    if os.path.isfile(source):
        raise Failure(
            FailureKind.MODEL_STOPPED, f"{source} is a file; name the model's whole folder"
        )
    if os.path.isabs(source) and not os.path.isdir(source):
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"the worker's node has no folder {source}; put the model there, or use a hub name",
        )


def _is_gguf(source: str) -> bool:
    """Return whether a folder, a file or a hub name has weights only in llama.cpp's GGUF format."""
    path = Path(source)
    if path.is_dir():
        if not any(path.glob("*.gguf")):
            return False
        return not any(file.suffix in (".safetensors", ".bin") for file in path.iterdir())
    if path.is_file():
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    return bool(_GGUF_HUB_NAME.search(source))


def _find_adapter_folder(model: LocalModel, source: str) -> Path | None:
    """Return the folder of the adapter at `source`, downloaded if need be, or None."""
    from huggingface_hub import snapshot_download
    from transformers.utils import find_adapter_config_file

    if os.path.isdir(source):
        return Path(source) if Path(source, "adapter_config.json").exists() else None
    hub_options = {key: model.engine[key] for key in ("token", "cache_dir") if key in model.engine}
    try:
        config_file = find_adapter_config_file(source, revision=model.revision, **hub_options)
    except OSError:
        return None  # the engine may still be able to load it, and will say why if it cannot
    if config_file is None:
        return None
    folder = snapshot_download(
        source, revision=model.revision, allow_patterns=_ADAPTER_FILES, **hub_options
    )
    return Path(folder)


def _base_model_source(adapter_folder: Path, adapter_config: dict[str, Any]) -> str:
    """Return the source of an adapter's base model. A relative path starts beside the adapter."""
    base = str(adapter_config.get("base_model_name_or_path") or "")
    base_folder = adapter_folder.parent / base
    if base and base_folder.is_dir():
        return str(base_folder.resolve())
    if not base or base.startswith(("/", ".")):
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"its adapter's base model `{base}` is not on the worker's node; set "
            "`base_model_name_or_path` in adapter_config.json to a hub name or a full path",
        )
    return base
