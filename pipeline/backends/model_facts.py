"""What is known of hosted models by their ids. The facts themselves are in jobs/."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

JOBS = Path(__file__).resolve().parents[2] / "jobs"


@dataclass(frozen=True)
class ModelFacts:
    highest_temperature: float = 2
    fixes_sampling: bool = False  # it refuses any change of temperature, top_p or top_k
    limits_sampling_while_thinking: bool = False
    refused_thinking: tuple[str, ...] = ()  # the values of Anthropic's `thinking.type`
    always_reasons: bool = False


class NameWords(NamedTuple):
    tiers: frozenset[str]
    default_tiers: frozenset[str]
    ignored: frozenset[str]


@cache
def facts_of(model_id: str) -> ModelFacts:
    facts = ModelFacts()
    for rule in _read(JOBS / "model_facts.yaml")["rules"]:
        changes = dict(rule)
        if re.search(changes.pop("models"), model_id, re.IGNORECASE):
            refused = (*facts.refused_thinking, *changes.pop("refused_thinking", ()))
            facts = replace(facts, refused_thinking=refused, **changes)
    return facts


@cache
def name_words() -> NameWords:
    lists = _read(JOBS / "model_facts.yaml")["names"]
    return NameWords(**{kind: frozenset(words) for kind, words in lists.items()})


@cache
def preset_notes(model_id: str) -> tuple[str, ...]:
    """Return the notes of this model's preset. A host may add to the id, as Bedrock does."""
    for path in sorted((JOBS / "models").glob("*.yaml")):
        preset = _read(path)
        if "notes" in preset and preset["model"].replace(".", "-") in model_id.replace(".", "-"):
            return tuple(preset["notes"])
    return ()


def reasons(model_id: str, request: dict[str, Any]) -> bool:
    """Return whether an OpenAI model is known to reason on this request."""
    if (effort := request.get("reasoning_effort")) is None:
        return facts_of(model_id).always_reasons
    return bool(effort != "none")


@cache
def _read(path: Path) -> Any:
    return yaml.load(path.read_bytes(), yaml.CSafeLoader)
