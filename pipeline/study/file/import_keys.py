"""The keys of a study whose replies are imported. It needs no model, and its scenarios no prompts.

An import reads these keys. A sweep of such a study only runs its judges, the models that answer a
listed question about each reply. A contrast is a comparison of two named models, scenarios or
variants, and a cell is one combination of the three.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from pipeline.config.fields import Amount, FieldError, Name, StrictEntry
from pipeline.study.file.contrasts import ContrastEntry, check_directions
from pipeline.study.file.judge import Judges, Reader, check_judge_models, check_judges
from pipeline.study.file.min_effect import MinEffects, check_shares
from pipeline.study.file.scenario import Scenario, ScoringKeys
from pipeline.study.file.study import Study
from pipeline.study.file.variant import Variant
from storage.catalog import Contrast
from storage.layout import CellKey


def _validate_scenario(entry: Any) -> ScoringKeys:
    """Validate a scenario in full if it has prompts, and otherwise as only its scoring keys."""
    if isinstance(entry, dict) and "actor" in entry:
        return Scenario.model_validate(entry)
    return ScoringKeys.model_validate(entry)


_ScenarioEntry = Annotated[ScoringKeys, PlainValidator(_validate_scenario)]


class ImportKeys(StrictEntry):
    """The keys of a study file that an import validates. It ignores the others."""

    scenarios: Annotated[list[_ScenarioEntry], Field(min_length=1)]
    variants: list[Variant] = []
    contrasts: list[ContrastEntry] = []
    judges: Judges = []
    min_effect: MinEffects = {}

    @model_validator(mode="after")
    def _check_measures(self) -> Self:
        if self.scenarios:
            check_shares(self.min_effect, [scenario.record for scenario in self.scenarios])
            check_judges(self.judges, self.scenarios, self.min_effect)
            check_directions(self.contrasts, self.scenarios)
        return self


class JudgingKeys(ImportKeys):
    """A study with judges or a reader and no models, which is swept into a store that has the replies."""

    name: Name
    budget_usd: Amount | None = None
    reader: Reader | None = None

    def as_study(self) -> Study:
        """Return a study that draws no sample, and has these judges."""
        return Study.model_construct(
            name=self.name,
            samples=0,
            budget_usd=self.budget_usd,
            models=[],
            scenarios=[],
            variants=[],
            judges=self.judges,
            reader=self.reader,
            min_effect=self.min_effect,
        )

    @classmethod
    def _unknown_key_message(cls, key: str, given: dict[str, Any]) -> str:
        if key in Study.model_fields:
            return "it has no effect without `models`; add those, or remove it to only run judges"
        return super()._unknown_key_message(key, given)

    @model_validator(mode="after")
    def _check_judge_models(self) -> Self:
        check_judge_models(self.as_study().all_judges, study_models=[])
        return self


class StoredJudgingKeys(JudgingKeys):
    """The same, as read from a store, whose records already say how its scenarios are read."""

    scenarios: list[_ScenarioEntry] = []


def contrasts_among(entries: Iterable[ContrastEntry], cells: Iterable[CellKey]) -> list[Contrast]:
    """Return those of a study's contrasts whose names are all among these cells' names."""
    keys = list(cells)
    names = {kind: [getattr(key, kind) for key in keys] for kind in CellKey._fields}
    contrasts = []
    for entry in entries:
        with suppress(FieldError):  # it compares cells that a sweep may add later
            contrasts.append(entry.resolve(names))
    return contrasts
