"""The JSON Schema of a study file, with which editors complete and check one.

Pydantic gives the schema of a study after its presets are filled in. This module widens that to
what users may type. A file that the schema accepts may still be refused, since loading it also
checks the keys against each other. A value from a fixed list loads in any case, but the schema offers
and accepts only lower case.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from docgen.study_keys import describe_key, entry_types
from pipeline.backends.model_facts import bundled_files
from pipeline.study.file.study import Study

Schema = dict[str, Any]

# The entries that may name a preset: its kind, and the keys that are needed without one.
_PRESETS = {
    "HostedModel": ("models", ["backend", "model"]),
    "LocalModel": ("models", ["backend", "model"]),
    "Scenario": ("scenarios", ["name", "answer"]),  # A study for an import has no prompts.
    "Variant": ("variants", ["name"]),
}
# Editors know draft 7 best. Pydantic writes a tuple in a later draft's words, and leaves a bound
# that follows a validator in its own.
_DRAFT_7_KEYWORDS = {"ge": "minimum", "le": "maximum", "prefixItems": "items"}
_BOOLEAN_WORD = "^([Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|true|false)$"


class _AsTyped(GenerateJsonSchema):
    """Accepts scalars in the forms that our YAML reader does, which an editor types differently."""

    def generate_inner(self, schema: Any) -> Schema:
        generated = super().generate_inner(schema)
        return {_DRAFT_7_KEYWORDS.get(key, key): value for key, value in generated.items()}

    def str_schema(self, schema: Any) -> Schema:
        # To an editor, the options of `[1, 2]` are numbers.
        return {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> Schema:
        # As in `10,000` or `1e4`.
        pattern = r"^\d[\d,_' ]*([.]\d+)?([eE][+]?\d+)?$"
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": pattern}

    def float_schema(self, schema: Any) -> Schema:
        pattern = r"^[-+]?[\d.]+([eE][-+]?\d+)?$"
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": pattern}

    def bool_schema(self, schema: Any) -> Schema:
        return {"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": _BOOLEAN_WORD}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def study_schema() -> Schema:
    """Return the schema, with each key's description from its docstring."""
    study = Study.model_json_schema(schema_generator=_AsTyped)
    definitions = study.pop("$defs")
    for name, definition in [*definitions.items(), (Study.__name__, study)]:
        _describe_keys(name, definition)
    for name, (kind, required) in _PRESETS.items():
        _allow_preset(definitions[name], kind, required)
    for kind in ("models", "scenarios", "variants"):
        entries = study["properties"][kind]["anyOf"][0]
        entries["items"] = {"anyOf": [{"enum": sorted(bundled_files(kind))}, entries["items"]]}
    _allow_directions(definitions["PairEntry"])
    # The name has a default, and a study that only imports or judges needs no models or samples.
    study["required"] = ["scenarios"]
    study["title"] = "A mindread study"
    study["description"] = "This schema is generated, and `mindread init` writes it again."
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **study,
        "$defs": definitions,
    }


def _describe_keys(name: str, definition: Schema) -> None:
    """Give each key its description, and let it be left blank, as our reader does."""
    definition.pop("description", None)  # The docstring of the class is for developers.
    for key, schema in definition["properties"].items():
        schema.pop("default", None)
        choices = schema.get("anyOf", [schema])
        if {"type": "null"} not in choices:
            choices = [*choices, {"type": "null"}]
        description = describe_key(entry_types()[name], key)
        definition["properties"][key] = {"description": description, "anyOf": choices}


def _allow_preset(definition: Schema, kind: str, required: list[str]) -> None:
    presets = sorted(bundled_files(kind))
    definition["properties"]["preset"] = {
        "description": "A bundled entry, whose keys the others replace.",
        "enum": presets,
    }
    del definition["required"]
    only_a_bundled_name = {
        "required": ["name"],
        "maxProperties": 1,
        "properties": {"name": {"enum": presets}},
    }
    definition["anyOf"] = [{"required": required}, {"required": ["preset"]}, only_a_bundled_name]


def _allow_directions(contrast: Schema) -> None:
    """Let `higher` or `lower` stand in place of `closer`."""
    directions = ("closer", "higher", "lower")
    for direction in directions:
        contrast["properties"][direction] = contrast["properties"]["closer"]
    contrast["required"] = ["than"]
    contrast["oneOf"] = [{"required": [direction]} for direction in directions]
