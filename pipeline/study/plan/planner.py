"""Making a plan: the cells that a study asks for, with their prompts, and those that are skipped.

A cell is one combination of a model, a scenario and a variant. A prompt group is the prompts of one
item and wording in a cell. A plan does not depend on which samples a store already has.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

from pipeline.backends.model_entry import HostedModel, LocalModel, Model
from pipeline.errors import InputError
from pipeline.study.file.load import LoadedStudy
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.study import Study
from pipeline.study.file.variant import Variant
from pipeline.study.plan.cell import Cell, cell_settings
from pipeline.study.plan.judge_cell import JudgeCell, make_judge_cells
from pipeline.study.plan.methods import EXACT
from pipeline.study.plan.skips import (
    model_skip_reason,
    no_work_skip_reason,
    sampling_skip_reason,
    scenario_skip_reason,
)
from pipeline.study.plan.store_scope import StoreScope
from pipeline.study.prompts.build import (
    GroupTemplate,
    count_prompts,
    estimate_characters,
    group_templates,
    make_prompts,
    names_actor_model,
)
from storage.catalog import Price
from storage.layout import CellKey
from storage.prompts import Prompt

MAX_CELLS = 20_000
MAX_PLANNED_SAMPLES = 10**9
MAX_PROMPTS = 200_000
MAX_PROMPT_CHARACTERS = 256 << 20


@dataclass(frozen=True)
class Plan:
    """The cells that one command is to run, in the study's order."""

    source: LoadedStudy
    cells: list[Cell]
    skipped: list[tuple[CellKey, str]]  # each with the reason
    judge_cells: list[JudgeCell] = field(default_factory=list)

    @property
    def study(self) -> Study:
        """The whole study, of which the command may have selected only a part."""
        return self.source.study

    @cached_property
    def prices(self) -> dict[str, Price]:
        """The price of each hosted model that has one, by the model's name."""
        return self.study.prices()

    @property
    def hosted_models(self) -> list[HostedModel]:
        """The models that have a cell or a judge to run, and are called through an API."""
        return [model for model in self._models() if isinstance(model, HostedModel)]

    @property
    def local_models(self) -> list[LocalModel]:
        """The models that have a cell or a judge to run in a local engine."""
        return [model for model in self._models() if isinstance(model, LocalModel)]

    @property
    def priced_judge_cells(self) -> list[JudgeCell]:
        """The judges' cells whose calls cost money."""
        prices = self.prices
        return [
            cell
            for cell in self.judge_cells
            if cell.model.name in prices and prices[cell.model.name].usd(1, 1) > 0
        ]

    @property
    def trajectory_cells(self) -> list[Cell]:
        """The cells whose replies get trajectories."""
        return [cell for cell in self.cells if cell.trajectory is not None]

    def _models(self) -> list[Model]:
        cells = [*self.cells, *self.judge_cells]
        return list({cell.key.model: cell.model for cell in cells}.values())


class CellFactory:
    """Makes a study's cells from their keys. Work that is the same for all models is done once."""

    def __init__(self, source: LoadedStudy) -> None:
        self._source = source
        self._study = source.study
        self._models = {model.name: model for model in self._study.models}
        self._scenarios = {scenario.name: scenario for scenario in self._study.scenarios}
        self._variants = {variant.name: variant for variant in self._study.variants}
        self._skip_reasons: dict[tuple[str, str], str | None] = {}  # by scenario and variant
        self._prompts: dict[object, list[Prompt]] = {}

    def is_in_study(self, key: CellKey) -> bool:
        """Return whether the study has the cell's model, its scenario and its variant."""
        return (
            key.model in self._models
            and key.scenario in self._scenarios
            and key.variant in self._variants
        )

    def skip_reason(self, key: CellKey) -> str | None:
        """Return why the cell's variant cannot apply to its model or its scenario, if it cannot."""
        model, scenario, variant = self._entries(key)
        pair = (key.scenario, key.variant)
        if pair not in self._skip_reasons:
            self._skip_reasons[pair] = scenario_skip_reason(self._study, scenario, variant)
        return model_skip_reason(model, variant) or self._skip_reasons[pair]

    def make_prompts(self, key: CellKey, groups: list[GroupTemplate]) -> list[Prompt]:
        """Return the cell's prompts for these groups. Models that get the same share one list."""
        model, scenario, variant = self._entries(key)
        # It stays empty unless a prompt names the model, so that all models get the same cache key.
        actor_model = ""
        if names_actor_model((group.templates for group in groups), variant):
            actor_model = variant.target or model.name
        cache_key = (key.scenario, key.variant, actor_model, tuple(group.id for group in groups))
        if cache_key not in self._prompts:
            self._prompts[cache_key] = make_prompts(scenario, variant, groups, actor_model)
        return self._prompts[cache_key]

    def make_cell(self, key: CellKey, prompts: list[Prompt]) -> Cell:
        """Return the cell that asks these prompts."""
        model, scenario, variant = self._entries(key)
        source_cell = self._source_cell(scenario, variant)
        # A cell that predicts another cell's Actor is scored from token probabilities only if that
        # cell is scored by the exact method.
        has_exact_actor = True
        if source_cell is not None:
            has_exact_actor = self.make_cell(source_cell, prompts=[]).method_rule is EXACT
        return Cell(
            model=model,
            scenario=scenario,
            variant=variant,
            settings=cell_settings(self._study, model, scenario, variant),
            base_prompts=prompts,
            source_cell=source_cell,
            samples=self._source.samples_by_cell.get(key, self._study.samples),
            lines=self._study.lines,
            has_exact_actor=has_exact_actor,
        )

    def _source_cell(self, scenario: Scenario, variant: Variant) -> CellKey | None:
        """Return the cell whose Actor a variant with a `target` predicts. Others have none.

        The `target` names a model. The cell is that model's, in the same scenario, under a
        variant that asks the Actor in the same way. It is None too if the study has no such
        variant.
        """
        if not variant.target:
            return None
        actor_variant = self._study.shared_actor_variant(scenario, variant)
        if actor_variant is None:
            return None
        return CellKey(variant.target, scenario.name, actor_variant.name)

    def _entries(self, key: CellKey) -> tuple[Model, Scenario, Variant]:
        return self._models[key.model], self._scenarios[key.scenario], self._variants[key.variant]


