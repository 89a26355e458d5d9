"""The kinds of server that speak OpenAI's Chat Completions API, each with its source.

A server's neutral fields are the sampling fields that it must be sent so that it samples the
model's whole distribution, and does not apply defaults of its own.
"""

from dataclasses import replace
from typing import Any

from pipeline.backends.protocol import deep_merge
from pipeline.backends.providers.base import (
    AZURE_HOSTS,
    BEDROCK_HOSTS,
    NEUTRAL_STANDARD_FIELDS,
    NEUTRAL_TOP_K,
    NEUTRAL_TOP_P,
    ServerProfile,
)

_COMMON_FIELDS: dict[str, list[Any]] = {
    **NEUTRAL_STANDARD_FIELDS,
    **NEUTRAL_TOP_K,
    "min_p": [0.0],
    "repetition_penalty": [1.0],
}
_VLLM_FIELDS: dict[str, list[Any]] = {"watermarking": [False]}
_LLAMA_CPP_FIELDS: dict[str, list[Any]] = {
    "repeat_penalty": [1.0],
    # This is the order in which the local engines apply them.
    "samplers": [["temperature", "top_k", "top_p", "min_p", "penalties"]],
    "presence_penalty": [0.0],
    "frequency_penalty": [0.0],
    "mirostat": [0],
    "dynatemp_range": [0.0],
}
SERVER_SPECIFIC_FIELDS = frozenset({*_VLLM_FIELDS, *_LLAMA_CPP_FIELDS})


class _OpenRouterRouting:
    """OpenRouter's `provider` field, which says which hosts may serve a request."""

    def names_one_host(self, extra: dict[str, Any]) -> bool:
        """Return whether these request fields already choose a single host."""
        routing = extra.get("provider")
        if not isinstance(routing, dict):
            return False
        host_lists = (routing.get("order"), routing.get("only"))
        return any(isinstance(hosts, list) and len(hosts) == 1 for hosts in host_lists)

    def pin_host(self, extra: dict[str, Any], host: str | None) -> dict[str, Any]:
        """Return these request fields, changed to allow only `host` or the one that they name."""
        if host:
            return deep_merge(extra, {"provider": {"order": [host], "allow_fallbacks": False}})
        if self.names_one_host(extra):
            # The study's own `allow_fallbacks` wins, if it gives one.
            return deep_merge({"provider": {"allow_fallbacks": False}}, extra)
        return extra


# `top_p` is sent because OpenAI's Responses API echoes a default of 0.98. The limits on sampling
# while reasoning are from litellm.
_SERVES_OPENAI_MODELS = ServerProfile(
    neutral=NEUTRAL_TOP_P, uses_max_completion_tokens=True, limits_sampling_while_reasoning=True
)
SERVES_OPEN_MODELS = ServerProfile(neutral=_COMMON_FIELDS, uses_chat_templates=True)
_SELF_HOSTED = replace(SERVES_OPEN_MODELS, self_hosted=True)

# An unknown self-hosted server is probably vLLM or llama.cpp, so it is sent the fields of both.
# Each ignores the other's fields, or refuses them, and they are then dropped.
UNKNOWN_SELF_HOSTED = replace(
    _SELF_HOSTED, neutral=_COMMON_FIELDS | _LLAMA_CPP_FIELDS | _VLLM_FIELDS
)

# By the value of `server:`. The comment on an entry gives its source.
COMPATIBLE_SERVERS = {
    # OpenAI's guide to rate limits, and its SDK on `service_tier`.
    "openai": replace(
        _SERVES_OPENAI_MODELS,
        host_suffixes=("api.openai.com",),
        needs_base_url=False,
        supports_batches=True,
        counts_cap=True,
        default_tier="default",
    ),
    # openai/lib/azure.py, and Azure's guide to quotas. Its batches need deployments of their own.
    "azure": replace(
        _SERVES_OPENAI_MODELS,
        host_suffixes=AZURE_HOSTS,
        has_query_in_address=True,
        no_batches_if_address_has=("?", "azure.com"),
        key_header="api-key",
        counts_cap=True,
        names_deployments=True,
    ),
    # OpenRouter's guide to routing: a host that lacks a field drops it, unless the field is required.
    "openrouter": replace(
        SERVES_OPEN_MODELS,
        host_suffixes=("openrouter.ai",),
        no_batches_if_address_has=("openrouter.ai",),
        extra={"provider": {"require_parameters": True}},
        router=_OpenRouterRouting(),
    ),
    # Groq's guides to rate limits and to flex processing.
    "groq": replace(
        SERVES_OPEN_MODELS,
        host_suffixes=("api.groq.com",),
        supports_batches=True,
        neutral=NEUTRAL_STANDARD_FIELDS,
        limits_requests_daily=True,
        prices_tiers_alike=True,
    ),
    # openai/providers/bedrock.py
    "bedrock": replace(
        _SERVES_OPENAI_MODELS, host_suffixes=BEDROCK_HOSTS, no_batches_if_address_has=BEDROCK_HOSTS
    ),
    # For a field that is left out, vLLM takes the model's generation_config.json. It also applies
    # any configured watermark unless the request turns that off.
    "vllm": replace(_SELF_HOSTED, neutral=_COMMON_FIELDS | _VLLM_FIELDS, supports_prefill=True),
    # llama.cpp's tools/server/README.md. LM Studio reads `repeat_penalty` too.
    "llama.cpp": replace(_SELF_HOSTED, neutral=_COMMON_FIELDS | _LLAMA_CPP_FIELDS),
    # Ollama's /v1 reads no other sampling fields.
    "ollama": replace(_SELF_HOSTED, neutral=NEUTRAL_STANDARD_FIELDS),
}
