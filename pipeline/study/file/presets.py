"""The bundled studies and entries in jobs/, and filling them into a study that names them.

A preset is a bundled model, scenario or variant. A study may give just its name, or give it as
`preset:` beside the keys that it changes. A scenario's `wordings` are further phrasings of its
prompts, and its `items` are the rows of a table that fill their placeholders.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.backends.model_facts import bundled_files
from pipeline.config.fields import suggestion
from pipeline.config.yaml_text import ConfigDocument

ENTRY_LISTS = ("models", "scenarios", "variants")
# A study changes these mappings of a preset key by key. It replaces any other value whole.
_MERGED_KEYS = ("sampling", "engine", "metadata", "headers")
FILE_KEYS = ("items", "reference")  # the keys of a scenario whose value may be a file's name


def expand_entries(
    document: ConfigDocument, content: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Return a study's content with its presets filled in, and full paths to the files that it names.

    Anything malformed is passed on for validation to report. `document` is for error messages.
    """
    expanded = dict(content)
    with_wordings = content.get("wordings") is not None
    for kind in ENTRY_LISTS:
        if not isinstance(content.get(kind), list | tuple):
            continue
        expanded[kind] = []
        for index, entry in enumerate(content[kind]):
            entry = expand_preset(entry, document, kind, index, with_wordings=with_wordings)
            expanded[kind].append(with_items_path(entry, folder))
    return expanded


def expand_preset(
    entry: Any, document: ConfigDocument, kind: str, index: int, *, with_wordings: bool
) -> Any:
    """Return an entry with its preset filled in, or unchanged if it names none.

    The entry is at `index` in the document's list of this `kind`. A bundled scenario keeps its
    further wordings only if `with_wordings` is true.
    """
    if isinstance(entry, str):
        entry = {"preset": entry}
    has_only_a_name = isinstance(entry, dict) and entry.keys() == {"name"}
    if has_only_a_name and str(entry["name"]) in bundled_files(kind):
        entry = {"preset": entry["name"]}
    if not isinstance(entry, dict) or "preset" not in entry:
        return entry

    changes = dict(entry)
    name = str(changes.pop("preset"))
    files = bundled_files(kind)
    if name not in files:
        fix = suggestion(name, list(files))
        problem = f"no bundled {kind.removesuffix('s')} is called `{name}`; {fix}"
        raise document.error((kind, index), problem)
    preset = dict(_read_preset(files[name]))
    for key in _MERGED_KEYS:
        if isinstance(changes.get(key), dict):
            changes[key] = preset.get(key, {}) | changes[key]
    # The bundled wordings would not fit a prompt that the study has replaced.
    replaces_a_prompt = "actor" in changes or "mentalizer" in changes
    if replaces_a_prompt or not with_wordings:
        preset.pop("wordings", None)
    return preset | changes


def with_items_path(entry: Any, folder: Path) -> Any:
    """Return the entry with each file's name, under `items` or `reference`, as a path from here."""
    if not isinstance(entry, dict):
        return entry
    names = {key: entry[key] for key in FILE_KEYS if isinstance(entry.get(key), str | os.PathLike)}
    return entry | {key: folder / os.path.expanduser(name) for key, name in names.items()}


@cache
def _read_preset(path: Path) -> dict[str, Any]:
    """Return a preset's keys, named after its file by default. The result is shared, so copy it."""
    return {"name": path.stem, **ConfigDocument(path).content}
