"""The pydantic base class and field types from which a study file's entries are built.

The YAML reader leaves every scalar as the text that was typed, so these types do the conversion to
numbers and booleans, with messages that say how to fix a mistake.
"""

import math
import re
import unicodedata
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pipeline.config.yaml_text import KeyPath, Unquoted
from storage.layout import check_name

# A number has no leading zeros, so that an id such as 007 stays text.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")  # 1.000 may mean one or a thousand
# As in 10,000, 10_000 or 10'000, or with a space, which may be a no-break one.
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,_ '\u00a0\u202f]\d{3})+")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MAX_WHOLE_NUMBER = 10**12


def parse_whole_number(value: Any) -> Any:
    """Convert text such as `10000`, `1e4` or `10,000` to an int, or raise ValueError.

    A value that is not text is returned as it is, for pydantic to check.
    """
    if not isinstance(value, str):
        return value
    text = value.strip()
    if _DOTTED_THOUSANDS.fullmatch(text):
        raise ValueError(f"{text} is ambiguous; write a whole number with no dots")
    if _GROUPED_THOUSANDS.fullmatch(text):
        text = re.sub(r"\D", "", text)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number.is_integer():
        raise ValueError(f"expected a whole number such as 1000, not {text[:40]!r}")
    return int(number)


def _with_json_types(value: Any) -> Any:
    """Return the value with each unquoted scalar in it as the boolean or number that it spells."""
    if isinstance(value, dict):
        return {key: _with_json_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_json_types(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in _BOOLEANS:
        return _BOOLEANS[value.lower()]
    if _NUMBER.fullmatch(value) and math.isfinite(float(value)):
        is_integer = value.lstrip("+-").isdigit()
        return int(value) if is_integer else float(value)
    return str(value)


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _text_as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


ANY_CASE = BeforeValidator(_lower_case)  # lets a Literal be typed in upper or lower case
Whole = Annotated[int, BeforeValidator(parse_whole_number), Field(ge=0, le=_MAX_WHOLE_NUMBER)]
Count = Annotated[int, BeforeValidator(parse_whole_number), Field(ge=1, le=_MAX_WHOLE_NUMBER)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str, AfterValidator(check_name)]  # can be made into the name of a folder
Text = Annotated[str, Field(min_length=1)]
# A lone text is a list of one.
OneOrMore = Annotated[
    list[Text], BeforeValidator(_text_as_list, json_schema_input_type=Text | list[Text])
]
# A free-form mapping for a server or a library. No schema gives its types, so unquoted text that
# spells a number or a boolean becomes one.
Arguments = Annotated[dict[str, Any], BeforeValidator(_with_json_types)]


class FieldError(ValueError):
    """A problem in one field, found by a validator of the whole entry.

    Pydantic would report it at the entry. `key_path` leads from there to the field, so that the
    message can give the field's own line.
    """

    def __init__(self, field: str | KeyPath, problem: str) -> None:
        super().__init__(problem)
        self.key_path: KeyPath = (field,) if isinstance(field, str) else field


def suggestion(word: str, known: list[str]) -> str:
    """Return advice for a mistyped word: the closest known name, or all of them if none is close."""
    closest = get_close_matches(word[:100].lower(), known, n=1)
    if closest:
        return f"did you mean `{closest[0]}`?"
    return f"choose from {', '.join(known)}"


def normalize_name(name: str) -> str:
    """Return a form in which names that differ only by case, spacing or Unicode form are equal."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class StrictEntry(BaseModel):
    """The base of every entry in a study file. It is immutable, and it refuses unknown keys.

    The docstring below each field is what users read, in the reference and in their editors. Run
    `make docs` after changing one.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    # By default, a key with no value counts as left out. A subclass may give null a meaning.
    keeps_nulls: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_drop_nulls(cls, given: Any) -> Any:
        """Refuse the first unknown key, and return the entry without the keys that have no value."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise FieldError(str(key), cls._unknown_key_message(str(key), given))
        return {key: value for key, value in given.items() if value is not None or cls.keeps_nulls}

    @classmethod
    def _unknown_key_message(cls, key: str, given: dict[str, Any]) -> str:
        """Return the message for an unknown key. A subclass may use the rest of the `given` entry."""
        return f"unknown key; {suggestion(key, list(cls.model_fields))}"
