"""The reference of the Python API, from the signatures and docstrings of `mindread`."""

import inspect
import os
import re
from collections.abc import Iterator
from typing import Any

import griffe

import mindread

# The page describes these in its own words, since their docstrings are for developers.
_DESCRIBED_BY_HAND = {"Comparison", "events", "__version__"}


def python_reference() -> str:
    """Return a Markdown section for each function and class that `mindread` exports.

    An argument is described again only if it differs.
    """
    exported = {
        name: getattr(mindread, name) for name in mindread.__all__ if name not in _DESCRIBED_BY_HAND
    }
    last_description: dict[str, str] = {}
    blocks = []
    for name in sorted(exported, key=lambda name: _position(name, exported[name])):
        value = exported[name]
        blocks.append(f"## {name}")
        if inspect.isclass(value):
            blocks += _docstring_blocks(value, last_description)
            blocks.append("\n".join(_member_lines(value)))
        else:
            blocks.append(f"`mindread.{name}{_signature(value)}`")
            blocks += _docstring_blocks(value, last_description)
    return re.sub(r"docs/[\w/-]+\.md", _link, "\n\n".join(filter(None, blocks)))


def _position(name: str, value: Any) -> tuple[bool, bool, str]:
    """Order `sweep` first, since the others refer to it, then the functions, and then the classes."""
    return name != "sweep", inspect.isclass(value), name


def _signature(function: Any) -> str:
    """Return the parameters with their defaults, but without their types or any `self`."""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _docstring_blocks(value: Any, last_description: dict[str, str]) -> Iterator[str]:
    """Yield a Google-style docstring as Markdown, without the arguments that were last described alike."""
    docstring = griffe.Docstring(inspect.getdoc(value) or "")
    for section in docstring.parse("google", warnings=False):
        if section.kind == "text":
            yield section.value
            continue
        lines = []
        for element in section.value:
            description = " ".join(element.description.split())
            if section.kind == "returns":
                lines.append(f"- Returns: {description}")
            elif section.kind == "raises":
                lines.append(f"- Raises `{element.annotation}`: {description}")
            elif last_description.get(element.name) != description:
                last_description[element.name] = description
                lines.append(f"- `{element.name}`: {description}")
        yield "\n".join(lines)


def _member_lines(cls: type) -> Iterator[str]:
    """Yield a list item for each public method and property that a class itself defines."""
    for name, member in vars(cls).items():
        is_documented = isinstance(member, property) or inspect.isfunction(member)
        if name.startswith("_") or not is_documented:
            continue
        call = name if isinstance(member, property) else f"{name}{_signature(member)}"
        yield f"- `{call}`: {' '.join((member.__doc__ or '').split())}"


def _link(path: re.Match[str]) -> str:
    """Turn a page's path in a docstring into a link from the reference."""
    relative = os.path.relpath(path[0], "docs/reference")
    return f"[{relative}]({relative})"
