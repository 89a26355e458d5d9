"""A name keeps its settings in a store, since the tables compare cells by name.

A scenario's text is not among them: each prompt is identified by its own content.
"""

import shlex
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from os.path import commonprefix
from typing import Any, NamedTuple

from pipeline.backends.model_entry import Sampling
from pipeline.config.fields import folded
from pipeline.errors import InputError
from pipeline.study.plan import WEIGHT_SETTINGS, Cell
from storage.layout import CellKey
from storage.schema import IMPORTED, CellRecord, Prompt, Prompts, system_prompt

_MAX_LISTED_CHANGES = 5
_SHAPING_FIELDS = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty"}

# By the kind of name, the name in folded form, and the setting.
_Meanings = dict[tuple[str, str, str], Any]


class Difference(NamedTuple):
    kind: str
    name: str
    setting: str
    before: Any
    after: Any

    def as_change(self) -> str:
        return self._of_a_name() or "{} {}: {} was {}, and is now {}".format(
            *self[:3], *self._values()
        )

    def between(self, first: str, second: str) -> str:
        own, other = self._values()
        return self._of_a_name() or (
            f"{self.kind} {self.name}: {self.setting} is {own} in {first}, and {other} in {second}"
        )

    def _of_a_name(self) -> str | None:
        if self.setting == "name":
            return f"{self.kind} `{self.after}` differs only by case from `{self.before}`"
        if self.setting == "backend" and IMPORTED in (self.before, self.after):
            return f"model {self.name}: imported and sampled replies are never mixed under one name"
        return None

    def _values(self) -> tuple[str, str]:
        """From a little before where they part."""
        was, now = ("unset" if value is None else repr(value) for value in self[3:])
        start = max(0, len(commonprefix([was, now])) - 30)  # noqa: RUF071 (not paths)
        return was[start : start + 80], now[start : start + 80]


class Names:
    """What the names of these cells mean."""

    def __init__(self, records: Mapping[CellKey, CellRecord], prompts: Prompts) -> None:
        self._of_cell = {key: _meanings(one, prompts.get(key, [])) for key, one in records.items()}
        self._of_names: _Meanings = {}
        for meanings in reversed(self._of_cell.values()):
            self._of_names |= meanings

    def differences(self, record: CellRecord, prompts: list[Prompt]) -> Iterator[Difference]:
        known = ChainMap(self._of_cell.get(record.key, {}), self._of_names)
        for place, after in _meanings(record, prompts).items():
            kind, _, setting = place
            if (before := known.get(place, after)) != after:
                yield Difference(kind, getattr(record.key, kind), setting, before, after)


def refuse_changes(
    cells: Iterable[Cell], stored: Mapping[CellKey, CellRecord], prompts: Prompts, location: str
) -> None:
    """Raise InputError if these cells give a name other settings than the `stored` ones do."""
    if not stored:
        return
    names = Names(stored, prompts)
    changes = {
        difference.as_change(): difference
        for cell in cells
        for difference in names.differences(cell.record(), cell.asked)
    }
    if changes:
        first = next(iter(changes.values()))
        old_name = first.before if first.setting == "name" else first.name
        raise InputError(
            f"The study differs from the results in {location}:{listed(list(changes))}\n"
            "Undo the change, give the changed model, scenario or variant a new `name`, or use "
            "another --out. To correct a mistake, move its replies aside: "
            + shlex.join(["mindread", "drop", location, f"--{first.kind}s", old_name])
        )


def listed(differences: list[str]) -> str:
    more = len(differences) - _MAX_LISTED_CHANGES
    lines = [*differences[:_MAX_LISTED_CHANGES], *([f"and {more:,} more"] if more > 0 else [])]
    return "".join(f"\n  {line}" for line in lines)


def _meanings(record: CellRecord, prompts: list[Prompt]) -> _Meanings:
    """What this cell shows of each of its three names. Other cells may show more."""
    model: dict[str, Any] = {"backend": record.settings.backend}
    scenario: dict[str, Any] = {"roles": record.roles}
    variant: dict[str, Any] = {"stated": record.is_stated}
    if not record.imports:  # how those were drawn is not known
        model |= _of_model(record)
        if record.settings.prefill:
            scenario["answer_prefix"] = record.settings.prefill
        variant |= _of_variant(record, prompts)
    meanings: _Meanings = {}
    for kind, name, own in zip(
        CellKey._fields, record.key, (model, scenario, variant), strict=True
    ):
        place = (kind, folded(name))
        meanings |= {(*place, setting): value for setting, value in (own | {"name": name}).items()}
    return meanings


def _of_model(record: CellRecord) -> dict[str, Any]:
    settings = record.settings
    model: dict[str, Any] = {"model": settings.model, "extra": settings.extra}
    for name in (name for name in Sampling.model_fields if name not in record.variant_sampling):
        model[f"sampling.{name}"] = settings.sampling.get(name)
    model |= {name: settings.weights.get(name) for name in WEIGHT_SETTINGS}
    switch = "thinking_off" if record.thinking_off else "thinking_on"
    if (defaults := record.default_sampling) is not None:
        model["its router's host"] = defaults.get("host")
        for name in _SHAPING_FIELDS - {*settings.sampling, *settings.extra, *settings.thinking}:
            model[f"`{name}` with {switch}"] = "sent" if name in defaults else "the server's own"
    return model | {switch: settings.thinking}


def _of_variant(record: CellRecord, prompts: list[Prompt]) -> dict[str, Any]:
    variant: dict[str, Any] = {
        "thinking": not record.thinking_off,
        "rotate": record.rotate,
        "prefill": bool(record.settings.prefill),
        "sampling": record.variant_sampling,
    }
    variant |= {
        key: record.experiment.get(key) for key in ("mentalizer", "memory", "between", "target")
    }
    return variant | {f"the {p.role}'s system prompt": system_prompt(p.messages) for p in prompts}
