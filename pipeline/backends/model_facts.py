"""Look up what is known about a hosted model from its id.

The facts themselves are data: the rules in jobs/model_facts.yaml, and the presets (ready-made model
entries) in jobs/models/.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

JOBS = Path(__file__).resolve().parents[2] / "jobs"
_FACTS_FILE = JOBS / "model_facts.yaml"


@dataclass(frozen=True)
class ModelFacts:
    """A model's limits on its settings. The defaults are for a model that no rule matches."""

    highest_temperature: float = 2
    fixes_sampling: bool = False  # it refuses any change of temperature, top_p or top_k
    limits_sampling_while_thinking: bool = False  # it refuses such a change while it thinks
    refused_thinking: tuple[str, ...] = ()  # the values of `thinking.type` that it refuses
    always_reasons: bool = False  # it reasons even if the request does not ask it to


class NameWords(NamedTuple):
    """Words of model names that matter in deciding whether two names mean the same model."""

    tiers: frozenset[str]  # a name with one of these, such as "mini", is another model's
    default_tiers: frozenset[str]  # a name with no tier is an alias of the name with one of these
    ignored: frozenset[str]  # these, such as "instruct", do not tell models apart


@cache
def facts_of(model_id: str) -> ModelFacts:
    """Return the facts from every rule whose pattern is found in this id.

    A later rule overrides an earlier one, except that their `refused_thinking` lists add up.
    """
    facts = ModelFacts()
    for rule in _read_yaml(_FACTS_FILE)["rules"]:
        changes = dict(rule)
        pattern = changes.pop("models")
        if re.search(pattern, model_id, re.IGNORECASE):
            refused = (*facts.refused_thinking, *changes.pop("refused_thinking", ()))
            facts = replace(facts, refused_thinking=refused, **changes)
    return facts


@cache
def name_words() -> NameWords:
    """Return the word lists under `names` in the facts file."""
    word_lists = _read_yaml(_FACTS_FILE)["names"]
    return NameWords(**{field: frozenset(words) for field, words in word_lists.items()})


@cache
def bundled_files(folder: str) -> dict[str, Path]:
    """Return the YAML files in one folder of jobs/, such as "models", by their names."""
    return {path.stem: path for path in sorted((JOBS / folder).glob("*.yaml"))}


@cache
def preset_notes(model_id: str) -> tuple[str, ...]:
    """Return the notes of this model's preset, such as that its text is watermarked.

    The preset's id need only be a part of `model_id`, since a host such as Bedrock may add to it.
    """
    # Hosts write a version with dots or with dashes, as in 4.5 and 4-5.
    dashed_id = model_id.replace(".", "-")
    for path in bundled_files("models").values():
        preset = _read_yaml(path)
        if "notes" in preset and preset["model"].replace(".", "-") in dashed_id:
            return tuple(preset["notes"])
    return ()


def will_reason(model_id: str, request_fields: dict[str, Any]) -> bool:
    """Return whether a model that takes `reasoning_effort` is known to reason on this request."""
    effort = request_fields.get("reasoning_effort")
    if effort is None:
        return facts_of(model_id).always_reasons
    return bool(effort != "none")


@cache
def _read_yaml(path: Path) -> Any:
    return yaml.load(path.read_bytes(), yaml.CSafeLoader)
