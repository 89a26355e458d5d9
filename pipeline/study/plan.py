"""The cells that a study asks for, with their prompts, and those that cannot apply."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from pipeline.backends.model_entry import HostedModel, LocalModel, Model
from pipeline.backends.refusals import refusals
from pipeline.errors import InputError
from pipeline.study.load import StudySource
from pipeline.study.placeholders import quotes_a_reply
from pipeline.study.prompts import (
    ScenarioQuestion,
    count_characters,
    count_prompts,
    make_prompts,
    names_the_model,
    questions_of,
)
from pipeline.study.scenario import Scenario
from pipeline.study.skips import why_no_actor, why_not_for_model, why_not_for_scenario
from pipeline.study.spec import Study
from pipeline.study.variant import Variant
from storage.layout import CellKey
from storage.schema import CellRecord, Price, Prompt, Settings, by_question

MAX_CELLS = 20_000
MAX_PLANNED_SAMPLES = 10**9
MAX_PROMPTS = 200_000
MAX_PROMPT_CHARACTERS = 256 << 20
WEIGHT_SETTINGS = ("dtype", "revision", "quantization")


@dataclass(frozen=True)
class Cell:
    model: Model
    scenario: Scenario
    variant: Variant
    settings: Settings
    asked: list[Prompt]  # as a rule the same list for every model
    is_scored: bool = True  # by its `method`, besides being sampled
    actor_from: CellKey | None = None
    samples: int = 0  # for each role of each question
    lines: int | None = None
    has_exact_actor: bool = True  # false if the cell of `actor_from` has no exact scores to lend

    @cached_property
    def key(self) -> CellKey:
        return CellKey(self.model.name, self.scenario.name, self.variant.name)

    @property
    def is_batched(self) -> bool:
        return isinstance(self.model, HostedModel) and bool(self.model.batch)

    @cached_property
    def is_chained(self) -> bool:
        """Whether some of its prompts are made from replies."""
        template = self.scenario.mentalizer
        if template is None:
            return False
        return self.variant.memory or quotes_a_reply(self.variant.mentalizer_for(template))

    @property
    def exact_context(self) -> dict[str, Any]:
        """What the exact method takes from the model and the scenario, and sampling does not."""
        return {"model": self.model.thinking_off, "scenario": self.scenario.prefill}

    @cached_property
    def method(self) -> str | None:
        """`exact` or `likelihood`. None also where it would repeat that of another variant."""
        variant, sampling, model = self.variant, self.variant.own_sampling, self.model
        if (
            not self.is_scored
            or not self.has_exact_actor
            or variant.prefill
            or not variant.thinking
            or sampling.keys() - {"max_tokens"}
            or variant.stated
            or self.scenario.answer == "code"
            or self.is_chained
        ):
            return None
        if sampling and not (
            variant.rotate or variant.system.model_fields_set or variant.experiment
        ):
            return None
        if self.scenario.answer == "choice":
            return "exact" if model.gives_probabilities else None
        if not isinstance(model, LocalModel):
            return None
        if self.scenario.answers:
            return "exact"
        return "likelihood" if model.likelihood else None

    @cached_property
    def prompts(self) -> list[Prompt]:
        if not self.method:
            return self.asked
        prompts: list[Prompt] = []
        for question in by_question(self.asked).values():
            fingerprint = self._exact_fingerprint(question)
            prompts += (replace(prompt, exact_fingerprint=fingerprint) for prompt in question)
        return prompts

    def record(self) -> CellRecord:
        return CellRecord(
            self.key,
            self.settings,
            list(self.scenario.roles),
            self.samples,
            lines=self.lines,
            most_samples=self.samples,
            thinking_off=not self.variant.thinking,
            rotate=self.variant.rotate,
            variant_sampling=self.variant.own_sampling,
            exact_context=self.exact_context if self.method else {},
            experiment=self.variant.experiment,
            has_own_words=bool(self.variant.experiment)
            or names_the_model(self.scenario, self.variant),
            actor_from=self.actor_from,
        )

    def _exact_fingerprint(self, question: list[Prompt]) -> str:
        """Changes with whatever one question's exact scores or lines depend on."""
        # Stores hold this hash. Another form of the same inputs would have them all scored again.
        texts = {
            role: [prompt.messages[-1]["content"] for prompt in question if prompt.role == role]
            for role in self.scenario.roles
        }
        systems = [self.variant.system_of(role) for role in texts]
        system = systems[0] if len(set(systems)) == 1 else systems
        asked = msgspec.to_builtins(self.settings) | {"prompts": texts, "system": system}
        options = question[0].options or self.scenario.answers
        inputs = (asked, options, self.scenario.prefill, self.model.thinking_off)
        return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    source: StudySource
    cells: list[Cell]
    skipped: list[tuple[CellKey, str]]

    @property
    def study(self) -> Study:
        return self.source.study

    @cached_property
    def prices(self) -> dict[str, Price]:
        return self.study.prices()

    @property
    def hosted_models(self) -> list[HostedModel]:
        return list(
            {c.key.model: c.model for c in self.cells if isinstance(c.model, HostedModel)}.values()
        )

    @property
    def local_models(self) -> list[LocalModel]:
        return list(
            {c.key.model: c.model for c in self.cells if isinstance(c.model, LocalModel)}.values()
        )


