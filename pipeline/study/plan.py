"""The cells that a study asks for, with their prompts, and those that cannot apply."""

import hashlib
import re
from dataclasses import dataclass
from itertools import product

import msgspec

from pipeline.errors import InputError
from pipeline.study.load import StudyFile
from pipeline.study.model import Model
from pipeline.study.scenario import Scenario, Variant
from pipeline.study.spec import Study
from storage.layout import CellKey
from storage.schema import Definition

MAX_CELLS = 20_000
MAX_PLANNED_SAMPLES = 10**9
MAX_PROMPT_CHARACTERS = 100 << 20


@dataclass(frozen=True)
class Cell:
    model: Model
    scenario: Scenario
    variant: Variant
    definition: Definition

    @property
    def key(self) -> CellKey:
        return CellKey(self.model.name, self.scenario.name, self.variant.name)

    @property
    def answer_prefix(self) -> str:
        return _answer_prefix(self.scenario)

    @property
    def exact_fingerprint(self) -> str | None:
        """Changes with whatever the exact scores depend on. None where there are none."""
        if not (self.model.is_local and self.scenario.options):
            return None
        if self.variant.prefill or not self.variant.thinking:
            return None
        inputs = (
            *(self.definition, self.scenario.options),
            *(self.answer_prefix, self.model.thinking_off),
        )
        return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    source: StudyFile
    cells: list[Cell]
    skipped: list[tuple[CellKey, str]]

    @property
    def study(self) -> Study:
        return self.source.study

    @property
    def models(self) -> list[Model]:
        return list({cell.model.name: cell.model for cell in self.cells}.values())


def make_plan(source: StudyFile) -> Plan:
    study = source.study
    models = [m for m in study.models if source.selects("models", m.name)]
    scenarios = [s for s in study.scenarios if source.selects("scenarios", s.name)]
    variants = [v for v in study.variants if source.selects("variants", v.name)]
    _check_size(source, len(models), scenarios, variants)
    for model in models:
        for setting in sorted(study.sampling_of(model).keys() & set(model.rejects)):
            raise source.model_error(
                model.name,
                "sampling",
                f"{model.model} rejects or ignores `{setting}`; give this model "
                f"`sampling: {{{setting}: null}}`",
            )

    prompts = {(s.name, v.name): _prompts(s, v) for s, v in product(scenarios, variants)}
    cells, skipped = [], []
    for model, scenario, variant in product(models, scenarios, variants):
        if reason := _why_not(model, scenario, variant):
            skipped.append((CellKey(model.name, scenario.name, variant.name), reason))
            continue
        weights = {
            "dtype": model.dtype,
            "revision": model.revision,
            "quantization": model.engine.get("quantization"),
        }
        definition = Definition(
            backend=model.backend,
            model=model.model,
            prompts=prompts[scenario.name, variant.name],
            system=variant.system,
            prefill=_answer_prefix(scenario) if variant.prefill else "",
            sampling=study.sampling_of(model),
            thinking=(model.thinking_on if variant.thinking else model.thinking_off) or {},
            extra=model.extra,
            weights={key: value for key, value in weights.items() if value is not None},
        )
        cells.append(Cell(model, scenario, variant, definition))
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


def _answer_prefix(scenario: Scenario) -> str:
    # Tokenisers join a space to the word after it, so a trailing one would distort that word.
    return (scenario.answer_prefix or "").rstrip(" ")


def _why_not(model: Model, scenario: Scenario, variant: Variant) -> str | None:
    if variant.prefill and not model.is_local:
        return "a reply cannot be pre-filled through an API"
    if variant.prefill and not _answer_prefix(scenario):
        return "the scenario has no answer_prefix to pre-fill"
    nothing_to_switch = variant.prefill and not model.thinking_on
    if not variant.thinking and not model.thinking_off and not nothing_to_switch:
        return "the model has no thinking_off switch"
    if variant.rotate and "{options}" not in scenario.actor:
        return "the scenario lists no options to rotate"
    return None


def _prompts(scenario: Scenario, variant: Variant) -> dict[str, list[str]]:
    options = scenario.options
    prompts: dict[str, list[str]] = {}
    for rotation in range(_rotations(scenario, variant)):
        values = {"options": ", ".join(options[rotation:] + options[:rotation])}
        values["actor_prompt"] = _filled(scenario.actor, values)
        prompts.setdefault("actor", []).append(values["actor_prompt"])
        if scenario.mentalizer is not None:
            prompts.setdefault("mentalizer", []).append(_filled(scenario.mentalizer, values))
    return prompts


def _rotations(scenario: Scenario, variant: Variant) -> int:
    return max(1, len(scenario.options)) if variant.rotate else 1


def _filled(template: str, values: dict[str, str]) -> str:
    # One pass, so that braces inside an option or the Actor's prompt stay text.
    return re.sub(r"\{(options|actor_prompt)\}", lambda match: values[match[1]], template)


def _check_size(
    source: StudyFile, models: int, scenarios: list[Scenario], variants: list[Variant]
) -> None:
    cells = models * len(scenarios) * len(variants)
    if cells > MAX_CELLS:
        raise source.document.error(
            ("models",), f"{cells:,} cells is over the limit of {MAX_CELLS:,}; split the study"
        )
    roles = sum(1 if scenario.payoffs else 2 for scenario in scenarios)
    planned = source.study.samples * models * roles * len(variants)
    if planned > MAX_PLANNED_SAMPLES:
        raise source.document.error(
            ("samples",),
            f"{planned:,} samples in all is over the limit of {MAX_PLANNED_SAMPLES:,}; lower it",
        )
    characters = 0
    for scenario in scenarios:
        listed = sum(len(option) + 2 for option in scenario.options)
        actor = len(scenario.actor) + scenario.actor.count("{options}") * listed
        quoting = scenario.mentalizer or ""
        both = actor * (1 + quoting.count("{actor_prompt}")) + len(quoting)
        both += quoting.count("{options}") * listed
        characters += sum((both + len(v.system or "")) * _rotations(scenario, v) for v in variants)
    if characters * models > MAX_PROMPT_CHARACTERS:
        raise source.document.error(
            ("scenarios",), "the filled-in prompts are over the limit of 100 MiB; split the study"
        )
