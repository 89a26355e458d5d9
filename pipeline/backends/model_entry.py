"""One entry under `models:` in a study file, validated against its backend's capabilities.

An entry is a `HostedModel`, which is called over HTTP, or a `LocalModel`, which our own workers run.
docs/reference/study-file.md describes each key.

The backend of a hosted model is a provider, which is an HTTP API such as OpenAI's. Its server is the
service or program that answers in that API, such as Azure or vLLM. The store is the folder that
keeps a study's settings and samples. It is never given a secret. A variant is one condition of a
study, such as a system prompt.
"""

import ipaddress
import re
from collections.abc import Iterator
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

import jinja2
import jinja2.ext
import jinja2.parser
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)

from pipeline.backends.local_engines import ENGINES, EngineSpec
from pipeline.backends.model_facts import facts_of
from pipeline.backends.protocol import PLAIN_TEMPLATE, deep_merge
from pipeline.backends.providers.base import HostedProvider, ServerProfile, unset_advice
from pipeline.backends.providers.registry import (
    NAMED_SERVERS,
    PROVIDERS,
    TIER_FIELDS,
    server_supports_batches,
)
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
    StrictEntry,
    Text,
    Whole,
)
from storage.catalog import ROLES, Settings
from storage.secrets import secret_names

# The allowed names come from the registries, which a type checker cannot evaluate.
if TYPE_CHECKING:
    HostedBackend = str
    LocalBackend = str
    ServerName = str
else:
    HostedBackend = Literal[tuple(PROVIDERS)]
    LocalBackend = Literal[tuple(ENGINES)]
    ServerName = Literal[tuple(NAMED_SERVERS)]

# The keys of `Settings.weights`, which say how a local model is loaded and prompted.
WEIGHT_SETTINGS = ("dtype", "revision", "quantization", "chat_template")
MAX_TEMPLATE_LENGTH = 100_000  # characters
HEADER_VALUE = re.compile(r"[ -~]+")  # one line of printable ASCII
# We or the HTTP library set these, so a study may not.
_RESERVED_HEADERS = {"content-type", "content-length", "transfer-encoding", "connection"}
# `engine` may not hold these. Seeds are always random, and the rest are keys of the entry itself.
_RESERVED_ENGINE_ARGUMENTS = {"seed", "model", "dtype", "revision"}
# A service tier is a speed of service with its own price. A batch cannot ask for one of these.
_TIERS_WITHOUT_BATCHES = ("flex", "priority", "fast")
_PRIVATE_DOMAINS = (".local", ".internal", ".lan")
# A variable's name that is longer than this, and not in upper case, is taken for a pasted API key.
_LONGEST_MIXED_CASE_VARIABLE = 30
# These request fields are made from the study's own settings, which the budget and the store rely
# on. So `extra` and the thinking switches may not override them.
_RESERVED_REQUEST_FIELDS = {
    *("model", "messages", "contents", "system", "systemInstruction", "stream", "n", "seed"),
    *("candidateCount", "max_tokens", "max_completion_tokens", "maxOutputTokens"),
}


def _check_request_part(body: dict[str, Any]) -> dict[str, Any]:
    """Return fields that a study adds to its requests, unless one is reserved or is a secret."""
    fields = set(body)
    gemini_fields = body.get("generationConfig")  # Gemini nests its sampling fields here
    if isinstance(gemini_fields, dict):
        fields.update(gemini_fields)
    reserved = fields & _RESERVED_REQUEST_FIELDS
    if reserved:
        raise ValueError(
            f"`{min(reserved)}` cannot be set here; use the model's `sampling`, `seed`, "
            "`samples_per_request` or `stream`, or a variant's `system`"
        )
    secret = next(secret_names(body), None)
    if secret is not None:
        raise ValueError(f"`{secret}` would be kept in the store; give a key through `api_key_env`")
    return body


RequestPart = Annotated[Arguments, AfterValidator(_check_request_part)]  # merged into requests


class Sampling(StrictEntry):
    """The sampling settings of a study, a model or a variant."""

    keeps_nulls = True  # `null` for a model unsets the value that it would inherit from the study

    max_tokens: Count | None = None
    """The token cap of a reply. Unset, it is 16,384, since cutting reasoning short biases answers."""
    temperature: Amount | None = None
    """Unset, the model's whole distribution is sampled at temperature 1, if its server allows."""
    top_p: Annotated[Positive, Field(le=1)] | None = None
    """Keep only the likeliest tokens that hold this much probability."""
    top_k: Count | None = None
    """Keep only this many of the likeliest tokens."""

    @classmethod
    def _unknown_key_message(cls, key: str, given: dict[str, Any]) -> str:
        if key in ROLES:
            example = f"{{name: hot, sampling: {{{key}: {{temperature: 1.5}}}}}}"
            return f"only a variant's `sampling` can name a role; write one such as {example}"
        return super()._unknown_key_message(key, given)


