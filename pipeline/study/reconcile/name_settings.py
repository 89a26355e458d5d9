"""Checking that the name of a model, a scenario or a variant keeps its settings within a store.

The tables compare cells by name, so one name must never stand for two sets of settings. A
scenario's text is not among its settings, as each prompt is identified by its own content.
A cell is a model in a scenario under a variant. The settings of each name are worked out from the
records of the cells that have it.
"""

import shlex
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from os.path import commonprefix
from typing import Any, NamedTuple

from pipeline.backends.model_entry import WEIGHT_SETTINGS, Sampling
from pipeline.backends.protocol import PINNED_HOST_KEY
from pipeline.config.fields import normalize_name
from pipeline.errors import InputError
from pipeline.study.plan.cell import Cell
from storage.catalog import IMPORTED, CellRecord
from storage.layout import CellKey
from storage.prompts import Prompt, Prompts, system_prompt

_MAX_LISTED_DIFFERENCES = 5
_MAX_SHOWN_CHARACTERS = 80  # of a setting's value
_CHARACTERS_BEFORE_DIFFERENCE = 30
# The request fields that reshape the distribution, which we may send if the study does not.
_SHAPING_FIELDS = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty"}

# Values by the kind of name (such as "model"), the name in normalised form, and the setting.
_SettingValues = dict[tuple[str, str, str], Any]


class SettingDifference(NamedTuple):
    """One setting that has two values under one name."""

    kind: str  # "model", "scenario" or "variant"
    name: str
    setting: str
    before: Any
    after: Any

    def as_change(self) -> str:
        """Describe it as an edit of the study: "model m: dtype was unset, and is now 'float16'"."""
        before, after = self._excerpts()
        change = f"{self.kind} {self.name}: {self.setting} was {before}, and is now {after}"
        return self._special_description() or change

    def between(self, first: str, second: str) -> str:
        """Describe it as a disagreement between the two stores or studies of these names."""
        before, after = self._excerpts()
        values = f"{before} in {first}, and {after} in {second}"
        return self._special_description() or f"{self.kind} {self.name}: {self.setting} is {values}"

    def _special_description(self) -> str | None:
        """Describe it if it is one of the two cases in which the values alone would not explain it."""
        if self.setting == "name":
            return f"{self.kind} `{self.after}` differs only by case from `{self.before}`"
        if self.setting == "backend" and IMPORTED in (self.before, self.after):
            return f"model {self.name}: imported and sampled replies are never mixed under one name"
        return None

    def _excerpts(self) -> tuple[str, str]:
        """Return the two values as short texts that start a little before they first differ."""
        before = "unset" if self.before is None else repr(self.before)
        after = "unset" if self.after is None else repr(self.after)
        shared_length = len(commonprefix([before, after]))  # noqa: RUF071 (not paths)
        start = max(0, shared_length - _CHARACTERS_BEFORE_DIFFERENCE)
        end = start + _MAX_SHOWN_CHARACTERS
        return before[start:end], after[start:end]


class NameSettings:
    """The settings that some cells of a store have fixed for their names."""

    def __init__(self, records: Mapping[CellKey, CellRecord], prompts: Prompts) -> None:
        self._by_cell = {
            key: _settings_shown_by(record, prompts.get(key, [])) for key, record in records.items()
        }
        # If cells disagree, the first one's value stands for the name.
        self._of_all_cells: _SettingValues = {}
        for values in reversed(self._by_cell.values()):
            self._of_all_cells |= values

    def differences(self, record: CellRecord, prompts: list[Prompt]) -> Iterator[SettingDifference]:
        """Yield each fixed setting that this cell gives another value.

        If the store has the same cell, that cell's values count before those of the others.
        """
        fixed = ChainMap(self._by_cell.get(record.key, {}), self._of_all_cells)
        for key, value in _settings_shown_by(record, prompts).items():
            if key in fixed and fixed[key] != value:
                kind, _, setting = key
                name = getattr(record.key, kind)
                yield SettingDifference(kind, name, setting, before=fixed[key], after=value)


