"""Importing this module checks that no file of the user's shadows one of mindread's packages."""

from importlib.util import find_spec
from pathlib import Path

from mindread_launcher import INSTALL_FOLDER, PACKAGES


def _check_not_shadowed(package: str) -> None:
    """Raise ImportError, naming the file, if Python would import the package from elsewhere."""
    spec = find_spec(package)
    if spec is None or not spec.origin:
        return
    if Path(spec.origin).parent.resolve() != Path(INSTALL_FOLDER, package).resolve():
        raise ImportError(
            f"{spec.origin} hides mindread's own `{package}` package. Rename it, work from another "
            "folder, or use the `mindread` command, which is not affected."
        )


for _package in PACKAGES:
    _check_not_shadowed(_package)
