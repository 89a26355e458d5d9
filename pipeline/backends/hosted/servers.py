"""What each kind of server needs in a request, so that it samples the whole distribution."""

import ipaddress
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pipeline.study.model import HostedModel

_NONE: Mapping[str, Any] = MappingProxyType({})


class Server(NamedTuple):
    hosts: tuple[str, ...] = ()
    # Sent unless the study sets the field. If one value is refused, the next is tried.
    neutral: Mapping[str, list[Any]] = _NONE
    extra: Mapping[str, Any] = _NONE
    key_header: str | None = None  # in place of its protocol's
    renames_cap: bool = False  # to max_completion_tokens
    counts_cap: bool = False  # against its token limit, whatever a reply uses
    limits_requests_daily: bool = False  # so its header is no rate for a minute
    names_deployments: bool = False  # so `model` says nothing of what is served


_STANDARD: dict[str, list[Any]] = {"temperature": [1.0], "top_p": [1.0]}
_WITH_TOP_K: dict[str, list[Any]] = {**_STANDARD, "top_k": [0, -1]}
_COMMON: dict[str, list[Any]] = {**_WITH_TOP_K, "min_p": [0.0], "repetition_penalty": [1.0]}
# Other servers lose nothing by refusing these. The samplers are in the local engines' order.
LLAMA_CPP_ONLY: dict[str, list[Any]] = {
    "repeat_penalty": [1.0],
    "samplers": [["temperature", "top_k", "top_p", "min_p", "penalties"]],
    "presence_penalty": [0.0],
    "frequency_penalty": [0.0],
    "mirostat": [0],
    "dynatemp_range": [0.0],
}
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")

# By backend and `server`. Each comment is the source.
SERVERS = {
    # OpenAI's guide to rate limits.
    ("openai", "openai"): Server(("api.openai.com",), renames_cap=True, counts_cap=True),
    # openai/lib/azure.py, and Azure's guide to quotas.
    ("openai", "azure"): Server(
        _AZURE, key_header="api-key", renames_cap=True, counts_cap=True, names_deployments=True
    ),
    # Its guide to routing: a host that lacks a field drops it unless it is required.
    ("openai", "openrouter"): Server(
        ("openrouter.ai",), _COMMON, {"provider": {"require_parameters": True}}
    ),
    # Its guide to rate limits.
    ("openai", "groq"): Server(("api.groq.com",), _STANDARD, limits_requests_daily=True),
    # vLLM takes a model's generation_config.json for what is left out.
    ("openai", "vllm"): Server(neutral=_COMMON),
    # llama.cpp's tools/server/README.md. LM Studio reads `repeat_penalty` too.
    ("openai", "llama.cpp"): Server(neutral=_COMMON | LLAMA_CPP_ONLY),
    # Ollama's /v1 reads no others.
    ("openai", "ollama"): Server(neutral=_STANDARD),
    ("openai", "other"): Server(neutral=_COMMON),
    ("anthropic", "anthropic"): Server(("api.anthropic.com",)),
    # anthropic/lib/foundry.py
    ("anthropic", "azure"): Server(_AZURE, key_header="x-api-key", names_deployments=True),
    ("anthropic", "other"): Server(neutral=_WITH_TOP_K),
    # Gemini's topP is 0.95 unless it is set.
    ("gemini", "other"): Server(neutral={"top_p": [1.0]}),
}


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
        return SERVERS["openai", "llama.cpp"]  # the others ignore its fields, or refuse them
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
