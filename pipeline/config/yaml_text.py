"""A YAML reader that leaves every scalar as the text that was typed, so `no` and `007` survive.

It also records the line of each value, for error messages. It limits the size of a file with its
aliases expanded, since a few nested aliases can stand for gigabytes.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pipeline.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_EXPANDED_SIZE = 4 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32
_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE_KEY = "<<"

# The keys and list indices that lead to a value, such as ("models", 0, "backend").
KeyPath = tuple[str | int, ...]


class Unquoted(str):
    """A scalar that was typed without quotes. The field that takes it decides if it is a number."""


class _Anchor(NamedTuple):
    """A value that YAML aliases may repeat, with what each repeat adds to the file's totals."""

    value: Any
    value_count: int  # of the values in it, itself included
    size: int  # the sum of those values' lengths


class ConfigDocument:
    """The content of a YAML file or of a Python dict, which can report errors at its keys."""

    def __init__(self, source: Path | Mapping[str, Any]) -> None:
        self.path = source if isinstance(source, Path) else None
        self._lines: dict[KeyPath, int] = {}
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0  # so far, with aliases expanded
        self._size = 0  # the sum of those values' lengths
        self.content = self._read_file(source) if isinstance(source, Path) else dict(source)

    def error(self, key_path: KeyPath, problem: str) -> InputError:
        """Return an error that reads like `study.yaml, line 6: models[0].backend: <problem>`."""
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key_path)
        message = f"{field.lstrip('.') or 'the file'}: {problem}"
        if self.path is None:
            return InputError(message)
        line = self._line_of(key_path)
        if line is None:
            return InputError(f"{self.path}: {message}")
        return InputError(f"{self.path}, line {line}: {message}")

    def _line_of(self, key_path: KeyPath) -> int | None:
        """Return the line of this key or, if the file lacks it, of the nearest entry around it."""
        for length in range(len(key_path), 0, -1):
            if key_path[:length] in self._lines:
                return self._lines[key_path[:length]]
        return None

    def _read_file(self, path: Path) -> Any:
        """Return the one mapping that the file holds, or raise InputError."""
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise self.error((), "it is over the limit of 1 MiB; split the study")
        documents = []
        try:
            events = iter(yaml.parse(data, Loader=yaml.CSafeLoader))
            for event in events:
                if isinstance(event, yaml.DocumentStartEvent):
                    documents.append(self._read_value(next(events), events, ()))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            raise InputError(
                f"{self.path}, line {line}: not valid YAML ({error.problem}). Use plain spaces, "
                'not tabs or no-break spaces, and put "straight quotes" around text with `: ` or '
                "`{` in it."
            ) from None
        except yaml.YAMLError:
            raise self.error((), "it is not plain UTF-8 text; save it as UTF-8") from None
        # A closing `---` begins an empty document.
        documents = [document for document in documents if document != ""]
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise self.error((), "expected one set of `key: value` lines; see `mindread init`")
        return documents[0]

    def _read_value(self, event: Any, events: Iterator[Any], key_path: KeyPath) -> Any:
        """Return the value that begins with this parser event, taking the rest from `events`.

        This also records its line and any anchor on it, and counts it towards the size limits.
        """
        # A value in a mapping already has the line of its key, which is kept.
        self._lines.setdefault(key_path, event.start_mark.line + 1)
        if len(key_path) > MAX_DEPTH:
            raise self.error(key_path[:1], f"nested over {MAX_DEPTH} levels deep; flatten it")
        if isinstance(event, yaml.AliasEvent):
            return self._expand_alias(str(event.anchor), key_path)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            problem = "YAML tags are not supported; quote text that starts with `!`"
            raise self.error(key_path, problem)

        count_before, size_before = self._value_count, self._size
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_marked_as_text = event.style or event.tag  # by quotes, a block style or `!!str`
            value = event.value if is_marked_as_text else Unquoted(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._read_list(events, key_path)
        else:
            value = self._read_mapping(events, key_path)
        self._add_to_totals(key_path, value_count=1, size=len(value))
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, self._value_count - count_before, self._size - size_before
            )
        return value

    def _expand_alias(self, name: str, key_path: KeyPath) -> Any:
        """Return the value that `*name` stands for, and count it towards the limits again."""
        if name not in self._anchors:
            raise self.error(key_path, f"*{name} is not defined above; quote it if text")
        anchor = self._anchors[name]
        self._add_to_totals(key_path, anchor.value_count, anchor.size)
        return anchor.value

    def _read_list(self, events: Iterator[Any], key_path: KeyPath) -> list[Any]:
        """Read parser events up to the end of a list, and return it."""
        items: list[Any] = []
        for event in events:
            if isinstance(event, yaml.SequenceEndEvent):
                break
            items.append(self._read_value(event, events, (*key_path, len(items))))
        return items

    def _read_mapping(self, events: Iterator[Any], key_path: KeyPath) -> dict[str, Any]:
        """Read parser events up to the end of a mapping, and return it.

        Only here does `null` become None. In a list it stays text, since `null` may be one of a
        scenario's answer options.
        """
        mapping: dict[str, Any] = {}
        for event in events:
            if isinstance(event, yaml.MappingEndEvent):
                break
            if type(event) is not yaml.ScalarEvent or event.start_mark is None:
                problem = "a key must be plain text; quote text that starts with `{`"
                raise self.error(key_path, problem)
            key = event.value
            self._lines[(*key_path, key)] = event.start_mark.line + 1
            if key in mapping:
                raise self.error((*key_path, key), "this key is given twice; keep one")
            self._add_to_totals(key_path, value_count=1, size=len(key))
            value = self._read_value(next(events), events, (*key_path, key))
            is_null = isinstance(value, Unquoted) and value in _NULLS
            mapping[key] = None if is_null else value
        return self._apply_merge_key(mapping, key_path)

    def _apply_merge_key(self, mapping: dict[str, Any], key_path: KeyPath) -> dict[str, Any]:
        """Return the mapping with any keys that it lacks taken from the mappings under `<<`."""
        bases = mapping.pop(_MERGE_KEY, [])
        if not isinstance(bases, list):
            bases = [bases]
        for base in bases:
            if not isinstance(base, dict):
                raise self.error((*key_path, _MERGE_KEY), "only a mapping can be merged")
            mapping = base | mapping
        return mapping

    def _add_to_totals(self, key_path: KeyPath, value_count: int, size: int) -> None:
        """Count values that were read, and raise InputError once the file is over a limit."""
        self._value_count += value_count
        self._size += size
        if self._value_count > MAX_VALUES or self._size > MAX_EXPANDED_SIZE:
            raise self.error(
                key_path[:1],
                f"with its aliases expanded the file is over the limit of {MAX_VALUES:,} values "
                "or 4 MiB of text; split the study",
            )