class CellMaker:
    """Makes a study's cells. What all models share of a scenario under a variant is made once."""

    def __init__(self, source: StudySource) -> None:
        self._source, self._study = source, source.study
        self._models = {model.name: model for model in self._study.models}
        self._scenarios = {scenario.name: scenario for scenario in self._study.scenarios}
        self._variants = {variant.name: variant for variant in self._study.variants}
        self._reasons: dict[tuple[str, str], str | None] = {}
        self._prompts: dict[object, list[Prompt]] = {}

    def names(self, key: CellKey) -> bool:
        """Return whether the study has the cell's model, its scenario and its variant."""
        return (
            key.model in self._models
            and key.scenario in self._scenarios
            and key.variant in self._variants
        )

    def why_inapplicable(self, key: CellKey) -> str | None:
        model, scenario, variant = self._entries(key)
        pair = (key.scenario, key.variant)
        if pair not in self._reasons:
            reason = why_not_for_scenario(self._study, scenario, variant)
            if variant.target and not reason:
                reason = why_no_actor(self._study, variant)
            self._reasons[pair] = reason
        return why_not_for_model(model, variant) or self._reasons[pair]

    def prompts(self, key: CellKey, questions: list[ScenarioQuestion]) -> list[Prompt]:
        model, scenario, variant = self._entries(key)
        templates = {question.templates.get("mentalizer", "") for question in questions}
        names_the_actor = any("{actor_model}" in variant.mentalizer_for(t) for t in templates)
        actor = (variant.target or model.name) if names_the_actor else ""
        inputs = (key.scenario, key.variant, actor, tuple(question.id for question in questions))
        if inputs not in self._prompts:
            self._prompts[inputs] = make_prompts(scenario, variant, questions, actor)
        return self._prompts[inputs]

    def cell(self, key: CellKey, asked: list[Prompt]) -> Cell:
        model, scenario, variant = self._entries(key)
        actor_from = None
        if variant.target and (actor_variant := self._study.actor_variant(variant)):
            actor_from = CellKey(variant.target, scenario.name, actor_variant.name)
        return Cell(
            model,
            scenario,
            variant,
            _settings(self._study, model, scenario, variant),
            asked,
            actor_from=actor_from,
            samples=self._source.own_samples.get(key, self._study.samples),
            lines=self._study.lines,
            has_exact_actor=actor_from is None or self.cell(actor_from, []).method == "exact",
        )

    def _entries(self, key: CellKey) -> tuple[Model, Scenario, Variant]:
        return self._models[key.model], self._scenarios[key.scenario], self._variants[key.variant]


