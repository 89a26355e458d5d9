"""The reference of a study file's keys, from the pydantic models that validate them."""

from functools import cache
from typing import Any, Literal, get_args, get_origin

import griffe

from docgen import ROOT
from pipeline.config.fields import StrictEntry
from pipeline.study.file.study import Study


@cache
def _source_tree() -> Any:
    """Return the parsed source. Python itself discards the docstring below a field."""
    return griffe.load("pipeline", search_paths=[ROOT], allow_inspection=False)


def describe_key(entry: type[StrictEntry], key: str) -> str:
    """Return the docstring of a field, on one line, with any default that it does not mention."""
    owner = next(base for base in entry.__mro__ if key in vars(base).get("__annotations__", {}))
    module = owner.__module__.removeprefix("pipeline.")
    docstring = _source_tree()[f"{module}.{owner.__name__}.{key}"].docstring
    if docstring is None:
        raise ValueError(f"{owner.__name__}.{key} has no docstring. Write one below the field.")
    description = " ".join(docstring.value.split())
    default = entry.model_fields[key].default
    if isinstance(default, tuple):
        default = list(default)
    elif not isinstance(default, int | float | str) or default is False:
        return description
    return f"{description} Default: `{str(default).lower()}`."


def entry_types() -> dict[str, type[StrictEntry]]:
    """Return every kind of entry that a study can hold, by the name of its class."""
    found: dict[str, type[StrictEntry]] = {Study.__name__: Study}
    waiting = StrictEntry.__subclasses__()
    while waiting:
        entry = waiting.pop()
        found[entry.__name__] = entry
        waiting += entry.__subclasses__()
    return found


def key_reference(name: str, base_name: str | None = None) -> str:
    """Return a Markdown list of an entry's keys, without any that it inherits from `base_name`."""
    entry = entry_types()[name]
    inherited = entry_types()[base_name].model_fields if base_name else {}
    fields = entry.model_fields
    lines = []
    # The keys that must be given come first.
    for key in sorted(fields, key=lambda key: not fields[key].is_required()):
        if key in inherited:
            continue
        line = f"- `{key}`: {describe_key(entry, key)}"
        choices = _choices(fields[key].annotation)
        if choices:
            line += f" It takes {', '.join(f'`{choice}`' for choice in choices)}."
        lines.append(line)
    return "\n".join(lines)


def _choices(annotation: Any) -> list[str]:
    """Return the values of any Literal within a type."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]