class LongPromptPriceEntry(StrictEntry):
    """The price that applies in place of the usual one to a long prompt."""

    above: Count
    """A prompt is long if it has more tokens than this."""
    input: Amount
    """The price of its tokens."""
    output: Amount
    """The price of its reply's tokens."""


class PriceEntry(StrictEntry):
    """A model's price, in US dollars for a million tokens."""

    input: Amount
    """The price of a prompt's tokens."""
    output: Amount
    """The price of a reply's tokens."""
    long_prompts: LongPromptPriceEntry | None = None
    """`{above, input, output}`: the prices for a prompt of more than `above` tokens."""
    checked: date | None = None
    """The date of the price. After 90 days, a sweep asks you to check it."""


def _check_variable_name(name: str) -> str:
    """Return the name of an environment variable, or raise if it looks like a pasted key."""
    is_identifier = re.fullmatch(r"[A-Za-z_]\w*", name)
    looks_like_key = len(name) > _LONGEST_MIXED_CASE_VARIABLE and not name.isupper()
    if looks_like_key or not is_identifier:
        # The name is never echoed, since it may be the API key itself.
        raise ValueError("expected the name of a variable such as MY_KEY, not the key itself")
    return name


VariableName = Annotated[str, AfterValidator(_check_variable_name)]


class SecretHeader(StrictEntry):
    """A header whose value is read from a variable, as a key is, and is never stored."""

    env: VariableName
    """The variable's name."""


def _parse_header_value(value: Any) -> str | SecretHeader:
    """Return a header's value as plain text, or as a reference to a secret."""
    if isinstance(value, dict | SecretHeader):
        return SecretHeader.model_validate(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str) or not HEADER_VALUE.fullmatch(value.strip()):
        raise ValueError("expected one line of plain ASCII text, or {env: NAME} for a secret")
    return value.strip()


HeaderValue = Annotated[str | SecretHeader, BeforeValidator(_parse_header_value)]