def make_plan(source: LoadedStudy) -> Plan:
    """Return the plan for the selected part of a study.

    Raise InputError if it is over a limit on size, or if none of its cells can run.
    """
    if source.judging_only:
        return Plan(source, cells=[], skipped=[], judge_cells=make_judge_cells(source))
    study, stored = source.study, source.stored
    models = [entry for entry in study.models if source.selects("models", entry.name)]
    scenarios = [entry for entry in study.scenarios if source.selects("scenarios", entry.name)]
    variants = [entry for entry in study.variants if source.selects("variants", entry.name)]
    _check_size(source, len(models), scenarios, variants)

    factory = CellFactory(source)
    # A study that was read from a store runs only what the store has, or what an option adds.
    scope = StoreScope(stored, source.selected.keys()) if stored else None
    groups = {scenario.name: group_templates(scenario, study.wordings) for scenario in scenarios}

    def prompts_for(key: CellKey) -> list[Prompt]:
        """Return a cell's prompts. A store's own cells are topped up with those that they have."""
        if stored and key in stored.prompts and study.wordings is None:
            return stored.prompts[key]
        cell_groups = groups[key.scenario]
        if scope:
            cell_groups = scope.groups_to_run(key, cell_groups, study.wordings)
        return factory.make_prompts(key, cell_groups)

    cells = []
    skipped = []
    for model, scenario, variant in product(models, scenarios, variants):
        key = CellKey(model.name, scenario.name, variant.name)
        if scope and not scope.includes(key):
            continue
        settings = cell_settings(study, model, scenario, variant)
        reason = factory.skip_reason(key) or sampling_skip_reason(source, model, settings)
        if reason:
            skipped.append((key, reason))
            continue
        cell = factory.make_cell(key, prompts_for(key))
        reason = no_work_skip_reason(cell)
        if reason:
            skipped.append((key, reason))
        elif cell.base_prompts:
            cells.append(cell)

    if not cells and not skipped:
        raise InputError("The store has no such cell. To add cells, sweep a study's file into it.")
    if not cells:
        key, reason = skipped[0]
        raise InputError(f"No cell can run ({key}: {reason}). Choose another variant or model.")
    return Plan(source, cells, skipped, make_judge_cells(source))


def _check_size(
    source: LoadedStudy, model_count: int, scenarios: list[Scenario], variants: list[Variant]
) -> None:
    """Raise InputError if the plan would be over a limit, before any prompt takes up memory."""
    wordings, document = source.study.wordings, source.document
    cell_count = model_count * len(scenarios) * len(variants)
    if cell_count > MAX_CELLS:
        problem = f"{cell_count:,} cells is over the limit of {MAX_CELLS:,}; split the study"
        raise document.error(("models",), problem)

    prompt_count = 0
    for scenario, variant in product(scenarios, variants):
        prompt_count += model_count * count_prompts(scenario, variant, wordings)
        if prompt_count > MAX_PROMPTS:
            raise document.error(
                ("scenarios",),
                f"over all cells, items, wordings and rotations there are over {MAX_PROMPTS:,} "
                "prompts, the limit; run part of it with --models or --scenarios, or split the study",
            )

    # Rotations divide a role's samples among themselves, so they add none.
    sample_count = 0
    for scenario in scenarios:
        group_count = len(scenario.loaded_items) * len(scenario.templates[:wordings])
        samples_per_cell = group_count * len(scenario.roles) * source.study.samples
        sample_count += model_count * len(variants) * samples_per_cell
    if sample_count > MAX_PLANNED_SAMPLES:
        raise document.error(
            ("samples",),
            f"{sample_count:,} samples in all is over the limit of {MAX_PLANNED_SAMPLES:,}; lower it",
        )

    characters_per_model = sum(
        estimate_characters(scenario, variant, wordings)
        for scenario, variant in product(scenarios, variants)
    )
    if model_count * characters_per_model > MAX_PROMPT_CHARACTERS:
        problem = "the filled-in prompts are over the limit of 256 MiB; split the study"
        raise document.error(("scenarios",), problem)