def refuse_changed_settings(
    cells: Iterable[Cell], stored: Mapping[CellKey, CellRecord], prompts: Prompts, location: str
) -> None:
    """Raise InputError if these cells give a name other settings than the `stored` cells do.

    `prompts` are the store's, and `location` is where the store is.
    """
    if not stored:
        return
    fixed = NameSettings(stored, prompts)
    by_description = {}
    for cell in cells:
        for difference in fixed.differences(cell.record(), cell.base_prompts):
            by_description[difference.as_change()] = difference
    if not by_description:
        return
    first = next(iter(by_description.values()))
    stored_name = first.before if first.setting == "name" else first.name
    drop_command = shlex.join(["mindread", "drop", location, f"--{first.kind}s", stored_name])
    raise InputError(
        f"The study differs from the results in {location}:"
        f"{format_differences(list(by_description))}\n"
        "Undo the change, give the changed model, scenario or variant a new `name`, or use "
        f"another --out. To correct a mistake, move its replies aside: {drop_command}"
    )


def format_differences(descriptions: list[str]) -> str:
    """Return the first few descriptions, each indented on a new line, and a count of the rest."""
    lines = descriptions[:_MAX_LISTED_DIFFERENCES]
    if len(descriptions) > len(lines):
        lines.append(f"and {len(descriptions) - len(lines):,} more")
    return "".join(f"\n  {line}" for line in lines)


def _settings_shown_by(record: CellRecord, prompts: list[Prompt]) -> _SettingValues:
    """Return the settings that one cell shows for its three names. Other cells may show more."""
    by_kind: dict[str, dict[str, Any]] = {
        "model": {"backend": record.settings.backend},
        "scenario": {"roles": record.roles},
        "variant": {"stated": record.is_stated},
    }
    if not record.imports:  # it is not known how imported replies were drawn
        by_kind["model"] |= _model_settings(record)
        if record.settings.prefill:
            by_kind["scenario"]["answer_prefix"] = record.settings.prefill
        by_kind["variant"] |= _variant_settings(record, prompts)

    values: _SettingValues = {}
    for kind, settings in by_kind.items():
        name = getattr(record.key, kind)
        settings["name"] = name  # so that a change of its case shows as a difference
        normalized_name = normalize_name(name)
        for setting, value in settings.items():
            values[kind, normalized_name, setting] = value
    return values


def _model_settings(record: CellRecord) -> dict[str, Any]:
    """Return the settings that a sampled cell has from its model, by their names in messages."""
    settings = record.settings
    values: dict[str, Any] = {"model": settings.model, "extra": settings.extra}
    for name in Sampling.model_fields:
        # Where the variant overrides a setting, this cell does not show the model's value.
        if name not in record.variant_sampling:
            values[f"sampling.{name}"] = settings.sampling.get(name)
    for name in WEIGHT_SETTINGS:
        values[name] = settings.weights.get(name)

    switch = "thinking_off" if record.thinking_off else "thinking_on"
    # What we sent where the study set nothing. It is known once a hosted model has been called.
    defaults = record.default_sampling
    if defaults is not None:
        # A router, such as OpenRouter, is held to one of the hosts that serve the model.
        values["its router's host"] = defaults.get(PINNED_HOST_KEY)
        for name in _SHAPING_FIELDS - settings.fields_set_by_study:
            values[f"`{name}` with {switch}"] = "sent" if name in defaults else "the server's own"
    values[switch] = settings.thinking
    return values


def _variant_settings(record: CellRecord, prompts: list[Prompt]) -> dict[str, Any]:
    """Return the settings that a sampled cell has from its variant, by their names in messages."""
    values: dict[str, Any] = {
        "thinking": not record.thinking_off,
        "rotate": record.rotate,
        "prefill": bool(record.settings.prefill),
        "sampling": record.variant_sampling,
    }
    values |= {f"values.{name}": text for name, text in record.variant_values.items()}
    for key in ("mentalizer", "memory", "between", "target"):
        # `experiment` has what the variant changes for the Mentalizer, the role that predicts.
        values[key] = record.experiment.get(key)
    for prompt in prompts:
        values[f"the {prompt.role}'s system prompt"] = system_prompt(prompt.messages)
    return values
