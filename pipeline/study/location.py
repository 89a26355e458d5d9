"""Where a sweep's store goes."""

import os
from collections.abc import Set
from pathlib import Path
from urllib.parse import quote

from pipeline.errors import InputError
from pipeline.study.load import JOBS, StudySource
from pipeline.study.plan import Plan
from storage.layout import CellKey
from storage.schema import Catalog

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


def claim(catalog: Catalog, plan: Plan, sampled: Set[CellKey], location: str) -> None:
    """Note the study's file, and refuse a store that it shares only by that file's name."""
    source, owner = plan.source, catalog.study_file
    path = source.document.path and source.document.path.resolve()
    is_lasting = path and _RAYS_FOLDER not in path.parts and not path.is_relative_to(JOBS)
    ours = str(path) if is_lasting else None
    if ours and ours == owner:
        return
    has_owner = bool(sampled and owner and os.path.exists(owner))
    # With no owner, this file may be the same one, moved. It then has all the store's cells or,
    # if it was cut down, no others.
    cells = plan.study.cell_keys()
    is_unrelated = has_owner or not (sampled <= cells or cells <= sampled)
    if is_unrelated and source.out is None and not source.is_named:
        raise InputError(
            f"{location} holds the results of {owner if has_owner else 'another study'}, and "
            f"{path} would share it only by its file name. Give this study a `name` of its own, or "
            f"another --out. If it is the same study, say so with `name: {plan.study.name}`."
        )
    if not has_owner and sampled <= cells:
        catalog.study_file = ours