class _BaseModelEntry(StrictEntry):
    """The keys that hosted and local models share."""

    model: Text
    """The provider's id, a Hugging Face name, or a folder beside the study file."""
    name: Name
    """Its name in the store and the tables. The default is `model`."""
    sampling: Sampling = Sampling()
    """Overrides the study's, key by key. `null` unsets a key."""
    rejects: list[Literal["temperature", "top_p", "top_k"]] = []
    """Sampling settings that the model refuses or ignores. Asking for one is then an error."""
    thinking_on: RequestPart | None = None
    """The request fields that turn thinking on. A local model takes only `chat_template_kwargs`."""
    thinking_off: RequestPart | None = None
    """The request fields that turn thinking off."""
    metadata: dict[str, Number] = {}
    """Numbers, such as its size, against which the report plots its scores."""
    patience_s: Positive = 900
    """How long an outage, or a wait for a node, may last before the model is stopped."""

    @model_validator(mode="before")
    @classmethod
    def _default_name_to_model(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("name") is None and "model" in entry:
            return entry | {"name": entry["model"]}
        return entry

    @classmethod
    def _unknown_key_message(cls, key: str, given: dict[str, Any]) -> str:
        """Return the message for an unknown key, which may belong to the other kind of model."""
        if key in HostedModel.model_fields or key in LocalModel.model_fields:
            return f"it has no effect on the {given['backend']} backend; remove it"
        return super()._unknown_key_message(key, given)


class HostedModel(_BaseModelEntry):
    """A model that is called over HTTP."""

    backend: Annotated[HostedBackend, ANY_CASE]
    """The API that the server speaks."""
    base_url: str | None = None
    """The address, as the provider's SDK takes it."""
    server: Annotated[ServerName, ANY_CASE] | None = None
    """The kind of server, if its address does not show that."""
    served_as: OneOrMore = []
    """The names that replies may give for the model, in place of `model`."""
    normal_ends: OneOrMore = []
    """More finish reasons that mean a whole reply. `none` stands for no reason."""
    stream: bool | None = None
    """Whether to stream replies. Unset, they are streamed once a call has taken 20 seconds."""
    unique_ids: bool = True
    """Take a repeated reply id for a cached reply."""
    api_key_env: VariableName | None = None
    """The variable that holds the API key."""
    headers: dict[str, HeaderValue] = {}
    """Added to each call. Write a secret one as `{env: NAME}`."""
    service_tier: Annotated[Literal["flex", "priority"], ANY_CASE] | None = None
    """A slower or a faster service, at its own price and with no batches."""
    notes: OneOrMore = []
    """Facts about how the model is served, which go with its results."""
    requests_per_minute: Count | None = None
    """A rate limit for the whole cluster. Unset, it is learned."""
    tokens_per_minute: Count | None = None
    """The same limit, in tokens."""
    max_concurrency: Annotated[Count, Field(le=100_000)] | None = None
    """The most calls in flight. Unset, it is 1,024, or 256 if self-hosted."""
    samples_per_request: Annotated[Count, Field(le=16_384)] = 1
    """How many samples to ask for in one call. It is lowered if the server refuses it."""
    timeout_s: Positive = 1200
    """The time limit of one call."""
    price: PriceEntry | None = None
    """Its standard price, which a budget needs."""
    seed: bool | None = None
    """Send a random seed with each `openai` request. The default is `self_hosted`."""
    self_hosted: bool | None = None
    """Whether you run the server. Unset, `server` decides, or else an `http://` or private address."""
    extra: RequestPart = {}
    """More fields for every request. The store keeps them, so secrets are refused."""
    batch: bool | None = None
    """Use the provider's batch API. Unset, `--batch` decides."""
    batch_queue_tokens: Count | None = None
    """The most prompt tokens that your account may queue. Unset, it is learned."""
    batch_poll_s: Positive = 60
    """How often to ask about a running batch."""

    @property
    def provider(self) -> HostedProvider:
        """The capabilities and wire format of its backend."""
        return PROVIDERS[self.backend]

    @property
    def address(self) -> str:
        """Its base URL, which is the provider's own unless the study gives another."""
        return self.base_url or self.provider.base_url

    @property
    def server_profile(self) -> ServerProfile:
        """The capabilities and quirks of the server that it is called through."""
        return self.provider.find_server(
            self.server, self.address, self.model, self_hosted=self.is_self_hosted
        )

    @property
    def is_self_hosted(self) -> bool:
        """Whether the user runs its server. Unless the study says, its address decides."""
        if self.self_hosted is not None:
            return self.self_hosted
        if self.server is not None:
            return NAMED_SERVERS[self.server].self_hosted
        return _looks_self_hosted(self.address)

    @property
    def tier(self) -> str | None:
        """The service tier that its requests ask for, whether by `service_tier` or in `extra`."""
        if self.service_tier:
            return self.service_tier
        for field in TIER_FIELDS:
            if self.extra.get(field):
                return str(self.extra[field]).lower()
        return None

    @property
    def can_batch(self) -> bool:
        """Whether it can be sampled through a batch API, as far as is known before trying."""
        if self.provider.batch_api is None or self.tier in _TIERS_WITHOUT_BATCHES:
            return False
        return server_supports_batches(self.server, self.base_url)

    @property
    def can_prefill(self) -> bool:
        """Whether its replies can be made to begin with given text."""
        return self.server_profile.supports_prefill

    @property
    def gives_probabilities(self) -> bool:
        """Whether it allows the exact method, which reads each option's probability unsampled."""
        # That method pre-fills the reply with each option. No budget is reserved for those calls,
        # so they must cost nothing.
        is_free = self.price is None or not (self.price.input or self.price.output)
        return is_free and self.can_prefill

    def base_settings(self, thinking_switch: dict[str, Any]) -> Settings:
        """Return the settings that the entry gives any call, which have no sampling or pre-fill."""
        return Settings(self.backend, self.model, thinking=thinking_switch, extra=self.extra)

    @field_validator("base_url")
    @classmethod
    def _normalise_base_url(cls, url: str | None) -> str | None:
        """Return the URL without the path of a call. Raise if it is invalid or may hold a secret."""
        if url is None:
            return None
        remove_secrets = ValueError(
            "remove the login, and any query but Azure's `api-version`; give a key through "
            "`api_key_env`"
        )
        # A login is sought in the raw text, since `urlsplit` would take a password with a slash in
        # it for a port and a path.
        if re.search(r"//[^/]*(:.*)?@", url):
            raise remove_secrets
        if not _is_http_url(url.strip()):
            raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
        address = urlsplit(url.strip())
        if address.fragment or not re.fullmatch(r"(api-version=[\w.-]+)?", address.query):
            raise remove_secrets
        # Azure's portal shows the whole address of a call, and users paste that.
        path = address.path.rstrip("/").removesuffix("/chat/completions")
        return address._replace(path=path).geturl()

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, Any]) -> dict[str, Any]:
        """Return the headers, or raise if one cannot be sent or would put a secret in the store."""
        taken_names = set(_RESERVED_HEADERS)
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                # The name is not echoed, as it may be a whole line with its secret.
                raise ValueError("a header's name has only letters, digits and hyphens")
            if name.lower() in taken_names:
                raise ValueError(f"`{name}` is set already; remove it")
            if isinstance(value, str) and any(secret_names({name: value})):
                raise ValueError(
                    f"`{name}` would be kept in the store; put its value in a variable, and write "
                    f"`{name}: {{env: NAME}}`"
                )
            taken_names.add(name.lower())
        return headers

    @model_validator(mode="after")
    def _check_against_capabilities(self) -> Self:
        """Raise FieldError for the first key that asks for what the provider or server lacks."""
        provider = self.provider
        if self.server and NAMED_SERVERS[self.server].needs_base_url and self.base_url is None:
            raise FieldError("base_url", f"missing; add the address of the {self.server} server")
        if self.service_tier and provider.tier_field is None:
            fix = "for half price, use `batch`" if provider.batch_api else "remove it"
            raise FieldError("service_tier", f"{provider.display_name} has none; {fix}")
        if self.batch and not self.can_batch:
            if self.tier:
                raise FieldError("batch", "a batch has no service tier; remove one of the two")
            problem = "this server takes no batches in the provider's form; remove it"
            raise FieldError("batch", problem)
        if self.samples_per_request > 1 and not provider.supports_multiple_choices:
            problem = f"{provider.display_name} gives one a request; remove it"
            raise FieldError("samples_per_request", problem)
        if self.stream and not provider.supports_streaming:
            raise FieldError("stream", f"{provider.display_name} does not stream; remove it")
        return self


