"""Finding and checking the `{placeholders}` in a prompt's template.

A few placeholders are built in. A scenario may have *fields* of its own: the columns of a table of
items, and the names under `values`. Any other name in braces must then be one of those. In a scenario
that has no fields, other braces are plain text.
The `actor_` placeholders are for the Mentalizer's template, which asks what the Actor answers.
"""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import PlainValidator

from pipeline.config.fields import FieldError
from storage.sheets import column_name

# These can be filled in only once the Actor has replied.
REPLY_PLACEHOLDERS = ("actor_reply", "actor_answer")
BUILT_IN_PLACEHOLDERS = ("options", "actor_prompt", "actor_model", *REPLY_PLACEHOLDERS)

_ONE_WORD = re.compile(r"\{(?P<name>\w+)\}")
# With fields, any words in braces name one, so doubled braces stand for text in single ones.
_FIELD_OR_ESCAPE = re.compile(
    r"""\{\{(?P<escaped>\w[^{}\n"':,]*)\}\}|\{ *(?P<name>\w[^{}\n"':,]*)\}"""
)
_POSSIBLE_PLACEHOLDER = re.compile(r"\{(\s*(?:[\w .-]{3,40}|(?i:actor_)[^{}\n]*)\s*)\}")


def fields_in(template: str) -> list[str]:
    """Return the fields that the template would use, each once, in order."""
    matches = _FIELD_OR_ESCAPE.finditer(template)
    names = (column_name(match["name"]) for match in matches if match["name"])
    return list(dict.fromkeys(name for name in names if name not in BUILT_IN_PLACEHOLDERS))


def quotes_a_reply(template: str) -> bool:
    """Return whether the template uses {actor_reply} or {actor_answer}."""
    return any(f"{{{name}}}" in template for name in REPLY_PLACEHOLDERS)


def split_template(template: str, has_fields: bool) -> list[str]:
    """Return the template's text and its placeholders' names in turn, with text at both ends.

    For example, "Name a {thing}." gives ["Name a ", "thing", "."].
    """
    pattern = _FIELD_OR_ESCAPE if has_fields else _ONE_WORD
    parts = [""]
    end_of_last_match = 0
    for match in pattern.finditer(template):
        parts[-1] += template[end_of_last_match : match.start()]
        end_of_last_match = match.end()
        if has_fields and match["escaped"]:
            parts[-1] += f"{{{match['escaped']}}}"
        elif has_fields:
            parts += [column_name(match["name"]), ""]
        elif match["name"] in BUILT_IN_PLACEHOLDERS:
            parts += [match["name"], ""]
        else:
            parts[-1] += match[0]
    parts[-1] += template[end_of_last_match:]
    return parts


def check_spelling(template: str, role: str, has_fields: bool) -> None:
    """Raise ValueError for what is surely meant as a placeholder, but would be sent as text."""
    for typed in _POSSIBLE_PLACEHOLDER.findall(template):
        if typed in BUILT_IN_PLACEHOLDERS:
            continue
        name = typed.strip().lower()
        closest = _closest_built_in(name)
        is_about_the_actor = re.match(r"actor[_ .-]", name)
        # With fields, a name that is merely close to a built-in one may be one of them.
        is_misspelt = name in BUILT_IN_PLACEHOLDERS or (closest and not has_fields)
        if not (is_about_the_actor or is_misspelt):
            continue
        if closest:
            fix = f"write {{{closest}}}"
        else:
            fix = "the Actor's are {actor_prompt}, {actor_reply}, {actor_answer} and {actor_model}"
        raise ValueError(f"{{{typed}}} is not a placeholder; {fix}")
    if role == "actor":
        misplaced = re.search(r"\{actor_\w+\}", template)
        if misplaced:
            raise ValueError(f"{misplaced[0]} belongs in `mentalizer`; remove it here")


def _closest_built_in(name: str) -> str | None:
    """Return the built-in placeholder that this name was probably meant to be, if there is one."""
    closest = get_close_matches(name, BUILT_IN_PLACEHOLDERS, n=1, cutoff=0.8)
    if closest:
        return closest[0]
    return "actor_prompt" if name in ("actor", "prompt") else None


def check_no_placeholders(text: str) -> str:
    """Return text that is sent as it is. Raise ValueError if it has a built-in placeholder."""
    placeholder = re.search(r"\{\s*(actor[_ .-][^{}\n]*|options)\s*\}", text, re.IGNORECASE)
    if placeholder:
        raise ValueError(
            f"a system prompt or a fixed turn takes no placeholders; remove {placeholder[0]}"
        )
    return text


def _validate_values(given: Any) -> dict[str, str]:
    """Return the text of each placeholder under `values`, by its name as a template's is compared."""
    if not isinstance(given, Mapping):
        raise ValueError("expected a text for each placeholder, such as {opponent: people}")
    values: dict[str, str] = {}
    for key, value in given.items():
        typed = str(key)
        name = column_name(typed)
        if name in BUILT_IN_PLACEHOLDERS or name.startswith("actor_"):
            raise FieldError(typed, "that name is reserved for built-in placeholders; use another")
        if fields_in(f"{{{name}}}") != [name]:
            raise FieldError(typed, "it cannot be a placeholder; use letters, digits and `_`")
        if name in values:
            raise FieldError(typed, "it is given twice, whatever its case; keep one")
        # YAML reads {opponent: people, like you} as a second key that has no value.
        if value is None:
            raise FieldError(typed, 'it has no text; quote text that has a comma, or write ""')
        if not isinstance(value, str | int | float):
            raise FieldError(typed, "expected one text; for several, write a variant for each")
        values[name] = str(value)
    return values


Values = Annotated[
    dict[str, str], PlainValidator(_validate_values, json_schema_input_type=dict[str, str])
]
