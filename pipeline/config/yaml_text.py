"""YAML in which every scalar stays the text that was typed, so `no` and `007` survive."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_EXPANDED_SIZE = 4 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32
_NULLS = ("", "~", "null", "Null", "NULL")

Place = tuple[str | int, ...]


class Unquoted(str):
    """A plain scalar. The field that receives it decides whether it is a number."""


class Document:
    """A study's values, and the lines that they came from if they came from a file."""

    def __init__(self, source: Path | Mapping[str, Any]) -> None:
        self.path = source if isinstance(source, Path) else None
        self.lines: dict[Place, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._size = 0
        self.content = self._read(source) if isinstance(source, Path) else dict(source)

    def error(self, place: Place, problem: str) -> InputError:
        known = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in self.lines), None)
        line = f", line {self.lines[known]}" if known else ""
        file = f"{self.path}{line}: " if self.path else ""
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        return InputError(f"{file}{field.lstrip('.') or 'the file'}: {problem}")

    def _read(self, path: Path) -> Any:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise self.error((), "it is over the limit of 1 MiB; split the study")
        try:
            events = iter(yaml.parse(data, Loader=yaml.CSafeLoader))
            documents = [
                self._value(next(events), events, ())
                for event in events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            raise InputError(
                f"{self.path}, line {line}: not valid YAML ({error.problem}). Use plain "
                'spaces, not tabs or no-break spaces, and put "straight quotes" around text with `: ` or `{` in it.'
            ) from None
        except yaml.YAMLError:
            raise self.error((), "it is not plain UTF-8 text; save it as UTF-8") from None
        documents = [document for document in documents if document != ""]
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise self.error((), "expected one set of `key: value` lines; see `mindread init`")
        return documents[0]

    def _value(self, event: Any, events: Iterator[Any], place: Place) -> Any:
        self.lines.setdefault(place, event.start_mark.line + 1)
        if len(place) > MAX_DEPTH:
            raise self.error(place[:1], f"nested over {MAX_DEPTH} levels deep; flatten it")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.error(place, f"*{event.anchor} is not defined above; quote it if text")
            value, values, size = self._anchors[event.anchor]
            self._count(place, values, size)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(place, "YAML tags are not supported; quote text that starts with `!`")
        values, size = self._values, self._size
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else Unquoted(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                value.append(self._value(item, events, (*place, len(value))))
        else:
            value = self._mapping(events, place)
        self._count(place, 1, len(value))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values, self._size - size)
        return value

    def _mapping(self, events: Iterator[Any], place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            if type(event) is not yaml.ScalarEvent or event.start_mark is None:
                raise self.error(place, "a key must be plain text; quote text that starts with `{`")
            key = event.value
            self.lines[(*place, key)] = event.start_mark.line + 1
            if key in own:
                raise self.error((*place, key), "this key is given twice; keep one")
            self._count(place, 1, len(key))
            value = self._value(next(events), events, (*place, key))
            own[key] = None if isinstance(value, Unquoted) and value in _NULLS else value
        bases = own.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self.error((*place, "<<"), "only a mapping can be merged")
            own = base | own
        return own

    def _count(self, place: Place, values: int, size: int) -> None:
        self._values += values
        self._size += size
        if self._values > MAX_VALUES or self._size > MAX_EXPANDED_SIZE:
            raise self.error(
                place[:1],
                f"with its aliases expanded the file is over the limit of {MAX_VALUES:,} values "
                "or 4 MiB of text; split the study",
            )
