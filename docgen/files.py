"""The files that are generated, in whole or in part, and the text that each should have."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from docgen import ROOT
from docgen.commands import command_reference
from docgen.python_api import python_reference
from docgen.schema import study_schema
from docgen.study_keys import key_reference
from docgen.tables import column_reference, table_reference
from pipeline.operations.init import SCHEMA

# Any words after the name in a marker are the function's arguments.
_GENERATORS: dict[str, Callable[..., str]] = {
    "keys": key_reference,
    "commands": command_reference,
    "tables": table_reference,
    "columns": column_reference,
    "python": python_reference,
}
_GENERATED_PART = re.compile(r"<!-- generated: (.*?) -->\n.*?<!-- end -->", re.DOTALL)


def generated_files() -> dict[Path, str]:
    """Return the text that each generated file should have, by its path."""
    files = {SCHEMA: json.dumps(study_schema(), indent=1) + "\n"}
    for page in sorted((ROOT / "docs/reference").glob("*.md")):
        files[page] = _GENERATED_PART.sub(_fill, page.read_text())
    return files


def _fill(part: re.Match[str]) -> str:
    name, *arguments = part[1].split()
    return f"<!-- generated: {part[1]} -->\n{_GENERATORS[name](*arguments)}\n<!-- end -->"
