"""The study file's model. docs/study-file.md is its reference."""

import re
import unicodedata
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from pipeline.study.fields import (
    Amount,
    Arguments,
    Count,
    Name,
    Number,
    Positive,
    RequestPart,
    Text,
    Whole,
)

LOCAL_BACKENDS = ("vllm", "transformers")
MAX_OPTIONS = 1000
_PLACEHOLDERS = ("options", "actor_prompt")
_API_ONLY = {
    *("base_url", "api_key_env", "requests_per_minute", "tokens_per_minute", "max_concurrency"),
    *("samples_per_request", "timeout_s", "price", "seed", "self_hosted", "extra"),
}
_LOCAL_ONLY = {"gpus", "replicas", "memory_gb", "dtype", "revision", "engine"}


class FieldError(ValueError):
    """A problem that a check of the whole entry found in one field."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


def suggestion(word: str, known: list[str]) -> str:
    close = get_close_matches(word[:100].lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known)}"


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise FieldError(key, f"unknown key; {suggestion(key, list(cls.model_fields))}")
        # A key with no value is as if left out. In `sampling` it also undoes the study's setting.
        return {k: value for k, value in given.items() if value is not None or cls is Sampling}


class Sampling(Spec):
    max_tokens: Count | None = None
    temperature: Amount | None = None
    top_p: Annotated[Positive, Field(le=1)] | None = None
    top_k: Count | None = None


class Price(Spec):
    input: Amount
    output: Amount

    def usd(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


class Model(Spec):
    backend: Literal["openai", "anthropic", "gemini", "vllm", "transformers"]
    model: Text
    name: Name
    sampling: Sampling = Sampling()
    rejects: list[Literal["temperature", "top_p", "top_k"]] = []
    thinking_on: RequestPart | None = None
    thinking_off: RequestPart | None = None
    metadata: dict[str, Number] = {}
    patience_s: Positive = 900

    base_url: str | None = None
    api_key_env: str | None = None
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    max_concurrency: Annotated[Count, Field(le=100_000)] | None = None
    samples_per_request: Annotated[Count, Field(le=16_384)] = 1
    timeout_s: Positive = 1200
    price: Price | None = None
    seed: bool | None = None
    self_hosted: bool | None = None
    extra: RequestPart = {}

    gpus: Whole | None = None
    replicas: Annotated[Count, Field(le=1000)] = 1
    memory_gb: Positive | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    revision: Text | None = None
    engine: Arguments = {}

    @property
    def is_local(self) -> bool:
        return self.backend in LOCAL_BACKENDS

    @model_validator(mode="before")
    @classmethod
    def _name_defaults_to_model(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("name") is None and "model" in given:
            return given | {"name": given["model"]}
        return given

    @field_validator("base_url")
    @classmethod
    def _is_plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        address = urlsplit(url.strip())
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
        if address.username or address.password or address.query or address.fragment:
            raise ValueError("remove the login or query; give a key through `api_key_env`")
        return address.geturl().rstrip("/")

    @field_validator("api_key_env")
    @classmethod
    def _is_variable_name(cls, name: str | None) -> str | None:
        # The value is never echoed: it may be the key itself.
        if name is not None and (
            not re.fullmatch(r"[A-Za-z_]\w*", name) or (len(name) > 30 and not name.isupper())
        ):
            raise ValueError("expected the name of a variable such as MY_KEY, not the key itself")
        return name

    @model_validator(mode="after")
    def _fits_backend(self) -> Self:
        for field in sorted(self.model_fields_set & (_API_ONLY if self.is_local else _LOCAL_ONLY)):
            raise FieldError(field, f"it has no effect on the {self.backend} backend; remove it")
        if self.backend == "anthropic" and self.samples_per_request > 1:
            raise FieldError("samples_per_request", "Anthropic gives one a request; remove it")
        if self.backend == "transformers" and (self.gpus or 0) > 1:
            raise FieldError("gpus", "transformers uses one GPU; use `replicas`, or backend vllm")
        for key in sorted(self.engine.keys() & {"seed", "model", "dtype", "revision"}):
            raise FieldError("engine", f"`{key}` cannot be set here; remove it")
        for field in ("thinking_on", "thinking_off") if self.is_local else ():
            switch = getattr(self, field) or {}
            arguments = switch.get("chat_template_kwargs", {})
            if switch.keys() - {"chat_template_kwargs"} or not isinstance(arguments, dict):
                raise FieldError(field, "a local engine takes only `chat_template_kwargs: {...}`")
        return self


class Scenario(Spec):
    name: Name
    answer: Literal["choice", "text", "cell", "secret"]
    options: Annotated[list[Text], Field(max_length=MAX_OPTIONS)] = []
    actor: Text
    mentalizer: Text | None = None
    answer_prefix: str | None = None
    aliases: dict[Text, list[Text]] = {}
    filler: list[Text] = []
    grid: tuple[Count, Count] = (12, 12)
    payoffs: dict[str, dict[str, Number]] | None = None
    better: Literal["higher", "lower"] | None = None
    unit: Text | None = None

    @field_validator("aliases", mode="before")
    @classmethod
    def _aliases_are_lists(cls, aliases: Any) -> Any:
        if isinstance(aliases, dict) and any(isinstance(v, str) for v in aliases.values()):
            raise ValueError("write each as `label: [other spelling, ...]`, with the brackets")
        return aliases

    @field_validator("actor", "mentalizer")
    @classmethod
    def _placeholders_are_spelt_right(cls, prompt: str | None, info: ValidationInfo) -> str | None:
        for inner in re.findall(r"\{(\s*[\w -]{3,20}\s*)\}", prompt or ""):
            close = get_close_matches(inner.strip().lower(), _PLACEHOLDERS, n=1, cutoff=0.8)
            close = close or ["actor_prompt"] * (inner.strip().lower() in ("actor", "prompt"))
            if close and inner not in _PLACEHOLDERS:
                raise ValueError(f"{{{inner}}} is not a placeholder; write {{{close[0]}}}")
        if info.field_name == "actor" and "{actor_prompt}" in (prompt or ""):
            raise ValueError("{actor_prompt} belongs in `mentalizer`; remove it here")
        return prompt

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.answer == "choice" and len(self.options) < 2:
            raise FieldError("options", "`answer: choice` needs a list of two or more options")
        if self.answer != "choice" and self.options:
            raise FieldError("options", "only `answer: choice` takes options; change either")
        if not self.options and "{options}" in self.actor + (self.mentalizer or ""):
            raise FieldError("options", "a prompt uses {options}; list them, as `answer: choice`")
        for label in self.aliases if self.options else ():
            if label not in self.options:
                raise FieldError(
                    "aliases", f"`{label}` is not an option; {suggestion(label, self.options)}"
                )
        fold = str if self.answer == "secret" else folded
        if len({folded(option) for option in self.options} - {""}) < len(self.options):
            raise FieldError("options", "options must differ by more than case and spacing")
        owners = {fold(label): label for label in self.aliases}
        for label, spellings in self.aliases.items():
            for spelling in spellings:
                if owners.setdefault(fold(spelling), label) != label:
                    raise FieldError("aliases", f"`{spelling}` stands for two labels; keep one")
        return self

    @model_validator(mode="after")
    def _is_game_or_has_mentalizer(self) -> Self:
        if self.payoffs is None:
            if self.mentalizer is None:
                raise FieldError("mentalizer", "missing; add its prompt, or `payoffs` for a game")
            return self
        if self.mentalizer is not None:
            raise FieldError("mentalizer", "a game has only an actor; remove this or `payoffs`")
        moves = set(self.options)
        rows = [set(self.payoffs), *map(set, self.payoffs.values())]
        if not moves or any(row != moves for row in rows):
            raise FieldError("payoffs", "give a payoff for each option against each option")
        if self.better is None:
            raise FieldError("better", "missing; say whether `higher` or `lower` payoffs are")
        return self


class Variant(Spec):
    name: Name
    system: Text | None = None
    thinking: bool = True
    rotate: bool = False
    prefill: bool = False


class Study(Spec):
    name: Name
    samples: Count
    precision: Positive | None = None
    budget_usd: Amount | None = None
    sampling: Sampling = Sampling()
    models: Annotated[list[Model], Field(min_length=1)]
    scenarios: Annotated[list[Scenario], Field(min_length=1)]
    variants: Annotated[list[Variant], Field(min_length=1)] = [Variant(name="default")]
    contrasts: list[tuple[str, str]] = []

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        for field in ("models", "scenarios", "variants"):
            seen: set[str] = set()
            for entry in getattr(self, field):
                if folded(entry.name) in seen:
                    raise FieldError(
                        field,
                        f"two are named `{entry.name}`, or differ only by case; give each its "
                        "own `name`",
                    )
                seen.add(folded(entry.name))
        names = [scenario.name for scenario in self.scenarios]
        for name in sorted({name for pair in self.contrasts for name in pair} - set(names)):
            raise FieldError("contrasts", f"no scenario `{name}`; {suggestion(name, names)}")
        return self

    def sampling_of(self, model: Model) -> dict[str, Any]:
        own = model.sampling.model_dump(exclude_unset=True)
        merged = self.sampling.model_dump() | own
        return {key: value for key, value in merged.items() if value is not None}
