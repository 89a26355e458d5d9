"""Writing a study file to start from: the bundled starter, or the study that a store holds."""

import os
from pathlib import Path

import msgspec
import yaml

from pipeline.backends.model_facts import JOBS
from pipeline.errors import InputError
from pipeline.sampling.permission import risk_of
from pipeline.study.load import load_study, store_named
from pipeline.study.stored import Stored


def write_study(path: Path, store: str | os.PathLike[str] | None) -> list[str]:
    """Gives a warning for each thing that the store's study would need permission for."""
    files, risks = {path: (JOBS / "starter.yaml").read_bytes()}, []
    if store is not None:
        if store_named(store) is None or (source := load_study(store)).stored is None:
            raise InputError(f"--from: {os.fspath(store)} is not a store. Give a store's folder.")
        files = _files_of(source.stored, path)
        risks = [
            f"Check it first: model {model.name!r} {risk}."
            for model in source.study.models
            if (risk := risk_of(model))
        ]
    for taken in filter(os.path.lexists, files):
        raise InputError(f"{taken} exists already. Give another name.")
    for file, content in files.items():
        file.write_bytes(content)
    return risks


def _files_of(stored: Stored, path: Path) -> dict[Path, bytes]:
    """The study, and a file for each scenario's items, which may be too many for YAML."""
    content = {key: value for key, value in stored.content.items() if value not in (None, [])}
    files = {}
    for number, scenario in enumerate(content["scenarios"], 1):
        if items := scenario.get("items"):
            file = path.with_name(f"{path.stem}-items-{number}.jsonl")
            files[file], scenario["items"] = msgspec.json.Encoder().encode_lines(items), file.name
    return {path: yaml.safe_dump(content, allow_unicode=True, sort_keys=False).encode()} | files
