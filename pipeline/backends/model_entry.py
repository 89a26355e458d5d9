"""A model's entry in a study."""

import re
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)

from pipeline.backends.local_engines import ENGINES, EngineSpec
from pipeline.config.fields import (
    ANY_CASE,
    Amount,
    Arguments,
    Count,
    FieldError,
    Name,
    Number,
    OneOrMore,
    Positive,
    RequestPart,
    Spec,
    Text,
    Whole,
)
from storage.secrets import secret_names

HostedBackend = Literal["openai", "anthropic", "gemini"]
LocalBackend = Literal["vllm", "transformers"]
HOSTED_BACKENDS, LOCAL_BACKENDS = get_args(HostedBackend), get_args(LocalBackend)
HEADER_VALUE = re.compile(r"[ -~]+")
_OWN_HEADERS = {"content-type", "content-length", "transfer-encoding", "connection"}


class Sampling(Spec):
    keeps_nulls = True  # a model's null undoes the study's setting

    max_tokens: Count | None = None
    temperature: Amount | None = None
    top_p: Annotated[Positive, Field(le=1)] | None = None
    top_k: Count | None = None


class LongPromptPrice(Spec):
    above: Count  # prompt tokens
    input: Amount
    output: Amount


class PriceEntry(Spec):
    input: Amount
    output: Amount
    long_prompts: LongPromptPrice | None = None
    checked: date | None = None


def _check_variable_name(name: str) -> str:
    # The value is never echoed: it may be the key itself.
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or (len(name) > 30 and not name.isupper()):
        raise ValueError("expected the name of a variable such as MY_KEY, not the key itself")
    return name


VariableName = Annotated[str, AfterValidator(_check_variable_name)]


class SecretHeader(Spec):
    """A header whose value is read from a variable, as a key is, and is never stored."""

    env: VariableName


def _read_header_value(value: Any) -> str | SecretHeader:
    if isinstance(value, dict | SecretHeader):
        return SecretHeader.model_validate(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str) or not HEADER_VALUE.fullmatch(value.strip()):
        raise ValueError("expected one line of plain ASCII text, or {env: NAME} for a secret")
    return value.strip()


HeaderValue = Annotated[str | SecretHeader, BeforeValidator(_read_header_value)]