def _is_http_url(url: str) -> bool:
    try:
        address = urlsplit(url)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        # The error is not passed on, since its message quotes the URL, which may hold a password.
        return False


def _looks_self_hosted(url: str) -> bool:
    """Return whether this address has no TLS, or is on a private network."""
    address = urlsplit(url)
    if address.query:  # only Azure's addresses have a query
        return False
    if address.scheme == "http":
        return True
    host = address.hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:  # the host is a name, not an IP address
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


class _GenerationTag(jinja2.ext.Extension):
    """Parses the `generation` block, which transformers adds to Jinja's grammar."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class JinjaTemplate(StrictEntry):
    """A chat template's own text. A study file may name a file instead, which is read into this."""

    text: Text
    """The Jinja source, in the form that transformers takes."""

    @field_validator("text")
    @classmethod
    def _check_text(cls, text: str) -> str:
        """Return the text, or raise if it is no chat template or would put a secret in the store."""
        if len(text) > MAX_TEMPLATE_LENGTH:
            raise ValueError(f"it is over the limit of {MAX_TEMPLATE_LENGTH:,} characters")
        if any(secret_names({"text": text})):
            raise ValueError("it seems to hold a key, and would be kept in the store; remove that")
        environment = jinja2.Environment(extensions=[_GenerationTag, jinja2.ext.loopcontrols])
        try:
            # It is parsed and never run, since a store's template may come from anyone.
            names = [name.name for name in environment.parse(text).find_all(jinja2.nodes.Name)]
        except RecursionError:
            raise ValueError("it is nested too deeply; simplify it") from None
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno} is not valid Jinja: {error.message}") from None
        if "messages" not in names:
            raise ValueError("it never uses `messages`, so no prompt would reach the model")
        # Jinja drops one final newline, so an editor that adds it has not changed the template.
        return text if text.endswith("\n\n") else text.removesuffix("\n")


def is_plain_template(given: object) -> bool:
    """Return whether a `chat_template` names the built-in format, in any case."""
    return isinstance(given, str) and given.lower() == PLAIN_TEMPLATE


def _parse_chat_template(given: Any) -> str | JinjaTemplate:
    """Return PLAIN_TEMPLATE or a template's text. A file's name gets this far only from a store."""
    if isinstance(given, dict | JinjaTemplate):
        return JinjaTemplate.model_validate(given)
    if not is_plain_template(given):
        raise ValueError(
            f"expected `{PLAIN_TEMPLATE}` or {{text: ...}}; a study file may also name a Jinja file"
        )
    return PLAIN_TEMPLATE


ChatTemplate = Annotated[str | JinjaTemplate, BeforeValidator(_parse_chat_template)]


