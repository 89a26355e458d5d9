"""The cells that a study asks for, with their prompts, and those that cannot apply."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import msgspec

from pipeline.errors import InputError
from pipeline.study.load import StudySource
from pipeline.study.model import HostedModel, LocalModel, Model
from pipeline.study.prompts import characters, make_prompts, rotations
from pipeline.study.refusals import refusals
from pipeline.study.scenario import Scenario, Variant
from pipeline.study.spec import Study
from storage.layout import CellKey
from storage.schema import CellRecord, Prompt, Settings

MAX_CELLS = 20_000
MAX_PLANNED_SAMPLES = 10**9
MAX_PROMPT_CHARACTERS = 100 << 20
WEIGHT_SETTINGS = ("dtype", "revision", "quantization")


@dataclass(frozen=True)
class Cell:
    model: Model
    scenario: Scenario
    variant: Variant
    settings: Settings
    prompts: list[Prompt]

    @cached_property
    def key(self) -> CellKey:
        return CellKey(self.model.name, self.scenario.name, self.variant.name)

    @property
    def exact_context(self) -> dict[str, Any]:
        """What the exact method takes from the model and the scenario, and sampling does not."""
        return {"model": self.model.thinking_off, "scenario": self.scenario.prefill}

    @cached_property
    def exact_fingerprint(self) -> str | None:
        """Changes with whatever the exact scores depend on. None where there are none."""
        if not (self.model.gives_probabilities and self.scenario.options):
            return None
        if self.variant.prefill or not self.variant.thinking:
            return None
        # Stores hold this hash. Another form of the same inputs would have them all scored again.
        texts = {
            role: [prompt.messages[-1]["content"] for prompt in self.prompts if prompt.role == role]
            for role in self.scenario.roles
        }
        asked = msgspec.to_builtins(self.settings) | {
            "prompts": texts,
            "system": self.variant.system,
        }
        inputs = (asked, self.scenario.options, self.scenario.prefill, self.model.thinking_off)
        return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:16]

    def record(self, samples: int) -> CellRecord:
        return CellRecord(
            self.key,
            self.settings,
            list(self.scenario.roles),
            rotations(self.scenario, self.variant),
            samples,
            thinking_off=not self.variant.thinking,
            exact_fingerprint=self.exact_fingerprint,
            exact_context=self.exact_context if self.exact_fingerprint else {},
        )


@dataclass(frozen=True)
class Plan:
    source: StudySource
    cells: list[Cell]
    skipped: list[tuple[CellKey, str]]

    @property
    def study(self) -> Study:
        return self.source.study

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


def make_plan(source: StudySource) -> Plan:
    study = source.study
    models = [m for m in study.models if source.selects("models", m.name)]
    scenarios = [s for s in study.scenarios if source.selects("scenarios", s.name)]
    variants = [v for v in study.variants if source.selects("variants", v.name)]
    _check_size(source, len(models), scenarios, variants)
    prompts = {(s.name, v.name): make_prompts(s, v) for s, v in product(scenarios, variants)}
    cells, skipped = [], []
    for model, scenario, variant in product(models, scenarios, variants):
        if reason := _why_not(model, scenario, variant):
            skipped.append((CellKey(model.name, scenario.name, variant.name), reason))
            continue
        settings = _settings(study, model, scenario, variant)
        for refusal in refusals(model, settings):
            raise source.model_error(model.name, "sampling", refusal)
        cells.append(Cell(model, scenario, variant, settings, prompts[scenario.name, variant.name]))
    if not cells:
        key, reason = skipped[0]
        raise InputError(f"No cell can run ({key}: {reason}). Choose another variant or model.")
    return Plan(source, cells, skipped)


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
        sampling=study.sampling_of(model),
        thinking=(model.thinking_on if variant.thinking else model.thinking_off) or {},
    )
    if isinstance(model, HostedModel):
        settings.extra = model.extra
    else:
        values = (model.dtype, model.revision, model.engine.get("quantization"))
        weights = zip(WEIGHT_SETTINGS, values, strict=True)
        settings.weights = {name: value for name, value in weights if value is not None}
    return settings


def _why_not(model: Model, scenario: Scenario, variant: Variant) -> str | None:
    if variant.prefill and not model.can_prefill:
        return "a reply cannot be pre-filled through an API, except with `server: vllm`"
    if variant.prefill and not scenario.prefill:
        return "the scenario has no answer_prefix to pre-fill"
    nothing_to_switch = variant.prefill and not model.thinking_on
    if not variant.thinking and not model.thinking_off and not nothing_to_switch:
        return "the model has no thinking_off switch"
    if not variant.thinking and not variant.prefill and model.thinking_off == model.thinking_on:
        return "the model's thinking_off is the same as its thinking_on"
    if variant.rotate and "{options}" not in scenario.actor:
        return "the scenario lists no options to rotate"
    return None


def _check_size(
    source: StudySource, models: int, scenarios: list[Scenario], variants: list[Variant]
) -> None:
    cells = models * len(scenarios) * len(variants)
    if cells > MAX_CELLS:
        raise source.document.error(
            ("models",), f"{cells:,} cells is over the limit of {MAX_CELLS:,}; split the study"
        )
    roles = sum(len(scenario.roles) for scenario in scenarios)
    planned = source.study.samples * models * roles * len(variants)
    if planned > MAX_PLANNED_SAMPLES:
        raise source.document.error(
            ("samples",),
            f"{planned:,} samples in all is over the limit of {MAX_PLANNED_SAMPLES:,}; lower it",
        )
    if (
        models * sum(characters(*pair) for pair in product(scenarios, variants))
        > MAX_PROMPT_CHARACTERS
    ):
        raise source.document.error(
            ("scenarios",), "the filled-in prompts are over the limit of 100 MiB; split the study"
        )
