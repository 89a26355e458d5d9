"""What each kind of server needs in a request, so that it samples the whole distribution."""

import ipaddress
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.model_entry import HostedModel

_NONE: Mapping[str, Any] = MappingProxyType({})
# Each service tier's price as a multiple of the standard one, from litellm 1.115's model table.
_TIER_RATES = {
    "openai": {"default": 1.0, "flex": 0.5, "priority": 2.0, "fast": 2.0},
    "gemini": {"standard": 1.0, "flex": 0.5, "priority": 1.8},
}


class Server(NamedTuple):
    hosts: tuple[str, ...] = ()
    # Sent unless the study sets the field. If one value is refused, the next is tried.
    neutral: Mapping[str, list[Any]] = _NONE
    extra: Mapping[str, Any] = _NONE
    key_header: str | None = None  # in place of its protocol's
    key_prefix: str = ""
    renames_cap: bool = False  # to max_completion_tokens
    counts_cap: bool = False  # against its token limit, whatever a reply uses
    limits_requests_daily: bool = False  # so its header is no rate for a minute
    names_deployments: bool = False  # so `model` says nothing of what is served
    limits_sampling_while_reasoning: bool = False  # as OpenAI's models do
    default_tier: str | None = None  # sent, since an account's own default may cost more
    prices_tiers_alike: bool = False
    routes: bool = False  # among hosts, which may run different builds of a model
    uses_chat_templates: bool = False  # which may leave out a part of the messages

    def tier_rates(self, backend: str) -> dict[str, float]:
        return {} if self.prices_tiers_alike else _TIER_RATES.get(backend, {})


_STANDARD: dict[str, list[Any]] = {"temperature": [1.0], "top_p": [1.0]}
_WITH_TOP_K: dict[str, list[Any]] = {**_STANDARD, "top_k": [0, -1]}
_COMMON: dict[str, list[Any]] = {**_WITH_TOP_K, "min_p": [0.0], "repetition_penalty": [1.0]}
_TOP_P: dict[str, list[Any]] = {"top_p": [1.0]}
_VLLM_ONLY: dict[str, list[Any]] = {"watermarking": [False]}
# The samplers are in the local engines' order.
_LLAMA_CPP_ONLY: dict[str, list[Any]] = {
    "repeat_penalty": [1.0],
    "samplers": [["temperature", "top_k", "top_p", "min_p", "penalties"]],
    "presence_penalty": [0.0],
    "frequency_penalty": [0.0],
    "mirostat": [0],
    "dynatemp_range": [0.0],
}
# A server that refuses one of these has no such feature, so nothing is lost.
ONE_SERVER_ONLY = {*_VLLM_ONLY, *_LLAMA_CPP_ONLY}
_BEDROCK = (".api.aws",)
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")

# OpenAI's Responses API echoes a default top_p of 0.98, and litellm has the limits on reasoning.
_OPENAI_MODELS = Server(neutral=_TOP_P, renames_cap=True, limits_sampling_while_reasoning=True)
_OPEN_MODELS = Server(neutral=_COMMON, uses_chat_templates=True)

# By backend and `server`. Each comment is the source.
SERVERS = {
    # OpenAI's guide to rate limits, and its SDK on `service_tier`.
    ("openai", "openai"): _OPENAI_MODELS._replace(
        hosts=("api.openai.com",), counts_cap=True, default_tier="default"
    ),
    # openai/lib/azure.py, and Azure's guide to quotas.
    ("openai", "azure"): _OPENAI_MODELS._replace(
        hosts=_AZURE, key_header="api-key", counts_cap=True, names_deployments=True
    ),
    # openai/providers/bedrock.py
    ("openai", "bedrock"): _OPENAI_MODELS._replace(hosts=_BEDROCK),
    # Its guide to routing: a host that lacks a field drops it unless it is required.
    ("openai", "openrouter"): _OPEN_MODELS._replace(
        hosts=("openrouter.ai",), extra={"provider": {"require_parameters": True}}, routes=True
    ),
    # Its guides to rate limits and to flex processing.
    ("openai", "groq"): _OPEN_MODELS._replace(
        hosts=("api.groq.com",),
        neutral=_STANDARD,
        limits_requests_daily=True,
        prices_tiers_alike=True,
    ),
    # vLLM takes generation_config.json for what is left out, and applies a configured watermark.
    ("openai", "vllm"): _OPEN_MODELS._replace(neutral=_COMMON | _VLLM_ONLY),
    # llama.cpp's tools/server/README.md. LM Studio reads `repeat_penalty` too.
    ("openai", "llama.cpp"): _OPEN_MODELS._replace(neutral=_COMMON | _LLAMA_CPP_ONLY),
    # Each of those two ignores the other's fields, or refuses them.
    ("openai", "self-hosted"): _OPEN_MODELS._replace(
        neutral=_COMMON | _LLAMA_CPP_ONLY | _VLLM_ONLY
    ),
    # Ollama's /v1 reads no others.
    ("openai", "ollama"): _OPEN_MODELS._replace(neutral=_STANDARD),
    ("openai", "other"): _OPEN_MODELS,
    ("anthropic", "anthropic"): Server(("api.anthropic.com",)),
    # anthropic/lib/foundry.py
    ("anthropic", "azure"): Server(_AZURE, key_header="x-api-key", names_deployments=True),
    # anthropic/_cloud_clients/bedrock/_mantle.py
    ("anthropic", "bedrock"): Server(_BEDROCK, key_header="Authorization", key_prefix="Bearer "),
    ("anthropic", "other"): _OPEN_MODELS._replace(neutral=_WITH_TOP_K),
    # Gemini's topP is 0.95 unless it is set.
    ("gemini", "other"): Server(neutral=_TOP_P),
}


def address_of(model: HostedModel) -> str:
    return model.base_url or WIRES[model.backend].BASE_URL


def server_of(model: HostedModel, base_url: str) -> Server:
    address, other = urlsplit(base_url), SERVERS[model.backend, "other"]
    name = model.server or ("azure" if address.query else None)
    if name is not None:
        return SERVERS.get((model.backend, name), other)
    for (backend, _), server in SERVERS.items():
        if backend == model.backend and (address.hostname or "").endswith(server.hosts):
            return server
    if model.backend == "anthropic" and "claude" in model.model.lower():  # through a gateway
        return SERVERS["anthropic", "anthropic"]
    if model.backend == "openai" and is_self_hosted(model, base_url):
        return SERVERS["openai", "self-hosted"]
    return other


def is_self_hosted(model: HostedModel, base_url: str) -> bool:
    if model.self_hosted is not None:
        return model.self_hosted
    address = urlsplit(base_url)
    if address.query or model.server:
        return model.server in ("vllm", "llama.cpp", "ollama")
    host = address.hostname or ""
    try:
        return address.scheme == "http" or not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".lan"))