class LocalModel(_BaseModelEntry):
    """A model whose weights our own workers load and run."""

    backend: Annotated[LocalBackend, ANY_CASE]
    """The engine that runs the model."""
    gpus: Whole | None = None
    """GPUs for each replica. 0 means the CPU.

    Unset, it is 1 if there is a GPU, and always 1 for `vllm` on a cluster that you started.
    """
    replicas: Annotated[Count, Field(le=1000)] = 1
    """How many copies of the model to load."""
    memory_gb: Positive | None = None
    """Main memory to reserve for each replica."""
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], ANY_CASE] | None = None
    """Unset, `transformers` uses `float32` on a CPU and 16 bits on a GPU, and `vllm` the model's own."""
    revision: Text | None = None
    """A branch or a commit on the Hugging Face hub."""
    chat_template: ChatTemplate | None = None
    """Replaces the model's own, which a base model lacks: `plain`, a Jinja file, or `{text: ...}`."""
    engine: Arguments = {}
    """Arguments for vLLM's `LLM` or transformers' `from_pretrained`."""
    likelihood: bool = True
    """Score open answers by the likelihood method too."""

    can_prefill: ClassVar[bool] = True
    gives_probabilities: ClassVar[bool] = True

    @property
    def engine_spec(self) -> EngineSpec:
        """The capabilities of the engine that runs this model."""
        return ENGINES[self.backend]

    def base_settings(self, thinking_switch: dict[str, Any]) -> Settings:
        """Return the settings that the entry gives any call, which have no sampling or pre-fill."""
        template = self.chat_template
        template_text = template.text if isinstance(template, JinjaTemplate) else template
        values = (self.dtype, self.revision, self.engine.get("quantization"), template_text)
        weights = dict(zip(WEIGHT_SETTINGS, values, strict=True))
        given = {name: value for name, value in weights.items() if value is not None}
        return Settings(self.backend, self.model, thinking=thinking_switch, weights=given)

    @model_validator(mode="after")
    def _check_against_capabilities(self) -> Self:
        """Raise FieldError for the first key that the engine cannot honour."""
        if (self.gpus or 0) > 1 and not self.engine_spec.supports_multiple_gpus:
            others = " or ".join(name for name in ENGINES if ENGINES[name].supports_multiple_gpus)
            problem = f"{self.backend} uses one GPU; use `replicas`, or backend {others}"
            raise FieldError("gpus", problem)
        reserved = self.engine.keys() & _RESERVED_ENGINE_ARGUMENTS
        if reserved:
            raise FieldError("engine", f"`{min(reserved)}` cannot be set here; remove it")
        for field in ("thinking_on", "thinking_off"):
            switch = getattr(self, field) or {}
            has_other_keys = bool(switch.keys() - {"chat_template_kwargs"})
            if has_other_keys or not isinstance(switch.get("chat_template_kwargs", {}), dict):
                raise FieldError(field, "a local engine takes only `chat_template_kwargs: {...}`")
        return self


def _parse_model_entry(entry: Any) -> HostedModel | LocalModel:
    """Validate an entry as a hosted or a local model, according to its `backend`."""
    if not isinstance(entry, dict):
        raise ValueError("expected a bundled model's name, or `key: value` pairs")
    backend = str(entry.get("backend") or "").strip()
    if backend.lower() in PROVIDERS:
        return HostedModel.model_validate(entry)
    if backend.lower() in ENGINES:
        return LocalModel.model_validate(entry)
    problem = f"`{backend[:40]}` is unknown" if backend else "missing"
    raise FieldError("backend", f"{problem}; use {', '.join([*PROVIDERS, *ENGINES])}")


Model = Annotated[
    HostedModel | LocalModel,
    PlainValidator(_parse_model_entry, json_schema_input_type=HostedModel | LocalModel),
]


def refused_settings(model: Model, settings: Settings) -> Iterator[str]:
    """Yield the cause and the fix for each of a cell's settings that this model is known to refuse.

    A cell is one model, scenario and variant, and `settings` are what it would be sampled with.
    These problems are reported when the study is planned, before any call is made.
    """
    sampling = settings.sampling
    for setting in sorted(sampling.keys() & set(model.rejects)):
        yield f"{model.model} rejects or ignores `{setting}`; {unset_advice(setting)}"
    if not isinstance(model, HostedModel):
        return
    server = model.server_profile
    extra = deep_merge(settings.extra, settings.thinking)
    yield from model.provider.refused_settings(model.model, server, sampling, extra)

    # Other servers may take any temperature, so the limit holds only for a provider's own models.
    # `limits_sampling_while_reasoning` marks the servers of OpenAI's models, such as Azure.
    is_providers_model = model.base_url is None or server.limits_sampling_while_reasoning
    highest = facts_of(model.model).highest_temperature
    if is_providers_model and sampling.get("temperature", 1) > highest:
        yield f"{model.model} takes a `temperature` of at most {highest}; lower it"
