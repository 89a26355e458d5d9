"""Everything that a user can do, with each operation written once.

An operation takes one options object, returns what it did, and raises InputError or SweepError.
It never prints, exits or handles signals: the command line and the Python API are the adapters
that do. The types below are the forms in which users give their arguments.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

# A path, or the s3:// address of a store.
Location = str | os.PathLike[str]
# A study file, a bundled study's name, a store, or a dict with the keys of a study file.
StudyInput = Location | Mapping[str, Any]
# One name or several. Each string may itself hold several names with commas between them.
NameList = str | Sequence[str]
