"""Refuses, by name, a file of the user's that Python would import in place of one of ours."""

from importlib.util import find_spec
from pathlib import Path

from mindread_launcher import FOLDER, PACKAGES

for _name in PACKAGES:
    _found = find_spec(_name)
    if (
        _found
        and _found.origin
        and Path(_found.origin).parent.resolve() != Path(FOLDER, _name).resolve()
    ):
        raise ImportError(
            f"{_found.origin} hides mindread's own `{_name}` package. Rename it, work from another "
            "folder, or use the `mindread` command, which is not affected."
        )
