"""The init operation, which writes the bundled starter study or the study that a store holds."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from pipeline.backends.model_facts import JOBS
from pipeline.errors import InputError, store_faults_as
from pipeline.operations import Location
from pipeline.sampling.preflight import describe_risk
from pipeline.study.file.load import as_store, load_study
from pipeline.study.file.stored import StoredStudy

# The JSON Schema of a study file. A copy goes beside each study, for editors to read offline.
SCHEMA = JOBS / "mindread.schema.json"
_SCHEMA_COMMENT = f"# yaml-language-server: $schema={SCHEMA.name}\n"


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """The options of `write_study`."""

    path: Path  # The file to write, or a folder in which to write study.yaml.
    from_store: Location | None = None  # Write this store's study. None writes the starter study.


@dataclass(frozen=True)
class WrittenStudy:
    """A study file that has just been written."""

    path: Path
    # A store may come from anyone. These name its models that could leak a key or run code.
    warnings: list[str]


@store_faults_as(InputError)
def write_study(options: InitOptions) -> WrittenStudy:
    """Write a study file, with its schema and any files of items beside it.

    No existing file is overwritten, except an earlier copy of the schema.
    """
    path = options.path / "study.yaml" if options.path.is_dir() else options.path
    if options.from_store is None:
        _write_new_files({path: (JOBS / "starter.yaml").read_bytes()})
        _write_schema_beside(path)
        return WrittenStudy(path, warnings=[])

    location = os.fspath(options.from_store)
    source = None if as_store(location) is None else load_study(location)
    if source is None or source.stored is None:
        raise InputError(f"--from: {location} is not a store. Give a store's folder.")
    if source.judging_only:
        raise InputError(f"--from: {location} holds no study, as its cells were imported.")
    warnings = []
    for model in source.study.all_models():
        risk = describe_risk(model)
        if risk:
            warnings.append(f"Check it first: model {model.name!r} {risk}.")
    _write_new_files(_study_files(source.stored, path))
    _write_schema_beside(path)
    return WrittenStudy(path, warnings)


def _write_schema_beside(study: Path) -> None:
    study.with_name(SCHEMA.name).write_bytes(SCHEMA.read_bytes())


def _write_new_files(contents: dict[Path, bytes]) -> None:
    """Write all the files, or none if any of them exists."""
    for path in contents:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already. Give another name.")
    for path, content in contents.items():
        path.write_bytes(content)


def _study_files(stored: StoredStudy, path: Path) -> dict[Path, bytes]:
    """Return the content of each file that a stored study needs, starting with the study at `path`.

    Each scenario's items (the cases that fill in its prompts) go to a JSON Lines file, since they
    may be too many for YAML.
    """
    study = {key: value for key, value in stored.content.items() if value not in (None, [], {})}
    item_files = {}
    for number, scenario in enumerate(study["scenarios"], 1):
        if scenario.get("items"):
            items_path = path.with_name(f"{path.stem}-items-{number}.jsonl")
            item_files[items_path] = msgspec.json.Encoder().encode_lines(scenario["items"])
            scenario["items"] = items_path.name  # This changes `study`, and `stored.content` too.
    study_text = _SCHEMA_COMMENT + yaml.safe_dump(study, allow_unicode=True, sort_keys=False)
    return {path: study_text.encode(), **item_files}
