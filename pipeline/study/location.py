"""Where a sweep's store goes."""

import os
from pathlib import Path
from urllib.parse import quote

from pipeline.errors import InputError


def store_location(out: str | None, study_name: str) -> str:
    if out is None:
        folder = quote(study_name, safe=" ")
        if folder.startswith("."):
            folder = f"%2E{folder[1:]}"
        return str(Path.home() / "mindread" / folder)
    if not out.strip():
        raise InputError("--out is empty. Give a folder, or leave it out for ~/mindread/<study>.")
    if "://" in out or "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return out
    # A job's current folder is Ray's temporary copy of the working directory.
    path = Path.home() / Path(out).expanduser()
    if "runtime_resources" in path.parts:
        raise InputError(f"--out {out} is in Ray's temporary files. Give a folder that lasts.")
    return str(path)
