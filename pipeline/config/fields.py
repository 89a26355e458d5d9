"""What the study file's entries are built from: a strict base, and types for typed text."""

import math
import re
import unicodedata
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pipeline.config.yaml_text import Place, Unquoted
from storage.layout import check_name
from storage.secrets import secret_names

_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Each is set by the study's other fields, which the budget and the store rely on.
_RESERVED = {
    *("model", "messages", "contents", "system", "systemInstruction", "stream", "n", "seed"),
    *("candidateCount", "max_tokens", "max_completion_tokens", "maxOutputTokens"),
}


def whole_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text):
        raise ValueError(f"{text} is ambiguous; write a whole number with no dots")
    if re.fullmatch(r"[1-9]\d{0,2}([,_ '\u00a0\u202f]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number.is_integer():
        raise ValueError(f"expected a whole number such as 1000, not {text[:40]!r}")
    return int(number)


def _json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in _BOOLEANS:
        return _BOOLEANS[value.lower()]
    if _NUMBER.fullmatch(value) and math.isfinite(float(value)):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return str(value)


def _without_reserved_keys(body: dict[str, Any]) -> dict[str, Any]:
    nested = body.get("generationConfig")
    if reserved := _RESERVED & {*body, *(nested if isinstance(nested, dict) else ())}:
        raise ValueError(
            f"`{min(reserved)}` cannot be set here; use the model's `sampling`, `seed`, "
            "`samples_per_request` or `stream`, or a variant's `system`"
        )
    if (secret := next(secret_names(body), None)) is not None:
        raise ValueError(f"`{secret}` would be kept in the store; give a key through `api_key_env`")
    return body


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


ANY_CASE = BeforeValidator(_lower_case)
Whole = Annotated[int, BeforeValidator(whole_number), Field(ge=0, le=10**12)]
Count = Annotated[int, BeforeValidator(whole_number), Field(ge=1, le=10**12)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str, AfterValidator(check_name)]
Text = Annotated[str, Field(min_length=1)]
OneOrMore = Annotated[list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Arguments = Annotated[dict[str, Any], BeforeValidator(_json_value)]
RequestPart = Annotated[Arguments, AfterValidator(_without_reserved_keys)]


class FieldError(ValueError):
    """A problem that a check of the whole entry found in one field."""

    def __init__(self, field: str | Place, problem: str) -> None:
        super().__init__(problem)
        self.place: Place = (field,) if isinstance(field, str) else field


def suggestion(word: str, known: list[str]) -> str:
    close = get_close_matches(word[:100].lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known)}"


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
    keeps_nulls: ClassVar[bool] = False  # otherwise a key with no value is as if left out

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise FieldError(str(key), cls._why_unknown(str(key), given))
        return {key: value for key, value in given.items() if value is not None or cls.keeps_nulls}

    @classmethod
    def _why_unknown(cls, key: str, given: dict[str, Any]) -> str:
        return f"unknown key; {suggestion(key, list(cls.model_fields))}"