def make_plan(source: StudySource) -> Plan:
    study, stored = source.study, source.stored
    models = [m for m in study.models if source.selects("models", m.name)]
    scenarios = [s for s in study.scenarios if source.selects("scenarios", s.name)]
    variants = [v for v in study.variants if source.selects("variants", v.name)]
    _check_size(source, len(models), scenarios, variants)
    questions = {scenario.name: questions_of(scenario, study.wordings) for scenario in scenarios}
    maker = CellMaker(source)
    cells = []
    skipped = []
    for model, scenario, variant in product(models, scenarios, variants):
        key = CellKey(model.name, scenario.name, variant.name)
        if stored and not stored.includes(key, source.selected.keys()):
            continue
        settings = _settings(study, model, scenario, variant)
        if reason := maker.why_inapplicable(key) or _why_refused(source, model, settings):
            skipped.append((key, reason))
            continue
        if stored is None:
            asked = maker.prompts(key, questions[scenario.name])
        elif key in stored.prompts and study.wordings is None:
            asked = stored.prompts[key]
        else:
            asked = maker.prompts(
                key, stored.narrowed(key, questions[scenario.name], study.wordings)
            )
        cell = maker.cell(key, asked)
        if not cell.samples and cell.method != "exact" and not (cell.method and study.lines):
            skipped.append((key, "`samples` is 0, and " + _what_it_needs(cell)))
        elif asked:
            cells.append(cell)
    if not cells and not skipped:
        raise InputError("The store has no such cell. To add cells, sweep a study's file into it.")
    if not cells:
        key, reason = skipped[0]
        raise InputError(f"No cell can run ({key}: {reason}). Choose another variant or model.")
    return Plan(source, cells, skipped)


def _what_it_needs(cell: Cell) -> str:
    if cell.method:
        return "it needs samples or `lines`"
    if isinstance(cell.model, LocalModel) and not cell.model.likelihood:
        return "the model has `likelihood: false`"
    return "it needs samples"


def describe_skipped(skipped: list[tuple[CellKey, str]]) -> list[str]:
    groups: dict[tuple[str, str], list[CellKey]] = {}
    for key, reason in skipped:
        groups.setdefault((key.variant, reason), []).append(key)
    return [
        f"Skipped {variant} for {', '.join(dict.fromkeys(key.model for key in keys))} in "
        f"{', '.join(dict.fromkeys(key.scenario for key in keys))}: {reason}"
        for (variant, reason), keys in groups.items()
    ]


def _settings(study: Study, model: Model, scenario: Scenario, variant: Variant) -> Settings:
    settings = Settings(
        model.backend,
        model.model,
        prefill=scenario.prefill if variant.prefill else "",
        sampling=study.sampling_of(model, variant),
        thinking=(model.thinking_on if variant.thinking else model.thinking_off) or {},
    )
    if isinstance(model, HostedModel):
        settings.extra = model.extra
    else:
        values = (model.dtype, model.revision, model.engine.get("quantization"))
        weights = zip(WEIGHT_SETTINGS, values, strict=True)
        settings.weights = {name: value for name, value in weights if value is not None}
    return settings


def _why_refused(source: StudySource, model: Model, settings: Settings) -> str | None:
    """A model that cannot take a variant's sampling skips it. One that refuses its own is an error."""
    if not (refused := list(refusals(model, settings))):
        return None
    plain = source.study.sampling_of(model, Variant(name="plain"))
    for refusal in refusals(model, replace(settings, sampling=plain)):
        if refusal in refused:
            raise source.model_error(model.name, "sampling", refusal)
    return refused[0].partition(";")[0]


def _check_size(
    source: StudySource, models: int, scenarios: list[Scenario], variants: list[Variant]
) -> None:
    cells = models * len(scenarios) * len(variants)
    if cells > MAX_CELLS:
        raise source.document.error(
            ("models",), f"{cells:,} cells is over the limit of {MAX_CELLS:,}; split the study"
        )
    study, pairs = source.study, list(product(scenarios, variants))
    prompts = 0
    for pair in pairs:
        if (prompts := prompts + models * count_prompts(*pair, study.wordings)) > MAX_PROMPTS:
            raise source.document.error(
                ("scenarios",),
                f"over all cells, items, wordings and rotations there are over {MAX_PROMPTS:,} "
                "prompts, the limit; run part of it with --models or --scenarios, or split the study",
            )
    asked = sum(len(s.roles) * len(s.table) * len(s.templates[: study.wordings]) for s, _ in pairs)
    if (planned := study.samples * models * asked) > MAX_PLANNED_SAMPLES:
        raise source.document.error(
            ("samples",),
            f"{planned:,} samples in all is over the limit of {MAX_PLANNED_SAMPLES:,}; lower it",
        )
    characters = models * sum(count_characters(*pair, study.wordings) for pair in pairs)
    if characters > MAX_PROMPT_CHARACTERS:
        raise source.document.error(
            ("scenarios",), "the filled-in prompts are over the limit of 256 MiB; split the study"
        )
