"""Where a sweep's store goes."""

import os
from collections.abc import Set
from pathlib import Path
from urllib.parse import quote

from pipeline.backends.model_facts import JOBS
from pipeline.errors import InputError
from pipeline.study.load import StudySource
from pipeline.study.plan import Plan
from storage import format_2
from storage.layout import CellKey
from storage.reader import Store

# Under a job, the current folder is Ray's temporary copy of the working directory, in here.
_RAYS_FOLDER = "runtime_resources"


def store_location(source: StudySource) -> str:
    out = source.out
    if out is None:
        if source.document.path is None and not source.is_named:
            raise InputError("Give the study a `name`, or give `out`, to say where results go.")
        folder = quote(source.study.name, safe=" ")
        if folder.startswith("."):
            folder = f"%2E{folder[1:]}"
        return str(Path.home() / "mindread" / folder)
    if not out.strip():
        raise InputError("--out is empty. Give a folder, or leave it out for ~/mindread/<study>.")
    if "://" in out or "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return out
    path = Path.home() / Path(out).expanduser()
    if _RAYS_FOLDER in path.parts:
        raise InputError(f"--out {out} is in Ray's temporary files. Give a folder that lasts.")
    return str(path)


def claim(plan: Plan, store: Store, sampled: Set[CellKey]) -> Path | None:
    """Refuse a default store that this study would share with another only by its file's name.

    Return the study's path if it is to be recorded as the store's owner.
    """
    source, owner = plan.source, _owner_of(store)
    path = source.document.path and source.document.path.resolve()
    is_lasting = path and _RAYS_FOLDER not in path.parts and not path.is_relative_to(JOBS)
    ours = path if is_lasting else None
    if ours and ours == owner:
        return ours
    has_owner = bool(sampled and owner and os.path.exists(owner))
    # With no owner, this file may be the same one, moved. It then has all the store's cells or,
    # if it was cut down, no others.
    cells = plan.study.cell_keys()
    is_unrelated = has_owner or not (sampled <= cells or cells <= sampled)
    if is_unrelated and source.out is None and not source.is_named:
        raise InputError(
            f"{store.files.location} holds the results of "
            f"{owner if has_owner else 'another study'}, and {path} would share it only by its "
            "file name. Give this study a `name` of its own, or another --out. If it is the same "
            f"study, say so with `name: {plan.study.name}`."
        )
    if has_owner:
        return owner
    return ours if sampled <= cells else None


def record_owner(store: Store, study_file: Path | None) -> None:
    if study_file and (record := _owner_record(store)):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_bytes(os.fsencode(study_file))


def _owner_of(store: Store) -> Path | None:
    if (record := _owner_record(store)) is None or not store.exists():
        return None
    if store.format() < 3:
        recorded = format_2.study_file(store.files)
        return Path(recorded) if recorded else None
    return Path(os.fsdecode(record.read_bytes())) if record.exists() else None


def _owner_record(store: Store) -> Path | None:
    """Return the file that names a default store's study. It lies outside, as stores are shared."""
    location = Path(store.files.location)
    is_default = location.parent == Path.home() / "mindread"
    return location.parent / ".owners" / location.name if is_default else None