class _AnyModel(Spec):
    model: Text
    name: Name
    sampling: Sampling = Sampling()
    rejects: list[Literal["temperature", "top_p", "top_k"]] = []
    thinking_on: RequestPart | None = None
    thinking_off: RequestPart | None = None
    metadata: dict[str, Number] = {}
    patience_s: Positive = 900

    @model_validator(mode="before")
    @classmethod
    def _name_defaults_to_model(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("name") is None and "model" in given:
            return given | {"name": given["model"]}
        return given

    @classmethod
    def _why_unknown(cls, key: str, given: dict[str, Any]) -> str:
        if key in HostedModel.model_fields | LocalModel.model_fields:
            return f"it has no effect on the {given['backend']} backend; remove it"
        return super()._why_unknown(key, given)


class HostedModel(_AnyModel):
    backend: Annotated[HostedBackend, ANY_CASE]
    base_url: str | None = None
    server: (
        Annotated[
            Literal[
                "openai", "azure", "openrouter", "groq", "bedrock", "vllm", "llama.cpp", "ollama"
            ],
            ANY_CASE,
        ]
        | None
    ) = None
    served_as: OneOrMore = []
    normal_ends: OneOrMore = []
    stream: bool | None = None
    unique_ids: bool = True
    api_key_env: VariableName | None = None
    headers: dict[str, HeaderValue] = {}
    service_tier: Annotated[Literal["flex", "priority"], ANY_CASE] | None = None
    notes: OneOrMore = []
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    max_concurrency: Annotated[Count, Field(le=100_000)] | None = None
    samples_per_request: Annotated[Count, Field(le=16_384)] = 1
    timeout_s: Positive = 1200
    price: PriceEntry | None = None
    seed: bool | None = None
    self_hosted: bool | None = None
    extra: RequestPart = {}
    batch: bool | None = None
    batch_queue_tokens: Count | None = None
    batch_poll_s: Positive = 60

    @property
    def tier(self) -> str | None:
        """The service tier that its requests ask for."""
        asked = self.service_tier or self.extra.get("service_tier") or self.extra.get("serviceTier")
        return str(asked).lower() if asked else None

    @property
    def can_batch(self) -> bool:
        """As far as is known before trying. Azure's batches need deployments of their own."""
        if self.tier in ("flex", "priority", "fast"):
            return False
        return self.server in (None, "openai", "groq") and not re.search(
            r"\?|azure\.com|openrouter\.ai|\.api\.aws", self.base_url or ""
        )

    @property
    def can_prefill(self) -> bool:
        return self.backend == "openai" and self.server == "vllm"

    @property
    def gives_probabilities(self) -> bool:
        # Those calls are not reserved for, so they must cost nothing.
        return self.can_prefill and not (self.price and (self.price.input or self.price.output))

    @field_validator("base_url")
    @classmethod
    def _is_plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        try:
            address = urlsplit(url.strip())
            is_valid = (
                address.scheme in ("http", "https") and address.hostname and address.port != 0
            )
        except ValueError:  # its message quotes the address, which may hold a password
            is_valid = False
        # A password with a slash in it is parsed as a port and a path.
        has_login = re.search(r"//[^/]*(:.*)?@", url)
        if not is_valid and not has_login:
            raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
        if (
            has_login
            or address.fragment
            or not re.fullmatch(r"(api-version=[\w.-]+)?", address.query)
        ):
            raise ValueError(
                "remove the login, and any query but Azure's `api-version`; give a key through `api_key_env`"
            )
        # Azure's portal shows the whole address of a call.
        path = address.path.rstrip("/").removesuffix("/chat/completions")
        return address._replace(path=path).geturl()

    @field_validator("headers")
    @classmethod
    def _can_be_sent_and_stored(cls, headers: dict[str, Any]) -> dict[str, Any]:
        seen: set[str] = set()
        for name, value in headers.items():
            # The name is not echoed, as it may be a whole line with its secret.
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise ValueError("a header's name has only letters, digits and hyphens")
            if name.lower() in _OWN_HEADERS | seen:
                raise ValueError(f"`{name}` is set already; remove it")
            if isinstance(value, str) and any(secret_names({name: value})):
                raise ValueError(
                    f"`{name}` would be kept in the store; put its value in a variable, and write "
                    f"`{name}: {{env: NAME}}`"
                )
            seen.add(name.lower())
        return headers

    @model_validator(mode="after")
    def _fits_backend(self) -> Self:
        if self.server not in (None, "openai") and self.base_url is None:
            raise FieldError("base_url", f"missing; add the address of the {self.server} server")
        if self.service_tier and self.backend == "anthropic":
            raise FieldError("service_tier", "Anthropic has none; for half price, use `batch`")
        if self.batch and self.tier and not self.can_batch:
            raise FieldError("batch", "a batch has no service tier; remove one of the two")
        if self.batch and not self.can_batch:
            raise FieldError(
                "batch", "this server takes no batches in the provider's form; remove it"
            )
        if self.backend == "anthropic" and self.samples_per_request > 1:
            raise FieldError("samples_per_request", "Anthropic gives one a request; remove it")
        return self


class LocalModel(_AnyModel):
    backend: Annotated[LocalBackend, ANY_CASE]
    gpus: Whole | None = None
    replicas: Annotated[Count, Field(le=1000)] = 1
    memory_gb: Positive | None = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], ANY_CASE] | None = None
    revision: Text | None = None
    engine: Arguments = {}
    likelihood: bool = True

    can_prefill: ClassVar[bool] = True
    gives_probabilities: ClassVar[bool] = True

    @property
    def engine_spec(self) -> EngineSpec:
        """The capabilities of the engine that runs this model."""
        return ENGINES[self.backend]

    @model_validator(mode="after")
    def _fits_backend(self) -> Self:
        if (self.gpus or 0) > 1 and not self.engine_spec.supports_multiple_gpus:
            raise FieldError("gpus", "transformers uses one GPU; use `replicas`, or backend vllm")
        for key in sorted(self.engine.keys() & {"seed", "model", "dtype", "revision"}):
            raise FieldError("engine", f"`{key}` cannot be set here; remove it")
        for field in ("thinking_on", "thinking_off"):
            switch = getattr(self, field) or {}
            arguments = switch.get("chat_template_kwargs", {})
            if switch.keys() - {"chat_template_kwargs"} or not isinstance(arguments, dict):
                raise FieldError(field, "a local engine takes only `chat_template_kwargs: {...}`")
        return self


def _model_for_backend(given: Any) -> HostedModel | LocalModel:
    if not isinstance(given, dict):
        raise ValueError("expected a bundled model's name, or `key: value` pairs")
    backend = str(given.get("backend") or "").strip()
    if backend.lower() in HOSTED_BACKENDS:
        return HostedModel.model_validate(given)
    if backend.lower() in LOCAL_BACKENDS:
        return LocalModel.model_validate(given)
    problem = f"`{backend[:40]}` is unknown" if backend else "missing"
    raise FieldError("backend", f"{problem}; use {', '.join(HOSTED_BACKENDS + LOCAL_BACKENDS)}")


Model = Annotated[HostedModel | LocalModel, PlainValidator(_model_for_backend)]
