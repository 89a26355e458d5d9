"""A study that is read from a store. It runs on what the store has, and on more only if asked."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.study.contrasts import as_entry
from pipeline.study.listings import listed_contrasts
from pipeline.study.prompts import ScenarioQuestion
from storage.layout import STUDY, CellKey
from storage.reader import Store
from storage.schema import Prompt, Prompts, Question


@dataclass(frozen=True)
class Stored:
    location: str
    folder: str
    content: dict[str, Any]  # as a study file's
    prompts: Prompts  # of each sampled cell that is not retired: those that were last asked for
    positions: dict[str, dict[str, Question]]  # by scenario and id, of all that are not retired
    samples: dict[CellKey, int]

    def includes(self, cell: CellKey, filters: Collection[str]) -> bool:
        """Return whether a sweep of the store, with options such as --models, is to run this cell.

        A cell that the store lacks must be asked for by all its names, or by each that is new.
        """
        if cell in self.prompts:
            return True
        named = {kind for kind in CellKey._fields if f"{kind}s" in filters}
        new = {kind for kind, name in cell._asdict().items() if (kind, name) not in self._names}
        return len(named) == len(cell) or bool(new and new <= named)

    def narrowed(
        self, cell: CellKey, questions: list[ScenarioQuestion], wordings: int | None
    ) -> list[ScenarioQuestion]:
        """Return those of the scenario's questions that a new cell, or --wordings, asks for."""
        numbers = self._wording_numbers(cell.scenario, questions)
        questions = [question._replace(wording=numbers[question.wording]) for question in questions]
        asked = {prompt.question for prompt in self.prompts.get(cell, [])}
        asked = asked or self._asked_in_any_cell.get(cell.scenario, set())
        if not asked:
            return questions
        if wordings is None:
            return [question for question in questions if question.position in asked]
        items = {position.item for position in asked}
        return [one for one in questions if one.item.id in items and one.wording < wordings]

    def _wording_numbers(self, scenario: str, questions: list[ScenarioQuestion]) -> dict[int, int]:
        """Return each wording's number in the store, where a dropped one has left a gap."""
        positions = self.positions.get(scenario, {})
        numbers = {
            one.wording: positions[one.id].wording for one in questions if one.id in positions
        }
        used, previous = set(numbers.values()), -1
        for wording in sorted({question.wording for question in questions}):
            if wording not in numbers:
                numbers[wording] = previous + 1
                while numbers[wording] in used:
                    numbers[wording] += 1
                used.add(numbers[wording])
            previous = numbers[wording]
        return numbers

    @cached_property
    def _names(self) -> set[tuple[str, str]]:
        return {name for cell in self.prompts for name in cell._asdict().items()}

    @cached_property
    def _asked_in_any_cell(self) -> dict[str, set[Question]]:
        asked: dict[str, set[Question]] = {}
        for cell, prompts in self.prompts.items():
            asked.setdefault(cell.scenario, set()).update(prompt.question for prompt in prompts)
        return asked


def read_stored(store: Store, wordings: int | None) -> Stored:
    """Unless a number of `wordings` is given, scenarios have only those that the store has used."""
    (catalog, prompts), location = store.records(), store.files.location
    if (record := store.study()) is None or not all(map(record.entries.get, CellKey._fields)):
        raise InputError(
            f"{location} holds no study, as its cells were imported, dropped or drawn by an "
            "earlier release. Give the study's file, with this store as --out."
        )
    asked: Prompts = {}
    positions: dict[str, dict[str, Question]] = {}
    for cell in (cell for cell in catalog.cells if not cell.imports):
        if current := [prompt for prompt in prompts[cell.key] if not prompt.retired]:
            asked[cell.key] = _as_planned(current)
            of_scenario = positions.setdefault(cell.key.scenario, {})
            of_scenario.update((prompt.question_id, prompt.question) for prompt in current)

    content: dict[str, Any] = {
        "name": catalog.name,
        "samples": record.samples,
        "precision": record.precision,
        "budget_usd": catalog.budget_usd,
        "lines": record.lines,
    }
    content |= {f"{kind}s": list(record.entries[kind].values()) for kind in CellKey._fields}
    models = record.entries["model"]  # a variant's target may have been dropped
    content["variants"] = [
        variant for variant in content["variants"] if variant.get("target") in (None, *models)
    ]
    for entry in content["scenarios"]:
        if not isinstance(entry.get("items", []), list):  # a path would read the user's own files
            raise InputError(
                f"{store.files.show(STUDY)} was not written by mindread. Do not use it."
            )
        if wordings is None and isinstance(entry.get("wordings"), list):
            used = {one.wording for one in positions.get(str(entry.get("name")), {}).values()}
            entry["wordings"] = entry["wordings"][: max(0, len(used) - 1)]
    names = {kind: {entry.get("name") for entry in content[f"{kind}s"]} for kind in CellKey._fields}
    contrasts = listed_contrasts(catalog.listings.values())
    content["contrasts"] = list(filter(None, (as_entry(one, names) for one in contrasts)))
    samples = {
        cell.key: cell.most_samples if record.precision and cell.most_samples else cell.samples
        for cell in catalog.cells
    }
    folder = store.files.show(record.folder) if record.folder else "."
    return Stored(location, folder, content, asked, positions, samples)


def _as_planned(prompts: list[Prompt]) -> list[Prompt]:
    """Return the prompts that were asked for, as a plan has them: in order, and not yet scored."""
    planned = [replace(prompt, exact_fingerprint=None) for prompt in prompts if prompt.planned]
    return sorted(planned, key=lambda prompt: (prompt.wording, prompt.rotation, prompt.role))
