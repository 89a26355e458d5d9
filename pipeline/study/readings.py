"""What an import takes from a study: how each scenario is read. It needs no model and no prompt."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PlainValidator

from pipeline.config.fields import FieldError, Spec
from pipeline.study.contrasts import ContrastEntry
from pipeline.study.load import checked, expanded_content, file_name_of, study_document
from pipeline.study.scenario import Scenario, ScoringKeys
from pipeline.study.variant import Variant
from storage.layout import CellKey
from storage.schema import Contrast, ScenarioRecord


class Rules(NamedTuple):
    scenario: ScenarioRecord
    items: dict[str | None, list[str] | None] | None  # each one's options; None if any may come


@dataclass(frozen=True)
class Readings:
    rules: dict[str, Rules]
    stated: set[str]  # variants
    contrasts: list[ContrastEntry]
    file_name: str  # that a store knows the study by

    def contrasts_among(self, cells: Iterable[CellKey]) -> list[Contrast]:
        names = dict(zip(CellKey._fields, map(list, zip(*cells, strict=True)), strict=True))
        found = []
        for contrast in self.contrasts:
            with suppress(FieldError):  # it is of cells that a sweep may add
                found.append(contrast.resolved(names))
        return found


def _scenario(entry: Any) -> ScoringKeys:
    has_prompts = isinstance(entry, dict) and "actor" in entry
    return (Scenario if has_prompts else ScoringKeys).model_validate(entry)


class _Study(Spec):
    scenarios: Annotated[
        list[Annotated[ScoringKeys, PlainValidator(_scenario)]], Field(min_length=1)
    ]
    variants: list[Variant] = []
    contrasts: list[ContrastEntry] = []


def load_readings(source: str | os.PathLike[str] | Mapping[str, Any]) -> Readings:
    document, folder, _ = study_document(source, None)
    content = expanded_content(document, document.content, folder)
    study = checked(_Study, {key: content.get(key) for key in _Study.model_fields}, document)
    rules = {
        scenario.name: Rules(
            scenario.record,
            {item.id: item.options for item in scenario.table}
            if isinstance(scenario, Scenario)
            else None,
        )
        for scenario in study.scenarios
    }
    stated = {variant.name for variant in study.variants if variant.stated}
    return Readings(rules, stated, study.contrasts, file_name_of(document))
