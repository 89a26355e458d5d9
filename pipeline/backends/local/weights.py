"""Where a local model's weights come from, and what its engine needs installed."""

import importlib.util
import os
from pathlib import Path

from pipeline.study.model import LocalModel

_EXTRAS = {"transformers": ("local", ("torch", "transformers")), "vllm": ("vllm", ("vllm",))}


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
        if os.path.isdir(folder):
            return str(folder.resolve())
    return model.model


def versioned_name(model: LocalModel, source: str, dtype: object) -> str:
    """With the hub's commit and the number type, so that a change under one name shows."""
    from huggingface_hub import try_to_load_from_cache

    name = model.model
    if not os.path.isdir(source):
        config = try_to_load_from_cache(source, "config.json", revision=model.revision)
        if isinstance(config, str):
            name += f"@{Path(config).parent.name[:12]}"
    return f"{name} {str(dtype).removeprefix('torch.')}"
