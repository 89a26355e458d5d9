"""Where a sweep's store goes, and which study file a store in the default folder belongs to.

By default a store is ~/mindread/<study name>, and a study is named after its file. Two unrelated
files that are both called study.yaml would so share a store. To prevent that, the path of the file
that such a store belongs to, its owner, is recorded beside it.
"""

import os
from collections.abc import Set
from pathlib import Path
from urllib.parse import quote

from pipeline.backends.model_facts import JOBS
from pipeline.errors import InputError
from pipeline.study.file.load import LoadedStudy
from pipeline.study.plan.planner import Plan
from storage import format_2
from storage.layout import CellKey
from storage.reader import Store

# Under a Ray job, the current folder is a temporary copy of the working directory, inside this one.
_RAY_TEMPORARY_FOLDER = "runtime_resources"
_FIRST_FORMAT_WITH_OWNER_FILES = 3


def store_location(source: LoadedStudy) -> str:
    """Return the folder or the URI of the study's store: --out, or else the default."""
    out = source.out
    if out is None:
        return _default_location(source)
    if not out.strip():
        raise InputError("--out is empty. Give a folder, or leave it out for ~/mindread/<study>.")
    is_ray_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if "://" in out or not is_ray_job:
        return out
    # A job's current folder does not last, so a relative path starts from the home folder.
    path = Path.home() / Path(out).expanduser()
    if _RAY_TEMPORARY_FOLDER in path.parts:
        raise InputError(f"--out {out} is in Ray's temporary files. Give a folder that lasts.")
    return str(path)


def check_owner(plan: Plan, store: Store, sampled: Set[CellKey]) -> Path | None:
    """Refuse a default store that this study would share with another only by its file's name.

    `sampled` are the cells (model, scenario and variant) that have results and that a study file
    still lists. Return the study file for `record_owner` to record, or None if there is none.
    """
    source = plan.source
    path = source.document.path.resolve() if source.document.path else None
    study_file = path if path and _can_be_an_owner(path) else None
    owner = _recorded_owner(store)
    if study_file and study_file == owner:
        return owner

    has_other_owner = bool(sampled) and owner is not None and os.path.exists(owner)
    # If the owner is gone, this file may be the same one, moved. It then has all the store's cells
    # or, if it was cut down, no others.
    study_cells = plan.study.cell_keys()
    has_all_sampled_cells = sampled <= study_cells
    may_have_moved = has_all_sampled_cells or study_cells <= sampled
    is_unrelated = has_other_owner or not may_have_moved
    user_chose_the_store = source.out is not None or source.has_explicit_name
    if is_unrelated and not user_chose_the_store:
        raise InputError(
            f"{store.files.location} holds the results of "
            f"{owner if has_other_owner else 'another study'}, and {path} would share it only by "
            "its file name. Give this study a `name` of its own, or another --out. If it is the "
            f"same study, say so with `name: {plan.study.name}`."
        )
    if has_other_owner:
        return owner
    return study_file if has_all_sampled_cells else None


def record_owner(store: Store, study_file: Path | None) -> None:
    """Record the file as the store's owner, if there is one and the store is in the default folder."""
    owner_file = _owner_file(store)
    if study_file and owner_file:
        owner_file.parent.mkdir(parents=True, exist_ok=True)
        owner_file.write_bytes(os.fsencode(study_file))


def _default_location(source: LoadedStudy) -> str:
    """Return ~/mindread/<study name>, with the name escaped so that it is one visible folder."""
    if source.document.path is None and not source.has_explicit_name:
        raise InputError("Give the study a `name`, or give `out`, to say where results go.")
    folder = quote(source.study.name, safe=" ")
    if folder.startswith("."):
        folder = f"%2E{folder[1:]}"
    return str(_default_parent() / folder)


def _default_parent() -> Path:
    return Path.home() / "mindread"


def _can_be_an_owner(path: Path) -> bool:
    """Return whether a study file is the user's own: neither bundled nor a job's temporary copy."""
    return _RAY_TEMPORARY_FOLDER not in path.parts and not path.is_relative_to(JOBS)


def _recorded_owner(store: Store) -> Path | None:
    """Return the study file that a store in the default folder belongs to, if one is recorded."""
    owner_file = _owner_file(store)
    if owner_file is None or not store.exists():
        return None
    if store.format() < _FIRST_FORMAT_WITH_OWNER_FILES:
        recorded_in_store = format_2.study_file(store.files)
        return Path(recorded_in_store) if recorded_in_store else None
    if not owner_file.exists():
        return None
    return Path(os.fsdecode(owner_file.read_bytes()))


def _owner_file(store: Store) -> Path | None:
    """Return the file that holds the owner's path, or None if the store is not in the default folder.

    It lies outside the store, since stores are shared and the path is the user's own business.
    """
    location = Path(store.files.location)
    if location.parent != _default_parent():
        return None
    return location.parent / ".owners" / location.name
