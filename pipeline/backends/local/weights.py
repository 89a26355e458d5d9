"""Where a local model's weights come from, and what its engine needs installed."""

import importlib.util
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.model_entry import LocalModel

_EXTRAS = {"transformers": ("local", ("torch", "transformers")), "vllm": ("vllm", ("vllm",))}
_GGUF_NAME = re.compile(r"[-_.]gguf(:.*)?$", re.IGNORECASE)
_ADAPTER_FILES = ["adapter_*", "*.json", "*.jinja", "*.model", "*.txt", "*.py"]
MERGE_IT = "merge it into its base model with PEFT's `merge_and_unload`, and name the saved folder"


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter, as PEFT saves it."""

    folder: Path
    rank: int  # its highest
    commit: str | None


@dataclass(frozen=True)
class Weights:
    source: str  # a folder or a hub name; with an adapter, its base model's
    revision: str | None
    adapter: Adapter | None = None

    @property
    def tokenizer(self) -> tuple[str, str | None]:
        """Its source and revision. A fine-tune may bring its own, with another chat template."""
        if self.adapter and (self.adapter.folder / "tokenizer_config.json").exists():
            return str(self.adapter.folder), None
        return self.source, self.revision

    def folder(self) -> Path | None:
        """Where the files are. For a hub name, only once they have been fetched."""
        from huggingface_hub import try_to_load_from_cache

        if os.path.isdir(self.source):
            return Path(self.source)
        for name in ("config.json", "params.json"):  # the second is Mistral's
            config = try_to_load_from_cache(self.source, name, revision=self.revision)
            if isinstance(config, str):
                return Path(config).parent
        return None

    def versioned_name(self, name: str, dtype: object, has_rounded_logits: bool = False) -> str:
        """With the hub's commit and the number type, so that a change under one name shows."""
        if self.adapter:
            name += f"@{self.adapter.commit[:12]}" if self.adapter.commit else ""
            name += f" on {Path(self.source).name if os.path.isdir(self.source) else self.source}"
        if not os.path.isdir(self.source) and (folder := self.folder()):
            name += f"@{folder.name[:12]}"
        if has_rounded_logits:
            name += " (16-bit logits)"
        return f"{name} {str(dtype).removeprefix('torch.')}"


def missing_extra(backend: str) -> str | None:
    extra, modules = _EXTRAS[backend]
    if all(importlib.util.find_spec(module) for module in modules):
        return None
    return (
        f"the {backend} backend needs the `{extra}` extra; in a mindread checkout, run: "
        f'pip install ".[{extra}]"'
    )


def weights_source(model: LocalModel, study_folder: Path) -> str:
    """A folder by its full path, since workers run elsewhere; otherwise the hub name."""
    for base in (study_folder, Path.cwd()):
        folder = base / os.path.expanduser(model.model)
        if os.path.exists(folder):
            return str(folder.resolve())
    return model.model


def find_weights(model: LocalModel, source: str) -> Weights:
    if _is_gguf(source) and "gguf_file" not in model.engine:
        raise Failure(
            Kind.MODEL_STOPPED,
            "it is in GGUF format; serve it with llama.cpp's `llama-server`, and give this model "
            "`backend: openai` and that server's `base_url`",
        )
    if os.path.isfile(source):
        raise Failure(Kind.MODEL_STOPPED, f"{source} is a file; name the model's whole folder")
    if os.path.isabs(source) and not os.path.isdir(source):
        raise Failure(
            Kind.MODEL_STOPPED,
            f"the worker's node has no folder {source}; put the model there, or use a hub name",
        )
    folder = _adapter_folder(model, source)
    if folder is None:
        return Weights(source, model.revision)
    config = json.loads((folder / "adapter_config.json").read_text())
    if config.get("peft_type", "LORA") != "LORA" or config.get("alora_invocation_tokens"):
        raise Failure(Kind.MODEL_STOPPED, f"it is an adapter other than a plain LoRA; {MERGE_IT}")
    rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
    adapter = Adapter(folder, rank, commit=None if os.path.isdir(source) else folder.name)
    return Weights(_base_of(folder, config), config.get("revision"), adapter)


def _is_gguf(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        return any(path.glob("*.gguf")) and not any(
            file.suffix in (".safetensors", ".bin") for file in path.iterdir()
        )
    if path.is_file():
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    return bool(_GGUF_NAME.search(source))


def _adapter_folder(model: LocalModel, source: str) -> Path | None:
    from huggingface_hub import snapshot_download
    from transformers.utils import find_adapter_config_file

    if os.path.isdir(source):
        return Path(source) if Path(source, "adapter_config.json").exists() else None
    access = {key: model.engine[key] for key in model.engine.keys() & {"token", "cache_dir"}}
    try:
        if find_adapter_config_file(source, revision=model.revision, **access) is None:
            return None
    except OSError:  # the engine may have other ways to it, and says why if it has none
        return None
    return Path(
        snapshot_download(source, revision=model.revision, allow_patterns=_ADAPTER_FILES, **access)
    )


def _base_of(adapter: Path, config: dict[str, Any]) -> str:
    base = str(config.get("base_model_name_or_path") or "")
    if base and (beside := adapter.parent / base).is_dir():
        return str(beside.resolve())
    if not base or base.startswith(("/", ".")):
        raise Failure(
            Kind.MODEL_STOPPED,
            f"its adapter's base model `{base}` is not on the worker's node; set "
            "`base_model_name_or_path` in adapter_config.json to a hub name or a full path",
        )
    return base
