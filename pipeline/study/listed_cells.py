"""All that a study lists of a store's cells, whatever part of it one sweep is to run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from pipeline.study.plan import Cell, CellMaker, Plan
from pipeline.study.prompts import ScenarioQuestion, questions_of
from storage.layout import CellKey
from storage.question_ids import actor_digest
from storage.schema import Catalog, Listing, Prompt, Prompts


@dataclass(frozen=True)
class ListedCell:
    cell: Cell
    is_planned: bool  # whether this sweep runs it
    unplanned: list[Prompt]  # those that it lists and this sweep does not ask for

    @property
    def prompts(self) -> list[Prompt]:
        return [*self.cell.prompts, *self.unplanned] if self.is_planned else self.unplanned


@dataclass(frozen=True)
class ListedCells:
    cells: dict[CellKey, ListedCell]  # in the study's order
    inapplicable: dict[CellKey, str]  # cells of the store that the study now skips, with the reason
    questions: dict[str, list[str]]  # their ids, by scenario


def listed_cells(plan: Plan, catalog: Catalog, prompts: Prompts, previous: Listing) -> ListedCells:
    """Return the planned cells, and what else the study's file lists that the store knows of.

    A filter such as --models, or a lower `wordings`, narrows the plan but not this.
    """
    planned = {cell.key: cell for cell in plan.cells}
    ids: dict[str, dict[str, None]] = {}
    for cell in plan.cells:
        ids.setdefault(cell.key.scenario, {}).update((p.question_id, None) for p in cell.asked)
    if plan.source.stored:
        cells = {key: ListedCell(cell, True, []) for key, cell in planned.items()}
        return ListedCells(cells, {}, {name: list(own) for name, own in ids.items()})

    maker, known = CellMaker(plan.source), _known_questions(plan, prompts, previous, ids)
    held = [
        record.key for record in catalog.cells if not record.imports and maker.names(record.key)
    ]
    cells, inapplicable = {}, {}
    for key in sorted({*planned, *held}, key=_study_order(plan)):
        if reason := maker.why_inapplicable(key):
            inapplicable[key] = reason
            continue
        asked = planned[key].asked if key in planned else []
        asked_ids = {prompt.question_id for prompt in asked}
        others = [one for one in known.get(key.scenario, []) if one.id not in asked_ids]
        rest = maker.cell(key, maker.prompts(key, others) if key in prompts else [])
        unplanned = [_renumbered(prompt, len(asked)) for prompt in rest.prompts]
        cells[key] = ListedCell(planned.get(key, rest), key in planned, unplanned)
    for name, questions in known.items():
        ids.setdefault(name, {}).update((question.id, None) for question in questions)
    return ListedCells(cells, inapplicable, {name: list(own) for name, own in ids.items()})


def _known_questions(
    plan: Plan, prompts: Prompts, previous: Listing, planned: dict[str, dict[str, None]]
) -> dict[str, list[ScenarioQuestion]]:
    """Return the study's questions whose Actor's text the store holds, or held before a drop."""
    held = {scenario: set(ids) for scenario, ids in previous.questions.items()}
    for cell, cell_prompts in prompts.items():
        held.setdefault(cell.scenario, set()).update(prompt.question_id for prompt in cell_prompts)
    known = {}
    for name, scenario in plan.source.whole_scenarios.items():
        if name in held:
            # Every item in every wording could be far more than the store or the plan has.
            all_are_planned = held[name] <= planned.get(name, {}).keys()
            wordings = plan.study.wordings if all_are_planned else None
            known[name] = questions_of(scenario, wordings, set(map(actor_digest, held[name])))
    return known


def _study_order(plan: Plan) -> Callable[[CellKey], tuple[int, ...]]:
    study = plan.study
    entries: tuple[list[Any], ...] = (study.models, study.scenarios, study.variants)
    ranks = [{entry.name: rank for rank, entry in enumerate(kind)} for kind in entries]
    return lambda key: tuple(rank[name] for rank, name in zip(ranks, key, strict=True))


def _renumbered(prompt: Prompt, offset: int) -> Prompt:
    parent = None if prompt.parent_prompt is None else prompt.parent_prompt + offset
    return structs.replace(prompt, number=prompt.number + offset, parent_prompt=parent)
